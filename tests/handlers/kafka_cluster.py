"""librdkafka's mock cluster: brokers on loopback that speak the real protocol."""

import asyncio
import ctypes
import json
import struct
from contextlib import AbstractContextManager, asynccontextmanager, closing, suppress

from confluent_kafka import Consumer, KafkaError, TopicPartition, cimpl

PARTITIONS = 4
_PRODUCE = 0
API_VERSIONS, HANDSHAKE, AUTHENTICATE = 18, 17, 36

# The Python client has no calls that make the cluster fail, so we use the library under it.
_library = ctypes.CDLL(cimpl.__file__)


def _call(name, *arguments):
    function = getattr(_library, f"rd_kafka_{name}")
    function.restype = ctypes.c_void_p
    return ctypes.c_void_p(function(*arguments))


class MockCluster(AbstractContextManager):
    """One broker, with the topic `changes`."""

    def __init__(self):
        settings, no_text = _call("conf_new"), (None, ctypes.c_size_t(0))
        _call("conf_set", settings, b"log_level", b"0", *no_text)
        self._owner = _call("new", 0, settings, *no_text)
        self._cluster = _call("mock_cluster_new", self._owner, 1)
        _call("mock_topic_create", self._cluster, b"changes", PARTITIONS, 1)
        self.address = ctypes.string_at(_call("mock_cluster_bootstraps", self._cluster)).decode()
        self.options = {"topic": "changes", "bootstrap.servers": self.address}

    def set(self, state):
        """`up` or `down`."""
        _call(f"mock_broker_set_{state}", self._cluster, 1)

    def refuse(self, *codes):
        """Answer the next requests to produce with these errors."""
        errors = (ctypes.c_int * len(codes))(*codes)
        count = ctypes.c_size_t(len(codes))
        _call("mock_push_request_errors_array", self._cluster, _PRODUCE, count, errors)

    def messages(self):
        """The key, value and partition of every message. A tombstone's value is None."""
        settings = {"bootstrap.servers": self.address, "group.id": "test", "fetch.wait.max.ms": 10}
        found, ended = [], 0
        with closing(Consumer(settings | {"enable.partition.eof": True})) as consumer:
            consumer.assign([TopicPartition("changes", n, 0) for n in range(PARTITIONS)])
            while ended < PARTITIONS:
                message = consumer.poll(60)
                if message.error():
                    ended += 1
                else:
                    value = None if message.value() is None else json.loads(message.value())
                    found.append((message.key(), value, message.partition()))
        return found

    def ids(self):
        return sorted(change["key"]["id"] for _, change, _ in self.messages())

    def __exit__(self, *_):
        _call("mock_cluster_destroy", self._cluster)
        _call("destroy", self._owner)


@asynccontextmanager
async def refusing_logins(drop_at=None, mechanism="PLAIN"):
    """The mock cluster has no SASL. This broker has only SASL, and takes no password.

    It closes the connection in place of answering the request `drop_at`. Gives a handler's options.
    """
    offered = [(API_VERSIONS, 0, 3), (HANDSHAKE, 0, 1), (AUTHENTICATE, 0, 0)]
    versions = b"".join(struct.pack(">hhhx", *api) for api in offered)
    handshake_error = 0 if mechanism == "PLAIN" else KafkaError.UNSUPPORTED_SASL_MECHANISM
    replies = {
        API_VERSIONS: struct.pack(">hb", 0, len(offered) + 1) + versions + bytes(5),
        HANDSHAKE: struct.pack(">hih", handshake_error, 1, len(mechanism)) + mechanism.encode(),
        AUTHENTICATE: struct.pack(
            ">hh7si", KafkaError.SASL_AUTHENTICATION_FAILED, 7, b"Invalid", 0
        ),
    }

    async def serve(reader, writer):
        with closing(writer), suppress(EOFError, OSError):
            while True:
                request = await reader.readexactly(int.from_bytes(await reader.readexactly(4)))
                if (api := int.from_bytes(request[:2])) == drop_at:
                    return
                reply = request[4:8] + replies[api]
                writer.write(len(reply).to_bytes(4) + reply)

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        yield {
            "topic": "changes",
            "bootstrap.servers": f"127.0.0.1:{server.sockets[0].getsockname()[1]}",
            "security.protocol": "sasl_plaintext",
            "sasl": {"mechanism": "PLAIN", "username": "cdc", "password": "private"},
        }
