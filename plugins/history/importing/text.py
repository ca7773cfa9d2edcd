"""Reads a text file row by row, in bounded memory."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, TextIO, TypeVar

from pcdc_plugins.history.definitions.values import MAX_RECORD_BYTES
from pcdc_plugins.history.errors import Refused

MAX_ROW = 4 * MAX_RECORD_BYTES
"""The limit in characters. Escapes make a row longer than its record."""

NOT_UTF8 = re.compile("[\udc80-\udcff]")

T = TypeVar("T")


class Span(NamedTuple):
    line: int
    """The number of the row's first line."""
    size: int


def open_text(path: Path) -> TextIO:
    """Bytes that are not UTF-8 become surrogates, so that only their own row is refused."""
    return path.open(encoding="utf-8-sig", errors="surrogateescape", newline="\n")


def rows(
    path: Path, parse: Callable[[str, int, int], tuple[T, int]]
) -> Iterator[tuple[Span, T | Refused]]:
    """Yield each row that is not blank.

    `parse` takes a text, and the start and end of a row's first line. It returns the row and its
    end. If it refuses, we go on at the next line, so that a stray quote costs only its own line.
    """
    with open_text(path) as file:
        text, start, line, more = "", 0, 1, True
        while True:
            if more and len(text) - start <= MAX_ROW:
                chunk = file.read(2 * MAX_ROW)
                text, start, more = text[start:] + chunk, 0, bool(chunk)
            if start == len(text):
                return
            end = text.find("\n", start) + 1 or len(text)
            if end - start > MAX_ROW:
                cause = f"the line is longer than the limit of {MAX_ROW} characters"
                yield Span(line, 0), Refused(cause)
                rest = text[end - 1]
                while rest and not rest.endswith("\n"):
                    rest = file.readline(MAX_ROW)
                start, line = end, line + 1
                continue
            if not text[start:end].isspace():
                row: T | Refused
                try:
                    row, end = parse(text, start, end)
                except Refused as refusal:
                    row = refusal
                if NOT_UTF8.search(text, start, end):
                    row = Refused("the line is not UTF-8 text: export or save the file as UTF-8")
                yield Span(line, end - start), row
            start, line = end, line + text.count("\n", start, end)
