"""Changes in the JSON form of Debezium's MySQL connector, with its schemas turned off."""

import json
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, repeat
from typing import Any, Literal

import msgspec

from pcdc_async.api.batch import Batch, Row
from pcdc_async.api.debezium_values import conversion
from pcdc_async.api.encoding import encoder, object_type
from pcdc_async.api.page import Rows, unread_page
from pcdc_async.api.rows import Conversion, Raw, converted_values, pieces_of, values_at

UpsertOp = Literal["c", "u"]

# An escaped backslash is matched too, so that a `u` after it is not taken for an escape.
_SPELLED_OTHERWISE_IN_JAVA = re.compile(rb"\\\\|\\u00..|[\xf0-\xf4]...")


class _Envelope(msgspec.Struct, gc=False):
    before: object
    after: object
    source: msgspec.Raw
    transaction: None
    op: str
    ts_ms: int
    ts_us: int
    ts_ns: int


def debezium_changes(batch: Batch, upsert_op: UpsertOp = "c") -> list[bytes]:
    """Return Debezium's envelope for each change: `rows` first, then `deleted`.

    We cannot tell an insert from an update. Outside a load, both get `upsert_op` as their `op`.
    """
    return list(map(encoder.encode, _envelopes(batch, upsert_op)))


def debezium_lines(batch: Batch, upsert_op: UpsertOp = "c") -> bytes:
    """Return the envelopes, one on each line. Each line ends in a newline."""
    return encoder.encode_lines(_envelopes(batch, upsert_op, in_pieces=True))


def debezium_keys(batch: Batch) -> list[bytes]:
    """Return the key of each change, in the order of `debezium_changes`.

    Kafka partitions and compacts by a key's bytes, so text is escaped as Debezium escapes it.
    """
    keys = chain(
        *(_objects(rows, batch, batch.key_columns) for rows in (batch.rows, batch.deleted))
    )
    return [_SPELLED_OTHERWISE_IN_JAVA.sub(_as_in_java, key) for key in map(encoder.encode, keys)]


def _envelopes(batch: Batch, upsert_op: UpsertOp, in_pieces: bool = False) -> Iterator[_Envelope]:
    now = time.time_ns()
    times = now // 1_000_000, now // 1000, now
    # After a hard delete only the key is known. The other columns are there, and are null.
    names = tuple(column.name for column in batch.columns) if batch.hard_deletes else ()
    source, op = _source(batch, batch.is_load), "r" if batch.is_load else upsert_op
    for row in _objects(batch.rows, batch, in_pieces=in_pieces):
        yield _Envelope(None, row, source, None, op, *times)
    source = _source(batch, is_snapshot=False)
    for row in _objects(batch.deleted, batch, names):
        yield _Envelope(row, None, source, None, "d", *times)


def _source(batch: Batch, is_snapshot: bool) -> msgspec.Raw:
    """Consumers order changes by the time or by the position, so both hold our version."""
    source = {
        "version": "pcdc-async",
        "connector": "mysql",
        "name": batch.capture,
        "ts_ms": batch.version // 1000,
        "snapshot": "true" if is_snapshot else "false",
        "db": batch.database,
        "sequence": None,
        "ts_us": batch.version,
        "ts_ns": batch.version * 1000,
        "table": batch.table,
        "server_id": 0,
        "gtid": None,
        "file": "",
        "pos": batch.version,
        "row": 0,
        "thread": None,
        "query": None,
        "pcdc_version": batch.version,
    }
    return msgspec.Raw(encoder.encode(source))


def _objects(
    rows: Sequence[Row], batch: Batch, names: tuple[str, ...] = (), in_pieces: bool = False
) -> Iterable[object]:
    """Give the encoder these columns of each row, or else all. One that a row lacks is null."""
    if not rows:
        return ()
    conversions = {c.name: convert for c in batch.columns if (convert := conversion(c))}
    if not (page := unread_page(rows)):
        conversions |= dict.fromkeys(_parsed_columns(rows, batch), _json_text)
        return (_converted(row, names or row, conversions) for row in rows)

    def values(piece: Sequence[Raw], name: str) -> Iterable[Any]:
        if name not in page.names:
            return repeat(None, len(piece))
        found, convert = values_at(piece, page.names.index(name)), conversions.get(name)
        return converted_values(found, convert) if convert else found

    names = names or page.names
    return chain.from_iterable(
        map(object_type(names), *(values(piece, name) for name in names))
        for piece in (pieces_of(page.rows) if in_pieces else [page.rows])
    )


def _converted(row: Row, names: Iterable[str], conversions: dict[str, Conversion]) -> Row:
    values = {name: row.get(name) for name in names}
    for name, convert in conversions.items():
        if values.get(name) is not None:
            values[name] = convert(values[name])
    return values


def _parsed_columns(rows: Sequence[Row], batch: Batch) -> Iterable[str]:
    """The JSON columns whose text has been parsed. Debezium sends the text."""
    if isinstance(rows, Rows):
        return rows.page.documents
    return (column.name for column in batch.columns if column.base_type == "json")


def _json_text(document: Any) -> str:
    return json.dumps(document, ensure_ascii=False)


def _as_in_java(match: re.Match[bytes]) -> bytes:
    """Java's encoder writes hex digits in capitals, and escapes a character above U+FFFF."""
    found = match[0]
    if found.startswith(b"\\"):
        return found[:2] + found[2:].upper()
    units = found.decode().encode("utf-16-be").hex().upper()
    return f"\\u{units[:4]}\\u{units[4:]}".encode()
