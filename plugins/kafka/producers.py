"""The producers, which all captures with the same settings share."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Sequence
from functools import partial
from typing import Any

import structlog

from pcdc_async import SetupError, Unavailable

try:
    from confluent_kafka import KafkaError, KafkaException, Producer
except ImportError:
    raise SetupError(
        "the kafka handler needs the kafka extra: "
        "run pip install '.[kafka]' in the pcdc-async checkout"
    ) from None

log = structlog.get_logger()

Message = tuple[bytes, bytes | None]  # the key, and the value unless it is a tombstone
_MESSAGE_ERRORS = {KafkaError.INVALID_RECORD, KafkaError.INVALID_MSG}
# A producer goes on refusing a topic for these until its metadata is next refreshed.
_CACHED_ERRORS = {KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.UNKNOWN_TOPIC_OR_PART}


class _TopicRefused(Unavailable):
    """The producer remembers this answer, so the next attempt needs another producer."""


class Producers:
    """Each is made when it is first needed. Usually that is only the first."""

    def __init__(self, settings: dict[str, str]) -> None:
        self._usual = _Sender(settings)
        self._spare = _Sender(settings)
        self._singly = _Sender(settings | {"batch.num.messages": "1"})
        self._senders = self._usual, self._spare, self._singly
        self._refresh_interval = settings.get("topic.metadata.refresh.interval.ms", "300000")
        self._refused_at: dict[str, float] = {}

    async def send(self, topic: str, messages: Sequence[Message]) -> list[Message]:
        """Wait until the brokers have the messages. Return those that are too large."""
        sender = self._spare if self._was_refused_lately(topic) else self._usual
        try:
            too_large = await sender.send(topic, messages)
            # A broker refuses a whole set of messages for its size. So each is then sent alone.
            sender = self._singly
            return await sender.send(topic, too_large)
        except _TopicRefused as error:
            self._refused_at[topic] = time.monotonic()
            if sender is not self._usual:  # closing that would fail the batches of every topic
                sender.close()
            raise Unavailable(str(error)) from None

    def _was_refused_lately(self, topic: str) -> bool:
        if topic not in self._refused_at:
            return False
        seconds = 2 * float(self._refresh_interval) / 1000
        return seconds <= 0 or time.monotonic() < self._refused_at[topic] + seconds

    async def listen(self) -> None:
        """The client keeps its logs and errors in memory until it is polled, even when idle."""
        while True:
            await asyncio.sleep(1)
            for sender in self._senders:
                sender.poll()

    def close(self) -> None:
        for sender in self._senders:
            sender.close()


@contextlib.asynccontextmanager
async def open_producers(settings: dict[str, str]) -> AsyncIterator[Producers]:
    with contextlib.closing(Producers(settings)) as producers:
        listener = asyncio.create_task(producers.listen())
        try:
            yield producers
        finally:
            listener.cancel()
            await asyncio.wait([listener])


def probe(settings: dict[str, str]) -> None:
    """Raise SetupError if the brokers refuse our login. This blocks for up to three seconds."""
    errors: list[KafkaError] = []
    producer = _new_producer(settings | {"log_level": "0", "error_cb": errors.append})
    try:
        producer.list_topics(timeout=3)  # naming a topic could create it
    except KafkaException:
        producer.poll(0)
        for error in errors:
            if _is_refusal(error):
                raise SetupError(
                    f"kafka: {error.str()}: check the security, sasl and ssl settings"
                ) from None
        log.warning("cannot reach Kafka yet")


class _Sender:
    """A producer that is made when first needed, and again after a fatal error."""

    def __init__(self, settings: dict[str, str]) -> None:
        self._settings = settings
        self._producer: Producer | None = None

    async def send(self, topic: str, messages: Sequence[Message]) -> list[Message]:
        """Wait until the brokers have the messages. Return those refused as too large."""
        if not messages:
            return []
        if self._producer is None:
            self._producer = _new_producer(self._settings)
        producer = self._producer
        too_large: list[Message] = []
        failures: list[KafkaError] = []
        queued = reported = 0

        def report(at: int, error: KafkaError | None, _: object = None) -> None:
            nonlocal reported
            reported += 1
            if error is not None and error.code() == KafkaError.MSG_SIZE_TOO_LARGE:
                too_large.append(messages[at])
            elif error is not None:
                failures.append(error)

        pause = 0.002
        while reported < len(messages) and not failures:
            while queued < len(messages):
                key, value = messages[queued]
                try:
                    producer.produce(topic, value, key, on_delivery=partial(report, queued))
                except BufferError:  # the queue is full
                    pause = 0.01
                    break
                except KafkaException as error:
                    report(queued, error.args[0])
                queued += 1
            await asyncio.sleep(pause)
            pause = min(pause * 1.2, 0.1)
            self.poll()
            if self._producer is not producer:
                raise Unavailable("the producer failed for good, and will be replaced")
        if failures:
            code, problem = failures[0].code(), f"cannot write to {topic}: {failures[0].str()}"
            if code in _CACHED_ERRORS:
                raise _TopicRefused(problem)
            # Other partitions may be up, so other rows' success says nothing about these.
            raise (KafkaException if code in _MESSAGE_ERRORS else Unavailable)(problem)
        return too_large

    def poll(self) -> None:
        """Run the callbacks that are due, here on the loop."""
        try:
            if self._producer is not None:
                self._producer.poll(0)
        except KafkaException as error:  # only a fatal error is raised here
            log.warning("the Kafka producer failed", error=str(error))
            self.close()

    def close(self) -> None:
        producer, self._producer = self._producer, None
        if producer is not None:
            producer.purge(blocking=False)  # nothing queued has been acknowledged
            producer.poll(0)


def _is_refusal(error: KafkaError) -> bool:
    """librdkafka gives every failed SASL handshake one code. Only the text has the cause."""
    outages = KafkaError._TRANSPORT, KafkaError._TIMED_OUT
    if any(KafkaError(code).str() in error.str() for code in outages):
        return False
    return error.code() == KafkaError._AUTHENTICATION or "verify failed" in error.str()


def _new_producer(settings: dict[str, Any]) -> Producer:
    try:
        return Producer(settings | {"logger": logging.getLogger("kafka")})
    except KafkaException as error:
        raise SetupError(f"kafka: {error.args[0].str()}: correct the options") from None
    except (TypeError, ValueError) as error:
        raise SetupError(f"kafka: {error}: correct the options") from None
