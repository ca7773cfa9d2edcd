"""Tests that call the handler themselves, with batches in any order. They need no MySQL."""

import asyncio
import contextlib
import random
import time
from collections.abc import AsyncIterator, Iterable
from typing import Any

import pytest

from pcdc_async.api.batch import Batch, Column, Row
from pcdc_async.api.errors import SetupError, Unavailable
from pcdc_async.config import CaptureSettings
from pcdc_async.conformance.rig import Rig
from pcdc_async.delivery.loading import load_handler
from pcdc_async.delivery.verifiable import Scope, Verifiable
from pcdc_async.testing import make_batch

ID, V = Column("id", "bigint", False), Column("v", "int")
_EPOCH = 1_700_000_000_000_000
_RECOVERS_WITHIN = 60.0


def batch(
    version: int,
    rows: Iterable[Row] = (),
    deleted: Iterable[Row] = (),
    columns: Iterable[Column] = (ID, V),
    key: Iterable[str] = ("id",),
    table: str = "orders",
) -> Batch:
    """Versions are as large as real ones."""
    return make_batch(
        rows,
        deleted=deleted,
        version=_EPOCH + version,
        columns=columns,
        key_columns=key,
        capture=table,
        table=table,
    )


@contextlib.asynccontextmanager
async def started(
    rig: Rig, table: str = "orders", options: dict[str, Any] | None = None
) -> AsyncIterator[Verifiable]:
    keys = {"handler": rig.handler, "options": options or rig.options()}
    handler = load_handler(
        CaptureSettings.model_validate(keys | {"name": table, "database": "shop", "table": table})
    )
    assert isinstance(handler, Verifiable)
    await handler.check()
    await handler.start()
    try:
        yield handler
    finally:
        await handler.stop()


def values(rig: Rig, table: str = "orders") -> dict[int, int]:
    rows = rig.rows(table)
    found = {row["id"]: row["v"] for row in rows}
    assert len(found) == len(rows), "a key is there twice"
    return found


def scope() -> Scope:
    return Scope(
        capture="orders", database="shop", table="orders", key_columns=("id",), columns=(ID, V)
    )


async def until_taken(handler: Verifiable, again: Batch) -> None:
    give_up = time.monotonic() + _RECOVERS_WITHIN
    while True:
        try:
            return await handler.handle(again)
        except (Unavailable, SetupError):
            if time.monotonic() > give_up:
                raise
            await asyncio.sleep(0.1)


