"""SELECT as the only grant, and one replica. These are quick enough for `make test`."""

import pytest

from tests.replicas.reading import UNSTAMPED, configure, loaded, reader, status, status_once
from tests.support.daemon import ORDERS, Daemons
from tests.support.replication import Topology
from tests.support.writing import converged, fill


@pytest.mark.parametrize("db", ["8.4", "8.0", "9", "mariadb"], indirect=True)
async def test_select_on_one_table_is_the_only_grant(pcdc, db):
    db(ORDERS)
    fill(db, 250)
    configure(pcdc, db.server.port, reader(db))
    said = (await pcdc.run("check")).stdout
    assert "method: both" in said and "no commit barrier is in force" in said
    assert "state.db, and not on the source" in said and "the grants hide" in said
    daemon = await pcdc.start()
    await converged(pcdc)

    late = db.another()
    late("BEGIN; UPDATE orders SET v = 1 WHERE id = 1")
    db("UPDATE orders SET v = 2 WHERE id = 2; DELETE FROM orders WHERE id = 3")
    db(UNSTAMPED, 4, 204)
    await converged(pcdc)
    late("COMMIT")
    await converged(pcdc)
    await loaded(pcdc)
    capture, source = await status(pcdc)
    assert (capture["state"], capture["method"], capture["guarantee"]) == ("ok", "both", "none")
    assert (source["kind"], source["is_state_on_source"]) == ("unknown", False)
    assert await daemon.stop() == 0
    assert db("SHOW TABLES") == [("orders",)]


@pytest.mark.server
async def test_a_replica_is_followed_through_a_stop(new_database, tmp_path):
    with Topology() as topology, Daemons(new_database(topology.primary.server), tmp_path) as pcdc:
        db, (replica,) = pcdc.db, topology.replicas
        db(ORDERS)
        fill(db, 250)
        configure(pcdc, replica.port, reader(db, "REPLICATION CLIENT ON *.*"))
        await topology.applied()
        await pcdc.start()
        await converged(pcdc)
        await status_once(pcdc, lambda capture, _: capture["state"] == "ok")

        replica.stop()
        db("UPDATE orders SET v = 2 WHERE id = 2; DELETE FROM orders WHERE id = 3")
        db(UNSTAMPED, 4, 204)
        capture, source = await status(pcdc)
        assert (source["kind"], source["replication"]) == ("replica", "stopped")
        assert capture["state"] == "behind" and "replication has stopped" in capture["reasons"][0]

        replica.start()
        await converged(pcdc)
        _, source = await status_once(pcdc, lambda capture, _: capture["state"] == "ok")
        assert source["replication"] == "running" and source["lag_seconds"] is not None


@pytest.mark.parametrize("db", ["mariadb"], indirect=True)
async def test_a_late_commit_that_does_not_move_the_time_of_the_last_write(pcdc, db):
    db(ORDERS)
    fill(db, 2)
    configure(pcdc, db.server.port, reader(db))
    await pcdc.start()
    late = db.another()
    db("DO SLEEP(1.01 - MICROSECOND(NOW(6)) / 1e6)")  # both begin in one second
    late(f"BEGIN; {UNSTAMPED}", 1, 1)
    db(UNSTAMPED, 2, 2)
    settled = db.one("SELECT NOW() + INTERVAL 3 SECOND")
    await converged(pcdc)
    await pcdc.until(lambda: db.one("SELECT NOW()") >= settled)
    late("COMMIT")
    await converged(pcdc)
