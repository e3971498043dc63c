"""Evaluate a hazard for all subjects, refine it until it is accurate, and say what is wrong if it cannot be."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxppc.core.arrays import AnyArray, is_traced, requiring_jax
from jaxppc.core.platform import platform
from jaxppc.core.refinement import TOO_COARSE, refined
from jaxppc.core.trial import Trial
from jaxppc.hazards.base import Hazard
from jaxppc.hazards.population import UNRESOLVED, Mixture, OverEffects
from jaxppc.hazards.tables import INACCURATE

_BLOCK_HAZARDS = 512  # Numerical hazards have large temporaries, so only this many are worked on at a time.
_BLOCK_VALUES = 2**19
_GPU_FACTOR = 32
LARGEST_DRAW = 23.0


class InvalidHazard(ValueError):
    """It is NaN or negative for some subject."""


def evaluate(hazard: Hazard, trial: Trial, times: AnyArray) -> Array:
    """H `[subject, time]` at `times[time]` or `times[subject, time]`. Under a transformation, a fault gives NaN."""
    return settled(hazard, trial, times)[1]


def settled(hazard: Hazard, trial: Trial, times: AnyArray) -> tuple[Hazard, Array]:
    """The hazard, refined as far as these times need, and its H there."""
    if hazard.has_numerical_part and not is_traced(times):
        require_known(hazard, trial, np.max(times, axis=-1))
        if np.isinf(times).any():
            times = np.minimum(
                times, time_to_exhaust(hazard, trial, np.max(times, where=np.isfinite(times), initial=0))[0]
            )
    while True:
        try:
            cumulative = _compiled(hazard, trial, jnp.asarray(times))
        except eqx.EquinoxRuntimeError as error:
            reason = next(line for line in reversed(str(error).split("\n\n-----")[0].splitlines()) if line.strip())
            raise ValueError(f"The hazard raised an error, such as a failed solve: {reason}") from None
        if is_traced(cumulative):
            return hazard, jnp.where(cumulative >= 0, cumulative, jnp.nan)
        values = np.asarray(cumulative)
        is_coarse, is_unresolved = values == INACCURATE, values == values.dtype.type(UNRESOLVED)
        if not (is_coarse.any() or is_unresolved.any()):
            _require_cumulative(values, times, trial, hazard.noise)
            return hazard, cumulative
        finer = refined(hazard, spared=OverEffects) if is_coarse.any() else refined(hazard, OverEffects)
        if finer is None:
            cause = (
                TOO_COARSE
                if is_coarse.any()
                else "the integral over effects did not converge. Is the hazard smooth in them"
            )
            row = int((is_coarse | is_unresolved).any(axis=1).argmax())
            raise ValueError(f"For {trial.name_subject(row)}, {cause}{'.' if is_coarse.any() else '?'}")
        hazard = finer


@eqx.filter_jit
def _compiled(hazard: Hazard, trial: Trial, times: Array) -> Array:
    def block(subjects: Trial, times: Array) -> Array:
        with requiring_jax():
            if times.ndim == 1:
                return subjects.map_subjects(lambda subject: hazard.since_entry(times, subject))
            return subjects.map_subjects(lambda subject, own: hazard.since_entry(own, subject), times)

    n = trial.n_subjects
    members = min(hazard.members, 64) if isinstance(hazard, Mixture) else 1
    size = max((_BLOCK_HAZARDS if hazard.has_numerical_part else _BLOCK_VALUES // times.shape[-1]) // members, 1)
    size *= 1 if platform() == "cpu" else _GPU_FACTOR
    size = size if members > 1 or hazard.has_numerical_part or n > 4 * size else n
    if size >= n:
        cumulative = block(trial, times)
    else:
        rows = jnp.minimum(jnp.arange(-(-n // size) * size), n - 1).reshape(-1, size)
        # A gradient then works each block out again, where it would keep the temporaries of all.
        of_rows = jax.checkpoint(lambda rows: block(trial.take(rows), times if times.ndim == 1 else times[rows]))
        cumulative = lax.map(of_rows, rows)
        cumulative = cumulative.reshape(-1, *cumulative.shape[2:])[:n]
    if cumulative.shape != (n, times.shape[-1]):
        raise ValueError(f"{type(hazard).__name__}.cumulative must return one value per time.")
    return cumulative


def require_known(hazard: Hazard, trial: Trial, end: AnyArray) -> None:
    """Raise unless the hazard is known up to `end` for every subject."""
    known = _known_until(hazard, trial)
    if is_traced(known, end):
        return
    for row in np.flatnonzero(np.asarray(known) * (1 + 1e-6) < end)[:1]:
        needed = np.broadcast_to(end, known.shape)[row]
        rule = (
            "state how a history goes on, with extend= in with_history"
            if trial.design.histories
            else "lengthen the grid"
        )
        raise ValueError(
            f"The hazard of {trial.name_subject(row)} is known only up to time {known[row]:g}, "
            f"but is needed up to {needed:g}. "
            + (
                "End follow-up with FollowUp, or use finite times."
                if needed == np.inf
                else f"Use earlier times, or {rule}."
            )
        )


@eqx.filter_jit
def _known_until(hazard: Hazard, trial: Trial) -> Array:
    return trial.map_subjects(hazard.known_until)


def time_to_exhaust(hazard: Hazard, trial: Trial, start: float) -> tuple[float, bool]:
    """A time after which no event can be drawn, and whether that is because some subjects never have one."""
    end = max(start, 1.0)
    for _ in range(24):
        end *= 2
        cumulative = evaluate(hazard, trial, np.array([end / 2, end]))
        if is_traced(cumulative):
            break
        before, after = np.asarray(cumulative).T
        # A hazard that has not started yet is not one that has ended.
        has_ended = (after - before <= 1e-7 * after) & (end > 1e6 * max(start, 1.0))
        if np.all((after > LARGEST_DRAW) | has_ended):
            return end, bool(has_ended.any())
    raise ValueError(
        "This hazard is integrated numerically, so it needs a last time. Add FollowUp, or use finite times."
    )


def _require_cumulative(cumulative: np.ndarray, times: Any, trial: Trial, noise: float) -> None:
    times = np.asarray(jax.device_get(times))
    if np.any(times[..., 1:] < times[..., :-1]):
        order = np.broadcast_to(np.argsort(times), cumulative.shape)
        cumulative, times = (np.take_along_axis(np.broadcast_to(x, order.shape), order, 1) for x in (cumulative, times))
    if np.any((times[..., 0] == 0) & (cumulative[:, 0] > 1e-6)):
        raise ValueError(
            "The cumulative hazard is not zero at time 0. Return the integral of the hazard, not the hazard."
        )
    valid = cumulative >= 0
    slack = max(noise, np.finfo(cumulative.dtype).eps ** 0.5)
    valid[:, 1:] &= cumulative[:, 1:] >= cumulative[:, :-1] * (1 - slack) - 10 * slack**2
    if not valid.all():
        row, column = np.argwhere(~valid)[0]
        if np.isnan(cumulative[row, column]):
            fault, remedy = (
                "NaN",
                "Check its parameters, every draw of them too, and centre or rescale large covariates.",
            )
            remedy += " A history must not be read past its end: see extend=." * bool(trial.design.histories)
        else:
            fault, remedy = "negative", "A cumulative hazard starts at zero and never decreases."
        raise InvalidHazard(f"The hazard is {fault} for {trial.name_subject(row)}. {remedy}")
