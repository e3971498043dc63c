"""Write results as HTML, CSV or JSON."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from jaxppc.core.readable import Readable
from jaxppc.io.output import as_csv, as_json, require_writable, write_files

JSON_FORMAT = 1
_SUFFIXES = (".html", ".htm", ".csv", ".json")


def report(result: Readable | Sequence[Readable], path: str | os.PathLike[str], *, log_axes: str = "") -> Path:
    """Write a result, or a list of them, and return the path. The file appears whole or not at all.

    The suffix chooses the form: ".html" is one page that needs no network, ".csv" has `to_frame()`, and ".json" has
    that and the findings. `log_axes` is as in `plot`.
    """
    write_reports(list(result) if isinstance(result, list | tuple) and result else [result], [Path(path)], log_axes)
    return Path(path)


def require_axes(log_axes: str) -> None:
    if log_axes not in ("", "x", "y", "xy"):
        raise ValueError(f"The logarithmic axes must be 'x', 'y' or 'xy', but are {log_axes!r}.")


def require_outputs(paths: Sequence[Path], log_axes: str) -> None:
    require_axes(log_axes)
    for path in paths:
        require_writable(path)
        if path.suffix.lower() not in _SUFFIXES:
            raise ValueError(f"Cannot tell what to write to '{path}'. End its name in .html, .csv or .json.")


def write_reports(results: Sequence[Any], paths: Sequence[Path], log_axes: str = "") -> None:
    for result in (result for result in results if not isinstance(result, Readable)):
        raise ValueError(f"report takes results, such as those of check and vpc, not {type(result).__name__}.")
    require_outputs(paths, log_axes)
    write_files({path: _text(results, path.suffix.lower(), log_axes) for path in paths})


def _text(results: Sequence[Readable], suffix: str, log_axes: str) -> str:
    if suffix == ".csv":
        frames = [_frame(result) for result in results]
        titled = (frame.assign(result=result.title()) for frame, result in zip(frames, results, strict=True))
        return as_csv(frames[0] if len(frames) == 1 else pd.concat(titled, ignore_index=True))
    if suffix == ".json":
        return as_json({"format": JSON_FORMAT, "results": list(map(_content, results))})
    from jaxppc.reporting.page import page  # It loads matplotlib.

    return page(results, log_axes)


def _frame(result: Readable) -> pd.DataFrame:
    frame = result.to_frame()
    return frame.reset_index() if frame.index.name else frame


def _content(result: Readable) -> dict[str, Any]:
    text = {
        "title": result.title(),
        "findings": result.findings(),
        "cautions": result.cautions(),
        "about": result.about(),
    }
    return text | result.figures() | {"table": _frame(result)}
