import re

import matplotlib.pyplot as plt
import numpy as np
import pytest

import jaxppc as ppc

HOSTILE = "<script>alert(1)</script> $x^{$"


@pytest.fixture(scope="module")
def result(trial):
    data = trial.assign(arm=trial["arm"].cat.rename_categories({"low": HOSTILE}))
    return ppc.check_events(ppc.Weibull(1.3, 20), data, horizons=[7, 14, 26], by="arm", replicates=199, key=11)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def drawn(ax, label):
    return next(line for line in ax.lines if line.get_label() == label)


def test_the_survival_panel_shows_the_estimate_both_bands_and_the_risk_set(trial, result):
    ax = plt.subplot()
    assert ppc.plot(result, panels="high", ax=ax) is ax.figure
    high = trial[trial["arm"] == "high"]
    x, y = drawn(ax, "Observed").get_data()
    np.testing.assert_allclose(y, ppc.kaplan_meier(high["time"], high["event"], x).survival, rtol=1e-6)
    assert {"95% pointwise (marginal)", "95% simultaneous"} <= {text.get_text() for text in ax.get_legend().get_texts()}
    at_risk = [str((high["time"] >= tick).sum()) for tick in ax.get_xticks()]
    assert [text.get_text() for text in ax.texts] == ["At risk", *at_risk]


def test_the_discrepancy_and_count_panels_show_the_tables(result):
    axes = plt.subplots(1, 3)[1]
    ppc.plot(result, "discrepancy", ax=axes)
    np.testing.assert_allclose(drawn(axes[1], "Observed").get_ydata(), result.calibration["discrepancy"][1::3])
    assert [text.get_text() for text in axes[2].texts] == ["undefined"] * 4
    counts = drawn(ppc.plot(result, "counts").axes[0], "Observed").get_ydata()
    np.testing.assert_array_equal(counts, result.counts["observed"][:3])


def test_every_kind_draws_and_leaves_the_settings_alone(result):
    settings = dict(plt.rcParams)
    for kind in ["calibration", *result]:
        ppc.plot(result, kind).canvas.draw()
    assert dict(plt.rcParams) == settings


def test_the_report_is_complete_self_contained_and_escaped(result, tmp_path):
    page = ppc.report(result, tmp_path / "report.html").read_text(encoding="utf-8")
    for phrase in ("conditional on each subject", "reverse Kaplan-Meier", "seed 11", "jaxppc 0.", "thin", "undefined"):
        assert phrase in page
    assert re.findall(r'(?:src|href)="(.{5})', page) == ["data:"] * 5
    assert "<script" not in page + result._repr_html_() + result["risk"]._repr_html_()
    assert "&lt;script&gt;" in page


def test_bad_arguments(result, tmp_path):
    with pytest.raises(ValueError, match="kind must be one of"):
        ppc.plot(result, "km")
    with pytest.raises(ValueError, match="panels must be among"):
        ppc.plot(result, panels="medium")
    with pytest.raises(ValueError, match="folder that exists"):
        ppc.report(result, tmp_path / "absent" / "report.html")
