"""How a patch changes a record, also when only a part of that record is stored.

We lack the whole record if the list has no entity, if the entity has expired, or if another program
wrote the item. A derived field is one that a transform makes.
"""

from pcdc_plugins.history.definitions.definition import RESERVED, Definition
from pcdc_plugins.history.definitions.elements import elements_of
from pcdc_plugins.history.definitions.items import Item, State, field_of, record_of
from pcdc_plugins.history.definitions.values import Record, merge_patch
from pcdc_plugins.history.errors import Refused


def patched(definition: Definition, old: Item, patch: Record) -> tuple[Record, Record]:
    """Return the record after the patch, and the fields that must not be computed again."""
    if definition.each and old.record is None:
        raise Refused("the whole record is no longer stored, so it cannot be edited", 409)
    before = _known_record(definition, old)
    record = merge_patch(before, patch)
    if definition.each:
        _refuse_hidden_changes(definition, before, record)
        return record, {}
    if not keeps_record(definition, old):
        _refuse_lost_changes(definition, old, patch)
    if old.state is not State.LISTED:
        return record, {}
    preserved = {}
    for name in {condition.key for condition in definition.whitelist}.union(definition.transform):
        inputs, value = definition.inputs_of(name), old.fields.get(name)
        if inputs <= before.keys() or not (old.record is None or name in before or value is None):
            continue  # We have all that it is computed from.
        named = {field: patch[field] for field in inputs if field in patch}
        if not named or _misses_the_rest(definition, name, named, before, record):
            preserved[name] = value
    return record, preserved


def keeps_record(definition: Definition, old: Item) -> bool:
    """Return whether the result of an edit is stored as the whole record.

    What is left of an expired record is not whole. A foreign item, of version 0, never had more.
    """
    return bool(definition.entity) and (old.record is not None or old.version == 0)


def _known_record(definition: Definition, item: Item) -> Record:
    """Return what we know of the record before its transforms. That excludes derived fields."""
    if item.record is not None or (definition.entity and item.version == 0):
        return record_of(item)
    unknown = RESERVED.union(definition.transform)
    source: Record = item.fields.get("_source", {})
    return {name: value for name, value in item.fields.items() if name not in unknown} | source


def _misses_the_rest(
    definition: Definition, name: str, named: Record, before: Record, record: Record
) -> bool:
    """Return whether the patch only merges into unknown objects, and `name` needs their rest."""
    if name not in definition.transform:
        return False
    if any(field in before or not isinstance(value, dict) for field, value in named.items()):
        return False
    return field_of(definition, record, name) is None


def _refuse_lost_changes(definition: Definition, old: Item, patch: Record) -> None:
    """Refuse a change to a field that the item neither stores nor reads."""
    stored = set(definition.kept).difference(definition.transform) | definition.inputs
    current = record_of(old)
    for name, value in patch.items():
        # A caller may send back the fields that it has read.
        if name not in stored and value != current.get(name):
            reason = "its whole record has expired" if definition.entity else "it has no entity"
            raise Refused(
                f"the list does not store a change to {name:.100}, because {reason}. "
                f"It stores {', '.join(sorted(stored))}"
            )


def _refuse_hidden_changes(definition: Definition, before: Record, record: Record) -> None:
    """Refuse a new field of a shared record that every element would lay its own value over."""
    elements = elements_of(definition, record)
    if elements is None:
        raise Refused(f"each ({definition.each}) would find no array in the record")
    for name in record.keys() - before.keys():
        if elements and all(isinstance(element, dict) and name in element for element in elements):
            raise Refused(f"{name:.100} is a field of the elements: send their whole array")
