"""A history store to try things on: in this process, or as the real command."""

import contextlib
import io
import itertools
import json
import os
import time
from types import SimpleNamespace

import aiohttp
import jwt
import pymongo
import redis

from pcdc_async.sandbox import free_port
from pcdc_async.testing import make_batch
from pcdc_async.toolkit import load_settings
from pcdc_plugins.history import cli
from pcdc_plugins.history.cli import commands
from pcdc_plugins.history.definitions.definition import Definition
from pcdc_plugins.history.handler import HistoryHandler
from pcdc_plugins.history.http.port import Port
from pcdc_plugins.history.http.server import Service
from pcdc_plugins.history.live.store import Store
from pcdc_plugins.history.servers import MongoServer
from pcdc_plugins.history.settings import Settings
from tests.support.daemon import BIN, Daemon, toml
from tests.support.waiting import eventually

MODELS = ["mongosinglemodel", "mongoarraymodel", "redismodel", "mysqlmodel"]
QUIET = ("--wiredTigerCacheSizeGB=0.25", "--setParameter=diagnosticDataCollectionEnabled=false")
SERVICE, SECRET = "the-service-token", "a-client-secret-of-thirty-two-bytes"
USUAL = {"hid": 1, "type": "mongosinglemodel", "keyfields": ["pid"], "valuefields": ["score"]}

_numbers = itertools.count()


class QuickMongoServer(MongoServer):
    """conda-forge's MongoDB 8.0 is a debug build, which is much slower than its 7.0."""

    def __init__(self, *options, version="7.0"):
        super().__init__(*QUIET, *options, version=version)


def token(sub, secret=SECRET, **claims):
    return jwt.encode({"sub": sub, "exp": int(time.time()) + 600} | claims, secret, "HS256")


class Api:
    """`api(method, "1/records", body, pid=7)` calls /v1/history/1/records?pid=7."""

    def __init__(self, session, port):
        self.session, self.url = session, f"http://127.0.0.1:{port}"

    async def __call__(self, method, path, body=None, *, by=SERVICE, headers=None, **query):
        headers = ({"Authorization": f"Bearer {by}"} if by else {}) | (headers or {})
        data = body if body is None or isinstance(body, bytes) else json.dumps(body)
        url = self.url + (path if path.startswith("/") else f"/v1/history/{path}")
        async with self.session.request(method, url, params=query, data=data, headers=headers) as r:
            text = await r.text()
        parsed = json.loads(text) if r.content_type == "application/json" else None
        return SimpleNamespace(status=r.status, json=parsed, text=text, headers=r.headers)

    async def ok(self, *arguments, **keywords):
        answer = await self(*arguments, **keywords)
        assert answer.status < 300, answer.text
        return answer.json

    async def add(self, id, hid=1, **record):
        return await self.ok("POST", f"{hid}/records", {"id": id, "record": record})

    async def items(self, hid=1, **query):
        """The whole list, page by page."""
        page = await self.ok("GET", str(hid), **query)
        rest = await self.items(hid, **query | {"after": page["next"]}) if page["next"] else []
        return page["items"] + rest

    async def ids(self, hid=1, **query):
        return [item["id"] for item in await self.items(hid, **query)]

    async def values(self, hid=1, **query):
        return [(item["id"], item["values"]) for item in await self.items(hid, **query)]


class Rig(contextlib.AsyncExitStack):
    def __init__(self, mongo, directory):
        super().__init__()
        self.name = f"history{next(_numbers)}"
        self.directory, self.config = directory, directory / "history.toml"
        self.settings = {"clusters": {}}
        self.configure(mongo_url=mongo.url(self.name), service_token=SERVICE, client_secret=SECRET)
        self.configure(listen="127.0.0.1:0", timeout=60, shadow_timeout=60, drain=0)
        self.mongo = self.enter_context(pymongo.MongoClient(mongo.url()))[self.name]
        self.session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        self.push_async_callback(self.session.close)
        self.store = self.api = None

    def configure(self, clusters=None, **keys):
        self.settings |= keys | {"clusters": self.settings["clusters"] | (clusters or {})}
        self.config.write_text("".join(f"{k} = {toml(v)}\n" for k, v in self.settings.items()))

    def on_redis(self, valkey):
        self.configure(clusters={"legacy": valkey.url})
        self.redis = self.enter_context(redis.Redis.from_url(valkey.url))
        self.redis.flushall()
        return {"type": "redismodel", "cluster": "legacy"}

    async def open(self):
        """A further store and server in this process."""
        store = await self.enter_async_context(Store(load_settings(Settings, self.config)))
        port = await Port.open(Service(store).app, store.settings.listen)
        self.push_async_callback(port.close)
        return store, Api(self.session, port.address.rpartition(":")[2])

    async def define(self, *shared, **fields):
        if not self.store:
            self.store, self.api = await self.open()
        for more in shared:
            fields = more | fields
        await self.store.catalog.define([Definition.model_validate(USUAL | fields)])
        await self.store.refresh()
        return self.api

    async def feed(self, *hids):
        """`feed(rows, deleted=...)` hands a batch to a started handler."""
        handler = HistoryHandler(HistoryHandler.Options(config=self.config, hids=hids or [1]))
        await handler.check()
        await handler.start()
        self.push_async_callback(handler.stop)

        async def feed(rows=(), **batch):
            await handler.handle(make_batch(rows, **batch))

        feed.handler = handler
        return feed

    def spawn(self, *arguments, env=None, prefix=()):
        command = [*prefix, BIN / "pcdc-history", "--config", self.config, *map(str, arguments)]
        stem = self.directory / f"history{next(_numbers)}"
        process = Daemon(command, stem, self.directory, os.environ | (env or {}))
        self.callback(process.kill)
        return process

    async def run(self, *arguments, code=0):
        process = self.spawn(*arguments)
        assert await process.exited() == code, process.stdout + process.stderr
        return process

    async def run_here(self, *arguments, code=0):
        """Like `run`, but in this process, where a refusal is raised. Returns the output."""
        parsed = cli._parser().parse_args(["--config", *map(str, (self.config, *arguments))])
        with contextlib.redirect_stdout(io.StringIO()) as output:
            assert await commands.run(parsed) == code, output.getvalue()
        return output.getvalue()

    async def serve(self, *arguments, port=None, env=None):
        """The real `pcdc-history serve`, with its Api as `.api`."""
        port = port or free_port()
        env = {"PCDC_HISTORY_LISTEN": f"127.0.0.1:{port}"} | (env or {})
        process = self.spawn("serve", *arguments, env=env)
        await eventually(lambda: '"ready"' in process.stderr or process.code is not None)
        assert process.code is None, process.stderr
        process.port, process.api = port, Api(self.session, port)
        return process


MATCHES = {
    "each": "players",
    "pidfield": "pid",
    "valuefields": ["mode", "goals"],
    "sortfield": "played",
}
"""Each player's matches."""


def match(*pids, played="2026-05-01T18:00:00", mode="cup", **more):
    players = [{"pid": pid, "goals": at} for at, pid in enumerate(pids)]
    return {"played": played, "mode": mode, "players": players} | more
