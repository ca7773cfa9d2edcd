"""Items, and how a record becomes an item.

A record is a captured row, or an object that a caller sent. An item is the part of a record that a
list stores. A key holds the values of the key fields, and selects one list of items. A ref
identifies an item by its owner and id. A tombstone is the stored state of a deleted item.
`elements` has the items of a list with `each`, and `edits` has the rules for changing an item.
"""

import enum
import re
import time
from collections.abc import Container, Iterable
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import msgspec
from jmespath.exceptions import JMESPathError

from pcdc_plugins.history.definitions.definition import RESERVED, Definition
from pcdc_plugins.history.definitions.values import (
    EPOCH,
    Record,
    check,
    pack,
    same,
    text_of,
    time_from,
    upgraded_order,
)
from pcdc_plugins.history.errors import Refused

# We refuse a write that is older than MAX_WRITE_AGE. A tombstone only protects against late writes,
# so we can remove it after twice that time.
MAX_WRITE_AGE = timedelta(hours=1)
TOMBSTONE_LIFETIME = 2 * MAX_WRITE_AGE

MAX_ID_BYTES = 255
MAX_KEY_BYTES = 255
MAX_ORDER_BYTES = 2000

_OPERATOR = re.compile(r"""\s*\{\s*["']?\$\w+["']?\s*:""")

Key = tuple[str, ...]
Position = tuple[str, str]
"""An item's order and its ref. The ref decides between two items that have the same order."""


class State(enum.IntEnum):
    LISTED = 1
    UNLISTED = 2  # The record fails the whitelist, or its item was evicted from a full list.
    DELETED = 3


class Item(msgspec.Struct, gc=False):
    """One state of one record. Of two items with the same `ref`, the higher version wins."""

    id: str
    owner: str
    """The id is unique for this owner. The owner is empty if ids are unique in the whole list."""
    version: int
    state: State
    time: datetime
    """Expiry counts from this time, in UTC. It is that of the write, or of the `timefield`."""
    key: Key | None = None
    order: str = ""
    fields: Record = {}
    record: Record | None = None
    """The whole record. It is set only when the item is written to or read from the entities."""
    stored: Any = None
    """The entry as a capped list stored it. We write that entry back unchanged."""
    parts: "list[Item] | None" = None
    """For a shared record, the items of its elements, if they have been made already."""
    is_mark: bool = False
    """A mark is no item of a list. Its record holds what a client has set on such an item."""

    @property
    def ref(self) -> str:
        return ref_of(self.id, self.owner)

    @property
    def position(self) -> "Position":
        return self.order, self.ref

    @property
    def lookup(self) -> "Lookup":
        return Lookup(self.id, self.owner, self.key)


class Lookup(NamedTuple):
    """Identifies an item to find. If the key is given, some models can avoid a search."""

    id: str
    owner: str
    key: Key | None = None

    @property
    def ref(self) -> str:
        return ref_of(self.id, self.owner)


def ref_of(id: str, owner: str) -> str:
    return pack((owner, id) if owner else (id,))


def id_and_owner(parts: tuple[str, ...]) -> tuple[str, str]:
    """Return the id and the owner from the parts of an unpacked ref."""
    return parts[-1], parts[0] if len(parts) > 1 else ""


def now() -> int:
    """The current time in microseconds, which is the unit of versions."""
    return time.time_ns() // 1000


def time_of(version: int) -> datetime:
    return EPOCH + timedelta(microseconds=version)


def version_at(time: datetime) -> int:
    return (time - EPOCH) // timedelta(microseconds=1)


def utc_now() -> datetime:
    return time_of(now())


def ago(span: timedelta) -> datetime:
    return utc_now() - span


def expiry(days: float) -> datetime:
    """Return the time before which all writes have expired."""
    return ago(timedelta(days=days)) if days else datetime.min


def tombstone(id: str, owner: str, version: int, key: Key | None = None) -> Item:
    return Item(id, owner, version, State.DELETED, utc_now(), key)


def version_of(item: Item | None) -> int:
    return item.version if item else -1


def newest(items: Iterable[Item]) -> dict[str, Item]:
    """Return the item with the highest version for each ref."""
    return {item.ref: item for item in sorted(items, key=lambda item: item.version)}


def transformed(definition: Definition, record: Record, preserved: Record | None = None) -> Record:
    """Return the record with the fields that `transform` adds.

    Each expression reads the original record. A field in `preserved` is not computed again.
    """
    if not definition.transform:
        return record
    result, preserved = dict(record), preserved or {}
    for name, expression in definition.expressions.items():
        if name in preserved:
            result[name] = preserved[name]
        else:
            result[name] = evaluate(expression, record, f"the transform of {name}")
    return result


def evaluate(expression: Any, record: Record, label: str) -> Any:
    try:
        return expression.search(record)
    except (JMESPathError, ArithmeticError, TypeError, ValueError) as error:
        cause = type(error).__name__  # The error's message would quote the record.
        raise Refused(f"{label} fails on this record ({cause})") from None


def record_fields(definition: Definition, record: Record) -> Record:
    """Return the fields from which the record's id is taken.

    With `each`, other transforms may need an element, so only that of the `idfield` runs here.
    """
    if not definition.each:
        return transformed(definition, record)
    name = definition.idfield
    return record | {name: field_of(definition, record, name)} if name else record


