"""Lists with `each`, where one record makes an item for each element of one of its arrays.

Such a record is a shared record, and the items of its elements are its parts. A part has the
record's id. Its owner is its key, so the parts have different refs, and their keys never change.
"""

import contextlib
from typing import Any

from pcdc_plugins.history.definitions.definition import Definition
from pcdc_plugins.history.definitions.items import (
    Item,
    Key,
    State,
    evaluate,
    field_of,
    make_item,
    time_of,
    transformed,
)
from pcdc_plugins.history.definitions.values import Record, pack, sort_order, text_of, to_json
from pcdc_plugins.history.errors import Refused

MAX_ELEMENTS = 1000
MAX_PARTS_BYTES = 8 * 2**20
MAX_REF_BYTES = 1600  # This is the width of a mysqlmodel's column.


def shared_item(
    definition: Definition, record: Record, *, id: str, order: str, version: int
) -> Item:
    """Make the item for a shared record. `order` breaks ties between equal sort values."""
    parts: dict[Key, Item] = {}
    owners: dict[str, None] = {}
    times, size = [], 0
    for number, element in enumerate(elements_of(definition, record) or ()):
        try:
            fields = transformed(definition, overlaid(definition, record, element))
            part = _part(definition, fields, id, order, version)
            if part.key and part.state is State.LISTED:
                if parts.setdefault(part.key, part) is not part:
                    raise Refused("an earlier element has the same key, and so the same item")
                size += len(to_json(part.fields))
        except Refused as error:
            raise Refused(f"element {number} of each: {error}", error.status) from None
        if size > MAX_PARTS_BYTES:
            raise Refused(f"the record's items pass the limit of {MAX_PARTS_BYTES} bytes", 413)
        times.append(part.time)
        if (owner := text_of(fields.get(definition.pidfield))) is not None:
            owners[owner] = None
    if not times and definition.pidfield:  # With no element, the record may name its owner.
        with contextlib.suppress(Refused):
            owners = dict.fromkeys(
                filter(None, [text_of(field_of(definition, record, definition.pidfield))])
            )
    # A record lasts as long as its last part. Empty fields would mean that the item has no data.
    time = max([part.time for part in parts.values()] or times, default=time_of(version))
    fields = {definition.pidfield: list(owners)} if definition.pidfield else {"_source": {}}
    listed = list(parts.values())
    return Item(id, "", version, State.LISTED, time, None, order, fields, record, parts=listed)


def parts_of(definition: Definition, item: Item) -> list[Item]:
    """Return the parts of a shared record's item, with that item's version."""
    if item.record is None:
        return []
    parts = item.parts
    if parts is None:
        again = shared_item(definition, item.record, id=item.id, order=item.order, version=0)
        parts = again.parts or []
    return [
        Item(
            p.id,
            p.owner,
            item.version,
            p.state,
            p.time if definition.timefield else item.time,
            p.key,
            p.order,
            p.fields,
        )
        for p in parts
    ]


def elements_of(definition: Definition, record: Record) -> list[Any] | None:
    """Return the array that `each` gives. It may read a field that a transform makes."""
    fields = dict(record)
    for name in definition.transform.keys() & definition.each_inputs:
        # The name may also be that of an element's field, whose transform needs an element.
        with contextlib.suppress(Refused):
            fields[name] = field_of(definition, record, name)
    elements = evaluate(definition.each_expression, fields, "each")
    if elements is None:
        return None
    if not isinstance(elements, list):
        hint = ", not text: in MySQL, make it a JSON column" if isinstance(elements, str) else ""
        raise Refused(f"each ({definition.each}) must give an array{hint}")
    if len(elements) > MAX_ELEMENTS:
        raise Refused(f"each gives more than the limit of {MAX_ELEMENTS} elements", 413)
    return elements


def overlaid(definition: Definition, record: Record, element: Any) -> Record:
    if not isinstance(element, dict):
        # A plain value has no fields, so it takes the place of its array.
        if definition.each_expression.parsed["type"] != "field":
            raise Refused("it is no object: make it one, as in players[*].{pid: @}")
        element = {definition.each_inputs[0]: element}
    whole: Record = record | element
    return whole


def _part(definition: Definition, fields: Record, id: str, order: str, version: int) -> Item:
    if definition.sortfield:
        order = sort_order(fields.get(definition.sortfield)) + order
    part = make_item(definition, fields, fields, id=id, order=order, version=version)
    part.owner, part.record = pack(part.key or ()), None
    if len(part.ref.encode()) > MAX_REF_BYTES:
        raise Refused("the key and the id are too long together")
    return part
