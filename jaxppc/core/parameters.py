"""The numbers in a model, by name, as one vector.

A class lists the fields that must stay above zero in `positive_fields`, and those that are not parameters, such as
a grid, in `fixed_fields`. Every other float is a parameter.
"""

import difflib
from collections import Counter
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np

from jaxppc.core.arrays import AnyArray, as_floats, as_parameters, is_traced, namespace
from jaxppc.core.module import Module


class _Entry(NamedTuple):
    path: tuple[str, ...]
    subscript: str  # Such as "[2]", within an array.
    leaf: int
    position: int
    value: float
    is_positive: bool

    @property
    def stems(self) -> list[str]:
        """The names of its array or number, from short to long. They always name a cause, or an SD."""
        shortest = 2 if self.path[-2:-1] == ("sd",) or self.path[-1].isdigit() else 1
        stems = [".".join(self.path[-size:]) for size in range(shortest, len(self.path) + 2)]
        if "causes" not in self.path[:-2]:
            return stems
        return [f"{self.path[self.path.index('causes') + 1]}.{stem}" for stem in stems]

    def answers_to(self, name: str) -> bool:
        """Its own names, and those of any array or part of the model that holds it."""
        return name in (stem + self.subscript for stem in self.stems) or f".{name}." in f".{'.'.join(self.path)}."


class Parameters(Module):
    """Some parameters of a model. Optimisers move their *coordinates*: the value, or the log of a positive one."""

    model: Any
    values: AnyArray
    is_positive: AnyArray
    names: tuple[str, ...] = eqx.field(static=True)
    places: tuple[tuple[int, tuple[int, ...]], ...] = eqx.field(static=True)  # A leaf, and positions in it.
    integers: tuple[str, ...] = eqx.field(static=True)  # Numbers that are held fixed only because they are integers.

    @staticmethod
    def of(model: Any, free: Any = None, positive: Any = (), held: tuple[str, ...] = ()) -> "Parameters":
        """The parameters named in `free`; by default, all but those in `held`. Those in `positive` stay so too."""
        if is_traced(model):
            raise ValueError("This cannot run under jit, vmap or grad. Use misfit or log_likelihood there.")
        model = as_parameters(model)
        entries, integers = _entries(model)
        counts = Counter(
            stem for stems in {entry.leaf: entry.stems for entry in entries}.values() for stem in set(stems)
        )
        names = [next((x for x in e.stems if counts[x] == 1), e.stems[-1]) + e.subscript for e in entries]
        if free is None:
            chosen = [k for k, entry in enumerate(entries) if not any(map(entry.answers_to, held))]
        else:
            chosen = _chosen(free, "free", entries, names, integers)
        if not chosen:
            raise ValueError("There is no free parameter. Give the model's numbers as floats, in its params.")
        stated = set(_chosen(positive, "positive", entries, names, integers))
        for k in (k for k in stated.intersection(chosen) if not entries[k].value > 0):
            raise ValueError(f"{names[k]!r} is to stay positive, but starts at {entries[k].value:g}. Start it above 0.")
        places: dict[int, list[int]] = {}
        for k in chosen:
            places.setdefault(entries[k].leaf, []).append(entries[k].position)
        return Parameters(
            model,
            np.array([entries[k].value for k in chosen]),
            np.array([entries[k].is_positive or k in stated for k in chosen]),
            tuple(names[k] for k in chosen),
            tuple((leaf, tuple(positions)) for leaf, positions in places.items()),
            tuple(integers) if free is None else (),
        )

    def model_at(self, values: AnyArray) -> Any:
        """The model with these values of the parameters."""
        leaves, structure = jax.tree.flatten(self.model)
        start = 0
        for leaf, positions in self.places:
            old, new = leaves[leaf], values[start : start + len(positions)]
            if len(positions) < old.size:
                source = np.arange(old.size)
                source[list(positions)] = old.size + np.arange(len(positions))
                new = namespace(old, new).append(old, new)[source]
            leaves[leaf], start = new.reshape(old.shape), start + len(positions)
        return jax.tree.unflatten(structure, leaves)

    @property
    def coordinates(self) -> AnyArray:
        xp = namespace(self.values)
        return xp.where(self.is_positive, xp.log(xp.where(self.is_positive, self.values, 1)), self.values)

    def values_at(self, coordinates: AnyArray) -> AnyArray:
        xp = namespace(coordinates, self.values)
        return xp.where(self.is_positive, xp.exp(xp.where(self.is_positive, coordinates, 0)), coordinates)

    def values_with(self, k: int, move: float) -> np.ndarray:
        """The values once one coordinate has moved. The others stay exactly as they are."""
        is_moved: np.ndarray = np.arange(len(self.names)) == k
        moved: np.ndarray = self.values_at(self.coordinates + move * is_moved)
        return np.where(is_moved, moved, np.asarray(self.values))

    def slopes(self, values: np.ndarray) -> np.ndarray:
        """How fast each value changes with its coordinate."""
        return np.where(self.is_positive, values, 1)

    @property
    def sizes(self) -> np.ndarray:
        """A large change in each coordinate, for want of anything better: one that doubles the value, or so."""
        return np.where(self.is_positive | (self.values == 0), 1, np.abs(self.values))

    def moved_to(self, coordinates: np.ndarray) -> "Parameters":
        values = self.values_at(coordinates)
        return Parameters(self.model_at(values), values, self.is_positive, self.names, self.places, self.integers)

    def cautions(self) -> list[str]:
        held = ", ".join(self.integers)
        return [f"Integers are not parameters, and are held fixed: {held}. Write 40 as 40.0 to free it."] * bool(held)


