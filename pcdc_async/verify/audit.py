"""A repairing pass that the daemon makes by itself, in small steps from which it can go on.

Unlike `verify` it reports no counts, and so need not wait to see whether a row that differs was
only on its way. It delivers that row again.
"""

import contextlib
import json
from collections.abc import Awaitable, Callable
from dataclasses import asdict, dataclass

from pcdc_async.delivery.calls import Delivery
from pcdc_async.delivery.sender import Sender
from pcdc_async.source.keys import Key, dump_key, load_key
from pcdc_async.state.versions import Versions
from pcdc_async.verify.copy import SURPLUS, Copy
from pcdc_async.verify.original import Original, Range, digest
from pcdc_async.verify.recorded import Recorded
from pcdc_async.verify.repairer import Repairer
from pcdc_async.verify.suspect_rows import SuspectRows
from pcdc_async.verify.suspects import OPEN, Suspect, Suspects
from pcdc_async.verify.walk import Walk

_ROWS_A_STEP = 4000
_TRIES = 3

Step = Callable[[], Awaitable[None]]


@dataclass(slots=True)
class Progress:
    """This is stored between steps."""

    signature: int | None = None
    """Of the key that `after` belongs to."""
    after: str | None = None
    repaired: int = 0
    unrepaired: int = 0
    kept: int = 0
    """Rows that only the copy has, and that we may not delete."""

    @classmethod
    def load(cls, text: str | None) -> "Progress":
        return cls(**json.loads(text or "{}"))

    def dump(self) -> str:
        return json.dumps(asdict(self))


@dataclass(kw_only=True, eq=False)
class Audit:
    original: Original
    copy: Copy
    recorded: Recorded | None
    delivery: Delivery
    sender: Sender
    versions: Versions
    is_shared: Callable[[], bool]
    """Whether another capture of the config writes the same copy."""
    turn: Callable[[], contextlib.AbstractAsyncContextManager[None]]
    progress: Progress

    async def run(self, surplus_after: int | None, may_delete: bool, step: Step) -> None:
        """The first two are those of a Notice. `step` is awaited between steps."""
        original, walk = self.original, Walk(self.original, self.copy)
        await original.refuse_null_keys()
        original.encoded_columns = await self.copy.encoded_columns(original.scope())
        self._is_alone = not (self.is_shared() or await self.copy.other_writers(original.scope()))
        self._surplus_after, self._may_delete = surplus_after, may_delete and self._is_alone
        self._step = step
        if await walk.has_checksums():
            async for keys, equal_rows in walk.ranges(self._start()):
                if equal_rows is None:
                    await self._remove_surplus(keys)  # first, since that may free a unique value
                    await self._repair_rows(keys)
                await self._pass(keys)
        else:
            if original.table.is_read_whole:
                await self._repair_rows(Range())
            else:
                async for keys in walk.parts(Range(self._start()), _ROWS_A_STEP):
                    await self._repair_rows(keys)
                    await self._pass(keys)
            await self._remove_surplus(Range())
        await original.schema.refresh_if_altered()
        original.require_same_columns()

    def _start(self) -> Key | None:
        progress, signature = self.progress, self.original.table.key_order.signature
        if progress.signature != signature:
            progress.signature, progress.after = signature, None
        return load_key(progress.after) if progress.after else None

    async def _pass(self, keys: Range) -> None:
        if keys.through:
            self.progress.after = dump_key(keys.through)
            await self._step()

    async def _repair_rows(self, keys: Range) -> None:
        """Those that the source has. One that `where` skips is left to `_remove_surplus`."""
        with contextlib.closing(Suspects()) as suspects:
            async for entries in self.original.entries(keys):
                wanted = {id: (entry.delivered_key, entry.row) for id, entry in entries.items()}
                found = await self.copy.differences(self.original.scope(), wanted)
                suspects.put(
                    Suspect(id, entries[id].delivered_key, entries[id].key)
                    for id, kind in found.items()
                    if kind != SURPLUS or (entries[id].is_deleted and self._is_alone)
                )
            await self._repair(suspects, may_remove=False)

    async def _remove_surplus(self, keys: Range) -> None:
        if (after := self._surplus_after) is None:
            return
        original, may_delete = self.original, self._may_delete
        with contextlib.closing(Suspects()) as suspects:
            async for held in self.copy.keys(original.scope(keys)):
                if after and held:
                    newer = await self.copy.written_after(original.scope(), [*held.values()], after)
                    may_delete &= newer is not None
                    held = held if newer is None else {id: held[id] for id in newer}
                suspects.put(Suspect(id, key, original.source_key(key)) for id, key in held.items())
            await self._clear_wanted(suspects)
            if may_delete:
                await self._repair(suspects, may_remove=True)
            else:
                self.progress.kept += suspects.counts()[OPEN]

    async def _clear_wanted(self, suspects: Suspects) -> None:
        rows = SuspectRows(self.original, suspects, self.recorded)
        await rows.find_hashed_keys()
        async for some in rows.looked_up():
            suspects.clear(id for id, (_, row) in some.wanted.items() if row is not None)
            await self._step()

    async def _repair(self, suspects: Suspects, may_remove: bool) -> None:
        """A row that keeps changing may never read back equal, and its capture delivers it."""
        if not (found := suspects.counts()[OPEN]):
            return
        rows = SuspectRows(self.original, suspects, self.recorded)
        repairer = Repairer(
            self.original, self.copy, suspects, rows, self.delivery, self.sender, self.versions
        )
        for _ in range(_TRIES):
            async with self.turn():
                await repairer.repair([OPEN], self._is_alone, lambda _: None, may_remove)
            async for some in rows.looked_up():
                for suspect in some.suspects:
                    suspect.digests.add(digest(some.wanted[suspect.id][1] or {}))
                suspects.put(some.suspects)
                suspects.clear(s.id for s in some.suspects if len(s.digests) > 1)
            if not suspects.counts():
                break
            await self._step()
        self.progress.unrepaired += suspects.counts()[OPEN]
        self.progress.repaired += found - suspects.counts()[OPEN]