def field_of(definition: Definition, record: Record, name: str) -> Any:
    """Return one field of the transformed record."""
    if expression := definition.expressions.get(name):
        return evaluate(expression, record, f"the transform of {name}")
    return record.get(name)


def id_text(value: Any, name: str = "id") -> str:
    text = text_of(value)
    if not text:
        raise Refused(f"{name} identifies the record, and must be a number or some text")
    if len(text.encode()) > MAX_ID_BYTES:
        raise Refused(f"{name} is longer than the limit of {MAX_ID_BYTES} bytes")
    return text


def key_of(definition: Definition, fields: Record) -> Key:
    key = []
    for name in definition.keyfields:
        text = text_of(fields.get(name))
        if text is None:
            raise Refused(f"the key field {name} {_key_problem(definition, name, fields)}")
        if text.startswith(("{", " ")) and _OPERATOR.match(text):
            raise Refused(f"{name} must be a plain value, not an operator")
        key.append(text)
    if len("".join(key).encode()) > MAX_KEY_BYTES:
        raise Refused(f"the key fields are longer than the limit of {MAX_KEY_BYTES} bytes")
    return tuple(key)


def _key_problem(definition: Definition, name: str, fields: Record) -> str:
    if fields.get(name) is None:
        return "is missing"
    if isinstance(fields[name], dict):
        return "is an object"
    if definition.each:
        return "is an array"
    return (
        "is an array: to make one item for each of its elements, "
        f'define the list with "each": "{definition.source_column(name) or name}"'
    )


def key_fields(definition: Definition, key: Key) -> dict[str, str]:
    """Map the name of each key field to its value in `key`."""
    return dict(zip(definition.keyfields, key, strict=True))


def key_if_any(definition: Definition, fields: Record) -> Key | None:
    try:
        return key_of(definition, fields)
    except Refused:
        return None


def owner_of(definition: Definition, item: Item) -> str | None:
    """Return the value of the item's `pidfield`, which names the client that may access it."""
    if definition.pidfield and item.key:
        return item.key[definition.keyfields.index(definition.pidfield)]
    return None


def owners_of(definition: Definition, item: Item) -> list[str]:
    """Return the clients that may access the item. A shared record has several."""
    if is_shared(definition, item):
        owners: list[str] = item.fields.get(definition.pidfield, [])
        return owners
    owner = owner_of(definition, item)
    return [] if owner is None else [owner]


def is_shared(definition: Definition, item: "Item | Lookup") -> bool:
    """In a list with `each`, what has no key stands for a record and all its elements."""
    return bool(definition.each) and item.key is None


def whitelisted(
    definition: Definition, fields: Record, skipped_conditions: Container[str] = ()
) -> bool:
    return all(
        any(same(fields.get(condition.key), allowed) for allowed in condition.values)
        for condition in definition.whitelist
        if condition.key not in skipped_conditions
    )


def make_item(
    definition: Definition,
    record: Record,
    fields: Record,
    *,
    id: str,
    order: str,
    version: int,
    owner: str = "",
    skipped_conditions: Container[str] = (),
) -> Item:
    """Make the item for `record`. `fields` is the record after its transforms."""
    if not whitelisted(definition, fields, skipped_conditions):
        state, key = State.UNLISTED, key_if_any(definition, fields)
    else:
        state, key = State.LISTED, key_of(definition, fields)
    if len(order.encode()) > MAX_ORDER_BYTES:
        raise Refused("the sort value and the id are too long together")
    kept = kept_fields(definition, fields)
    if state is State.LISTED or definition.entity:
        check(kept)
        for name in definition.sortfield, *definition.indexed:
            if name and isinstance(kept.get(name), dict | list):
                raise Refused(f"{name} is sorted or indexed, and cannot be an object or an array")
    time = time_from(fields.get(definition.timefield)) if definition.timefield else None
    if definition.timefield and time is None and state is State.LISTED:
        raise Refused(
            f"the timefield {definition.timefield} must be an ISO 8601 time, "
            "or seconds or milliseconds since 1970"
        )
    return Item(id, owner, version, state, time or time_of(version), key, order, kept, record)


def current_order(definition: Definition, order: str) -> str:
    """Upgrade a stored order. With no sortfield it starts with a primary key, which stays text."""
    return upgraded_order(order) if definition.sortfield else order


def kept_fields(definition: Definition, fields: Record) -> Record:
    return {name: fields[name] for name in definition.kept if name in fields}


def copy_for_storage(definition: Definition, item: Item) -> Item:
    """Convert an item that was read from one model, so that another model can store it."""
    fields = {k: v for k, v in item.fields.items() if k in definition.kept or k == "_source"}
    return msgspec.structs.replace(item, fields=fields, stored=None)


def values_of(definition: Definition, item: Item) -> Record:
    """Return the fields of the item that a list shows."""
    return {name: item.fields[name] for name in definition.shown if name in item.fields}


def record_of(item: Item) -> Record:
    """Return the whole record if it is stored, and otherwise the fields that the item has."""
    if item.record is not None:
        return item.record
    fields = {name: value for name, value in item.fields.items() if name not in RESERVED}
    source: Record = item.fields.get("_source", {})
    return fields | source
