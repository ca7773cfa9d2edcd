"""A replica that lags, stops, or would accept our writes."""

import json
import re
import urllib.request

import pytest

from pcdc_async.sandbox import free_port
from tests.comparing.consumer import ITEMS, equal
from tests.replicas.reading import (
    STARVED,
    UNSTAMPED,
    configure,
    loaded,
    reader,
    rows_by_stamp,
    status,
    status_once,
)
from tests.support.writing import converged, delivered_values, fill

pytestmark = [
    pytest.mark.slow,
    pytest.mark.parametrize("topology", ["8.4", "mariadb"], indirect=True),
]


@pytest.fixture
def db(primary):
    return primary


@pytest.fixture
def replica(topology):
    return topology.replicas[0]


def monitor_grant(db):
    is_mariadb = "MariaDB" in db.one("SELECT VERSION()")
    return "SLAVE MONITOR ON *.*" if is_mariadb else "REPLICATION CLIENT ON *.*"


def minutes_ago(db, minutes):
    """The next writes look as if the primary had made them so long ago, in the binary log too."""
    db(f"SET timestamp = DEFAULT; SET timestamp = UNIX_TIMESTAMP(NOW(6)) - {60 * minutes}")


async def test_stamps_give_the_speed_on_a_replica_that_is_minutes_behind(pcdc, db, replica):
    fill(db, 250)
    configure(pcdc, replica.port, reader(db), top=STARVED, clock_skew=0.2, look_ahead=False)
    await replica.applied()
    daemon = await pcdc.start()
    await converged(pcdc)
    await loaded(pcdc)

    for step, minutes in enumerate([40, 30, 10, 5], start=1):
        if step == 3:
            replica.stop()
        minutes_ago(db, minutes)
        db(f"UPDATE orders SET v = 1 WHERE id = {step}; INSERT INTO orders () VALUES ()")
        replica.start()
        await converged(pcdc)
        await pcdc.until(lambda step=step: rows_by_stamp(pcdc) == 2 * step)
    assert len(pcdc.changes()) == 250 + 8
    assert "old stamps" not in daemon.stderr


async def test_clock_skew_counts_from_the_newest_stamp_that_has_arrived(pcdc, db, replica):
    fill(db, 250)
    configure(pcdc, replica.port, reader(db), top=STARVED, clock_skew=600, look_ahead=False)
    await replica.applied()
    await pcdc.start()
    await loaded(pcdc)
    for minutes in 40, 45, 20:  # the second is a late commit, and the third seals both
        minutes_ago(db, minutes)
        db("INSERT INTO orders () VALUES ()")
        await replica.applied()
        await status(pcdc)  # the daemon polls meanwhile
    await pcdc.until(lambda: rows_by_stamp(pcdc) == 2)
    assert sorted(pcdc.ids()[250:]) == [251, 252]


async def test_a_delayed_replica_shows_changes_that_set_no_stamp(pcdc, db, replica):
    """The hint has the time at which the replica applied a write, so it moves for each one."""
    fill(db, 250)
    configure(pcdc, replica.port, reader(db))
    await replica.applied()
    await pcdc.start()
    await converged(pcdc)
    minutes_ago(db, 10)  # one time for all of these writes
    for value in 1, 2, 3:
        db(UNSTAMPED, value, 7)
        await converged(pcdc)
    hint = (
        "SET /*!80000 information_schema_stats_expiry = 0, */ @unused = 0;"
        "SELECT TIMESTAMPDIFF(MINUTE, UPDATE_TIME, NOW()) FROM information_schema.TABLES "
        "WHERE TABLE_SCHEMA = %s AND TABLE_NAME = 'orders'"
    )
    assert replica(hint, db.name)[0][0] < 5


async def test_tables_and_columns_arrive_late(pcdc, db, replica):
    fill(db, 5)
    login = reader(db, f"SELECT ON {db.name}.*")
    await replica.applied()
    replica.stop()
    db(f"{ITEMS}; INSERT INTO items VALUES (1, 1); ALTER TABLE orders ADD note INT DEFAULT 7")
    configure(pcdc, replica.port, login, table="items")
    assert "does not exist" in (await pcdc.run("check", code=78)).stderr

    configure(pcdc, replica.port, login, table=None, tables=["*"])
    await pcdc.start()
    await equal(pcdc, "orders")
    replica.start()
    await equal(pcdc, "items")
    await equal(pcdc, "orders", ("id", "note"))


