"""The main job, and the keys that shape it."""

import asyncio
import hashlib
import hmac
import itertools
import json
import os
import pty
import subprocess
import termios

import pytest

from tests.support.daemon import BIN, ORDERS, read_lines
from tests.support.writing import converged, fill, inserting

pytestmark = pytest.mark.usefixtures("orders")

PROGRESS = "zzz_pcdc_progress_orders"


async def test_old_rows_inserts_and_updates_arrive(db, pcdc):
    fill(db, 3)
    pcdc.configure()
    daemon = await pcdc.start()
    await converged(pcdc)
    db("INSERT INTO orders (id) VALUES (4); UPDATE orders SET v = 7 WHERE id = 1")
    await converged(pcdc)

    assert await daemon.stop() == 0
    assert sorted(pcdc.ids()) == [1, 1, 2, 3, 4]
    first = pcdc.changes()[0]
    now = db.one("SELECT UNIX_TIMESTAMP(NOW(6)) * 1000000")
    assert now - 120_000_000 < first.pop("version") < now
    assert first == {
        "capture": "orders",
        "database": db.name,
        "table": "orders",
        "op": "upsert",
        "key": {"id": 1},
        "row": {"id": 1, "v": 0, "updated_at": "2025-01-01T00:00:01"},
    }
    assert all("event" in json.loads(line) for line in daemon.stderr.splitlines())


async def test_once_delivers_what_is_committed_and_then_nothing_twice(db, pcdc):
    db("ALTER TABLE orders MODIFY updated_at DATETIME NOT NULL DEFAULT NOW() ON UPDATE NOW()")
    pcdc.configure(clock_skew=1, top={"poll_interval": 60})
    for count in 1, 2:
        db("INSERT INTO orders () VALUES ()")
        await pcdc.run("--once")
        assert pcdc.ids() == list(range(1, count + 1))
    await pcdc.run("run", "--once")
    assert pcdc.ids() == [1, 2]


async def test_a_backlog_is_cut_by_rows_and_worked_in_parallel(db, pcdc, script):
    fill(db, 1000, stamp="'2015-01-01' + INTERVAL n * 3 DAY")
    pcdc.configure(batch_size=50, partition_rows=200, **script.keys(sleep=0.1))
    await pcdc.run("--once")

    assert sorted(script.ids()) == list(range(1, 1001))
    assert db(f"SELECT processed_qty FROM {PROGRESS} WHERE processed_qty") == [(200,)] * 5
    calls = script.events("done")
    assert max(sum(c.began <= d.began < c.at for c in calls) for d in calls) in (2, 3, 4)


async def test_a_calm_run_repeats_nothing_and_a_quiet_table_adds_no_partition(db, pcdc):
    db(ORDERS.replace("orders", "quiet"))
    pcdc.configure({}, {"table": "quiet"}, clock_skew=0.3, look_ahead=5)
    await pcdc.start()
    with inserting(db):
        await pcdc.until(lambda: len(pcdc.ids()) > 250)
    await converged(pcdc)
    assert len(pcdc.ids()) == len(set(pcdc.ids()))
    assert db.one("SELECT COUNT(*) FROM zzz_pcdc_progress_quiet") == 1


async def test_a_killed_load_resumes_from_its_checkpoint(db, pcdc, script):
    fill(db, 100)
    script.set("hang")
    pcdc.configure(batch_size=10, lease=1, **script.keys(hang_from_id=41))
    daemon = await pcdc.start()
    await pcdc.until(lambda: len(script.events("call")) == 5)
    daemon.kill()
    script.clear("hang")
    await pcdc.run("--once")
    assert script.ids() == list(range(1, 101))


async def test_start(db, pcdc):
    fill(db, 3, stamp="'2025-01-01' + INTERVAL n DAY")
    db(ORDERS.replace("orders", "empty_one"))
    captures = [
        {"name": "now", "start": "now"},
        {"name": "day", "start": "2025-01-03"},
        {"name": "zoned", "start": "2025-01-04T08:00+08:00", "timezone": "UTC"},
        {"name": "empty", "start": "now", "table": "empty_one"},
    ]
    pcdc.configure(*captures)
    await pcdc.run("--once")
    db("INSERT INTO orders (id) VALUES (4); INSERT INTO empty_one (id) VALUES (9)")
    pcdc.configure(*(capture | {"start": "now"} for capture in captures))  # first run only
    await pcdc.run("--once")
    assert sorted((c["capture"], c["key"]["id"]) for c in pcdc.changes()) == [
        *[("day", 2), ("day", 3), ("day", 4), ("empty", 9)],
        *[("now", 4), ("zoned", 3), ("zoned", 4)],
    ]


async def test_where_columns_and_hashes(db, pcdc, account):
    db("ALTER TABLE orders ADD email VARCHAR(40), ADD secret TEXT")
    fill(db, 30)
    db("UPDATE orders SET email = IF(id = 20, NULL, 'a%@b'), secret = 'x', updated_at = updated_at")
    db(f"CREATE DATABASE {db.name}_state")
    login = account(
        f"SELECT (id, v, email, updated_at) ON {db.name}.orders",
        f"ALL ON {db.name}_state.*",
        "PROCESS ON *.*",
    )
    pcdc.configure(
        {"name": "few", "where": "id % 10 = 0 -- every tenth", "columns": ["V"]},
        {
            "name": "hidden",
            "where": "id IN (10, 20) AND (email LIKE 'a%' OR email IS NULL)",
            "exclude_columns": ["secret", "updated_at"],
            "hash_columns": ["email"],
            "hash_key": "pepper",
        },
        batch_size=4,
        mysql=login | {"state_database": f"{db.name}_state"},
    )
    await pcdc.run("--once")
    digest = hmac.new(b"pepper", b"a%@b", hashlib.sha256).hexdigest()
    rows = {n: [c["row"] for c in pcdc.changes() if c["capture"] == n] for n in ("few", "hidden")}
    assert rows == {
        "few": [{"id": id, "v": 0} for id in (10, 20, 30)],
        "hidden": [{"id": 10, "v": 0, "email": digest}, {"id": 20, "v": 0, "email": None}],
    }
    assert db("SHOW TABLES") == [("orders",)]


