"""Real processes: roles, upgrades, a MongoDB that goes away, and shards."""

import asyncio
import contextlib
import itertools
import signal
import socket

import aiohttp
import pymongo
import pytest

from pcdc_async import Unavailable
from pcdc_plugins.history.servers import MongoServer
from tests.history.rig import QUIET, SERVICE, Rig
from tests.support.waiting import eventually


async def test_a_broker_only_reads_and_a_recorder_only_writes(rig):
    await rig.define()
    broker, recorder = await asyncio.gather(
        *(rig.serve("--role", r) for r in ("broker", "recorder"))
    )
    await recorder.api.add(1, pid=1)
    assert await broker.api.ids(pid=1) == ["1"]
    assert (await broker.api("DELETE", "1/records/1")).status == 405
    assert (await recorder.api("GET", "1", pid=1)).status == 404


async def test_two_instances_are_upgraded_in_turn_and_lose_no_request(rig):
    rig.configure(drain=1)
    api = await rig.define()
    servers = list(await asyncio.gather(rig.serve(), rig.serve()))
    numbers, accepted, stop = itertools.count(), [], asyncio.Event()

    async def call():
        """Like a load balancer: only a refused connection is passed to the other instance."""
        while not stop.is_set():
            id = next(numbers)
            with contextlib.suppress(aiohttp.ClientConnectorError):
                await servers[id % 2].api.add(id, pid=1)
                accepted.append(str(id))

    async def some_more():
        enough = len(accepted) + 100
        await eventually(lambda: len(accepted) > enough)

    async with asyncio.TaskGroup() as callers:
        for _ in range(8):
            callers.create_task(call())
        for place, server in enumerate(servers):
            await some_more()
            assert await server.stop() == 0
            servers[place] = await rig.serve(port=server.port)
        await some_more()
        stop.set()
    assert sorted(await api.ids(pid=1, limit=1000)) == sorted(accepted)


async def test_a_draining_process_fails_its_health_check_and_finishes_a_slow_request(rig):
    rig.configure(drain=2)
    api = await rig.define()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0{rig.directory.name}{id(rig)}")
        server = await rig.serve(env={"NOTIFY_SOCKET": f"@{rig.directory.name}{id(rig)}"})
        assert systemd.recv(100) == b"READY=1"
    body = b'{"id": 1, "record": {"pid": 1}}'
    head = f"POST /v1/history/1/records HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n"
    reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
    writer.write(f"{head}Authorization: Bearer {SERVICE}\r\n\r\n".encode() + body[:5])
    server.process.send_signal(signal.SIGTERM)
    statuses = []

    async def closed():
        try:
            statuses.append((await server.api("GET", "/healthz")).status)
        except aiohttp.ClientConnectionError:
            return True

    await eventually(closed)
    writer.write(body[5:])
    assert (await reader.read()).startswith(b"HTTP/1.1 201")
    writer.close()
    assert statuses[-1] == 503 and await server.exited() == 0
    assert await api.ids(pid=1) == ["1"]


async def test_giving_up_on_an_absent_mongodb_does_not_lock_its_client(tmp_path):
    with MongoServer(*QUIET) as mongo:
        async with Rig(mongo, tmp_path) as rig:
            api = await rig.define()
            mongo.kill()
            client = rig.store.clusters.mongo().client
            await eventually(lambda: not client.topology_description.has_writable_server())
            # Cancellations a step apart stand for our timeout meeting the driver's own.
            for steps in range(10, 30):
                readings = [asyncio.create_task(rig.store.catalog.documents()) for _ in range(5)]
                for _ in range(steps):
                    await asyncio.sleep(0)
                while [reading for reading in readings if reading.cancel()]:
                    await asyncio.sleep(0)
            await asyncio.to_thread(mongo.start)
            async with asyncio.timeout(20):
                assert await api.ids(pid=1) == []


