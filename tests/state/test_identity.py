"""State refuses another source, and follows its own through failovers and restores."""

import contextlib
import json
import shutil
import sqlite3

import pytest

from pcdc_async.config import state_settings
from pcdc_async.source.table import TableName
from pcdc_async.state.identity.facts import Facts, Question, Sample, judge_by_samples, merged
from pcdc_async.state.identity.stored import StoredFacts
from pcdc_async.state.opening import elsewhere
from tests.support.mysql import FLAVOURS, Client
from tests.support.proxy import Balancer, Proxy
from tests.support.replication import Topology

REFUSED = 78
ORDERS = "CREATE TABLE orders (id INT PRIMARY KEY, note VARCHAR(40), card VARCHAR(40))"
STAMP = "updated_at DATETIME(6) NOT NULL DEFAULT NOW(6) ON UPDATE NOW(6)"


def fill(db, word, ids=range(1, 11)):
    rows = [(n, f"{word}{n}", f"card{n}") for n in ids]
    db.many("INSERT INTO orders (id, note, card) VALUES (%s, %s, %s)", rows)


def configure(pcdc, port=None, database=None, state=None, **keys):
    """The account has no grant but SELECT, which `make` gives it."""
    url = (
        f"mysql://reader:sesame@127.0.0.1:{port or pcdc.db.server.port}/{database or pcdc.db.name}"
    )
    top = {"state": {"url": state or f"sqlite:///{pcdc.directory}/pcdc.db"}}
    pcdc.configure(top=top, mysql={"url": url}, compare=True, **keys)


def make(db, word):
    db(ORDERS)
    db("CREATE USER IF NOT EXISTS reader IDENTIFIED BY 'sesame'")
    db(f"GRANT SELECT ON {db.name}.orders TO reader")
    fill(db, word)
    return db


def in_file(pcdc, sql):
    with contextlib.closing(sqlite3.connect(pcdc.directory / "pcdc.db")) as file, file:
        return file.execute(sql).fetchall()


def facts(pcdc):
    return json.loads(in_file(pcdc, "SELECT facts FROM zzz_pcdc_source")[0][0])


def notes(pcdc):
    return {id: row["note"] for id, row in pcdc.latest().items()}


@pytest.fixture
def shop(db):
    return make(db, "real")


@pytest.fixture(scope="module")
def other_server():
    with FLAVOURS["8.4"]() as server:
        yield server


@pytest.fixture
def twin(db, other_server):
    """An empty database of the same name on another server."""
    with contextlib.closing(Client(other_server)) as client:
        client.name = db.name
        client(f"CREATE DATABASE {db.name}; USE {db.name}")
        yield client


@pytest.mark.parametrize("store", ["sqlite", "mysql"])
async def test_another_database_is_refused_until_it_is_adopted(pcdc, shop, new_database, store):
    state = new_database().url if store == "mysql" else None
    configure(pcdc, state=state)
    assert "there is no state" in (await pcdc.run("state", "adopt", code=REFUSED)).stderr
    await pcdc.run("--once")
    staging = make(new_database(), "test")
    configure(pcdc, database=staging.name, state=state)
    for command in "--once", "check", "status", "verify":
        said = (await pcdc.run(command, code=REFUSED)).stderr
        assert f"was made for database `{shop.name}` at 127.0.0.1:" in said
        assert f"leads to database `{staging.name}`" in said
        assert "own url under [state]" in said
        assert "`pcdc-async state adopt`" in said
        assert (state.rpartition("/")[2] if state else "pcdc.db") in said
        assert "sesame" not in said
    assert len(pcdc.changes()) == 10

    await pcdc.run("state", "adopt")
    await pcdc.run("--once")
    assert notes(pcdc) == {n: f"test{n}" for n in range(1, 11)}
    configure(pcdc, state=state)
    await pcdc.run("check", code=REFUSED)


async def test_a_new_address_is_followed_and_only_a_run_stores_it(pcdc, shop):
    configure(pcdc)
    await pcdc.run("--once")
    before = facts(pcdc)
    shop("DELETE FROM orders")
    fill(shop, "new", [20])
    async with Proxy(shop.server.port) as proxy:
        configure(pcdc, proxy.port)
        await pcdc.run("check")
        assert facts(pcdc) == before
        await pcdc.run("--once")
    assert notes(pcdc) == {20: "new20"}
    assert facts(pcdc)["addresses"] == [f"127.0.0.1:{p}" for p in (proxy.port, shop.server.port)]


