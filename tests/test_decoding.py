"""Both drivers must give what PyMySQL gives, in every view of a page of random values."""

import contextlib
import random
import re
import struct
from dataclasses import replace

import pytest

from pcdc_async import json_changes, json_keys, json_lines
from pcdc_async.api.debezium import debezium_lines
from pcdc_async.api.rows import Deferred
from pcdc_async.config import CaptureSettings, SourceSettings
from pcdc_async.destination import column_values
from pcdc_async.mysql import pool as pool_module
from pcdc_async.server.database import Database
from pcdc_async.source.source import Source
from pcdc_async.testing import make_batch

ROWS = 1000
SLOW = pytest.mark.slow


def double(r):
    bits = r.getrandbits(1) << 63 | r.randrange(2047) << 52 | r.getrandbits(52)  # a finite one
    (any_double,) = struct.unpack("<d", bits.to_bytes(8, "little"))
    edges = "-0", "0", "1e15", "1e16", "1e-5", "5e-324", "1.7976931348623157e308"
    return r.choice([repr(any_double), r.choice(edges), r.random(), r.randrange(10**18) * 1e3])


def day(r):
    usual = f"{r.randint(1, 9999):04}-{r.randint(1, 12):02}-{r.randint(1, 28):02}"
    return usual if r.random() < 0.99 else r.choice(["0000-00-00", "2025-00-07", "2025-02-30"])


def clock(r, hours=24):
    fraction = r.choice([0, 120_000, r.randrange(10**6)])
    return f"{r.randrange(hours):02}:{r.randrange(60):02}:{r.randrange(60):02}.{fraction:06}"


def text(r):
    return "".join(r.choices('a "\\\n\0é語😀', k=r.choice([0, 3, 20, 130])))


VALUES = {
    "BIGINT": lambda r: r.choice([-(2**63), 0, r.randrange(-(2**63), 2**63)]),
    "BIGINT UNSIGNED": lambda r: r.choice([2**64 - 1, r.getrandbits(64)]),
    "INT(6) ZEROFILL": lambda r: r.randrange(10 ** r.randrange(8)),
    "YEAR": lambda r: r.choice([0, 1901, 2155]),
    "BIT(9)": lambda r: r.getrandbits(9),
    "DOUBLE": double,
    "DOUBLE ZEROFILL": lambda r: r.random() * 1000,
    "DOUBLE(10,3)": lambda r: r.uniform(-1000, 1000),
    "FLOAT": lambda r: r.uniform(-1, 1) * 10 ** r.randint(-30, 30),
    "DECIMAL(30,10)": lambda r: f"{r.randint(-999, 999)}e{r.randint(-10, 10)}",
    "DECIMAL(8,2) ZEROFILL": lambda r: r.randrange(9999) / 100,
    "DATE": day,
    "DATETIME": lambda r: f"{day(r)} {clock(r)[:8]}",
    "DATETIME(2)": lambda r: f"{day(r)} {clock(r)[:11]}",
    "DATETIME(6)": lambda r: f"{day(r)} {clock(r)}",
    "TIMESTAMP(6) NULL": lambda r: r.choice(["0000-00-00", f"2025-03-30 {clock(r)}"]),
    "TIME(6)": lambda r: r.choice(["", "-"]) + clock(r, 838),
    "TEXT": text,
    "BLOB": lambda r: r.randbytes(r.choice([0, 1, 250, 251, 252])),
    "VARCHAR(9) CHARSET gbk": lambda r: r.choice([b"", b"?", b"\xa1\x40", b"\xb0\xa1"]),
    "JSON": lambda r: r.choice(["null", '{"a": [1.10, "\\n"]}', "12345678901234567890"]),
}


def views(changes):
    """The lines come first, since they decode piece by piece only until all rows are decoded."""
    batch = replace(make_batch(version=1, columns=changes.columns), rows=changes.rows)
    yield json_lines(batch)
    yield re.sub(rb'"ts_.s":\d+', b"", debezium_lines(batch))
    yield json_changes(batch), json_keys(batch)
    yield changes.hashes(), list(changes.keys), changes.last_read
    yield repr([column_values(batch.rows, column.name) for column in batch.columns])
    yield repr(list(batch.rows))  # -0.0 equals 0.0, and has another text


@pytest.fixture(params=["aiomysql", "asyncmy"])
async def database(request, db, monkeypatch):
    monkeypatch.setattr(pool_module, "FAST_INSTALLED", request.param == "asyncmy")
    with contextlib.closing(Database(SourceSettings(url=db.url), workers=1)) as database:
        await database.connect()
        yield database


@pytest.mark.parametrize("db", ["8.4", "8.0", "9", "mariadb"], indirect=True)
@pytest.mark.parametrize(
    ("seed", "nulls", "where"),
    [(1, 0.2, None), pytest.param(2, 0, None, marks=SLOW), pytest.param(3, 0.2, "c0", marks=SLOW)],
)
async def test_every_view_of_a_page(db, database, seed, nulls, where):
    r = random.Random(seed)
    columns = ", ".join(f"c{place} {kind}" for place, kind in enumerate(VALUES))
    db("SET sql_mode = 'ALLOW_INVALID_DATES', time_zone = '+00:00'")
    db(f"CREATE TABLE t (id INT PRIMARY KEY, {columns}, updated_at DATETIME, KEY (updated_at))")
    rows = [
        (id, *(None if r.random() < nulls else value(r) for value in VALUES.values()), "2025-01-01")
        for id in range(ROWS)
    ]
    db(f"INSERT INTO t VALUES {', '.join(['%s'] * ROWS)}", *rows)
    settings = CaptureSettings(database=db.name, table="t", handler="jsonl", where=where)
    selection = (await Source.open(database, settings)).schema.selection
    sql = f"SELECT {selection.sql} FROM {db.name}.t ORDER BY id"

    found = await database.rows("pages", sql)
    assert isinstance(found, Deferred) and len(found) == ROWS
    ours, theirs = (views(selection.changes(raw)) for raw in (found, db(sql)))
    for view, expected in zip(ours, theirs, strict=True):
        assert view == expected


@pytest.mark.parametrize("db", ["mariadb"], indirect=True)
async def test_a_surrogate_spoils_no_other_value_of_a_large_result(db, database):
    db("CREATE TABLE t (id INT PRIMARY KEY, v TEXT)")
    db("INSERT INTO t SELECT seq, REPEAT('é', 200) FROM seq_0_to_999")
    db("UPDATE t SET v = x'61EDA080' WHERE id = 7")
    rows = list(await database.rows("pages", f"SELECT * FROM {db.name}.t ORDER BY id"))
    assert rows == [(id, "a\ufffd\ufffd\ufffd" if id == 7 else "é" * 200) for id in range(1000)]


async def test_a_row_of_several_packets_keeps_its_place(database):
    sizes = 5, 200_000, 17_000_000, 6
    sql = " UNION ALL ".join(f"SELECT {size}, REPEAT('x', {size})" for size in sizes)
    rows = await database.rows("pages", sql)
    assert [(size, len(text)) for size, text in rows] == [(size, size) for size in sizes]
