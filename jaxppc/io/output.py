"""Write files whole or not at all."""

import json
import math
import os
import secrets
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

_FORMULA_STARTS = ("=", "+", "-", "@")


def require_writable(path: Path) -> None:
    if path.is_dir() or not path.parent.is_dir():
        raise ValueError(f"Cannot write to '{path}'. Give a file name in a folder that exists.")


def write_files(contents: Mapping[Path, str | Callable[[BinaryIO], None]]) -> None:
    """No file is replaced until all have been written in full."""
    drafts = {path: path.with_name(f".{secrets.token_hex(6)}.part") for path in contents}
    try:
        for path, draft in drafts.items():
            with draft.open("wb") as file:
                content = contents[path]
                file.write(content.encode()) if isinstance(content, str) else content(file)
                file.flush()
                os.fsync(file.fileno())
        for path, draft in drafts.items():
            os.replace(draft, path)
    except OSError as error:
        raise ValueError(f"Cannot write to '{path}': {error.strerror}.") from None
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)


def as_csv(frame: pd.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""

    def inert(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS) else value

    labels = {
        str(name): frame[name].astype(object).map(inert) for name in frame.select_dtypes(exclude=["number", "bool"])
    }
    return frame.assign(**labels).rename(columns=inert).to_csv(index=False)


def as_json(content: Any) -> str:
    """Strict JSON: an undefined number is null, and an infinite one is the text "inf" or "-inf"."""

    def plain(value: Any) -> Any:
        if isinstance(value, pd.DataFrame):
            value = value.to_dict("records")
        if isinstance(value, Mapping):
            return {str(key): plain(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return list(map(plain, value))
        value = value.item() if isinstance(value, np.generic) else value
        return (
            (None if value != value else str(value)) if isinstance(value, float) and not math.isfinite(value) else value
        )

    return json.dumps(plain(content), indent=1, ensure_ascii=False, allow_nan=False, default=str) + "\n"
