"""PostgreSQL's type for each of the source's, spelled as its `format_type` does."""

from collections.abc import Mapping

from pcdc_async import Column
from pcdc_async.destination import logical_type

_INTEGERS = {16: "smallint", 32: "integer", 64: "bigint"}
_OTHERS = {
    "text": "text",  # a length would only make the type change more often
    "bytes": "bytea",
    "json": "jsonb",
    "date": "date",
    "datetime": "timestamp without time zone",
    "instant": "timestamp with time zone",
    "duration": "interval",
}
_INDEX_ENTRY_BYTES = 2600  # a B-tree takes 2704, with its headers
_SHORT_BYTES = 72  # 32 such columns fit, which is the most that a key can have
_PARTIAL_DATE = "^(0000-|[0-9]{4}-(00|[0-9]{2}-00))"
_UNLIMITED = 2**32


def type_of(column: Column) -> str:
    logical = logical_type(column)
    if logical.kind == "integer":
        wide_enough = (name for bits, name in _INTEGERS.items() if bits >= logical.signed_bits)
        return next(wide_enough, "numeric(20,0)")
    if logical.kind == "decimal":
        return f"numeric({logical.precision},{logical.scale})"
    if logical.kind == "float":
        return "real" if logical.bits == 32 else "double precision"
    return _OTHERS[logical.kind]


def converted(sql: str, old: str, new: str, is_key: bool) -> str:
    """Return SQL for a value in another type. Any two types convert through their text."""
    text = f"convert_from({sql}, 'UTF8')" if old == "bytea" else f"{sql}::text"
    if new == "bytea":
        return f"convert_to({text}, 'UTF8')"
    if new.startswith(("date", "timestamp")) and not is_key:  # such a date arrives as NULL
        return f"(CASE WHEN {text} !~ '{_PARTIAL_DATE}' THEN {text} END)::{new}"
    if (old, new) == ("real", "double precision"):
        return sql  # its text has fewer digits than the source gives it
    return f"{text}::numeric::{new}" if new in _INTEGERS.values() else f"{text}::{new}"


def columns_to_hash(key: Mapping[str, Column]) -> set[str]:
    """Return the long columns of a key that may not fit into an index."""
    sizes = {name: _most_bytes(column) for name, column in key.items()}
    if sum(sizes.values()) <= _INDEX_ENTRY_BYTES:
        return set()
    return {name for name, size in sizes.items() if size > _SHORT_BYTES}


def _most_bytes(column: Column) -> int:
    logical = logical_type(column)
    if logical.kind not in ("text", "bytes", "json") or column.type in ("uuid", "inet4", "inet6"):
        return 48
    length = len(column.type) if column.base_type in ("enum", "set") else logical.length
    return _UNLIMITED if length is None else length * (1 if logical.kind == "bytes" else 4)
