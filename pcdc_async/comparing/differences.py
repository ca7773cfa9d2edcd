"""What a comparison must send, and what it has sent so far. Nothing here does I/O."""

from collections.abc import Collection, Iterator, Sequence
from itertools import chain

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
        is_all_new = record.is_empty and 0 < len(changed) == len(found)
        self._all_new = found.packed() if is_all_new else None
        """In a first load the note says what the record will say, so it is written only once."""

    def __len__(self) -> int:
        return len(self.gone) + len(self.changed)

    def keys_to_note(self) -> Collection[Key] | PackedEntries:
        return self._all_new or [*self.gone, *self.changed]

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
        if self._all_new and sum(map(len, self._sent)) == len(self):
            return self._all_new
        record.sent(chain.from_iterable(self._sent), self._found.hashes)
        record.forget(self._unanswered)
        return record.entries
