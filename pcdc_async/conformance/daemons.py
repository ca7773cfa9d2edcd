"""Tests that run the real command, from a MySQL server that they start."""

import contextlib
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from pcdc_async.conformance.batches import values
from pcdc_async.conformance.column_types import VALUES
from pcdc_async.conformance.rig import Rig
from pcdc_async.conformance.source import Source
from pcdc_async.sandbox import MySQLServer

_WITHIN = 120.0
_MIGRATIONS = [
    "ADD Added VARCHAR(9) DEFAULT 'new'",
    "MODIFY v BIGINT UNSIGNED; UPDATE orders SET v = 18446744073709551615 WHERE id = 1",
    "CHANGE Added Renamed VARCHAR(9)",
    "MODIFY v VARCHAR(30); UPDATE orders SET v = 'text' WHERE id = 2",
    "DROP Renamed; UPDATE orders SET v = id; ALTER TABLE orders MODIFY v INT NOT NULL",
    "DROP PRIMARY KEY, ADD PRIMARY KEY (v, id); DELETE FROM orders WHERE id = 3",
]


def fill(source: Source, count: int) -> None:
    source(
        "CREATE TABLE orders (id BIGINT PRIMARY KEY, v INT); "
        f"SET cte_max_recursion_depth = {count}; INSERT INTO orders WITH RECURSIVE n (i) AS "
        f"(SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {count}) SELECT i, i FROM n"
    )


def wait_until(condition: Callable[[], object]) -> None:
    """The destination may not exist yet."""
    give_up = time.monotonic() + _WITHIN
    while time.monotonic() < give_up:
        with contextlib.suppress(Exception):
            if condition():
                return
        time.sleep(0.1)
    assert condition()


class DaemonSuite:
    @pytest.fixture(scope="class")
    def source_server(self) -> Iterator[MySQLServer]:
        with MySQLServer("--skip-log-bin") as server:
            yield server

    @pytest.fixture
    def source(self, source_server: MySQLServer, rig: Rig, tmp_path: Path) -> Iterator[Source]:
        source = Source(source_server, rig, tmp_path)
        with source.connection:
            yield source

    def test_every_type_of_column(self, source: Source, rig: Rig) -> None:
        """A row for each value, and one with only NULL. Then one column changes in some rows."""
        columns = ", ".join(f"c{n} {kind}" for n, kind in enumerate(VALUES))
        source(
            f"CREATE TABLE orders (id INT PRIMARY KEY AUTO_INCREMENT, {columns}, "
            "updated_at DATETIME NOT NULL DEFAULT '2025-01-01', KEY (updated_at, id)); "
            "SET sql_mode = 'ALLOW_INVALID_DATES'; INSERT INTO orders () VALUES ()"
        )
        changes = []
        for n, (first, second, *others) in enumerate(VALUES.values()):
            for value in *others, second, first:
                source(f"INSERT INTO orders (c{n}) VALUES ({value})")
            ((id,),) = source("SELECT LAST_INSERT_ID()")
            changes.append(f"UPDATE orders SET c{n} = {second} WHERE id = {id}")
        count = 1 + sum(map(len, VALUES.values()))
        source.configure(compare=False, look_ahead=False)
        source.run("--once")
        assert source.differences() == {"rows": count}
        assert len(rig.rows("orders")) == count

        source("; ".join(changes))
        assert source.differences("--repair") == {"rows": count, "stale": len(VALUES)}

    def test_changes_of_the_schema(self, source: Source, rig: Rig) -> None:
        fill(source, 5)
        source.run("--once")
        for migration in _MIGRATIONS:
            source(f"ALTER TABLE orders {migration}")
            source.run("--once")
            assert source.differences().keys() == {"rows"}, migration
            if "Renamed VARCHAR" in migration:
                assert {row["Renamed"] for row in rig.rows("orders")} == {"new"}
        assert {id: int(v) for id, v in values(rig).items()} == {1: 1, 2: 2, 4: 4, 5: 5}

    def test_a_table_with_no_key_keeps_its_duplicates(self, source: Source, rig: Rig) -> None:
        source("CREATE TABLE orders (v INT); INSERT INTO orders VALUES (1), (1), (1), (2)")
        source.run("--once")
        source("DELETE FROM orders WHERE v = 1 LIMIT 1; UPDATE orders SET v = 3 WHERE v = 2")
        source.run("--once")
        assert sorted(row["v"] for row in rig.rows("orders")) == [1, 1, 3]
        assert source.differences() == {"rows": 3}

    def test_a_daemon_that_is_killed_again_and_again(self, source: Source, rig: Rig) -> None:
        fill(source, 6000)
        source.configure(batch_size=100, max_rows_per_second=3000)
        for round in range(3):
            daemon = source.start()
            try:
                wait_until(lambda: len(rig.rows("orders")) > 500 * (round + 1))  # noqa: B023
            finally:
                daemon.kill()
                daemon.wait()
            source(f"UPDATE orders SET v = v + 1 WHERE id % 7 = {round}")
            source(f"DELETE FROM orders WHERE id % 11 = {round}")
        source.configure()
        source.run("--once")
        assert values(rig) == dict(source("SELECT id, v FROM orders"))

    def test_verify_finds_edits_and_repairs_them(self, source: Source, rig: Rig) -> None:
        fill(source, 1200)
        source.run("--once")
        rig.tamper("orders", changed=2, removed=1100, added=5000)
        found = {"rows": 1200, "stale": 1, "missing": 1, "surplus": 1}
        assert source.differences(code=1) == found
        assert source.differences("--repair") == found
        assert values(rig) == dict(source("SELECT id, v FROM orders"))

    def test_a_destination_that_is_gone_is_loaded_again(self, source: Source, rig: Rig) -> None:
        fill(source, 1200)
        source.run("--once")
        rig.drop("orders")
        source.run("--once")
        assert values(rig) == dict(source("SELECT id, v FROM orders"))
