"""Clusters of two nodes that both take writes."""

import contextlib
import uuid

import pytest

from pcdc_async.sandbox import MySQLServer, free_port
from tests.core.test_clusters import GALERA
from tests.replicas.reading import UNSTAMPED, configure, reader, status_once
from tests.support.daemon import ORDERS
from tests.support.mysql import QUICK, WITH_BINLOG, Client, MariaDBServer, find_mariadb
from tests.support.waiting import eventually
from tests.support.writing import converged, fill, inserting, table_values

pytestmark = [pytest.mark.slow, pytest.mark.server]


def start_group(stack):
    options = [*WITH_BINLOG, "--gtid-mode=ON", "--enforce-gtid-consistency=ON"]
    options += ["--report-host=127.0.0.1", "--plugin-load-add=group_replication.so"]
    options += [
        f"--group-replication-group-name={uuid.uuid4()}",
        "--group-replication-start-on-boot=OFF",
        "--group-replication-communication-stack=MYSQL",
        "--group-replication-single-primary-mode=OFF",
        "--group-replication-enforce-update-everywhere-checks=ON",
    ]
    nodes = [stack.enter_context(MySQLServer(*options, f"--server-id={n}")) for n in (1, 2)]
    for node in nodes:
        with contextlib.closing(Client(node)) as client:
            client(
                f"SET GLOBAL group_replication_local_address = '127.0.0.1:{node.port}',"
                f" GLOBAL group_replication_group_seeds = '127.0.0.1:{nodes[0].port}',"
                f" GLOBAL group_replication_bootstrap_group = {node is nodes[0]};"
                "CHANGE REPLICATION SOURCE TO SOURCE_USER = 'root' "
                "FOR CHANNEL 'group_replication_recovery'; START GROUP_REPLICATION"
            )
    return nodes


class GaleraJoiner(MariaDBServer):
    """Both nodes begin empty. So this one claims the first one's position, and needs no copy."""

    def __init__(self, first, *options):
        with contextlib.closing(Client(first)) as client:
            found = dict(client("SHOW STATUS LIKE 'wsrep%'"))
        self._history, self._last = found["wsrep_cluster_state_uuid"], found["wsrep_last_committed"]
        super().__init__(*options, f"--wsrep-start-position={self._history}:{self._last}")

    def prepare(self):
        super().prepare()
        saved = f"version: 2.1\nuuid: {self._history}\nseqno: {self._last}\nsafe_to_bootstrap: 0\n"
        (self.directory / "data/grastate.dat").write_text(saved)


def start_galera(stack):
    if not (find_mariadb() and GALERA.exists()):
        pytest.skip("Galera is absent: install galera-4, mariadb-server-core, mariadb-client-core")
    nodes, first = [], ""
    for _ in range(2):
        listen = f"127.0.0.1:{free_port()}"
        provider = f"gmcast.listen_addr=tcp://{listen}; ist.recv_addr=127.0.0.1:{free_port()}"
        options = [*QUICK, "--wsrep-on=ON", f"--wsrep-provider={GALERA}", "--binlog-format=ROW"]
        options += ["--innodb-autoinc-lock-mode=2", "--wsrep-node-address=127.0.0.1"]
        options += [f"--wsrep-provider-options={provider}; gcache.size=16M"]
        options += [f"--wsrep-cluster-address=gcomm://{first}"]
        node = GaleraJoiner(nodes[0], *options) if nodes else MariaDBServer(*options)
        nodes.append(stack.enter_context(node))
        first = first or listen
    return nodes


@pytest.fixture(scope="module", params=["Group Replication", "Galera"])
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def nodes(kind):
    with contextlib.ExitStack() as stack:
        yield (start_galera if kind == "Galera" else start_group)(stack)


async def caught_up(node, db):
    """Wait until the node has applied all that `db` has written."""
    name = f"mark_{uuid.uuid4().hex}"
    db(f"CREATE DATABASE {name}")
    with contextlib.closing(Client(node)) as client:
        await eventually(lambda: client(f"SHOW DATABASES LIKE '{name}'"))
        await eventually(lambda: not client.one("SELECT @@read_only"))


@pytest.fixture
async def db(nodes, new_database):
    with contextlib.closing(Client(nodes[0])) as client:
        await eventually(lambda: not client.one("SELECT @@read_only"))
    client = new_database(nodes[0])
    client(ORDERS)
    fill(client, 250)
    await caught_up(nodes[1], client)
    return client


@pytest.fixture
def other(nodes, db):
    with contextlib.closing(Client(nodes[1], db.name)) as client:
        yield client


async def exact(pcdc, other):
    await caught_up(pcdc.db.server, other)
    await converged(pcdc)


@pytest.mark.parametrize("state", ["in a file", "on the cluster"])
async def test_a_late_commit_on_the_other_node_arrives(pcdc, db, other, kind, state):
    if state == "in a file":
        configure(pcdc, db.server.port, reader(db), look_ahead=False)
    else:
        configure(pcdc, db.server.port, top={"state": None}, look_ahead=False)
    said = (await pcdc.run("check")).stdout
    assert kind in said and "no commit barrier is in force" in said
    daemon = await pcdc.start()
    await converged(pcdc)

    late = other.another()
    late("BEGIN; UPDATE orders SET v = 1 WHERE id = 1; INSERT INTO orders (id) VALUES (1000)")
    for value in 1, 2:  # the live track passes the stamps of the open transaction
        db(f"UPDATE orders SET v = {value} WHERE id = 2")
        await converged(pcdc)
    other(f"DELETE FROM orders WHERE id = 3; {UNSTAMPED}", 4, 204)
    await exact(pcdc, other)
    late("COMMIT")
    await exact(pcdc, other)
    assert table_values(db)[1] == 1 and 1000 in pcdc.latest()
    _, source = await status_once(pcdc, lambda capture, _: capture["state"] == "ok")
    assert source["kind"] == "cluster node" and kind in source["cluster"]
    assert source["is_state_on_source"] == (state == "on the cluster")
    assert await daemon.stop() == 0


async def test_processes_on_both_nodes_share_the_state_on_the_cluster(pcdc, db, other, nodes):
    daemons = []
    for node in nodes:
        configure(pcdc, node.port, top={"state": None}, lease=3)
        daemons.append(await pcdc.start())
        await caught_up(nodes[1], db)
    with inserting(db, 0.02), inserting(other, 0.02):
        for n in range(1, 11):
            other(f"DELETE FROM orders WHERE id = {100 + n}; {UNSTAMPED}", n, n)
            await pcdc.until(lambda n=n: pcdc.latest().get(n, {}).get("v") == n)
    await exact(pcdc, other)
    assert [await daemon.stop() for daemon in daemons] == [0, 0]
