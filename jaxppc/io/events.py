"""Events, from tables with any number of rows per subject."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxppc.core.conversion import as_trial
from jaxppc.core.outcome import CAUSE, ONSETS
from jaxppc.core.protocols import Columns
from jaxppc.core.threads import available_cores, in_threads
from jaxppc.core.trial import Trial
from jaxppc.io import records
from jaxppc.io.coding import UNWANTED, Coding
from jaxppc.io.replicates import NAME_THE_COLUMN, Batch, Subjects, batches
from jaxppc.io.rows import Rows, changes, differ, shown
from jaxppc.io.table import Table, as_table


class ObservedEvents:
    """An observed table, reduced to one row per subject.

    Attributes:
        rows: each subject's first row.
        outcome: the columns of a trial, such as "time" and "event".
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
        self.outcome = coding.outcomes(rows, codes, len(self.subjects))
        self.time, self.event = self.outcome["time"], self.outcome["event"]
        if coding.id is not None:
            self._everyone = Subjects(everything[coding.id])
            unwanted = {reason: out for reason, out in reasons.items() if reason in UNWANTED}
            self._require_whole(rows, everything.where(records.kept(everything, unwanted)), coding.id)
        self.rows = rows.take(np.unique(codes, return_index=True)[1])
        self.constant = [
            name for name, x in rows.columns.items() if pd.Series(x).equals(pd.Series(self.rows[name][codes]))
        ]

    def _require_whole(self, rows: Rows, chosen: Rows, id: str) -> None:
        """Raise if a subject's outcome is in doubt: it stands twice, or only on rows that are left out."""
        if self.coding.is_censoring and self.coding.kind == "single":
            is_first = ~pd.Series(self.subjects.codes).duplicated().to_numpy()
            rows.require(is_first, id, "has a subject with several outcomes", "Choose one row for each with where=.")
        subject = self.subjects.codes_of(chosen[id])
        is_open = (self.time == 0) & ~self.event
        if ONSETS in self.outcome and self.coding.end is None:
            is_open |= (self.outcome[ONSETS] == self.time[:, None]).any(axis=1)
        is_later = is_open[subject] & (chosen.numbers(self.coding.time) > self.time[subject])
        remedy = "Give each subject a row for their event or censoring, with EVID 0 and MDV 0."
        chosen.require(
            (subject >= 0) & ~(is_later & ("RTTE" not in rows)),
            id,
            "has a subject with no outcome, or no end of follow-up",
            remedy,
        )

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
                f"Column {name!r} varies within a subject of {self.rows.source}, so it cannot define strata, entry or "
                "weights."
            )
        return values

    def covariates(self) -> pd.DataFrame:
        """The columns that never vary within a subject."""
        outcome = (self.coding.time, self.coding.flag)
        frame = pd.DataFrame(
            {name: self.rows[name] for name in self.constant if name not in outcome}, range(len(self.time))
        )
        frame.attrs["rows"] = self.row_counts
        return frame

    def trial(self, covariates: Any) -> Trial:
        """With these columns beside the outcome."""
        id = {} if self.coding.id is None else {self.coding.id: self.subjects.labels}
        trial = as_trial(id | dict(covariates) | self.outcome)
        return trial.with_design(id=self.coding.id, causes=self.coding.causes, events=self.coding.kind)

    def map(
        self, function: Callable[[Columns], Any], table: Table, coding: Coding, replicate: str | None, by: Sequence[str]
    ) -> Iterator[Any]:
        """`function` of a simulated table's outcomes `[subject, ..., replicate]`, for one batch after another."""
        if (id := coding.id) is None or self.coding.id is None:
            raise ValueError("Both tables need a column of subjects, to match them by. Name it with id=.")
        n = len(self.subjects)
        flags = [*records.flag_columns(table, self.where), *filter(None, [table.find("RTTE"), replicate])]
        blocks = table.blocks([*coding.columns, *self.columns_to_compare(table, by), *flags])

        def by_runs(rows: Rows) -> np.ndarray:
            """If each subject has one run of rows in each replicate, the runs tell them apart."""
            return changes(rows.present(id))[::n]

        def reduced(batch: Batch) -> Any:
            rows, size = batch.rows, len(batch.labels)
            subject = self.subjects_of(rows, id, by)
            outcome = coding.outcomes(rows, subject + np.repeat(np.arange(size) * n, np.diff(batch.bounds)), size * n)
            for k, missing in zip(*np.divmod(np.flatnonzero(outcome["time"] < 0)[:1], n), strict=True):
                cause = (
                    "The table may be cut short."
                    if batch.is_last and k == size - 1
                    else NAME_THE_COLUMN * (not replicate)
                )
                raise ValueError(
                    f"{batch.name(k)} has no event or censoring for subject {shown(self.subjects.labels[missing])}. "
                    f"Every replicate needs every observed subject. {cause}"
                )
            return function({name: np.moveaxis(x.reshape(size, n, *x.shape[1:]), 0, -1) for name, x in outcome.items()})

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
    causes: Any = None,
    where: Any = None,
) -> pd.DataFrame:
    """One row per subject, with the columns "time" and "event" and those that never vary within a subject.

    The time is that of the first event, or else of the last row. So start rows and dense grids do no harm.

    Args:
        table: a data frame or a path: ADTTE, or NONMEM or Monolix data.
        time, id: by default AVAL or TIME, and USUBJID, ID, SUBJID or SUBJECT.
        event, censored: a column that is 1 for an event, or one that is 0 for an event and positive if censored. By
            default CNSR, "event" or DV.
        causes: the values of `event` that mark competing events. The result then has the column "cause" too.
        where: the values to keep, such as `{"PARAMCD": "OS"}`.

    >>> print(first_events({"ID": [1, 1, 2, 2], "TIME": [0, 4, 0, 9], "DV": [0, 1, 0, 0]}))
       ID  time  event
    0   1   4.0   True
    1   2   9.0  False
    """
    table = as_table(table, "observed")
    observed = ObservedEvents(table, Coding.of(table, id, time, event, censored, causes=causes), where)
    frame = observed.covariates().assign(**observed.outcome)
    if labels := observed.coding.causes:
        frame[CAUSE] = np.array([0 if isinstance(labels[0], int) else "censored", *labels])[frame[CAUSE]]
    return frame


def repeated_events(
    table: Any,
    time: str | None = None,
    event: str | None = None,
    id: str | None = None,
    *,
    censored: str | None = None,
    start: str | None = None,
    end: str | None = None,
    where: Any = None,
) -> Trial:
    """A trial from a row for each event, and one without an event at the end of each subject's follow-up.

    It has "onsets" `[subject, event]`, padded with inf; "time", the end of follow-up; and the columns that never vary
    within a subject. The arguments are those of `first_events`, and these:

    Args:
        start: for start-stop records, the column in which each starts. By default START or TSTART, with STOP or TSTOP.
        end: a column that holds the end of follow-up, in place of the closing rows.

    >>> repeated_events({"ID": [1, 1, 1, 2], "TIME": [2, 5, 10, 10], "DV": [1, 1, 0, 0]})["onsets"]
    array([[ 2.,  5.],
           [inf, inf]])
    """
    table = as_table(table, "observed")
    observed = ObservedEvents(
        table, Coding.of(table, id, time, event, censored, repeated=True, start=start, end=end), where
    )
    return observed.trial(observed.covariates())
