"""Match each simulated row to its observation, by replicate, subject and time."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NoReturn, TypeVar

import numpy as np
import pandas as pd

from jaxppc.core.threads import available_cores, in_threads
from jaxppc.io import records
from jaxppc.io.replicates import NAME_THE_COLUMN, Batch, Subjects, batches, replicate_column
from jaxppc.io.rows import PRINTED, Rows, differ, is_numeric, shown
from jaxppc.io.table import as_table

Result = TypeVar("Result")
Name = str | Sequence[str]
"""A column of both tables, or its name in the observed table and in the simulated one."""

_TELL_APART = ("TIME", *records.ENDPOINTS, "CMT", "OCC", "PRED")  # Rows that share a subject and an x.
_NO_TIME = -1e300


class Alignment:
    """An observed table and a simulated one.

    Attributes:
        observed: the observations, without dose and MDV rows.
        subject: `[row]`, the position of each one's subject in `subjects.labels`.
    """

    def __init__(
        self, obs: Any, sim: Any, x: Name, y: Name, id: Name, replicate: str | None, where: Any, by: Sequence[str]
    ):
        table, self.simulated, self.where = (
            as_table(obs, "observed"),
            as_table(sim, "simulated"),
            records.as_where(where),
        )
        (self.x, self.y, self.id), (self._x, self._y, self._id) = zip(*map(both_names, (x, y, id)), strict=True)
        self._all = rows = table.read()
        records.require_chosen(rows, self.where)
        reasons = records.left_out(rows, self.y, self.where) | {records.MISSING: records.is_empty(rows[self.y])}
        self._used = records.kept(rows, reasons)
        self.observed, self.reasons = rows.where(self._used), reasons
        self.row_counts = records.describe_rows(reasons, len(rows), table.comments)
        if not len(self.observed):
            raise ValueError(f"There are no observations in {rows.source}: {self.row_counts}.")
        records.require_one_endpoint(self.observed, [*by, *self.where], "CMT")
        self.observed.present(self.id), self.observed.finite(self.x)
        self.subjects = Subjects(rows[self.id])
        self.subject = self.subjects.codes[self._used]
        self._time = self.x
        if self.x == self._x and not self.simulated.find(self._x) and "TIME" in rows and self.simulated.find("TIME"):
            self._time = self._x = "TIME"  # Often only the observed table has the time after dose, or a covariate.
        self._times = np.nan_to_num(rows.numbers(self._time), nan=_NO_TIME)
        self._replicate = replicate_column(self.simulated, rows, replicate)
        self._flags = records.flag_columns(self.simulated, self.where)
        shared = [name for name in dict.fromkeys((*by, *_TELL_APART)) if name in rows and self.simulated.find(name)]
        has_repeats = pd.MultiIndex.from_arrays([self.subjects.codes, self._times]).has_duplicates
        self._keys = shared * has_repeats
        # PRED may come from a run with other estimates.
        self._checked = [name for name in shared if name in by or name.upper() not in ("PRED", self._x.upper())]
        # The simulated table may or may not have the rows that are left out here.
        unseen = {records.MISSING, *self._unseen_reasons()}
        layers = ((), unseen, {records.MDV, records.MISSING}, reasons.keys())
        self._layers = [
            records.kept(rows, {x: out for x, out in reasons.items() if x not in layer}) for layer in layers
        ]
        self._period: int | None = None
        self.simulated_rows = self.dropped_rows = 0
        for name in (name for name in by if name not in rows and self.simulated.find(name)):
            columns = self.observed.columns | {name: self.first_replicate(name).present(name)}
            self.observed, self._checked = replace(self.observed, columns=columns), [*self._checked, name]

    def map(
        self, function: Callable[[np.ndarray], Result], read: Callable[[Rows, str], np.ndarray] = Rows.numbers
    ) -> Iterator[Result]:
        """`function` of the simulated values `[replicate, row]`, for one batch of replicates after another."""
        stream = self._batches()
        first = next(stream)
        template, order = first.replicate(0), self._match(first, 0)

        def values(batch: Batch) -> np.ndarray:
            sizes, y = np.diff(batch.bounds), read(batch.rows, self._y)
            # Nearly always, every replicate has its rows in the order of the first.
            is_alike = np.full(len(sizes), np.all(sizes == len(template)))
            for name in {self._id, self._x, *self._keys, *self._checked} if is_alike.all() else ():
                is_alike &= _equal(batch.rows[name], template[name])
            if is_alike.all():
                aligned = y.reshape(len(sizes), -1).take(order, axis=1)
                if np.isfinite(aligned.sum()):
                    return aligned
            rows = np.array(
                [start + (order if is_alike[k] else self._match(batch, k)) for k, start in enumerate(batch.bounds[:-1])]
            )
            batch.rows.take(rows.ravel()).require(
                np.isfinite(y[rows.ravel()]),
                self._y,
                "has a missing or infinite value",
                "Every observation needs a simulated value.",
            )
            return y[rows]

        return in_threads(lambda batch: function(values(batch)), itertools.chain([first], stream), available_cores())

    def first_replicate(self, name: str) -> Rows:
        """A column of the simulated table, for each observation."""
        first = next(self._batches(name))
        return first.replicate(0).take(self._match(first, 0))

    def _unseen_reasons(self) -> set[str]:
        flags = {name.upper() for name in self._flags}
        seen = {records.EXCLUDED} if all(name.upper() in flags for name in self.where) else set()
        seen |= {records.DOSE} if flags & {"EVID", "MDV", "AMT"} else set()
        return self.reasons.keys() - seen - ({records.MDV} if "MDV" in flags else set())

    def _batches(self, *others: str) -> Iterator[Batch]:
        names = [self._id, self._x, self._y, *self._keys, *self._checked, *filter(None, [self._replicate]), *others]

        def blocks() -> Iterator[Rows]:
            self.simulated_rows = self.dropped_rows = 0
            for rows in self.simulated.blocks([*names, *self._flags]):
                reasons = records.left_out(rows, self._y, self.where)
                needed = Rows({name: rows[name] for name in names}, rows.places, rows.source, rows.unit)
                needed = needed.where(records.kept(rows, reasons)) if reasons else needed
                self.simulated_rows += len(needed)
                self.dropped_rows += len(rows) - len(needed)
                yield needed

        def evenly(rows: Rows) -> np.ndarray:
            sizes = sorted({int(layer.sum()) for layer in self._layers}, reverse=True)
            for size in sizes if self._period is None else ():
                with contextlib.suppress(ValueError):
                    self._match(Batch(rows, np.array([0, min(size, len(rows))]), [1]), 0)
                    self._period = self._period or min(size, len(rows))
            if self._period is None and len(rows) <= sizes[0]:  # The first replicate may not be whole yet.
                return np.zeros(1, int)
            return np.arange(0, len(rows), self._period or int(self._layers[1].sum()))

        return batches(blocks(), self._replicate, evenly)

    def _match(self, batch: Batch, k: int) -> np.ndarray:
        """`[observation]`, its row within one replicate."""
        rows, observed, n = batch.replicate(k), self._all, len(self._all)
        subject = np.append(self.subjects.codes, self.subjects.codes_of(rows.present(self._id)))
        time = np.append(self._times, np.nan_to_num(rows.numbers(self._x), nan=_NO_TIME))
        order = np.lexsort((time, subject))
        is_new = (np.diff(subject[order]) != 0) | (np.diff(time[order]) > PRINTED * np.abs(time[order][1:]))
        visit = np.empty(len(order), int)
        visit[order] = np.append(0, np.cumsum(is_new))
        size = visit.max() + 1
        found, chosen, is_matched = np.bincount(visit[n:], minlength=size), np.zeros(n, bool), np.zeros(size, bool)
        for layer in self._layers:
            fits = ~is_matched & (np.bincount(visit[:n][layer], minlength=size) == found)
            chosen, is_matched = chosen | (layer & fits[visit[:n]]), is_matched | fits
        if not is_matched.all():
            self._explain(batch, k, visit, ~is_matched, found < np.bincount(visit[:n][self._used], minlength=size))
        keys = [_ranks(observed[name], rows[name]) for name in self._keys]
        order = np.lexsort((time, *keys[::-1], visit))
        ours, theirs = order[np.append(chosen, np.zeros(len(rows), bool))[order]], order[order >= n] - n
        partner = np.zeros(n, int)
        partner[ours] = theirs
        partner = partner[self._used]
        for name in self._checked:
            for row in np.flatnonzero(differ(rows[name][partner], self.observed[name]))[:1]:
                raise ValueError(
                    f"{name} is {shown(rows[name][partner[row]])} in {rows.place(partner[row])}, but "
                    f"{shown(self.observed[name][row])} in {self.observed.place(row)}, for the same observation. "
                    "Replicates must have the observed design."
                )
        return partner

    def _explain(self, batch: Batch, k: int, visit: np.ndarray, is_wrong: np.ndarray, is_short: np.ndarray) -> NoReturn:
        rows, observed, n = batch.replicate(k), self._all, len(self._all)
        missing = np.flatnonzero(self._used & (is_wrong & is_short)[visit[:n]])
        extra = np.flatnonzero((is_wrong & ~is_short)[visit[n:]])
        faults = []
        if len(missing):
            subject, time = (shown(observed[name][missing[0]]) for name in (self.id, self._time))
            faults.append(f"lacks a row for subject {subject} at {self._time} {time} ({observed.place(missing[0])})")
        if len(extra):
            subject, time = (shown(rows[name][extra[0]]) for name in (self._id, self._x))
            faults.append(f"has an extra row for subject {subject} at {self._x} {time} ({rows.place(extra[0])})")
        remedy = "Each replicate needs the observed rows, at the observed times, and its rows must stay together."
        if batch.is_last and k == 0 and len(missing) > n / 2 and not len(extra):
            remedy = "The observed table is far the longer. Are the two swapped? The observed one comes first."
        elif batch.is_last and k == len(batch.labels) - 1 and not len(extra):
            remedy = "It is the last one, so the table may be cut short. Simulate again, or remove that replicate."
        elif self._replicate is None:
            remedy += f" With no replicate column, they must follow one another. {NAME_THE_COLUMN}"
        raise ValueError(f"{batch.name(k)} {', and '.join(faults)}. {remedy}")


def both_names(name: Name) -> tuple[str, str]:
    names = (name, name) if isinstance(name, str) else tuple(name) if np.iterable(name) else ()
    if len(names) != 2 or not all(isinstance(x, str) for x in names):
        raise ValueError(f"A column is one name, or a pair for the observed and the simulated table, not {name!r}.")
    return names[0], names[1]


def _equal(values: Any, template: Any) -> np.ndarray:
    """`[replicate]`, whether its values are those of the template."""
    if (
        isinstance(values, pd.Categorical)
        and values.dtype == template.dtype
        and values.categories is template.categories
    ):
        values, template = values.codes, template.codes
    values, template = np.asarray(values).reshape(-1, len(template)), np.asarray(template)
    is_equal = values == template
    return (is_equal | (pd.isna(values) & pd.isna(template)) if not is_equal.all() else is_equal).all(axis=1)


def _ranks(ours: Any, theirs: Any) -> np.ndarray:
    """Numbers that put each column in the same order; zeros, if one holds labels and the other their codes."""
    if is_numeric(ours) != is_numeric(theirs):
        return np.zeros(len(ours) + len(theirs))
    if is_numeric(ours):
        return np.append(ours, theirs)
    return pd.factorize(np.append(np.asarray(ours, object), np.asarray(theirs, object)))[0]
