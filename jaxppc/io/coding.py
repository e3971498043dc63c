"""How a table records its events, and each subject's outcome from their rows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxppc.core.causes import cause_codes, cause_labels, known_causes
from jaxppc.core.outcome import CAUSE, ONSETS, VISITS, just_after, just_before, padded
from jaxppc.core.protocols import Columns
from jaxppc.io import records
from jaxppc.io.rows import Rows, canonical, shown
from jaxppc.io.table import Table

_MOST_OPEN = 0.1  # Of the subjects with repeated events, few can have one at the very end of their follow-up.
FILLER = "filler"
UNWANTED = (records.EXCLUDED, records.COMMENT)


class Coding(NamedTuple):
    """The columns of one table that hold its outcome."""

    id: str | None
    time: str
    flag: str
    is_censoring: bool  # Whether the flag marks censoring, and not the event.
    causes: tuple[Any, ...] = ()  # The values of the flag, if they compete.
    kind: str = "single"  # As in a trial's design. For intervals, `flag` is the left end and `time` the right.
    start: str | None = None  # Of each record of repeated events.
    end: str | None = None  # Of their follow-up.

    @staticmethod
    def of(
        table: Table,
        id: str | None = None,
        time: str | None = None,
        event: str | None = None,
        censored: str | None = None,
        *,
        causes: Any = None,
        repeated: bool = False,
        interval: Any = None,
        start: str | None = None,
        end: str | None = None,
    ) -> "Coding":
        id = table.find("USUBJID", "ID", "SUBJID", "SUBJECT") if id is None else table.column(id)
        if (causes is not None) + bool(repeated) + (interval is not None) > 1:
            raise ValueError("Competing causes, repeated events and intervals cannot be combined. State one of them.")
        if (start or end) and not repeated:
            raise ValueError("start and end are for repeated events. For delayed entry, use entry.")
        if interval is not None:
            if isinstance(interval, str) or len(interval) != 2 or time or event or censored:
                raise ValueError("interval names two columns, left and right, in place of time and event.")
            return Coding(id, table.column(interval[1]), table.column(interval[0]), False, kind="interval")
        if not repeated:
            return Coding._of_flag(table, id, time, event, censored, causes)
        if id is None:
            raise ValueError(f"Repeated events need a column of subjects in {table.source}. Name it with id=.")
        coding = Coding._of_flag(table, id, time or table.find("STOP", "TSTOP"), event, censored, None)
        start = table.find("START", "TSTART") if start is None else table.column(start)
        return coding._replace(kind="repeated", start=start, end=end and table.column(end))

    @staticmethod
    def _of_flag(
        table: Table, id: str | None, time: str | None, event: str | None, censored: str | None, causes: Any
    ) -> "Coding":
        """Only names that a standard defines are taken by default. A column called "cens" means either."""
        if event is not None and censored is not None:
            raise ValueError("Pass event= or censored=, not both.")
        if causes is not None:
            if censored is not None:
                raise ValueError("With causes, name the column that holds them with event=, not censored=.")
            event = event or table.find("cause", "event", "DV") or "cause"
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
        labels = () if causes is None else cause_labels(causes)
        return Coding(id, table.column(time), table.column(flag), censored is not None, labels)

    @property
    def columns(self) -> list[str]:
        return [name for name in (self.id, self.time, self.flag, self.start, self.end) if name is not None]

    def describe(self) -> str:
        if self.kind == "interval":
            return f"an event lies after {self.flag}, and by {self.time}"
        if self.causes:
            return f"{self.flag} holds the causes {', '.join(map(str, self.causes))}"
        return f"an event is {self.flag} = {0 if self.is_censoring else 1}"

    def left_out(self, rows: Rows, where: dict[str, list]) -> dict[str, np.ndarray]:
        reasons = records.left_out(rows, self.flag, where)
        if "RTTE" in rows:  # A simulation writes its events on rows of the grid, whatever their EVID and MDV.
            chosen = {reason: out for reason, out in reasons.items() if reason in UNWANTED}
            return chosen | {FILLER: rows.numbers("RTTE") == 0}
        return reasons

    def outcomes(self, rows: Rows, cell: np.ndarray, cells: int) -> Columns:
        """The columns `[cell, ...]` of a trial, from the rows of each subject. "time" is -inf for one with none."""
        if self.kind == "interval":
            return self._intervals(rows, cell, cells)
        time, codes = rows.finite(self.time), self._codes(rows)
        rows.require(time >= 0, self.time, "has a negative time", "Count time from each subject's start of risk.")
        events, last = np.flatnonzero(codes), _latest(time, cell, cells)
        if self.kind == "repeated":
            end = self._ends(rows, time, codes != 0, cell, last)
            return {"time": end, "event": np.zeros(cells, bool), ONSETS: padded(cell[events], time[events], cells)}
        onset = -_latest(-time[events], cell[events], cells)
        outcome = {"time": np.minimum(onset, last), "event": onset < np.inf}
        if self.causes:
            is_first, cause = (codes > 0) & (time == onset[cell]), np.zeros(cells, np.int32)
            cause[cell[is_first]] = codes[is_first]
            self._require(rows, ~is_first | (codes == cause[cell]), lambda _: "has two causes at once", "Keep one.")
            outcome[CAUSE] = cause
        return outcome

    def _codes(self, rows: Rows) -> np.ndarray:
        """0 for a row without an event, and else its cause from 1."""
        if self.causes:
            positions, labels = pd.factorize(rows[self.flag], use_na_sentinel=False)
            codes = cause_codes(map(canonical, labels), self.causes)[positions]
            self._require(
                rows,
                codes >= 0,
                lambda row: f"has the unknown cause {shown(rows[self.flag][row])}",
                known_causes(self.causes),
            )
            return codes
        flag = rows.numbers(self.flag)
        if self.is_censoring:
            rows.require(
                flag >= 0, self.flag, "has a bad censoring code", "Use 0 for an event, and 1 or more if censored."
            )
            return flag == 0
        remedy = "Use 1 for an event, and 0 if not. List competing ones with causes=."
        rows.require((flag == 0) | (flag == 1), self.flag, "has a bad event code", remedy)
        return flag == 1

    def _ends(
        self, rows: Rows, time: np.ndarray, is_event: np.ndarray, cell: np.ndarray, last: np.ndarray
    ) -> np.ndarray:
        """The end of each subject's follow-up: in its column, or else their last row."""
        if self.start is not None:
            self._require_tiled(rows, rows.finite(self.start), time, cell)
        end, limit = last, np.full(len(last), np.inf)
        if self.end is not None:
            end = limit = _latest(stated := rows.finite(self.end), cell, len(last))
            self._require(rows, stated == end[cell], lambda _: f"has several values of {self.end}", "Give each one.")
        elif self.start is None:  # A single row without an event can only be the end. Several may be a grid.
            is_closing = ~is_event & (time > 0)
            closings = np.bincount(cell[is_closing], minlength=len(last))
            limit = np.where(closings == 1, _latest(time[is_closing], cell[is_closing], len(last)), np.inf)
        self._require(
            rows,
            time <= just_after(limit[cell]),
            lambda row: f"has a record at {time[row]:g}, after the end of follow-up at {limit[cell[row]]:g}",
            "Correct either.",
        )
        latest = _latest(time[is_event], cell[is_event], len(last))
        is_open = latest > _latest(time[~is_event], cell[~is_event], len(last))
        if (
            not (self.end or self.start)
            and is_open.sum() > _MOST_OPEN * np.sum(latest >= 0)
            and len(np.unique(latest[is_open])) > 2
        ):
            raise ValueError(
                f"In {rows.source}, follow-up ends at the last event of {is_open.sum():,} subjects, such as "
                f"{shown(rows[self.id or ''][is_open[cell].argmax()])}, which would overstate their rate. "
                "Give each subject a closing row without an event, or name the column of that time with end=."
            )
        return end

    def _require_tiled(self, rows: Rows, start: np.ndarray, stop: np.ndarray, cell: np.ndarray) -> None:
        order, previous = np.lexsort((stop, cell)), np.zeros(len(stop))
        previous[order[1:]] = np.where(np.diff(cell[order]) == 0, stop[order[:-1]], 0)
        faults = {
            "has a record that does not stop after its start": start >= stop,
            "has overlapping records": start < just_before(previous),
            "has a gap in its records": start > just_after(previous),
        }
        for fault, is_faulty in faults.items():
            self._require(
                rows,
                ~is_faulty,
                lambda row, fault=fault: f"{fault}, at ({start[row]:g}, {stop[row]:g}]",  # type: ignore[misc]
                "The first must start at 0, and each other where the one before stops.",
            )

    def _intervals(self, rows: Rows, cell: np.ndarray, cells: int) -> Columns:
        """The two ends stand for a schedule of visits."""
        left, right = rows.finite(self.flag), np.nan_to_num(rows.numbers(self.time), nan=np.inf, posinf=np.inf)
        self._require(rows, np.bincount(cell)[cell] == 1, lambda _: "has several intervals", "Keep one row for each.")
        self._require(
            rows,
            (left >= 0) & (left < right),
            lambda row: f"has the interval ({left[row]:g}, {right[row]:g}]",
            "Its left end must be from 0 up, and below its right end, which is empty if there was no event.",
        )
        visits = np.full((cells, 2), -np.inf)
        visits[cell] = np.c_[left, right]
        event = np.isfinite(visits[:, 1])
        return {"time": np.where(event, visits[:, 1], visits[:, 0]), "event": event, VISITS: visits}

    def _require(self, rows: Rows, is_valid: np.ndarray, problem: Callable[[int], str], remedy: str) -> None:
        for row in np.flatnonzero(~is_valid)[:1]:
            subject = "The subject" if self.id is None else f"Subject {shown(rows[self.id][row])}"
            raise ValueError(f"{subject} {problem(row)}, in {rows.place(row)}. {remedy}")


def _latest(time: np.ndarray, cell: np.ndarray, cells: int) -> np.ndarray:
    latest = np.full(cells, -np.inf)
    np.maximum.at(latest, cell, time)
    return latest
