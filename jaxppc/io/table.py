"""Tables in files or in memory, which are read a block at a time."""

import abc
import contextlib
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxppc.core.arrays import as_floats
from jaxppc.core.threads import available_cores, in_threads
from jaxppc.io.layout import find_layout
from jaxppc.io.rows import Rows, find_column, is_numeric, require_column
from jaxppc.io.text import Parser, decode, pieces

_HEAD_BYTES, _HEAD_LINES = 2**18, 400
_PARQUET_ROWS = 2**19
_MOST_READERS = 8


class Table(abc.ABC):
    """A table with the columns `names`. Messages call it `source`."""

    names: list[str]
    source: str

    @abc.abstractmethod
    def _blocks(self, names: list[str]) -> Iterator[Rows]: ...

    def blocks(self, names: Sequence[str]) -> Iterator[Rows]:
        """These columns, in blocks of at least one row."""
        is_empty = True
        with _reading(self.source):
            for rows in filter(len, self._blocks(list(dict.fromkeys(map(self.column, names))))):
                is_empty = False
                yield rows
        if is_empty:
            raise ValueError(f"There are no rows in {self.source}: it is empty, apart from any header.")

    def read(self, names: Sequence[str] | None = None) -> Rows:
        return Rows.joined(list(self.blocks(self.names if names is None else names)))

    def column(self, name: str) -> str:
        return require_column(self.names, name, self.source)

    def find(self, *names: str) -> str | None:
        return find_column(self.names, *names)

    @property
    def comments(self) -> int:
        """How many comment rows reading has passed over."""
        return 0


class _Frame(Table):
    def __init__(self, frame: Any, source: str):
        names = list(frame if isinstance(frame, Mapping) else getattr(frame, "column_names", frame.columns))
        self._frame, self._keys, self.names, self.source = frame, names, list(map(str, names)), source

    def _blocks(self, names: list[str]) -> Iterator[Rows]:
        columns = {name: _as_array(self._frame[self._keys[self.names.index(name)]]) for name in names}
        shapes = {name: column.shape for name, column in columns.items()}
        if len(set(shapes.values())) > 1 or any(len(shape) != 1 for shape in shapes.values()):
            raise ValueError(f"Each column of {self.source} needs one value per row, but their shapes are {shapes}.")
        yield Rows(columns, range(max(map(len, columns.values()), default=0)), self.source, "row")


class _Text(Table):
    def __init__(self, path: Path, source: str, names: Sequence[str] | None, decimal: str | None, check_ids: bool):
        head = next(pieces(path, source, _HEAD_BYTES), (1, b""))[1]
        if b"\0" in head or b"\r" in head.replace(b"\r\n", b"").rstrip():
            raise ValueError(
                f"{source} is not UTF-8 text with LF or CRLF line ends. Save it as CSV in UTF-8. "
                "If it is gzipped, its name must end in .gz."
            )
        lines = decode(head, source).replace("\r", "").split("\n")[:_HEAD_LINES]
        self._path, self._parser = path, Parser(find_layout(lines, source, names, decimal), source, check_ids)
        self.names, self.source = self._parser.layout.names, source

    def _blocks(self, names: list[str], as_text: Collection[str] = ()) -> Iterator[Rows]:
        def parse(piece: tuple[int, bytes]) -> Rows:
            return self._parser.rows(*piece, names, as_text)

        return in_threads(parse, pieces(self._path, self.source), min(available_cores(), _MOST_READERS))

    def read(self, names: Sequence[str] | None = None) -> Rows:
        blocks = list(self.blocks(self.names if names is None else names))
        mixed = [name for name in blocks[0].columns if len({is_numeric(rows[name]) for rows in blocks}) > 1]
        return Rows.joined(list(self._blocks(list(blocks[0].columns), mixed)) if mixed else blocks)

    @property
    def comments(self) -> int:
        return sum(self._parser.comments.values())


