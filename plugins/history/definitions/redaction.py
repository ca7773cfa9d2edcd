"""Takes one owner's elements out of a shared record."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from pcdc_plugins.history.definitions.definition import Definition
from pcdc_plugins.history.definitions.elements import ERASED, elements_of, fields_of
from pcdc_plugins.history.definitions.values import Record, text_of, to_json
from pcdc_plugins.history.errors import Refused

Replace = Callable[[list[Any]], Any]
"""Returns a copy of the record, with these members in the place of one member of an array."""


def without_owner(definition: Definition, record: Record, owner: str) -> Record | None:
    """Return the record without the owner's elements, or None if they cannot be taken out.

    We cannot run a JMESPath expression backwards. So we try to leave out each array member that
    mentions the owner, until `each` gives the elements of the other owners and no more.
    """
    before = _owners(definition, record) or []
    if owner not in before:
        return record
    others = [name for name in before if name != owner]
    names = {source for name in definition.each_inputs for source in definition.inputs_of(name)}
    mention = to_json(owner).strip(b'"')
    for member, replace in _members(record, names):
        if mention in to_json(member):
            candidate = _least_left(definition, member, replace)
            after = _owners(definition, candidate)
            if after is None or len(after) >= len(before):
                continue
            if [name for name in after if name != owner] == others:
                return without_owner(definition, candidate, owner)
    return None


def _least_left(definition: Definition, member: Any, replace: Replace) -> Record:
    """Return the record with no more of the member than the others' results are computed from.

    A team's score may be the sum of its players' goals, and must not change when one is erased.
    """
    removed: Record = replace([])
    if not isinstance(member, dict):
        return removed
    useful = definition.inputs - definition.inputs_of(definition.pidfield)
    rest = {ERASED: True} | {name: value for name, value in member.items() if name in useful}
    results = _results(definition, replace([rest]))
    if results is None or results == _results(definition, removed):
        return removed
    for name in sorted(useful & member.keys()):
        smaller = {other: value for other, value in rest.items() if other != name}
        if _results(definition, replace([smaller])) == results:
            rest = smaller
    kept: Record = replace([rest])
    return kept


def _elements(definition: Definition, record: Record) -> list[Record] | None:
    with contextlib.suppress(Refused):
        return [fields_of(definition, record, e) for e in elements_of(definition, record) or ()]
    return None


def _owners(definition: Definition, record: Record) -> list[str | None] | None:
    found = _elements(definition, record)
    return None if found is None else [text_of(one.get(definition.pidfield)) for one in found]


def _results(definition: Definition, record: Record) -> list[Record] | None:
    """Return the numbers and booleans that the transforms give. Text could name the owner."""
    found = _elements(definition, record)
    if found is None or any(one.get(definition.pidfield) is None for one in found):
        return None
    return [
        {name: one[name] for name in definition.transform if isinstance(one[name], int | float)}
        for one in found
    ]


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
