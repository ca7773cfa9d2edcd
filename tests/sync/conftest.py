import contextlib
import fcntl
import itertools
import os
import pty
import struct
import subprocess
import termios
from urllib.parse import quote

import pytest

from tests.support.daemon import BIN, Daemon
from tests.support.waiting import eventually

PASSWORD = "s3cret/p@ss#wörd"

SHOP = """
CREATE TABLE customers (id INT PRIMARY KEY, name VARCHAR(20));
CREATE TABLE orders (
  id INT PRIMARY KEY, customer INT,
  FOREIGN KEY (customer) REFERENCES customers (id) ON DELETE CASCADE
);
INSERT INTO customers VALUES (1, 'Ada'), (2, 'Bram');
INSERT INTO orders VALUES (10, 1), (11, 1), (12, 2)"""


class User:
    """Runs commands with no config, in a folder and with a state folder of the test's own."""

    def __init__(self, source, directory):
        self.source, self.directory = source, directory
        self.states = directory / "state" / "pcdc-async"
        self.env = os.environ | {
            "XDG_STATE_HOME": str(directory / "state"),
            "PCDC_POLL_INTERVAL": "0.05",
        }
        self.started, self._numbers = [], itertools.count()

    def spawn(self, *arguments, env=None, cwd=None):
        stem = self.directory / f"process{next(self._numbers)}"
        command = [BIN / "pcdc-async", *arguments]
        self.started.append(Daemon(command, stem, cwd or self.directory, self.env | (env or {})))
        return self.started[-1]

    async def run(self, *arguments, code=0, **keys):
        process = self.spawn(*arguments, **keys)
        assert await process.exited() == code, process.stderr
        assert "s3cret" not in process.stdout + process.stderr
        return process

    async def once(self, destination, *flags, **keys):
        return await self.run("sync", self.source, destination, "--once", *flags, **keys)

    async def verify(self, **env):
        (config,) = self.states.glob("*.toml")
        env |= {"PCDC_SOURCE_PASSWORD": PASSWORD}
        return (await self.run("--config", config, "verify", env=env)).stdout

    @contextlib.contextmanager
    def on_a_terminal(self, *arguments):
        """Gives the process, and `await shown(text)`, which returns all that it has written."""
        ours, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 40, 120, 0, 0))
        os.set_blocking(ours, False)
        output = bytearray()

        def read():
            with contextlib.suppress(OSError):  # there is no more for now, or the process has ended
                while data := os.read(ours, 65536):
                    output.extend(data)
            return output.decode(errors="replace")

        async def shown(text):
            await eventually(lambda: text in read(), explain=read)
            return read()

        streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
        command = [BIN / "pcdc-async", *arguments]
        with subprocess.Popen(command, cwd=self.directory, env=self.env, **streams) as process:
            try:
                yield process, shown
            finally:
                process.kill()
                os.close(ours)
                os.close(theirs)


def sent(process):
    """The rows that `--once` has delivered, by table."""
    return next(e["rows"] for e in process.events() if e["event"].startswith("delivered"))


@pytest.fixture
def user(db, tmp_path):
    """Its source is a small shop, with an account that may only SELECT."""
    db(SHOP)
    name = f"reader_{db.name}"
    db(f"CREATE USER {name} IDENTIFIED BY %s; GRANT SELECT ON {db.name}.* TO {name}", PASSWORD)
    user = User(db.url.replace("root@", f"{name}:{quote(PASSWORD, safe='')}@"), tmp_path)
    yield user
    for process in user.started:
        process.kill()


@pytest.fixture
def copy(new_database):
    return new_database()
