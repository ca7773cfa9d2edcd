"""Sending rows to the handler, and making dead letters of those that it will never take."""

import contextlib
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial

import structlog

from pcdc_async.delivery.calls import Delivery, HandlerFailed
from pcdc_async.delivery.isolation import CONTROL_ROWS, Isolation
from pcdc_async.source.changes import Changes
from pcdc_async.source.keys import Key
from pcdc_async.source.source import ChangeSource, Source
from pcdc_async.source.stamps import BEGINNING, Span
from pcdc_async.state.dead_letters import DeadLetters
from pcdc_async.state.notes import Notes
from pcdc_async.state.versions import Versions

log = structlog.get_logger()

_Send = Callable[[Sequence[Key]], Awaitable[int]]


class Sender:
    """Under `compare` it has `notes`, and no row reaches the handler without a note."""

    def __init__(
        self,
        delivery: Delivery,
        source: Source,
        versions: Versions,
        dead_letters: DeadLetters,
        notes: Notes | None = None,
    ) -> None:
        self.rows_set_aside = 0
        """By this process."""
        self._delivery, self._source = delivery, source
        self._versions, self._dead_letters, self._notes = versions, dead_letters, notes

    async def deliver(self, changes: Changes, version: int, earlier_failures: int) -> None:
        """Return once each row is acknowledged or is a dead letter, or raise HandlerFailed."""
        async with self._noted(changes, version):
            await self.deliver_noted(changes, version, earlier_failures)

    async def deliver_noted(self, changes: Changes, version: int, earlier_failures: int) -> None:
        """Like `deliver`, for a caller that writes the note itself."""
        try:
            await self._delivery.send(changes, version)
        except HandlerFailed as failure:
            limit = self._delivery.settings.max_attempts
            is_last_attempt = limit is not None and earlier_failures + 1 >= limit
            send: _Send = partial(
                self.send_keys, with_gone=changes.hard_deletes, is_load=changes.is_load
            )
            if self._notes:  # the note is about these very values, so they are not read again
                places = {key: at for at, key in enumerate(changes.keys)}
                send = partial(self._send_again, changes, version, places)
            await self._isolate(changes.keys, failure, send, is_last_attempt)

    async def send(self, changes: Changes, version: int) -> None:
        """Make one attempt, or raise HandlerFailed."""
        async with self._noted(changes, version):
            await self._delivery.send(changes, version)

    async def send_keys(
        self,
        keys: Sequence[Key],
        with_gone: bool = False,
        source: ChangeSource | None = None,
        is_load: bool = False,
    ) -> int:
        """Read these rows as they are now and send them. Returns how many changes that made."""
        sent, fetch = 0, (source or self._source).fetch
        while keys:
            version, (count, found) = await self._versions.read(partial(fetch, keys, with_gone))
            for changes in found:
                await self.send(replace(changes, is_load=is_load), version)
                sent += len(changes.keys)
            keys = keys[count:]
        return sent

    async def isolate(self, keys: Sequence[Key], failure: HandlerFailed) -> None:
        """After `send_keys` has failed for these rows."""
        await self._isolate(keys, failure, self.send_keys, is_out_of_attempts=False)

    async def set_aside(self, key: Key, failure: HandlerFailed) -> None:
        await self._dead_letters.add(key, str(failure))
        self.rows_set_aside += 1
        name = self._delivery.settings.name
        log.error("a row is now a dead letter", capture=name, error=failure.redacted)

    def _noted(
        self, changes: Changes, version: int
    ) -> contextlib.AbstractAsyncContextManager[None]:
        return self._notes.around(changes, version) if self._notes else contextlib.nullcontext()

    async def _isolate(
        self, keys: Sequence[Key], failure: HandlerFailed, send: _Send, is_out_of_attempts: bool
    ) -> None:
        await Isolation(
            keys=keys,
            send=send,
            set_aside=self.set_aside,
            last_accepted=lambda: self._delivery.last_accepted,
            newest_keys=self._newest_keys,
            is_out_of_attempts=is_out_of_attempts,
        ).run(failure)

    async def _send_again(
        self, changes: Changes, version: int, places: dict[Key, int], keys: Sequence[Key]
    ) -> int:
        if keys[0] not in places:  # a control row from elsewhere
            return await self.send_keys(keys)
        await self._delivery.send(changes.at([places[key] for key in keys]), version)
        return len(keys)

    async def _newest_keys(self) -> list[Key]:
        if not self._source.schema.table.has_stamp:
            return await self._source.keys.some(CONTROL_ROWS)
        listing = await self._source.stamps.listing(Span(BEGINNING), CONTROL_ROWS, backwards=True)
        return list(listing.stamps)
