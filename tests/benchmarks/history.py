"""The history store's figures: python -m tests.benchmarks.history [PART ...]

The parts are batches, http, reads, fan_out, scale and shadow.
Lists have a maxlength of 20 and are full when timing starts. There are 30 writes to a read.
"""

import asyncio
import gc
import json
import random
import signal
import sys
import tempfile
import time
from datetime import timedelta
from functools import partial
from pathlib import Path
from unittest import mock

import uvloop
from pymongo import WriteConcern

from pcdc_async import Column
from pcdc_plugins.history.servers import MongoServer
from pcdc_plugins.history.storage.models import single
from pcdc_plugins.history.storage.models.base import Query
from pcdc_plugins.history.storage.reader import Selection
from tests.benchmarks.history_load import (
    KEYS,
    WRITES_TO_A_READ,
    Connection,
    game,
    latency,
    match,
    mixed_load,
    percentiles,
    steady_load,
)
from tests.history.rig import Rig
from tests.support.valkey import ValkeyServer

LIST = {"valuefields": ["mpid", "at"], "maxlength": 20}
MODELS = {1: "mongosinglemodel", 2: "mongoarraymodel"}
BATCH, WORKERS = 500, 4
MATCHES = {"each": "players", "pidfield": "pid", "valuefields": ["mode", "goals"], "maxlength": 20}
MONGODB = "7.0"  # conda-forge's builds of MongoDB 8 are debug builds.


async def fill(rig):
    """20 items for each key, in both models."""
    for hid, type in MODELS.items():
        await rig.define(LIST, hid=hid, type=type)
    feed = await rig.feed(*MODELS)
    for first in range(0, KEYS, 250):
        await feed([game() | {"pid": pid} for pid in range(first, first + 250) for _ in range(20)])
    await feed.handler.stop()


async def writes_a_second(write, read, size, trim=None, seconds=4):
    """WORKERS tasks each write `size` rows at a time. The clock stops when all is trimmed."""
    written = reads = 0

    async def worker():
        nonlocal written, reads
        while time.monotonic() < start + seconds:
            await write([game() for _ in range(size)])
            written += size
            while reads < written // WRITES_TO_A_READ:
                reads += 1
                await read(random.randrange(KEYS))

    start = time.monotonic()
    workers = asyncio.gather(*(worker() for _ in range(WORKERS)))
    while trim and not workers.done():
        await asyncio.wait([workers], timeout=1)
        await trim()
    await workers
    if trim:
        await trim()
    return written / (time.monotonic() - start)


async def batches(rig):
    for _ in range(2):  # to twice maxlength, from where each write has an item trimmed
        await fill(rig)
    gc.freeze()  # as the daemon does
    gc.set_threshold(100_000)
    plain = rig.store.clusters.mongo().plain
    await plain.insert_many({"_id": n, "items": [game() for _ in range(20)]} for n in range(KEYS))

    def baseline(collection):
        async def push(rows):
            change = {"$push": {"items": {"$each": rows, "$slice": -20}}}
            await collection.update_one({"_id": rows[0]["pid"]}, change, upsert=True)

        return writes_a_second(push, lambda pid: collection.find_one({"_id": pid}), 1)

    async def ours(hid):
        storage = rig.store.lists[hid].storage

        async def trim():  # at once, where it would wait two hours
            with mock.patch.object(single, "TOMBSTONE_LIFETIME", timedelta()):
                await storage.clean_up()

        def read(pid):
            return storage.reader.read(Selection(Query((str(pid),), limit=20)))

        await trim()
        feed = partial(await rig.feed(hid), columns=[Column(name, "int") for name in game()])
        return await writes_a_second(feed, read, BATCH, trim)

    runs = {
        "one $push a call": lambda: baseline(plain),
        "the same, unjournaled": lambda: baseline(
            plain.with_options(write_concern=WriteConcern(1))
        ),
        **{type: lambda hid=hid: ours(hid) for hid, type in MODELS.items()},
    }
    rounds = [{name: await run() for name, run in runs.items()} for _ in range(3)]
    rates = {name: sorted(r[name] for r in rounds)[1] for name in runs}
    durable, unjournaled, *_ = rates.values()
    print(f"Batches of {BATCH} from {WORKERS} workers, median of 3 (target: 2.5x the baseline)")
    for name, rate in rates.items():
        ratios = f"{rate / durable:.1f}x the baseline, {rate / unjournaled:.1f}x the unjournaled"
        print(f"  {name:<22} {rate:>7,.0f} writes/s  {ratios}")


async def http(rig):
    await fill(rig)
    ports = [(await rig.serve()).port for _ in range(2)]
    print("HTTP, two processes (target: 220,000 writes a minute)")
    for hid, type in MODELS.items():
        for records, connections in (1, 256), (30, 16), (1, 1):
            load = {"connections": connections, "records": records}
            rate, writes, reads = await mixed_load(ports, hid, 8 if connections > 1 else 5, **load)
            print(f"  {type}, {records} a request, {connections} connections: {rate:,.0f} a minute")
            print(f"    write {latency(writes)}; read {latency(reads)}")


async def reads(rig):
    await fill(rig)
    ports = [(await rig.serve()).port for _ in range(2)]

    def friends(hid):
        keys = [{"pid": pid} for pid in random.sample(range(KEYS), 50)]
        return "POST", f"{hid}/query", json.dumps({"keys": keys, "limit": 5}).encode()

    def own(hid):
        return "GET", f"{hid}?pid={random.randrange(KEYS)}"

    print("Only reads, two processes")
    for hid, type in MODELS.items():
        for name, request in ("a list of 20", own), ("5 each of 50 friends", friends):
            rate, _ = await steady_load(ports, partial(request, hid), 6, connections=32)
            _, alone = await steady_load(ports, partial(request, hid), 3, connections=1)
            print(f"  {type}, {name}: {rate:,.0f} a second; one caller {latency(alone)}")


