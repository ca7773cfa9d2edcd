"""Each bundled handler, loaded by its name in the real daemon."""

import json

import pytest
import redis
from aiohttp import web

from pcdc_async.sandbox import MySQLServer
from tests.handlers.kafka_cluster import MockCluster
from tests.handlers.receiver import receiving
from tests.handlers.tables import create_every_type, rows_of
from tests.support.daemon import ORDERS
from tests.support.mysql import QUICK
from tests.support.valkey import ValkeyServer

STAMP = """,
  updated_at DATETIME(6) NOT NULL DEFAULT CURRENT_TIMESTAMP(6) ON UPDATE CURRENT_TIMESTAMP(6),
  KEY (updated_at)"""


@pytest.fixture
def orders(db):
    db(f"{ORDERS}; INSERT INTO orders (v) VALUES (10), (20)")


def values(changes):
    return {change["key"]["id"]: change["row"]["v"] for change in changes}


async def test_jsonl_to_stdout(pcdc, orders):
    pcdc.configure(options={})
    lines = (await pcdc.run("--once")).stdout.splitlines()
    assert values(map(json.loads, lines)) == {1: 10, 2: 20}


async def test_webhook(pcdc, orders):
    async with receiving() as receiver:
        pcdc.configure(handler="webhook", options={"url": receiver.url})
        await pcdc.run("--once")
    assert values(receiver.accepted) == {1: 10, 2: 20}


@pytest.mark.parametrize("period", [3, 4])
async def test_a_receiver_that_answers_now_and_then_makes_no_dead_letters(pcdc, db, period):
    db(f"{ORDERS}; INSERT INTO orders () VALUES {', '.join(['()'] * 64)}")

    async def overloaded(request, changes):
        count = len(receiver.requests)
        if count < 100 and (len(changes) > 1 or count % period):
            return web.Response(status=502)

    async with receiving() as receiver:
        receiver.answer = overloaded
        options = {"url": receiver.url}
        pcdc.configure(handler="webhook", options=options, max_attempts=1, retry_delay=0.05)
        daemon = await pcdc.start()
        await pcdc.until(lambda: len(values(receiver.accepted)) == 64 or "dead" in daemon.stderr)
    assert not (await pcdc.run("dead-letters", "list", "orders")).stdout


async def test_redis_stream(pcdc, orders):
    with ValkeyServer() as valkey, redis.Redis.from_url(valkey.url) as client:
        pcdc.configure(handler="redis_stream", options={"url": valkey.url, "stream": "s"})
        await pcdc.run("--once")
        entries = client.xrange("s")
    assert values(json.loads(entry[b"data"]) for _, entry in entries) == {1: 10, 2: 20}


async def test_kafka(pcdc, orders):
    with MockCluster() as cluster:
        pcdc.configure(handler="kafka", options=cluster.options)
        await pcdc.run("--once")
        assert values(change for _, change, _ in cluster.messages()) == {1: 10, 2: 20}


@pytest.mark.parametrize(
    ("db", "target"), [("8.4", "mariadb"), ("mariadb", "8.4")], indirect=["db"]
)
async def test_mysql(pcdc, db, target, new_database):
    create_every_type(db, STAMP)
    copy = new_database(target)
    pcdc.configure(handler="mysql", options={"url": copy.url}, deleted_when="unseen = 0")
    await pcdc.run("--once")
    assert rows_of(copy) == rows_of(db)
    db("ALTER TABLE orders ADD note TEXT")
    db("UPDATE orders SET unseen = 0 WHERE id = 1; UPDATE orders SET note = 'new' WHERE id = 2")
    await pcdc.run("--once")
    assert rows_of(copy) == [row for row in rows_of(db) if row["id"] != 1]


@pytest.mark.parametrize("db", ["8.4", "mariadb"], indirect=True)
async def test_mysql_with_hard_deletes(pcdc, db, orders, new_database):
    copy = new_database()
    pcdc.configure(handler="mysql", options={"url": copy.url}, hard_deletes=True)
    await pcdc.run("init")
    await pcdc.run("--once")
    db("DELETE FROM orders WHERE id = 1; UPDATE orders SET id = 9 WHERE id = 2")
    await pcdc.run("--once")
    assert copy("SELECT * FROM orders") == db("SELECT * FROM orders")


async def test_mysql_with_members_that_the_server_cannot_name(pcdc, db, new_database):
    db(f"""CREATE TABLE orders (mood ENUM('😀', '😎') PRIMARY KEY, tags SET('a', '🔥') {STAMP});
        INSERT INTO orders (mood, tags) VALUES ('😀', 'a,🔥'), ('😎', '')""")
    copy = new_database()
    pcdc.configure(handler="mysql", options={"url": copy.url})
    await pcdc.run("--once")
    assert rows_of(copy) == rows_of(db)
    await pcdc.run("verify", "orders")


async def test_a_full_mirror_that_still_takes_updates_makes_no_dead_letters(pcdc, db, new_database):
    db(f"CREATE TABLE orders (id INT PRIMARY KEY, body LONGBLOB {STAMP})")
    db("INSERT INTO orders (id) VALUES (0)")
    db.many("INSERT INTO orders (id, body) VALUES (%s, REPEAT('x', 2e6))", range(1, 9))
    fixed_size = "--innodb-file-per-table=OFF", "--innodb-data-file-path=ibdata1:12M"
    with MySQLServer(*QUICK, *fixed_size) as server:
        copy = new_database(server)
        pcdc.configure(handler="mysql", options={"url": copy.url}, max_attempts=1)
        assert "is full" in (await pcdc.run("--once", code=1)).stderr
        assert copy("SELECT id FROM orders")
    assert not (await pcdc.run("dead-letters", "list", "orders")).stdout


async def test_mysql_onto_itself(pcdc, db, orders):
    pcdc.configure(handler="mysql", options={"url": db.url.replace("127.0.0.1", "localhost")})
    daemon = pcdc.spawn("--once")
    assert await daemon.exited() != 0
    assert "onto itself" in daemon.stderr
    assert not db("SHOW TABLES LIKE 'zzz_pcdc_versions%'")


@pytest.mark.parametrize(
    ("handler", "module", "extra"),
    [("kafka", "confluent_kafka", "kafka"), ("redis_stream", "redis", "redis")],
)
async def test_a_missing_extra(pcdc, orders, tmp_path, handler, module, extra):
    (tmp_path / f"{module}.py").write_text("raise ModuleNotFoundError")
    pcdc.configure(handler=handler)
    daemon = await pcdc.run(code=78, env={"PYTHONPATH": str(tmp_path)})
    assert f"pip install '.[{extra}]'" in daemon.stderr
    assert "Traceback" not in daemon.stderr
