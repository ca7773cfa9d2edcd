"""A promoted replica that lacks the last commits, and a restored data folder."""

import shutil

import pytest

from tests.restores.conftest import IN_A_FILE
from tests.support.daemon import ORDERS
from tests.support.mysql import FLAVOURS, Client
from tests.support.proxy import Proxy
from tests.support.replication import Topology
from tests.support.writing import converged

pytestmark = pytest.mark.slow


@pytest.fixture
async def failover(shop, new_database):
    """A primary with two replicas. `failover.mysql` leads to whichever is the primary."""
    with Topology(replicas=2) as topology:
        shop.pcdc.db = new_database(topology.primary.server)
        shop.db(ORDERS)
        shop.fill()
        async with Proxy(topology.primary.port) as proxy:

            def promote():
                name, old = shop.db.name, topology.primary.server
                topology.promote(topology.replicas[0])
                shop.pcdc.db = Client(topology.primary.server, name)
                proxy.target = topology.primary.port
                old.kill()

            topology.fail_over = promote
            topology.mysql = {"url": f"mysql://root@127.0.0.1:{proxy.port}/{shop.db.name}"}
            yield topology
        shop.db.close()


async def lose_commits(shop, topology):
    await shop.delivered()
    await shop.reaches(copied="ok", logged="ok")
    await topology.applied()
    for replica in topology.replicas:
        replica.stop()
    shop.write()
    await shop.delivered()


@pytest.mark.parametrize("compare", [True, False])
async def test_a_lossy_failover_under_two_daemons(shop, pcdc, failover, compare):
    shop.configure(mysql=failover.mysql, compare=compare, lease=3)
    await pcdc.start()
    await pcdc.start()
    await lose_commits(shop, failover)
    failover.fail_over()
    shop.db("UPDATE orders SET v = 9 WHERE id = 1")
    await pcdc.until(shop.is_copied)
    statuses = await shop.reaches(copied="ok", logged="stalled")
    assert "our state has gone back" in statuses["logged"]["reasons"][0]


async def test_a_lossy_failover_while_every_daemon_is_down(shop, pcdc, failover):
    shop.configure(mysql=failover.mysql, compare=True, lease=3)
    daemon = await pcdc.start()
    await lose_commits(shop, failover)
    await daemon.stop()
    failover.fail_over()
    await pcdc.run("replay", "copied")  # its version must not hide the loss
    await pcdc.start()
    await pcdc.until(shop.is_copied)
    await shop.reaches(copied="ok")


@pytest.mark.parametrize("compare", [True, False])
async def test_a_lossy_failover_with_the_state_elsewhere(shop, pcdc, failover, compare):
    shop.configure(top=IN_A_FILE, mysql=failover.mysql, compare=compare)
    await pcdc.start()
    await lose_commits(shop, failover)
    failover.fail_over()
    await pcdc.until(shop.is_copied)
    await shop.reaches(copied="ok", logged="ok" if compare else "stalled")
    if compare:
        await converged(pcdc)


async def test_a_failover_that_loses_nothing_raises_no_alarm(shop, pcdc, failover):
    shop.configure(mysql=failover.mysql)
    daemon = await pcdc.start()
    shop.write()
    await shop.delivered()
    await shop.reaches(copied="ok", logged="ok")
    await failover.applied()
    failover.fail_over()
    shop.write()
    await shop.delivered()
    born = "SELECT birth FROM zzz_pcdc_audits"
    await pcdc.until(lambda: all(f"/{failover.primary.port}/" in b for (b,) in shop.db(born)))
    assert await shop.states() == {"copied": "ok", "logged": "ok"}
    assert "destination" not in daemon.stderr


@pytest.mark.parametrize("flavour", ["8.4", "mariadb"])
@pytest.mark.parametrize("case", ["running", "down", "state elsewhere"])
async def test_a_restored_data_folder(shop, pcdc, own_server, tmp_path, flavour, case):
    server = own_server(FLAVOURS[flavour]()).server
    data, name = server.directory / "data", shop.db.name

    def restart(between):
        server.kill()
        between()
        server.start()
        pcdc.db = Client(server, name)

    def restore():
        shutil.rmtree(data)
        shutil.move(tmp_path / "backup", data)

    shop.fill()
    shop.configure(top=IN_A_FILE if case == "state elsewhere" else {}, compare=True, lease=3)
    daemon = await pcdc.start()
    await shop.delivered()
    restart(lambda: shutil.copytree(data, tmp_path / "backup"))
    shop.db("UPDATE orders SET v = 7 WHERE id = 3")  # no count of rows shows this
    await shop.delivered()
    await shop.reaches(copied="ok", logged="ok")

    if case == "down":
        await daemon.stop()
    restart(restore)
    if case == "down":
        await pcdc.start()
    await pcdc.until(shop.is_copied)
    await shop.reaches(copied="ok")
    if case == "running":
        await shop.reaches(logged="stalled")
    elif case == "state elsewhere":
        await converged(pcdc)
    shop.db.close()
