"""One address that leads to two replicas, of which one is behind."""

import random
import signal

import pytest

from tests.comparing.consumer import equal
from tests.replicas.reading import UNSTAMPED, configure, loaded, reader, status
from tests.support.proxy import Balancer, SplittingProxy
from tests.support.writing import converged, delivered_values, fill, table_values

pytestmark = pytest.mark.slow


@pytest.fixture
def db(primary):
    fill(primary, 250)
    return primary


def change(db, n):
    db(f"UPDATE orders SET v = {n} WHERE id = {n}; DELETE FROM orders WHERE id = {100 + n}")
    db(f"{UNSTAMPED}; INSERT INTO orders () VALUES ()", n, 200 + n)


async def test_a_balancer_of_connections(pcdc, db, topology):
    ahead, behind = topology.replicas
    login = reader(db)
    await topology.applied()
    behind.stop()
    old = table_values(db)
    async with Balancer(ahead.port) as balancer:
        configure(pcdc, balancer.port, login)
        daemon = await pcdc.start()
        await converged(pcdc)
        await loaded(pcdc)

        balancer.ports = [behind.port, ahead.port]
        for n in range(1, 6):
            balancer.drop_connections()
            change(db, n)
            await converged(pcdc)
        assert "another server answers now" not in daemon.stderr
        assert (await status(pcdc))[1]["is_one_of_several"]

        # It has to move to the one that is behind, and the consumer goes back with it.
        balancer.ports = [behind.port]
        balancer.drop_connections()
        await pcdc.until(lambda: delivered_values(pcdc) == old)
        behind.start()
        await converged(pcdc)


async def test_a_daemon_stops_writing_when_its_address_leads_to_a_replica(pcdc, db, topology):
    replica = topology.replicas[0]
    async with Balancer(topology.primary.port) as balancer:
        configure(pcdc, balancer.port, top={"state": None})
        daemon = await pcdc.start()
        await converged(pcdc)
        await replica.applied()
        replica("SET GLOBAL read_only = OFF")
        try:
            balancer.ports = [replica.port]
            balancer.drop_connections()
            change(db, 1)
            await daemon.logged("we do not write our tables on one")
            ((own_id, written),) = replica("SELECT @@server_uuid, @@gtid_executed")
            assert own_id not in written
        finally:
            replica("SET GLOBAL super_read_only = ON")
        balancer.ports = [topology.primary.port]
        balancer.drop_connections()
        await converged(pcdc)


async def test_the_state_must_not_be_behind_the_balancer(pcdc, db, topology):
    await topology.applied()
    ports = topology.primary.port, topology.replicas[0].port
    async with SplittingProxy(*ports, lambda sql: b"FORCE INDEX" in sql) as proxy:

        def state_at(port):
            url = f"mysql://root@127.0.0.1:{port}/{db.name}_state"
            configure(pcdc, proxy.port, top={"state": {"url": url, "tls": False}})

        state_at(proxy.port)
        assert "leads to one file or server" in (await pcdc.run("--once", code=78)).stderr
        state_at(topology.primary.port)
        await pcdc.run("--once")
    assert delivered_values(pcdc) == table_values(db)


async def test_two_processes_on_replicas_at_different_positions(pcdc, db, topology):
    login = reader(db)
    await topology.applied()
    topology.replicas[1].stop()
    for replica in topology.replicas:
        configure(pcdc, replica.port, login)
        await pcdc.start()
    for n in range(1, 6):
        change(db, n)
        await pcdc.until(lambda n=n: n in pcdc.ids()[250:])
    topology.replicas[1].start()
    await converged(pcdc)


async def test_a_balancer_of_statements(pcdc, db, topology):
    ahead, behind = topology.replicas
    login, chance = reader(db), random.Random(1)
    await topology.applied()
    behind.stop()
    change(db, 1)
    async with SplittingProxy(ahead.port, behind.port, lambda _: chance.random() < 0.5) as proxy:
        configure(pcdc, proxy.port, login)
        daemon = await pcdc.start()
        for n in range(2, 6):
            change(db, n)
            await pcdc.until(lambda n=n: delivered_values(pcdc).get(200 + n) == n)
        await pcdc.until(lambda: delivered_values(pcdc).get(205) == 0)  # it goes back and forth
        db("ALTER TABLE orders ADD note INT DEFAULT 7")
        await daemon.logged("the table's columns have changed")
        behind.start()
        await topology.applied()
        await equal(pcdc, "orders", ("id", "v", "note"))
        assert await daemon.stop() == 0
        assert "has failed" not in daemon.stderr  # that would have cost a `retry_delay`

        await pcdc.run("--once")
        await equal(pcdc, "orders", ("id", "v", "note"))
        count = len(pcdc.changes())
        await pcdc.run("--once")
        assert len(pcdc.changes()) == count


async def test_a_capture_without_compare_ends_the_tolerance(pcdc, db, topology):
    """A reload that adds one must not leave it to read from any server."""
    await topology.applied()
    ports, is_split = (topology.primary.port, topology.replicas[0].port), False
    async with SplittingProxy(*ports, lambda sql: is_split and b"FORCE INDEX" in sql) as proxy:
        configure(pcdc, proxy.port)
        daemon = await pcdc.start()
        await converged(pcdc)
        configure(pcdc, proxy.port, None, {}, {"name": "polled", "compare": False})
        daemon.process.send_signal(signal.SIGHUP)
        await pcdc.until(lambda: daemon.stderr.count('"ready"') == 2)
        is_split = True
        change(db, 1)
        await daemon.logged("ran on different servers")
