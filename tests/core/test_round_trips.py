"""What a live change costs in round trips and commits, and packets that several callers share."""

import asyncio
import contextlib
import re
from dataclasses import replace
from datetime import timedelta
from functools import partial

import pytest

from pcdc_async.config import SourceSettings
from pcdc_async.mysql import pool
from pcdc_async.mysql.failures import Code, DatabaseError, ReplyTooLarge
from pcdc_async.mysql.text import quote
from pcdc_async.server.clock import Clock, with_glance
from pcdc_async.server.database import Database
from tests.support.proxy import Proxy
from tests.support.waiting import eventually
from tests.support.writing import fill

pytestmark = pytest.mark.usefixtures("orders")

STEPS = {
    "head": "SELECT track, seq.*UTC_TIMESTAMP",
    "snapshot": "CONCAT_WS.*idx_cdc.*IS NULL",
    "barrier": "metadata_locks.*UTC_TIMESTAMP",
    "cut": "INSERT INTO.*SET worker_id.*SET version.*COMMIT",
    "page": "`v`.*idx_cdc",
    "checkpoint": "SET progress_datetime",
}


def packets(proxy):
    """The queries that have passed it. None is long enough to be split."""
    at, sent = 0, bytes(proxy.sent)
    while at < len(sent):
        end = at + 4 + int.from_bytes(sent[at : at + 3], "little")
        yield sent[at + 5 : end].decode(errors="replace")
        at = end


@pytest.fixture
async def proxy(db):
    async with Proxy(db.server.port) as proxy:
        yield proxy


@pytest.fixture
async def database(db, proxy):
    """It has two connections for pages."""
    settings = SourceSettings(url=db.url, port=proxy.port)
    with contextlib.closing(Database(settings, workers=1)) as database:
        yield database


@contextlib.asynccontextmanager
async def all_busy(db, database, purpose, connections):
    """Meanwhile each small request for that purpose has to wait. One connection then comes free."""
    locks = [f"{db.name}_{number}" for number in range(connections)]
    holder = db.another()
    for lock in locks:
        holder("DO GET_LOCK(%s, 0)", lock)
    waits = [f"DO GET_LOCK('{lock}', 60), RELEASE_ALL_LOCKS()" for lock in locks]
    waiting = [asyncio.create_task(database.run(purpose, sql)) for sql in waits]
    await eventually(lambda: all(running(db, sql) for sql in waits))
    yield partial(holder, "DO RELEASE_LOCK(%s)", locks[0])
    holder("DO RELEASE_ALL_LOCKS()")
    await asyncio.gather(*waiting, return_exceptions=True)


def running(db, sql):
    return db("SELECT ID FROM information_schema.PROCESSLIST WHERE LOCATE(%s, INFO) = 1", sql)


async def queued(database, purpose, *statements, **keys):
    run = partial(database.run, purpose, is_small=True, **keys)
    tasks = [asyncio.create_task(run(sql)) for sql in statements]
    await asyncio.sleep(0)
    return tasks


async def test_a_change_takes_five_packets_once_noticed_and_two_commits(db, pcdc, proxy):
    pcdc.configure(mysql={"port": proxy.port}, look_ahead=False, clock_skew=0, start="now")
    await pcdc.start()
    done = "SELECT SUM(processed_qty) FROM zzz_pcdc_progress_orders WHERE is_complete"
    for id in range(1, 4):  # the first changes of a capture and of a process take more
        proxy.sent.clear()
        db("INSERT INTO orders (id) VALUES (%s)", id)
        await pcdc.until(lambda: db.one(done) == id)  # noqa: B023
    sent = list(packets(proxy))
    steps = [step for sql in sent for step in STEPS if re.search(STEPS[step], sql, re.S)]
    assert re.search("head snapshot (barrier )+cut .*page .*checkpoint", " ".join(steps))
    writes = [sql for sql in sent if re.search(r"(INSERT INTO|UPDATE) \S+(progress|captures)", sql)]
    assert len(writes) == 2


async def test_waiting_requests_share_a_packet_and_an_error_is_that_of_one(db, database, proxy):
    add = f"INSERT INTO {db.name}.orders (id) VALUES ({{}})".format
    async with all_busy(db, database, "state", 3) as free_one:
        first, failing, *later = await queued(
            database,
            "state",
            f"{add(1)}; SELECT 'a', 'b'",
            f"START TRANSACTION; {add(2)}; {add(1)}; COMMIT",
            *map(add, range(3, 40)),
        )
        proxy.sent.clear()
        free_one()
        await asyncio.wait([first, failing, *later])
    added, found = first.result()
    assert (added.matched, list(found.rows)) == (1, [("a", "b")])
    assert failing.exception().code == Code.DUPLICATE_KEY
    assert [task.result()[0].matched for task in later] == [1] * 37
    assert [id for (id,) in db("SELECT id FROM orders ORDER BY id")] == [1, *range(3, 40)]
    assert sum("INSERT" in sql for sql in packets(proxy)) == 3