async def fan_out(rig):
    """Each match has ten players, and is also stored whole."""

    def post(hid):
        row = match()
        return "POST", f"{hid}/records", json.dumps({"id": row["id"], "record": row}).encode()

    for hid, type in MODELS.items():
        await rig.define(MATCHES, hid=hid, type=type)
    ports = [(await rig.serve()).port for _ in range(2)]
    print(f"Matches of ten players: over HTTP, and captured in batches of {BATCH}")
    for hid, type in MODELS.items():
        for _ in range(2 * KEYS // 1000):  # This fills the lists.
            rows = [match() for _ in range(1000)]
            await rig.api.ok("POST", f"{hid}/records", [{"id": r["id"], "record": r} for r in rows])
        rate, _ = await steady_load(ports, partial(post, hid), 8, connections=256)
        _, alone = await steady_load(ports, partial(post, hid), 3, connections=1)
        feed, count, start = await rig.feed(hid), 0, time.monotonic()
        while time.monotonic() < start + 6:
            await asyncio.gather(*(feed([match() for _ in range(BATCH)]) for _ in range(WORKERS)))
            count += BATCH * WORKERS
        print(f"  {type}: {rate * 60:,.0f} a minute over HTTP; one caller {latency(alone)}")
        print(f"    captured: {count / (time.monotonic() - start):,.0f} a second")


async def scale(rig):
    await fill(rig)
    server = await rig.serve()
    connection = await Connection.to(server.port)

    async def times(hid, blocks):
        seconds = []
        for _ in range(3500):
            block, pid = random.randrange(blocks), random.randrange(KEYS)
            took, reply = await connection.call("GET", f"{hid}?pid={block * KEYS + pid}")
            assert len(json.loads(reply)["items"]) == 20
            seconds.append(took)
        return seconds[500:]

    def grow(hid):
        """Fifty times as many keys and items, copied within the server to save ten minutes."""
        collection = rig.mongo[f"history_{hid}"]
        collection.aggregate([{"$out": "first"}])
        for block in range(1, 50):
            pid = {"$add": [{"$toInt": "$s.k" if hid == 1 else "$pid"}, block * KEYS]}
            if hid == 1:
                fields = {"_id": {"$concat": [f"{block}-", "$_id"]}, "s.k": {"$toString": pid}}
            else:
                own = {"_id": {"$concat": [f"{block}-", "$$this._id"]}}
                items = {"$map": {"input": "$arrayData", "in": {"$mergeObjects": ["$$this", own]}}}
                fields = {"_id": {"$toString": pid}, "pid": pid, "arrayData": items}
            into = {"into": collection.name, "whenMatched": "fail"}
            rig.mongo.first.aggregate([{"$set": fields}, {"$merge": into}])
        rig.mongo.client.admin.command("fsync")
        stats = rig.mongo.command("collStats", collection.name)
        return stats["storageSize"] + stats["totalIndexSize"]

    print("Reading a random key's 20 items over HTTP, one connection (target: flat)")
    small = {hid: await times(hid, 1) for hid in MODELS}
    for hid, type in MODELS.items():
        size = await asyncio.to_thread(grow, hid)
        large = await times(hid, 50)
        ratio = percentiles(large)[0] / percentiles(small[hid])[0]
        print(f"  {type}, 100,000 items: {latency(small[hid])}")
        print(f"  {type}, 5,000,000 items: {latency(large)}; p50 {ratio:.2f}x; {size / 1e6:.0f} MB")


async def shadow(rig):
    with ValkeyServer() as valkey, MongoServer(version=MONGODB) as new:
        rig.configure(clusters={"new": new.url()}, timeout=3, shadow_timeout=5)
        await rig.define(LIST, rig.on_redis(valkey), hid=1)
        await rig.define(LIST, hid=2, mongoCluster="new")
        await rig.run("double-run", "start", 1, 2)
        server = await rig.serve()
        await mixed_load([server.port], 1, 8, connections=16, records=100)

        print("Redis shadowed on MongoDB, 300 requests a second (target: p99 at most 1.2x)")
        healthy = None
        for name, harm in ("healthy", 0), ("frozen", signal.SIGSTOP), ("killed", signal.SIGKILL):
            new.process.send_signal(harm)
            _, writes, reads = await mixed_load([server.port], 1, 20, connections=32, rate=300)
            p99 = percentiles(writes + reads)[1]
            healthy = healthy or p99
            status = Path(f"/proc/{server.process.pid}/status").read_text()
            memory = int(status.partition("VmRSS:")[2].split()[0]) / 1024
            print(f"  {name:<8} {latency(writes + reads)}; {p99 / healthy:.2f}x; {memory:.0f} MiB")


PARTS = {part.__name__: part for part in (batches, http, reads, fan_out, scale, shadow)}


async def _run(part):
    with MongoServer(version=MONGODB) as mongo, tempfile.TemporaryDirectory() as folder:
        async with Rig(mongo, Path(folder)) as rig:
            await part(rig)


def main(parts=()):
    random.seed(0)
    for name in parts or PARTS:
        uvloop.run(_run(PARTS[name]))


if __name__ == "__main__":
    main(sys.argv[1:])
