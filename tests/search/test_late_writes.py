"""No late upsert brings back a deleted document, though the server forgets its version at once."""

import asyncio
import random
import re

import pytest
from aiohttp import web

from pcdc_async import Column, Unavailable
from pcdc_async.conformance.batches import V, batch, started, until_taken, values
from pcdc_async.destination import ROW_ID
from tests.search.front import Front
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

ROWS = [{"id": 1, "v": 2}, {"id": 2, "v": 2}]
DELETE = batch(5, deleted=[{"id": 1}])


@pytest.fixture(autouse=True)
def forgetful_index(rig):
    """It is the user's own."""
    settings = {"gc_deletes": "0s", "number_of_shards": 2}
    rig.server("PUT", f"/{rig.index}", {"settings": settings})


@pytest.fixture
async def front(rig):
    async with Front(rig.server) as front:
        yield front


def through(front, rig):
    return started(rig, options=rig.options() | {"url": front.url})


def is_write(path, body):
    return path.startswith("/zzz_pcdc_write_") and body.startswith(b'{"index"')


async def forgotten(rig):
    """Wait until the server takes an old version of a document that is deleted now."""
    path = f"/{rig.index}/_doc/probe?version_type=external&version="
    version = rig.server("PUT", f"/{rig.index}/_doc/probe", {})["_version"]
    rig.server("DELETE", f"{path}{version + 9}")

    def is_taken():
        try:
            return rig.server("PUT", f"{path}1", {})
        except LookupError:
            return False

    await eventually(is_taken)
    rig.server("DELETE", f"/{rig.index}/_doc/probe")


async def test_a_batch_that_comes_after_the_server_has_forgotten(rig):
    async with started(rig) as handler:
        await handler.handle(batch(1, ROWS))
        await handler.handle(DELETE)
    await forgotten(rig)
    rig.server("POST", f"/{rig.index}/_forcemerge?max_num_segments=1")
    rig.server("POST", f"/{rig.index}/_close")
    rig.server("POST", f"/{rig.index}/_open")
    async with started(rig) as handler:
        await handler.handle(batch(2, ROWS))
    assert values(rig) == {2: 2}
    rig.server("POST", "/_refresh?expand_wildcards=all")
    for pattern in f"/{rig.index}", "/*", "":
        assert rig.server("GET", f"{pattern}/_count")["count"] == 1
        assert len(rig.server("GET", f"{pattern}/_search")["hits"]["hits"]) == 1


@pytest.mark.parametrize("crashes", [False, True])
@pytest.mark.parametrize("step", range(4), ids=["intent", "tombstones", "write", "end"])
async def test_a_delete_passes_an_upsert_at_each_of_its_requests(rig, front, step, crashes):
    steps = [
        lambda path, _: "/_doc/intent" in path,
        lambda path, body: "_mget" in path and b"deleted:" in body,
        is_write,
        lambda _, body: body.startswith(b'{"delete":{"_id":"intent'),
    ]
    async with through(front, rig) as slow, started(rig) as other:
        await slow.handle(batch(1, [{"id": 1, "v": 1}]))
        held = front.hold(steps[step])
        upsert = asyncio.create_task(slow.handle(batch(2, ROWS)))
        await held.arrived.wait()
        if crashes:
            upsert.cancel()
        await other.handle(DELETE)
        await forgotten(rig)
        await held.release()
        assert 1 not in values(rig)
        if not crashes:
            await upsert
            assert values(rig) == {2: 2}
    assert not rig.server("GET", "/_cat/indices/zzz_pcdc_write*?format=json")


@pytest.mark.parametrize("step", range(4), ids=["intents", "fence", "clear", "delete"])
async def test_a_delete_crashes_at_each_of_its_requests_and_comes_again(rig, front, step):
    steps = [
        lambda path, body: "_mget" in path and b"intent:" in body,
        lambda path, _: path == "/_aliases",
        lambda _, body: body.startswith(b'{"delete":{"_id":"intent'),
        lambda _, body: body.startswith(b'{"delete":{"_id":"1"'),
    ]
    async with through(front, rig) as slow, through(front, rig) as other:
        await slow.handle(batch(1, [{"id": 1, "v": 1}]))
        write = front.hold(is_write)
        upsert = asyncio.create_task(slow.handle(batch(2, ROWS)))
        await write.arrived.wait()
        upsert.cancel()
        held = front.hold(steps[step])
        delete = asyncio.create_task(other.handle(DELETE))
        await held.arrived.wait()
        delete.cancel()
        await other.handle(batch(6, deleted=[{"id": 1}]))
        await forgotten(rig)
        await write.release()
        assert values(rig) == {}
        await other.handle(batch(7, [{"id": 1, "v": 7}]))
        await held.release()
        await other.handle(batch(8, [{"id": 2, "v": 8}]))
    assert values(rig) == {1: 7, 2: 8}


