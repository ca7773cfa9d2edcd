"""One capture's index: following its columns, and then writing its batch."""

import asyncio
import time
from dataclasses import dataclass
from functools import partial

import structlog

from pcdc_async import Batch, Column
from pcdc_async.destination import (
    KeyChange,
    Shard,
    is_empty,
    names_of,
    precedence,
    refuse_if_older,
)
from pcdc_plugins.search.bulk import AliasCopied
from pcdc_plugins.search.client import Outdated
from pcdc_plugins.search.documents import encode
from pcdc_plugins.search.index import Index
from pcdc_plugins.search.mappings import is_our_scalar, is_outgrown
from pcdc_plugins.search.names import by_field, document_ids
from pcdc_plugins.search.options import SearchOptions
from pcdc_plugins.search.schema import Follower
from pcdc_plugins.search.writer import Writer
from pcdc_plugins.search.writers import Writers

log = structlog.get_logger()

_READ_AGAIN_AFTER = 10.0
"""A user may change the mapping, or move an alias of theirs to another index."""


@dataclass(frozen=True)
class _Known:
    columns: tuple[Column, ...]
    key: frozenset[str]
    key_change: KeyChange | None
    scalar_fields: set[str]
    writer: Writer
    identity: str
    until: float

    def fits(self, batch: Batch) -> bool:
        is_same = (self.columns, self.key) == (batch.columns, names_of(batch.key_columns))
        return is_same and time.monotonic() < self.until


class Target:
    def __init__(
        self, index: Index, options: SearchOptions, shard: Shard | None, writers: Writers
    ) -> None:
        self.index, self.shard, self.writers = index, shard, writers
        self._follower = Follower(index, options, writers)
        self._following = asyncio.Lock()
        self._known: _Known | None = None
        self._outgrown: set[str] = set()

    def notice(self, identity: str) -> None:
        """Hear which index has the name now."""
        if self._known and self._known.identity != identity:
            self._known = None

    async def write(self, batch: Batch) -> None:
        """After Outdated, call it again."""
        if self.shard:
            batch = self.shard.with_values(self.shard.with_column(batch))
        try:
            if known := await self._follow(batch):
                await self._write(known, batch)
        except Outdated as outdated:
            self._known = None
            if isinstance(outdated, AliasCopied):
                await self.index.fence()
            raise

    async def _follow(self, batch: Batch) -> _Known | None:
        """Return None if there is nothing to write."""
        async with self._following:
            if self._known and self._known.fits(batch) and not is_empty(batch):
                return self._known
            self._known = None
            if not (followed := await self._follower.follow(batch)):
                return None
            description, stored = followed.description, followed.stored
            fields = description.fields
            self._warn_of_outgrown(
                {n for n, c in by_field(batch.columns).items() if is_outgrown(fields.get(n, {}), c)}
            )
            if is_empty(batch):  # a capture that has sent no row cannot have overwritten one
                return None
            await self.writers.others(description, join=True)
            fence = partial(self._follower.fence, stored)
            self._known = _Known(
                batch.columns,
                stored.key,
                stored.record.key_change,
                {name for name, field in fields.items() if is_our_scalar(field)},
                Writer(self.index, description.aliases[0], stored.key, fence),
                description.identity,
                time.monotonic() + _READ_AGAIN_AFTER,
            )
            return self._known

    async def _write(self, known: _Known, batch: Batch) -> None:
        change, conflicts = known.key_change, 0
        if change:  # the key may have changed, and then changed back
            refuse_if_older(batch, change.previous_version, self.index.title)
        if batch.deleted:
            ids = document_ids(batch.deleted, batch.key_columns)
            conflicts += await known.writer.delete(ids, precedence(batch.version, True))
        if batch.rows:
            ids, fields = document_ids(batch.rows, batch.key_columns), by_field(batch.columns)
            documents = encode(batch.rows, fields, known.scalar_fields)
            rank = precedence(batch.version, False)
            conflicts += await known.writer.upsert(ids, documents, rank, fields)
        if change and conflicts:  # the server may remember an equal id of the former key
            refuse_if_older(batch, change.version, self.index.title)

    def _warn_of_outgrown(self, fields: set[str]) -> None:
        if new := fields - self._outgrown:
            self._outgrown |= new
            log.warning(
                "a column has another type than its field: documents keep each value, but a search "
                "may miss it; delete the index to have it made and loaded again",
                index=self.index.name,
                fields=sorted(new),
            )
