"""The one form that observed and simulated trials share."""

import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from jaxppc.core.arrays import AnyArray, as_floats, is_traced, namespace
from jaxppc.core.labels import Levels
from jaxppc.core.validation import require_rows

WHOLE_TRIAL = "*"
"""Recorded as read when the trial is handed to a transformation, which may read any column unseen."""

MAX_CELLS = 2**28
ID_COLUMNS = ("id", "subject", "subjid", "usubjid")


class MissingColumnError(ValueError, KeyError):
    """A ValueError like all bad input, and a KeyError so that a Trial behaves as a mapping."""

    __str__ = ValueError.__str__


class History(NamedTuple):
    """How to read a covariate that is recorded over time."""

    column: str
    interpolation: str
    extend: str | None

    def describe(self) -> str:
        after = {"last": "its last value", "zero": "zero", None: "not needed"}[self.extend]
        return (
            f"{self.column}, {'stepwise' if self.interpolation == 'step' else 'linear'}; after the last record, {after}"
        )


class Design(NamedTuple):
    """What a trial knows beyond its columns."""

    visit: str = "visit"  # The name of the second axis of repeated measures.
    visits: tuple[Any, ...] = ()
    id: str | None = None
    dropped_rows: int = 0
    missing_rule: str = "observed"
    histories: tuple[History, ...] = ()
    entry: str | None = None  # The column of times at which subjects come under observation.
    causes: tuple[Any, ...] = ()  # The labels behind the codes 1, 2, ... of the column "cause".
    events: Literal["single", "repeated", "interval"] = "single"
    continues_visits: bool = False  # Whether the visits after an event are borrowed from other subjects.


