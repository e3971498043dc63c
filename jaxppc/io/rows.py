"""Some rows of a table, each of which can say where it came from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

NULLS = ("", ".", "NA", "N/A", "n/a", "NaN", "nan", "NULL")
"""How other programs write a missing number."""

PRINTED = 5.1e-5
"""The relative error of a number that NONMEM has printed with five digits."""


@dataclass(frozen=True)
class Rows:
    """Columns of equal length. `places` are line or row numbers, as `unit` says."""

    columns: dict[str, Any]
    places: np.ndarray | range
    source: str
    unit: str

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, name: str) -> Any:
        return self.columns[require_column(list(self.columns), name, self.source)]

    def __contains__(self, name: str) -> bool:
        return find_column(list(self.columns), name) is not None

    def place(self, row: Any) -> str:
        return f"{self.unit} {self.places[row]} of {self.source}"

    def take(self, rows: Any) -> "Rows":
        """The rows in a slice, or at these positions."""
        places = self.places
        places = places.start + rows if isinstance(places, range) and not isinstance(rows, slice) else places[rows]
        return replace(self, columns={name: column[rows] for name, column in self.columns.items()}, places=places)

    def where(self, keep: np.ndarray) -> "Rows":
        return self if keep.all() else self.take(np.flatnonzero(keep))

    @staticmethod
    def joined(parts: Sequence["Rows"]) -> "Rows":
        if len(parts) == 1:
            return parts[0]
        columns = {name: np.concatenate([part.columns[name] for part in parts]) for name in parts[0].columns}
        return replace(parts[0], columns=columns, places=np.concatenate([part.places for part in parts]))

    def numbers(self, name: str) -> np.ndarray:
        """A column as float64, NaN where missing."""
        values = np.asarray(self[name])
        if is_numeric(values):
            return values.astype(float, copy=False)
        text = pd.Series(values, dtype=object)
        numbers = pd.to_numeric(text if values.dtype.kind in "OU" else text.map(str), errors="coerce").to_numpy(float)
        for row in np.flatnonzero(np.isnan(numbers) & text.notna() & ~text.isin(NULLS))[:1]:
            raise ValueError(
                f"Column {name!r} must hold numbers, but has {text[row]!r} in {self.place(row)}. "
                "Correct it, or leave it empty if it is missing."
            )
        return numbers

    def require(self, is_valid: np.ndarray, name: str, problem: str, remedy: str) -> None:
        """Raise unless every row is valid, naming the first that is not."""
        if not is_valid.all():
            row, others = int(is_valid.argmin()), int(np.sum(~is_valid)) - 1
            more = f", and {others:,} more" * bool(others)
            raise ValueError(
                f"Column {name!r} {problem}: {shown(self[name][row])} in {self.place(row)}{more}. {remedy}"
            )

    def finite(self, name: str) -> np.ndarray:
        numbers = self.numbers(name)
        self.require(np.isfinite(numbers), name, "has a missing or infinite value", "Fill it in, or remove the row.")
        return numbers

    def present(self, name: str) -> Any:
        """A column of any kind, with no value missing."""
        if not is_numeric(self[name], "biu"):
            self.require(pd.notna(self[name]), name, "has a missing value", "Fill it in, or remove the row.")
        return self[name]


def find_column(names: Sequence[str], *wanted: str) -> str | None:
    """The first of `wanted` that is among the names, in any letter case."""
    for name in wanted:
        found = [name] if name in names else [x for x in names if x.lower() == str(name).lower()]
        if len(found) > 1:
            raise ValueError(f"{name!r} could be any of the columns {found}. Spell it like one of them.")
        if found:
            return found[0]
    return None


def require_column(names: Sequence[str], name: str, source: str) -> str:
    if (found := find_column(names, name)) is None:
        raise ValueError(f"There is no column {name!r} in {source}. Its columns are: {', '.join(names[:60])}.")
    return found


def is_numeric(values: Any, kinds: str = "biuf") -> bool:
    return isinstance(values, np.ndarray) and values.dtype.kind in kinds


def canonical(label: Any) -> Any:
    """One form for 7, 7.0 and "7"."""
    label = label.item() if isinstance(label, np.generic) else label
    if isinstance(label, str):
        try:
            label = int(label) if label.strip().isdecimal() else float(label)
        except ValueError:
            return label.strip()
    return int(label) if isinstance(label, float) and label.is_integer() else label


def shown(label: Any) -> str:
    return repr(canonical(label))


def differ(ours: Any, theirs: Any) -> np.ndarray:
    """Where two columns differ by more than printing explains. Labels cannot be compared with their codes."""
    if is_numeric(ours) and is_numeric(theirs):
        return np.abs(ours.astype(float) - theirs) > PRINTED * np.abs(theirs.astype(float))
    if is_numeric(ours) or is_numeric(theirs):
        return np.zeros(len(ours), bool)
    return np.asarray(ours, object) != np.asarray(theirs, object)


def changes(values: Any) -> np.ndarray:
    """The position at which each run of equal values starts."""
    values = getattr(values, "codes", values)
    return np.append(0, np.flatnonzero(values[1:] != values[:-1]) + 1)
