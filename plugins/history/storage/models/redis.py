"""`redismodel` stores one capped Redis list of JSON objects for each key, newest first.

`redis_list` reads and writes the entries of such a list.
Each item also has a marker: a separate Redis key that holds the item's version, state and key. We
use the marker to find an item by its id. After a delete, the marker is the tombstone.
"""

import asyncio
import contextlib
import hashlib
import random
import re
from collections.abc import AsyncIterator, Iterable, Sequence
from datetime import timedelta
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import msgspec
from redis.asyncio import ConnectionPool, Redis
from redis.exceptions import (
    AuthenticationError,
    NoPermissionError,
    RedisError,
    ResponseError,
    WatchError,
)

from pcdc_async import SetupError
from pcdc_plugins.history.definitions.definition import OWN_KEYS, PLACEHOLDER, Definition
from pcdc_plugins.history.definitions.items import (
    TOMBSTONE_LIFETIME,
    Item,
    Key,
    Lookup,
    State,
    current_order,
    key_fields,
    time_of,
    utc_now,
)
from pcdc_plugins.history.definitions.values import pack, to_json
from pcdc_plugins.history.errors import Refused, Unavailable
from pcdc_plugins.history.storage.models import capped
from pcdc_plugins.history.storage.models.base import Guards, Model, OldList, Query, pages
from pcdc_plugins.history.storage.models.redis_list import RedisList

Marker = tuple[int, State, Key | None]
_decode_marker = msgspec.json.Decoder(Marker).decode

_writers: WeakKeyDictionary[ConnectionPool, asyncio.Semaphore] = WeakKeyDictionary()
"""A writer holds one connection while it reads on another, so writers may take only half a pool."""


@contextlib.asynccontextmanager
async def _redis_errors(client: Redis) -> AsyncIterator[None]:
    try:
        yield
    except AuthenticationError:
        raise SetupError("Redis denies access: check the user and password in its URL") from None
    except NoPermissionError:  # The message may quote a key.
        raise SetupError(
            "Redis denies a command or a key: check the user's ACL. "
            "A database other than 0 needs +select"
        ) from None
    except RedisError as error:
        if "WRONGTYPE" in str(error):
            raise SetupError("a Redis key of this list is not a list: check keypattern") from None
        if isinstance(error, ResponseError):
            # A demoted primary keeps its connections open. Its name may now lead to the new one.
            with contextlib.suppress(RedisError):
                await client.connection_pool.disconnect(inuse_connections=False)
        raise Unavailable(f"Redis is unavailable ({type(error).__name__})") from None


