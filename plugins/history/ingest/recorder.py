"""The recorder creates, edits and deletes the items of one list for HTTP callers.

Each change is a step. A step reads the stored item, decides on its next state, and writes that only
if the item has not changed. Steps that arrive together share these round trips, and one wait for
MongoDB's journal.

A step that changes nothing writes the stored state again. That state may come from a write which
was interrupted, or which a failover could still undo.
"""

import asyncio
import contextlib
import secrets
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from msgspec import structs

from pcdc_plugins.history.definitions import edits, items
from pcdc_plugins.history.definitions.definition import Definition
from pcdc_plugins.history.definitions.elements import elements_of, shared_item
from pcdc_plugins.history.definitions.items import (
    Item,
    Lookup,
    State,
    copy_for_storage,
    now,
    time_of,
    version_of,
)
from pcdc_plugins.history.definitions.values import (
    Record,
    check,
    order_of,
    sort_order,
    text_of,
    typed_value,
)
from pcdc_plugins.history.errors import FILLED_MEANWHILE, Refused, Unavailable
from pcdc_plugins.history.live.live_list import LiveList
from pcdc_plugins.history.storage.reader import PAGE
from pcdc_plugins.history.supervisor import Supervisor

Precondition = Callable[[int], bool]


@dataclass(slots=True)
class Step:
    lookup: Lookup
    decide: Callable[[Item | None], Item | None]
    """Takes the item, or None if it is absent. Returns its next state, or None for no change."""
    version: int = 0
    changed: bool = False
    refusal: Refused | None = None
    done: bool = False


def not_found() -> Refused:
    return Refused("the list has no record with that id", 404)


