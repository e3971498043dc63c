import gzip
import json

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pandas as pd
import pyreadstat
import pytest

import jaxppc as ppc
from jaxppc.io import text

CLEAN = "ID,TIME,DV,ARM\n1,0.5,12.25,Low dose\n1,2,,Low dose\n2,1.5,-3e-05,NA\n"
EXPECTED = pd.DataFrame(
    {"ID": [1, 1, 2], "TIME": [0.5, 2, 1.5], "DV": [12.25, np.nan, -3e-5], "ARM": ["Low dose", "Low dose", "NA"]}
)


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, name="table.txt", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return ppc.read_table(tmp_path / name, **options)

    return write_and_read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t").replace(".", ","),
        CLEAN.replace(",", ", "),
        CLEAN.replace("0.5", '"0,5"').replace("12.25", '"12,25"').replace("1.5", '"1,5"'),
        CLEAN.replace(",,", ",.,"),
        CLEAN.replace(",,", ",NA,").replace("Low dose", '"Low dose"'),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "\n" + CLEAN.replace("\n", "\n,,,\n\n"),
        "Study 101, final data\n\n" + CLEAN,
        "Study 101,,,\n" + CLEAN,
        "# A note, with, three, commas\n#" + CLEAN + "#3,1,1,x\nC3,1,1,x\n",
        "C" + CLEAN,
        CLEAN.replace(",,", ",.,").replace("Low dose", '"Low dose"').replace(",", "   ").replace("\n", " \r\n  "),
    ],
)
def test_files_as_people_save_them(content, read):
    pd.testing.assert_frame_equal(read(content), EXPECTED, check_dtype=False)


def test_other_formats(read, tmp_path):
    pd.testing.assert_frame_equal(read(gzip.compress(CLEAN.encode()), "table.csv.gz"), EXPECTED, check_dtype=False)
    pd.testing.assert_frame_equal(read(EXPECTED.to_parquet()), EXPECTED)
    adtte = pd.DataFrame(
        {"USUBJID": ["a", "b", "c"], "AVAL": [3.0, 5, 8], "CNSR": [0.0, 1, 2], "NOTE": ["x" * 24, "", ""]}
    )
    pyreadstat.write_xport(adtte, tmp_path / "adtte.xpt", file_format_version=5)
    assert ppc.read_table(tmp_path / "adtte.xpt")["CNSR"].tolist() == [0, 1, 2]
    assert ppc.first_events(tmp_path / "adtte.xpt")["event"].tolist() == [True, False, False]


def test_header_repeated_in_a_table(read):
    header = " ID          DV\n"
    assert (
        len(
            read(f"TABLE NO.  1\n{header}" + "  1.0000E+00  2.0000E+00\n" * 900 + header + "  2.0000E+00  3.0000E+00\n")
        )
        == 901
    )


def test_fixed_point_fortran_and_untitled_tables(read):
    assert read("TABLE NO. 1\n ID DV\n 1.000 2.500\n").to_numpy().tolist() == [[1, 2.5]]
    assert read("ID DV\n1 2\n").to_numpy().tolist() == [[1, 2]]
    assert read("ID DV DV\n1.0D+00 1.0000-100 -2.5+101\n").to_dict("list") == {
        "ID": [1],
        "DV": [1e-100],
        "DV.1": [-2.5e101],
    }
    assert read('"ID","DV"\n"1",7,2\n"2",8,3\n')["ID"].tolist() == [7, 8]
    assert read("1 2\n3 4\n", names=["ID", "DV"])["DV"].tolist() == [2, 4]


def test_only_nonmem_rows_are_comments(read):
    table = read("C,ID,DV\n.,1,2\nC,1,3\n.,2,4\n")
    assert (table["DV"].tolist(), table.attrs["comment_rows"]) == ([2, 4], 1)
    assert read("STUDYID,USUBJID,AVAL\nCDISC01,101-102,2\n").iloc[0].tolist() == ["CDISC01", "101-102", 2]
    assert len(read("COHORT,DV\n1,2\nControl,3\n")) == len(read("ARM,DV\n1,2\nC,3\n")) == 2


