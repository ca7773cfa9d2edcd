"""Works out which program wrote a table, from the whole of its file."""

import asyncio
import hashlib
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from pcdc_async import SetupError
from pcdc_plugins.history.errors import Refused
from pcdc_plugins.history.importing.dialects import SYNTAXES, Dialect, Row
from pcdc_plugins.history.importing.text import MAX_ROW, open_text, rows

_DELIMITERS = "\t,;|"


def delimiter_of(first_line: str, width: int) -> str:
    """`width` is the number of columns, or 0 if the line is a header."""
    outside = re.sub('"[^"]*"', "", re.sub(r"\\.", "", first_line))
    fitting = [mark for mark in _DELIMITERS if outside.count(mark) == width - 1]
    return "\t" if "\t" in outside else max(fitting or _DELIMITERS[1:], key=outside.count)


async def detect(path: Path, given: Dialect, has_header: bool) -> tuple[Dialect, set[str]]:
    """Return the dialect, and the bare cells that mean null in it."""
    signs = await _signs(path, given.delimiter)
    dialect = await _best(path, given, has_header, signs) if given.guessed else given
    if dialect.name.startswith("mysql"):  # INTO OUTFILE writes \N, and the client writes NULL.
        return dialect, {r"\N" if r"\N" in signs or dialect.delimiter != "\t" else "NULL"}
    return dialect, {"", r"\N", "NULL"} if dialect.name == "csv" else {"", r"\N"}


async def _signs(path: Path, delimiter: str) -> set[str]:
    """Return which of the texts that set the dialects apart are in the file."""
    signs = set()
    with open_text(path) as file:
        while chunk := file.read(MAX_ROW) + file.readline(MAX_ROW):
            signs |= {sign for sign in '\\"' if sign in chunk}
            cells = f"\n{chunk}\n".replace(delimiter, "\n").replace("\r", "\n")
            signs |= {null for null in (r"\N", "NULL") if f"\n{null}\n" in cells}
            await asyncio.sleep(0)
    return signs


@dataclass
class _Reading:
    """How well a dialect fits the file."""

    dialect: Dialect
    refused: int = 0
    doubtful: int = 0
    """This counts the rows that are refused or unusual."""
    digest: bytes = b""

    def beats(self, other: "_Reading") -> bool:
        own, others = (self.refused, self.doubtful), (other.refused, other.doubtful)
        return own != others and self.refused <= other.refused and self.doubtful <= other.doubtful


async def _best(path: Path, given: Dialect, has_header: bool, signs: set[str]) -> Dialect:
    tabs = given.delimiter == "\t"
    names = [name for name in SYNTAXES if not name.startswith("mysql")]
    if "\\" not in signs:  # The formats of Cassandra differ from CSV only in their backslashes.
        names = ["csv"]
    if r"\N" in signs or (tabs and (signs - {'"'} or not has_header)):
        names = ["mysql", "mysql-quoted", *names]
    elif tabs or not has_header:
        names += ["mysql", "mysql-quoted"]
    if len(names) == 1 or signs <= {"NULL"}:
        return replace(given, name=names[0])
    readings = [await _read(path, replace(given, name=name)) for name in names]
    first, *rivals = [one for one in readings if not any(other.beats(one) for other in readings)]
    for rival in rivals:
        if rival.digest != first.digest:
            pairs = itertools.zip_longest(_cells(path, first.dialect), _cells(path, rival.dialect))
            line = next((one or other)[0] for one, other in pairs if one != other)
            formats = " or ".join(one.dialect.name for one in (first, *rivals))
            raise SetupError(
                f"{path}, line {line}: the quotes or backslashes can be read in several ways. "
                f"Say which program wrote the file, with --format {formats}"
            )
    return first.dialect


async def _read(path: Path, dialect: Dialect) -> _Reading:
    reading, digest = _Reading(dialect), hashlib.sha256()
    for count, (span, row) in enumerate(rows(path, dialect.parse)):
        reading.refused += isinstance(row, Refused)
        reading.doubtful += isinstance(row, Refused) or dialect.is_unusual(row)
        digest.update(repr((span.line, _comparable(row))).encode())
        if count % 1000 == 0:  # This lets Ctrl-C through.
            await asyncio.sleep(0)
    reading.digest = digest.digest()
    return reading


def _cells(path: Path, dialect: Dialect) -> Iterator[tuple[int, list[str] | None]]:
    return ((span.line, _comparable(row)) for span, row in rows(path, dialect.parse))


def _comparable(row: Row | Refused) -> list[str] | None:
    if isinstance(row, Refused):
        return None
    return ["" if bare == r"\N" else cell for cell, bare in zip(*row, strict=True)]