@jax.tree_util.register_pytree_node_class
class Trial(Mapping[str, AnyArray]):
    """Columns of arrays, subjects first. Build one with `as_trial`.

    A column of text, categories or very large integers holds codes, and `levels[name]` holds their labels.
    Repeated measures are `[subject, visit]`. If they came from long-format data, `source_rows` has the row behind each.
    """

    def __init__(
        self,
        columns: Mapping[str, AnyArray],
        levels: Mapping[str, Levels],
        design: Design | None = None,
        source_rows: np.ndarray | None = None,
    ):
        self._columns = dict(columns)
        self.levels = dict(levels)
        self.design = design or Design()
        self.source_rows = source_rows
        self._first_row = 0
        self._reads: tuple[set[str], ...] = ()

    def __getitem__(self, name: str) -> AnyArray:
        if name not in self._columns:
            raise MissingColumnError(f"There is no column {name!r}. The columns are: {', '.join(self) or 'none'}.")
        self.note_read(name)
        return self._columns[name]

    def __contains__(self, name: object) -> bool:
        return name in self._columns

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    def __repr__(self) -> str:
        visits = f", {len(self.design.visits)} visits" if self.design.visits else ""
        columns = ", ".join(f"{name} {list(column.shape)}" for name, column in self._columns.items())
        return f"Trial({self.n_subjects} subjects{visits}: {columns})"

    @property
    def n_subjects(self) -> int:
        return len(next(iter(self._columns.values())))

    @property
    def is_traced(self) -> bool:
        return is_traced(self._columns)

    def code(self, name: str, label: Any) -> int:
        """The code of a label, as in `trial["arm"] == trial.code("arm", "placebo")`."""
        labels = self.levels[name].labels if name in self.levels else ()
        if label not in labels:
            raise ValueError(f"Column {name!r} has no label {label!r}. Its labels are {list(labels[:20])}.")
        return labels.index(label)

    def label(self, name: str, row: int) -> Any:
        """One value of a column, as the data gave it."""
        value = self[name][row].item()
        return self.levels[name].labels[value] if name in self.levels else value

    def name_subject(self, row: int) -> str:
        """How a message refers to a subject."""
        if self.design.id is not None:
            return f"subject {self.label(self.design.id, row)!r}"
        ids = [name for name, x in self._columns.items() if name.lower() in ID_COLUMNS and not is_traced(x)]
        return f"row {self._first_row + row}" + "".join(
            f" (subject {self.label(name, row)!r})" for name in ids[:1] if self[name].ndim == 1
        )

    def require(self, valid: AnyArray, problem: Callable[[int], str], remedy: str) -> None:
        """Raise unless every subject is valid, with the `problem` of the first who is not."""
        if not is_traced(valid) and not valid.all():
            row, others = int(valid.argmin()), int(np.sum(~valid)) - 1
            raise ValueError(
                f"For {self.name_subject(row)}{f' and {others:,} more' * bool(others)}, {problem(row)}. {remedy}"
            )

    @property
    def entry(self) -> AnyArray:
        """The times of delayed entry, or `None`."""
        return None if self.design.entry is None else self._columns[self.design.entry]

    def is_missing(self, name: str) -> AnyArray:
        column = self[name]
        return column < 0 if name in self.levels else column != column

    def floats(self, name: str) -> AnyArray:
        """Numbers or codes as floats, NaN where missing."""
        column = as_floats(self[name], name)
        return namespace(column).where(column < 0, np.nan, column) if name in self.levels else column

    def numbers(self, name: str) -> AnyArray:
        """A column that must hold numbers, never the codes of labels."""
        if name in self.levels:
            labels = sorted(self.levels[name].labels, key=lambda label: _is_decimal(str(label)))
            examples = ", ".join(map(repr, labels[:3]))
            raise ValueError(
                f"Column {name!r} holds labels ({examples}) where numbers are needed. "
                "Convert it to float, or make a 0/1 column for each category."
            )
        return self[name]

    def finite_numbers(self, name: str) -> AnyArray:
        """One finite number per subject, as floats."""
        column = self.numbers(name)
        if column.ndim != 1:
            raise ValueError(
                f"Column {name!r} must hold one value per subject, but has shape {column.shape}. "
                "If only one of a subject's rows records it, list it under constant= in as_trial."
            )
        column = as_floats(column, name)
        remedy = "Fill it in, or remove the subject."
        require_rows(abs(column) < np.inf, column, f"Column {name!r}", "has a missing or infinite value", remedy)
        return column

    def require_covariate(self, name: str, visits: bool = False) -> None:
        """Raise if a model that reads this column would get something other than what the data mean."""
        if name in self.levels and not self.levels[name].ordered and any(map(_is_decimal, self.levels[name].labels)):
            self.numbers(name)  # Numbers that were read as text.
        if self[name].ndim == 1 or visits:
            remedy = "Fill it in" + (", at missed visits too." if self[name].ndim > 1 else ", or remove the subject.")
            require_rows(~self.is_missing(name), self.floats(name), f"Column {name!r}", "has a missing value", remedy)

    def with_columns(self, columns: Mapping[str, AnyArray]) -> "Trial":
        """A copy in which these columns are added or replaced. A column that has labels keeps them."""
        changed = copy.copy(self)
        changed._columns, changed._reads = {**self._columns, **columns}, ()
        return changed

    def with_design(self, **changes: Any) -> "Trial":
        return Trial(self._columns, self.levels, self.design._replace(**changes), self.source_rows)

    def with_numbers(self, columns: Mapping[str, AnyArray]) -> "Trial":
        """`with_columns`, but any labels of these columns go."""
        changed = self.with_columns(columns)
        changed.levels = {name: levels for name, levels in self.levels.items() if name not in columns}
        return changed

    def take(self, rows: AnyArray) -> "Trial":
        """The subjects in these rows."""
        taken = copy.copy(self)
        taken._first_row = rows.start if isinstance(rows, slice) else 0
        taken._columns = {name: namespace(c, rows).asarray(c)[rows] for name, c in self._columns.items()}
        return taken

    def map_subjects(self, function: Callable[..., Any], *arrays: AnyArray) -> Any:
        """`function(subject, *rows)` for every subject, vectorised. `subject` maps column names to values."""

        def one_subject(values: dict[str, AnyArray], *rows: AnyArray) -> Any:
            subject = copy.copy(self)
            subject._columns = values
            return function(subject, *rows)

        return jax.vmap(one_subject)(self._columns, *arrays)

    def recording(self, reads: set[str]) -> "Trial":
        """A view that adds the name of each column read to `reads`."""
        view = copy.copy(self)
        view._reads = (*self._reads, reads)
        return view

    def note_read(self, name: str) -> None:
        for reads in self._reads:
            reads.add(name)

    def tree_flatten(self) -> tuple[list[AnyArray], tuple[Any, ...]]:
        self.note_read(WHOLE_TRIAL)
        return list(self._columns.values()), (tuple(self), tuple(self.levels.items()), self.design)

    @classmethod
    def tree_unflatten(cls, static: tuple[Any, ...], columns: list[AnyArray]) -> "Trial":
        names, levels, design = static
        return cls(dict(zip(names, columns, strict=True)), dict(levels), design)


def _is_decimal(label: Any) -> bool:
    return isinstance(label, str) and label.lstrip("-").replace(".", "", 1).isdigit()
