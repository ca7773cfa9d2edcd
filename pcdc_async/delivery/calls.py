"""Handing changes to a capture's handler."""

import asyncio
import contextlib
import time
import traceback
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from typing import Any

import structlog

from pcdc_async.api.batch import Batch
from pcdc_async.api.errors import SetupError
from pcdc_async.api.handler import Handler
from pcdc_async.config import CaptureSettings
from pcdc_async.delivery.redaction import LONGEST_ERROR, Redactor, error_text
from pcdc_async.runtime import metrics
from pcdc_async.source.changes import Changes
from pcdc_async.source.keys import Key

log = structlog.get_logger()

CLEAN_UP_TIMEOUT = 2.0
"""For a cancelled call to end."""
_STOP_TIMEOUT = 5


class HandlerFailed(Exception):
    """Its text is the handler's error, ready to be stored. `redacted` is the one to log."""

    def __init__(self, error: Exception, text: str, redacted: str) -> None:
        super().__init__(text[:LONGEST_ERROR])
        self.error = error
        self.redacted = redacted
        frames = traceback.extract_tb(error.__traceback__)
        self.place = f"{frames[-1].filename}:{frames[-1].lineno}" if frames else None


class HandlerExited(Exception):
    """The handler raised SystemExit or the like, which ends the process with code 1."""


class Delivery:
    """One capture's handler. Each call to it has a deadline."""

    def __init__(
        self, handler: Handler, settings: CaptureSettings, runs_hooks: bool = True
    ) -> None:
        """Without `runs_hooks`, someone else calls the handler's `check`, `start` and `stop`."""
        self.handler, self._runs_hooks = handler, runs_hooks
        self.failures_in_a_row = 0
        self.last_accepted: Key | None = None
        self.settings = settings
        self.rows_delivered = 0
        self._rows = metrics.ROWS.labels(self.settings.name)
        self._errors = metrics.ERRORS.labels(self.settings.name, "handler")
        self.calls = metrics.HandlerCalls(self.settings.name)
        self.recent_errors: list[tuple[str, str]] = []
        """Each as it is stored, and as the page may show it."""
        self.empty_batch_error: Exception | None = None
        """That of the last empty batch, which has no value that its text could quote."""
        self.server: Callable[[], str | None] = lambda: None
        self.on_delivered: Callable[[Changes, int], None] = lambda changes, version: None

    async def send(self, changes: Changes, version: int) -> None:
        """Return once the handler has acknowledged the changes, or raise HandlerFailed."""
        if not changes.keys:
            return
        redactor, batch = Redactor(changes), self._batch(changes, version)
        with self.calls.timed():
            error = await self.call(self.handler.handle(batch))
        if error is not None:  # an exception can be false, as one with a length of 0 is
            self._errors.inc()
            self.failures_in_a_row += 1
            text = error_text(error)
            failure = HandlerFailed(error, text, await redactor.redact(text, batch))
            self.recent_errors = [*self.recent_errors[-50:], (str(failure), failure.redacted)]
            if (hook_error := await self.call(self.handler.on_error(batch, error))) is not None:
                reason = await redactor.redact(error_text(hook_error), batch)
                log.warning("on_error has failed too", capture=batch.capture, error=reason)
            raise failure
        self._rows.inc(len(changes.keys))
        self.rows_delivered += len(changes.keys)
        self.failures_in_a_row, self.last_accepted = 0, changes.keys[-1]
        self.on_delivered(changes, version)

    async def send_empty(self, changes: Changes, version: int) -> Exception | None:
        """Returns the handler's error."""
        if (
            error := await self.call(self.handler.handle(self._batch(changes, version)))
        ) is not None:
            self._errors.inc()
        self.empty_batch_error = error
        return error

    async def check(self) -> None:
        if self._runs_hooks:
            await self._hook("check", self.handler.check())

    async def start(self) -> None:
        if self._runs_hooks:
            await self._hook("start", self.handler.start())

    async def stop(self) -> None:
        if not self._runs_hooks:
            return
        if (error := await self.call(self.handler.stop(), _STOP_TIMEOUT)) is not None:
            name = self.settings.name
            log.warning("the handler did not stop cleanly", capture=name, error=error_text(error))

    @contextlib.asynccontextmanager
    async def started(self) -> AsyncIterator[None]:
        await self.start()
        try:
            yield
        finally:
            await self.stop()

    def _batch(self, changes: Changes, version: int) -> Batch:
        is_lazy = self.handler.lazy_rows
        return Batch(
            capture=self.settings.name,
            database=self.settings.database,
            table=self.settings.table,
            key_columns=changes.key_columns,
            version=version,
            rows=changes.rows if is_lazy else list(changes.rows),
            deleted=changes.deleted if is_lazy else list(changes.deleted),
            hard_deletes=changes.hard_deletes,
            columns=changes.columns,
            server=self.server() or "",
            is_load=changes.is_load,
        )

    async def _hook(self, name: str, call: Coroutine[Any, Any, None]) -> None:
        with about(self.settings.name):
            if (error := await self.call(call)) is not None:
                error.add_note(f"in `{name}` of the handler of capture {self.settings.name!r}")
                raise error

    async def call(
        self, method: Coroutine[Any, Any, None], timeout: float | None = None
    ) -> Exception | None:
        """Run one of the handler's methods for up to `handler_timeout`, and return its error."""
        timeout = timeout or self.settings.handler_timeout
        # In a task of its own, so that a handler that ignores cancellation cannot hold us.
        task = asyncio.create_task(_error_of(method))
        try:
            await asyncio.wait([task], timeout=timeout)
        finally:
            if timed_out := task.cancel():
                await self._wait_for_clean_up(task)
        if timed_out:
            return TimeoutError(f"the handler timed out after {timeout:g} s")
        if task.cancelled():
            return RuntimeError("the handler raised CancelledError")
        return task.result()

    async def _wait_for_clean_up(self, task: asyncio.Task[Any]) -> None:
        """So that it overlaps neither the next call nor `stop`, even if we are cancelled too."""
        deadline, cancellation = time.monotonic() + CLEAN_UP_TIMEOUT, None
        while not task.done() and (left := deadline - time.monotonic()) > 0:
            try:
                await asyncio.wait([task], timeout=left)
            except asyncio.CancelledError as error:
                cancellation = error
        if not task.done():
            log.warning("a cancelled handler call is still running", capture=self.settings.name)
        if cancellation:
            raise cancellation


@contextlib.contextmanager
def about(capture: str) -> Iterator[None]:
    """Name the capture in a SetupError."""
    try:
        yield
    except SetupError as error:
        raise SetupError(f"capture {capture!r}: {error}") from None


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
