"""The handler, which turns a batch into messages."""

import asyncio
from collections.abc import Sequence
from functools import partial

from pcdc_async import Batch, Handler, Rejected
from pcdc_async.toolkit import Shared, SharedCheck
from pcdc_plugins.kafka.options import KafkaOptions
from pcdc_plugins.kafka.producers import Message, open_producers, probe


class Kafka(Handler):
    Options = KafkaOptions
    lazy_rows = True

    def __init__(self, options: KafkaOptions) -> None:
        super().__init__(options)
        self._settings = options.client_settings()
        key = Kafka, frozenset(self._settings.items())
        self._producers = Shared(key, partial(open_producers, self._settings))
        self._check = SharedCheck(key)

    async def check(self) -> None:
        await self._check.run(partial(asyncio.to_thread, probe, self._settings))

    async def start(self) -> None:
        await self._producers.get()

    async def stop(self) -> None:
        await self._producers.release()

    async def handle(self, batch: Batch) -> None:
        keys = self.options.encode_keys(batch)
        await self._send(list(zip(keys, self.options.encode_changes(batch), strict=True)))
        if batch.deleted and self.options.is_debezium and self.options.tombstones:
            # They wait for the deletes, since a delete that is sent again must not pass its own.
            await self._send([(key, None) for key in keys[len(batch.rows) :]])

    async def _send(self, messages: Sequence[Message]) -> None:
        producers = await self._producers.get()
        if too_large := await producers.send(self.options.topic, messages):
            key, value = too_large[0]
            raise Rejected(
                f"a message of {len(value or key)} bytes is too large for Kafka: raise "
                "message.max.bytes in the options, and max.message.bytes of the topic"
            )
