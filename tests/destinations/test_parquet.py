"""What is particular to Parquet: types, compaction, and crashes at each step."""

import asyncio
import itertools
import os
import random
import subprocess
import sys
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from structlog.testing import capture_logs

from pcdc_async import Column, Rejected, SetupError, Unavailable
from pcdc_async.conformance.batches import ID, V, batch, scope, started, values
from pcdc_plugins.parquet import ParquetOptions, files, folding, stores
from tests.destinations.parquet_rigs import FolderRig, present_state
from tests.support.waiting import eventually


@pytest.fixture
def rig(tmp_path):
    return FolderRig(tmp_path)


def eager(rig, **options):
    return started(rig, options=rig.options() | {"keep_replaced": 0} | options)


def row(id, v=1):
    return {"id": id, "v": v}


async def test_types_and_the_rules_for_what_does_not_fit(rig):
    moment = datetime(2025, 1, 31, 9, 30, 0, 1)
    cases = [
        ("bigint unsigned", 2**64 - 1, "uint64", 2**64 - 1),
        ("decimal(12,2)", Decimal("19.90"), "decimal128(12, 2)", Decimal("19.90")),
        ("decimal(65,0)", Decimal("9" * 65), "string", "9" * 65),
        ("datetime(6)", moment, "timestamp[us]", moment),
        ("date", "2022-11-00", "date32[day]", None),
        ("time", timedelta(minutes=-30), "int64", -1_800_000_000),
        ("blob", b"\0\xff", "binary", b"\0\xff"),
    ]
    given = {f"c{n}": case for n, case in enumerate(cases)}
    given["at"] = "timestamp", moment.replace(tzinfo=UTC), None, None
    names = {"_op": 1, "__op": 2, "_Version": 3}
    columns = [ID, *(Column(name, case[0]) for name, case in given.items())]
    columns += [Column(name, "int") for name in names]
    sent = {"id": 1, **{name: case[1] for name, case in given.items()}, **names}
    async with started(rig) as handler:
        with capture_logs() as logged:
            await handler.handle(batch(1, [sent], columns=columns))
        assert [line["column"] for line in logged] == ["c4"]
        asked = replace(scope(), columns=tuple(columns))
        (copy,) = await anext(handler.read(asked, [{"id": 1}]))
        assert handler.matches(asked, sent, copy)
        assert not handler.matches(asked, sent | {"c4": date(2022, 11, 1)}, copy)
    table = present_state(rig.root / "orders")
    found = [(str(table[f"c{n}"].type), table[f"c{n}"][0].as_py()) for n in range(len(cases))]
    assert found == [case[2:] for case in cases]
    assert table["at"][0].as_py() == sent["at"]
    assert [table[f"_{name}"][0].as_py() for name in names] == [1, 2, 3]


async def test_a_zero_date_in_a_key_is_rejected(rig):
    columns, zero = (Column("id", "date"), V), {"id": "0000-00-00"}
    async with started(rig) as handler:
        await handler.handle(batch(1, [row(date(2025, 1, 1))], columns=columns))
        with pytest.raises(Rejected, match="in the key 'id'"):
            await handler.handle(batch(2, [zero | {"v": 2}], columns=columns))
        await handler.handle(batch(3, deleted=[zero], columns=columns))
    assert values(rig) == {date(2025, 1, 1): 1}


async def test_live_changes_leave_few_files_and_deletes_stay(rig):
    async with eager(rig) as handler:
        await handler.handle(batch(2, deleted=[{"id": 0}]))
        for version in range(3, 60):
            await handler.handle(batch(version, [row(1 + version % 2, version)]))
        await eventually(lambda: len(rig.paths()) < 8)
        await handler.handle(batch(1, [row(0)]))
    assert values(rig) == {1: 58, 2: 59}


async def test_a_replaced_file_stays_for_queries_in_progress(rig):
    async with started(rig) as handler:
        for version in range(8):
            await handler.handle(batch(version, [row(version)]))
        await eventually(lambda: len(rig.paths()) == 9)
    assert len(rig.paths()) == 9
    async with eager(rig) as handler:
        await handler.handle(batch(9))
        await eventually(lambda: len(rig.paths()) == 1)
    assert values(rig) == dict.fromkeys(range(8), 1)


async def test_a_full_compaction_removes_the_values_of_a_deleted_row(rig):
    async with eager(rig, full_compaction_every=0.05) as handler:
        await handler.handle(batch(1, [row(1, 77)]))
        await handler.handle(batch(2, deleted=[{"id": 1}]))
        await eventually(lambda: len(rig.paths()) == 1)
    assert pq.read_table(rig.paths()[0], columns=["v", "_op"]).to_pylist() == [
        {"v": None, "_op": "delete"}
    ]


