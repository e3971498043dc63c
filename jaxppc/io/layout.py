"""How a text table is laid out, from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from jaxppc.io.rows import NULLS

BLANKS = " "
TITLE = "TABLE NO"
_SEPARATORS = ("\t", ";", ",", "|")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([EeDd][-+]?\d+|[-+]\d{3})?")
_DECIMAL_COMMA, _THOUSANDS = re.compile(r"[-+]?\d+,\d+([Ee][-+]?\d+)?"), re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_USUAL_NAMES = {"id", "cid", "usubjid", "time", "dv", "aval"}


class Layout(NamedTuple):
    separator: str
    names: list[str]
    header: str  # As it stands in the file, where it may recur.
    skipped: int  # The lines before the first row.
    comment_marks: str
    has_decimal_comma: bool
    text_columns: list[str]  # Those that start with words, and no number.


def find_layout(lines: list[str], source: str, names: Sequence[str] | None, decimal: str | None) -> Layout:
    """`names` are those of a table that has no header, and `decimal` is "." or ","."""
    filled = {k: line for k, line in enumerate(lines) if line.strip(' \t,;|"') and not line.lstrip().startswith(TITLE)}
    if not filled:
        raise ValueError(f"There is no table in {source}: it is empty.")
    separator, width = _separator([line for line in filled.values() if not line.startswith("#")] or [*filled.values()])
    rows = {k: split(line, separator) for k, line in filled.items()}
    header = _header(rows, width, separator)
    if header is None and names is None:
        raise ValueError(
            f"No header with {width} column names comes before the numbers in {source}. If it has none, name the "
            "columns with open_table(path, names=[...]), or --sim-columns on the command line."
        )
    found = [] if header is None else _column_names(rows[header], width)
    names = found if names is None else list(map(str, names))
    if len(names) != width and names is not found:
        raise ValueError(f"{len(names)} column names were given for {source}, but its rows have {width} fields.")
    skipped = 0 if header is None else header + 1
    body = [fields for k, fields in rows.items() if k >= skipped and (header is None or fields != rows[header])]
    if header is not None and len(names) == width - 1:  # Unless its cause is clear, the first row will be an error.
        if not any(fields[-1] for fields in body):
            names = [*names, ""]
        elif lines[max(rows)].startswith('"') and all(fields[0].isdigit() for fields in body):  # R's row names.
            names = ["", *names]
    marks = _comment_marks([fields[0] for fields in body], names[0])
    body, names = [row for row in body if not row[0].startswith(tuple(marks))], _distinct(names)
    fields = [field for row in body for field in row]
    has_comma = _has_decimal_comma(fields, separator, source) if decimal is None else decimal == ","
    columns = zip(names, zip(*body, strict=False), strict=False)
    values = {*NULLS, "Inf", "-Inf", "TRUE", "FALSE", "True", "False", "true", "false"}
    words = [name for name, column in columns if not any(map(is_number, column)) and set(column) - values]
    return Layout(separator, names, "" if header is None else lines[header], skipped, marks, has_comma, words)


def split(line: str, separator: str) -> list[str]:
    line = " ".join(line.split()) if separator == BLANKS else line
    return [field.strip() for field in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]


def is_number(field: str) -> bool:
    return bool(_NUMBER.fullmatch(field))


def _separator(lines: list[str]) -> tuple[str, int]:
    """The separator that divides most lines, and into how many fields. Titles and comments are outvoted."""
    for separator in (*_SEPARATORS, BLANKS):
        widths = [len(split(line, separator)) for line in lines]
        width, share = Counter(widths[::-1]).most_common(1)[0]
        # Commas that no line of names shares are decimal commas, between blanks.
        is_decimal = separator == "," and re.search(r"\d,\d+ +-?\d", lines[-1]) and "," not in lines[0]
        if width > 1 and share >= len(lines) / 2 and not is_decimal:
            return separator, width
    return separator, width


def _header(rows: dict[int, list[str]], width: int, separator: str) -> int | None:
    """Of the lines that could name the columns, the first with a usual name; else the first that is no comment."""
    candidates = []
    for k, fields in rows.items():
        is_comment, names = fields[0].startswith(("#", "C ")), _column_names(fields, width)
        is_usual = len(_USUAL_NAMES.intersection(name.lower() for name in names)) > 0
        if len(fields) == width and any(map(is_number, fields)) and not is_usual and not is_comment:
            break
        # A clear header of another width is still the header: the error then names the first row that differs.
        fits = len(names) == width or (is_usual and len(names) > 1 and separator != BLANKS)
        if fits and sum(map(bool, names)) > min(width - 1, 1) and (is_usual or not any(map(is_number, names))):
            candidates.append((not is_usual, len(names) != width, is_comment, k))
    return min(candidates)[-1] if candidates else None


def _column_names(fields: list[str], width: int) -> list[str]:
    """Without the mark that makes NONMEM skip the header."""
    if fields[0] in ("#", "C") and len(fields) == width + 1:
        return fields[1:]
    first = fields[0].lstrip("# ")
    return [first[1:].strip() if re.fullmatch("C ?ID", first) and "ID" not in fields else first, *fields[1:]]


def _distinct(names: list[str]) -> list[str]:
    """A repeated name gets a suffix, as in pandas."""
    seen: Counter[str] = Counter()
    distinct = []
    for position, name in enumerate(names):
        distinct.append(f"{name}.{seen[name]}" if name and seen[name] else name or f"Unnamed: {position}")
        seen[name] += 1
    return distinct


def _comment_marks(firsts: list[str], name: str) -> str:
    """A row that starts with C is a comment only among numbers, so that a study called CDISC01 is none."""
    if name.upper() == "C":
        return "#Cc"
    marked = [field for field in firsts if field.startswith("C")]
    others = [field for field in firsts if not field.startswith(("C", "#"))]
    is_nonmem = name.upper() == "ID" or (marked and all(re.match(r"C[^A-Za-z]", field) for field in marked))
    has_numbers = others and all(is_number(field) or field in NULLS for field in others)
    return "#C" if is_nonmem and has_numbers else "#"


def _has_decimal_comma(fields: list[str], separator: str, source: str) -> bool:
    with_comma = [field for field in fields if _DECIMAL_COMMA.fullmatch(field)]
    has_point = any("." in field and is_number(field) for field in fields)
    if with_comma and (has_point or (separator != ";" and all(map(_THOUSANDS.fullmatch, with_comma)))):
        raise ValueError(
            f"{with_comma[0]!r} in {source} may have a decimal comma or a thousands separator. Save the file with "
            "one decimal mark and no thousands separators, or state the mark with decimal=."
        )
    return bool(with_comma) or (separator == ";" and not has_point)
