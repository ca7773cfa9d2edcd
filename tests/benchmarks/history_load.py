"""HTTP load for the history benchmarks. It shares the cores with the server, so is kept light."""

import asyncio
import itertools
import json
import random
import statistics
import time

from tests.history.rig import SERVICE

KEYS = 5000
WRITES_TO_A_READ = 30

_ids = itertools.count(1)


def game(keys=KEYS):
    id = next(_ids)
    return {"id": id, "pid": random.randrange(keys), "mpid": id % 7, "at": 1_800_000_000 + id}


def match():
    players = [{"pid": pid, "goals": pid % 3} for pid in random.sample(range(KEYS), 10)]
    return {"id": next(_ids), "mode": "cup", "players": players}


def percentiles(seconds):
    """p50 and p99, in milliseconds."""
    cuts = statistics.quantiles(seconds, n=100)
    return cuts[49] * 1000, cuts[98] * 1000


def latency(seconds):
    return "p50 {:.2f} ms, p99 {:.2f} ms".format(*percentiles(seconds))


class Connection:
    @classmethod
    async def to(cls, port):
        self = cls()
        self.reader, self.writer = await asyncio.open_connection("127.0.0.1", port)
        return self

    async def call(self, method, path, body=b""):
        """The seconds that it took, and the reply. Any failure ends the benchmark."""
        head = f"{method} /v1/history/{path} HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n"
        start = time.perf_counter()
        self.writer.write(f"{head}Authorization: Bearer {SERVICE}\r\n\r\n".encode() + body)
        head = await self.reader.readuntil(b"\r\n\r\n")
        length = int(head.partition(b"Content-Length: ")[2].partition(b"\r")[0])
        reply = await self.reader.readexactly(length)
        assert head.startswith(b"HTTP/1.1 20"), reply
        return time.perf_counter() - start, reply


async def steady_load(ports, request, seconds, *, connections):
    """Requests a second, and their times. `request()` gives the arguments of `Connection.call`."""
    times = []

    async def caller(port):
        connection = await Connection.to(port)
        while time.monotonic() < start + seconds:
            times.append((await connection.call(*request()))[0])
        connection.writer.close()

    start = time.monotonic()
    await asyncio.gather(*(caller(ports[n % len(ports)]) for n in range(connections)))
    return len(times) / (time.monotonic() - start), times


async def mixed_load(ports, hid, seconds, *, connections, records=1, rate=None):
    """Writes a minute, and the times of write and read requests. `rate` is in requests a second."""
    writes, reads = [], []

    async def caller(port):
        connection = await Connection.to(port)
        due = time.monotonic()
        while time.monotonic() < end:
            if rate:
                due += random.expovariate(rate / connections)
                await asyncio.sleep(due - time.monotonic())
            if len(writes) * records > WRITES_TO_A_READ * next_read[0]:
                next_read[0] += 1
                path = f"{hid}?pid={random.randrange(KEYS)}"
                reads.append((await connection.call("GET", path))[0])
            else:
                body = [
                    {"id": row["id"], "record": row} for row in (game() for _ in range(records))
                ]
                data = json.dumps(body if records > 1 else body[0]).encode()
                writes.append((await connection.call("POST", f"{hid}/records", data))[0])
        connection.writer.close()

    start, next_read = time.monotonic(), [0]
    end = start + seconds
    await asyncio.gather(*(caller(ports[n % len(ports)]) for n in range(connections)))
    return len(writes) * records / (time.monotonic() - start) * 60, writes, reads
