import contextlib

import pytest
from pymysql.cursors import DictCursor

from pcdc_async.conformance import BatchSuite, DaemonSuite, Rig
from tests.destinations.conftest import OnOurServer
from tests.support.mysql import FLAVOURS, Client


class MirrorRig(Rig):
    handler = "mysql"

    def __init__(self, db):
        self.db = db
        db(f"CREATE USER {db.name}")
        db(f"GRANT SELECT, INSERT, UPDATE, DELETE, CREATE, ALTER ON {db.name}.* TO {db.name}")

    def options(self):
        return {"url": self.db.url.replace("root@", f"{self.db.name}@")}

    def shared_options(self, table):
        return self.options() | {"table": table}

    def rows(self, table):
        with self.db.connection.cursor(DictCursor) as cursor:
            cursor.execute(f"SELECT * FROM {table}")
            return list(cursor.fetchall())

    def tamper(self, table, changed, removed, added):
        self.db(f"UPDATE {table} SET v = -1 WHERE id = {changed}")
        self.db(f"UPDATE {table} SET id = {added} WHERE id = {removed}")

    def drop(self, table):
        self.db(f"DROP TABLE {table}")

    def make_foreign(self, table):
        self.db(f"CREATE TABLE {table} (id BIGINT PRIMARY KEY, v INT) SELECT 1000 AS id")

    @contextlib.contextmanager
    def outage(self):
        with self.db.server.down():
            yield
        self.db = Client(self.db.server, self.db.name)

    @contextlib.contextmanager
    def refusing(self):
        self.db("SET GLOBAL read_only = ON")
        try:
            yield
        finally:
            self.db("SET GLOBAL read_only = OFF")


@pytest.fixture(scope="module")
def mirror_server():
    with FLAVOURS["8.4"]() as server:
        yield server


@pytest.fixture
def rig(mirror_server, new_database):
    rig = MirrorRig(new_database(mirror_server))
    yield rig
    rig.db.close()


@pytest.mark.slow
class TestMirror(OnOurServer, BatchSuite, DaemonSuite):
    pass
