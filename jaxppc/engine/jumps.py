"""Find the inputs on which a traced result depends in jumps. Differentiating along the draws is wrong for those.

A number that is compared or rounded may make the result jump, unless code known to be continuous does it.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import equinox
import jax
import jax.numpy as jnp
from jax.extend.core import JaxprEqn, Var, jaxprs_in_params

import jaxppc
from jaxppc.core.arrays import NO_GRADIENT

GUARDED = "in a count or a share"
"""The place of a jump that raises an error of its own."""

_ROUNDINGS = {"floor", "ceil", "round", "sign"}
_JAX, _EQUINOX, _OURS = (re.escape(Path(*x.__path__).as_posix()) for x in (jax, equinox, jaxppc))
_PLUMBING = re.compile(rf"({_JAX}|{_EQUINOX})/|.*/contextlib\.py:")
_CONTINUOUS = re.compile(
    rf"{_JAX}/_src/(scipy/(special|linalg)|nn/|.*:_?(interp|quantile|isnan|isinf|nan_to_num|hypot|sinc)$)"
    rf"|.*-packages/(diffrax|optimistix|lineax)/|{_OURS}/(hazards/|core/|estimators/|summaries/(measures|values))"
)


class Dependence(NamedTuple):
    """The inputs that move a value: smoothly, and in jumps, each with the place of a jump."""

    smooth: frozenset[int] = frozenset()
    jumps: frozenset[tuple[int, str]] = frozenset()

    def __or__(self, other: "Dependence") -> "Dependence":
        return Dependence(self.smooth | other.smooth, self.jumps | other.jumps)


def dependences(jaxpr: Any) -> list[Dependence]:
    """For each output, how it depends on the jaxpr's constants and then its inputs, counted from 0."""
    inputs = [*jaxpr.constvars, *jaxpr.invars]
    known = {x: Dependence(frozenset([k])) for k, x in enumerate(inputs) if _is_float(x)}
    return _follow(jaxpr, known, ())


def _follow(jaxpr: Any, known: dict[Var, Dependence], callers: tuple[JaxprEqn, ...]) -> list[Dependence]:
    def read(variables: Sequence[Any]) -> list[Dependence]:
        return [known.get(x, Dependence()) if isinstance(x, Var) else Dependence() for x in variables]

    for step in jaxpr.eqns:
        inputs = read(step.invars)
        if any(map(any, inputs)):
            known.update(zip(step.outvars, _through(step, inputs, (step, *callers)), strict=True))
    return read(jaxpr.outvars)


def _through(step: JaxprEqn, inputs: list[Dependence], steps: tuple[JaxprEqn, ...]) -> list[Dependence]:
    name, whole = step.primitive.name, _joined(inputs)
    if name == "stop_gradient":  # A user's own says that nothing here matters to the gradient.
        return [Dependence(jumps=whole.jumps) if _is_continuous(steps) else Dependence()]
    if name in ("jit", "closed_call", "checkpoint", "remat2", "cond"):
        chooser = inputs[0] if name == "cond" else Dependence()
        branches = [_follow(inner, _bound(inner, inputs), steps) for inner in jaxprs_in_params(step.params)]
        return [_joined([chooser, *outputs]) for outputs in zip(*branches, strict=True)]
    if name in ("scan", "while"):
        return _through_loop(step, inputs, steps)
    if name in ("eq", "ne") and step.invars[0] is step.invars[1]:  # A test for NaN.
        return [Dependence(jumps=whole.jumps)]
    is_guard = NO_GRADIENT in str(step.source_info.name_stack)
    is_jump = is_guard or (_may_jump(step) and not _is_continuous(steps))
    results = []
    for output in step.outvars:
        is_kept = _is_float(output) and name not in _ROUNDINGS
        if is_jump and (is_guard or name == "rem" or not is_kept):
            results.append(
                Dependence(jumps=whole.jumps | {(k, GUARDED if is_guard else _place(steps)) for k in whole.smooth})
            )
        else:  # A library's step sizes and flags have no effect on a gradient.
            results.append(whole if _is_float(output) else Dependence(jumps=whole.jumps))
    return results


def _may_jump(step: JaxprEqn) -> bool:
    """Whether it rounds, or makes flags or integers as a comparison does. A custom derivative is trusted."""
    name = step.primitive.name
    is_discrete = not all(map(_is_float, step.outvars)) and name != "is_finite" and not name.startswith("custom_")
    return is_discrete or name in _ROUNDINGS or name == "rem"


def _through_loop(step: JaxprEqn, inputs: list[Dependence], steps: tuple[JaxprEqn, ...]) -> list[Dependence]:
    body = step.params.get("body_jaxpr") or step.params["jaxpr"]
    body = getattr(body, "jaxpr", body)
    # What is scanned over, and what is collected, has one more axis outside the loop. The rest is carried.
    carried = sum(map(_same_rank, step.outvars, body.outvars))
    stop = len(inputs) - list(map(_same_rank, step.invars[::-1], body.invars[::-1])).count(False)
    while True:
        outputs = _follow(body, _bound(body, inputs), steps)
        state = [old | new for old, new in zip(inputs[stop - carried : stop], outputs, strict=False)]
        if state == inputs[stop - carried : stop]:
            break
        inputs = [*inputs[: stop - carried], *state, *inputs[stop:]]
    if step.primitive.name == "scan":
        return outputs
    test = getattr(step.params["cond_jaxpr"], "jaxpr", step.params["cond_jaxpr"])
    ends = _follow(test, _bound(test, [*inputs[: step.params["cond_nconsts"]], *state]), steps)[0]
    return [value | ends for value in state]


def _bound(jaxpr: Any, inputs: list[Dependence]) -> dict[Var, Dependence]:
    return dict(zip(jaxpr.invars[::-1], inputs[::-1], strict=False))


def _joined(parts: Sequence[Dependence]) -> Dependence:
    return Dependence(*(frozenset().union(*sets) for sets in zip(*parts, strict=True)))


def _same_rank(outer: Any, inner: Any) -> bool:
    return outer.aval.ndim == inner.aval.ndim


def _is_float(variable: Any) -> bool:
    return jnp.issubdtype(getattr(variable.aval, "dtype", int), jnp.inexact)


def _author(steps: tuple[JaxprEqn, ...]) -> tuple[str, int]:
    """The innermost function behind a step that is not merely JAX's plumbing, as "file:function", and its line."""
    for step in steps:
        for frame in getattr(step.source_info.traceback, "frames", ()):
            name = f"{Path(frame.file_name).as_posix()}:{frame.function_name}"
            if _CONTINUOUS.match(name) or not _PLUMBING.match(name):
                return name, frame.line_num
    return "", 0


def _is_continuous(steps: tuple[JaxprEqn, ...]) -> bool:
    return bool(_CONTINUOUS.match(_author(steps)[0]))


def _place(steps: tuple[JaxprEqn, ...]) -> str:
    name, line = _author(steps)
    if re.match(rf"{_OURS}/", name):
        return "where events, visits or subjects are drawn or censored"
    return f"at line {line} of {Path(name.rpartition(':')[0]).name}"
