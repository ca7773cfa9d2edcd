"""Writing a batch so that no late upsert brings back a deleted document.

External versions order the writes of a document while it exists. The server soon forgets the
version of a deleted one, so we keep it as a *tombstone* in our hidden index. An upsert reads the
tombstones first, but it may be delayed for any time after that. So before it reads them, it stores
an *intent* with its ids, which it removes once the server has answered its write.

    upsert: store the intent, read tombstones, write through the alias, remove the intent
    delete: store tombstones, read intents, fence if one is in the way, delete

Each side writes before it reads, so at least one sees the other. Either the upsert skips the row,
or the delete replaces the alias that the upsert will name. A crash after any step is harmless: an
intent that is left only causes a fence, and a delete that was not acknowledged comes again.
"""

import random
import re
import time
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence

import msgspec

from pcdc_async import Rejected
from pcdc_plugins.search import bulk, state
from pcdc_plugins.search.client import Document, Outdated
from pcdc_plugins.search.index import Index
from pcdc_plugins.search.names import digest
from pcdc_plugins.search.state import STATE

_SLOTS = 128
"""Intents have a fixed set of ids, so that one request reads them all with no search."""
_SLOTS_TRIED = 8
_ABANDONED_AFTER = 600.0
"""An older intent is cleared by a fence. Only cost depends on this, so clocks need not agree."""
_LONGEST_PLAIN_ID = 100


class _Intent(msgspec.Struct):
    precedence: int
    at: float
    ids: list[str]


class Writer:
    """It raises Outdated once another has replaced its alias. `fence` returns a new alias."""

    def __init__(
        self, index: Index, alias: str, key: Collection[str], fence: Callable[[], Awaitable[str]]
    ) -> None:
        self._new_alias = fence
        self._index, self._client, self._alias = index, index.client, alias
        self._slots = [f"intent:{digest(index.name)[:16]}:{n}" for n in range(_SLOTS)]
        # A value of a former key may equal one of this key, so each key has its own tombstones.
        self._tombstones = f"deleted:{digest(repr((index.name, sorted(key))))[:16]}"
        # It has the highest version of them all, so most upserts need to read only this one.
        self._newest_delete = f"{self._tombstones}-newest"

    async def delete(self, ids: Sequence[str], precedence: int) -> int:
        """Return the number of documents that had a higher version."""
        names = [self._newest_delete, *map(self._tombstone, ids)]
        tombstones = bulk.index_actions(names, [b"{}"] * len(names), precedence)
        await bulk.apply(self._client, STATE, tombstones)
        intents, ours = await self._client.get(STATE, self._slots), set(ids)
        if any(_is_in_the_way(intent, ours, precedence) for intent in intents):
            await self._fence(intents)
        return await self._delete(dict.fromkeys(ids, precedence))

    async def upsert(
        self,
        ids: Sequence[str],
        documents: Sequence[bytes],
        precedence: int,
        fields: Collection[str],
    ) -> int:
        """Return the same. If this fails, the write may still arrive, so its intent stays."""
        alias = self._alias  # a fence that has cleared our intent must stop our write too
        intent = await self._announce(_Intent(precedence, time.time(), list(ids)))
        deleted = await self._deleted_after(ids, precedence)
        actions = bulk.index_actions(ids, documents, precedence)
        if deleted:
            actions = [a for id, a in zip(ids, actions, strict=True) if id not in deleted]
        try:
            failed = await bulk.send(self._client, alias, actions)
        except Outdated:
            await self._remove([intent])
            raise
        # The server may accept a write just before a fence, and yet apply it after the delete. So
        # we repeat the deletes that we know of, and look again if a fence has cleared the intent.
        if await self._remove([intent]):
            deleted = await self._deleted_after(ids, precedence)
        await self._delete(deleted)
        for item in failed:
            if item.error and not item.is_conflict:
                # The server's reason quotes the value, so we take only a field's name from it.
                named = re.search(r"field \[(.+?)\]", item.error.reason or "")
                field = f" in the field {named[1]!r}" if named and named[1] in fields else ""
                raise Rejected(f"{self._index.title} refused a document: {item.error.type}{field}")
        return len(failed)

    async def _announce(self, intent: _Intent) -> Document:
        for slot in random.sample(self._slots, _SLOTS_TRIED):
            try:
                return await state.replace(self._client, slot, None, intent)
            except Outdated:
                continue
        await self._fence(await self._client.get(STATE, self._slots, source=False))
        raise Outdated

    async def _fence(self, intents: Sequence[Document]) -> None:
        self._alias = await self._new_alias()
        await self._remove(intents)

    async def _remove(self, intents: Sequence[Document]) -> int:
        """Return how many of them another writer had removed."""
        actions = [bulk.delete_action(intent.id, **intent.if_unchanged) for intent in intents]
        return await bulk.apply(self._client, STATE, actions)

    async def _deleted_after(self, ids: Sequence[str], precedence: int) -> dict[str, int]:
        newest = await state.read(self._client, self._newest_delete)
        if not newest or newest.version <= precedence:
            return {}
        names = {self._tombstone(id): id for id in ids}
        found = await self._client.get(STATE, list(names), source=False)
        return {names[each.id]: each.version for each in found if each.version > precedence}

    async def _delete(self, precedences: Mapping[str, int]) -> int:
        actions = [bulk.delete_action(*pair) for pair in precedences.items()]
        return await bulk.apply(self._client, self._alias, actions)

    def _tombstone(self, id: str) -> str:
        return self._tombstones + (f":{id}" if len(id) <= _LONGEST_PLAIN_ID else f"#{digest(id)}")


def _is_in_the_way(document: Document, ids: set[str], precedence: int) -> bool:
    intent = msgspec.json.decode(document.source, type=_Intent)
    is_abandoned = intent.at < time.time() - _ABANDONED_AFTER
    return is_abandoned or (intent.precedence < precedence and not ids.isdisjoint(intent.ids))