async def test_status_says_how_fresh_the_replica_is(pcdc, db, replica):
    fill(db, 5)
    login = reader(db)
    configure(pcdc, replica.port, login, lease=2)
    await replica.applied()
    await pcdc.run("--once")
    for command in "check", "status":
        said = (await pcdc.run(command)).stdout
        assert "is read-only, like a replica" in said and monitor_grant(db) in said
        assert "its lag is not known, so freshness is relative to the replica" in said

    # The row is old, but that does not show that no daemon has looked since it came.
    minutes_ago(db, 10)
    db("INSERT INTO orders () VALUES (); SET timestamp = DEFAULT")
    await replica.applied()
    capture, _ = await status_once(pcdc, lambda capture, _: capture["idle_seconds"] > 3)
    assert capture["state"] == "behind" and "to reach this server" in capture["reasons"][0]

    db(f"GRANT {monitor_grant(db)} TO {login['user']}")
    await replica.applied()
    capture, _ = await status_once(pcdc, lambda _, source: source["lag_seconds"] == 0)
    assert capture["state"] == "stalled"

    port = free_port()
    configure(pcdc, replica.port, login, lease=2, top={"http": {"listen": f"127.0.0.1:{port}"}})
    await pcdc.start()
    await converged(pcdc)

    def get(path):
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/{path}") as reply:
            return reply.read().decode()

    replica.delay(3600)
    db("INSERT INTO orders () VALUES ()")
    capture, _ = await status_once(pcdc, lambda _, source: (source["lag_seconds"] or 0) > 3)
    assert capture["state"] == "behind" and "the replica lags by" in capture["reasons"][0]
    assert "it lags by" in (await pcdc.run("check")).stdout
    await pcdc.until(lambda: re.search(r"\npcdc_source_lag_seconds [1-9]", get("metrics")))
    assert 'pcdc_source_info{kind="replica",state="elsewhere"} 1' in get("metrics")

    # This is how a healthy replica on Azure looks: no receiver runs, and yet the lag is known.
    replica.stop("IO_THREAD")
    _, source = await status(pcdc)
    if "MariaDB" in db.one("SELECT VERSION()"):  # it gives no lag without its receiver
        assert (source["replication"], source["lag_seconds"]) == ("stopped", None)
    else:
        assert source["replication"] == "running" and source["lag_seconds"] > 3

    replica.stop()
    await pcdc.until(lambda: "\npcdc_source_replicating 0" in get("metrics"))
    assert "\npcdc_source_lag_seconds" not in get("metrics")
    page = json.loads(get("page.json"))
    assert (page["source"]["replication"], page["rows"][0]["state"]) == ("stopped", "behind")

    replica.delay(0)
    await converged(pcdc)
    replica.stop("IO_THREAD")
    await status_once(pcdc, lambda _, source: source["replication"] == "stopped")


async def test_the_performance_schema_shows_the_lag_too(pcdc, db, replica):
    if "MariaDB" in db.one("SELECT VERSION()"):
        login, expected = reader(db, "PROCESS ON *.*"), None  # it has no such tables
    else:
        login, expected = reader(db, "SELECT ON performance_schema.*"), "running"
    configure(pcdc, replica.port, login)
    await replica.applied()
    replica.delay(3600)
    db("INSERT INTO orders () VALUES ()")
    await status_once(pcdc, lambda _, source: source["replication"] == expected)
    if expected:
        await status_once(pcdc, lambda _, source: source["lag_seconds"] > 1)
    assert (await status(pcdc))[1]["kind"] == "replica"


async def test_nothing_is_written_to_a_replica_that_would_accept_it(pcdc, db, topology, replica):
    fill(db, 5)
    await replica.applied()
    replica("SET GLOBAL read_only = OFF")
    try:
        configure(pcdc, replica.port, top={"state": None}, timestamp_column=False)
        for command in ["check"], ["init"], ["--once"]:
            refusal = (await pcdc.run(*command, code=78)).stderr
            assert "is a replica" in refusal and "[state]" in refusal
        assert replica(f"SHOW TABLES IN {db.name}") == [("orders",)]

        # Now replication brings our tables there.
        configure(pcdc, topology.primary.port, top={"state": None})
        await pcdc.run("--once")
        await replica.applied()
        position = replica.position()
        configure(pcdc, replica.port, top={"state": None})
        for command in ["--once"], ["pause", "orders"], ["replay", "orders"]:
            assert "[state]" in (await pcdc.run(*command, code=78)).stderr
        assert (await status(pcdc))[1]["kind"] == "replica"
        assert replica.position() == position
    finally:
        replica("SET GLOBAL super_read_only = ON")


async def test_without_compare_a_replica_is_refused(pcdc, db, replica):
    await replica.applied()
    configure(pcdc, replica.port, compare=False)
    refusal = (await pcdc.run("--once", code=78)).stderr
    assert "is a replica" in refusal and "compare = true" in refusal
    assert not delivered_values(pcdc)
