"""Integrated and interpolated hazards, against closed forms and SciPy's adaptive quadrature."""

import functools
import itertools

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats

import jaxppc as ppc

DOSES = 24.0 * np.arange(28)
HOURS = np.array([0, 0.4, 3, 24, 25.7, 170, 499.9, 672])
SUBJECTS = {"dose": [0.0, 0.5, 1.0]}
PK = {"rate": 4e-4, "slope": 1.5, "elimination": 0.2, "absorption": 1.5}
each_precision = pytest.mark.parametrize(("double", "tolerance"), [(True, 1e-6), (False, 1e-5)])


def dosed(params, t, subject, is_oral, xp=jnp):
    since = xp.maximum(t - DOSES.view(), 0)  # JAX cannot use one array in two precisions.
    each = xp.exp(-params["elimination"] * since) - is_oral * xp.exp(-params["absorption"] * since)
    return params["rate"] * xp.exp(params["slope"] * subject["dose"] * xp.sum((since > 0) * each))


bolus, oral = (functools.partial(dosed, is_oral=is_oral) for is_oral in (0, 1))


def weibull(shape, t, subject):
    return shape / 9 * (t / 9) ** (shape - 1)


@functools.cache
def quadrature_risks(fn):
    knots = np.union1d(DOSES, HOURS)

    def cumulative(dose):
        panels = [
            integrate.quad(lambda t: fn(PK, t, {"dose": dose}, xp=np), a, b, epsabs=1e-13)[0]
            for a, b in itertools.pairwise(knots)
        ]
        return np.append(0, np.cumsum(panels))[np.isin(knots, HOURS)]

    return -np.expm1(-np.array([cumulative(dose) for dose in SUBJECTS["dose"]]))


def assert_simulates(model, data, times, risks, replicates=200_000):
    shares = ppc.simulate(
        model,
        data,
        {"by": lambda trial: trial["event"][:, None] & (trial["time"][:, None] <= times.view())},
        replicates,
    )["by"]
    assert np.all(
        np.abs(np.mean(np.asarray(shares, float), axis=0) - risks) <= 4.2 * np.sqrt(risks * (1 - risks) / replicates)
    )


@each_precision
@pytest.mark.parametrize("fn", [bolus, oral], ids=["bolus", "oral"])
def test_28_daily_doses(fn, double, tolerance):
    hazard = ppc.HazardFunction(fn, PK, breaks=DOSES)
    with jax.enable_x64(double):
        for risks in (
            ppc.risk(hazard, SUBJECTS, HOURS),
            jax.jit(lambda hazard: ppc.risk(hazard, SUBJECTS, HOURS))(hazard),
        ):
            np.testing.assert_allclose(risks, quadrature_risks(fn), atol=tolerance, rtol=0)
        assert_simulates(ppc.chain(ppc.Events(hazard), ppc.FollowUp(672)), SUBJECTS, HOURS, quadrature_risks(fn))


@each_precision
@pytest.mark.parametrize("shape", [0.3, 1.0, 4.0])
def test_a_weibull_hazard_even_if_singular(shape, double, tolerance):
    times = np.array([0, 1e-9, 1e-3, 0.7, 9, 15])
    hazard, exact = ppc.HazardFunction(weibull, shape), stats.weibull_min(shape, scale=9)
    with jax.enable_x64(double):
        risks = jax.jit(lambda hazard: ppc.risk(hazard, {"id": [1]}, times))(hazard)
        np.testing.assert_allclose(risks[0], exact.cdf(times), atol=tolerance, rtol=0)
        np.testing.assert_allclose(
            ppc.hazard_rate(hazard, {"id": [1]}, times[3:])[0], weibull(shape, times[3:], {}), rtol=1e-3
        )
        targets = jnp.array([1e-3, 0.02, 0.5, 1.1])
        drawn = jax.jit(type(hazard).inverse_until)(hazard, targets, {}, jnp.array(15.0))
        np.testing.assert_allclose(exact.cdf(drawn), -np.expm1(-targets), atol=tolerance, rtol=0)


