"""The version rule: of two changes of a key, the one with the higher precedence wins.

A destination keeps the precedence of each key, also of a deleted one, and applies a change only if
its precedence is at least as high. These numbers and spellings are stored, and must never change.
"""

import hashlib
from collections.abc import Iterable, Sequence

from pcdc_async.api.batch import Row
from pcdc_async.api.spelling import key_text
from pcdc_async.destination.records import Origin
from pcdc_async.destination.values import column_values

KEY_BYTES = 255
"""The most that a version key has in UTF-8."""


def precedence(version: int, is_delete: bool) -> int:
    """A delete wins over an upsert of the same version."""
    return 2 * version + is_delete


def version_of(precedence: int) -> int:
    return precedence // 2


def version_keys(rows: Sequence[Row], key_columns: Iterable[str]) -> list[str]:
    """Return one text for each row's key.

    It is the same after a key column is widened. Lengths come first, which keeps the parts apart
    and lets rising ids go to the end of an index. It may hold any character, even NUL.
    """
    parts = []
    for name in key_columns:
        values = column_values(rows, name)
        texts = map(str if set(map(type, values)) <= {int, str} else key_text, values)
        parts.append([f"{len(text)}:{text}" for text in texts])
    keys = parts[0] if len(parts) == 1 else list(map("".join, zip(*parts, strict=True)))
    if max(map(len, keys), default=0) <= KEY_BYTES // 4:
        return keys
    return [key if len(key) <= KEY_BYTES // 4 else "#" + _digest(key) for key in keys]


def mark_key(origin: Origin, name: str) -> str:
    """Return 16 hex digits under which a destination can keep the mark of `raise_mark`."""
    return _digest(repr((origin.capture, origin.database, origin.table, name)))[:16]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
