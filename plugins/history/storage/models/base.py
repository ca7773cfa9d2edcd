"""The interface that every model implements."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from pcdc_plugins.history.definitions.definition import Definition
from pcdc_plugins.history.definitions.items import Item, Key, Lookup
from pcdc_plugins.history.definitions.values import unpack

Pager = Callable[[Any], Awaitable[tuple[list[Any], Any]]]
"""Takes a cursor, and returns a page and the next cursor, as `Model.keys` does."""

Guards = Mapping[str, int]
"""Maps a ref to the version that the writer has read, or to -1 if it found none.

The write of that ref fails if a higher version is stored.
"""


@dataclass(frozen=True, slots=True)
class Query:
    """Selects listed, unexpired items by `key`, or by `where` if the key is None."""

    key: Key | None
    limit: int
    where: Mapping[str, str] = field(default_factory=dict)
    ascending: bool = False
    above: str = ""
    below: str = ""
    """`Item.order` is at least `above`, and less than `below`. An empty string is no bound."""
    skip: int = 0
    with_expired: bool = False


@dataclass(slots=True)
class OldList:
    """What another program has written under one key."""

    key: Key
    items: list[Item]
    """They are in the order in which we believe that they were written."""
    renamed: int = 0
    """This many entries repeat the id of another entry, and so got an id of their own."""
    unreadable: int = 0
    expires: bool = False


class Model(ABC):
    capped = False
    """A capped model evicts an item as soon as `maxlength` newer items are listed."""
    keys_may_change = True

    def __init__(self, definition: Definition) -> None:
        self.definition = definition

    @abstractmethod
    async def prepare(self) -> None:
        """Create or update the collections, tables and indexes."""

    @abstractmethod
    async def write(self, items: Sequence[Item], guards: Guards) -> set[str]:
        """Store each item that is newer than its stored state. The refs must be distinct.

        An item that is not listed is stored as a tombstone. The result holds the refs whose guard
        failed. The call returns when the states are durable, also those that were stored already.
        If it raises `Refused`, it has stored nothing.
        """

    async def check_room(self, items: Sequence[Item]) -> None:  # noqa: B027
        """Raise `Refused` if `write` would now do so."""

    @abstractmethod
    async def find(self, lookups: Sequence[Lookup]) -> dict[str, Item]:
        """Return the stored items by ref, including tombstones and expired items."""

    @abstractmethod
    async def read(self, query: Query) -> list[Item]:
        """Return the items that the query selects. They may include items beyond `maxlength`."""

    @abstractmethod
    async def read_many(self, keys: Sequence[Key], limit: int) -> dict[Key, list[Item]]:
        """Return what `read` gives for each of these distinct keys, in one call to the database."""

    @abstractmethod
    async def keys_of(self, owner: str) -> list[Key]:
        """Return the keys whose `pidfield` is `owner`."""

    async def forget(self, key: Key) -> None:  # noqa: B027
        """Remove all that an emptied list still stores, except its tombstones."""

    async def upgrade_orders(self) -> None:  # noqa: B027
        """Apply `upgraded_order` to the stored items, if the database sorts them for us."""

    @abstractmethod
    async def keys(self, cursor: Any) -> tuple[list[Key], Any]:
        """Return one page of keys and the next cursor. The first and the last cursor are None."""

    async def old_lists(self, keys: Sequence[Key]) -> list[OldList]:
        """Describe what other programs have written under these keys. This writes nothing."""
        return []

    async def floor(self, key: Key) -> str:
        """Return the highest order of any item that was evicted from this list."""
        return ""

    async def clean_up(self) -> None:  # noqa: B027
        """Remove data that is no longer needed. Several processes may do this at the same time."""

    def check_key(self, key: Key) -> None:  # noqa: B027
        """Refuse a key that this model cannot distinguish from another key."""


def owned_keys(definition: Definition, owner: str, packed: Iterable[str]) -> list[Key]:
    """Unpack the keys that a database has found by a pattern, and keep only the exact matches."""
    at = definition.keyfields.index(definition.pidfield)
    return [key for key in map(unpack, packed) if key[at] == owner]


def by_key(keys: Iterable[Key], items: Iterable[Item]) -> dict[Key, list[Item]]:
    """Group the items by their keys, each group with the highest order first."""
    lists: dict[Key, list[Item]] = {key: [] for key in keys}
    for item in sorted(items, key=attrgetter("order"), reverse=True):
        assert item.key
        lists[item.key].append(item)
    return lists


async def pages(pager: Pager, cursor: Any = None) -> AsyncIterator[tuple[list[Any], Any]]:
    """Yield each page with the cursor that follows it."""
    while True:
        page, cursor = await pager(cursor)
        yield page, cursor
        if cursor is None:
            return