def test_unlimited_follow_up():
    hazard, times = ppc.HazardFunction(weibull, 1.5), np.array([1, 9, 30])
    assert_simulates(ppc.Events(hazard), {"id": [1]}, times, stats.weibull_min(1.5, scale=9).cdf(times))
    np.testing.assert_allclose(ppc.interval_probabilities(hazard, {"id": [1]}, [9, np.inf]), [[np.exp(-1)]], rtol=1e-5)


def step_up(at, t, subject):
    return jnp.where(t > at * subject["switch"][0], 0.5, 0.1)


def test_breaks_per_subject_and_their_gradient(x64):
    data = {"switch": [[1.0, np.nan], [0.37, 5.0]]}
    np.testing.assert_allclose(
        ppc.cumulative_hazard(ppc.HazardFunction(step_up, 1.0, "switch"), data, 2)[:, 0], [0.6, 0.852]
    )
    moving = ppc.HazardFunction(step_up, 1.0, lambda at, subject: at * subject["switch"][:1])
    assert jax.grad(lambda hazard: ppc.cumulative_hazard(hazard, data, 2).sum())(moving).params == pytest.approx(
        -0.4 * 1.37, 1e-6
    )


def test_a_hard_hazard_is_refined_and_a_hopeless_one_is_refused(x64):
    def waves(frequency, t, subject):
        return 0.05 * (1 + jnp.sin(frequency * t))

    hazard, exact = ppc.HazardFunction(waves, 12.0), -np.expm1(-0.05 * (20 + (1 - np.cos(240)) / 12))
    assert np.isnan(jax.jit(lambda hazard: ppc.risk(hazard, {"id": [1]}, 20.0))(hazard))
    assert ppc.risk(hazard, {"id": [1]}, 20)[0, 0] == pytest.approx(exact, abs=1e-6)
    assert_simulates(ppc.chain(ppc.Events(hazard), ppc.FollowUp(20)), {"id": [1]}, np.array([20]), exact)
    with pytest.raises(ValueError, match=r"row 0.* List the times at which it jumps"):
        ppc.risk(ppc.HazardFunction(bolus, PK), {"dose": [1.0]}, 672)


def solved(params, times, subject):
    """A constant infusion, with the hazard proportional to the concentration."""
    term = diffrax.ODETerm(lambda t, y, dose: (dose - params["k"] * y[0], params["slope"] * y[0]))
    controller = diffrax.PIDController(rtol=1e-7, atol=1e-9)
    saveat = diffrax.SaveAt(ts=times)
    return diffrax.diffeqsolve(
        term,
        diffrax.Tsit5(),
        0,
        times[-1],
        0.1,
        (0.0, 0.0),
        subject["dose"],
        saveat=saveat,
        stepsize_controller=controller,
    ).ys[1]


def test_an_ode_model():
    def exact(slope, times):
        return -jnp.expm1(-slope * jnp.array(SUBJECTS["dose"])[:, None] / 0.5 * (times + jnp.expm1(-0.5 * times) / 0.5))

    hazard, times = (
        ppc.CumulativeHazard(solved, {"k": 0.5, "slope": 0.03}, grid=np.arange(29)),
        np.array([9.3, 0.4, 28]),
    )
    np.testing.assert_allclose(ppc.risk(hazard, SUBJECTS, times), exact(0.03, times), atol=1e-5)
    np.testing.assert_allclose(ppc.hazard_rate(hazard, SUBJECTS, 9.3)[2], 0.06 * -np.expm1(-4.65), rtol=1e-3)
    gradient = jax.grad(lambda hazard: ppc.risk(hazard, SUBJECTS, times).sum())(hazard)
    np.testing.assert_allclose(
        gradient.params["slope"], jax.grad(lambda slope: exact(slope, times).sum())(0.03), rtol=1e-4
    )
    assert_simulates(ppc.chain(ppc.Events(hazard), ppc.FollowUp(28)), SUBJECTS, times, np.asarray(exact(0.03, times)))