async def test_mongodb_going_away_loses_no_acknowledged_write_and_gives_503(tmp_path):
    with MongoServer(*QUIET) as mongo:
        async with Rig(mongo, tmp_path) as rig:
            await rig.define()
            await rig.define(hid=2)
            rig.configure(timeout=2)
            api, feed = (await rig.serve()).api, await rig.feed(2)
            numbers, acknowledged = itertools.count(), set()

            async def status():
                id = str(next(numbers))
                async with asyncio.timeout(20):  # the driver's own limits are 30 s, and none
                    answer = await api("POST", "1/records", {"id": id, "record": {"pid": 1}})
                if answer.status == 201:
                    acknowledged.add(id)
                return answer.status

            async def write_until_killed():
                while (last := await status()) == 201 or mongo.process:
                    assert last in (201, 503)
                assert last == 503

            async def answers(path, wanted):
                return (await api("GET", path)).status == wanted

            mongo.process.send_signal(signal.SIGSTOP)
            assert await asyncio.gather(status(), answers("1?pid=1", 503)) == [503, True]
            mongo.process.send_signal(signal.SIGCONT)

            async with asyncio.TaskGroup() as writers:
                for _ in range(8):
                    writers.create_task(write_until_killed())
                await eventually(lambda: len(acknowledged) > 200)
                mongo.kill()
            await eventually(lambda: answers("/healthz", 503))
            with pytest.raises(Unavailable):
                await feed([{"id": 1, "pid": 1}])

            await asyncio.to_thread(mongo.start)
            await eventually(lambda: answers("/healthz", 200))
            await eventually(lambda: answers("1?pid=1", 200))
            assert acknowledged <= set(await api.ids(pid=1, limit=1000))


class Router(MongoServer):
    def command(self):
        place = f"--port={self.port}", "--bind_ip=127.0.0.1", "--nounixsocket"
        return [self.programs / "mongos", *place, *self.options]


@contextlib.contextmanager
def two_shards():
    """The config server is also the first shard, which saves starting a process."""
    with contextlib.ExitStack() as stack:
        sets = []
        for name, role in ("config", "--configsvr"), ("second", "--shardsvr"):
            server = stack.enter_context(MongoServer(role, f"--replSet={name}", *QUIET))
            host = f"127.0.0.1:{server.port}"
            with pymongo.MongoClient(host, directConnection=True) as client:
                members = [{"_id": 0, "host": host}]
                client.admin.command("replSetInitiate", {"_id": name, "members": members})
            sets.append(f"{name}/{host}")
        router = stack.enter_context(Router(f"--configdb={sets[0]}"))
        with pymongo.MongoClient(router.url()) as client:
            client.admin.command("transitionFromDedicatedConfigServer")
            client.admin.command("addShard", sets[1])
        yield router


async def test_both_models_through_mongos_with_the_documented_shard_keys(tmp_path):
    with two_shards() as router:
        async with Rig(router, tmp_path) as rig:
            await rig.define(hid=1, maxlength=2, entity=True)
            api = await rig.define(hid=2, maxlength=2, type="mongoarraymodel")
            keys = {"history_1": "_id", "history_1_records": "_id", "history_2": "pid"}
            for name, field in keys.items():
                target, key = f"{rig.name}.{name}", {field: "hashed"}
                rig.mongo.client.admin.command("shardCollection", target, key=key)
            for hid in 1, 2:
                records = [{"id": id, "record": {"pid": id % 20, "score": 0}} for id in range(60)]
                for _ in range(2):
                    await api.ok("POST", f"{hid}/records", records)
                await asyncio.gather(*(api.add(f"n{n}", hid, pid=99) for n in range(2)))
                await api.ok("PATCH", f"{hid}/records/20", {"score": 1})
                await api.ok("DELETE", f"{hid}/records/40")
                await rig.store.lists[hid].shelf.tidy()
                assert (await api.values(hid, pid=0))[0] == ("20", {"score": 1})
                for pid in range(1, 20):
                    assert await api.ids(hid, pid=pid) == [str(pid + 40), str(pid + 20)]
            feed = await rig.feed(1, 2)
            await feed([{"id": 100, "pid": 50}], deleted=[{"id": 41}])
            for hid in 1, 2:
                assert await api.ids(hid, pid=50) == ["100"]
                assert (await api.ids(hid, pid=1))[0] == "21"
            for name in keys:
                counts = rig.mongo[name].aggregate([{"$collStats": {"count": {}}}])
                assert [shard["count"] > 0 for shard in counts] == [True, True]
