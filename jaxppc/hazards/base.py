"""What a hazard is."""

import abc
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jaxppc.core.arrays import AnyArray, function_name, is_traced, requiring_jax
from jaxppc.core.labels import refuse_label_comparison
from jaxppc.core.module import Module
from jaxppc.core.trial import WHOLE_TRIAL, Trial

Times: TypeAlias = Float[Array, " time"]
Subject: TypeAlias = Mapping[str, AnyArray]


class Hazard(Module):
    """The cumulative hazard of one subject. To add a model, subclass this and write `cumulative`.

    `subject` maps each column name to that subject's value. Times, and H at them, are `[time]`.
    """

    is_numerical: ClassVar[bool] = False
    """Whether H is tabulated up to some last time, which must then be known."""

    positive_fields: ClassVar[tuple[str, ...]] = ()
    """The parameters that an optimiser must keep above zero."""

    fixed_fields: ClassVar[tuple[str, ...]] = ()
    """The fields that hold numbers but are not parameters."""

    def __init_subclass__(cls, **kwargs: Any):
        super().__init_subclass__(**kwargs)
        if "cumulative" in vars(cls):  # A parent's inverses no longer hold.
            for name in {"inverse", "inverse_until"} - vars(cls).keys():
                setattr(cls, name, vars(Hazard)[name])

    @abc.abstractmethod
    def cumulative(self, times: Times, subject: Subject) -> Times:
        """H at each time: zero at time 0, and never decreasing."""

    def since_entry(self, times: Times, subject: Trial) -> Times:
        """H given no event by the subject's entry: `cumulative`, unless entry is delayed."""
        if (entry := subject.entry) is None:
            return self.cumulative(times, subject)
        values = self.cumulative(jnp.append(jnp.where(times > entry, times, entry), entry), subject)
        rise, least = values[:-1] - values[-1], jnp.minimum(values[:-1], values[-1])
        is_noise = (times <= entry) | ((rise < 0) & (rise > -1e-3 * least))
        return jnp.where(least >= 0, jnp.where(is_noise, 0, rise), least)  # A fault stays what it is.

    def inverse(self, targets: Times, subject: Subject) -> Times:
        """The time at which H reaches each target: inf if it never does, NaN if H is not a cumulative hazard.

        This searches numerically. Override it where there is a closed form.
        """
        times = _search(lambda t: lax.stop_gradient(self.cumulative(t, subject)), lax.stop_gradient(targets))
        # The value stays as it is; the gradient is that of the implicit function H(time) = target.
        inner = jnp.where(jnp.isfinite(times), times, 1)
        reached, rate = jax.jvp(lambda t: self.cumulative(t, subject), (inner,), (jnp.ones_like(inner),))
        gap = jnp.where(jnp.isfinite(times), targets - reached, 0)
        return times + (gap - lax.stop_gradient(gap)) / lax.stop_gradient(jnp.where(rate > 0, rate, jnp.inf))

    def inverse_until(self, targets: Times, subject: Subject, end: Array) -> Times:
        """`inverse`, where any time past `end` may be given as inf."""
        return self.inverse(targets, subject)

    def jumps(self, subject: Subject) -> Array:
        """The times at which the hazard is not smooth."""
        return jnp.zeros(0)

    def known_until(self, subject: Subject) -> Array:
        """The last time for which the hazard is defined."""
        return jnp.array(jnp.inf)

    @property
    def has_numerical_part(self) -> bool:
        return self.is_numerical or any(part.has_numerical_part for part in self._parts)

    @property
    def may_call_solver(self) -> bool:
        """Whether only first derivatives in reverse mode can be relied on."""
        return any(part.may_call_solver for part in self._parts)

    @property
    def noise(self) -> float:
        """The share by which H may seem to fall, although it does not."""
        return max((part.noise for part in self._parts), default=0.0)

    @property
    def runs_user_code(self) -> bool:
        parts = [*self._parts, *filter(callable, vars(self).values())]
        is_foreign = not type(self).__module__.startswith("jaxppc.")
        return is_foreign or any(getattr(part, "runs_user_code", True) for part in parts)

    @property
    def _parts(self) -> list["Hazard"]:
        return [part for part in vars(self).values() if isinstance(part, Hazard)]

    @property
    def is_built_in(self) -> bool:
        """Whether this is one of jaxppc's formulas throughout. Those are valid either at every time or at none."""
        is_formula = type(self).__module__.startswith(f"{__package__}.") and not self.is_numerical
        return is_formula and all(part.is_built_in for part in self._parts)

    def validate(self, trial: Trial) -> None:
        """Raise if the trial lacks something that this hazard needs."""
        if not self.is_built_in and not trial.is_traced:
            refuse_label_comparison(type(self).cumulative, trial.levels)
            for name in sorted(_columns_read(self, trial.with_columns({}))):
                trial.note_read(name)
                if name != WHOLE_TRIAL:
                    trial.require_covariate(name)

    def __repr__(self) -> str:
        return eqx.tree_pformat(self) if is_traced(self) else self.describe()

    def describe(self) -> str:
        """The model with its parameter values, for the report."""
        return _show_fields(self)


