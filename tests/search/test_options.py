"""What needs no server: the options, the names, and the documents."""

from datetime import UTC
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pcdc_async import Column, SetupError
from pcdc_plugins.search import Search
from pcdc_plugins.search.documents import decode, encode, matches, parse
from pcdc_plugins.search.names import by_field, digest, document_ids

URL = "http://127.0.0.1:1"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"url": "127.0.0.1:9200"}, "url must be like"),
        ({"url": "http://cdc:12/hunter2@127.0.0.1"}, "Percent-encode"),
        ({"url": "http://cdc:hunter2#@127.0.0.1"}, "Percent-encode"),
        ({"url": f"{URL}?password=hunter2"}, "url must be like"),
        ({"url": "http://cdc:hunter2@127.0.0.1", "api_key": "hunter2"}, "not both"),
        ({"url": "http://cdc:hunter2@127.0.0.1", "password": "hunter2"}, "already"),
        ({"password": "hunter2"}, "needs a user"),
        ({"api_key": "hunter2\nmore"}, "one word"),
        ({"tls_ca": "ca.pem"}, "https://"),
        ({"index": "é" * 128}, "255 bytes"),
        ({"index": "ZZZ_pcdc_state"}, "our own use"),
    ],
)
def test_a_wrong_option_is_named_and_no_secret_is(options, message):
    with pytest.raises(SetupError, match=message) as refused:
        Search(Search.Options(**{"url": URL} | options))
    assert "hunter2" not in str(refused.value)


def test_the_index_is_named_after_the_table():
    handler = Search(Search.Options(url="http://cdc:hunter2@127.0.0.1:1/"))
    assert handler.destination("_Order Items") == (URL, "%5forder%20items")


def test_two_columns_cannot_share_a_field():
    with pytest.raises(SetupError, match="exclude_columns"):
        by_field([Column("a.b", "int"), Column("a_b", "int")])


def test_ids_keep_their_spelling():
    keys = 7, "", f"#{digest('')}", b"\0\xff", Decimal("1.50")
    hashed = [f"#{digest(key)}" for key in keys[1:3]]
    assert document_ids([{"id": key} for key in keys], ["id"]) == ["7", *hashed, "00ff", "1.5"]
    for key in ("order", "Line"), ("Line", "order"):
        assert document_ids([{"order": 1042, "Line": 3}], key) == ["1:34:1042"]


_VALUES = {
    "bigint unsigned": st.integers(0, 2**64 - 1),
    "decimal(65,30)": st.decimals(-(10**34), 10**34, places=30),
    "double": st.floats(allow_nan=False, allow_infinity=False),
    "text": st.text(),
    "blob": st.binary(),
    "date": st.dates() | st.just("2022-11-00"),
    "datetime(6)": st.datetimes() | st.just("0000-00-00 00:00:00"),
    "timestamp(6)": st.datetimes(timezones=st.just(UTC)),
    "time(6)": st.timedeltas(),
}


@given(st.fixed_dictionaries({kind: values | st.none() for kind, values in _VALUES.items()}))
def test_a_document_gives_its_row_back(row):
    fields = by_field(Column(kind, kind) for kind in _VALUES)
    (document,) = encode([row], fields, ())
    assert b"\n" not in document
    assert decode(parse(document), fields) == row


@pytest.mark.parametrize(
    ("text", "stored", "is_same"),
    [
        ('{"a": 1, "b": [1.5]}', '{"b":[1.5],"a":1}', True),
        ("null", "null", True),
        ("not JSON", '"not JSON"', True),
        ("[1]", "[true]", False),
        ("0.10000000000000000001", "0.1", False),
        (None, "{}", False),
    ],
)
def test_json_is_compared_as_a_document(text, stored, is_same):
    assert matches([Column("j", "json")], {"j": text}, {"j": parse(stored)}) == is_same
