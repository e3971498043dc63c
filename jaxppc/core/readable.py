"""Results that explain themselves, alike in a terminal, a notebook and a report."""

import abc
import html
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

_WIDTH = 100
_MOST_LISTED = 6


class Readable(abc.ABC):
    """A title, findings, cautions, tables, and how they came about."""

    @abc.abstractmethod
    def title(self) -> str:
        """One line on what was done."""

    @abc.abstractmethod
    def findings(self) -> list[str]:
        """What the result shows, in plain words."""

    def cautions(self) -> list[str]:
        """What limits the reading of this result."""
        return []

    @abc.abstractmethod
    def tables(self) -> dict[str, "pd.DataFrame"]:
        """The main tables as text, by heading."""

    @abc.abstractmethod
    def about(self) -> dict[str, str]:
        """What a reader needs to repeat it, by heading."""

    @abc.abstractmethod
    def to_frame(self) -> "pd.DataFrame":
        """The numbers."""

    def figures(self) -> dict[str, Any]:
        """Numbers and tables beside `to_frame`, for a JSON file."""
        return {}

    def __repr__(self) -> str:
        def wrapped(text: str, lead: str) -> str:
            return textwrap.fill(text, _WIDTH, initial_indent=lead, subsequent_indent=" " * len(lead))

        blocks = [[self.title()], ["Findings", *(wrapped(text, "  - ") for text in self.findings())]]
        if cautions := self.cautions():
            blocks.append(["Cautions", *(wrapped(text, "  - ") for text in cautions)])
        for heading, table in self._all_tables():
            lines = table.to_string(index=False, max_rows=40).splitlines()
            blocks.append([heading, *(f"  {line}".rstrip() for line in lines)])
        blocks.append([wrapped(text, f"{heading:<23}") for heading, text in self.about().items()])
        return "\n\n".join("\n".join(block) for block in blocks)

    def _repr_html_(self) -> str:
        def bullets(texts: list[str]) -> str:
            return "<ul>" + "".join(f"<li>{html.escape(text)}</li>" for text in texts) + "</ul>"

        tables = (
            f"<h4>{html.escape(heading)}</h4>{table.to_html(index=False, max_rows=40, border=0)}"
            for heading, table in self._all_tables()
        )
        about = [f"{heading}: {text}" for heading, text in self.about().items()]
        heading = f"<h3>{html.escape(self.title())}</h3>"
        return heading + bullets(self.findings() + self.cautions()) + "".join(tables) + bullets(about)

    def _all_tables(self) -> list[tuple[str, "pd.DataFrame"]]:
        return list(self.tables().items())


def listed(items: Sequence[str], separator: str = "; ") -> str:
    """A short list of the items."""
    more = len(items) - _MOST_LISTED
    return separator.join(items[:_MOST_LISTED]) + (f"{separator}and {more} more" if more > 0 else "")
