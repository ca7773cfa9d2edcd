"""The plan for a batch whose key is not the destination's.

The destination's rows cannot stay: if one was deleted just before the change, no delete with the
new key will ever name it. Batches with the old key may still be on their way, in any process. So a
destination first stores the change in its record, and each write checks that record. It then
removes its rows and their versions, since a value of the old key may equal one of the new key.
"""

import time
from collections.abc import Iterable
from dataclasses import dataclass

from pcdc_async.api.batch import ROW_ID, Batch
from pcdc_async.api.errors import SetupError, Unavailable
from pcdc_async.destination.records import KeyChange, Record, is_empty, names_of


@dataclass(frozen=True, slots=True, kw_only=True)
class KeyRules:
    """Ask `ignores` first, and then `change`."""

    record: Record
    batch: Batch
    has_rows: bool
    source_column: str | None
    """The option, in lower case."""
    name: str
    """For messages, such as "the mirror `shop`.`orders`"."""
    key: str
    """The batch's key, spelled for messages."""
    how_to_empty: str
    """Such as "run TRUNCATE TABLE orders"."""

    def ignores(self) -> bool:
        """Whether the batch asks for nothing. Raises if the rows are of another `source_column`."""
        record, batch = self.record, self.batch
        if record.source_column != self.source_column and self.has_rows:
            had, has = (
                f"source_column = {name!r}" if name else "no source_column"
                for name in (record.source_column, self.source_column)
            )
            raise SetupError(
                f"{self.name} was filled with {had}, but this capture has {has}. Set "
                f"another table, or {self.how_to_empty} and replay each of its captures"
            )
        if is_empty(batch):
            # Rows that are here have yet to be deleted by their own key.
            return batch.version < self._last_version or self.has_rows
        # The rows of the former key left when the key changed.
        change = record.key_change
        return bool(change and batch.hard_deletes and change.former == names_of(batch.key_columns))

    def change(self, former: Iterable[str], is_alone: bool) -> KeyChange:
        """Raises unless the destination is empty, or all of its rows will come again.

        `is_alone` says that no other capture has written it.
        """
        refuse_if_older(self.batch, self._last_version, self.name)
        if self.has_rows and self.is_shared:
            raise self.shared_error()
        # Only a capture that compares has rows with no key, and it sends all rows for a new key.
        come_again = ROW_ID in (*self.record.columns, *self.batch.columns)
        if self.has_rows and not (come_again and is_alone):
            raise SetupError(
                f"{self._needs}, and gets it once it is empty. If no other capture writes it, "
                f"{self.how_to_empty}. Then replay the capture, unless it has compare = true"
            )
        # A version is taken before its read, so a batch with the old key may have a higher version
        # than this one. That version is still below the present time.
        last = self.record.key_change.version if self.record.key_change else 0
        version = max(self.batch.version, time.time_ns() // 1000, last + 1)
        return KeyChange(names_of(former), version, last)

    @property
    def is_shared(self) -> bool:
        """Another shard's rows would not come again."""
        return bool(self.record.source_column or self.source_column)

    def shared_error(self) -> SetupError:
        return SetupError(
            f"{self._needs}, and gets it once the key of every shard has changed and their old "
            f"rows are gone. Without compare = true, {self.how_to_empty} then, and replay each "
            "shard"
        )

    @property
    def _needs(self) -> str:
        return f"{self.name} must have the source's primary key, {self.key}"

    @property
    def _last_version(self) -> int:
        change = self.record.key_change
        return max(self.record.version, change.version if change else 0)


def refuse_if_older(batch: Batch, version: int, name: str) -> None:
    """Before each write, give it `record.key_change.previous_version`: the key may have changed,
    and then changed back."""
    if batch.version < version:
        raise Unavailable(
            f"this batch may be older than a change of the key of {name}: it must be read again"
        )
