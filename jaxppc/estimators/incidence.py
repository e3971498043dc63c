"""The risk of each of several competing causes."""

from typing import Any

import numpy as np
from jaxtyping import Array, Float, Int

from jaxppc.core.arrays import AnyArray, as_floats, is_traced, namespace, safe_sqrt, to_jax
from jaxppc.core.causes import MAX_CAUSES
from jaxppc.core.validation import count, require_rows, time_points
from jaxppc.estimators.curves import with_entries
from jaxppc.estimators.estimate import Estimate
from jaxppc.estimators.table import LifeTable


class IncidenceEstimate(Estimate):
    """An Aalen-Johansen estimate and its standard error, the chance of no event of any cause, and the risk set."""

    incidence: Float[Array, "cause time"]
    se: Float[Array, "cause time"]
    survival: Float[Array, " time"]
    at_risk: Int[Array, " time"]


def cumulative_incidence(
    time: Any, cause: Any, at: Any, entry: Any = None, *, causes: int | None = None
) -> IncidenceEstimate:
    """The chance of an event of each cause by the times `at`, shaped `[cause, time]`. NaN past the last follow-up.

    `cause[subject]` is 1, 2, ..., or 0 if censored. `causes` is their number: by default the largest code, which a
    transformation hides. `entry` is as in `kaplan_meier`.

    >>> print(cumulative_incidence([1, 2, 3, 4], [1, 2, 0, 1], at=[2, 4]).incidence)
    [[0.25 0.75]
     [0.25 0.25]]
    """
    cause, at = as_floats(cause, "cause"), time_points(at, "at")
    if causes is None and is_traced(cause):
        raise ValueError("Under jit, vmap or grad, state the number of causes with causes=.")
    if causes is not None and count(causes, "causes") > MAX_CAUSES:
        raise ValueError(f"causes is {causes}, above the limit of {MAX_CAUSES}. Merge the rare ones.")
    xp, most = namespace(cause), causes or MAX_CAUSES
    is_known = (cause >= 0) & (cause <= most) & (cause == xp.round(cause))
    require_rows(is_known, cause, "cause", "has an unknown code", f"Use 1 to {most}, or 0 if censored.")
    time, _, entries = with_entries(time, xp.where(is_known, cause > 0, np.nan), entry)
    table = LifeTable.of(time, cause.astype(int), also=at, causes=causes or max(int(cause.max()), 1), entries=entries)
    departed = table.departed(at)
    survival = table.xp.exp(table.log_survival_at(at, departed))
    estimates = table.incidence_at(at, departed), incidence_se(table, at), survival, table.at_risk(at)
    return to_jax(IncidenceEstimate(*(values[0] for values in estimates)))


def incidence_se(table: LifeTable, at: AnyArray) -> AnyArray:
    """`[group, cause, time]`, by the delta method. Without delayed entry, that is the infinitesimal jackknife."""
    departed, mass, xp = table.departed(at), table.mass, table.xp
    incidence, variances = table.incidence_at(at, departed), []
    for k in range(table.causes):
        own = mass * (table.cause == k + 1)
        # An event moves the estimate by its own mass, less a share of all that follows it.
        reached = table.accumulate(own)
        offset = reached + own * (table.remaining - 1)
        sums = [table.read(table.accumulate(table.greenwood_terms * offset**power), departed) for power in range(3)]
        variances.append(incidence[:, k] ** 2 * sums[0] - 2 * incidence[:, k] * sums[1] + sums[2])
    return safe_sqrt(xp.maximum(xp.stack(variances, axis=1), 0))
