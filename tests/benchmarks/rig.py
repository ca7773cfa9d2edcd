"""What all measures share: the server, its tables, and our own command."""

import compileall
import contextlib
import subprocess
import sysconfig
import tempfile
import venv
from functools import cached_property
from pathlib import Path

from pcdc_async.sandbox import MySQLServer
from tests.benchmarks import orders
from tests.support.daemon import toml
from tests.support.mysql import Client

USER = "cdc"
WRITES = "^statement/sql/(insert|update|delete|replace|create|alter|drop|truncate)"
_KEEP_CPU_TIME = """
UPDATE performance_schema.setup_consumers SET ENABLED = %s WHERE NAME = 'events_statements_cpu'"""


class Rig(contextlib.ExitStack):
    def __init__(self, options):
        super().__init__()
        self.options = options
        self._filled = set()

    # The defaults are durable and have the binlog on. Only some clients would choose TLS.
    @cached_property
    def server(self):
        options = "--tls-version=", "--default-time-zone=+00:00", *self.options.mysqld
        return self.enter_context(MySQLServer(*options))

    @cached_property
    def sql(self):
        sql = self.enter_context(contextlib.closing(Client(self.server)))
        sql(f"CREATE USER {USER}; GRANT ALL ON *.* TO {USER}")
        return sql

    def wants(self, contender):
        return contender not in self.options.without

    def url(self, database):
        return f"mysql://{USER}@127.0.0.1:{self.server.port}/{database}"

    def orders(self, rows, scattered=100):
        """The name of a database whose `orders` has that many rows. It is filled only once.

        As in most real tables, the stamps are unrelated to the keys, unless told otherwise.
        """
        database = f"shop_{rows}_{scattered}"
        if database not in self._filled:
            self.sql(f"CREATE DATABASE {database}")
            with self.unlogged():
                orders.create(self.sql, f"{database}.orders", rows, scattered)
            self._filled.add(database)
        return database

    @contextlib.contextmanager
    def unlogged(self):
        """Faster, and turning the redo log on again flushes what a contender would wait for."""
        self.sql("SET sql_log_bin = 0; ALTER INSTANCE DISABLE INNODB REDO_LOG")
        yield
        self.sql("ALTER INSTANCE ENABLE INNODB REDO_LOG; SET sql_log_bin = 1")

    @contextlib.contextmanager
    def keeping_cpu_time(self):
        """Meanwhile the server keeps the CPU time of each statement, for `statements`."""
        self.sql(_KEEP_CPU_TIME, "YES")
        yield
        self.sql(_KEEP_CPU_TIME, "NO")

    @contextlib.contextmanager
    def database(self, name):
        self.sql(f"CREATE DATABASE {name}")
        yield name
        self.sql(f"DROP DATABASE {name}")

    @contextlib.contextmanager
    def fresh_start(self):
        """An empty folder, and an empty database for our progress."""
        with tempfile.TemporaryDirectory(dir=self.server.directory) as path, self.database("state"):
            yield Path(path)

    def daemon(self, folder, database, *captures, fast=True, **settings):
        """Our command. Unless told otherwise, it sends `orders` to changes.jsonl in the folder."""
        usual = {"table": "orders", "handler": "jsonl", "options": {"path": "changes.jsonl"}}
        settings["mysql"] = {"url": self.url(database), "state_database": "state"}
        settings["capture"] = [usual | capture for capture in captures or [{}]]
        config = folder / "pcdc.toml"
        config.write_text("".join(f"{key} = {toml(value)}\n" for key, value in settings.items()))
        python = self._fast_python if fast else self._python_without_asyncmy
        return [python, "-m", "pcdc_async", "--config", config]

    def statements(self, user, events="."):
        """How many statements the user has run so far, and their CPU seconds if those are kept."""
        ((count, picoseconds),) = self.sql(
            "SELECT SUM(COUNT_STAR), SUM(SUM_CPU_TIME) "
            "FROM performance_schema.events_statements_summary_by_user_by_event_name "
            "WHERE USER = %s AND EVENT_NAME RLIKE %s",
            user,
            events,
        )
        return int(count or 0), int(picoseconds or 0) / 1e12

    @cached_property
    def _fast_python(self):
        return self._environment(fast=True)

    @cached_property
    def _python_without_asyncmy(self):
        return self._environment(fast=False)

    def _environment(self, fast):
        """Links to this environment's packages, made to start as a user's install would."""
        prefix = self.server.directory / ("fast" if fast else "plain")
        venv.create(prefix, symlinks=True)
        packages = Path(sysconfig.get_path("purelib", "venv", {"base": prefix}))
        # Only the linters need rich, but structlog imports it wherever it is.
        left_out = ("rich",) if fast else ("rich", "asyncmy")
        for package in Path(sysconfig.get_path("purelib")).iterdir():
            if not package.name.startswith(left_out):
                (packages / package.name).symlink_to(package)
        for folder in "pcdc_async", "plugins":
            compileall.compile_dir(Path(__file__).parents[2] / folder, quiet=1)
        python = prefix / "bin" / "python"
        if _has_asyncmy(python) != fast:
            raise SystemExit("run the benchmarks with make bench, and nothing on PYTHONPATH")
        return python


def _has_asyncmy(python):
    return subprocess.run([python, "-c", "import asyncmy"], capture_output=True).returncode == 0
