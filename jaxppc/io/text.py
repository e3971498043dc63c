"""Read delimited text in blocks: CSV, NONMEM tables and data sets, and Monolix data."""

import contextlib
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from jaxppc.io.layout import BLANKS, TITLE, Layout, is_number, split
from jaxppc.io.rows import NULLS, Rows

BLOCK_BYTES = 2**22
_NEWLINE, _RETURN, _BLANK = b"\n\r "
_FORTRAN = r"^([-+]?\d*\.\d*)(?:[Dd]([-+]?\d+)|([-+]\d\d\d))$"
_GROUPED = r"^[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?$"
_FIVE_DIGITS = r"^\d\.\d{4}E\+(0[5-9]|[1-9]\d)$"


def pieces(path: Path, source: str, size: int = BLOCK_BYTES) -> Iterator[tuple[int, bytes]]:
    """Whole lines, and the number of the first. A gzip file is unpacked."""
    number, rest = 1, b""
    with pa.input_stream(path) as stream:
        while block := stream.read(size):
            text = rest + block
            cut = text.rfind(b"\n") + 1
            if not cut and len(text) >= BLOCK_BYTES:
                raise ValueError(f"Line {number} of {source} is over {BLOCK_BYTES >> 20} MB long. Is it a text table?")
            if cut:
                yield number, text[:cut]
            number, rest = number + int(np.count_nonzero(np.frombuffer(text, np.uint8) == _NEWLINE)), text[cut:]
    if rest:
        yield number, rest


