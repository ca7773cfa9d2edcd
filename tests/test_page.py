"""A page gives the same dicts, keys and JSON in both layouts of its rows. Needs no server."""

import hmac
import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from pcdc_async import Column, json_changes, json_keys, json_lines
from pcdc_async.api.rows import ByColumn
from pcdc_async.config import CaptureSettings
from pcdc_async.source.keyset import Order, Part
from pcdc_async.source.selection import Selection
from pcdc_async.source.stamps import StampType
from pcdc_async.source.table import Stamping, Table
from pcdc_async.testing import make_batch

NOON = datetime(2025, 1, 31, 12)
SKIP, UPSERT, DELETE = range(3)
COLUMNS = (
    Column("id", "int"),
    Column("total", "decimal(20,8)"),
    Column("doc", "json"),
    Column("took", "time"),
    Column("name", "varchar(9)", True, "gbk", "gbk_bin"),
    Column("email", "varchar(9)", True, "utf8mb4", "utf8mb4_bin"),
    Column("updated_at", "timestamp"),
)
# After the columns come the bytes of `name`, and the result of `where` and `deleted_when`.
RAW = [
    (1, "0.00000010", '{"n": 1.10}', timedelta(minutes=-30), "?", "a@b", NOON, b"\xa1\x40", UPSERT),
    (2, "1.00000000", "1", None, "two", None, NOON, None, SKIP),
    (3, None, None, None, None, None, NOON, None, DELETE),
    (4, None, "null", None, "four", None, "0000-00-00 00:00:00", None, UPSERT),
]
HASH = hmac.digest(b"k" * 32, b"a@b", "sha256").hex()


class CountedRow(tuple):
    """A transposition iterates over each row. Picking out one value does not."""

    iterations = 0

    def __iter__(self):
        self.iterations += 1
        return super().__iter__()


class NeverByRow(ByColumn):
    def __iter__(self):
        raise AssertionError("the columns were turned into rows")


def selection(columns=COLUMNS, **keys):
    order = Order([Part(columns[-1]), Part(columns[0])], StampType.parse(columns[-1].type))
    table = Table(
        columns=columns, key=columns[:1], key_order=None, stamping=Stamping("idx", order, "")
    )
    return Selection(table, CaptureSettings(table="orders", handler="jsonl", **keys), False)


def batch_of(changes):
    batch = make_batch(version=1, columns=changes.columns)
    return replace(batch, rows=changes.rows, deleted=changes.deleted)


@pytest.fixture(
    params=[list, lambda rows: ByColumn(zip(*rows, strict=True))], ids=["row", "column"]
)
def changes(request):
    chosen = selection(where="id", deleted_when="id = 3", hash_columns=["email"], hash_key="k" * 32)
    return chosen.changes(request.param(RAW))


def test_the_json_view(changes):
    batch = batch_of(changes)
    first, second, third = json_changes(batch)
    assert first.decode().endswith(
        '"op":"upsert","key":{"id":1},"version":1,"row":{"id":1,"total":"0.00000010",'
        f'"doc":{{"n":1.10}},"took":"-00:30:00","name":"?","email":"{HASH}",'
        '"updated_at":"2025-01-31T12:00:00Z"}}'
    )
    assert json.loads(second)["row"]["updated_at"] == "0000-00-00 00:00:00"
    assert json.loads(third)["op"] == "delete"
    assert json_lines(batch).splitlines() == [first, second, third]
    assert json_keys(batch) == [b'{"id":1}', b'{"id":4}', b'{"id":3}']


def test_the_dict_view(changes):
    assert changes.rows[0] == {
        "id": 1,
        "total": Decimal("1E-7"),
        "doc": {"n": 1.1},
        "took": timedelta(minutes=-30),
        "name": "?",
        "email": HASH,
        "updated_at": NOON.replace(tzinfo=UTC),
    }
    assert type(changes.rows[0]["name"]) is str
    assert [[row["id"] for row in rows] for rows in (changes.rows, changes.deleted)] == [
        [1, 4],
        [3],
    ]
    assert batch_of(changes).with_encoded_text(["name"]).rows[0]["name"].data == b"\xa1\x40"


def test_rows_with_no_encoded_text_stay_unread(changes):
    assert batch_of(changes).with_encoded_text(["email"], lazy=True).rows.unread_page
    assert isinstance(batch_of(changes).with_encoded_text(["email"]).rows, list)


def test_a_handlers_edits_reach_its_json_but_not_the_page(changes):
    page, batch = changes.rows.unread_page, batch_of(changes)
    before = page.dicts()
    batch.rows[0].update(id=9, name="edited")
    batch.rows[0]["doc"].clear()
    assert json_keys(batch)[0] == b'{"id":9}'
    assert batch.with_encoded_text(["name"]).rows[0]["name"] == "edited"
    assert page.dicts() == before
    assert (list(changes.keys), changes.keys[-1]) == ([(1,), (4,), (3,)], (3,))


@pytest.mark.parametrize("stamp", ["datetime", "timestamp"])
def test_a_page_is_transposed_at_most_once_on_its_way_to_json(stamp):
    chosen = selection((*COLUMNS[:4], Column("updated_at", stamp)))
    rows = [CountedRow((*row[:4], NOON)) for row in RAW]
    by_row, by_column = (
        batch_of(chosen.changes(raw))
        for raw in (rows, NeverByRow(zip(*((*row[:4], NOON) for row in RAW), strict=True)))
    )
    assert (json_keys(by_row), json_lines(by_row)) == (json_keys(by_column), json_lines(by_column))
    assert [row.iterations for row in rows] == [1] * len(RAW)
