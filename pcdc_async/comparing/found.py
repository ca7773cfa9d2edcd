"""The rows that the table has in a range, with their hashes. Nothing here does I/O."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

from pcdc_async.api.rows import ByColumn, key_columns, rows_at
from pcdc_async.source.changes import Changes
from pcdc_async.source.keys import Key
from pcdc_async.source.reader import Reply


class Found:
    def __init__(self, reply: Reply) -> None:
        self.selection = reply.selection
        self.bad_keys = Counter[Key]()
        """Keys that have a NULL or that several rows share, with the number of rows."""
        self._parts: list[tuple[Reply, Changes]] = []
        self._hashes: dict[Key, int] = {}
        self._unhashed: list[Changes] = []
        self._add(reply)

    def __len__(self) -> int:
        """The rows that can be delivered. One that `where` skips is not among them."""
        return sum(len(changes.keys) for _, changes in self._parts) - self.bad_keys.total()

    @property
    def hashes(self) -> dict[Key, int]:
        """Of those rows. It is built on demand, since a first load can do without it."""
        while self._unhashed:
            changes, hashes = self._unhashed.pop(0).with_late_hashes()
            self._hashes.update(zip(changes.keys, hashes(), strict=True))
            for key in self.bad_keys:
                self._hashes.pop(key, None)
        return self._hashes

    @property
    def keys(self) -> Sequence[Key]:
        """Those of `hashes`."""
        return self._parts[0][1].keys if self.is_as_read else list(self.hashes)

    @property
    def is_as_read(self) -> bool:
        """Whether the rows to deliver are just those of the first read."""
        return len(self._parts) == 1 and not self.bad_keys

    def add_rows_of(self, keys: Collection[Key], reply: Reply) -> None:
        """From a read by key. For the server other keys may equal these, as `Bob` does `bob`."""
        places = [at for at, key in enumerate(reply.selection.keys(reply.rows)) if key in keys]
        if places:
            self._add(replace(reply, rows=rows_at(reply.rows, places)))

    def keys_stamped(self, is_wanted: Callable[[object], bool]) -> set[Key]:
        return {
            key
            for reply, _ in self._parts
            if reply.rows and reply.selection.table.has_stamp
            for key, stamp in zip(
                reply.selection.keys(reply.rows), reply.selection.stamps(reply.rows), strict=True
            )
            if is_wanted(stamp)
        }

    def batches(self, gone: list[Key], changed: Sequence[Key], size: int) -> Iterator[Changes]:
        """Deletes go first, since a new row may need a unique value that a deleted one had."""
        for start in range(0, len(gone), size):
            yield self.selection.hard_deletes(gone[start : start + size])
        for changes, places in self._places_of(changed):
            for start in range(0, len(places), size):
                yield changes.at(places[start : start + size])

    def _places_of(self, keys: Sequence[Key]) -> Iterator[tuple[Changes, Sequence[int]]]:
        if self.is_as_read and len(keys) == len(self):
            yield self._parts[0][1], range(len(self))
        elif wanted := set(keys):
            for _, changes in self._parts:
                yield changes, [at for at, key in enumerate(changes.keys) if key in wanted]

    def _add(self, reply: Reply) -> None:
        changes = reply.selection.changes(reply.rows)
        if changes.keys:  # they are used several times, so they are decoded now
            changes = replace(changes, keys=ByColumn(key_columns(changes.keys)))
        self._parts.append((reply, changes))
        self._unhashed.append(changes)
        if not reply.selection.table.is_key_unique:
            for key, count in Counter(changes.keys).items():
                if count > 1 or None in key:
                    self.bad_keys[key] = count
