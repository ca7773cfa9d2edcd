"""Changes the `client_fields` of an item, or hides it. This works in a captured list too."""

from pcdc_plugins.history.definitions.definition import HIDDEN, Definition
from pcdc_plugins.history.definitions.items import (
    Item,
    State,
    now,
    owners_of,
    time_of,
    tombstone,
    version_of,
)
from pcdc_plugins.history.definitions.values import Record, check, merge_patch
from pcdc_plugins.history.errors import Refused
from pcdc_plugins.history.ingest.recorder import Precondition, check_precondition
from pcdc_plugins.history.live.live_list import LiveList
from pcdc_plugins.history.storage.clusters import database_errors

MAX_MARK_BYTES = 16 * 2**10  # Every read of a list also reads its marks.


def marked_fields(definition: Definition, patch: Record) -> Record:
    """Return the part of a patch that goes into a mark."""
    names = {*definition.client_fields, HIDDEN} if definition.client_fields else ()
    own = {name: value for name, value in patch.items() if name in names}
    if not isinstance(own.get(HIDDEN), bool | None):
        raise Refused(f"{HIDDEN} must be true or false")
    return own


async def stored_mark(live: LiveList, item: Item, owner: str | None) -> Item | None:
    if owner is None or not (marks := live.storage.marks):
        return None
    with database_errors():
        return await marks.of(item.id, owner)


def next_mark(live: LiveList, item: Item, owner: str, old: Item | None, patch: Record) -> Item:
    record = dict((old and old.record) or {})
    for name, value in patch.items():
        record[name] = merge_patch(record.get(name, item.fields.get(name)), value)
    if check(record) > MAX_MARK_BYTES:
        raise Refused(f"the client fields are larger than the limit of {MAX_MARK_BYTES} bytes", 413)
    version = max(now(), item.version + 1, version_of(old) + 1)
    fields = {live.definition.pidfield: owner}
    time = time_of(version)
    return Item(item.id, owner, version, State.LISTED, time, item.key, "", fields, record)


async def mark(live: LiveList, item: Item, owner: str, patch: Record, matches: Precondition) -> int:
    """Return the version that the owner then sees."""
    storage = live.storage
    assert storage.marks
    with database_errors():
        while True:
            old = await storage.marks.of(item.id, owner)
            check_precondition(matches, shown_version(item, old))
            new = next_mark(live, item, owner, old, patch)
            if not await storage.marks.write([new], {new.ref: version_of(old)}):
                break
    new.is_mark = True
    await live.write_to_follower(storage, [new])
    return new.version


async def remove_marks(live: LiveList, item: Item) -> None:
    """A caller is deleting the item. If its id is used again, that is another item."""
    if live.storage.marks:
        gone = [tombstone(item.id, owner, now()) for owner in owners_of(live.definition, item)]
        for one in gone:
            one.is_mark = True
        await live.write(gone)


def shown_version(item: Item, mark: Item | None) -> int:
    return max(item.version, mark.version) if mark and mark.record is not None else item.version