class Recorder:
    def __init__(self, live: LiveList, timeout: float, supervisor: Supervisor) -> None:
        self.live = live
        self._supervisor = supervisor
        self._timeout = timeout
        self._waiting: deque[tuple[Sequence[Step], asyncio.Future[None]]] = deque()
        self._worker: asyncio.Task[None] | None = None
        self._last_order_time = 0

    def item(self, id: object, record: Record) -> Item:
        """Make the item for a new record. It gets its version when it is written."""
        definition = self.live.definition
        check(record)
        fields = items.record_fields(definition, record)
        if definition.each and elements_of(definition, record) is None:
            raise Refused(f"each ({definition.each}) finds no array in the record")
        if id is None and not definition.idfield:
            id = f"{now():014x}-{secrets.token_hex(8)}"
        id = _id_of(definition, fields, id)
        self._last_order_time = max(now(), self._last_order_time + 1)
        order = order_of(self._last_order_time, typed_value(id))
        owner = "" if definition.each else text_of(fields.get(definition.pidfield)) or ""
        return self._item(record, fields, id, owner, order + owner, whole=True)

    def _edited(self, old: Item, patch: Record) -> Item:
        definition = self.live.definition
        record, preserved = edits.patched(definition, old, patch)
        check(record)
        if definition.each:
            fields = items.record_fields(definition, record)
        else:
            fields = items.transformed(definition, record, preserved)
        if _id_of(definition, fields, old.id) != old.id:
            raise Refused(f"{definition.idfield} identifies the record, and cannot change")
        whole = edits.keeps_record(definition, old)
        untested = [name for name, value in preserved.items() if value is None]
        new = self._item(record, fields, old.id, old.owner, old.order, whole, untested)
        if items.owner_of(definition, new) != items.owner_of(definition, old):
            raise Refused(f"{definition.pidfield} names the owner, and cannot change", 403)
        if new.key != old.key and not self.live.keys_may_change:
            raise Refused("in a mongoarraymodel a key cannot change: delete, then create", 409)
        return new

    def _item(
        self,
        record: Record,
        fields: Record,
        id: str,
        owner: str,
        order: str,
        whole: bool,
        untested: Sequence[str] = (),
    ) -> Item:
        """`order` is for a list with no sortfield. `whole` says that we have all of the record."""
        definition = self.live.definition
        if definition.sortfield:
            order = order_of(typed_value(id)) + owner
        if definition.each:
            item = shared_item(definition, record, id=id, order=order, version=now())
            self.live.check_keys(item)
            return item
        self.live.check_key(items.key_of(definition, fields))
        if definition.sortfield:
            order = sort_order(fields.get(definition.sortfield)) + order
        item = items.make_item(
            definition,
            record,
            fields,
            id=id,
            owner=owner,
            order=order,
            version=now(),
            skipped_conditions=untested,
        )
        if not whole:
            item.record = None
        # An edit runs the transforms again, so we must store their inputs.
        if definition.transform and not (whole and definition.entity):
            item.fields["_source"] = {k: v for k, v in record.items() if k in definition.inputs}
        return item

    async def create(self, new: Sequence[Item]) -> Sequence[Step]:
        def unless_present(item: Item) -> Step:
            return Step(item.lookup, lambda old: None if old else item)

        return await self._submit([unless_present(item) for item in new])

    async def edit(self, lookup: Lookup, patch: Record, matches: Precondition) -> Step:
        def decide(old: Item | None) -> Item:
            if old is None or not old.fields:
                raise not_found()
            check_precondition(matches, old.version)
            return self._edited(old, patch)

        return (await self._submit([Step(lookup, decide)]))[0]

    async def delete(self, lookup: Lookup, matches: Precondition) -> None:
        def decide(old: Item | None) -> Item:
            if old is None:
                raise not_found()
            check_precondition(matches, old.version)
            return items.tombstone(old.id, old.owner, 0, old.key)

        await self._submit([Step(lookup, decide)])

    async def _submit(self, steps: Sequence[Step]) -> Sequence[Step]:
        done = asyncio.get_running_loop().create_future()
        self._waiting.append((steps, done))
        if self._worker is None or self._worker.done():
            self._worker = self._supervisor.start("record writes", self._work())
        await done
        for step in steps:
            if step.refusal:
                raise step.refusal
        return steps

    async def _work(self) -> None:
        while self._waiting:
            group, size = [], 0
            while self._waiting and size < PAGE:
                steps, done = self._waiting.popleft()
                if not done.cancelled():
                    group.append((steps, done))
                    size += len(steps)
            await self._commit_group(group)

    async def _commit_group(self, group: list[tuple[Sequence[Step], asyncio.Future[None]]]) -> None:
        failure = None
        try:
            async with asyncio.timeout(self._timeout):
                await self._commit([step for steps, _ in group for step in steps if not step.done])
        except Exception as error:
            # The refusal concerns only one request, so we commit the rest of each separately.
            if isinstance(error, Refused) and len(group) > 1:
                for request in group:
                    await self._commit_group([request])
                return
            failure = error
        for steps, done in group:
            with contextlib.suppress(asyncio.InvalidStateError):  # The caller may have timed out.
                if failure is None or all(step.done for step in steps):
                    done.set_result(None)
                elif isinstance(failure, Refused) and any(s.done and s.changed for s in steps):
                    done.set_exception(Unavailable(FILLED_MEANWHILE))
                else:
                    done.set_exception(failure)

    async def _commit(self, steps: list[Step]) -> None:
        while steps:
            storage = self.live.storage
            stored = await storage.find([step.lookup for step in steps])
            changes: dict[str, Item] = {}
            decided = []
            for step in steps:
                ref = step.lookup.ref
                if ref not in changes:  # Otherwise the step waits for the next round.
                    decided.append((ref, step))
                    if new := _decide(storage.definition, step, stored.get(ref)):
                        changes[ref] = new
            guards = {ref: version_of(stored.get(ref)) for ref in changes}
            unchanged = [item for ref, item in stored.items() if ref not in changes]
            conflicts = await storage.write([*changes.values(), *unchanged], guards)
            current = [copy_for_storage(storage.definition, i) for i in unchanged if i.fields]
            current += [item for ref, item in changes.items() if ref not in conflicts]
            for ref, step in decided:
                step.done = ref not in conflicts
            await self.live.write_to_follower(storage, current)
            steps = [step for step in steps if not step.done]


def _decide(definition: Definition, step: Step, stored: Item | None) -> Item | None:
    step.version, step.changed, step.refusal = version_of(stored), False, None
    try:
        new = step.decide(stored if stored and stored.state is not State.DELETED else None)
    except Refused as refusal:
        step.refusal = refusal
        return None
    if new is None:
        return None
    # Versions must rise even if the last writer's clock was ahead of ours.
    step.version, step.changed = max(now(), step.version + 1), True
    time = new.time if definition.timefield else time_of(step.version)
    return structs.replace(new, version=step.version, time=time)


def _id_of(definition: Definition, fields: Record, given: object) -> str:
    if definition.idfield and (given is None or fields.get(definition.idfield) is not None):
        return items.id_text(fields.get(definition.idfield), definition.idfield)
    return items.id_text(given)


def check_precondition(matches: Precondition, version: int) -> None:
    if not matches(version):
        raise Refused(f"If-Match is stale: the record is at version {version}", 412)
