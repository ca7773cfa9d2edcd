"""Ranges whose rows are decoded in several pieces, and hashed while the handler takes them."""

import pytest

from tests.comparing.consumer import configure, fill, since
from tests.support.scripted import POISON

ROWS = 1500


@pytest.fixture
def wide(items):
    """About four pieces. The key is not the first column, and a conversion applies."""
    items(
        "ALTER TABLE items ADD seen TIMESTAMP NOT NULL DEFAULT '2025-01-02' FIRST, "
        "ADD pad CHAR(250) NOT NULL DEFAULT (REPEAT('x', 250))"
    )
    fill(items, ROWS)
    return items


@pytest.mark.usefixtures("each_driver")
async def test_a_pass_agrees_with_the_hashes_that_a_load_took_late(pcdc, wide):
    configure(pcdc, partition_rows=5000, batch_size=700)
    await pcdc.run("--once")
    assert [change["row"]["id"] for change in pcdc.changes()] == list(range(1, ROWS + 1))

    wide(f"UPDATE items SET v = id WHERE id IN (1, 3, 701, {ROWS}); DELETE FROM items WHERE id = 9")
    await pcdc.run("--once")
    assert since(pcdc, ROWS) == [("delete", 9), *(("upsert", id) for id in (1, 3, 701, ROWS))]
    assert [change["row"]["v"] for change in pcdc.changes()[-4:]] == [1, 3, 701, ROWS]


async def test_a_load_that_fails_halfway_records_the_batches_before(pcdc, wide, script):
    wide(f"UPDATE items SET v = {POISON} WHERE id = 800")
    configure(pcdc, partition_rows=5000, batch_size=700, **script.keys(poison="shard"))
    await pcdc.run("--once", code=1)
    wide("DELETE FROM items WHERE id IN (800, 1450)")
    await pcdc.run("--once")
    assert script.ids() == [id for id in range(1, ROWS + 1) if id not in (800, 1450)]
    assert [row for batch in script.batches() for row in batch.deleted] == [{"id": 800}]


async def test_ranges_that_are_cut_from_a_sample_cover_a_key_with_a_gap(pcdc, items):
    fill(items, 9000)
    fill(items, 500, first=50_000)
    configure(pcdc, partition_rows=8000)
    await pcdc.run("--once")
    await pcdc.run("--once")
    assert since(pcdc, 0) == [("upsert", id) for id in (*range(1, 9001), *range(50_000, 50_500))]
    assert items.one("SELECT MAX(row_count) FROM zzz_pcdc_ranges") == 8000
