"""What readers get, in our indexes and in their own."""

import asyncio
import json
import re
from dataclasses import replace
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path
from urllib.parse import quote

import pytest
from structlog.testing import capture_logs

from pcdc_async import Column, Rejected, SetupError
from pcdc_async.conformance.batches import ID, V, batch, scope, started, values

pytestmark = pytest.mark.slow

MANUAL = Path(__file__).parents[2] / "docs/search.md"
ONE = batch(1, [{"id": 1, "v": 1}])


def found(rig, query, index=None):
    index = index or rig.index
    rig.server("POST", f"/{index}/_refresh")
    hits = rig.server("POST", f"/{index}/_search", {"query": query})["hits"]["hits"]
    return sorted(hit["_id"] for hit in hits)


def fields(rig):
    return rig.server("GET", f"/{rig.index}")[rig.index]["mappings"]["properties"]


async def read_back(handler, sent):
    """Whether `verify` would find the batch's rows, and no others."""
    asked = replace(scope(), columns=sent.columns, key_columns=sent.key_columns)
    keys = [key async for page in handler.keys(asked) for key in page]
    copies = [copy async for page in handler.read(asked, keys) for copy in page]
    return len(copies) == len(sent.rows) and all(
        any(handler.matches(asked, row, copy) for copy in copies) for row in sent.rows
    )


async def test_each_type_can_be_searched_also_in_a_column_that_is_added(rig):
    exact = f"{'9' * 35}.{'1' * 30}"
    cases = {
        "bigint unsigned": (2**64 - 1, 2**64 - 2, {"term": {"c0": 2**64 - 1}}),
        "decimal(12,2)": (Decimal("100.00"), Decimal("9.50"), {"range": {"c1": {"gt": 20}}}),
        "decimal(65,30)": (Decimal(exact), Decimal(exact[:-1]), {"term": {"c2.keyword": exact}}),
        "date": (date(2025, 1, 31), "0000-00-00", {"exists": {"field": "c3"}}),
        "longtext": ("Red shoes " * 9000, "x" * 90000, {"match": {"c4": "red"}}),
        "time": (timedelta(minutes=-30), timedelta(0), {"term": {"c5": "-00:30:00"}}),
        "enum('A b','a')": ("A b", "a", {"term": {"c6": "A b"}}),
    }
    columns = ID, *(Column(f"c{n}", kind, charset="utf8mb4") for n, kind in enumerate(cases))
    rows = [
        {"id": id} | {f"c{n}": case[id] for n, case in enumerate(cases.values())} for id in (0, 1)
    ]
    async with started(rig) as handler:
        await handler.handle(batch(1, columns=[ID]))
        await handler.handle(sent := batch(2, rows, columns=columns))
        assert await read_back(handler, sent)
    for *_, query in cases.values():
        assert found(rig, query) == ["0"], query


@pytest.mark.parametrize(
    ("kind", "plain", "others"),
    [
        ("bigint", [7, -1], []),
        ("varchar(700)", ["a/b ?#%é", "007", "#x", "é" * 256], ["", "é" * 257, "#" + "0" * 64]),
        ("date", [date(2025, 1, 31), "0000-00-00"], []),
        ("varbinary(9)", [], [b"", b"\0\xff"]),
        ("decimal(9,2)", [Decimal("1.25")], [Decimal("1.50")]),
    ],
)
async def test_a_document_is_at_its_key(rig, kind, plain, others):
    sent = batch(1, [{"id": id} for id in plain + others], columns=[Column("id", kind)])
    async with started(rig) as handler:
        await handler.handle(sent)
        assert await read_back(handler, sent)
    for id in map(str, plain):
        document = rig.server("GET", f"/{rig.index}/_doc/{quote(id, safe='')}")
        assert str(document["_source"]["id"]) == id


async def test_names_that_the_server_forbids(rig):
    names = "_id", "a", "a.b", ".", "_source", 'x "*"'
    columns = [Column(name, "int") for name in names]
    sent = batch(1, [dict.fromkeys(names, 1)], columns=columns, key=["_id"])
    options = rig.options() | {"index": rig.prefix + "Order Items/*,É"}
    async with started(rig, options=options) as handler:
        await handler.handle(sent)
        assert await read_back(handler, sent)
    document = dict.fromkeys(["col_id", "a", "a_b", "col_", "col_source", 'x "*"'], 1)
    assert rig.server.documents(rig.prefix + "order%20items%2f%2a%2cé") == {"1": document}


async def test_no_change_of_type_loses_a_row(rig):
    samples = {"int": 1, "json": '{"a": [1]}', "text": "é", "date": date.min, "blob": b"\xff"}
    samples |= {"double": 1e300, "bigint unsigned": 2**64 - 1, "time": timedelta(1)}
    kinds = list(samples)
    with capture_logs() as logs:
        async with started(rig) as handler:
            for turn in range(len(kinds)):  # each column has each type once
                now = {f"c{n}": kinds[(n + turn) % len(kinds)] for n in range(len(kinds))}
                columns = ID, *(Column(name, kind) for name, kind in now.items())
                row = {"id": 1} | {name: samples[kind] for name, kind in now.items()}
                await handler.handle(sent := batch(turn, [row], columns=columns))
                assert await read_back(handler, sent)
    warned = [field for entry in logs for field in entry.get("fields", ())]
    assert sorted(warned) == sorted(now)


