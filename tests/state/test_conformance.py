"""Each operation of the store does the same on the source, on another server and in a file."""

import asyncio
from dataclasses import replace
from datetime import datetime, timedelta

import pytest

from pcdc_async.config import Settings
from pcdc_async.service.connecting import connect
from pcdc_async.service.node import Node
from pcdc_async.service.startup import Mode, start
from pcdc_async.source.changes import Changes
from pcdc_async.source.keyset import Position
from pcdc_async.source.ranges import KeyBounds
from pcdc_async.source.stamps import BEGINNING, Span
from pcdc_async.state.controls import Control
from pcdc_async.state.inventory import Inventory
from pcdc_async.state.lease import LeaseLost
from pcdc_async.state.ledger import Due, Lane
from pcdc_async.state.notes import Kind
from pcdc_async.state.packing import ABSENT, UNKNOWN, Entries, Packer
from pcdc_async.state.partitions import LIVE, GiveUp
from pcdc_async.state.range_lease import Finish, Outcome, Piece, RangeLease, key_signature
from pcdc_async.toolkit import load_settings
from tests.state.conftest import ELSEWHERE
from tests.support.waiting import eventually

NAME = "It's a;\\ `Näme` @now {x} ^"
AWKWARD = 'it\'s; a \\ "text"\nDELETE \0 😀 @now UTC_TIMESTAMP(6)'
SECOND = timedelta(seconds=1)


class Process:
    """One node with its one capture, set up as a run does it."""

    def __init__(self, node, capture, worker_id):
        self.node, self.store, self.state = node, capture.store, node.state
        self.settings, self.table = capture.settings, capture.source.schema.table
        self.progress, self.ledger = self.store.progress, self.store.ledger
        self.leases = self.store.leases(worker_id)
        self.packer = Packer(self.table.key, self.settings)

    async def cut(self, rows=10):
        """Append a partition, and return its id."""
        head = (await self.progress.heads())[LIVE]
        row = head.partition(Span(head.upper, head.upper + SECOND), rows)
        assert await self.progress.append([row], head)
        return await self.progress.last_id()

    async def offered(self, give_up=None):
        return [offer.id for offer in (await self.progress.pending(10, give_up)).offers]

    async def due(self, read_before=BEGINNING):
        due = Due(await self.state.now(), read_before, datetime.max)
        offers = (await self.ledger.due_ranges(due, 10)).offers
        return [offer for offer in offers if offer.lane is Lane.OLDEST]

    def on_range(self, offer):
        return RangeLease(self.leases, offer, self.table)

    async def compare(self, offer, hashes):
        """Store these as the range's record. Returns when it was claimed."""
        lease = self.on_range(offer)
        async with lease.claimed() as range:
            await lease.read_notes(1000)
            block = await self.store.versions.take(1)
            outcome = Outcome(
                entries=Entries(hashes),
                version=block.versions[0],
                doubted_version=block.doubted_version,
                row_count=len(hashes),
                fill=0.01,
                cost=0.25,
                problem=None,
                has_changed=True,
            )
            at = range.claimed_at
            await lease.store(
                outcome,
                Finish(
                    load_version=block.load_version, read_at=at, compared_at=at, is_settled=True
                ),
            )
        return at

    async def notes_of(self, range_id):
        notes = await self.store.notes.of_range(range_id, self.packer, 1000)
        return [(note.kind, note.entries.hashes) for note in notes]

    def deleting(self, *ids):
        keys = [(id,) for id in ids]
        return Changes(("id",), (), keys, (), hard_deletes=True, key=self.table.key)

    async def marks(self):
        return (await self.node.store.ledger_marks([NAME]))[0][NAME]


@pytest.fixture(params=["source", *ELSEWHERE])
def store(request, new_store):
    return new_store(request.param)


@pytest.fixture
async def processes(pcdc, orders, store):
    """`await processes(count, **keys)` gives nodes that share the store."""
    nodes = []

    async def open(count, **keys):
        pcdc.configure(top=store.top, name=NAME, **{"compare": True} | keys)
        opened = []
        for _ in range(count):
            nodes.append(node := Node(load_settings(Settings, pcdc.config)))
            await connect(node)
            (capture,) = await start(node, Mode.RUN, node.settings.capture, {})
            opened.append(Process(node, capture, await node.store.unique_number()))
        return opened

    yield open
    for node in nodes:
        node.close()


