"""For each other destination: a refusal, a load, a second run, and `verify`."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support import seaweedfs
from tests.support.opensearch import OpenSearchServer
from tests.support.postgres import PostgresServer
from tests.sync.conftest import PASSWORD, sent

pytestmark = pytest.mark.slow


async def sync_twice(db, user, destination, **env):
    """Afterwards, only Bram and his order 12 are left."""
    assert sent(await user.once(destination, env=env)) == {"customers": 2, "orders": 3}
    db("DELETE FROM customers WHERE id = 1")
    assert sent(await user.once(destination, env=env)) == {"customers": 1, "orders": 2}
    assert "2 of 2 copies" in await user.verify(**env)


async def test_parquet(db, user, tmp_path):
    theirs = [tmp_path / "taken" / table / "old.parquet" for table in ("customers", "orders")]
    for file in theirs:
        file.parent.mkdir(parents=True)
        pq.write_table(pa.table({"id": [99]}), file)
    refusal = (await user.once("parquet:taken", code=78)).stderr
    assert all(str(file.parent) in refusal for file in theirs)
    assert sorted(file for file in (tmp_path / "taken").rglob("*") if file.is_file()) == theirs

    await sync_twice(db, user, "parquet:lake")
    files = (tmp_path / "lake/orders").rglob("*.parquet")
    changes = [row for file in files for row in pq.read_table(file).to_pylist()]
    last = {row["id"]: row["_op"] for row in sorted(changes, key=lambda row: row["_version"])}
    assert last == {10: "delete", 11: "delete", 12: "upsert"}


async def test_opensearch(db, user):
    with OpenSearchServer() as server:
        for table in "customers", "orders":
            server("PUT", f"/taken-{table}/_doc/99?refresh=true", {"id": 99})
        refusal = (await user.once(f"opensearch+{server.url}/taken", code=78)).stderr
        assert "taken-customers" in refusal
        assert "taken-orders" in refusal

        await sync_twice(db, user, f"opensearch+{server.url}/shop")
        assert list(server.documents("shop-orders").values()) == [{"id": 12, "customer": 2}]


async def test_postgres(db, user):
    with PostgresServer() as server:
        server.sql(
            f"CREATE USER writer PASSWORD '{PASSWORD}'",
            "CREATE SCHEMA shop AUTHORIZATION writer",
            "GRANT CREATE ON SCHEMA public TO writer",
            "SET ROLE writer",
            "CREATE TABLE customers AS SELECT 99 AS id",
            "CREATE TABLE orders AS SELECT 99 AS id",
        )
        url, login = server.url(user="writer"), {"PCDC_DESTINATION_PASSWORD": PASSWORD}
        refusal = (await user.once(url, code=78, env=login)).stderr
        assert '"customers"' in refusal
        assert '"orders"' in refusal
        await user.once(server.url("absent", "writer"), code=78, env=login)
        await user.once(server.url(user="writer:s3cret-but-wrong"), code=78)

        await sync_twice(db, user, f"{url}?schema=shop", **login)
        assert server.sql("SELECT * FROM shop.orders") == [{"id": 12, "customer": 2}]


async def test_parquet_on_s3(db, user, monkeypatch):
    seaweedfs.without_cloud_metadata(monkeypatch)
    user.env["AWS_EC2_METADATA_DISABLED"] = "true"  # the fixture has copied the environment
    with seaweedfs.SeaweedFS() as server:
        folder = f"{seaweedfs.BUCKET}/shop"
        url = f"parquet:s3://{seaweedfs.ACCESS_KEY}@{folder}?endpoint={server.endpoint}"
        await sync_twice(db, user, url, PCDC_DESTINATION_PASSWORD=seaweedfs.SECRET_KEY)
        assert seaweedfs.SECRET_KEY not in next(user.states.glob("*.toml")).read_text()
        changes = pq.read_table(f"{folder}/customers", filesystem=server.files)
        assert "Bram" in changes["name"].to_pylist()


async def test_postgres_through_a_truncate_and_a_zero_date(db, user):
    db("CREATE TABLE orders_pkey (id INT PRIMARY KEY, day VARCHAR(20))")
    db("INSERT INTO orders_pkey VALUES (1, 'soon')")
    with PostgresServer() as server:
        await user.once(url := server.url())
        server.sql("TRUNCATE orders")
        db("SET sql_mode = ''; ALTER TABLE orders_pkey MODIFY day DATETIME")
        await user.once(url)
        await user.once(url)
        assert len(server.sql("SELECT * FROM orders")) == 3
        assert server.sql("SELECT * FROM orders_pkey") == [{"id": 1, "day": None}]
