"""The order in which workers get partitions, and the tasks that run beside them."""

import asyncio
from datetime import datetime, timedelta

import pydantic
import pytest

from pcdc_async.config import Settings
from pcdc_async.pipeline.offers import OfferQueue
from pcdc_async.runtime.pacing import SharedCall
from pcdc_async.runtime.tasks import in_background
from pcdc_async.source.ranges import KeyBounds
from pcdc_async.source.stamps import BEGINNING, Span
from pcdc_async.state.partitions import DELETES, FIRST_LOAD, LIVE, Head, Kind, Offer, Track

REPLAY = Track.of_replay(1)


def test_free_workers_take_loads_first_and_busy_ones_the_oldest_live_partition():
    queue = OfferQueue(8)
    queue.replace_all([Offer(1, LIVE)])
    queue.replace_all([Offer(9, LIVE), Offer(7, DELETES), Offer(5, FIRST_LOAD), Offer(3, REPLAY)])
    assert queue.take_live() == Offer(7, DELETES)
    assert [queue.get_nowait().id for _ in range(queue.qsize())] == [5, 3, 9]
    assert queue.take_live() is None


def test_a_full_queue_keeps_its_live_offers():
    queue = OfferQueue(2)
    queue.replace_all([Offer(1, LIVE), *(Offer(id, REPLAY) for id in (2, 3, 4))])
    assert queue.take_live() == Offer(1, LIVE)


async def test_a_partition_for_an_idle_worker_outlasts_new_offers():
    queue, now = OfferQueue(2), datetime(2025, 1, 1)
    head = Head(LIVE, 1, BEGINNING, "datetime(0)", now, timedelta(0))
    worker = asyncio.create_task(queue.get())
    await asyncio.sleep(0)
    cut = asyncio.create_task(
        queue.append(None, True, [head.partition(Span(BEGINNING, now))], head)
    )
    await asyncio.sleep(0)
    queue.replace_all([Offer(1, REPLAY), Offer(2, LIVE)])
    assert queue.take_live() == Offer(2, LIVE)
    (await worker).settle(True)
    assert await cut


def test_each_track_has_a_kind():
    assert [track.kind for track in (LIVE, DELETES, FIRST_LOAD, REPLAY)] == list(Kind)


def test_ranges_of_keys_follow_each_other_and_use_up_the_estimate():
    goal, zero = datetime(2025, 1, 1), timedelta(0)
    head = Head(FIRST_LOAD, 0, BEGINNING, "datetime(0)", goal, zero, goal, KeyBounds(1), 250)
    estimates = []
    for through in (100,), (200,), (300,):
        keys = KeyBounds(1, head.uncut.keys.after, through)
        partition, rest = head.key_partition(keys, 100)
        assert (partition.lower, partition.head.upper, partition.head.keys) == (
            BEGINNING,
            goal,
            keys,
        )
        assert rest.head.uncut.keys == KeyBounds(1, through)
        estimates.append((head := rest.head).uncut_rows)
    assert estimates == [150, 50, 50]
    (last,) = head.key_partition(head.uncut.keys, 3)
    assert (last.head.seq, last.head.uncut) == (7, None)


async def test_a_shared_call_never_gives_a_result_from_before_the_question():
    calls, may_answer = [], asyncio.Event()

    async def ask():
        calls.append(None)
        await may_answer.wait()
        return len(calls)

    shared = SharedCall(ask)
    first = asyncio.create_task(shared())
    while not calls:
        await asyncio.sleep(0)
    later = [asyncio.create_task(shared()) for _ in range(3)]
    await asyncio.sleep(0)
    may_answer.set()
    assert await asyncio.gather(first, *later) == [1, 2, 2, 2]


async def test_a_background_loop_that_fails_ends_the_body_with_its_error():
    async def fail():
        raise KeyError

    with pytest.raises(KeyError):
        async with in_background(asyncio.Event().wait(), fail()):
            await asyncio.Event().wait()
    assert len(asyncio.all_tasks()) == 1


def test_settings_are_frozen_and_a_handlers_default_makes_a_copy():
    capture = {"table": "orders", "handler": "jsonl"}
    settings = Settings(mysql={"url": "mysql://u@h/shop"}, capture=[capture])
    (given,) = settings.capture
    for section, key in (settings, "workers"), (settings.mysql, "port"), (given, "batch_size"):
        with pytest.raises(pydantic.ValidationError, match="frozen"):
            setattr(section, key, 1)
    sized = given.with_default_batch_size(7)
    assert (sized.batch_size, sized.partition_rows, given.batch_size) == (7, 70, 2000)