async def test_versions_and_worker_ids_are_never_given_twice(processes, store):
    both = await processes(2)
    began = (await both[0].state.now() - datetime(1970, 1, 1)) // timedelta(microseconds=1)
    blocks = await asyncio.gather(*(p.store.versions.take(100) for p in both * 10))
    versions = [version for block in blocks for version in block.versions]
    assert len(set(versions)) == 2000 and min(versions) > began - 100
    numbers = await asyncio.gather(*(p.node.store.unique_number() for p in both * 10))
    assert len(set(numbers)) == 20 and min(numbers) > 2

    # A version that no note covers puts the ledger in doubt, and is a floor for the next.
    store(f"UPDATE zzz_pcdc_captures SET version = {2**60}")
    block = await both[0].store.versions.take(2)
    assert (block.versions, block.doubted_version) == (range(2**60 + 1, 2**60 + 3), 2**60 + 1)


async def test_of_racing_appends_one_wins_and_its_head_reads_back_exactly(processes):
    first, second = await processes(2)
    head = (await first.progress.heads())[LIVE]
    head = replace(head, utc_offset=timedelta(hours=-5), keys=KeyBounds(7, (1,), (AWKWARD,)))
    row = head.partition(Span(head.upper, datetime(9999, 12, 31, 1, 2, 3, 456789)), 5)
    won = await asyncio.gather(*(p.progress.append([row], head) for p in (first, second)))
    assert sorted(won) == [False, True]
    assert await second.progress.heads() == {LIVE: replace(row.head, has_waiting=True)}
    assert (await second.progress.front(LIVE)).delivered_until == head.upper


async def test_a_lease_has_one_holder_and_the_next_goes_on_from_its_checkpoint(processes):
    first, second = await processes(2)
    id = await first.cut()
    position = Position(7, (datetime(2025, 1, 2, 3, 4, 5, 6), 2**64 - 1))
    assert await second.offered() == [id]
    async with (lease := first.leases.on(id)).claimed() as partition:
        assert (partition.processed, partition.stored_position) == (0, None)
        async with second.leases.on(id).claimed() as taken:
            assert taken is None and await second.offered() == []
        await lease.checkpoint(position, 4, is_last=False)
        assert (await second.store.reports.next_to_deliver(LIVE)).is_held
    async with (lease := second.leases.on(id)).claimed() as partition:
        assert (partition.processed, partition.stored_position) == (4, position)
        await lease.checkpoint(position, 10, is_last=True)
    assert not (await first.progress.pending(10, None)).any_unfinished
    assert await first.progress.newest_complete() == id


async def test_a_lease_that_has_run_out_is_taken_over(processes, store):
    first, second = await processes(2)
    id = await first.cut()
    async with (lost := first.leases.on(id)).claimed():
        store(f"UPDATE {first.progress.name} SET lock_expire_time = %s", store.now() - SECOND)
        async with (lease := second.leases.on(id)).claimed() as partition:
            assert partition
            with pytest.raises(LeaseLost):
                await lost.checkpoint(None, 99, is_last=True)
            await lease.checkpoint(None, 1, is_last=False)
    assert [each.partition.processed for each in await first.store.reports.unfinished(LIVE, 9)] == [
        1
    ]


async def test_a_failed_partition_waits_and_is_reported(processes):
    (process,) = await processes(1, retry_delay=1000)
    since, failing, waiting = await process.state.now(), await process.cut(), await process.cut()
    async with (lease := process.leases.on(failing)).claimed():
        await lease.fail(AWKWARD)
    assert await process.offered() == [waiting]
    report, _ = await process.store.reports.partitions()
    assert (report.id, report.failures, report.error) == (failing, 1, AWKWARD)
    assert 700 < report.seconds_left <= 1000
    summary = await process.store.reports.summary()
    assert (summary.pending, summary.failing, summary.expected_rows) == (2, 1, 20)
    assert 0 <= summary.idle_seconds <= summary.running_seconds < 300
    (backlog,) = await process.store.reports.loads()
    assert (backlog.unfinished, backlog.done, backlog.expected) == (2, 0, 20)

    await process.progress.retry_now()
    assert await process.offered() == [waiting, failing]
    assert await process.offered(GiveUp(since, 1)) == [waiting]


async def test_under_ordered_one_node_works_at_a_time(processes):
    first, second = await processes(2, ordered=True)
    older, newer = await first.cut(), await first.cut()
    assert await second.offered() == [older]
    async with first.leases.on(older).claimed(), second.leases.on(newer).claimed() as partition:
        assert partition is None and await second.offered() == []