class Parser:
    """Turns pieces of one file into rows. `comments` counts the comment rows, by the piece's first line."""

    def __init__(self, layout: Layout, source: str, check_ids: bool):
        self.layout, self.source, self.check_ids = layout, source, check_ids
        self.comments: dict[int, int] = {}

    def rows(self, first: int, piece: bytes, names: list[str], as_text: Collection[str] = ()) -> Rows:
        layout = self.layout
        piece = piece.removeprefix(b"\xef\xbb\xbf") if first == 1 else piece
        text = np.frombuffer(piece if piece.endswith(b"\n") else piece + b"\n", np.uint8)
        text = _single_blanks(text) if layout.separator == BLANKS else text
        offsets = np.append(0, np.flatnonzero(text == _NEWLINE) + 1).astype(np.int32)
        lines = pa.Array.from_buffers(pa.binary(), len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(text)])
        is_row = self._is_row(lines, text[offsets[:-1]], first)
        lines, places = lines if is_row.all() else lines.filter(is_row), first + np.flatnonzero(is_row)
        if len(lines) == 0:
            return Rows({name: np.zeros(0, int) for name in names}, places, self.source, "line")
        if not piece.endswith(b"\n") and re.search(rb"E[-+]\d\d\s+-?\d(\.\d*(E[-+]?\d?)?)?$", piece[-40:]):
            raise ValueError(f"Line {places[-1]} of {self.source} ends within a number: the file is cut short.")
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(lines.buffers()[2][: np.frombuffer(lines.buffers()[1], np.int32)[len(lines)]]),
                pyarrow.csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=layout.names),
                pyarrow.csv.ParseOptions(delimiter=layout.separator),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), include_columns=names),
            )
        except pa.ArrowInvalid:
            table = None
        if table is None or len(table) != len(places):
            self._explain(lines, places)
        columns = {
            name: self._column(table[name].combine_chunks(), name, places, name in (*as_text, *layout.text_columns))
            for name in names
        }
        return Rows(columns, places, self.source, "line")

    def _is_row(self, lines: pa.Array, initials: np.ndarray, first: int) -> np.ndarray:
        """Not a title, a header, a comment or empty. Few lines that start with a digit need a closer look."""
        is_row = first + np.arange(len(lines)) > self.layout.skipped
        unsure = np.flatnonzero(is_row & (initials - np.uint8(ord("0")) > 9))
        lines = lines.take(unsure)

        def starting(pattern: str) -> np.ndarray:
            return pc.match_substring_regex(lines, rf"^\s*{pattern}").to_numpy(zero_copy_only=False)

        # Arrow matches these lines byte by byte.
        header = r"\s*".join("".join(rf"\x{byte:02x}" for byte in word) for word in self.layout.header.encode().split())
        is_title = starting(TITLE)
        is_header = starting(rf"{header}\s*$")
        is_comment = starting(f'"?[{self.layout.comment_marks}]') & ~is_header
        is_row[unsure] = ~(is_title | is_header | is_comment | starting(r'[\s,;|"]*$'))
        self.comments[first] = int(is_comment.sum())
        for k in np.flatnonzero(is_title[:-1] & (np.diff(unsure) == 1) & is_row[unsure[1:]]) + 1:
            fields = split(decode(lines[k].as_py(), self.source, first + unsure[k]), self.layout.separator)
            if not any(map(is_number, fields)):
                raise ValueError(
                    f"Line {first + unsure[k]} of {self.source} starts a table with other columns: "
                    f"{', '.join(fields)}. Write each table to a file of its own."
                )
        return is_row

    def _column(self, text: pa.Array, name: str, places: np.ndarray, as_text: bool) -> np.ndarray:
        text = text if self.layout.separator == BLANKS else pc.ascii_trim_whitespace(text)
        for row in (
            np.flatnonzero(pc.match_substring_regex(text, _GROUPED))[:1]
            if self.layout.has_decimal_comma and not as_text
            else ()
        ):
            raise ValueError(
                f"Line {places[row]} of {self.source} has {text[row].as_py()}, but its decimal mark seems to be a "
                "comma. Save it without thousands separators, or pass decimal='.'."
            )
        if as_text or (numbers := _as_numbers(text)) is None:
            if self.layout.has_decimal_comma:
                text = pc.replace_substring_regex(text, r"^([-+]?\d*),(\d+([Ee][-+]?\d+)?)$", r"\1.\2")
            nulls = pc.if_else(pc.is_in(text, pa.array(NULLS)), None, text)
            numbers = None if as_text else _as_numbers(nulls)
            if numbers is None and not as_text and pc.any(pc.match_substring_regex(text, _FORTRAN)).as_py():
                text, nulls = (pc.replace_substring_regex(x, _FORTRAN, r"\1E\2\3") for x in (text, nulls))
                numbers = _as_numbers(nulls)
        if numbers is None or as_text:  # Among words, NA may be North America.
            return pc.if_else(pc.is_in(text, pa.array(["", "."])), None, text).to_numpy(zero_copy_only=False)
        if self.check_ids and name.upper() in ("ID", "SUBJID", "USUBJID"):
            self._require_distinct(text, numbers, places)
        return numbers

    def _require_distinct(self, text: pa.Array, numbers: np.ndarray, places: np.ndarray) -> None:
        """Raise if several subjects may have come to share a number."""
        way_out = "If no subjects merge, pass check_ids=False, or --no-check-ids on the command line."
        if np.any(numbers >= 1e5) and (is_rounded := np.flatnonzero(pc.match_substring_regex(text, _FIVE_DIGITS))).size:
            raise ValueError(
                f"Line {places[is_rounded[0]]} of {self.source} has ID {text[is_rounded[0]].as_py()}, rounded to five "
                f"digits, so subjects may share it. Write the table with IDFORMAT=I or FORMAT=s1PE15.8. {way_out}"
            )
        starts = np.flatnonzero(np.append(True, pc.not_equal(text[1:], text[:-1])) & (numbers == numbers))
        starts = starts[np.argsort(numbers[starts], kind="stable")]
        spellings = text.take(starts)
        is_twin = (np.diff(numbers[starts]) == 0) & np.asarray(pc.not_equal(spellings[1:], spellings[:-1]), bool)
        for k in np.flatnonzero(is_twin)[:1]:
            raise ValueError(
                f"The IDs {spellings[k].as_py()} and {spellings[k + 1].as_py()}, in lines {places[starts[k]]} and "
                f"{places[starts[k + 1]]} of {self.source}, are the same number. Put a letter before each ID. {way_out}"
            )

    def _explain(self, lines: pa.Array, places: np.ndarray) -> NoReturn:
        for place, line in zip(places, lines.to_pylist(), strict=True):
            text = decode(line, self.source, place).rstrip("\r\n")
            fields, names = split(text, self.layout.separator), self.layout.names
            if len(fields) != len(names) or text.count('"') % 2:
                raise ValueError(
                    f"Line {place} of {self.source} has {len(fields)} fields, but there are {len(names)} columns: "
                    f"{text[:60]!r}. Is the file cut short, is the line a note, or does a field hold a separator, a "
                    "line break or an unclosed quote?"
                )
        raise ValueError(f"The lines from {places[0]} of {self.source} are no table. Save it again as CSV.")


def decode(text: bytes, source: str, first: int = 1) -> str:
    try:
        return text.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = first + text.count(b"\n", 0, error.start)
        raise ValueError(f"Line {line} of {source} is not UTF-8 text. Save the table as CSV in UTF-8.") from None


def _single_blanks(text: np.ndarray) -> np.ndarray:
    """The text with one blank between fields, and none at either end of a line."""
    is_space = text <= _BLANK
    text = text[~(is_space & np.append(True, is_space[:-1])) | (text == _NEWLINE)]
    controls = np.flatnonzero(text < _BLANK)
    is_end = text[controls] == _NEWLINE
    text[controls[~is_end]] = _BLANK
    before = controls[is_end] - 1
    text[before[text[before] == _BLANK]] = _RETURN
    return text


def _as_numbers(text: pa.Array) -> np.ndarray | None:
    for kind in (pa.int64(), pa.float64(), pa.bool_()):  # R and pandas write TRUE and FALSE.
        with contextlib.suppress(pa.ArrowInvalid):
            text[:32].cast(kind)  # A cast that fails is slow, so try a few first.
            values = text.cast(kind)
            return (values.cast(pa.int8()) if kind == pa.bool_() else values).to_numpy(zero_copy_only=False)
    return None
