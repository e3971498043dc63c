"""The base of this package's own pytrees."""

import copy
from typing import Any, TypeVar

import equinox as eqx

Copied = TypeVar("Copied")


class Module(eqx.Module):
    """equinox makes a new pytree of each method that is looked up, which takes 30 microseconds. This does not."""

    __getattribute__ = object.__getattribute__


def replaced(module: Copied, **fields: Any) -> Copied:
    """A copy with other values in these fields, whatever its constructor takes."""
    module = copy.copy(module)
    for name, value in fields.items():
        object.__setattr__(module, name, value)
    return module
