"""The names of indexes and fields, and the ids of documents. Their spelling must never change."""

import hashlib
import re
from collections.abc import Iterable, Sequence

from pcdc_async import Column, SetupError
from pcdc_async.destination import ROW_ID, column_values, key_text, version_keys

Row = dict[str, object]

OURS = "zzz_pcdc_"
"""Our own index and our aliases start with this."""

_FORBIDDEN = re.compile(r'[\\/*?"<>|,#: ]|^[-_+.]')
_MOST_NAME_BYTES, _MOST_ID_BYTES = 255, 512
_HASHED_ID = re.compile(r"#[0-9a-f]{64}")


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def index_name(wanted: str) -> str:
    name = _FORBIDDEN.sub(lambda found: f"%{ord(found[0]):02x}", wanted.lower())
    if len(name.encode()) > _MOST_NAME_BYTES:
        raise SetupError(f"the index name {name!r} has over 255 bytes: set a shorter `index`")
    if name.startswith(OURS):
        raise SetupError(f"names that start with {OURS} are for our own use: set another `index`")
    return name


def field_name(column: str) -> str:
    """To the server a dot means a nested object, and its own fields start with an underscore."""
    name = column.replace(".", "_")
    return f"col{name}" if name.startswith("_") and name != ROW_ID.name else name


def by_field(columns: Iterable[Column]) -> dict[str, Column]:
    fields: dict[str, Column] = {}
    for column in columns:
        name = field_name(column.name)
        if (other := fields.setdefault(name, column)) is not column:
            raise SetupError(
                f"the columns {other.name!r} and {column.name!r} would both be the field "
                f"{name!r}: put one in exclude_columns, or rename it in a view"
            )
    return fields


def document_ids(rows: Sequence[Row], key_columns: Sequence[str]) -> list[str]:
    """The order of the key's columns does not matter, so the source may change it."""
    if len(key_columns) > 1:
        return version_keys(rows, sorted(key_columns, key=str.lower))
    return [_id(key_text(value)) for value in column_values(rows, key_columns[0])]


def _id(text: str) -> str:
    """A text that looks like a hash is hashed too, so that no two keys get one id."""
    fits = 0 < len(text.encode()) <= _MOST_ID_BYTES
    return text if fits and not _HASHED_ID.fullmatch(text) else f"#{digest(text)}"
