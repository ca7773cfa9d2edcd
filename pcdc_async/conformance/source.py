"""A MySQL database, and the real command between it and a destination."""

import json
import secrets
import subprocess
import sys
from pathlib import Path
from typing import Any

import pymysql
from pymysql.constants import CLIENT

from pcdc_async.conformance.rig import Rig
from pcdc_async.sandbox import MySQLServer

_TIMEOUT = 180


class Source:
    """`source(sql)` runs statements, and returns the rows of the last."""

    def __init__(self, server: MySQLServer, rig: Rig, directory: Path) -> None:
        self._rig, self._directory = rig, directory
        name = f"source_{secrets.token_hex(4)}"
        self._url = server.url(name)
        self.connection = pymysql.connect(
            unix_socket=str(server.directory / "mysql.sock"),
            user="root",
            autocommit=True,
            ssl_disabled=True,
            client_flag=CLIENT.MULTI_STATEMENTS,
        )
        self(f"CREATE DATABASE {name}; USE {name}")
        self.configure()

    def __call__(self, sql: str) -> list[tuple[Any, ...]]:
        with self.connection.cursor() as cursor:
            cursor.execute(sql)
            while cursor.nextset():
                pass
            return list(cursor.fetchall())

    def configure(self, **keys: Any) -> None:
        """The table `orders` is captured, and compared unless `keys` say otherwise."""
        capture = {"table": "orders", "compare": True, "clock_skew": 0, "lease": 3} | keys
        capture |= {"handler": self._rig.handler, "options": self._rig.options()}
        config = {"poll_interval": 0.05, "compare_share": 1, "mysql": {"url": self._url}}
        lines = (f"{k} = {_toml(v)}\n" for k, v in (config | {"capture": [capture]}).items())
        (self._directory / "pcdc.toml").write_text("".join(lines))

    def start(self) -> "subprocess.Popen[bytes]":
        with (self._directory / "daemon.log").open("ab") as log:
            return subprocess.Popen(self._command(), cwd=self._directory, stdout=log, stderr=log)

    def run(self, *arguments: str, code: int = 0) -> str:
        done = subprocess.run(
            self._command(*arguments), cwd=self._directory, capture_output=True, timeout=_TIMEOUT
        )
        assert done.returncode == code, (done.stdout + done.stderr).decode()
        return done.stdout.decode()

    def differences(self, *arguments: str, code: int = 0) -> dict[str, int]:
        """What `verify` counts, with the number of `rows`."""
        report = json.loads(self.run("verify", "orders", "--json", *arguments, code=code))
        return {kind: report[kind] for kind in ("rows", *report["examples"]) if report[kind]}

    def _command(self, *arguments: str) -> list[str]:
        return [sys.executable, "-m", "pcdc_async", "--config", "pcdc.toml", *arguments]


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml(k)} = {_toml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(str(value) if isinstance(value, Path) else value, ensure_ascii=False)