def test_five_digit_ids_are_never_merged_silently(read):
    content = "TABLE NO.  1\n ID DV\n 1.0000E+05 1.0000E+00\n 1.0000E+05 2.0000E+00\n"
    with pytest.raises(ValueError, match=r"Line 3 .*five digits.*IDFORMAT"):
        read(content)
    assert len(read(content, check_ids=False)) == 2
    assert read("ID,DV\n9007199254740993,1\n")["ID"][0] == 9007199254740993


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("ID,DV\n\n", "empty"),
        ("1 2\n3 4\n", "No header"),
        ("ID,DV\n1,2\n\n3,4\n5\n", "Line 5 of .* has 1 fields"),
        ("ID DV\n1.0000E+00 2.0000E+00\n1.0000E+00 2.00", "Line 3 .*cut short"),
        ("TABLE NO. 1\nID DV\n1 2\nTABLE NO. 2\nID CL\n1 3\n", "Line 5 .*other columns"),
        ("ID\tDV\n1\t1,234\n", "decimal comma or a thousands"),
        ("ID;DV\n1;1.234\n2;1,5\n", "decimal comma or a thousands"),
        ("ID,DV\n1,2,3\n2,4,5\n", "Line 2 of .* has 3 fields"),
        ("ID,DV\n1.1,2\n1.10,3\n", "1.1 and 1.10, in lines 2 and 3"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        ("ID,ARM\n1,ok\n2,µg\n".encode("latin-1"), "Line 3 .*UTF-8"),
    ],
)
def test_bad_files_name_the_cause(content, message, read):
    with pytest.raises(ValueError, match=f"(?=.*table.txt).*{message}"):
        read(content)


def test_a_truncated_archive_and_a_missing_file(read, tmp_path):
    with pytest.raises(ValueError, match=r"Cannot read .*a\.gz"):
        read(gzip.compress(CLEAN.encode() * 99)[:-20], "a.gz")
    with pytest.raises(ValueError, match=r"Cannot read .*none\.csv"):
        ppc.read_table(tmp_path / "none.csv")


@hypothesis.given(
    st.lists(st.floats(allow_infinity=False), min_size=1, max_size=30), st.sampled_from(",;\t "), st.integers(1, 200)
)
def test_numbers_come_back_exactly_whatever_the_blocks(tmp_path_factory, values, separator, block):
    frame = pd.DataFrame({"ID": range(len(values) + 1), "DV": [0.5, *values], "MIXED": [*["07"] * len(values), "x"]})
    path = tmp_path_factory.mktemp("blocks") / "table"
    frame.to_csv(path, sep=separator, index=False, na_rep=".")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text.pieces, "__defaults__", (block,))
        pd.testing.assert_frame_equal(ppc.read_table(path), frame, check_exact=True, check_dtype=False)


def test_nonmem_and_psn_files(reference_folder):
    for name, expected in json.loads((reference_folder / "files/expected.json").read_text())["files"].items():
        table = ppc.read_table(reference_folder / "files" / name)
        assert (list(table), len(table), table["ID"].nunique()) == tuple(
            expected[x] for x in ("columns", "rows", "distinct_ids")
        )
        assert table.sum().to_dict() == pytest.approx(expected["column_sums"], rel=1e-12, abs=1e-9)


def test_the_cdisc_pilot(reference_folder, reference, tmp_path, x64):
    data, expected = reference("adtte_cdisc_pilot")
    pyreadstat.write_xport(data, tmp_path / "adtte.xpt", file_format_version=5)
    for path in (reference_folder / "adtte_cdisc_pilot/input.csv", tmp_path / "adtte.xpt"):
        table = ppc.read_table(path)
        assert table.shape == (expected["rows"], expected["n_columns"])
        assert table[list(expected["column_sums"])].sum().to_dict() == expected["column_sums"]
        for arm, subjects in ppc.first_events(path).groupby("TRTA"):
            theirs = expected["by_TRTA"][arm]
            assert (len(subjects), subjects["event"].sum()) == (theirs["n"], theirs["events"])
            curve = ppc.kaplan_meier(subjects["time"], subjects["event"], [28, 84, 168])
            np.testing.assert_allclose(curve.survival, theirs["at_horizons"]["surv"], atol=1e-10)
            np.testing.assert_allclose(curve.se, theirs["at_horizons"]["se_surv"], atol=1e-10)


def test_true_and_false_are_one_and_zero(tmp_path):
    (tmp_path / "flags.csv").write_text("time,event,seen\n1,TRUE,True\n2,FALSE,NA\n3,TRUE,false\n")
    table = ppc.read_table(tmp_path / "flags.csv")
    np.testing.assert_array_equal(table[["event", "seen"]], [[1, 1], [0, np.nan], [1, 0]])