class _Parquet(Table):
    def __init__(self, path: Path, source: str):
        import pyarrow.parquet

        self._file = pyarrow.parquet.ParquetFile(path)
        self.names, self.source = [x for x in self._file.schema_arrow.names if not x.startswith("__index")], source

    def _blocks(self, names: list[str]) -> Iterator[Rows]:
        start = 0
        for batch in self._file.iter_batches(_PARQUET_ROWS, columns=names):
            columns = {name: _as_array(batch[name].to_pandas()) for name in names}
            yield Rows(columns, range(start, start := start + len(batch)), self.source, "row")


def open_table(
    path: str | os.PathLike[str],
    *,
    names: Sequence[str] | None = None,
    decimal: str | None = None,
    check_ids: bool = True,
) -> Table:
    """A file that `vpc` and its kin read as they go. The arguments are those of `read_table`."""
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', but is {decimal!r}.")
    path, source = Path(path), f"'{path}'"
    with _reading(source):
        with path.open("rb") as file:
            start = file.read(20)
        if start.startswith(b"PAR1"):
            return _Parquet(path, source)
        if start.startswith(b"HEADER RECORD*******"):
            with _reading(source, ValueError):
                return _Frame(_sas_transport(path), source)
        return _Text(path, source, names, decimal, check_ids)


def read_table(
    path: str | os.PathLike[str],
    *,
    names: Sequence[str] | None = None,
    decimal: str | None = None,
    check_ids: bool = True,
) -> pd.DataFrame:
    """Read CSV, TSV, a NONMEM table or data set, Monolix data, Parquet or SAS transport. Text may be gzipped.

    Titles, repeated headers, empty rows and comment rows are passed over; `attrs["comment_rows"]` counts the last.

    Args:
        names: the columns of a table that has no header.
        decimal: "." or ",". By default it is worked out, and an error if that is ambiguous.
        check_ids: whether IDs that NONMEM may have rounded, and so merged, are an error.
    """
    table = open_table(path, names=names, decimal=decimal, check_ids=check_ids)
    frame = pd.DataFrame(table.read().columns, copy=True)
    frame = frame.drop(
        columns=[name for name in frame if str(name).startswith("Unnamed: ") and frame[name].isna().all()]
    )
    frame.attrs["comment_rows"] = table.comments
    return frame


def as_table(table: Any, role: str) -> Table:
    """From a path, a data frame or a dict of columns. `role` says which argument it is."""
    if isinstance(table, Table):
        return table
    if isinstance(table, str | os.PathLike):
        return open_table(table)
    if not (isinstance(table, Mapping) or (hasattr(table, "shape") and hasattr(table, "columns"))):
        raise ValueError(
            f"The {role} table must be a data frame, a dict of columns or a path, not {type(table).__name__}."
        )
    return _Frame(table, f"the {role} table")


def _as_array(column: Any) -> Any:
    """NumPy values. Only labelled categories stay as they are, since they have an order."""
    if isinstance(getattr(column, "dtype", None), pd.CategoricalDtype) and not is_numeric(np.asarray(column[:0])):
        return pd.Categorical(column)
    values = np.asarray(column)
    return as_floats(values, "A column") if values.dtype == np.float32 else values


def _sas_transport(path: Path) -> pd.DataFrame:
    reader: Any
    with pd.read_sas(path, format="xport", encoding="utf-8", iterator=True) as reader:
        # pandas takes blank fields near the end for padding, and would lose the last row.
        reader.nobs = -(-len(path.read_bytes()[reader.record_start :].rstrip(b" ")) // reader.record_length)
        frame = reader.read() if reader.nobs else pd.DataFrame(columns=reader.columns)
    # It also decodes zero as 5.4e-79, which as a censoring code would mean censored.
    return frame.replace({16.0**-65: 0.0, "": None}).infer_objects()


@contextlib.contextmanager
def _reading(source: str, *others: type[Exception]) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, pa.ArrowException, *others) as error:
        raise ValueError(f"Cannot read {source}: {getattr(error, 'strerror', None) or error}") from None