async def test_finished_partitions_are_reported_and_then_pruned(processes, store):
    (process,) = await processes(1, prune_after=0)
    since, ids = await process.state.now(), [await process.cut() for _ in range(3)]
    overview, reports = process.node.store.overview, {NAME: process.store.reports}
    assert await overview.settled(reports, {}) == {}
    for id in ids:
        async with (lease := process.leases.on(id)).claimed():
            await lease.checkpoint(None, 7, is_last=True)
    head, settled = (await process.progress.heads())[LIVE], await overview.settled(reports, {})
    assert settled[NAME].heads == {LIVE: (head.upper, head.stamp_type)}
    assert [(each.id, each.rows) for each in settled[NAME].finished] == [(id, 7) for id in ids]
    assert since <= settled[NAME].written_at <= await process.state.now()
    assert await process.store.reports.totals(since) == (21, 21)

    await process.progress.prune()
    assert store(f"SELECT id FROM {process.progress.name}") == [(ids[-1],)]


async def test_a_range_is_due_until_it_is_stored(processes):
    first, second = await processes(2)
    (offer,) = await first.due()
    assert offer.is_load and await first.ledger.is_loading(skips_old_rows=False)
    async with (lease := first.on_range(offer)).claimed():
        await lease.note([(1,)], 5)
        async with second.on_range(offer).claimed() as taken:
            assert taken is None and await second.due() == []
    assert await second.notes_of(offer.id) == [(Kind.UNCONFIRMED, {(1,): UNKNOWN})]

    at = await second.compare(offer, hashes := {(1,): 2**64 - 1, (2,): 22})
    assert await first.notes_of(offer.id) == [(Kind.RECORD, hashes)]
    assert await first.due() == [] and not await first.ledger.is_loading(skips_old_rows=False)
    (again,) = await first.due(read_before=at + SECOND)
    assert (again.read_at, again.cost, again.fill, again.is_load) == (at, 0.25, 0.01, False)
    assert (await first.store.ledger_lookup.range_state(offer.id)).compared_at == at
    assert (await first.store.ledger_lookup.oldest_ranges()).compared_at == at

    overview = first.node.store.overview
    report = (await overview.ledgers([NAME], overview.new_budget(1, 10)))[NAME]
    assert (report.ranges, report.is_all_compared, report.pending) == (1, True, 0)
    assert report.mean_cost == 0.25 and 0 < report.oldest_seconds < 300

    await first.ledger.load_again(unless_started=True)
    assert await second.due() == []
    await first.ledger.load_again()
    assert [offer.is_load for offer in await second.due()] == [True]
    assert await first.ledger.cancel_replay() and await second.due() == []


async def test_a_range_whose_claim_is_lost_stores_nothing(processes, store):
    (process,) = await processes(1)
    (offer,) = await process.due()
    async with (lease := process.on_range(offer)).claimed():
        store("UPDATE zzz_pcdc_ranges SET claim = 1")
        with pytest.raises(LeaseLost):
            await lease.note([(1,)], 5)
        with pytest.raises(LeaseLost):
            await lease.split([Piece(KeyBounds(0), 0, 0, Entries({(1,): 11}))])
    assert store("SELECT id FROM zzz_pcdc_ranges") == [(offer.id,)]
    assert store("SELECT * FROM zzz_pcdc_entries") == []


async def test_ranges_split_and_merge_with_their_records(processes):
    (process,) = await processes(1)
    low, high = {(1,): 11}, {(9,): 99}
    signature = key_signature(process.table, process.settings)
    async with (lease := process.on_range((await process.due())[0])).claimed():
        await lease.split(
            [
                Piece(KeyBounds(0, None, (5,)), 1, 0.01, Entries(low)),
                Piece(KeyBounds(0, (5,), None), 1, 0.01, Entries(high)),
            ]
        )
    ids, ends = await process.ledger.bounds(process.packer, signature)
    assert ends == [(5,)]
    assert [await process.notes_of(id) for id in ids] == [[(Kind.RECORD, h)] for h in (low, high)]

    for offer in await process.due():
        await process.compare(offer, low if offer.id == ids[0] else high)
    assert await process.ledger.merge_with_neighbour(ids[1], end_fill=1, cost=1) == ids[0]
    assert await process.ledger.bounds(process.packer, signature) == (ids[:1], [])
    merged = [hashes for _, hashes in await process.notes_of(ids[0])]
    assert merged == [low, high]

    await process.ledger.follow_key(signature + 1)
    notes = process.store.notes
    loose = await notes.loose(process.packer, await notes.last_loose(False), 10, False)
    assert [(note.kind, note.entries.hashes) for note in loose] == [
        (Kind.UNCONFIRMED, hashes) for hashes in (low, high)
    ]


