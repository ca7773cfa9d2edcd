"""The values of a page, and their view as dicts. `encoding.py` has their view as JSON."""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import repeat
from typing import Any

from pcdc_async.api.encoded_text import EncodedText
from pcdc_async.api.rows import Raw, values_at

Row = dict[str, Any]


@dataclass(frozen=True, slots=True)
class PageValues:
    """The rows that one read returned. Nothing changes them, whatever a handler does."""

    names: tuple[str, ...]
    rows: Sequence[Raw] = field(repr=False)
    """A row may have more values than there are names. The views ignore those at its end."""
    decimals: Collection[str] = ()
    """These DECIMAL columns hold text, which is what the JSON view needs."""
    documents: Collection[str] = ()
    """These JSON columns hold text, so the JSON view keeps all digits of their numbers."""
    encoded: Collection[str] = ()
    """These columns may hold an EncodedText, which the dicts show as a plain text."""

    def column(self, name: str) -> Iterator[Any]:
        return iter(values_at(self.rows, self.names.index(name)))

    def dicts(self) -> list[Row]:
        """Build a new dict for each row."""
        dicts = list(map(dict, map(zip, repeat(self.names), self.rows)))
        for name in self.decimals:
            for row in dicts:
                row[name] = row[name] and Decimal(row[name])
        for name in self.documents:
            for row in dicts:
                row[name] = row[name] and parse_json(row[name])
        for name in self.encoded:
            for row in dicts:
                if isinstance(row[name], EncodedText):
                    row[name] = str(row[name])
        return dicts


class Rows(Sequence[Row]):
    """A page as dicts. They are built on the first read, since they cost as much as its JSON."""

    def __init__(self, page: PageValues) -> None:
        self.page = page
        self._dicts: list[Row] | None = None

    @property
    def unread_page(self) -> PageValues | None:
        """The page, until the dicts exist. A handler may edit those, and its edits must count."""
        return self.page if self._dicts is None else None

    def add_encoded_text(self, columns: Collection[str]) -> None:
        """Put each EncodedText of these columns into the dicts, unless its text was edited.

        Most pages have none, and their dicts are not built.
        """
        for name in self.page.encoded:
            if name in columns:
                for at, value in enumerate(self.page.column(name)):
                    if isinstance(value, EncodedText) and self[at].get(name) == value:
                        self[at][name] = value

    def __len__(self) -> int:
        return len(self.page.rows)

    def __iter__(self) -> Iterator[Row]:
        return iter(self._read())

    def __getitem__(self, index: Any) -> Any:
        return self._read()[index]

    def _read(self) -> list[Row]:
        if self._dicts is None:
            self._dicts = self.page.dicts()
        return self._dicts


def unread_page(rows: Sequence[Row]) -> PageValues | None:
    """Return the page behind the rows, if nobody can have edited them."""
    return rows.unread_page if isinstance(rows, Rows) else None


def parse_json(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:  # MariaDB's check can be switched off, and it accepts some invalid JSON
        return text
