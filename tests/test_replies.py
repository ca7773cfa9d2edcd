"""Our own reading of replies, checked against real servers."""

import asyncio
import contextlib

import pytest

from pcdc_async.mysql import pool as pool_module
from pcdc_async.mysql.decoding import LONGEST_PACKET
from pcdc_async.toolkit import DatabaseError, MySQLSettings, Pool, ReplyTooLarge
from tests.support.writing import fill


@pytest.fixture(params=["aiomysql", "aiomysql by column", "asyncmy"])
async def pool(request, db, monkeypatch):
    monkeypatch.setattr(pool_module, "FAST_INSTALLED", request.param == "asyncmy")
    settings = MySQLSettings(url=db.url)
    with contextlib.closing(Pool(settings, 1, fast=request.param != "aiomysql")) as pool:
        yield pool


async def test_each_statement_has_its_result_and_an_error_leaves_the_session_usable(db, pool):
    db("CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, note TEXT) AUTO_INCREMENT = 300")
    notes = [None, "", *("é" * size for size in range(1, 700))]  # packet numbers pass 255
    values = ",".join("(NULL)" if note is None else f"('{note}')" for note in notes)
    async with pool.session() as session:
        _, added, none, found = await session.run(
            f"USE {db.name}; INSERT INTO t (note) VALUES {values}; SELECT id FROM t WHERE id = 0;"
            "SELECT note, id FROM t ORDER BY id"
        )
        assert (added.matched, added.insert_id, none.rows) == (len(notes), 300, ())
        assert list(found.rows) == [(note, id) for id, note in enumerate(notes, 300)]
        with pytest.raises(DatabaseError, match="more than 1 row"):  # after some rows have come
            await session.run("SELECT (SELECT id FROM t WHERE id <= a.id - 500) FROM t a")
        assert list(await session.query("SELECT 1")) == [(1,)]


async def test_queries_and_rows_that_fill_a_packet_exactly_or_pass_it(pool):
    async with pool.session() as session:
        for more in 0, 1:
            size = LONGEST_PACKET - len("\3SELECT LENGTH('') n") + more
            assert list(await session.query(f"SELECT LENGTH('{'x' * size}') n")) == [(size,)]
            size = LONGEST_PACKET - 4 + more  # four bytes give the length of the value
            ((text,),) = await session.query(f"SELECT REPEAT('x', {size})")
            assert len(text) == text.count("x") == size


async def test_a_reply_that_is_not_read_to_its_end_closes_the_connection(pool):
    async with pool.session() as session:
        with pytest.raises(ReplyTooLarge):
            await session.run("SELECT REPEAT('x', 5000000)", max_bytes=1000)
        assert not session.driver.alive
    async with pool.session() as session:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(session.driver.run("SELECT SLEEP(1)", None), 0.05)
        assert not session.driver.alive


@pytest.mark.parametrize("ending", ["cancel", "kill"])
async def test_a_reply_that_ends_between_its_rows_closes_the_connection(db, pool, ending):
    db("CREATE TABLE t (id INT PRIMARY KEY)")
    fill(db, 200, "t", stamp=None)
    sql = f"SELECT REPEAT('x', 1000), SLEEP(IF(id = 200, 60, 0)) FROM {db.name}.t ORDER BY id"
    async with pool.session() as session:
        ((id,),) = await session.query("SELECT CONNECTION_ID()")
        reading = asyncio.create_task(session.run(sql))
        while (
            db.one("SELECT STATE FROM information_schema.PROCESSLIST WHERE ID = %s", id)
            != "User sleep"
        ):
            await asyncio.sleep(0.05)
        if ending == "cancel":
            reading.cancel()
        else:
            db(f"KILL {id}")
        with pytest.raises(asyncio.CancelledError if ending == "cancel" else DatabaseError):
            await reading
        assert not session.driver.alive