async def test_the_mapping_of_a_user_stays_and_may_refuse_a_row(rig):
    own = {"v": {"type": "byte"}}
    rig.server("PUT", f"/{rig.index}", {"mappings": {"properties": own}})
    async with started(rig) as handler:
        with pytest.raises(Rejected, match="mapper_parsing_exception in the field 'v'") as refused:
            await handler.handle(batch(1, [{"id": 1, "v": 1}, {"id": 2, "v": 987654}]))
    assert "987654" not in str(refused.value)
    assert values(rig) == {1: 1}
    assert fields(rig)["v"] == own["v"] and fields(rig)["id"]["type"] == "long"


@pytest.mark.parametrize(
    ("index", "message"),
    [
        ({"mappings": {"dynamic": "strict"}}, "must allow each captured column"),
        ({"mappings": {"_routing": {"required": True}}}, "routing"),
        ({"settings": {"mapping.total_fields.limit": 1}}, "Limit of total fields"),
        ({"settings": {"default_pipeline": "absent"}}, "pipeline with id"),
    ],
)
async def test_an_index_that_would_refuse_each_row_makes_no_dead_letter(rig, index, message):
    rig.server("PUT", f"/{rig.index}", index)
    async with started(rig) as handler:
        with pytest.raises(SetupError, match=message):
            await handler.handle(ONE)


async def test_an_alias_of_the_user_is_followed_to_another_index(rig):
    old, new = f"{rig.prefix}old", f"{rig.prefix}new"
    rig.server("PUT", f"/{old}", {"aliases": {rig.index: {}}})
    async with started(rig) as handler:
        await handler.handle(ONE)
        await handler.raise_mark(scope(), "a", 5)
        rig.server("PUT", f"/{new}", {"aliases": {rig.index: {}}})
        with pytest.raises(SetupError, match="several indexes"):
            await handler.handle(batch(2))
        rig.server("DELETE", f"/{old}/_alias/{rig.index}")
        assert await handler.raise_mark(scope(), "a", 0) == 0
        await handler.handle(batch(3, [{"id": 3, "v": 3}]))
    assert [list(rig.server.documents(name)) for name in (old, new)] == [["1"], ["3"]]


@pytest.mark.parametrize("first", ["DELETE /{}", "POST /{}/_close"])
async def test_an_index_from_a_snapshot_has_no_mark(rig, first):
    place = f"/_snapshot/{rig.prefix}"
    rig.server("PUT", place, {"type": "fs", "settings": {"location": rig.prefix}})
    async with started(rig, options=rig.options() | {"existing_rows": "refuse"}) as handler:
        await handler.handle(ONE)
        rig.server("PUT", f"{place}/one?wait_for_completion=true", {"indices": rig.index})
        await handler.raise_mark(scope(), "a", 5)
        rig.server(*first.format(rig.index).split())
        rig.server("POST", f"{place}/one/_restore?wait_for_completion=true")
        assert await handler.raise_mark(scope(), "a", 0) == 0
        await handler.handle(batch(2, [{"id": 2, "v": 2}]))
    assert values(rig) == {1: 1, 2: 2}


@pytest.mark.parametrize("change", [{"rows": [{"id": 1, "v": 2}]}, {"deleted": [{"id": 1}]}])
async def test_a_snapshot_may_be_restored_beside_the_index(rig, change):
    place, copy = f"/_snapshot/{rig.prefix}", f"{rig.prefix}copy"
    rig.server("PUT", place, {"type": "fs", "settings": {"location": rig.prefix}})
    async with started(rig) as handler:
        await handler.handle(ONE)
        rig.server("PUT", f"{place}/one?wait_for_completion=true", {"indices": rig.index})
        rename = {"rename_pattern": ".+", "rename_replacement": copy}
        rig.server("POST", f"{place}/one/_restore?wait_for_completion=true", rename)
        await handler.handle(sent := batch(2, **change))
    assert (rig.rows("orders"), values(rig, "copy")) == (sent.rows, {1: 1})


async def test_a_deleted_index_comes_back_with_our_mapping(rig):
    async with started(rig) as handler:
        for change in ONE, batch(2, deleted=[{"id": 1}]), ONE:
            await handler.handle(change)
            assert fields(rig)["v"]["ignore_malformed"]
            rig.drop("orders")
    assert not rig.server("GET", "/_cat/indices/zzz_pcdc_write*?format=json")


async def test_verify_refuses_documents_that_no_change_can_reach(rig):
    rig.server("POST", f"/{rig.index}/_doc", {"id": 1, "v": 1})
    async with started(rig) as handler:
        await handler.handle(ONE)
        with pytest.raises(SetupError, match="_id is not made from its key"):
            await read_back(handler, ONE)


