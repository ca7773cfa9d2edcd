"""A primary and its replicas on loopback."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

from pymysql.cursors import DictCursor

from pcdc_async.sandbox import MySQLServer
from tests.support.mysql import WITH_BINLOG, Client, MariaDBServer
from tests.support.waiting import eventually

_OPTIONS = (*WITH_BINLOG, "--log-bin=binlog", "--relay-log=relay", "--sync-binlog=0")
_GTIDS = "--gtid-mode=ON", "--enforce-gtid-consistency=ON"


class Member:
    """One server. `member(sql)` runs statements on it as root, even after it was restarted."""

    def __init__(self, server, gtids):
        self.server, self.port = server, server.port
        self.source = None
        """The member that it replicates."""
        self._gtids, self._is_mariadb = gtids, isinstance(server, MariaDBServer)

    def __call__(self, sql, *args):
        with contextlib.closing(Client(self.server)) as client:
            return client(self._spelled(sql), *args)

    def follow(self, source):
        """Become a read-only replica. Without GTIDs, it must have what the source has by now."""
        if not self._gtids:
            start = "SOURCE_LOG_FILE = '{}', SOURCE_LOG_POS = {}".format(*source.position())
        elif self._is_mariadb:
            start = "MASTER_USE_GTID = current_pos"
        else:
            start = "SOURCE_AUTO_POSITION = 1"
        self.source = source
        self(
            "STOP REPLICA; CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', "
            f"SOURCE_PORT = {source.port}, SOURCE_USER = 'root', SOURCE_CONNECT_RETRY = 1, "
            f"{start}; START REPLICA; SET GLOBAL super_read_only = ON"
        )

    def stop(self, thread=""):
        """Stop replicating, or stop only the `IO_THREAD` or the `SQL_THREAD`."""
        self(f"STOP REPLICA {thread}")

    def start(self):
        self("START REPLICA")

    def delay(self, seconds):
        """Apply each transaction so long after its commit. This also starts a stopped replica."""
        self(f"STOP REPLICA; CHANGE REPLICATION SOURCE TO SOURCE_DELAY = {seconds}; START REPLICA")

    def promote(self):
        """Take writes. What it has not applied by now is lost."""
        self.source = None
        self("STOP REPLICA; RESET REPLICA ALL; SET GLOBAL read_only = OFF")

    def position(self):
        """The file and the offset at which its binary log ends."""
        return self("SHOW BINARY LOG STATUS")[0][:2]

    def status(self):
        with contextlib.closing(Client(self.server)) as client:
            cursor = client.connection.cursor(DictCursor)
            cursor.execute("SHOW REPLICA STATUS")
            return cursor.fetchone()

    async def applied(self):
        """Wait until it has all that its source has committed by now."""
        position = self.source.position()

        def has_applied():
            ((events,),) = self("SELECT SOURCE_POS_WAIT(%s, %s, 0.05)", *position)
            return events is not None and events >= 0

        await eventually(has_applied, explain=self.status)

    def _spelled(self, sql):
        for mysql, mariadb in _SPELLINGS if self._is_mariadb else ():
            sql = sql.replace(mysql, mariadb)
        return sql


_SPELLINGS = (
    ("REPLICATION SOURCE", "MASTER"),
    ("SOURCE_", "MASTER_"),
    ("BINARY LOG STATUS", "MASTER STATUS"),
    ("super_read_only", "read_only"),
)


class Topology(contextlib.ExitStack):
    """`with Topology() as t` starts `t.primary` and `t.replicas`. `options` go to each server."""

    def __init__(self, *options, replicas=1, gtids=True, mariadb=False):
        super().__init__()
        kind = MariaDBServer if mariadb else MySQLServer
        options = (*_OPTIONS, *(_GTIDS if gtids and not mariadb else ()), *options)
        # A replica's position moves only at these checkpoints.
        options += ("--loose-replica-checkpoint-period=20", "--log-slave-updates")
        servers = (kind(*options, f"--server-id={100 + n}") for n in range(replicas + 1))
        self.primary, *self.replicas = (Member(server, gtids) for server in servers)

    def __enter__(self):
        servers = [member.server for member in (self.primary, *self.replicas)]
        with contextlib.ExitStack() as on_failure:
            on_failure.push(self)
            for server in servers:
                self.push(server)
            with ThreadPoolExecutor() as threads:
                list(threads.map(lambda server: server.__enter__(), servers))
            for replica in self.replicas:
                replica.follow(self.primary)
            on_failure.pop_all()
        return self

    async def applied(self):
        """Wait until each replica has all that the primary has committed by now."""
        for replica in self.replicas:
            await replica.applied()

    def resume(self):
        """Undo each stop and delay, for the next test that shares these servers."""
        for replica in self.replicas:
            replica.delay(0)

    def promote(self, replica):
        """Fail over. The old primary runs on by itself, and the other replicas follow the new one.

        Stop the replica before the commits that it is to lack, and the others with it.
        """
        replica.promote()
        self.replicas.remove(replica)
        self.primary = replica
        for other in self.replicas:
            other.follow(replica)
