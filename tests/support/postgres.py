"""A real PostgreSQL, and a client that needs no event loop."""

import asyncio
import contextlib
import itertools
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import asyncpg

from pcdc_async.sandbox import Server, install

_NOBODY = 65534
_AS_NOBODY = ["setpriv", f"--reuid={_NOBODY}", f"--regid={_NOBODY}", "--clear-groups"]
_SHARED_CACHE = Path("/var/cache/pcdc-async")
_numbers = itertools.count()


class PostgresServer(Server):
    """The user `postgres` needs no password, and all others do. `settings` are like `ssl=on`."""

    def __init__(self, *settings):
        # PostgreSQL refuses to run as root, and no other user can read root's cache.
        is_root = os.geteuid() == 0
        self.programs = install("postgresql 18.*", _SHARED_CACHE if is_root else None)
        super().__init__(env={"TZ": "Asia/Kathmandu"})  # nothing may depend on its zone
        self.settings = settings
        self.data = self.directory / "data"
        self._as_its_user = _AS_NOBODY if is_root else []

    def prepare(self):
        self.give(self.directory)
        options = "--username=postgres --auth=trust --encoding=UTF8 --locale=C --no-sync"
        initdb = [*self._as_its_user, self.programs / "initdb", *options.split(), self.data]
        done = subprocess.run(initdb, cwd=self.directory, env=self.env, capture_output=True)
        if done.returncode:
            raise RuntimeError(f"initdb failed:\n{done.stderr.decode()}")
        (self.data / "pg_hba.conf").write_text(
            "host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
        )

    def give(self, path):
        """Make the server's user the owner of a file."""
        if os.geteuid() == 0:
            os.chown(path, _NOBODY, _NOBODY)

    def command(self):
        # The usual kind of dynamic shared memory would outlive a server that is killed.
        usual = "listen_addresses=127.0.0.1", "unix_socket_directories="
        usual += ("dynamic_shared_memory_type=mmap",)
        settings = [f"--{setting}" for setting in (*usual, f"port={self.port}", *self.settings)]
        return [*self._as_its_user, self.programs / "postgres", "-D", self.data, *settings]

    def ready(self):
        try:
            self.sql("SELECT 1")
        except (OSError, asyncpg.CannotConnectNowError):
            return False
        return True

    def kill(self):
        """SIGQUIT is a crash too, but it also ends the sessions, which are processes."""
        if self.process:
            self.process.send_signal(signal.SIGQUIT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(30)
        super().kill()

    def url(self, database="postgres", user="postgres"):
        return f"postgresql://{user}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        """Return the name of an empty database."""
        name = f"copy{next(_numbers)}"
        self.sql(f"CREATE DATABASE {name}")
        return name

    def sql(self, *statements, database="postgres"):
        """Run each statement, and return the rows of the last as dicts."""

        async def run():
            connection = await asyncpg.connect(self.url(database), ssl=False)
            try:
                return [list(map(dict, await connection.fetch(sql))) for sql in statements][-1]
            finally:
                await connection.close()

        with ThreadPoolExecutor(1) as thread:  # the caller's thread may be running a loop
            return thread.submit(asyncio.run, run()).result()