async def test_no_secret_and_no_value_is_stored(pcdc, shop):
    configure(pcdc)
    await pcdc.run("--once")
    assert facts(pcdc)["samples"][0]["question"]["columns"] == ["id", "note", "card"]
    configure(pcdc, hash_columns=["card"], hash_key="pepper")
    await pcdc.run("--once")
    assert [len(sample["checksums"]) for sample in facts(pcdc)["samples"]] == [10]
    for word in "card", "real", "sesame", "pepper":
        assert word not in json.dumps(facts(pcdc))


async def test_a_clean_stop_takes_new_samples(pcdc, shop):
    configure(pcdc)
    daemon = await pcdc.start()
    fill(shop, "real", [11])
    assert await daemon.stop() == 0
    assert [len(sample["checksums"]) for sample in facts(pcdc)["samples"]] == [11, 10]


async def test_missing_damaged_and_newer_facts(pcdc, shop):
    configure(pcdc)
    await pcdc.run("--once")
    before = facts(pcdc)
    in_file(pcdc, "DELETE FROM zzz_pcdc_source")
    await pcdc.run("--once")
    assert facts(pcdc) == before
    in_file(pcdc, """UPDATE zzz_pcdc_source SET facts = '{"format": 2}'""")
    assert "upgrade pcdc-async" in (await pcdc.run("--once", code=REFUSED)).stderr
    in_file(pcdc, "UPDATE zzz_pcdc_source SET facts = '{'")
    assert "damaged record" in (await pcdc.run("--once", code=REFUSED)).stderr
    await pcdc.run("state", "adopt")
    assert facts(pcdc) == before


async def test_state_that_is_moved_off_the_source_knows_it_at_once(pcdc, shop, new_database):
    pcdc.configure(compare=True)
    await pcdc.run("--once")
    assert "nothing to adopt" in (await pcdc.run("state", "adopt", code=REFUSED)).stderr
    await pcdc.run("state", "move", "sqlite:///pcdc.db")
    configure(pcdc, database=make(new_database(), "test").name)
    assert "was made for" in (await pcdc.run("--once", code=REFUSED)).stderr


async def test_a_first_start_that_is_refused_does_not_take_the_state(pcdc, shop, new_database):
    configure(pcdc, database=new_database().name)
    await pcdc.run("--once", code=REFUSED)
    configure(pcdc)
    await pcdc.run("--once")
    assert facts(pcdc)["database"] == shop.name


@pytest.mark.parametrize("store", ["sqlite", "mysql"])
async def test_only_one_of_two_first_starts_wins(pcdc, shop, new_database, store):
    staging = make(new_database(), "test")
    configure(pcdc, state=new_database().url if store == "mysql" else None)
    starts = [pcdc.spawn("--once", env={"PCDC_MYSQL__DATABASE": db.name}) for db in (shop, staging)]
    codes = [await start.exited() for start in starts]
    assert sorted(codes) == [0, REFUSED], [start.stderr for start in starts]
    assert "was made for" in starts[codes.index(REFUSED)].stderr
    assert {change["row"]["note"][:4] for change in pcdc.changes()} == {
        "test" if codes[0] else "real"
    }


async def test_a_locked_table_and_a_slow_view_are_left_out_of_the_samples(pcdc, shop):
    shop("CREATE TABLE locked LIKE orders; INSERT INTO locked SELECT * FROM orders")
    shop("CREATE VIEW slow AS SELECT id, SLEEP(600) AS note FROM orders")
    shop(f"GRANT SELECT ON {shop.name}.* TO reader")
    configure(pcdc)
    await pcdc.run("--once")
    captures = [{"table": name, "key_columns": ["id"]} for name in ("locked", "orders", "slow")]
    pcdc.configure(*captures, compare=True, top={"state": {"url": "sqlite:///pcdc.db"}})
    shop.another()("LOCK TABLES locked WRITE")
    await pcdc.run("state", "adopt")
    assert [s["question"]["table"]["name"] for s in facts(pcdc)["samples"]] == ["orders"]