@pytest.mark.parametrize("is_fast", [False, True])
async def test_a_large_or_failing_page_leaves_its_neighbours_whole(db, monkeypatch, is_fast):
    monkeypatch.setattr(pool, "FAST_INSTALLED", is_fast)
    sizes = "1", "no_such_column", "2", "2000000", "3", "9000000", "4"
    with contextlib.closing(Database(SourceSettings(url=db.url), workers=1)) as database:
        async with all_busy(db, database, "pages", 2) as free_one:
            asks = (f"SELECT REPEAT('x', {size})" for size in sizes)
            tasks = await queued(database, "pages", *asks, max_bytes=3_000_000)
            free_one()
            await asyncio.wait(tasks)
    found = [type(t.exception()) if t.exception() else len(t.result()[0].rows[0][0]) for t in tasks]
    assert found == [1, DatabaseError, 2, 2_000_000, 3, ReplyTooLarge, 4]


async def test_a_slow_read_fails_alone_and_then_shares_no_packet(db, proxy):
    settings = SourceSettings(url=db.url, port=proxy.port, query_timeout=1.5)
    db("CREATE TABLE other LIKE orders")
    slow, other = (quote(db.name, table) for table in ("orders", "other"))

    async def beside_others(database, sql):
        busy = [database.run("polls", "SELECT 0", table=other) for _ in range(2)]
        small = [("SELECT 1", other), (sql, slow), ("SELECT 2", other)]
        asks = (database.run("polls", sql, table=table, is_small=True) for sql, table in small)
        return (await asyncio.gather(*busy, *asks, return_exceptions=True))[2:]

    with contextlib.closing(Database(settings, workers=1)) as database:
        await database.run("polls", "SELECT 0", table=slow)
        before, failed, after = await beside_others(database, "DO SLEEP(5)")
        assert failed.timed_out and (before[0].rows, after[0].rows) == ([(1,)], [(2,)])
        proxy.sent.clear()
        await beside_others(database, "SELECT 'slow'")
    assert [sql.count("LIMIT 0") for sql in packets(proxy) if "'slow'" in sql] == [1]


async def test_a_partition_that_fails_after_a_hand_over_is_offered_without_a_poll(db, pcdc, script):
    fill(db, 1)
    keys = script.keys() | {"clock_skew": 0, "retry_delay": 1e-6, "look_ahead": False}
    pcdc.configure(keys, top={"poll_interval": 86400})
    await pcdc.run("--once")
    script.set("down")
    db("INSERT INTO orders (id) VALUES (2)")
    daemon = await pcdc.start()
    await daemon.logged("the partition has failed")
    script.clear("down")
    await pcdc.until(lambda: 2 in script.ids())


async def test_no_request_is_repeated_after_a_lost_connection(db, database):
    sleep, write = f"DO SLEEP(60), '{db.name}'", f"INSERT INTO {db.name}.orders () VALUES ()"
    async with all_busy(db, database, "state", 3) as free_one:
        tasks = await queued(database, "state", write, sleep, write)
        free_one()
        ((id,),) = await eventually(lambda: running(db, sleep))
        db(f"KILL {id}")
        await asyncio.wait(tasks)
    assert all(task.exception().transient for task in tasks if task.exception())
    assert tasks[1].exception()
    assert db.one("SELECT COUNT(*) FROM orders") == 1 + (not tasks[2].exception())


async def test_a_packet_ends_with_its_last_caller_and_a_withdrawn_request_never_runs(db, database):
    sleep, write = f"DO SLEEP(60), '{db.name}'", f"INSERT INTO {db.name}.orders () VALUES ()"
    async with all_busy(db, database, "state", 3) as free_one:
        withdrawn, *sent = await queued(database, "state", write, sleep, write)
        withdrawn.cancel()
        await asyncio.wait([withdrawn])
        free_one()
        await eventually(lambda: running(db, sleep))
        for task in sent:
            task.cancel()
        await asyncio.wait(sent)
        await eventually(lambda: not running(db, sleep))
    assert not db("SELECT 1 FROM orders")


async def test_a_glance_stands_for_a_reading_only_while_the_clock_runs_steadily(database, proxy):
    clock, run = Clock(database), partial(database.run, "polls")

    async def needs_a_reading(change):
        await clock.read()
        _, glance = await with_glance(database, run)
        proxy.sent.clear()
        await clock.confirm(change(glance))
        return bool(proxy.sent)

    # On a busy machine a glance may be too slow.
    assert not all([await needs_a_reading(lambda glance: glance) for _ in range(10)])
    for step in timedelta(seconds=-1), timedelta(seconds=1):
        assert await needs_a_reading(lambda glance: replace(glance, utc=glance.utc + step))  # noqa: B023
    assert await needs_a_reading(lambda glance: replace(glance, detours=glance.detours - 1))
    assert await needs_a_reading(lambda glance: replace(glance, asked=glance.asked - 1))
