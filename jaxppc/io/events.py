"""Time to the first event, from tables with any number of rows per subject."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxppc.core.threads import available_cores, in_threads
from jaxppc.io import records
from jaxppc.io.replicates import NAME_THE_COLUMN, Batch, Subjects, batches
from jaxppc.io.rows import Rows, changes, differ, shown
from jaxppc.io.table import Table, as_table

FILLER = "filler"
_UNWANTED = (records.EXCLUDED, records.COMMENT)


class Coding(NamedTuple):
    """The columns of one table that hold its outcome."""

    id: str | None
    time: str
    flag: str
    is_censoring: bool  # Whether the flag marks censoring, and not the event.

    @staticmethod
    def of(table: Table, id: str | None, time: str | None, event: str | None, censored: str | None) -> "Coding":
        """Only names that a standard defines are taken by default. A column called "cens" means either."""
        if event is not None and censored is not None:
            raise ValueError("Pass event= or censored=, not both.")
        if event is None and censored is None:
            censored, event = table.find("CNSR"), table.find("event", "DV")
            if (censored or table.find("CENS")) and event:
                raise ValueError(
                    f"Either {event} or {censored or 'CENS'} may be the outcome of {table.source}. "
                    "Name one with event= or censored=."
                )
        time = time or table.find("AVAL", "TIME")
        if time is None or (flag := event or censored) is None:
            raise ValueError(
                f"Name the outcome of {table.source}: time=, and either event= for a column that is 1 for an event, or "
                f"censored= for one that is 0 for an event. Its columns are: {', '.join(table.names[:60])}."
            )
        id = table.find("USUBJID", "ID", "SUBJID", "SUBJECT") if id is None else table.column(id)
        return Coding(id, table.column(time), table.column(flag), censored is not None)

    def describe(self) -> str:
        return f"an event is {self.flag} = {0 if self.is_censoring else 1}"

    def left_out(self, rows: Rows, where: dict[str, list]) -> dict[str, np.ndarray]:
        reasons = records.left_out(rows, self.flag, where)
        if "RTTE" in rows:  # A simulation writes its events on rows of the grid, whatever their EVID and MDV.
            chosen = {reason: out for reason, out in reasons.items() if reason in _UNWANTED}
            return chosen | {FILLER: rows.numbers("RTTE") == 0}
        return reasons

    def first(self, rows: Rows, cell: np.ndarray, cells: int) -> tuple[np.ndarray, np.ndarray]:
        """For each cell, the time of its first event, or else its last time; and which. -inf if it has no row."""
        time, flag = rows.finite(self.time), rows.numbers(self.flag)
        rows.require(time >= 0, self.time, "has a negative time", "Count time from each subject's start of risk.")
        if self.is_censoring:
            rows.require(
                flag >= 0, self.flag, "has a bad censoring code", "Use 0 for an event, and 1 or more if censored."
            )
        else:
            rows.require(
                (flag == 0) | (flag == 1), self.flag, "has a bad event code", "Use 1 for an event, and 0 if not."
            )
        events = np.flatnonzero(flag == (0 if self.is_censoring else 1))
        onset, end = np.full(cells, np.inf), np.full(cells, -np.inf)
        np.minimum.at(onset, cell[events], time[events])
        np.maximum.at(end, cell, time)
        return np.minimum(onset, end), onset < np.inf


class ObservedEvents:
    """An observed table, reduced to one row per subject.

    Attributes:
        rows: each subject's first row.
        constant: the columns that never vary within a subject.
    """

    def __init__(self, table: Table, coding: Coding, where: Any):
        self.coding, self.where, everything = coding, records.as_where(where), table.read()
        records.require_chosen(everything, self.where)
        reasons = coding.left_out(everything, self.where)
        rows = everything.where(records.kept(everything, reasons))
        self.row_counts = f"{records.describe_rows(reasons, len(everything), table.comments)}; {coding.describe()}"
        if not len(rows):
            raise ValueError(f"There are no observations in {rows.source}: {self.row_counts}.")
        records.require_one_endpoint(rows, ())
        self.subjects = Subjects(np.arange(len(rows)) if coding.id is None else rows.present(coding.id))
        codes = self.subjects.codes
        self.time, self.event = coding.first(rows, codes, len(self.subjects))
        if coding.id is not None:
            self._everyone = Subjects(everything[coding.id])
            unwanted = {reason: out for reason, out in reasons.items() if reason in _UNWANTED}
            self._require_whole(rows, everything.where(records.kept(everything, unwanted)), coding.id)
        self.rows = rows.take(np.unique(codes, return_index=True)[1])
        self.constant = [
            name for name, x in rows.columns.items() if pd.Series(x).equals(pd.Series(self.rows[name][codes]))
        ]

    def _require_whole(self, rows: Rows, chosen: Rows, id: str) -> None:
        """Raise if a subject's outcome is in doubt: it stands twice, or only on rows that are left out."""
        if self.coding.is_censoring:
            is_first = ~pd.Series(self.subjects.codes).duplicated().to_numpy()
            rows.require(is_first, id, "has a subject with several outcomes", "Choose one row for each with where=.")
        subject = self.subjects.codes_of(chosen[id])
        is_later = (self.time[subject] == 0) & ~self.event[subject] & (chosen.numbers(self.coding.time) > 0)
        remedy = "Give each subject a row for their event or censoring, with EVID 0 and MDV 0."
        chosen.require((subject >= 0) & ~(is_later & ("RTTE" not in rows)), id, "has a subject with no outcome", remedy)

    def columns_to_compare(self, table: Table, by: Sequence[str] = ()) -> list[str]:
        """The columns of another table that `chosen` and `subjects_of` read."""
        return [name for name in (*by, *records.ENDPOINTS, *self.where) if table.find(name)]

    def chosen(self, rows: Rows, id: str) -> Rows:
        """Another table's rows, without the subjects that `where` leaves out here."""
        if len(self._everyone) == len(self.subjects):
            return rows
        return rows.where((self.subjects.codes_of(rows[id]) >= 0) | (self._everyone.codes_of(rows[id]) < 0))

    def subjects_of(self, rows: Rows, id: str, by: Sequence[str] = ()) -> np.ndarray:
        """The subject of each row of another table, which must have the observed endpoint and strata."""
        subject = self.subjects.codes_of(rows.present(id))
        rows.require(subject >= 0, id, "has a subject who was not observed", "Keep to the observed subjects.")
        records.require_one_endpoint(rows, ())
        for name in (name for name in (*by, *records.ENDPOINTS) if name in rows and name in self.rows):
            is_same = ~differ(rows[name], self.rows[name][subject])
            rows.require(is_same, name, "is not as observed for that subject", "Keep to the observed design.")
        return subject

    def covariate(self, name: str) -> Any:
        values = self.rows.present(name)
        if name.lower() not in map(str.lower, self.constant):
            raise ValueError(
                f"Column {name!r} varies within a subject of {self.rows.source}, so it cannot define strata."
            )
        return values

    def to_frame(self) -> pd.DataFrame:
        outcome = (self.coding.time, self.coding.flag)
        columns = {name: self.rows[name] for name in self.constant if name not in outcome}
        return pd.DataFrame(columns | {"time": self.time, "event": self.event})

    def map(
        self, function: Callable[..., Any], table: Table, coding: Coding, replicate: str | None, by: Sequence[str]
    ) -> Iterator[Any]:
        """`function` of a simulated table's times and events `[replicate, subject]`, for one batch after another."""
        if (id := coding.id) is None or self.coding.id is None:
            raise ValueError("Both tables need a column of subjects, to match them by. Name it with id=.")
        n = len(self.subjects)
        flags = [*records.flag_columns(table, self.where), *filter(None, [table.find("RTTE"), replicate])]
        blocks = table.blocks([id, coding.time, coding.flag, *self.columns_to_compare(table, by), *flags])

        def by_runs(rows: Rows) -> np.ndarray:
            """If each subject has one run of rows in each replicate, the runs tell them apart."""
            return changes(rows.present(id))[::n]

        def reduced(batch: Batch) -> Any:
            rows, size = batch.rows, len(batch.labels)
            subject = self.subjects_of(rows, id, by)
            time, event = coding.first(rows, subject + np.repeat(np.arange(size) * n, np.diff(batch.bounds)), size * n)
            for k, missing in zip(*np.divmod(np.flatnonzero(time < 0)[:1], n), strict=True):
                cause = (
                    "The table may be cut short."
                    if batch.is_last and k == size - 1
                    else NAME_THE_COLUMN * (not replicate)
                )
                raise ValueError(
                    f"{batch.name(k)} has no event or censoring for subject {shown(self.subjects.labels[missing])}. "
                    f"Every replicate needs every observed subject. {cause}"
                )
            return function(time.reshape(size, n), event.reshape(size, n))

        kept = (self.chosen(rows.where(records.kept(rows, coding.left_out(rows, self.where))), id) for rows in blocks)
        stream = batches(kept, replicate, by_runs, id)
        return in_threads(reduced, stream, available_cores())


def first_events(
    table: Any,
    time: str | None = None,
    event: str | None = None,
    id: str | None = None,
    *,
    censored: str | None = None,
    where: Any = None,
) -> pd.DataFrame:
    """One row per subject, with the columns "time" and "event" and those that never vary within a subject.

    The time is that of the first event, or else of the last row. So start rows and dense grids do no harm.

    Args:
        table: a data frame or a path: ADTTE, or NONMEM or Monolix data.
        time, id: by default AVAL or TIME, and USUBJID, ID, SUBJID or SUBJECT.
        event, censored: a column that is 1 for an event, or one that is 0 for an event and positive if censored. By
            default CNSR, "event" or DV.
        where: the values to keep, such as `{"PARAMCD": "OS"}`.

    >>> print(first_events({"ID": [1, 1, 2, 2], "TIME": [0, 4, 0, 9], "DV": [0, 1, 0, 0]}))
       ID  time  event
    0   1   4.0   True
    1   2   9.0  False
    """
    table = as_table(table, "observed")
    observed = ObservedEvents(table, Coding.of(table, id, time, event, censored), where)
    frame = observed.to_frame()
    frame.attrs["rows"] = observed.row_counts
    return frame