class RedisModel(Model):
    capped = True

    def __init__(self, definition: Definition, client: Redis) -> None:
        super().__init__(definition)
        self.client = client
        pieces = PLACEHOLDER.split(definition.pattern)
        texts, self._fields = pieces[::2], pieces[1::2]
        self._parse = re.compile("(.*?)".join(map(re.escape, texts)), re.DOTALL).fullmatch
        self._texts = texts
        self._prefix = (
            OWN_KEYS + "notes-" + hashlib.sha256(definition.pattern.encode()).hexdigest()[:8]
        )
        # Concurrent writers in one process would only abort each other's transactions.
        self._write_lock = asyncio.Lock()
        pool = client.connection_pool
        half = asyncio.Semaphore(max(1, pool.max_connections // 2))
        self._writers = _writers.setdefault(pool, half)

    async def prepare(self) -> None:
        async with _redis_errors(self.client):
            await self.client.ping()

    def check_key(self, key: Key) -> None:
        if self._parse_key(self._list_name(key)) != key:
            raise Refused("a key value holds the text that separates the fields of keypattern")

    async def write(self, items: Sequence[Item], guards: Guards) -> set[str]:
        async with _redis_errors(self.client):
            containing = await self._search([Lookup(i.id, i.owner) for i in items if i.key is None])
            async with self._write_lock, self._writers:
                while True:
                    with contextlib.suppress(WatchError):
                        return await self._rewrite(items, guards, containing)
                    await asyncio.sleep(random.uniform(0, 0.005))

    async def _rewrite(
        self, items: Sequence[Item], guards: Guards, containing: set[Key]
    ) -> set[str]:
        async with self.client.pipeline() as transaction:
            await transaction.watch(*(self._marker_name(item.ref) for item in items))
            markers = await self._read_markers(item.ref for item in items)
            keys = containing | {item.key for item in items if item.key}
            keys |= {key for _, _, key in markers.values() if key}
            if keys:
                await transaction.watch(*map(self._list_name, keys))
            lists = await self._load(keys)
            transaction.multi()  # type: ignore[no-untyped-call]
            conflicts = set()
            for item in items:
                version, _, before = markers.get(item.ref, (-1, None, None))
                if version > guards.get(item.ref, version):
                    conflicts.add(item.ref)
                elif version < item.version:
                    for key in filter(None, {before, *(() if item.key else containing)}):
                        lists[key].items.pop(item.id, None)
                    if item.key:
                        lists[item.key].apply(item, None)
                    listed = item.state is State.LISTED
                    self._set_marker(transaction, item, State.LISTED if listed else State.DELETED)
            for stored in lists.values():
                self._set_list(transaction, stored)
            await transaction.execute()
        return conflicts

    def _set_marker(self, transaction: Any, item: Item, state: State) -> None:
        ttl = self._ttl([item]) if state is State.LISTED else TOMBSTONE_LIFETIME
        marker = to_json((item.version, state, item.key))
        transaction.set(self._marker_name(item.ref), marker, ex=ttl)

    def _set_list(self, transaction: Any, stored: RedisList) -> None:
        entries, evicted, notes = stored.to_store(self.definition)
        for item in evicted:
            self._set_marker(transaction, item, State.UNLISTED)
        ttl = self._ttl(stored.items.values())
        if notes or stored.unreadable:  # The old entries must not expire earlier than they would.
            ttl = stored.ttl and max(stored.ttl, ttl or stored.ttl)
        if evicted:
            transaction.set(self._name("floor", stored.key), stored.floor, px=ttl)
        name = self._list_name(stored.key)
        transaction.delete(name)
        if entries:
            transaction.rpush(name, *entries)
            if ttl:
                transaction.pexpire(name, ttl)
        if notes:
            transaction.set(self._name("old", stored.key), notes, px=ttl)
        elif stored.had_notes:
            transaction.delete(self._name("old", stored.key))

    async def find(self, lookups: Sequence[Lookup]) -> dict[str, Item]:
        async with _redis_errors(self.client):
            markers = await self._read_markers(lookup.ref for lookup in lookups)
            keys = {key for _, _, key in markers.values() if key}
            keys |= {lookup.key for lookup in lookups if lookup.key}
            marked = {lookup.id for lookup in lookups if lookup.ref in markers}
            unknown = [lookup for lookup in lookups if lookup.id not in marked]
            keys |= await self._search(
                [p for p in unknown if capped.needs_full_search(self.definition, p)]
            )
            lists = await self._load(keys)
        listed = {item.ref: item for stored in lists.values() for item in stored.items.values()}
        found = {}
        for lookup in lookups:
            if item := listed.get(lookup.ref):
                found[lookup.ref] = item
            elif marker := markers.get(lookup.ref):
                version, state, key = marker
                if state is State.LISTED:
                    # Either the item has moved since we read its marker, or another program has
                    # removed it.
                    async with _redis_errors(self.client):
                        if (await self._read_markers([lookup.ref])).get(lookup.ref) != marker:
                            return await self.find(lookups)
                    state = State.DELETED
                found[lookup.ref] = Item(
                    lookup.id, lookup.owner, version, state, time_of(version), key
                )
        return found

    async def _search(self, lookups: Sequence[Lookup]) -> set[Key]:
        """Return the keys of the lists that contain those items that have no marker.

        This reads every list.
        """
        # No other program writes keys with our prefix.
        if not lookups or self.definition.pattern.startswith(OWN_KEYS):
            return set()
        markers = await self._read_markers(lookup.ref for lookup in lookups)
        wanted = [lookup for lookup in lookups if lookup.ref not in markers]
        if not wanted:
            return set()
        containing: set[Key] = set()
        async for keys, _ in pages(self.keys):
            keys = [key for key in keys if any(not p.owner or p.owner in key for p in wanted)]
            for key, stored in (await self._load(keys)).items():
                for lookup in wanted:
                    item = stored.items.get(lookup.id)
                    if item and lookup.owner in ("", item.owner):
                        containing.add(key)
        return containing

    async def read(self, query: Query) -> list[Item]:
        assert query.key, "a redismodel has no further indexes"
        async with _redis_errors(self.client):
            stored = (await self._load([query.key]))[query.key]
        return capped.select(self.definition, stored.items.values(), query)

    async def read_many(self, keys: Sequence[Key], limit: int) -> dict[Key, list[Item]]:
        async with _redis_errors(self.client):
            lists = await self._load(keys)
        return {
            key: capped.select(self.definition, stored.items.values(), Query(key, limit))
            for key, stored in lists.items()
        }

    async def floor(self, key: Key) -> str:
        async with _redis_errors(self.client):
            return (await self._load([key]))[key].floor

    async def keys(self, cursor: Any, owner: str | None = None) -> tuple[list[Key], Any]:
        known = {} if owner is None else {self.definition.pidfield: _literal_glob(owner)}
        glob = _literal_glob(self._texts[0]) + "".join(
            known.get(field, "*") + _literal_glob(text)
            for field, text in zip(self._fields, self._texts[1:], strict=True)
        )
        async with _redis_errors(self.client):
            found: Any = await self.client.scan(int(cursor or 0), glob, 1000, "list")
        cursor, names = found
        keys = (self._parse_key(name.decode(errors="replace")) for name in names)
        return list(filter(None, keys)), str(cursor) if cursor else None

    async def keys_of(self, owner: str) -> list[Key]:
        names = self.definition.keyfields
        if len(names) == 1:
            return [(owner,)]
        found = {key async for keys, _ in pages(partial(self.keys, owner=owner)) for key in keys}
        return [key for key in found if key[names.index(self.definition.pidfield)] == owner]

    async def forget(self, key: Key) -> None:
        async with _redis_errors(self.client):
            for entry in set((await self._load([key]))[key].unreadable):
                await self.client.execute_command("LREM", self._list_name(key), 0, entry)  # type: ignore[no-untyped-call]
            await self.client.delete(self._name("floor", key))

    async def old_lists(self, keys: Sequence[Key]) -> list[OldList]:
        async with _redis_errors(self.client):
            lists = (await self._load(keys)).values()
        return [
            OldList(one.key, one.foreign, one.renamed, len(one.unreadable), bool(one.ttl))
            for one in lists
            if one.foreign or one.unreadable
        ]

    def _ttl(self, items: Iterable[Item]) -> timedelta | None:
        """Return how long these items need. The time of an event may lie in the future."""
        if not (days := self.definition.keepday):
            return None
        moment = utc_now()
        ahead = max([moment, *(item.time for item in items)]) - moment
        return ahead + timedelta(days=days) + TOMBSTONE_LIFETIME

    def _list_name(self, key: Key) -> str:
        values = key_fields(self.definition, key)
        return PLACEHOLDER.sub(lambda found: values[found[1]], self.definition.pattern)

    def _parse_key(self, name: str) -> Key | None:
        if not (found := self._parse(name)):
            return None
        return tuple(found[1 + self._fields.index(field)] for field in self.definition.keyfields)

    def _marker_name(self, ref: str) -> str:
        return f"{self._prefix}:item:{ref}"

    def _name(self, kind: str, key: Key) -> str:
        return f"{self._prefix}:{kind}:{pack(key)}"

    async def _read_markers(self, refs: Iterable[str]) -> dict[str, Marker]:
        refs = list(refs)
        markers = await self.client.mget([self._marker_name(ref) for ref in refs])
        return {
            ref: _decode_marker(marker) for ref, marker in zip(refs, markers, strict=True) if marker
        }

    async def _load(self, keys: Iterable[Key]) -> dict[Key, RedisList]:
        keys = list(keys)
        async with self.client.pipeline(transaction=False) as reads:
            for key in keys:
                reads.lrange(self._list_name(key), 0, -1)
                reads.pttl(self._list_name(key))
                reads.mget(self._name("floor", key), self._name("old", key))
            replies = await reads.execute()
        lists = {}
        for number, key in enumerate(keys):
            entries, ttl, (floor, notes) = replies[3 * number : 3 * number + 3]
            stored = lists[key] = RedisList.of(self.definition, key, entries, notes)
            stored.floor = current_order(self.definition, (floor or b"").decode())
            stored.ttl = timedelta(milliseconds=max(ttl, 1)) if ttl >= 0 else None
        return lists


def _literal_glob(text: str) -> str:
    return re.sub(r"[][*?\\]", r"\\\g<0>", text)
