"""Throwaway servers on loopback, for the demos and for tests. Needs the `demo` extra.

Programs come from conda-forge and are kept in the user's cache, so nothing needs root or Docker.
"""

import asyncio
import contextlib
import errno
import fcntl
import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

import pymysql

from pcdc_async.api.errors import SetupError

__all__ = ["MySQLServer", "Server", "free_port", "install"]

_PORTS, _MOST_HELD_PORTS = range(12_000, 32_000), 50
_held_ports: list[socket.socket] = []
_START_TIMEOUT = 120


def install(spec: str, cache: Path | None = None) -> Path:
    """Install a package, such as `mysql-server 8.4.*`, once. Returns the folder of its programs.

    `cache` takes the place of the user's cache, for programs that another user must run.
    """
    try:
        import platformdirs
        import rattler
    except ImportError:
        raise SetupError(
            "starting a throwaway server needs the demo extra: "
            "run pip install '.[demo]' in the pcdc-async checkout"
        ) from None

    cache = cache or platformdirs.user_cache_path("pcdc-async")
    cache.mkdir(parents=True, exist_ok=True)
    prefix = cache / re.sub(r"\W+", "-", spec).strip("-")

    async def download() -> None:
        system = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], [spec], virtual_packages=system)
        await rattler.install(records, prefix, show_progress=sys.stderr.isatty())

    with _locked(prefix):
        if not (prefix / "installed").exists():
            with ThreadPoolExecutor(1) as thread:  # the caller's thread may be running a loop
                if error := thread.submit(asyncio.run, download()).exception():
                    raise SetupError(f"cannot install {spec} from conda-forge: {error}")
            (prefix / "installed").touch()
    return prefix / "bin"


def free_port() -> int:
    """The system's own choice could go to an outgoing connection before a server binds it. So this
    is below that range, and its UDP twin is held for a while to keep other callers off it."""
    while True:
        address = "127.0.0.1", _PORTS[secrets.randbelow(len(_PORTS))]
        _held_ports.append(twin := socket.socket(type=socket.SOCK_DGRAM))
        if len(_held_ports) > _MOST_HELD_PORTS:
            _held_ports.pop(0).close()
        with socket.socket() as probe:
            try:
                twin.bind(address)
                probe.bind(address)
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
                continue
        return address[1]


class Server:
    """A process with a port and a temporary folder. Neither outlives us, even if we are killed."""

    def __init__(self, env: Mapping[str, str] | None = None) -> None:
        self.port = free_port()
        self.directory = Path(tempfile.mkdtemp(prefix="pcdc-"))
        self.log = self.directory / "server.log"
        self.env = {**os.environ, **(env or {})}
        self.process: subprocess.Popen[bytes] | None = None
        self._reaper: subprocess.Popen[bytes] | None = None

    def command(self) -> Sequence[str | Path]:
        raise NotImplementedError

    def prepare(self) -> None:
        """Fill the folder before the first start."""

    def ready(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def start(self) -> None:
        """Start, or start again on the same data and port, and wait until it answers."""
        with self.log.open("ab") as log:
            # In a session of its own, so that Ctrl-C reaches its clients first.
            self.process = subprocess.Popen(
                self.command(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=self.env,
                start_new_session=True,
            )
        # The reaper's input closes when we end, however we end.
        reap = ["sh", "-c", 'read _; kill -9 "$0"; rm -rf "$1"', str(self.process.pid)]
        self._reaper = subprocess.Popen(
            [*reap, self.directory], stdin=subprocess.PIPE, start_new_session=True
        )
        deadline = time.monotonic() + _START_TIMEOUT
        while not self.ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise self._failure()
            time.sleep(0.05)

    def kill(self) -> None:
        """End the process as a crash would. Its data stays."""
        for process in self._reaper, self.process:
            if process:
                process.kill()
                process.communicate()
        self._reaper = self.process = None

    @contextlib.contextmanager
    def down(self) -> Iterator[None]:
        """Kill it, and start it again afterwards."""
        self.kill()
        try:
            yield
        finally:
            self.start()

    def __enter__(self) -> Self:
        try:
            self.prepare()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        shutil.rmtree(self.directory, ignore_errors=True)

    def _failure(self) -> RuntimeError:
        tail = self.log.read_text(errors="replace")[-2000:]
        return RuntimeError(f"{self.command()[0]} did not start:\n{tail}")


class MySQLServer(Server):
    """MySQL, with `root` and no password. `options` are those of mysqld."""

    # MySQL's own defaults, which conda-forge's build does not have.
    usual_options: tuple[str, ...] = (
        "--character-set-server=utf8mb4",
        "--collation-server=utf8mb4_0900_ai_ci",
    )

    def __init__(
        self, *options: str, version: str = "8.4", env: Mapping[str, str] | None = None
    ) -> None:
        self.program = self.find_program(version)
        super().__init__(env)
        self.options = options

    def find_program(self, version: str) -> Path:
        return install(f"mysql-server {version}.*") / "mysqld"

    def command(self) -> Sequence[str | Path]:
        return [
            *self._mysqld(self.directory / "data"),
            f"--socket={self.directory / 'mysql.sock'}",
            f"--port={self.port}",
            "--bind-address=127.0.0.1",
            "--loose-mysqlx=OFF",
            *self.usual_options,
            *self.options,
        ]

    def prepare(self) -> None:
        """Making a data folder takes seconds, so one is made once and then copied."""
        empty = self.program.parents[1] / "empty-data"
        with _locked(empty):
            if not empty.exists():
                data = Path(tempfile.mkdtemp(dir=empty.parent))
                command = [*self._mysqld(data), *self.usual_options, "--initialize-insecure"]
                with self.log.open("ab") as log:
                    if subprocess.run(command, stdout=log, stderr=log).returncode:
                        raise self._failure()
                (data / "auto.cnf").unlink()  # each server draws a UUID of its own
                data.rename(empty)
        shutil.copytree(empty, self.directory / "data")

    def ready(self) -> bool:
        try:
            path = str(self.directory / "mysql.sock")
            pymysql.connect(unix_socket=path, user="root", ssl_disabled=True).close()
        except pymysql.OperationalError:
            return False
        return True

    def url(self, database: str) -> str:
        return f"mysql://root@127.0.0.1:{self.port}/{database}"

    def _mysqld(self, data: Path) -> list[str | Path]:
        as_root = ["--user=root"] if os.geteuid() == 0 else []
        # A starting server deletes the temporary tables in its tmpdir, whoever they belong to.
        folders = f"--datadir={data}", f"--tmpdir={self.directory}"
        return [self.program, "--no-defaults", *as_root, *folders]


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Other processes may want to make the same thing at the same time."""
    with path.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