@eqx.filter_jit
def _columns_read(hazard: Hazard, trial: Trial) -> frozenset[str]:
    """Compiled only so that it is traced once."""
    reads: set[str] = set()
    with requiring_jax():
        jax.eval_shape(
            lambda: trial.recording(reads).map_subjects(lambda subject: hazard.cumulative(jnp.ones(1), subject))
        )
    return frozenset(reads)


def _show_fields(module: object) -> str:
    shown = {name: value for name, value in vars(module).items() if value is not None and name != "refinement"}
    return f"{type(module).__name__}({', '.join(f'{name}={_show(value)}' for name, value in shown.items())})"


def _show(value: object) -> str:
    """A parameter in a few characters."""
    if isinstance(value, Hazard):
        return value.describe()
    if isinstance(value, eqx.Module) and all(np.ndim(x) == 0 for x in jax.tree.leaves(value)):
        return _show_fields(value)
    if isinstance(value, str):
        return repr(value)
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{name}: {_show(item)}" for name, item in value.items()) + "}"
    if not (isinstance(value, float | int) or eqx.is_array(value)):
        return function_name(value)
    numbers = jax.device_get(value)
    if getattr(numbers, "ndim", 0) == 0:
        return f"{numbers:.6g}"
    return f"[{', '.join(f'{x:.6g}' for x in numbers.ravel()[:12])}{', ...' if numbers.size > 12 else ''}]"


def require_hazard(value: object, name: str = "hazard") -> Hazard:
    """The value, which must be a Hazard."""
    if isinstance(value, Mapping):
        raise ValueError(f"{name} must be one hazard here, not a dict. Take each cause on its own.")
    if not isinstance(value, Hazard):
        raise ValueError(f"{name} must be a hazard, such as Weibull(shape, scale), not {type(value).__name__}.")
    return value


def _search(cumulative: Callable[[Times], Times], targets: Times) -> Times:
    """Grow a bracket from time 1, then bisect its bits, which ends on the nearest float."""
    signed = jnp.dtype(f"int{8 * targets.dtype.itemsize}")
    rounding = jnp.sqrt(jnp.finfo(targets.dtype).eps)
    longest = jnp.sqrt(jnp.finfo(targets.dtype).max)

    def middle(low: Times, high: Times) -> Times:
        low_bits, high_bits = lax.bitcast_convert_type(low, signed), lax.bitcast_convert_type(high, signed)
        between = lax.bitcast_convert_type(low_bits + (high_bits - low_bits) // 2, low.dtype)
        return jnp.where(high == jnp.inf, jnp.clip(4 * low, 1, longest), jnp.where(low == 0, high / 4, between))

    def is_open(bracket: tuple[Times, ...]) -> Array:
        low, high, *_ = bracket
        return (low < middle(low, high)) & (middle(low, high) < high)

    def narrow(bracket: tuple[Times, ...]) -> tuple[Times, ...]:
        low, high, at_low, at_high = bracket
        time = middle(low, high)
        value = cumulative(time)
        increasing = (value >= at_low * (1 - rounding) - rounding**2) & (value <= at_high * (1 + rounding) + rounding)
        narrower = jnp.where(
            value >= targets, jnp.stack([low, time, at_low, value]), jnp.stack([time, high, value, at_high])
        )
        return tuple(jnp.where(is_open(bracket), jnp.where(increasing, narrower, jnp.nan), jnp.stack(bracket)))

    zero, infinite = jnp.zeros_like(targets), jnp.full_like(targets, jnp.inf)
    widest: tuple[Times, ...] = (zero, infinite, zero, infinite)
    high = lax.while_loop(lambda bracket: is_open(bracket).any(), narrow, widest)[1]
    return jnp.where(jnp.isnan(targets), jnp.nan, high)
