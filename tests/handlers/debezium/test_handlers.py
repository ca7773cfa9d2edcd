"""Debezium's format in each handler, and the encoder on batches that no server is needed for."""

import base64
import json
import struct
from decimal import Decimal

import pytest
import redis
from confluent_kafka import KafkaError
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from pcdc_async import Column, Rejected, debezium_changes, debezium_keys
from pcdc_async.testing import make_batch
from pcdc_plugins.kafka import Kafka
from pcdc_plugins.redis_stream import RedisStream
from pcdc_plugins.webhook import Webhook
from tests.handlers.kafka_cluster import MockCluster
from tests.handlers.receiver import receiving
from tests.support.valkey import ValkeyServer

COLUMNS = Column("id", "int", nullable=False), Column("total", "decimal(12,2)")
BATCH = make_batch(
    [{"id": 7, "total": Decimal("19.90")}],
    deleted=[{"id": 8}],
    columns=COLUMNS,
    version=1798212385861197,
)
CHANGES = [("c", None, {"id": 7, "total": "B8Y="}), ("d", {"id": 8, "total": None}, None)]


def brief(change):
    return change and (change["op"], change["before"], change["after"])


def encoded(kind, value):
    batch = make_batch([{"id": 1, "v": value}], columns=[Column("v", kind)])
    return json.loads(debezium_changes(batch)[0])["after"]["v"]


async def test_webhook(started):
    async with receiving() as receiver:
        webhook = await started(Webhook, url=receiver.url, format="debezium", upsert_op="u")
        await webhook.handle(BATCH)
    assert list(map(brief, receiver.accepted)) == [("u", *CHANGES[0][1:]), CHANGES[1]]


async def test_redis_stream(started):
    with ValkeyServer() as valkey, redis.Redis.from_url(valkey.url) as client:
        stream = await started(RedisStream, url=valkey.url, stream="s", format="debezium")
        await stream.handle(BATCH)
        entries = [entry for _, entry in client.xrange("s")]
    assert [entry[b"key"] for entry in entries] == [b'{"id":7}', b'{"id":8}']
    assert [brief(json.loads(entry[b"value"])) for entry in entries] == CHANGES


@pytest.mark.parametrize(("options", "after"), [({}, [None]), ({"tombstones": False}, [])])
async def test_a_tombstone_follows_its_delete(started, options, after):
    with MockCluster() as cluster:
        kafka = await started(Kafka, **cluster.options, format="debezium", **options)
        cluster.refuse(KafkaError.MSG_SIZE_TOO_LARGE)  # so some messages are sent a second time
        await kafka.handle(BATCH)
        messages = cluster.messages()
    assert [brief(change) for key, change, _ in messages if key == b'{"id":7}'] == CHANGES[:1]
    assert [brief(c) for key, c, _ in messages if key == b'{"id":8}'] == [CHANGES[1], *after]


async def test_a_delete_that_is_too_large_gets_no_tombstone(started):
    with MockCluster() as cluster:
        kafka = await started(Kafka, **cluster.options, format="debezium")
        with pytest.raises(Rejected, match="too large"):
            await kafka.handle(make_batch(deleted=[{"id": 1, "body": "x" * 2_000_000}]))
        assert cluster.messages() == []


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"format": "avro"}, "'pcdc' or 'debezium'"),
        ({"format": "debezium", "upsert_op": "d"}, "'c' or 'u'"),
        ({"upsert_op": "u"}, "upsert_op needs format"),
        ({"tombstones": True}, "tombstones needs format"),
    ],
)
def test_wrong_options(options, words):
    with pytest.raises(ValidationError, match=words):
        Kafka.Options(topic="changes", **options)


def test_the_source_has_the_version():
    for change in debezium_changes(BATCH):
        source = json.loads(change)["source"]
        assert source["pcdc_version"] == source["pos"] == source["ts_us"] == BATCH.version
        assert source["ts_ms"] == 1798212385861


@given(st.integers(-(10**65) + 1, 10**65 - 1), st.integers(0, 30))
def test_a_decimal_keeps_every_digit(number, scale):
    data = base64.b64decode(encoded(f"decimal(65,{scale})", Decimal(f"{number}e-{scale}")))
    assert int.from_bytes(data, signed=True) == number
    assert len(data) == 1 or int.from_bytes(data[1:], signed=True) != number


@given(st.floats(width=32, allow_nan=False, allow_infinity=False))
def test_a_float_reads_back_as_it_is_stored(value):
    assert struct.pack("f", encoded("float", value)) == struct.pack("f", value)


@given(st.lists(st.sampled_from(["\\", "u001b", "\x1b", '"', "é", "\uffff", "😀", "\U0010ffff"])))
def test_a_key_reads_back_as_it_is_stored(parts):
    text = "".join(parts)
    (key,) = debezium_keys(make_batch([{"id": text}]))
    assert json.loads(key) == {"id": text}


def test_values_that_are_not_in_the_recording():
    assert encoded("vector(2)", struct.pack("<2f", 0.1, -2)) == [0.1, -2]
    assert encoded("point", b"") == {"x": None, "y": None, "wkb": "", "srid": None}
    assert encoded("date", "2022-02-30") is None