async def test_a_note_is_confirmed_only_after_its_delivery_and_is_filed_once(processes):
    first, second = await processes(2)
    (offer,) = await first.due()
    await first.compare(offer, {})
    async with first.store.notes.around(first.deleting(1), version=5):
        assert await second.store.notes.last_loose(with_open=False) is None
        assert await second.store.notes.last_loose(with_open=True)
    with pytest.raises(ConnectionError):
        async with first.store.notes.around(first.deleting(2), version=6):
            raise ConnectionError
    marks = await second.marks()
    assert (marks.has_loose_notes, marks.has_unsettled_ranges) == (True, False)

    last = await second.store.notes.last_loose(with_open=False)
    loose = await second.store.notes.loose(second.packer, last, 10, with_open=False)
    parts = [(offer.id, note) for note in loose]
    filing = (p.store.notes.file(p.packer, loose, parts) for p in (first, second))
    assert sorted(await asyncio.gather(*filing)) == [False, True]
    assert await first.notes_of(offer.id) == [
        (Kind.CONFIRMED, {(1,): ABSENT}),
        (Kind.UNCONFIRMED, {(2,): ABSENT}),
    ]
    marks = await second.marks()
    assert (marks.has_loose_notes, marks.has_unsettled_ranges) == (False, True)


async def test_controls_reach_other_nodes(processes):
    first, second = await processes(2)
    ours, theirs = first.node.store.controls, second.node.store.controls
    await ours.set_mode([NAME, "b"], "paused", restart=True)
    await ours.set_mode(["B"], "removed")
    await ours.wake([NAME])
    await ours.note_problem(NAME, AWKWARD)
    assert await theirs.read() == {
        NAME: Control("paused", 1, 1, AWKWARD),
        "b": Control("paused", 1),
        "B": Control("removed"),
    }
    await ours.forget_removed(["b", "B"])
    assert (await theirs.read()).keys() == {NAME, "b"}
    await ours.set_names(NAME, [AWKWARD])
    assert await theirs.names(NAME) == {AWKWARD}

    pattern = first.settings.model_copy(update={"name": "", "table": "", "tables": ["*"]})
    assert not await theirs.is_newer_than_its_pattern(pattern.for_table("new"))
    await ours.begin_pattern(pattern, ["öld"])
    await ours.begin_pattern(pattern, ["öld", "new"])
    newer = [await theirs.is_newer_than_its_pattern(pattern.for_table(t)) for t in ("öld", "new")]
    assert newer == [False, True]


async def test_a_dead_letter_that_failed_again_is_not_removed(processes):
    (process,) = await processes(1)
    letters = process.store.dead_letters
    for key in (1,), (AWKWARD, b"\0\xff"):
        await letters.add(key, "first")
    listed = [letter async for letter in letters.each()]
    assert {letter.key for letter in listed} == {(1,), (AWKWARD, b"\0\xff")}
    assert (await process.node.store.overview.registrations([NAME]))[NAME].dead_letters == 2
    await letters.add((1,), AWKWARD)
    for letter in listed:
        await letters.remove(letter)
    assert [(letter.key, letter.error) async for letter in letters.each()] == [((1,), AWKWARD)]


async def test_processes_see_what_the_others_run_until_they_end(processes):
    first, second = (process.node for process in await processes(2))
    first.presence.configs |= {NAME: "one", "b": "same"}
    await first.presence.show()
    others = await second.presence.others()
    assert len(others) == 1 and not await first.presence.others()
    assert (await second.presence.running([NAME, "c"])).keys() == {NAME}
    assert (await second.presence.differing(others, {NAME: "two", "b": "same"})).keys() == {NAME}
    del first.presence.configs[NAME]
    await first.presence.show()
    assert (await second.presence.running([NAME, "b"])).keys() == {"b"}

    async def is_alone():
        return not await second.presence.others()

    first.close()
    await eventually(is_alone)


async def test_all_that_was_installed_is_found_and_removed(processes, store):
    (process,) = await processes(1)
    await process.store.dead_letters.add((1,), "error")
    inventory = await Inventory.read(process.node.store)
    assert [(n, each.progress) for n, each in inventory.captures.items()] == [
        (NAME, process.progress.name)
    ]
    await inventory.remove(inventory.captures[NAME])
    for table in "captures", "ranges", "ledgers", "dead_letters":
        assert store(f"SELECT * FROM zzz_pcdc_{table}") == []
    await inventory.remove_shared()
    assert store.tables() == set()
