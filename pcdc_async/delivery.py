"""Handing changes to a capture's handler."""

import asyncio
import traceback
from collections.abc import Coroutine, Sequence
from datetime import date
from typing import Any

import structlog

from pcdc_async import metrics
from pcdc_async.batch import Batch
from pcdc_async.handler import Handler
from pcdc_async.keys import Key, as_text
from pcdc_async.progress import Progress
from pcdc_async.selection import Changes
from pcdc_async.source import Source

log = structlog.get_logger()

_LONGEST_ERROR = 2000


class HandlerFailed(Exception):
    """Its text is the handler's error, ready to be stored. `redacted` is the one to log."""

    def __init__(self, error: Exception, batch: Batch) -> None:
        text = f"{type(error).__name__}: {error}".encode(errors="replace").decode()
        super().__init__(text[:_LONGEST_ERROR])
        self.error = error
        self.redacted = _without_values(text, batch)[:_LONGEST_ERROR]
        frames = traceback.extract_tb(error.__traceback__)
        self.place = f"{frames[-1].filename}:{frames[-1].lineno}" if frames else None


class HandlerExited(Exception):
    """The handler raised SystemExit or the like, which ends the process with code 1."""


class Delivery:
    def __init__(self, handler: Handler, progress: Progress) -> None:
        self.handler = handler
        self.failures_in_a_row = 0
        self.last_accepted: Key | None = None
        self._progress = progress
        self._settings = progress.settings
        self._rows = metrics.ROWS.labels(self._settings.name)
        self._errors = metrics.ERRORS.labels(self._settings.name, "handler")
        self.calls = metrics.HandlerCalls(self._settings.name)
        self.recent_errors: list[tuple[str, str]] = []
        """Each as it is stored, and as the page may show it."""

    async def send(self, changes: Changes, version: int) -> None:
        """Return once the handler has acknowledged the changes, or raise HandlerFailed."""
        if not changes.keys:
            return
        is_lazy = self.handler.lazy_rows
        batch = Batch(
            capture=self._settings.name,
            database=self._settings.database,
            table=self._settings.table,
            key_columns=changes.key_columns,
            version=version,
            rows=changes.rows if is_lazy else list(changes.rows),
            deleted=changes.deleted if is_lazy else list(changes.deleted),
            hard_deletes=changes.hard_deletes,
            columns=changes.columns,
        )
        with self.calls.timed():
            error = await self.call(self.handler.handle(batch))
        if error:
            self._errors.inc()
            self.failures_in_a_row += 1
            failure = HandlerFailed(error, batch)
            self.recent_errors = [*self.recent_errors[-50:], (str(failure), failure.redacted)]
            if hook_error := await self.call(self.handler.on_error(batch, error)):
                reason = HandlerFailed(hook_error, batch).redacted
                log.warning("on_error has failed too", capture=batch.capture, error=reason)
            raise failure
        self._rows.inc(len(changes.keys))
        self.failures_in_a_row, self.last_accepted = 0, changes.keys[-1]

    async def send_keys(self, source: Source, keys: Sequence[Key], with_gone: bool = False) -> int:
        """Read these rows as they are now and send them. Returns how many changes that made."""
        sent = 0
        while keys:
            version = await self._progress.next_version()
            count, found = await source.fetch(keys, with_gone)
            for changes in found:
                await self.send(changes, version)
                sent += len(changes.keys)
            keys = keys[count:]
        return sent

    async def call(
        self, method: Coroutine[Any, Any, None], timeout: float | None = None
    ) -> Exception | None:
        """Run one of the handler's methods for up to `handler_timeout`, and return its error."""
        timeout = timeout or self._settings.handler_timeout
        # In a task of its own, so that a handler that ignores cancellation cannot hold us.
        task = asyncio.create_task(_error_of(method))
        try:
            await asyncio.wait([task], timeout=timeout)
        finally:
            timed_out = task.cancel()
        if timed_out:
            return TimeoutError(f"the handler timed out after {timeout:g} s")
        if task.cancelled():
            return RuntimeError("the handler raised CancelledError")
        return task.result()


async def _error_of(method: Coroutine[Any, Any, None]) -> Exception | None:
    try:
        await method
    except Exception as error:
        return error
    except (asyncio.CancelledError, GeneratorExit):
        raise
    except BaseException as error:
        raise HandlerExited(type(error).__name__) from None
    return None


def _without_values(text: str, batch: Batch) -> str:
    """Handlers quote rows in their errors, and logs travel further than tables do."""
    text = text[: 2 * _LONGEST_ERROR]
    leaves = [leaf for row in (*batch.rows, *batch.deleted) for leaf in _leaves(row)]
    values = set(map(as_text, leaves))
    values.update(s for v in leaves if isinstance(v, date) for s in (repr(v), v.isoformat()))
    for value in sorted(values, key=len, reverse=True):
        if len(value) >= 5:
            start = value[:_LONGEST_ERROR]
            text = text.replace(start, "<value>").replace(repr(start)[1:-1], "<value>")
    return text


def _leaves(value: Any) -> list[Any]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return [leaf for item in value for leaf in _leaves(item)]
    return [value.decode(errors="replace") if isinstance(value, bytes) else value]
