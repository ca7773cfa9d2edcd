"""Writes the parts of shared records to a model, so that each record has exactly its newest parts.

A record's members are the keys under which it has parts. We store them with the record's version,
before we write those parts. So whoever writes a later version knows of every part that must go,
even if the write of that part has not arrived yet.
"""

from collections.abc import Iterable, Sequence

from msgspec import structs

from pcdc_plugins.history.definitions.items import Item, Key, State, tombstone, version_of
from pcdc_plugins.history.definitions.values import pack, unpack
from pcdc_plugins.history.storage.models.base import Model
from pcdc_plugins.history.storage.records import Records

Shared = tuple[Item, list[Item]]
"""The item of a shared record, and its parts."""


async def write_parts(model: Model, members: Records, shared: Sequence[Shared]) -> None:
    while shared:
        stored = await members.find([item.ref for item, _ in shared])
        dropped, changes, guards, parts = [], [], {}, {}
        for item, own in shared:
            known = stored.get(item.ref)
            keys = {part.key for part in own if part.key}
            if item.version > version_of(known):
                dropped += _tombstones(item, keys_in(known) - keys)
                changes.append(with_keys(item, keys))
                guards[item.ref], parts[item.ref] = version_of(known), own
            else:  # This is a repeated or a late write. The other writer may not have finished.
                current = keys_in(known)
                parts[item.ref] = [part for part in own if part.key in current]
        # The tombstones come first, because the new members no longer name their keys.
        if dropped:
            await model.write(dropped, {})
        conflicts = await members.write(changes, guards)
        if ready := [part for ref, own in parts.items() if ref not in conflicts for part in own]:
            await model.write(ready, {})
        shared = [(item, own) for item, own in shared if item.ref in conflicts]


def keys_in(members: Item | None) -> set[Key]:
    return set(map(unpack, members.record["keys"])) if members and members.record else set()


def with_keys(item: Item, keys: Iterable[Key]) -> Item:
    """Return the members that are stored for a shared record's item."""
    if item.state is State.DELETED:
        return item
    return structs.replace(item, record={"keys": sorted(map(pack, keys))}, parts=None)


def _tombstones(item: Item, keys: Iterable[Key]) -> list[Item]:
    return [tombstone(item.id, pack(key), item.version, key) for key in keys]