@pytest.mark.parametrize("shape", [0.3, 0.5, 2.5])
def test_interpolation_is_refined_near_a_singular_start(shape):
    hazard, times = (
        ppc.CumulativeHazard(lambda shape, t, subject: (t / 9) ** shape, shape, np.linspace(0, 28, 113)),
        np.array([1e-4, 0.1, 0.3, 20]),
    )
    assert_simulates(
        ppc.chain(ppc.Events(hazard), ppc.FollowUp(28)),
        {"id": [1]},
        times,
        stats.weibull_min(shape, scale=9).cdf(times),
    )


def test_values_given_only_on_the_grid():
    grid = np.linspace(0, 8, 33)
    hazard = ppc.CumulativeHazard(lambda params, times, subject: subject["H"], grid=grid)
    times = np.linspace(0, 8, 200)

    def kinked(t):
        return 0.1 * t + 0.4 * -np.expm1(-0.5 * np.maximum(t - 3, 0))

    np.testing.assert_allclose(ppc.cumulative_hazard(hazard, {"H": [kinked(grid)]}, times)[0], kinked(times), atol=2e-5)
    with pytest.raises(ValueError, match="could not be resolved"):
        ppc.risk(hazard, {"H": [np.sqrt(grid)]}, 1)


def test_the_ode_is_solved_once_per_subject_whatever_the_replicates_and_frailty():
    calls = []

    def counted(params, times, subject):
        jax.debug.callback(calls.append, subject["dose"])
        return solved(params, times, subject)

    hazard = ppc.Proportional(
        ppc.CumulativeHazard(counted, {"k": 0.5, "slope": 0.03}, np.linspace(0, 28, 225)), {"eta": 1}
    )
    model = ppc.chain(ppc.RandomEffects({"eta": 0.5}), ppc.Events(hazard), ppc.FollowUp(28))
    ppc.simulate(model, SUBJECTS, {"n": ppc.CumulativeCounts(28)}, 50_000)
    assert len(calls) == 3


@pytest.mark.parametrize(
    ("hazard", "end", "message"),
    [
        (
            ppc.CumulativeHazard(lambda p, t, s: 0.1 * t, grid=np.arange(9)),
            9,
            "known only up to time 8, but is needed up to 9",
        ),
        (
            ppc.CumulativeHazard(lambda p, t, s: jnp.sin(s["dose"] * t), grid=np.arange(9)),
            8,
            r"decreases.* row 1|row 1.*decreases",
        ),
        (ppc.CumulativeHazard(lambda p, t, s: t[:3], grid=np.arange(9)), 8, "H at each of the"),
        (ppc.CumulativeHazard(lambda p, t, s: jnp.where(t > 5, jnp.inf, t), grid=np.arange(9)), 8, "NaN"),
        (ppc.CumulativeHazard(solved, {"k": -50.0, "slope": 1.0}, np.arange(9)), 8, "solver steps"),
        (ppc.HazardFunction(lambda p, t, s: 1 - s["dose"] * t), 8, r"negative.* row 1"),
        (ppc.HazardFunction(lambda p, t, s: jnp.sqrt(3 - t)), 8, "NaN"),
        (ppc.HazardFunction(lambda p, t, s: s["auc"]), 8, "no column 'auc'"),
    ],
)
def test_bad_hazards(hazard, end, message):
    with pytest.raises(ValueError, match=message):
        ppc.risk(hazard, SUBJECTS, end)
    with pytest.raises(ValueError, match=message):
        ppc.simulate(ppc.chain(ppc.Events(hazard), ppc.FollowUp(end)), SUBJECTS, {"n": ppc.CumulativeCounts(1)}, 9)


def test_a_grid_of_only_the_dose_times_hides_nothing():
    def daily(params, t, subject):
        return 0.1 * (jnp.floor(t) + jnp.expm1(-8 * (t % 1)) / np.expm1(-8))

    times, model = np.array([0.25, 1.25, 7.25]), ppc.Events(ppc.CumulativeHazard(daily, grid=np.arange(9)))
    assert_simulates(ppc.chain(model, ppc.FollowUp(8)), {"id": [1]}, times, -np.expm1(-daily(None, times, {})))
