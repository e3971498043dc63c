"""Split a traced replicate into the work that no random draw feeds, and the rest."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.core import JaxprEqn, Var, jaxprs_in_params

# These are done once, with all that follows from them. Cheaper work stays with the replicate, where XLA fuses it.
_COSTLY = {"while", "scan", "sort", "cummax", "pure_callback"}


class Split:
    """`function(fixed, *varying)` as `each(fixed, once(fixed), *varying)`.

    Attributes:
        shapes: of the function's result.
        largest: the most values that any one array of `each` holds.
        iterates: whether `each` has a loop of unknown length, such as an ODE solver's.
    """

    def __init__(self, function: Callable[..., Any], fixed: Any, *varying: Any):
        traced, self.shapes = jax.make_jaxpr(function, return_shape=True)(fixed, *varying)
        whole, self._constants, self.traced = traced.jaxpr, traced.consts, traced
        inputs = [*whole.constvars, *whole.invars]
        n_fixed = len(inputs) - len(jax.tree.leaves(varying))
        varies = set(inputs[n_fixed:])
        once: list[JaxprEqn] = []
        each: list[JaxprEqn] = []
        costly: set[Var] = set()
        self.iterates = False
        for step in whole.eqns:
            if _reads(step, varies):
                varies.update(step.outvars)
                each.append(step)
                self.iterates |= "while" in primitives([step])
                continue
            once.append(step)
            if step.effects or _reads(step, costly) or _COSTLY & primitives([step]):
                costly.update(step.outvars)
            else:
                each.append(step)
        self.largest = max(
            math.prod(getattr(x.aval, "shape", ())) for step in each if _reads(step, varies) for x in step.outvars
        )
        self.has_fixed_work = len(each) < len(whole.eqns)
        used = [*(x for step in each for x in step.invars), *whole.outvars]
        kept = list(dict.fromkeys(x for x in used if isinstance(x, Var) and x in costly))
        self._once = _part(whole, inputs[:n_fixed], once, kept)
        self._each = _part(whole, [*inputs[:n_fixed], *kept, *inputs[n_fixed:]], each, whole.outvars)

    def once(self, fixed: Any) -> list[jax.Array]:
        return jax.core.eval_jaxpr(self._once, [], *self._constants, *jax.tree.leaves(fixed))

    def each(self, fixed: Any, done: list[jax.Array], *varying: Any) -> Any:
        values = jax.core.eval_jaxpr(self._each, [], *self._constants, *jax.tree.leaves((fixed, done, varying)))
        return jax.tree.unflatten(jax.tree.structure(self.shapes), values)


def _part(whole: Any, inputs: Sequence[Var], steps: list[JaxprEqn], outputs: Sequence[Any]) -> Any:
    effects = set().union(*(step.effects for step in steps))
    return whole.replace(constvars=[], invars=inputs, eqns=steps, outvars=outputs, effects=effects)


def _reads(step: JaxprEqn, variables: set[Var]) -> bool:
    return any(isinstance(x, Var) and x in variables for x in step.invars)


def primitives(steps: Sequence[JaxprEqn]) -> set[str]:
    """The names of these operations, and of all those within them."""
    inner = (primitives(jaxpr.eqns) for step in steps for jaxpr in jaxprs_in_params(step.params))
    return {step.primitive.name for step in steps}.union(*inner)
