"""Running the real command, as a user would."""

import contextlib
import itertools
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from tests.support import fork_server
from tests.support.waiting import eventually

BIN = Path(sys.executable).parent

ORDERS = """
CREATE TABLE orders (
  id BIGINT PRIMARY KEY AUTO_INCREMENT,
  v INT NOT NULL DEFAULT 0,
  updated_at DATETIME(6) NOT NULL DEFAULT CURRENT_TIMESTAMP(6) ON UPDATE CURRENT_TIMESTAMP(6),
  KEY idx_cdc (updated_at, id)
)"""


def toml(value):
    if isinstance(value, dict):
        pairs = (f"{toml(k)} = {toml(v)}" for k, v in value.items() if v is not None)
        return "{ " + ", ".join(pairs) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(toml, value)) + "]"
    return json.dumps(str(value) if isinstance(value, Path) else value, ensure_ascii=False)


def read_lines(path):
    """The whole JSON lines in a file that may be growing."""
    data = path.read_bytes() if path.exists() else b""
    return [json.loads(line) for line in data.split(b"\n")[:-1] if line]


class Daemon:
    """One process. What it writes to stdout and stderr is kept in files.

    To save the time of its imports it comes from the fork server, unless `fork` is false or its
    environment needs a new interpreter.
    """

    def __init__(self, command, stem, cwd, env, fork=True):
        self._out, self._err = stem.with_suffix(".out"), stem.with_suffix(".err")
        with self._out.open("wb") as out, self._err.open("wb") as err:
            forked = fork and fork_server.start(command, self._out, self._err, cwd, env)
            self.process = forked or subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=out, stderr=err, cwd=cwd, env=env
            )

    @property
    def stdout(self):
        return self._out.read_text()

    @property
    def stderr(self):
        return self._err.read_text()

    @property
    def code(self):
        return self.process.poll()

    def events(self):
        """What it has logged so far."""
        return read_lines(self._err)

    async def logged(self, text):
        await eventually(lambda: text in self.stderr, explain=lambda: self.stderr)

    async def exited(self, timeout=120):
        await eventually(lambda: self.code is not None, timeout, explain=lambda: self.stderr)
        return self.code

    async def stop(self):
        self.process.send_signal(signal.SIGTERM)
        return await self.exited()

    def kill(self):
        self.process.kill()
        self.process.wait()


class Daemons(contextlib.AbstractContextManager):
    """A config, the processes started on it, and the changes that they wrote with `jsonl`."""

    def __init__(self, db, directory):
        self.db, self.directory = db, directory
        self.config = directory / "pcdc.toml"
        self.output = directory / "changes.jsonl"
        self.env = dict(os.environ)
        self.fork = True
        """Set it to False where a test needs each process to be a new interpreter."""
        self.started = []
        self._numbers = itertools.count()

    def configure(self, *captures, top=None, mysql=None, **keys):
        """Write the config. `keys` go to every capture; the default capture is `orders`."""
        usual = {"table": "orders", "handler": "jsonl", "clock_skew": 0}
        captures = [usual | keys | capture for capture in captures or [{}]]
        for capture in captures:
            if capture["handler"] == "jsonl":
                capture.setdefault("options", {"path": self.output})
        settings = {"poll_interval": 0.05, "mysql": {"url": self.db.url} | (mysql or {})}
        settings |= {"capture": captures} | (top or {})
        self.config.write_text(
            "".join(f"{k} = {toml(v)}\n" for k, v in settings.items() if v is not None)
        )

    def spawn(self, *arguments, env=None):
        command = [BIN / "pcdc-async", "--config", self.config, *arguments]
        stem = self.directory / f"process{next(self._numbers)}"
        env = self.env | (env or {})
        self.started.append(Daemon(command, stem, self.directory, env, self.fork))
        return self.started[-1]

    async def start(self, env=None):
        """Start the service, and wait until it is past its start-up checks."""
        daemon = self.spawn(env=env)
        await eventually(lambda: '"ready"' in daemon.stderr or daemon.code is not None)
        assert daemon.code is None, daemon.stderr
        return daemon

    async def run(self, *arguments, code=0, env=None):
        """Run a command to its end, which must be with that exit code."""
        daemon = self.spawn(*arguments, env=env)
        assert await daemon.exited() == code, daemon.stderr
        return daemon

    def changes(self):
        return read_lines(self.output)

    def ids(self):
        return [change["key"]["id"] for change in self.changes()]

    def latest(self):
        """The rows, by id, of a consumer that keeps the highest version of each key."""
        ordered = sorted(self.changes(), key=lambda change: change["version"])
        newest = {change["key"]["id"]: change for change in ordered}
        return {id: change["row"] for id, change in newest.items() if change["op"] == "upsert"}

    async def until(self, condition, timeout=60):
        """Like `eventually`, but a failure shows what the processes logged."""
        return await eventually(
            condition, timeout, explain=lambda: "\n".join(d.stderr[-4000:] for d in self.started)
        )

    def __exit__(self, *_):
        for daemon in self.started:
            daemon.kill()
