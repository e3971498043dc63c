"""A digest of a traced program and its inputs, which is the same in every process."""

import enum
import hashlib
import re
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Var


def fingerprint(jaxpr: Any, structure: Any, inputs: Any) -> str:
    """`structure` is that of the job, whose classes and settings decide what the host does with the results."""
    digest = hashlib.sha256(re.sub(r"<[^<>]*(<[^<>]*>[^<>]*)* at 0x\w+>", "", str(structure)).encode())
    for part in (*_parts(jaxpr), *jax.tree.leaves(inputs)):
        if isinstance(part, jax.Array) and jnp.issubdtype(part.dtype, jax.dtypes.prng_key):
            part = jax.random.key_data(part)
        digest.update(part.encode() if isinstance(part, str) else np.ascontiguousarray(part).tobytes())
    return digest.hexdigest()


def _parts(value: Any) -> Iterator[Any]:
    """Operations, their wiring and their constants. Functions are left out: their text holds addresses."""
    if isinstance(value, bool | int | float | str | np.dtype | np.generic | enum.Enum):
        yield str(value)
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _parts(item)
    elif hasattr(value, "eqns"):
        yield from getattr(value, "consts", ())
        jaxpr = getattr(value, "jaxpr", value)
        numbers: dict[Var, int] = {}

        def named(variables: Any) -> list[Any]:
            return [f"{numbers.setdefault(x, len(numbers))}" if isinstance(x, Var) else x.val for x in variables]

        yield from named([*jaxpr.constvars, *jaxpr.invars])
        for step in jaxpr.eqns:
            yield from (step.primitive.name, *named([*step.invars, *step.outvars]))
            yield from (str(getattr(x.aval, "shape", "")) for x in step.outvars)
            yield from _parts([step.params[name] for name in sorted(step.params) if name != "name"])
        yield from named(jaxpr.outvars)
