"""What a comparison must send, and what it has sent so far. Nothing here does I/O."""

from collections.abc import Collection, Iterator, Sequence
from itertools import chain

from pcdc_async.api.rows import key_columns
from pcdc_async.comparing.found import Found
from pcdc_async.comparing.record import Record
from pcdc_async.source.changes import Changes
from pcdc_async.source.keys import Key
from pcdc_async.state.packing import Entries, PackedEntries


class Differences:
    def __init__(
        self, record: Record, found: Found, gone: list[Key], changed: Sequence[Key]
    ) -> None:
        self.gone, self.changed = gone, changed
        """The keys to delete, and those of the rows to deliver."""
        self._record, self._found = record, found
        self._sent: list[Sequence[Key]] = []
        self._unanswered: Sequence[Key] = ()

    def __len__(self) -> int:
        return len(self.gone) + len(self.changed)

    def keys_to_note(self) -> Collection[Key] | PackedEntries:
        return [*self.gone, *self.changed]

    def batches(self, size: int) -> Iterator[Changes]:
        return self._found.batches(self.gone, self.changed, size)

    def sending(self, changes: Changes, version: int) -> None:
        self._unanswered = changes.keys
        self._record.raise_version(version)

    def acknowledged(self) -> None:
        self._sent.append(self._unanswered)
        self._unanswered = ()

    def new_record(self) -> Entries | PackedEntries | None:
        """What consumers hold now. None if the stored record can stay."""
        record = self._record
        if not (self or record.has_changed):  # after a note, storing is what drops that note
            return None
        record.sent(chain.from_iterable(self._sent), self._found.hashes)
        record.forget(self._unanswered)
        return record.entries


class AllNew(Differences):
    """Consumers hold nothing of the range and get all of it, as in a first load.

    Nothing has to be compared, so the keys stay in their columns and are packed only once, and
    each row is hashed when the handler has it decoded.
    """

    def __init__(self, record: Record, found: Found) -> None:
        super().__init__(record, found, [], found.keys)
        self._unknown = PackedEntries.unknown(key_columns(found.keys), len(found))
        self._hashes: list[int] = []

    def keys_to_note(self) -> PackedEntries:
        return self._unknown

    def batches(self, size: int) -> Iterator[Changes]:
        for batch in super().batches(size):
            changes, hashes = batch.with_late_hashes()
            yield changes
            self._hashes += hashes()  # the next batch is asked for once this one is acknowledged

    def new_record(self) -> Entries | PackedEntries | None:
        if len(self._hashes) < len(self):
            return super().new_record()
        return self._unknown.with_hashes(self._hashes)
