"""Split a traced replicate into the work that no random draw feeds, and the rest."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
from jax.extend.core import DropVar, JaxprEqn, Var, jaxprs_in_params

# Cheap work stays with the replicate, where XLA fuses it.
_COSTLY = {"while", "scan", "sort", "pure_callback"}


class Split:
    """`function(fixed, *varying)` as `each(fixed, once(fixed), *varying)`.

    Attributes:
        shapes: of the function's result.
        largest: the most values that any one array of `each` holds.
        iterates: whether `each` has a loop of unknown length, such as an ODE solver's.
    """

    def __init__(self, function: Callable[..., Any], fixed: Any, *varying: Any):
        traced, self.shapes = jax.make_jaxpr(function, return_shape=True)(fixed, *varying)
        whole, self._constants = traced.jaxpr, traced.consts
        inputs = [*whole.constvars, *whole.invars]
        n_fixed = len(inputs) - len(jax.tree.leaves(varying))
        varies = set(inputs[n_fixed:])
        once: list[JaxprEqn] = []
        each: list[JaxprEqn] = []
        costly: list[Var] = []
        self.largest, self.iterates = 1, False
        for step in whole.eqns:
            if any(isinstance(x, Var) and x in varies for x in step.invars):
                varies.update(step.outvars)
                each.append(step)
                for inner in _nested(step):
                    self.largest = max(
                        self.largest, *(math.prod(getattr(x.aval, "shape", ())) for x in inner.outvars), 1
                    )
                    self.iterates |= inner.primitive.name == "while"
                continue
            once.append(step)
            if step.effects or any(inner.primitive.name in _COSTLY for inner in _nested(step)):
                costly += [x for x in step.outvars if not isinstance(x, DropVar)]
            else:
                each.append(step)
        self.has_fixed_work = len(each) < len(whole.eqns)
        self._once = _part(whole, inputs[:n_fixed], once, costly)
        self._each = _part(whole, [*inputs[:n_fixed], *costly, *inputs[n_fixed:]], each, whole.outvars)

    def once(self, fixed: Any) -> list[jax.Array]:
        return jax.core.eval_jaxpr(self._once, [], *self._constants, *jax.tree.leaves(fixed))

    def each(self, fixed: Any, done: list[jax.Array], *varying: Any) -> Any:
        values = jax.core.eval_jaxpr(self._each, [], *self._constants, *jax.tree.leaves((fixed, done, varying)))
        return jax.tree.unflatten(jax.tree.structure(self.shapes), values)


def _part(whole: Any, inputs: Sequence[Var], steps: list[JaxprEqn], outputs: Sequence[Any]) -> Any:
    effects = set().union(*(step.effects for step in steps))
    return whole.replace(constvars=[], invars=inputs, eqns=steps, outvars=outputs, effects=effects)


def _nested(step: JaxprEqn) -> Iterator[JaxprEqn]:
    yield step
    for inner in jaxprs_in_params(step.params):
        for inner_step in inner.eqns:
            yield from _nested(inner_step)
