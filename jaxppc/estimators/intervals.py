"""Pointwise confidence limits for a survival probability."""

from statistics import NormalDist
from typing import Literal, TypeAlias

from jaxppc.core.arrays import AnyArray, namespace
from jaxppc.core.validation import require_level

Transform: TypeAlias = Literal["log-log", "log", "plain"]


def confidence_limits(
    log_survival: AnyArray, log_se: AnyArray, level: float, transform: Transform
) -> tuple[AnyArray, AnyArray]:
    """Lower and upper limits for S, from log S and its standard error."""
    require_level(level)
    xp = namespace(log_survival, log_se)
    margin = NormalDist().inv_cdf((1 + level) / 2) * log_se
    if transform == "log-log":
        stretch = xp.exp(margin / xp.where(log_survival == 0, 1, -log_survival))
        return xp.exp(log_survival * stretch), xp.exp(log_survival / stretch)
    if transform == "log":
        return xp.exp(log_survival - margin), xp.minimum(xp.exp(log_survival + margin), 1)
    if transform == "plain":
        return xp.maximum(xp.exp(log_survival) * (1 - margin), 0), xp.minimum(xp.exp(log_survival) * (1 + margin), 1)
    raise ValueError(f"transform must be 'log-log', 'log' or 'plain', but is {transform!r}.")
