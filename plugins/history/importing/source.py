"""Turns a file of JSON lines, or a table, into records."""

import itertools
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from pcdc_async import SetupError
from pcdc_plugins.history.definitions.definition import Definition
from pcdc_plugins.history.definitions.values import Record
from pcdc_plugins.history.errors import Refused
from pcdc_plugins.history.importing.cells import from_json, value_of
from pcdc_plugins.history.importing.detection import delimiter_of, detect
from pcdc_plugins.history.importing.dialects import SYNTAXES, Dialect, unescape
from pcdc_plugins.history.importing.text import Span, rows

_LOCAL_NUMBER = re.compile(r"-?[0-9][0-9.]*([, \u00a0\u202f][0-9][0-9.]*)+")
_CQLSH_HEADING = "[json]"
_CQLSH_FRAME = re.compile(r"\[json\]|-+|---MORE---|\([0-9]+ rows\)")

Records = Iterator[tuple[Span, Record | Refused]]


@dataclass(frozen=True)
class Options:
    format: str | None = None
    columns: Sequence[str] = ()
    id: Sequence[str] = ()
    text: Sequence[str] = ()


async def open_records(path: Path, options: Options, definition: Definition) -> tuple[str, Records]:
    """Return the name of the file's format, and its records."""
    if options.format not in (None, "json", *SYNTAXES):
        raise SetupError(f"--format must be one of json, {', '.join(SYNTAXES)}")
    head = list(itertools.islice(rows(path, _line), 2))
    lines = [line.strip() for _, line in head if isinstance(line, str)]
    is_json = not options.columns and any(re.match(r'\{\s*"|\[json]$', line) for line in lines)
    if not options.columns and lines and re.match(r"\[\s*(\{|$)|\{$", lines[0]):
        raise SetupError(
            f"{path} is one JSON document, but each line must be one object: "
            "convert an array with jq -c '.[]', and indented objects with jq -c ."
        )
    if not head or options.format == "json" or (is_json and not options.format):
        if head and (options.columns or options.text):
            raise SetupError(f"--columns and --text are for tables, and {path} has JSON lines")
        return "json", _json_records(path, from_cqlsh=lines[:1] == [_CQLSH_HEADING])
    span, first = head[0]
    where, width = f"{path}, line {span.line}", len(options.columns)
    if isinstance(first, Refused):
        if not width:
            raise SetupError(f"{where}: {first}")
        first = "".join(lines)
    delimiter, crlf = delimiter_of(first, width), first.endswith("\r\n")
    dialect = Dialect(options.format or "csv", delimiter, crlf, guessed=not options.format)
    names = list(options.columns) or _header(where, first, replace(dialect, name="csv"))
    _check_columns("--columns" if width else where, names, options, definition)
    dialect, nulls = await detect(path, replace(dialect, width=len(names)), has_header=not width)
    records = _table_records(path, dialect, names, nulls, options.text)
    return dialect.name, _checked(records, definition, options)


def _line(text: str, start: int, end: int) -> tuple[str, int]:
    return text[start:end], end


def _json_records(path: Path, from_cqlsh: bool) -> Records:
    for span, line in rows(path, _line):
        if isinstance(line, Refused):
            yield span, line
        elif not from_cqlsh:
            yield span, _json_record(line)
        elif not _CQLSH_FRAME.fullmatch(line.strip()):
            yield span, _json_record(unescape(line))


def _json_record(line: str) -> Record | Refused:
    try:
        record = from_json(line.lstrip("\ufeff"))  # Joined files keep their byte order marks.
    except msgspec.DecodeError as error:
        hint = ". The mysql client needs --raw" if "\\\\" in line else ""
        return Refused(f"the line is not valid JSON: {error}{hint}")
    except RecursionError:
        return Refused("the line is nested too deeply")
    return record if isinstance(record, dict) else Refused("the line is not a JSON object")


def _header(where: str, line: str, dialect: Dialect) -> list[str]:
    if "\r" in line.rstrip():
        raise SetupError(f"{where} ends with CR alone: save the file with LF or CRLF")
    try:
        names = dialect.parse(line, 0, len(line))[0].cells
    except Refused:
        raise SetupError(f"{where} is no header: name the columns with --columns") from None
    if any(name != name.strip() for name in names):
        raise SetupError(f"{where} has spaces around its cells: export the file without padding")
    return names


def _check_columns(where: str, names: list[str], options: Options, definition: Definition) -> None:
    """The messages quote none of `names`, because a line that is no header holds values."""
    read = {source for field in definition.kept for source in definition.inputs_of(field)}
    if not (options.id or definition.idfield):
        read.add("id")
    for name in read.difference(names):
        if name.casefold() in map(str.casefold, names):
            raise SetupError(f"{where} has the column {name} in another case: spell it {name}")
    needed = [definition.idfield, *definition.each_inputs[:1]]
    for field in filter(None, needed if definition.each else definition.structural):
        if (inputs := definition.inputs_of(field)) and inputs.isdisjoint(names):
            raise SetupError(
                f"{where} names no column {definition.source_column(field) or min(inputs)}, which "
                "the list needs. The first line must be a header, unless --columns names them all"
            )
    for name in {*options.id, *options.text}.difference(names):
        raise SetupError(f"{where} names no column {name}: check --id and --text")
    if len(set(named := list(filter(None, names)))) < len(named):
        raise SetupError(f"{where} names a column twice")
    shown = set(map(definition.source_column, definition.valuefields))
    for name in () if definition.each else sorted(shown - {"", *names, *definition.client_fields}):
        print(f"{where} names no column {name}, so the items will lack it", file=sys.stderr)


def _table_records(
    path: Path, dialect: Dialect, names: list[str], nulls: set[str], as_text: Sequence[str]
) -> Records:
    for span, row in rows(path, dialect.parse):
        if isinstance(row, Refused):
            yield span, row
        # Joined files repeat their header, and spreadsheets save rows of empty cells.
        elif any(row.cells) and [row.cells[0].lstrip("\ufeff"), *row.cells[1:]] != names:
            record = {
                name: None if bare in nulls else cell if name in as_text else value_of(cell)
                for name, cell, bare in zip(names, *row, strict=True)
                if name or cell
            }
            yield span, Refused("a column with no name has a value") if "" in record else record


def _checked(records: Records, definition: Definition, options: Options) -> Records:
    """Catch the cells that people and spreadsheets spell in a way that would silently stay text."""
    keys = {*map(definition.source_column, [*definition.keyfields, definition.idfield]), "id"}
    keys, quiet = keys.union(options.id), set(options.text)
    for span, record in records:
        for name, cell in () if isinstance(record, Refused) else record.items():
            if not isinstance(cell, str) or name in options.text:
                continue
            if name in keys and cell != cell.strip():
                record = Refused(f"{name} has spaces around it: remove them, or give --text {name}")
            elif name not in quiet and _LOCAL_NUMBER.fullmatch(cell):
                quiet.add(name)
                advice = "stays text, because a number has no comma or space"
                print(f"line {span.line}: column {name} {advice}", file=sys.stderr)
        yield span, record