async def test_old_files_follow_a_change_of_types(rig):
    def columns(v, *more):
        return ID, Column("v", v), *more

    async with eager(rig) as handler:
        rows = [row(1, 1) | {"w": 1}, row(2, 2**40) | {"w": 2}]
        await handler.handle(batch(1, rows, columns=columns("bigint", Column("w", "int"))))
        await handler.handle(batch(2, columns=columns("text")))
        assert sorted(rig.rows("orders"), key=str) == [row(1, "1"), row(2, str(2**40))]
        await handler.handle(batch(3, columns=columns("int")))
        assert values(rig) == {1: "1", 2: str(2**40)}
        await handler.handle(batch(4, [row(2, 2)], columns=columns("int")))
        await handler.handle(batch(5, columns=columns("decimal(5,2)")))
        assert values(rig) == {1: Decimal("1.00"), 2: Decimal("2.00")}


async def test_many_parts_and_row_groups_and_a_key_that_turns_to_text(rig, monkeypatch):
    for module in files, folding:
        monkeypatch.setattr(module, "GROUP_BYTES", 1000)
    monkeypatch.setattr(folding, "PART_BYTES", 3000)
    chance, wanted = random.Random(1), {}
    as_text = Column("id", "varchar(9)"), V
    async with eager(rig) as handler:
        for version in range(20):
            ids = chance.sample(range(900), 200)
            wanted |= dict.fromkeys(map(str, ids), version)
            await handler.handle(batch(version, [row(id, version) for id in ids]))
        gone = [{"id": id} for id in list(wanted)[::3]]
        await handler.handle(batch(20, columns=as_text))
        await handler.handle(batch(21, deleted=gone, columns=as_text))
        for key in gone:
            del wanted[key["id"]]
        asked = replace(scope(), columns=as_text)
        assert [key["id"] async for page in handler.keys(asked) for key in page] == sorted(wanted)
        found = await anext(handler.read(asked, [{"id": str(id)} for id in range(900)]))
        assert {each["id"]: each["v"] for each in found} == wanted
    assert values(rig) == wanted


async def test_a_crash_at_each_step_of_a_compaction_loses_nothing(tmp_path, monkeypatch):
    """After the crash, no call that changes a file gets through."""
    monkeypatch.setattr(folding, "GROUP_BYTES", 1)
    monkeypatch.setattr(folding, "PART_BYTES", 1)
    for steps in itertools.count():
        rig, calls = FolderRig(tmp_path / str(steps)), itertools.count()

        def until_the_crash(method, calls=calls, steps=steps):
            def call(*arguments):
                if next(calls) >= steps:
                    raise OSError("the process has ended")
                return method(*arguments)

            return call

        async with started(rig) as handler:
            await handler.handle(batch(3, deleted=[{"id": 1}]))
            await handler.handle(batch(1, [row(1), row(2), row(3)]))
            await handler.handle(batch(2, [row(2, 2)]))
        for path in rig.paths():
            os.utime(path, (0, 0))
        with monkeypatch.context() as patch:
            for name in "create", "publish", "remove":
                patch.setattr(stores.Disk, name, until_the_crash(getattr(stores.Disk, name)))
            async with eager(rig) as handler:
                await handler.handle(batch(4))
        assert values(rig) == {2: 2, 3: 1}
        async with eager(rig) as handler:
            await handler.handle(batch(2, [row(1, 2)]))
        assert values(rig) == {2: 2, 3: 1}
        if next(calls) <= steps:
            break
    assert steps > 6


