"""Numerical methods that can be asked to work harder."""

from typing import Any

import equinox as eqx
import jax

from jaxppc.core.module import Module, replaced

MAX_REFINEMENT = 3

TOO_COARSE = (
    "the hazard could not be resolved to tolerance. List the times at which it jumps or bends in breaks or grid, "
    "use a finer grid, or raise refinement"
)
TOO_MANY = "a subject had more events than the buffer holds. If the model is meant to give that many, raise most="


class Refinable(Module):
    """A part of a model whose accuracy, or room, rises with `refinement`."""

    refinement: int = eqx.field(static=True, default=0, kw_only=True)


def refined_by(tree: Any, steps: int) -> Any:
    """For a part that is built anew in every replicate."""
    for _ in range(steps):
        tree = refined(tree) or tree
    return tree


def refined(tree: Any, kind: type = Refinable, spared: Any = ()) -> Any | None:
    """The tree with every part of this kind refined one step, or `None` if none can be."""
    changed = []

    def refine(node: Any) -> Any:
        if not isinstance(node, Refinable):
            return node
        node = replaced(node, **{name: _map(value) for name, value in vars(node).items()})
        if node.refinement < MAX_REFINEMENT and issubclass(type(node), kind) and not issubclass(type(node), spared):
            node = replaced(node, refinement=node.refinement + 1)
            changed.append(node)
        return node

    def _map(value: Any) -> Any:
        return jax.tree.map(refine, value, is_leaf=lambda node: isinstance(node, Refinable))

    tree = _map(tree)
    return tree if changed else None
