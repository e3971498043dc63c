"""Which rows of a table are observations."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxppc.io.rows import NULLS, Rows, canonical, is_numeric, shown
from jaxppc.io.table import Table

EXCLUDED, DOSE, MDV, MISSING = "not chosen by where", "dose or other event", "MDV", "without a value"
COMMENT = "marked C"
ENDPOINTS = ("PARAMCD", "DVID", "YTYPE", "OBSID")


def as_where(where: Any) -> dict[str, list]:
    if not isinstance(where, Mapping | None):
        raise ValueError(f"where must map columns to the values to keep, as in {{'DVID': 1}}, but is {where!r}.")
    return {name: list(map(canonical, np.ravel(np.array(x, object)))) for name, x in (where or {}).items()}


def flag_columns(table: Table, where: Mapping[str, list]) -> list[str]:
    """The columns of this table that `left_out` reads."""
    flags = [name for name in ("EVID", "MDV") if table.find(name)] or ["AMT"]
    return [name for name in (*where, *flags, "C") if table.find(name)]


def left_out(rows: Rows, y: str, where: Mapping[str, list]) -> dict[str, np.ndarray]:
    """The rows that are no observations, for each reason that these columns can show."""
    reasons: dict[str, Any] = {}
    for name, wanted in where.items():
        if name in rows:
            codes, labels = pd.factorize(rows[name], use_na_sentinel=False)
            is_other = np.array([canonical(label) not in wanted for label in labels], bool)[codes]
            reasons[EXCLUDED] = reasons.get(EXCLUDED, False) | is_other
    if "C" in rows.columns and not is_numeric(rows["C"]):
        reasons[COMMENT] = pd.Series(rows["C"]).isin(["C", "c"]).to_numpy()
    if "EVID" in rows:
        reasons[DOSE] = rows.numbers("EVID") > 0
    if "MDV" in rows:
        reasons[MDV] = rows.numbers("MDV") > 0
    if "AMT" in rows and not reasons.keys() & {DOSE, MDV}:  # In Monolix, one row can be a dose and an observation.
        reasons[DOSE] = (rows.numbers("AMT") > 0) & (
            is_empty(rows[y]) | (pd.to_numeric(np.asarray(rows[y]), errors="coerce") == 0)
        )
    return reasons


def is_empty(values: Any) -> np.ndarray:
    return np.isnan(values) if is_numeric(values) else (pd.isna(values) | pd.Series(values).isin(NULLS)).to_numpy()


def kept(rows: Rows, reasons: Mapping[str, np.ndarray]) -> np.ndarray:
    return ~np.any([np.zeros(len(rows), bool), *reasons.values()], axis=0)


def require_chosen(rows: Rows, where: Mapping[str, list]) -> None:
    """Raise if `where` names a column or a value that the table does not have."""
    for name, wanted in where.items():
        found = list(map(canonical, pd.unique(rows[name])))
        for value in (value for value in wanted if value not in found):
            raise ValueError(f"No row of {rows.source} has {name} = {value!r}. Its values are {found[:20]}.")


def require_one_endpoint(rows: Rows, separated: Collection[str], *others: str) -> None:
    """Raise if the rows mix outcomes, unless the user has chosen them or stratifies by them."""
    for name in (name for name in (*ENDPOINTS, *others) if name in rows and name not in map(str.upper, separated)):
        if len(found := pd.Series(rows[name]).dropna().unique()) > 1:
            raise ValueError(
                f"Column {name!r} of {rows.source} has several values: {', '.join(map(shown, found[:20]))}. Choose "
                f"one with where={{{name!r}: {shown(found[0])}}}, or "
                f"--where {name}={canonical(found[0])} on the command line."
            )


def describe_rows(reasons: Mapping[str, np.ndarray], total: int, comments: int) -> str:
    """How many rows were used, and why the others were not. Each counts once."""
    seen, counts = np.zeros(total, bool), {"comment": comments}
    for reason, is_out in reasons.items():
        counts[reason], seen = int(np.sum(is_out & ~seen)), seen | is_out
    others = ", ".join(f"{count:,} {reason}" for reason, count in counts.items() if count)
    return f"{total - seen.sum():,} rows used" + f"; left out: {others}" * bool(others)
