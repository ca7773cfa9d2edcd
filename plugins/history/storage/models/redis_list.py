"""The entries of one Redis list, of which some may be foreign.

We never change or evict a foreign entry. So that its id and order do not change with its position,
our first write to its list stores them as a note, under another Redis key.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Self

import msgspec

from pcdc_plugins.history.definitions.definition import Definition
from pcdc_plugins.history.definitions.items import Item, Key, utc_now
from pcdc_plugins.history.definitions.values import Record, text_of, to_json
from pcdc_plugins.history.storage.models import capped
from pcdc_plugins.history.storage.models.capped import CappedList

_decode_entry = msgspec.json.Decoder(Record).decode
_decode_notes = msgspec.json.Decoder(dict[str, tuple[str, str, datetime]]).decode
"""The notes map the digest of each foreign entry to its id, its order and its time."""


@dataclass(slots=True)
class RedisList(CappedList):
    foreign: list[Item] = field(default_factory=list)
    """The foreign items as they were read, oldest first. Each has its bytes in `stored`."""
    unreadable: list[bytes] = field(default_factory=list)
    """The entries that are not JSON objects, oldest first."""
    had_notes: bool = False
    ttl: timedelta | None = None

    @classmethod
    def of(
        cls, definition: Definition, key: Key, entries: Sequence[bytes], notes: bytes | None
    ) -> Self:
        self, below = cls(key, had_notes=notes is not None), ""
        noted = _decode_notes(notes) if notes else {}
        digests, new = _Digests(key), []
        for position, text in enumerate(entries if definition.newest == "last" else entries[::-1]):
            try:
                entry = _decode_entry(text)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                self.unreadable.append(text)
                continue
            if "_v" in entry and "_o" in entry:
                item = capped.own_item(definition, entry, key, datetime.fromisoformat(entry["_ts"]))
                self.items[item.id], below = item, item.order
                continue
            digest = digests.next(text)
            id = text_of(entry.get("id", entry.get("_id"))) or digest
            # With no note, the entry sorts just above the previous one whose order is fixed.
            order = f"{below}{position:010}"
            item = capped.foreign_item(definition, entry, key, id=id, order=order, time=utc_now())
            item.stored = text
            self.foreign.append(item)
            if digest in noted:
                item.id, item.order, item.time = noted[digest]
                self.items[item.id], below = item, item.order
            else:
                new.append((item, digest))
        for item, digest in reversed(new):  # The newest entry keeps an id that several have.
            self.add_foreign(item, digest)
        return self

    def to_store(self, definition: Definition) -> tuple[list[bytes], list[Item], bytes]:
        """Return the entries to write, the items that are evicted, and the notes, if any."""
        floor = self.floor
        items, evicted = (list(_own(part)) for part in self.trim(definition))
        self.floor = max([floor, *(item.order for item in evicted)])
        # Foreign items with the same order keep their positions, because the sort is stable.
        foreign = [item for item in self.foreign if self.items.get(item.id) is item]
        items = sorted(foreign + items, key=capped.by_order)
        digests, entries, notes = _Digests(self.key), list(self.unreadable), {}
        for item in items:
            if isinstance(item.stored, bytes):
                entries.append(item.stored)
                notes[digests.next(item.stored)] = item.id, item.order, item.time
            else:
                entries.append(to_json(capped.entry_of(item)))
        if definition.newest == "first":
            entries.reverse()
        return entries, evicted, to_json(notes) if notes else b""


def _own(items: Iterable[Item]) -> Iterator[Item]:
    return (item for item in items if not capped.is_foreign(item))


class _Digests:
    """Gives each foreign entry of a list its own digest, also if it equals an earlier entry."""

    def __init__(self, key: Key) -> None:
        self._key, self._copies = key, Counter[bytes]()

    def next(self, text: bytes) -> str:
        self._copies[text] += 1
        return hashlib.sha256(f"{self._key}{self._copies[text]}".encode() + text).hexdigest()[:24]
