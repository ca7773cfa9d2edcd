"""The handler's copy: calls with a deadline, and answers by identity."""

from collections.abc import AsyncIterator, Awaitable, Collection, Mapping, Sequence
from typing import TypeVar

from pcdc_async.api.batch import Row
from pcdc_async.delivery.calls import Delivery
from pcdc_async.delivery.verifiable import Scope, Verifiable
from pcdc_async.verify.original import KEYS_AT_ONCE, digest, identity

T = TypeVar("T")

MISSING, STALE, SURPLUS = "missing", "stale", "surplus"


class Copy:
    def __init__(self, handler: Verifiable, delivery: Delivery) -> None:
        self._handler = handler
        self._delivery = delivery

    async def checksum(self, scope: Scope) -> tuple[int, int] | None:
        return await self._call(self._handler.checksum(scope))

    async def encoded_columns(self, scope: Scope) -> frozenset[str]:
        return frozenset(await self._call(self._handler.encoded_columns(scope)))

    async def other_writers(self, scope: Scope) -> Collection[str]:
        return await self._call(self._handler.other_writers(scope))

    async def raise_mark(self, scope: Scope, name: str, version: int) -> int | None:
        return await self._call(self._handler.raise_mark(scope, name, version))

    async def written_after(
        self, scope: Scope, keys: Sequence[Row], version: int
    ) -> set[str] | None:
        """Their identities."""
        found = await self._call(self._handler.written_after(scope, keys, version))
        return None if found is None else {identity(key, scope.key_columns) for key in found}

    async def keys(self, scope: Scope) -> AsyncIterator[dict[str, Row]]:
        pages = self._handler.keys(scope)
        while (page := await self._call(anext(pages, None))) is not None:
            yield {identity(key, scope.key_columns): key for key in page}

    async def differences(
        self,
        scope: Scope,
        wanted: Mapping[str, tuple[Row, Row | None]],
        earlier: Mapping[str, Collection[bytes]] | None = None,
    ) -> dict[str, str]:
        """`wanted` has a key and the row that it should have, if any. Gives each fault's kind.

        `earlier` has digests of the rows that a key had at earlier looks. Those are right too.
        """
        found = {id: MISSING for id, (_, row) in wanted.items() if row is not None}
        async for page in self._read(scope, [key for key, _ in wanted.values()]):
            for copy in page:
                id = identity(copy, scope.key_columns)
                if id not in wanted:  # asked for `bob`, a server may answer with `Bob`
                    continue
                _, row = wanted[id]
                if row is None:
                    found[id] = SURPLUS
                elif self._handler.matches(scope, row, copy) or (
                    earlier and digest(copy) in earlier[id]
                ):
                    found.pop(id, None)
                else:
                    found[id] = STALE
        return found

    async def _read(self, scope: Scope, keys: Sequence[Row]) -> AsyncIterator[Sequence[Row]]:
        for start in range(0, len(keys), KEYS_AT_ONCE):
            pages = self._handler.read(scope, keys[start : start + KEYS_AT_ONCE])
            while (page := await self._call(anext(pages, None))) is not None:
                yield page

    async def _call(self, call: Awaitable[T]) -> T:
        answers = []

        async def ask() -> None:
            answers.append(await call)

        if (error := await self._delivery.call(ask())) is not None:
            raise error
        return answers[0]