@pytest.mark.parametrize("store", ["sqlite", "mysql"])
async def test_facts_are_replaced_only_by_one_who_has_read_them(pcdc, shop, new_database, store):
    url = new_database().url if store == "mysql" else f"sqlite:///{pcdc.directory}/pcdc.db"
    configure(pcdc, state=url)
    await pcdc.run("init")
    with contextlib.closing(elsewhere(state_settings({"url": url}))) as state:
        stored = StoredFacts(state)
        assert await stored.replace(None, seen("first"))
        assert not await stored.replace(None, seen("second"))
        read = await stored.text()
        assert await stored.replace(read, seen("third"))
        assert not await stored.replace(read, seen("fourth"))
        assert stored.parse(await stored.text()) == seen("third")


async def test_a_pattern_gives_samples_of_its_largest_tables(pcdc, shop):
    for n in range(8):
        shop(f"CREATE TABLE small{n} LIKE orders; INSERT INTO small{n} VALUES (1, 'a', 'b')")
    shop("CREATE TABLE without_key AS SELECT note FROM orders")
    shop("CREATE TABLE only_ids (id INT PRIMARY KEY) AS SELECT id FROM orders")
    shop("ANALYZE TABLE orders, without_key, only_ids")
    state = {"state": {"url": "sqlite:///pcdc.db"}}
    pcdc.configure(table=None, tables=["*"], top=state)
    await pcdc.run("--once")
    tables = [sample["question"]["table"]["name"] for sample in facts(pcdc)["samples"]]
    assert (tables[:2], len(tables)) == (["orders", "without_key"], 8)


@pytest.mark.slow
async def test_staging_is_refused_at_a_new_address_and_at_the_same(pcdc, shop, twin):
    make(twin, "test")
    async with Proxy(shop.server.port) as proxy:
        configure(pcdc, proxy.port)
        await pcdc.run("--once")
        before, proxy.target = facts(pcdc), twin.server.port
        for port in proxy.port, twin.server.port:
            configure(pcdc, port)
            assert "That server is new" in (await pcdc.run("--once", code=REFUSED)).stderr
    assert (facts(pcdc), len(pcdc.changes())) == (before, 10)


@pytest.mark.slow
@pytest.mark.parametrize("db", ["8.4", "mariadb"], indirect=True)
async def test_an_older_dump_in_a_fresh_server_is_followed(pcdc, shop, twin):
    make(twin, "real")
    async with Proxy(shop.server.port) as proxy:
        configure(pcdc, proxy.port)
        await pcdc.run("--once")
        shop("UPDATE orders SET note = 'later'")
        fill(shop, "later", [11])
        await pcdc.run("--once")
        proxy.target = twin.server.port
        locker = twin.another()
        locker("LOCK TABLES orders WRITE")
        assert "cannot tell yet" in (await pcdc.run("check", code=1)).stderr
        locker("UNLOCK TABLES")
        await pcdc.run("--once")
    assert notes(pcdc) == {n: f"real{n}" for n in range(1, 11)}


@pytest.mark.slow
@pytest.mark.parametrize("has_stamp", [False, True])
async def test_a_running_process_reads_nothing_from_a_stranger(pcdc, shop, twin, has_stamp):
    make(twin, "test")
    for db in (shop, twin) if has_stamp else ():
        db(f"ALTER TABLE orders ADD {STAMP}, ADD KEY (updated_at, id)")
    async with Proxy(shop.server.port) as proxy:
        configure(pcdc, proxy.port, compare_every=0.2)
        daemon = await pcdc.start()
        await pcdc.until(lambda: len(pcdc.changes()) == 10)
        proxy.target = twin.server.port
        proxy.drop_connections()
        await daemon.logged("was made for")

        proxy.target = shop.server.port
        fill(shop, "real", [11])
        await pcdc.until(lambda: 11 in pcdc.ids())
        assert {change["row"]["note"][:4] for change in pcdc.changes()} == {"real"}
        assert len(facts(pcdc)["servers"]) == 1

        twin("DELETE FROM orders")
        rows = shop("SELECT * FROM orders WHERE id < 11")
        twin("INSERT INTO orders VALUES " + ", ".join(["%s"] * len(rows)), *rows)
        proxy.target = twin.server.port
        proxy.drop_connections()
        await pcdc.until(lambda: len(facts(pcdc)["servers"]) == 2 and 11 not in pcdc.latest())


