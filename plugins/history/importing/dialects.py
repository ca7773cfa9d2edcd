"""The ways in which programs quote and escape the cells of a table.

The `csv` module does not fit here. It does not tell `NULL` from `"NULL"` or `\\N` from `N`, and it
cannot go back to the line after a stray quote.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

from pcdc_plugins.history.errors import Refused
from pcdc_plugins.history.importing.text import MAX_ROW

_CONTROLS = {"0": "\0", "b": "\b", "n": "\n", "r": "\r", "t": "\t", "Z": "\x1a"}
_ESCAPE = re.compile(r"\\(x[0-9a-f]{2}|.)", re.DOTALL)
_unquote = partial(re.compile(r'\\(["\\])').sub, r"\1")


def unescape(text: str) -> str:
    """Undo the backslash escapes of MySQL, or those with which cqlsh shows a text."""

    def character(escape: re.Match[str]) -> str:
        code = escape[1]
        return chr(int(code[1:], 16)) if len(code) > 1 else _CONTROLS.get(code, code)

    return _ESCAPE.sub(character, text) if "\\" in text else text


class Syntax(NamedTuple):
    """The text of a cell: any characters but the `special` ones, and each `escape`."""

    special: str
    escape: str = "(?!)"
    decode: Callable[[str], str] = str

    def pattern(self, also_special: str = "") -> str:
        plain = f"[^{self.special}{also_special}]*"
        return f"{plain}(?:(?:{self.escape}){plain})*"


_SHOWN = r"[nrt]|x[0-9a-f]{2}"
_VERBATIM = Syntax("")
_CQLSH = Syntax(r'"\\\n', rf'\\"|\\\\(?:\\\\|{_SHOWN})', lambda text: unescape(_unquote(text)))
_MYSQL_ESCAPE = r'\\[\\0bnrtZ",;|\t\n\r]'

SYNTAXES: dict[str, tuple[Syntax, Syntax | None]] = {
    "csv": (_VERBATIM, Syntax('"', '""', lambda text: text.replace('""', '"'))),
    "dsbulk": (_VERBATIM, Syntax(r'"\\', r"\\.", _unquote)),
    # Since Python 3.10, the csv module escapes the backslashes of cqlsh's own escapes once more.
    "cqlsh": (_CQLSH, _CQLSH),
    "cqlsh-old": (
        Syntax(r'"\\\n', r'\\"', unescape),
        Syntax(r'"\\\n', rf'\\(?:["\\]|{_SHOWN})', unescape),
    ),
    "mysql": (Syntax(r"\\", _MYSQL_ESCAPE, unescape), None),
    "mysql-quoted": (
        Syntax(r"\\", _MYSQL_ESCAPE, unescape),
        Syntax(r'"\\', _MYSQL_ESCAPE, unescape),
    ),
}
"""Maps each format to the syntax of a bare cell, and to that of a cell in quotes."""


class Row(NamedTuple):
    cells: list[str]
    bare: list[str | None]
    """The cells as they are written, or None for those in quotes. Only a bare cell can be null."""


@dataclass(frozen=True)
class Dialect:
    name: str
    delimiter: str
    crlf: bool
    """Whether the first line ends with CRLF."""
    width: int = 0
    """The number of cells in a row, if it is known."""
    guessed: bool = True

    @cached_property
    def _cell(self) -> re.Pattern[str]:
        bare, quoted = SYNTAXES[self.name]
        delimiter = re.escape(self.delimiter)
        # MySQL escapes only the first character of its line ending. The other one is data.
        breaks, ending = r"\r\n", r"\r*\n"
        if self.name.startswith("mysql"):
            breaks, ending = (r"\r", r"\r\n|\n\Z") if self.crlf else (r"\n", r"\n")
        in_quotes, start = (f'"({quoted.pattern()})"', '(?!")') if quoted else ("(?!)()", "")
        cell = rf"{in_quotes}|{start}(\\N|{bare.pattern(delimiter + breaks)})"
        return re.compile(rf"(?:{cell})(?:({delimiter})|{ending}|\r?\Z)", re.DOTALL)

    def parse(self, text: str, start: int, _: int) -> tuple[Row, int]:
        bare, quoted = SYNTAXES[self.name]
        row, end = Row([], []), start
        while True:
            cell = self._cell.match(text, end, start + MAX_ROW + 1)
            if not cell or cell.end() > start + MAX_ROW:
                raise Refused(
                    f"cell {len(row.cells) + 1} has a quote, a backslash or a line break "
                    f"that the format {self.name} does not allow there"
                )
            in_quotes, plain, delimiter = cell.groups()
            decoded = quoted.decode(in_quotes) if quoted and plain is None else bare.decode(plain)
            row.cells.append(decoded)
            row.bare.append(plain)
            end = cell.end()
            if not delimiter:
                break
            if len(row.cells) == self.width:
                raise Refused(f"the line has more cells than the {self.width} columns")
        if len(row.cells) < self.width:
            raise Refused(
                f"the line has {len(row.cells)} cells, but there are {self.width} columns"
            )
        if self.guessed and self._swallows_rows(text[start:end]):
            raise Refused(
                "a quote seems to be stray, because whole rows follow before the next one: "
                f"if they are the text of one cell, give --format {self.name}"
            )
        return row, end

    def _swallows_rows(self, written: str) -> bool:
        """Two stray quotes make one valid cell of all the lines between them."""
        lines = written.rstrip("\n").split("\n")
        full = (line.count(self.delimiter) == self.width - 1 for line in lines if line.strip())
        return len(lines) > 2 and self.width > 1 and all(full)

    def is_unusual(self, row: Row) -> bool:
        """Return whether we can read the row, but a writer of this format would hardly make it."""
        bare = [cell for cell in row.bare if cell]
        if self.name == "mysql":
            return any(cell[0] == cell[-1] == '"' for cell in bare)
        if self.name == "mysql-quoted":
            return any('"' in cell for cell in bare)
        if self.name in ("csv", "dsbulk"):
            escaped = self.delimiter == "\t" and any("\\" in cell for cell in row.cells)
            return escaped or any('"' in cell or cell == r"\N" for cell in bare)
        return False
