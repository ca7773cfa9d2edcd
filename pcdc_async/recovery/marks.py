"""The highest version that a copy has got, kept in the copy itself.

If the copy later shows a lower one, it has gone back. If it shows one that the state never gave,
the state has.
"""

import asyncio
from collections.abc import Callable

import structlog

from pcdc_async.delivery.calls import HandlerExited
from pcdc_async.delivery.redaction import error_text
from pcdc_async.delivery.verifiable import Scope
from pcdc_async.verify.copy import Copy

log = structlog.get_logger()


class Marks:
    def __init__(self, copy: Copy | None, scope: Callable[[], Scope], on_news: Callable[[], None]):
        self.name: str | None = None
        """None until it has been read from the state."""
        self.former_name: str | None = None
        """The one that a state on the source would have used, before it was moved or replaced."""
        self.known = 0
        """The copy has had this one."""
        self.first: int | None = None if copy else 0
        """What the copy showed this process first. None until it has answered."""
        self.has_fallen = False
        self._copy, self._scope, self._on_news = copy, scope, on_news
        self._unmarked = 0
        self._is_due, self._turn = asyncio.Event(), asyncio.Lock()

    def add(self, version: int) -> None:
        """With 0, the copy is only asked."""
        if self._copy:
            self._unmarked = max(self._unmarked, version)
            self._is_due.set()

    async def run(self) -> None:
        """Beside the deliveries, so that it delays none."""
        while True:
            await self._is_due.wait()
            self._is_due.clear()
            await self.exchange()

    async def flush(self) -> None:
        if self._unmarked > self.known:
            await self.exchange()

    async def exchange(self) -> None:
        """If the copy does not answer, a later call makes up for this one."""
        async with self._turn:
            if not (self._copy and self.name):
                return
            known, version, former = self.known, self._unmarked, None
            try:
                found = await self._copy.raise_mark(self._scope(), self.name, version)
                if self.former_name and self.first is None and found == known == 0:
                    former = await self._copy.raise_mark(self._scope(), self.former_name, 0)
            except HandlerExited:
                raise
            except Exception as error:  # a handler may raise any, and deliveries report an outage
                log.debug("the copy's mark was not raised", reason=error_text(error))
                return
            if self._unmarked == version:
                self._unmarked = 0
            if found is None:
                self._copy, found, known, version = None, 0, 0, 0
            self.has_fallen |= found < known
            self.known = 0 if self.has_fallen else max(self.known, found, version)
            if self.first is None or self.has_fallen:
                self.first = (former or found) if self.first is None else self.first
                self._on_news()