def _entries(model: Any) -> tuple[list[_Entry], list[str]]:
    entries, integers = [], []
    for number, (keys, leaf) in enumerate(jax.tree.leaves_with_path(model)):
        node, is_positive, is_fixed = model, False, False
        path = tuple(jax.tree_util.keystr((key,), simple=True) for key in keys) or ("params",)
        for key, name in zip(keys, path, strict=False):
            is_positive |= name in getattr(node, "positive_fields", ())
            is_fixed |= name in getattr(node, "fixed_fields", ())
            node = _child(node, key)
        if not is_fixed and type(leaf) is int and "params" in path:
            integers.append(path[-1])
        if is_fixed or not eqx.is_inexact_array(leaf):
            continue
        for position, (index, value) in enumerate(np.ndenumerate(as_floats(leaf, path[-1]))):
            if value > 0 or not is_positive:  # A rate, lag or SD of zero is structure: it has no logarithm to move.
                entries.append(_Entry(path, str(list(index) or ""), number, position, value, is_positive))
    return entries, integers


def _child(node: Any, key: Any) -> Any:
    if isinstance(key, jax.tree_util.GetAttrKey):
        return getattr(node, key.name, None)
    return node[getattr(key, "idx", getattr(key, "key", 0))] if isinstance(node, dict | list | tuple) else None


def _chosen(wanted: Any, argument: str, entries: list[_Entry], names: list[str], integers: list[str]) -> list[int]:
    if not np.iterable(wanted) or isinstance(wanted, dict):
        raise ValueError(f"{argument} must be a list of parameter names, but is {wanted!r}.")
    chosen, by_name = set(), {name: k for k, name in enumerate(names)}
    for name in [wanted] if isinstance(wanted, str) else wanted:
        found = [by_name[name]] if name in by_name else [k for k, x in enumerate(entries) if x.answers_to(name)]
        if not found:
            close = difflib.get_close_matches(str(name), names, 1)
            hint = f" Did you mean {close[0]!r}?" if close else " A rate, lag or SD of zero is fixed: start it above 0."
            raise ValueError(
                f"{argument} names the unknown parameter {name!r}. The parameters are {names[:30]}."
                + (" That one is an integer: write it as a float." if name in integers else hint)
            )
        if len({entries[k].leaf for k in found if entries[k].path[-1] == name}) > 1:
            raise ValueError(f"{argument} names {name!r}, which could be any of {[names[k] for k in found]}. Choose.")
        chosen.update(found)
    return sorted(chosen)