class BatchSuite:
    @pytest.mark.asyncio
    async def test_the_destination_is_made_for_an_empty_source(self, rig: Rig) -> None:
        async with started(rig) as handler:
            assert handler.empty_batches
            await handler.handle(batch(1))
        assert rig.rows("orders") == []

    @pytest.mark.asyncio
    async def test_shuffled_repeated_and_overlapping_batches(self, rig: Rig) -> None:
        chance, wanted, batches = random.Random(1), dict[int, int](), list[Batch]()
        for version in range(1, 31):
            ids = chance.sample(range(40), 12)
            if version % 3:
                wanted |= dict.fromkeys(ids, version)
                batches.append(batch(version, [{"id": id, "v": version} for id in ids]))
            else:
                wanted = {id: v for id, v in wanted.items() if id not in ids}
                batches.append(batch(version, deleted=[{"id": id} for id in ids]))
        batches += chance.sample(batches, 10)
        chance.shuffle(batches)

        async def work(handler: Verifiable) -> None:
            while batches:
                await until_taken(handler, batches.pop())

        async with started(rig) as first, started(rig) as second:
            await asyncio.gather(*map(work, (first, first, second, second)))
        assert values(rig) == wanted

    @pytest.mark.asyncio
    async def test_a_late_upsert_does_not_undo_a_delete(self, rig: Rig) -> None:
        async with started(rig) as handler:
            await handler.handle(batch(1, [{"id": 1, "v": 1}, {"id": 2, "v": 1}]))
            await handler.handle(batch(5, deleted=[{"id": 1}, {"id": 3}]))
            await handler.handle(batch(5, [{"id": 4, "v": 5}], deleted=[{"id": 2, "v": 5}]))
        async with started(rig) as handler:
            await handler.handle(batch(4, [{"id": id, "v": 4} for id in (1, 2, 3, 4)]))
            await handler.handle(batch(5, [{"id": 1, "v": 5}]))
            assert values(rig) == {4: 5}
            await handler.handle(batch(6, [{"id": 1, "v": 6}]))
            await handler.handle(batch(3, deleted=[{"id": 1}, {"id": 4}]))
        assert values(rig) == {1: 6, 4: 5}

    @pytest.mark.asyncio
    async def test_keys_that_are_alike_stay_apart(self, rig: Rig) -> None:
        parts = [Column(n, "varchar(300)", False, "utf8mb4", "utf8mb4_0900_bin") for n in "ab"]
        keys = [("x", ""), ("", "x"), ("X", ""), ("x ", ""), ("é", ""), ("e", ""), ("1:x", "0:")]
        keys += [("'\"\\/?#%", "\t\n"), ("y" * 300, "1"), ("y" * 300, "2")]
        rows = [{"a": a, "b": b, "v": v} for v, (a, b) in enumerate(keys)]
        async with started(rig) as handler:
            await handler.handle(batch(1, rows, columns=(*parts, V), key="ab"))
            await handler.handle(batch(2, (), [{"a": "x", "b": ""}], (*parts, V), key="ab"))
        assert sorted(rig.rows("orders"), key=lambda row: row["v"]) == rows[1:]

    @pytest.mark.asyncio
    async def test_a_batch_from_before_a_change_of_columns(self, rig: Rig) -> None:
        wide = ID, Column("v", "bigint"), Column("w", "int")
        async with started(rig) as first, started(rig) as second:
            await first.handle(batch(1, [{"id": 1, "v": 1}]))
            await second.handle(batch(3, [{"id": 2, "v": 2**40, "w": 3}], columns=wide))
            await first.handle(batch(2, [{"id": 2, "v": 2}, {"id": 3, "v": 2}]))
            await first.handle(batch(4, [{"id": 4, "v": 2**41, "w": 4}], columns=wide))
        found = {row["id"]: (row["v"], row.get("w")) for row in rig.rows("orders")}
        assert found == {1: (1, None), 2: (2**40, 3), 3: (2, None), 4: (2**41, 4)}

    @pytest.mark.asyncio
    async def test_shards_keep_their_own_keys(self, rig: Rig) -> None:
        if not (options := rig.shared_options("orders")):
            options = rig.options()
        options = options | {"source_column": "shard"}
        async with started(rig, "a", options) as first, started(rig, "b", options) as second:
            await first.handle(batch(2, [{"id": 1, "v": 1}, {"id": 2, "v": 1}], table="a"))
            await second.handle(batch(1, [{"id": 1, "v": 2}, {"id": 2, "v": 2}], table="b"))
            await first.handle(batch(3, deleted=[{"id": 2}], table="a"))
        tables = ["orders"] if rig.shared_options("orders") else ["a", "b"]
        found = sorted((r["shard"], r["id"], r["v"]) for t in tables for r in rig.rows(t))
        assert found == [("shop.a", 1, 1), ("shop.b", 1, 2), ("shop.b", 2, 2)]

    @pytest.mark.asyncio
    async def test_an_outage_is_unavailable_and_passes(self, rig: Rig) -> None:
        again = batch(2, [{"id": 1, "v": 2}])
        async with started(rig) as handler:
            await handler.handle(batch(1, [{"id": 1, "v": 1}, {"id": 2, "v": 1}]))
            with rig.outage():
                with pytest.raises(Unavailable):
                    await handler.handle(again)
                async with started(rig) as later:  # a daemon starts during an outage too
                    with pytest.raises(Unavailable):
                        await later.handle(again)
            await until_taken(handler, again)
        assert values(rig) == {1: 2, 2: 1}

    @pytest.mark.asyncio
    async def test_a_full_or_refusing_server_makes_no_dead_letter(self, rig: Rig) -> None:
        again = batch(2, [{"id": id, "v": 2} for id in range(1, 2000)])
        async with started(rig) as handler:
            await handler.handle(batch(1, [{"id": 1, "v": 1}]))
            with rig.refusing(), pytest.raises((Unavailable, SetupError)):
                await handler.handle(again)
            await until_taken(handler, again)
        assert values(rig) == dict.fromkeys(range(1, 2000), 2)

    @pytest.mark.asyncio
    async def test_marks_only_rise_and_go_with_the_destination(self, rig: Rig) -> None:
        async with started(rig) as handler:
            assert await handler.raise_mark(scope(), "a", 0) == 0
            await handler.handle(batch(1, [{"id": 1, "v": 1}]))
            await handler.handle(batch(3, [{"id": 2, "v": 3}]))
            asked = ("a", _EPOCH + 3), ("a", _EPOCH + 1), ("b", 0), ("a", 0)
            found = [await handler.raise_mark(scope(), *each) for each in asked]
            assert found == [0, _EPOCH + 3, 0, _EPOCH + 3]
            newer = await handler.written_after(scope(), [{"id": 1}, {"id": 2}], _EPOCH + 1)
            assert list(newer or ()) == [{"id": 2}]
            rig.drop("orders")
            assert await handler.raise_mark(scope(), "a", 0) == 0
            await until_taken(handler, batch(4, [{"id": 3, "v": 4}]))
            assert await handler.raise_mark(scope(), "a", 0) == 0
        assert values(rig) == {3: 4}

    @pytest.mark.asyncio
    async def test_rows_that_are_not_ours_can_be_refused(self, rig: Rig) -> None:
        rig.make_foreign("orders")
        careful = rig.options() | {"existing_rows": "refuse"}
        with pytest.raises(SetupError, match="we did not make it"):
            async with started(rig, options=careful) as handler:
                await handler.handle(batch(1, [{"id": 1, "v": 1}]))
        async with started(rig) as handler:
            await handler.handle(batch(2, [{"id": 2, "v": 2}]))
        async with started(rig, options=careful) as handler:  # it is ours now
            await handler.handle(batch(3, [{"id": 3, "v": 3}]))
        assert values(rig).keys() - {1000} == {2, 3}