async def test_a_new_key_waits_until_the_rows_of_the_old_one_are_gone(rig):
    rekeyed = batch(2, [{"id": 5, "v": 1}], key="v")
    async with started(rig) as handler:
        await handler.handle(ONE)
        with pytest.raises(SetupError, match="must have the source's primary key"):
            await handler.handle(rekeyed)
        await handler.handle(batch(2, deleted=[{"id": 1}]))
        with pytest.raises(ConnectionError, match="read again"):  # the server remembers the id
            await handler.handle(rekeyed)
        await handler.handle(batch(3, rekeyed.rows, key="v"))
        await handler.handle(batch(4, deleted=[{"id": 1}]))
    assert rig.server.documents(rig.index) == {"1": {"id": 5, "v": 1}}


async def test_tables_whose_names_differ_only_in_case_know_of_each_other(rig):
    async with started(rig) as first, started(rig, "Orders") as second:
        assert first.destination("orders") == second.destination("Orders")
        await first.handle(ONE)
        assert not await first.other_writers(scope())
        await second.handle(batch(1, [{"id": 2, "v": 1}], table="Orders"))
        assert await first.other_writers(scope()) == {"Orders of shop.Orders"}


async def test_many_shards_start_at_once_and_each_reads_its_own(rig):
    options = rig.shared_options("orders") | {"source_column": "shard", "existing_rows": "refuse"}

    async def shard(n):
        columns = ID, V, Column(f"c{n % 3}", "text" if n % 2 else "int")
        row = {"id": 1, "v": n, f"c{n % 3}": "text" if n % 2 else n}
        asked = replace(scope(), capture=f"t{n}", table=f"t{n}")
        async with started(rig, f"t{n}", options) as handler:
            await handler.handle(batch(n, [row], columns=columns, table=f"t{n}"))
            assert [key async for page in handler.keys(asked) for key in page] == [{"id": 1}]
            return [row async for page in handler.read(asked, [{"id": 1}]) for row in page]

    assert await asyncio.gather(*map(shard, range(12))) == [[{"id": 1, "v": n}] for n in range(12)]


async def test_a_refused_row_is_a_dead_letter_and_the_others_arrive(rig, pcdc, db):
    rig.server("PUT", f"/{rig.index}", {"mappings": {"properties": {"v": {"type": "byte"}}}})
    db("CREATE TABLE orders (id INT PRIMARY KEY, v INT)")
    db("INSERT INTO orders VALUES (1, 1), (2, 987654), (3, 3)")
    pcdc.configure(handler="opensearch", options=rig.options(), compare=True)
    daemon = await pcdc.run("--once", code=1)
    assert "dead letter" in daemon.stderr
    assert values(rig) == {1: 1, 3: 3}


async def test_the_recipe_in_the_manual(rig, pcdc, db):
    recipe = MANUAL.read_text().partition("## A document from several tables")[2]
    sql, mapping, config = (
        re.findall(f"```{kind}\n(.*?)```", recipe, re.DOTALL)[0] for kind in ("sql", "json", "toml")
    )
    db(sql)
    db(
        "INSERT INTO brands VALUES (1, 'Acme'), (2, 'Other');"
        "INSERT INTO products VALUES (1, 1, 'Red anvil', 19.9), (2, 2, 'Rope', 5), (3, 1, '', 1);"
        "INSERT INTO variants VALUES (1, 1, 'A-S', 0), (2, 1, 'A-L', 4), (3, 2, 'R', 0)"
    )
    plan = db("EXPLAIN FORMAT=TREE SELECT * FROM product_documents WHERE id BETWEEN 2 AND 3")
    assert "Index range scan on p using PRIMARY" in str(plan) and "Materialize" not in str(plan)
    index = f"{rig.prefix}products"
    rig.server("PUT", f"/{index}", json.loads(mapping))
    config = config.replace("http://127.0.0.1:9200", rig.server.url)
    config = config.replace('index = "products"', f'index = "{index}"')
    pcdc.config.write_text(f'mysql.url = "{db.url}"\n{config}')
    in_stock = {"nested": {"path": "variants", "query": {"range": {"variants.stock": {"gt": 0}}}}}

    await pcdc.run("--once")
    document = rig.server("GET", f"/{index}/_doc/1")["_source"]
    document["variants"].sort(key=lambda variant: variant["stock"])
    variants = [{"sku": "A-S", "stock": 0}, {"sku": "A-L", "stock": 4}]
    wanted = {"id": 1, "name": "Red anvil", "price": "19.90", "brand": "Acme"}
    assert document == wanted | {"variants": variants}
    assert found(rig, in_stock, index) == ["1"]

    db("UPDATE brands SET name = 'Ajax' WHERE id = 1; UPDATE variants SET stock = 2 WHERE id = 3")
    db("DELETE FROM variants WHERE id = 2; DELETE FROM products WHERE id = 3")
    await pcdc.run("--once")
    assert found(rig, {"match": {"brand": "ajax"}}, index) == ["1"]
    assert found(rig, in_stock, index) == ["2"]
    await pcdc.run("verify", "product_documents")