async def test_throttle_coalesces_a_busy_table(db, pcdc):
    pcdc.configure(throttle=0.7)
    await pcdc.start()
    with inserting(db):
        await pcdc.until(lambda: db.one(f"SELECT COUNT(*) FROM {PROGRESS}") > 3)
    times = [at for (at,) in db(f"SELECT sealed_at FROM {PROGRESS} WHERE seq > 0 ORDER BY seq")]
    assert all((b - a).total_seconds() >= 0.7 for a, b in itertools.pairwise(times))


async def test_max_rows_per_second_brakes_all_workers_together(db, pcdc, script):
    fill(db, 400)
    pcdc.configure(max_rows_per_second=200, partition_rows=100, **script.keys())
    await pcdc.run("--once")
    assert len(script.ids()) == 400
    assert script.events("done")[-1].at - script.events("start")[0].at > 1.5


async def test_a_slow_handler_keeps_up_on_larger_batches(db, pcdc, script):
    pcdc.configure(top={"workers": 1, "poll_interval": 0.1}, **script.keys(sleep=1))
    await pcdc.start()
    waiting = []
    with inserting(db):
        await pcdc.until(
            lambda: (
                waiting.append(db.one(f"SELECT SUM(NOT is_complete) FROM {PROGRESS}"))
                or len(script.batches()) >= 4
            )
        )
    assert max(waiting) <= 2


async def test_a_hung_or_failing_capture_starves_no_other(db, pcdc, script, tmp_path):
    fill(db, 200)
    script.set("hang")
    db(ORDERS.replace("orders", "locked"))
    pcdc.configure(
        {"name": "hung", "batch_size": 1} | script.keys(),
        {"name": "failing", "handler": "asyncio:sleep", "retry_delay": 0.01, "batch_size": 1},
        {"table": "locked"},
        {},
        top={"workers": 2},
    )
    await pcdc.start()
    db.another()("LOCK TABLES locked WRITE")
    await pcdc.until(lambda: len(script.events("call")) == 2)
    db("INSERT INTO orders () VALUES ()")
    await converged(pcdc)


async def test_pruning_keeps_the_newest_and_the_unfinished(db, pcdc, script):
    fill(db, 50)
    pcdc.configure(prune_after=0, partition_rows=10, **script.keys(poison="raise"))
    await pcdc.start()
    await pcdc.until(lambda: len(script.ids()) == 50)
    db("INSERT INTO orders (id, v) VALUES (51, -1)")
    await pcdc.until(lambda: script.events("on_error"))
    for id in 52, 53, 54:
        db("INSERT INTO orders (id) VALUES (%s)", id)
        await pcdc.until(lambda: id in script.ids())  # noqa: B023
    left = f"SELECT is_complete, error_counter FROM {PROGRESS} ORDER BY id"
    await pcdc.until(lambda: db(left) == [(0, 1), (1, 0)])
    assert len(script.ids()) == 53


async def test_many_idle_captures_share_their_questions_and_write_nothing(db, pcdc, account):
    tables = [f"t{n}" for n in range(30)]
    for table in tables:
        db(ORDERS.replace("orders", table))
    login, workers = account("ALL ON *.*"), 2
    pcdc.configure(*({"table": table} for table in tables), mysql=login, top={"workers": workers})
    await pcdc.start()

    def counts():
        return dict(
            db(
                "SELECT EVENT_NAME = 'statement/sql/select', SUM(COUNT_STAR) "
                "FROM performance_schema"
                ".events_statements_summary_by_user_by_event_name WHERE USER = %s AND EVENT_NAME "
                "REGEXP 'sql/(select|insert|update|delete|replace)' GROUP BY 1",
                login["user"],
            )
        )

    before = counts()
    await pcdc.until(lambda: counts()[1] > before[1] + 600)
    before = counts()
    await asyncio.sleep(1)  # at most 21 polls, at four statements each
    after = counts()
    assert after[0] == before[0]
    assert after[1] - before[1] < 150
    sessions = "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE USER = %s"
    # Checks that overlap at the start may each open a connection for pages, which then sits unused.
    assert db.one(sessions, login["user"]) <= 6 + workers + 1
    await pcdc.until(lambda: db.one(f"{sessions} AND TIME < 2", login["user"]) <= 6)
    db("INSERT INTO t17 () VALUES ()")
    await pcdc.until(lambda: [c["table"] for c in pcdc.changes()] == ["t17"])


async def test_a_terminal_gets_a_progress_bar_and_readable_logs(db, pcdc):
    fill(db, 500)
    pcdc.configure(batch_size=10)
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    command = [BIN / "pcdc-async", "run", "--once", "--config", pcdc.config]
    with subprocess.Popen(command, stderr=theirs) as process:
        os.close(theirs)
        screen = b""
        with pytest.raises(OSError, match="Input/output"):  # how a terminal ends
            while True:
                screen += os.read(ours, 4096)
    os.close(ours)
    assert process.returncode == 0
    assert b"100%" in screen and b"500/500" in screen
    assert b"ready" in screen and b'"event"' not in screen
    assert len(read_lines(pcdc.output)) == 500