async def test_a_write_that_passed_the_alias_before_the_fence_is_undone(rig, front):
    """The front stands for a node that has looked up the alias, and then waits."""
    async with through(front, rig) as slow, started(rig) as other:
        await slow.handle(batch(1, [{"id": 1, "v": 1}]))
        held = front.hold(is_write)
        upsert = asyncio.create_task(slow.handle(batch(2, ROWS)))
        await held.arrived.wait()
        await other.handle(DELETE)
        await forgotten(rig)
        (alias,) = rig.server("GET", f"/{rig.index}")[rig.index]["aliases"]
        front.redirect = lambda path: re.sub(r"zzz_pcdc_write_\w+", alias, path)
        await held.release()
        await upsert
    assert values(rig) == {2: 2}


async def test_only_a_race_for_one_key_changes_the_alias(rig, front):
    async with through(front, rig) as handler:
        await handler.handle(batch(1, [{"id": id, "v": 1} for id in (1, 2, 3)]))
        front.requests.clear()
        held = front.hold(is_write)
        upsert = asyncio.create_task(handler.handle(batch(2, [{"id": 2, "v": 2}])))
        await held.arrived.wait()
        await handler.handle(DELETE)
        await held.release()
        await upsert
        await handler.handle(batch(6, deleted=[{"id": 2}]))
    assert ("POST", "/_aliases") not in front.requests
    assert values(rig) == {3: 1}


async def test_intents_that_failed_writes_leave_are_cleared(rig, front):
    async with through(front, rig) as handler:
        await handler.handle(batch(1, ROWS))
        front.requests.clear()
        busy = lambda request, body: is_write(request.path, body)  # noqa: E731
        front.answer = lambda *sent: web.Response(status=429) if busy(*sent) else None
        for _ in range(130):
            with pytest.raises(Unavailable, match="429"):
                await handler.handle(batch(2, ROWS))
        front.answer = lambda *_: None
        await handler.handle(batch(3, [{"id": 3, "v": 3}]))
    assert ("POST", "/_aliases") in front.requests
    assert values(rig) == {1: 2, 2: 2, 3: 3}


async def test_writers_that_race_for_a_few_keys(rig):
    chance, wanted, batches = random.Random(2), {}, []
    for version in range(1, 61):
        ids = chance.sample(range(12), 4)
        if version % 2:
            wanted |= dict.fromkeys(ids, version)
            batches.append(batch(version, [{"id": id, "v": version} for id in ids]))
        else:
            wanted = {id: v for id, v in wanted.items() if id not in ids}
            batches.append(batch(version, deleted=[{"id": id} for id in ids]))

    async def work():
        async with started(rig) as handler:
            while batches:  # the newest come first
                await until_taken(handler, batches.pop())

    await asyncio.gather(*(work() for _ in range(4)))
    assert values(rig) == wanted


async def test_a_write_with_the_former_key_does_not_outlast_a_change_of_key(rig, front):
    def keyless(version, id):
        return batch(version, [{"_pcdc_id": id, "v": 0}], columns=(ROW_ID, V), key=["_pcdc_id"])

    keyed = batch(3, [{"v": 7}], columns=[Column("v", "int", False)], key="v")
    async with through(front, rig) as slow, started(rig) as other:
        await slow.handle(keyless(1, "a"))
        held = front.hold(is_write)
        upsert = asyncio.create_task(slow.handle(keyless(2, "b")))
        await held.arrived.wait()
        await other.handle(keyed)
        await held.release()
        with pytest.raises(Unavailable, match="older than a change of the key"):
            await upsert
    assert rig.server.documents(rig.index) == {"7": {"v": 7}}
