"""Takes one owner out of a shared record, and out of the other owners' items.

The definition may have changed since the record was stored, and a team's result must not change
when one player is erased. So we do not make those items again, but only clear their copies.
"""

import contextlib
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

from pcdc_plugins.history.definitions.definition import Definition
from pcdc_plugins.history.definitions.elements import elements_of, overlaid
from pcdc_plugins.history.definitions.items import Item, Key, field_of, key_if_any
from pcdc_plugins.history.definitions.values import Record, text_of
from pcdc_plugins.history.errors import Refused

Replace = Callable[[list[Any]], Any]
"""Returns a copy of the record, with these members in the place of one member of an array."""


class Redaction:
    def __init__(self, definition: Definition, record: Record, owner: str) -> None:
        self.definition, self.owner = definition, owner
        self.record = _without_owner(definition, record, owner)
        """The record without the owner's elements, or None if they cannot be taken out."""
        rest: Any = self.record
        if rest is None:
            rest = [e for e, name in _owned_elements(definition, record) or () if name != owner]
        self._own_texts = _texts(record) - _texts(rest)

    def cleared(self, part: Item) -> Record:
        """Return another owner's fields. One with a copy is computed again, or else left out."""
        copies = [name for name, value in part.fields.items() if self._is_copy(name, value)]
        again = self._new_fields.get(part.key, {}) if copies else {}
        kept = {name: value for name, value in part.fields.items() if name not in copies}
        return kept | {name: again[name] for name in copies if name in again}

    def _is_copy(self, name: str, value: Any) -> bool:
        if name in self.definition.structural or not isinstance(value, str | dict | list):
            return False
        if not isinstance(value, str) and _mentions(value, self.owner):
            return True
        # Only a transform can have put the owner's text into a longer text.
        is_made = name in self.definition.transform
        return is_made and any(own in text for text in _texts(value) for own in self._own_texts)

    @cached_property
    def _new_fields(self) -> dict[Key | None, Record]:
        """Map the key of each remaining element to its fields, as far as they can be computed."""
        definition, record, found = self.definition, self.record or {}, {}
        for element, _ in (self.record and _owned_elements(definition, record)) or ():
            source = overlaid(definition, record, element)
            fields = {k: v for k, v in source.items() if k not in definition.transform}
            for name in definition.transform:
                with contextlib.suppress(Refused):
                    fields[name] = field_of(definition, source, name)
            found[key_if_any(definition, fields)] = fields
        return found


def _without_owner(definition: Definition, record: Record, owner: str) -> Record | None:
    """Leave out array members until `each` gives the elements of the other owners and no more.

    We must try them, because a JMESPath expression cannot be run backwards.
    """
    before = _owned_elements(definition, record)
    if before is None:
        return None
    if not (own := {id(element) for element, name in before if name == owner}):
        return record
    others = [name for _, name in before if name != owner]
    names = {source for name in definition.each_inputs for source in definition.inputs_of(name)}
    members = [pair for pair in _members(record, names) if _mentions(pair[0], owner)]
    # Unless `each` builds new objects, the element is itself the member.
    for _, replace in sorted(members, key=lambda pair: id(pair[0]) not in own):
        after = _owned_elements(definition, candidate := replace([]))
        if after is None or len(after) >= len(before):
            continue
        if [name for _, name in after if name != owner] == others:
            return _without_owner(definition, candidate, owner)
    return None


def _owned_elements(definition: Definition, record: Record) -> list[tuple[Any, str | None]] | None:
    """Return each element with its owner, or None if the definition fails on the record."""
    with contextlib.suppress(Refused):
        return [
            (e, text_of(field_of(definition, overlaid(definition, record, e), definition.pidfield)))
            for e in elements_of(definition, record) or ()
        ]
    return None


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _leaves(member)
    else:
        yield value


def _texts(value: Any) -> set[str]:
    return {leaf for leaf in _leaves(value) if isinstance(leaf, str) and leaf}


def _mentions(value: Any, owner: str) -> bool:
    return owner in map(text_of, _leaves(value))


def _members(
    value: Any, names: set[str], named: bool = False, put: Callable[[Any], Any] = lambda v: v
) -> Iterator[tuple[Any, Replace]]:
    """Yield the members of the arrays in fields with these names, the innermost first.

    `named` says that `value` is such a field, and `put` returns the record with another `value`.
    """
    if isinstance(value, dict):
        for name, member in value.items():
            yield from _members(member, names, name in names, partial(_set, put, value, name))
    elif isinstance(value, list):
        for at, member in enumerate(value):
            if isinstance(member, dict | list):
                yield from _members(member, names, named, partial(_set, put, value, at))
            if named:
                yield member, partial(_splice, put, value, at)


def _set(put: Callable[[Any], Any], container: Any, place: str | int, member: Any) -> Any:
    changed = container.copy()
    changed[place] = member
    return put(changed)


def _splice(put: Callable[[Any], Any], array: list[Any], at: int, members: list[Any]) -> Any:
    return put([*array[:at], *members, *array[at + 1 :]])
