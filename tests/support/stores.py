"""The places where state can be kept, each with a client that shares no code with the product."""

import contextlib
import sqlite3
from datetime import UTC, datetime, timedelta

from tests.support.mysql import Client

KINDS = "source", "server", "sqlite"
_EPOCH, _MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)


class OnServer:
    """`store(sql, *args)` gives rows. `top` holds the keys of a config that uses this store."""

    def __init__(self, db, is_source):
        self.db = db
        self.url = "source" if is_source else db.url
        self.top = {} if is_source else {"state": {"url": self.url}}

    def __call__(self, sql, *args):
        return self.db(sql, *args)

    def now(self):
        return self.db.one("SELECT UTC_TIMESTAMP(6)")

    def time(self, stored):
        return stored

    def tables(self):
        return {name for (name,) in self.db("SHOW TABLES") if name.startswith("zzz_pcdc_")}

    def is_writable(self):
        return True

    def reconnect(self):
        self.db.close()
        self.db = Client(self.db.server, self.db.name)


class InFile:
    def __init__(self, path):
        self.path, self.url = path, f"sqlite:///{path}"
        self.top = {"state": {"url": self.url}}

    def __call__(self, sql, *args):
        with contextlib.closing(self.connect()) as connection:
            values = [(a - _EPOCH) // _MICROSECOND if isinstance(a, datetime) else a for a in args]
            return connection.execute(sql.replace("%s", "?"), values).fetchall()

    def connect(self, timeout=30):
        address = f"{self.path.as_uri()}?mode=rw"
        return sqlite3.connect(address, timeout, uri=True, isolation_level=None)

    def now(self):
        return datetime.now(UTC).replace(tzinfo=None)

    def time(self, stored):
        return _EPOCH + stored * _MICROSECOND

    def tables(self):
        sql = "SELECT name FROM sqlite_master WHERE type = 'table' AND name GLOB 'zzz_pcdc_*'"
        return {name for (name,) in self(sql)} if self.path.exists() else set()

    def is_writable(self):
        with contextlib.closing(self.connect(timeout=1)) as connection:
            try:
                connection.execute("BEGIN IMMEDIATE")
            except sqlite3.OperationalError:
                return False
        return True

    @contextlib.contextmanager
    def locked(self):
        with contextlib.closing(self.connect()) as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield


def contents(store):
    """All rows of all of its tables."""
    return {name: sorted(store(f"SELECT * FROM `{name}`"), key=repr) for name in store.tables()}