_WRITER = """
import asyncio, pathlib, sys
from tests.destinations.test_parquet import FolderRig, batch, eager, row

async def main(folder, first):
    async with eager(FolderRig(pathlib.Path(folder))) as handler:
        for id in range(int(first), 10**6, 10):
            await handler.handle(batch(2, [row(id, 2)], deleted=[row(-id)]))
            await handler.handle(batch(1, [row(id), row(-id)]))
            print(id, flush=True)

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.mark.slow
async def test_processes_that_write_and_compact_are_killed(rig, tmp_path):
    async def acknowledged(first):
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-c", _WRITER, tmp_path, str(first)),
            stdout=asyncio.subprocess.PIPE,
            cwd=Path(__file__).parents[2],
        )
        try:
            return [int(await process.stdout.readline()) for _ in range(40 + 7 * first)]
        finally:
            process.kill()
            await process.wait()

    ids = set(itertools.chain(*await asyncio.gather(*map(acknowledged, (1, 2, 3)))))
    found = values(rig)
    assert ids <= found.keys()
    assert set(found.values()) == {2}


async def test_the_file_and_then_its_folder_are_synced(rig, monkeypatch):
    synced, fsync = [], stores._fsync
    monkeypatch.setattr(stores, "_fsync", lambda path: (synced.append(Path(path)), fsync(path)))
    async with started(rig) as handler:
        await handler.handle(batch(1, [row(1)]))
    *made, file, folder = synced
    assert made == [rig.root.parent, rig.root, rig.root / "orders"]
    assert (file.parent.name, folder) == ("_pcdc", rig.root / "orders")


async def test_a_new_key_needs_the_old_rows_gone(rig):
    async with started(rig) as handler:
        await handler.handle(batch(1, [row(1)]))
        with pytest.raises(SetupError, match="remove the folder"):
            await handler.handle(batch(2, [row(1)], key=["v"]))
        await handler.handle(batch(3, deleted=[{"id": 1}]))
        await handler.handle(batch(4, [row(1, 5), row(1, 6)], key=["v"]))
        with pytest.raises(Unavailable, match="read again"):
            await handler.handle(batch(2, [row(7)]))
    assert sorted(each["v"] for each in rig.rows("orders")) == [5, 6]


async def test_another_table_a_damaged_file_and_a_newer_format_are_refused(rig):
    async with started(rig) as handler:
        await handler.handle(batch(1, [row(1)]))
        with pytest.raises(SetupError, match=r"holds the table shop\.orders"):
            await handler.handle(replace(batch(2, [row(2)]), database="other"))
        Path(rig.paths()[0]).write_text("this is not Parquet")
        with pytest.raises(SetupError, match="is damaged"):
            await handler.handle(batch(2, [row(2)]))
        (rig.root / "orders/pcdc2-new.parquet").touch()
        with pytest.raises(SetupError, match="newer pcdc-async"):
            await handler.handle(batch(2, [row(2)]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"path": "gs://lake"}, "a folder or s3://"),
        ({"path": "s3://me:hidden@lake"}, "options of their own"),
        ({"path": "lake", "region": "eu-west-1"}, "region needs a path"),
        ({"path": "s3://lake", "secret_key": "hidden"}, "give access_key"),
        ({"path": "s3://lake", "endpoint": "127.0.0.1:9000"}, "http://HOST:PORT"),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises(ValueError, match=message) as caught:
        ParquetOptions(**options)
    assert "hidden" not in str(caught.value)


def test_without_pyarrow_the_error_names_the_extra():
    script = "import sys; sys.modules['pyarrow'] = None; import pcdc_plugins.parquet"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "run pip install '.[parquet]'" in done.stderr


async def test_each_key_comes_once_while_compaction_removes_the_files(rig, monkeypatch):
    for module in files, folding:
        monkeypatch.setattr(module, "GROUP_BYTES", 500)
    monkeypatch.setattr(folding, "PART_BYTES", 1)
    folder = rig.root / "orders"

    async def fold_all(handler, version):
        for path in rig.paths():
            os.utime(path, (0, 0))
        await handler.handle(batch(version, [row(id) for id in range(version, 100, 2)]))
        await eventually(
            lambda: len({files.Name.parse(p.name).run for p in folder.glob("*.parquet")}) == 1
        )

    async with eager(rig) as handler:
        await handler.handle(batch(0, [row(id) for id in range(100)]))
        await fold_all(handler, 1)
        assert len(rig.paths()) > 1
        pages = handler.keys(scope())
        keys = list(await anext(pages))
        await fold_all(handler, 2)
        keys += [key async for page in pages for key in page]
    assert keys == [{"id": id} for id in range(100)]


async def test_source_column_cannot_be_added_to_files_that_lack_it(rig):
    async with started(rig) as handler:
        await handler.handle(batch(1, [row(1)]))
    async with eager(rig, source_column="shard") as handler:
        with pytest.raises(SetupError, match="filled with no source_column"):
            await handler.handle(batch(2, [row(2)]))
        rig.drop("orders")
        await handler.handle(batch(3, [row(3)]))
        assert [page async for page in handler.keys(scope())] == [[{"id": 3}]]
        assert await anext(handler.read(scope(), [{"id": 3}])) == [row(3)]
