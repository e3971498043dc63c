"""Competing causes: their labels, and the codes that stand for them."""

from typing import Any

import numpy as np

from jaxppc.core.arrays import is_traced
from jaxppc.core.outcome import CAUSE
from jaxppc.core.trial import Trial

MAX_CAUSES = 15


def with_causes(trial: Trial, column: str, causes: tuple[Any, ...]) -> Trial:
    """The trial with the columns `CAUSE` and "event", from one that holds these labels.

    Beside a column `CAUSE`, an "event" of 0 and 1 is only a flag.
    """
    has_flag = "event" in trial and "event" not in trial.levels and not is_traced(trial["event"])
    has_flag = has_flag and CAUSE in trial and bool(np.isin(trial["event"], (0, 1)).all())
    column = CAUSE if column == "event" and CAUSE in trial and (has_flag or column not in trial) else column
    if column == CAUSE and (column not in trial or trial.design.causes == causes):  # Only simulated, or coded already.
        return trial.with_design(causes=causes)
    if trial[column].dtype == bool or is_traced(trial[column]):
        raise ValueError(
            f"Column {column!r} must hold each subject's cause, as concrete values. {known_causes(causes)}"
        )
    if column in trial.levels:
        codes = np.append(cause_codes(trial.levels[column].labels, causes), np.int32(-1))[trial[column]]
    else:
        values, positions = np.unique(trial[column], return_inverse=True)
        codes = cause_codes(values.tolist(), causes)[positions]
    remedy = known_causes(causes)
    trial.require(~trial.is_missing(column), lambda row: f"column {column!r} has no cause", remedy)
    trial.require(codes >= 0, lambda row: f"the cause {trial.label(column, row)!r} is unknown", remedy)
    if has_flag and column == CAUSE:
        remedy = "Make the cause 0 or 'censored' exactly where there is no event."
        trial.require((codes > 0) == trial["event"], lambda _: "the columns 'event' and 'cause' disagree", remedy)
    return trial.with_numbers({CAUSE: codes, "event": codes > 0}).with_design(causes=causes)


def cause_codes(labels: Any, causes: tuple[Any, ...]) -> np.ndarray:
    """For each label, its position among the causes from 1; 0 for censoring; or -1."""
    known = {0: 0, "censored": 0} | {_plain(cause): code for code, cause in enumerate(causes, 1)}
    return np.array([known.get(_plain(label), -1) for label in labels], np.int32)


def known_causes(causes: tuple[Any, ...]) -> str:
    return f"The causes are {list(causes)}, and 0 or 'censored' marks censoring. Every cause must be among them."


def cause_labels(causes: Any) -> tuple[Any, ...]:
    """In the order of their codes, which is the order in which JAX keeps the keys of a dict."""
    labels = [x.item() if isinstance(x, np.generic) else x for x in causes] if np.iterable(causes) else []
    is_plain = not isinstance(causes, str) and any(all(type(x) is kind for x in labels) for kind in (str, int))
    if not (
        is_plain and 1 < len(labels) <= MAX_CAUSES and len({0, "censored", *map(_plain, labels)}) == len(labels) + 2
    ):
        raise ValueError(
            f"There must be 2 to {MAX_CAUSES} causes, named by distinct integers or by distinct text, and neither 0 "
            f"nor 'censored', but they are {labels or causes!r}."
        )
    return tuple(sorted(labels))


def _plain(label: Any) -> Any:
    text = label.strip().lower() if isinstance(label, str) else label
    return int(text) if isinstance(text, str) and text.isdecimal() else text
