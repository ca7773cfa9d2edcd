"""Comparing one range with the ledger. The order of the steps is what makes the result exact."""

import asyncio
import contextlib
import time
from dataclasses import dataclass, replace

from pcdc_async.comparing.differences import AllNew, Differences
from pcdc_async.comparing.filing import Filer
from pcdc_async.comparing.found import Found
from pcdc_async.comparing.live import Coming, LiveTracks
from pcdc_async.comparing.record import Record
from pcdc_async.comparing.share import Bill
from pcdc_async.delivery.calls import HandlerFailed
from pcdc_async.delivery.sender import Sender
from pcdc_async.runtime.memory import Room
from pcdc_async.runtime.pacing import RateLimit
from pcdc_async.source.keys import kind_of
from pcdc_async.source.range_reader import RangeReader
from pcdc_async.source.source import Source
from pcdc_async.source.table import Table
from pcdc_async.state.range_lease import Finish, LedgerRange, Outcome, RangeLease
from pcdc_async.state.versions import Block, Versions

_SPARE_VERSIONS = 16
_LEAST_ENTRIES = 50_000


class KeyChanged(Exception):
    """The table has another key now, so the range's bounds mean nothing."""


@dataclass(frozen=True, kw_only=True)
class Comparer:
    source: Source
    reader: RangeReader
    live: LiveTracks | None
    """None under `--once`, which leaves nothing for later."""
    filer: Filer
    versions: Versions
    sender: Sender
    rate_limit: RateLimit
    load_reads: asyncio.Semaphore
    """Only some of a load's workers read at once. Otherwise they fall into step: all wait for
    the server together, and it then idles while they all deliver."""
    stopping: asyncio.Event

    async def compare(
        self, lease: RangeLease, range: LedgerRange, bill: Bill, room: Room, any_size: bool = False
    ) -> float:
        """Deliver the range's differences and store it. Returns its fill."""
        coming = await self.live.coming() if self.live else Coming()
        await self.filer.file()
        # Notes, then versions, then rows: what we send then outranks all that we have learnt of.
        notes = await lease.read_notes(max(3 * self.reader.most_rows, _LEAST_ENTRIES))
        most = sum(len(note.entries) for note in notes) + self.reader.most_rows
        block = await self.versions.take(most // self.rate_limit.page_rows + _SPARE_VERSIONS)
        last_fill = None if any_size else range.fill or 0
        is_load = range.load_version < block.load_version
        async with self.load_reads if is_load else contextlib.nullcontext():
            reply = await self.reader.read(range.bounds, last_fill, room)
        found = Found(reply)
        fill = self.reader.fill(reply, found.keys)
        self.reader.require_room(reply, fill, last_fill)
        bill.add(reply.seconds)
        if not lease.fits(reply.selection.table):
            raise KeyChanged

        is_doubted = range.doubted_version < block.doubted_version
        record = Record.of(notes, range.version, block.doubted_version if is_doubted else 0)
        await self._look_up_missing(lease, record, found, bill)
        differences = _to_send(range, block, record, found, coming)
        if differences:
            bill.add_differences()
        problem = await self._key_problem(range, found, bool(differences.changed), bill)

        finish = None
        failure: HandlerFailed | None = None
        try:
            if await self._send(lease, range, block, differences):
                finish = Finish(
                    load_version=block.load_version,
                    read_at=range.claimed_at,
                    compared_at=(
                        range.compared_at if problem else record.delivered_before(range.claimed_at)
                    ),
                    is_settled=not record.waits,
                )
        except HandlerFailed as error:
            failure = error  # the batches before it are stored, and need not come again
        outcome = Outcome(
            entries=differences.new_record(),
            version=record.version,
            doubted_version=block.doubted_version,
            row_count=len(reply.rows),
            fill=fill,
            cost=bill.seconds - bill.for_splitting,
            problem=problem,
            has_changed=bool(differences) and not is_load,
        )
        await lease.store(outcome, finish)
        if failure:
            raise failure
        return fill

    async def _look_up_missing(
        self, lease: RangeLease, record: Record, found: Found, bill: Bill
    ) -> None:
        """Ask for each key before calling it deleted. We sort keys into ranges ourselves, and if
        we differed from the server in that, a row that exists would be deleted for good.

        The server also gives the rows whose keys equal these only in their collation. They are sent
        again, since in a destination the deleted row may have taken their place."""
        table = found.selection.table
        if (
            record.is_empty
            or record.hashes.keys() <= found.hashes.keys()
            or (table.is_read_whole and not _may_tie(table))
        ):
            return
        hashes = found.hashes
        keys = [key for key in record.hashes if key not in hashes and key not in found.bad_keys]
        while keys:
            reply = await self.source.keys.rows(keys, timed=True)
            bill.add(reply.seconds)
            if not lease.fits(reply.selection.table):
                raise KeyChanged
            record.forget(key for key in reply.selection.keys(reply.rows) if key in found.hashes)
            found.add_rows_of(set(keys[: reply.limit]), reply)
            keys = keys[reply.limit :]

    async def _key_problem(
        self, range: LedgerRange, found: Found, has_new_rows: bool, bill: Bill
    ) -> str | None:
        table, remedy = found.selection.table, "set key_columns to columns that tell rows apart"
        if count := found.bad_keys.total():
            rows = "1 row is" if count == 1 else f"{count:,} rows are"
            return f"{rows} not delivered, for a NULL key or the key of another row: {remedy}"
        if _may_tie(table) and (has_new_rows or range.problem):
            began = time.monotonic()
            has_ties = await self.reader.has_equal_keys(range.bounds)
            bill.add(time.monotonic() - began)
            if has_ties:
                return (
                    "two keys are equal in their collation, as `Bob` and `bob` may be. Both rows "
                    f"are delivered, but a destination may keep only one: {remedy}"
                )
        return None

    async def _send(
        self, lease: RangeLease, range: LedgerRange, block: Block, differences: Differences
    ) -> bool:
        """Returns False if the process is stopping."""
        last = block.versions[-1]
        await lease.note(differences.keys_to_note(), last)
        versions, failures = iter(block.versions), range.failures
        # A load that skips the old rows sends only those that have changed since the start.
        is_load = range.load_version < block.load_version and not block.skips_old_rows
        for changes in differences.batches(self.rate_limit.page_rows):
            await self.rate_limit.reserve(len(changes.keys))
            if self.stopping.is_set():
                return False
            await lease.confirm()
            version = next(versions, last)
            differences.sending(changes, version)
            await self.sender.deliver_noted(replace(changes, is_load=is_load), version, failures)
            differences.acknowledged()
            failures = 0
            await lease.advance()
        return True


def _may_tie(table: Table) -> bool:
    """Whether two rows can have keys that differ, and yet are equal in their collation."""
    is_unique = table.is_key_unique or table.is_keyless
    return not is_unique and any(kind_of(column) == "text" for column in table.key)


def _to_send(
    range: LedgerRange, block: Block, record: Record, found: Found, coming: Coming
) -> Differences:
    """Differences that the live track is about to deliver are left waiting."""
    gone, changed = ([], found.keys) if record.is_empty else record.differences(found.hashes)
    live = found.keys_stamped(coming.has_stamp) if changed and coming.stamps else set()
    if block.skips_old_rows and range.load_version < block.load_version:
        record.adopt(found.hashes, but=live)
        gone, changed = record.differences(found.hashes)
    if record.is_empty and changed and found.is_as_read and not live:
        return AllNew(record, found)
    gone = [key for key in gone if key not in found.bad_keys]
    waiting = {k for k in changed if k in live and not record.has_waited(k, coming.rows_passed)}
    if coming.deletes_passed:
        waiting |= {key for key in gone if not record.has_waited(key, coming.deletes_passed)}
    record.leave_waiting(waiting, coming.now(), range.read_at)
    gone, changed = ([key for key in keys if key not in waiting] for keys in (gone, changed))
    return Differences(record, found, gone, changed)
