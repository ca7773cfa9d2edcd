"""`pcdc-history demo` writes five-a-side matches to MySQL, and asks for them over HTTP."""

import contextlib
import json
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import aiohttp

from pcdc_async import SetupError
from pcdc_async.sandbox import MySQLServer, free_port
from pcdc_async.toolkit import MySQLSettings, Pool
from pcdc_plugins.history.cli.demo_game import Game
from pcdc_plugins.history.servers import MongoServer

_TABLE = """
CREATE DATABASE game;
CREATE TABLE game.matches (
  id BIGINT PRIMARY KEY AUTO_INCREMENT,
  played DATETIME NOT NULL,
  mode VARCHAR(10) NOT NULL,
  winner VARCHAR(10) NOT NULL,
  players JSON NOT NULL,
  updated_at DATETIME(6) NOT NULL DEFAULT CURRENT_TIMESTAMP(6) ON UPDATE CURRENT_TIMESTAMP(6),
  KEY (updated_at)
)"""

_MATCHES = {
    "hid": 1,
    "name": "matches",
    "type": "mongosinglemodel",
    "each": "players",
    "keyfields": ["pid"],
    "pidfield": "pid",
    "transform": {"won": "team == winner"},
    "valuefields": ["played", "mode", "goals", "won"],
    "sortfield": "played",
    "maxlength": 20,
    "timefield": "played",
    "keepday": 90,
    "client_fields": ["fav"],
    "readable_by": "clients",
}

_HISTORY_TOML = """
listen = "127.0.0.1:{port}"
mongo_url = "{mongo}"
service_token = "{token}"
client_secret = "{secret}"
"""

_PCDC_TOML = """
poll_interval = 0.1
[mysql]
url = "{mysql}"
[[capture]]
table = "matches"
clock_skew = 0
handler = "history"
options = {{ config = "history.toml", hids = ["matches"] }}
"""


async def demo() -> int:
    print("Starting a throwaway MySQL and MongoDB (the first run downloads them) ...", flush=True)
    async with contextlib.AsyncExitStack() as stack:
        mysql, mongo = stack.enter_context(MySQLServer()), stack.enter_context(MongoServer())
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="pcdc-")))
        pool = Pool(MySQLSettings.model_validate({"url": mysql.url("game")}), size=1)
        stack.callback(pool.close)
        await pool.query(_TABLE)

        port, token, secret = free_port(), secrets.token_hex(), secrets.token_hex()
        settings = _HISTORY_TOML.format(port=port, mongo=mongo.url(), token=token, secret=secret)
        (folder / "history.toml").write_text(settings)
        (folder / "pcdc.toml").write_text(_PCDC_TOML.format(mysql=mysql.url("game")))
        (folder / "matches.json").write_text(json.dumps(_MATCHES))
        print(f"\nOne definition, each player's last 20 matches:\n  {json.dumps(_MATCHES)}\n")
        with _running(folder, "pcdc-history", "define", "matches.json") as define:
            define.wait()
        stack.enter_context(_running(folder, "pcdc-history", "serve"))
        stack.enter_context(_running(folder, "pcdc-async", "--config", "pcdc.toml"))

        http = await stack.enter_async_context(aiohttp.ClientSession(f"http://127.0.0.1:{port}"))
        try:
            await Game(pool, http, token, secret).play()
        except TimeoutError:
            log = (folder / "log").read_text()
            raise SetupError(f"the list did not follow the table. The log:\n{log}") from None
    return 0


@contextlib.contextmanager
def _running(folder: Path, program: str, *arguments: str) -> Iterator["subprocess.Popen[bytes]"]:
    command = [str(Path(sys.argv[0]).absolute().with_name(program)), *arguments]
    with (
        (folder / "log").open("ab") as log,
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as process,
    ):
        try:
            yield process
        finally:
            process.kill()