@pytest.mark.slow
async def test_a_restored_data_folder_is_followed(pcdc, new_database, tmp_path):
    with FLAVOURS["8.4"]() as server:
        pcdc.db = make(new_database(server), "old")
        server.kill()
        shutil.copytree(server.directory / "data", tmp_path / "backup")
        server.start()
        pcdc.db.another()("UPDATE orders SET note = 'new'")
        configure(pcdc)
        await pcdc.run("--once")
        server.kill()
        shutil.rmtree(server.directory / "data")
        shutil.move(tmp_path / "backup", server.directory / "data")
        server.start()
        await pcdc.run("--once")
    assert notes(pcdc) == {n: f"old{n}" for n in range(1, 11)}


@pytest.mark.slow
@pytest.mark.parametrize("gtids", [True, False])
async def test_a_promoted_replica_that_lacks_commits_is_followed(pcdc, new_database, gtids):
    with Topology(gtids=gtids) as servers:
        (replica,) = servers.replicas
        pcdc.db = make(new_database(servers.primary.server), "real")
        await servers.applied()
        replica.stop()
        # With GTIDs, it is followed though it has no row of our samples.
        pcdc.db(f"UPDATE orders SET note = 'lost' WHERE id > {0 if gtids else 7}")
        configure(pcdc)
        await pcdc.run("--once")
        servers.promote(replica)
        configure(pcdc, replica.port)
        await pcdc.run("--once")
    assert notes(pcdc) == {n: f"real{n}" for n in range(1, 11)}


@pytest.mark.slow
async def test_each_replica_behind_a_balancer_is_followed(pcdc, new_database):
    with Topology(replicas=2, gtids=False) as servers:
        pcdc.db = make(new_database(servers.primary.server), "real")
        await servers.applied()
        servers.replicas[1].stop()
        pcdc.db("UPDATE orders SET note = 'later' WHERE id > 1")
        await servers.replicas[0].applied()
        ports = [replica.port for replica in servers.replicas]
        async with Balancer() as balancer:
            configure(pcdc, balancer.port)
            for port, note in zip(ports, ["later", "real2"], strict=True):
                balancer.ports = [port]
                await pcdc.run("--once")
                assert notes(pcdc)[2] == note
    assert len(facts(pcdc)["servers"]) == 2


def question(table):
    return Question(TableName("shop", table), ("id", "note"), (("id", False),))


def seen(address, server="one", **tables):
    samples = tuple(Sample(question(name), tuple(rows)) for name, rows in tables.items())
    return Facts(database="shop", addresses=(address,), servers=(server,), samples=samples)


THREE = {"a": [1, 2, 3, 4], "b": [5, 6], "c": [7]}


@pytest.mark.parametrize(
    ("known", "answers", "at_the_same_address", "at_a_new_one"),
    [
        ({}, {}, "follow", "refuse"),
        ({"a": []}, {"a": [1]}, "follow", "refuse"),
        (THREE, {"a": [], "b": [9], "c": [9]}, "refuse", "refuse"),
        (THREE, {"a": [1], "b": [9], "c": [7]}, "follow", "refuse"),
        (THREE, {"a": [1, 2], "b": [9], "c": [7]}, "follow", "follow"),
        (THREE, {"a": [1, 2], "b": [9]}, "follow", "undecided"),
        (THREE, {"a": [9], "b": [9]}, "undecided", "refuse"),
    ],
)
def test_how_many_samples_must_fit(known, answers, at_the_same_address, at_a_new_one):
    answers = {question(name): rows for name, rows in answers.items()}
    verdicts = [judge_by_samples(seen("old", **known), seen(at), answers) for at in ("old", "new")]
    assert verdicts == [at_the_same_address, at_a_new_one]


def test_the_facts_stay_small_and_keep_the_newest():
    known = seen("address")
    for n in range(100):
        known = merged(known, seen(f"address{n}", f"server{n}", a=[n], **{f"table{n}": [n]}))
    assert known.servers == tuple(f"server{n}" for n in range(99, 83, -1))
    assert [s.checksums for s in known.samples[:8]] == [(n,) for n in range(99, 91, -1)]
    assert len(known.samples) == 8 + 7
    assert merged(known, seen("address99", "server99", a=[99], table99=[99])) == known
