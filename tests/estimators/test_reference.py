"""The estimators against R's survival package."""

import numpy as np
import pytest

import jaxppc as ppc

EDGES = (
    "all_censored event_at_zero exactly_half exactly_half_rounding exactly_half_then_censored last_censored "
    "last_event single_censored single_event tied_event_censor left_truncation left_truncation_gap"
)
TRANSFORMS = {"loglog": "log-log", "log": "log", "plain": "plain"}


@pytest.fixture(params=["km_lung", "km_veteran", "km_aml", *(f"km_edge/{name}" for name in EDGES.split())])
def curves(request, reference, x64):
    data, expected = reference(request.param)

    def outcome(name):
        column, _, value = name.partition("=")
        rows = data if name == "all" else data[data[column].astype(str) == value]
        return {name: rows[name] for name in ("time", "event", "entry") if name in rows}

    return [(outcome(name), curve) for name, curve in expected["curves"].items()]


def assert_close(actual, expected, null=np.nan):
    expected = np.nan_to_num(np.array(expected, dtype=float), nan=null)
    np.testing.assert_allclose(actual, expected, rtol=1e-10, atol=1e-12)


def test_life_table(curves):
    for outcome, curve in curves:
        table = curve["table"]
        for prefix, transform in TRANSFORMS.items():
            estimate = ppc.kaplan_meier(**outcome, at=table["time"], transform=transform)
            assert_close(estimate.survival, table["surv"])
            assert_close(estimate.se, table["se_surv"])
            assert_close(estimate.at_risk, table["n_risk"])
            # Before any event R leaves log-log limits out of this table, though it gives 1 at a horizon.
            before_events = np.array(table["surv"]) == 1
            assert_close(estimate.lower, np.where(before_events, 1, table[f"{prefix}_lower"]))
            assert_close(estimate.upper, np.where(before_events, 1, table[f"{prefix}_upper"]))
        hazard = ppc.nelson_aalen(**outcome, at=table["time"])
        assert_close(hazard.cumulative_hazard, table["cumhaz"])
        assert_close(hazard.se, table["se_cumhaz"])


def test_horizons(curves):
    for outcome, curve in curves:
        at = curve["at_horizons"]
        undefined = np.array(at["beyond_last_followup"]) & (np.array(at["surv"]) > 0)
        estimate = ppc.kaplan_meier(**outcome, at=at["time"])
        assert_close(estimate.survival, np.where(undefined, np.nan, at["surv"]))
        assert_close(estimate.at_risk, at["n_risk_by_count"])


def test_quantiles(curves):
    for outcome, curve in curves:
        expected = curve["quantiles"]
        for prefix in ("loglog", "log"):
            estimate = ppc.event_quantiles(**outcome, probabilities=expected["prob"], transform=TRANSFORMS[prefix])
            assert_close(estimate.time, expected["time"], null=np.inf)
            assert_close(estimate.lower, expected[f"{prefix}_lower"], null=np.inf)
            assert_close(estimate.upper, expected[f"{prefix}_upper"], null=np.inf)


def test_restricted_mean(curves):
    for outcome, curve in curves:
        expected = curve["rmst"]
        undefined = np.array(expected["beyond_last_followup"]) & (curve["table"]["surv"][-1] > 0)
        estimate = ppc.restricted_mean(**outcome, horizons=expected["tau"])
        assert_close(estimate.mean, np.where(undefined, np.nan, expected["rmst"]))
        assert_close(estimate.se, np.where(undefined, np.nan, expected["se"]))


def test_reverse_kaplan_meier(curves):
    for outcome, curve in curves:
        if "entry" in outcome:
            pytest.skip("the reference has no reverse estimate with delayed entry")
        expected = curve["reverse_km"]
        assert_close(ppc.reverse_kaplan_meier(**outcome, at=expected["time"]).survival, expected["surv_events_first"])
