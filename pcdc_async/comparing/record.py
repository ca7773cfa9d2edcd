"""What consumers hold of one range, and how notes change that. Nothing here does I/O."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Self

from pcdc_async.source.keys import Key
from pcdc_async.state.notes import Kind, Note
from pcdc_async.state.packing import ABSENT, UNKNOWN, Entries, Wait

_EPOCH, _MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)


class Record:
    """The stored record has no version for each key, but one that none of them exceeds. A note
    with a lower version may therefore be older or newer than what we know of its key."""

    def __init__(self, stored: Iterable[Entries], version: int) -> None:
        """`stored` are the range's rows of that kind, oldest first. Later ones patch the first."""
        rest = iter(stored)
        entries = next(rest, Entries()).patched(rest)
        self.hashes, self.waits = entries.hashes, entries.waits
        self.version = version
        self.has_changed = False
        """Whether it differs from what is stored."""
        self._usual_version = version
        self._versions = {key: wait.version for key, wait in self.waits.items()}
        """Of the keys for which we know better than `_usual_version`."""

    @classmethod
    def of(cls, rows: Sequence[Note], version: int, doubted_version: int) -> Self:
        """From a range's stored record and its notes. `doubted_version` is 0 if it has no doubt."""
        record = cls((row.entries for row in rows if row.kind is Kind.RECORD), version)
        if doubted_version:
            record.doubt(doubted_version)
        record.lay_over(row for row in rows if row.kind is not Kind.RECORD)
        return record

    @property
    def entries(self) -> Entries:
        return Entries(self.hashes, self.waits)

    @property
    def is_empty(self) -> bool:
        return not (self.hashes or self.waits)

    def doubt(self, before_version: int) -> None:
        """Forget what the deliveries before this version have left. The keys stay known."""
        self.hashes = dict.fromkeys(self.hashes, UNKNOWN)
        self._versions = {key: max(v, before_version) for key, v in self._versions.items()}
        self._usual_version = max(self._usual_version, before_version)
        self.raise_version(before_version)

    def forget(self, keys: Iterable[Key]) -> None:
        self.hashes.update(dict.fromkeys(keys, UNKNOWN))

    def lay_over(self, notes: Iterable[Note]) -> None:
        for note in sorted(notes, key=lambda note: note.version):
            is_confirmed = note.kind is Kind.CONFIRMED
            for key, hash in note.entries.hashes.items():
                known = self._versions.get(key, self._usual_version)
                if is_confirmed and note.version >= known:
                    self._set(key, hash)
                    if key in self.waits:  # a version is the time before its read
                        self.waits[key] = Wait(note.version, 0, note.version)
                elif hash != self.hashes.get(key, ABSENT):
                    self.hashes[key] = UNKNOWN
                self._versions[key] = max(known, note.version)
            self.raise_version(note.version)

    def adopt(self, rows: Mapping[Key, int], but: Collection[Key]) -> None:
        """Record the rows of which nothing was delivered as if they had been."""
        new = {key: hash for key, hash in rows.items() if key not in but and key not in self.waits}
        self.hashes, self.has_changed = new | self.hashes, True

    def differences(self, rows: Mapping[Key, int]) -> tuple[list[Key], list[Key]]:
        """The keys that are gone, and those whose row the consumers do not have."""
        if rows == self.hashes:
            return [], []
        gone = [key for key in self.hashes if key not in rows]
        return gone, [key for key, hash in rows.items() if self.hashes.get(key) != hash]

    def has_waited(self, key: Key, since_before: datetime) -> bool:
        wait = self.waits.get(key)
        return wait is not None and 0 < wait.since < _micros(since_before)

    def leave_waiting(self, keys: Iterable[Key], now: datetime, last_read: datetime) -> None:
        """These keys wait, and no others. One that begins to wait was equal at the last read."""
        waits, since, equal_at = {}, _micros(now), max(_micros(last_read), 0)
        for key in keys:
            old = self.waits.get(key) or Wait(0, since, equal_at)
            version = self._versions.get(key, self._usual_version)
            waits[key] = Wait(version, old.since or since, old.delivered_before)
        self.has_changed |= waits != self.waits
        self.waits = waits

    def delivered_before(self, read_at: datetime) -> datetime:
        """Once all differences are sent or waiting: each write before this time is delivered."""
        times = (wait.delivered_before for wait in self.waits.values())
        return _EPOCH + _MICROSECOND * min([_micros(read_at), *times])

    def raise_version(self, version: int) -> None:
        self.version, self.has_changed = max(self.version, version), True

    def sent(self, keys: Iterable[Key], rows: Mapping[Key, int]) -> None:
        for key in keys:
            self._set(key, rows.get(key, ABSENT))

    def _set(self, key: Key, hash: int) -> None:
        if hash == ABSENT:
            self.hashes.pop(key, None)
        else:
            self.hashes[key] = hash


def _micros(utc: datetime) -> int:
    return (utc - _EPOCH) // _MICROSECOND
