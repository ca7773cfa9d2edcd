"""Making the index, or taking one over, and following the source's columns and key."""

from dataclasses import dataclass

import msgspec
import structlog

from pcdc_async import Batch
from pcdc_async.destination import (
    KeyRules,
    Record,
    by_name,
    foreign_rows_error,
    names_of,
    plan_columns,
)
from pcdc_plugins.search import bulk, state
from pcdc_plugins.search.client import Document, Outdated
from pcdc_plugins.search.index import Description, Index
from pcdc_plugins.search.mappings import field_mapping, has_rule_for_new_fields
from pcdc_plugins.search.names import by_field, digest
from pcdc_plugins.search.options import SearchOptions
from pcdc_plugins.search.writers import Writers

log = structlog.get_logger()


class Stored(msgspec.Struct):
    """What our hidden index has about one destination."""

    index: str
    key: frozenset[str]
    """It is empty while the index is being emptied for a new key."""
    record: Record


@dataclass(frozen=True)
class Followed:
    description: Description
    stored: Stored


async def refuse_foreign_rows(index: Index) -> None:
    """The documents come first, since another process adds its alias before it writes any."""
    if await index.has_documents() and (now := await index.describe()) and not now.aliases:
        raise foreign_rows_error(index.title)


class Follower:
    def __init__(self, index: Index, options: SearchOptions, writers: Writers) -> None:
        self._index, self._client, self._writers = index, index.client, writers
        self._must_be_ours = options.existing_rows == "refuse"
        self._source_column = options.source_column and options.source_column.lower()
        self._id = f"record:{digest(index.name)[:16]}"

    async def follow(self, batch: Batch) -> Followed | None:
        """Return None if the batch asks for nothing. Each change ends in Outdated."""
        await state.prepare(self._client)
        # The alias is read before the record, and a change of key replaces it after it has written
        # the record. So a write through this alias cannot follow an outdated key.
        description = await self._index.describe()
        document = await state.read(self._client, self._id)
        if not (description and description.aliases and document):
            await self._begin(batch, description, document)
            raise Outdated
        stored = msgspec.json.decode(document.source, type=Stored)
        if stored.key != names_of(batch.key_columns):
            rules = await self._key_rules(batch, stored.record)
            if rules.ignores():
                return None
            await self._change_key(rules, description, document, stored)
            raise Outdated
        await self._add_fields(batch, description)
        plan = plan_columns(stored.record, batch.columns, batch.version, by_name(batch.columns))
        # Shards may differ in their columns for a long time, and would take turns to write theirs.
        if plan.record.columns != stored.record.columns and not self._source_column:
            stored.record = plan.record
            await state.replace(self._client, self._id, document, stored)
        return Followed(description, stored)

    async def fence(self, known: Stored) -> str:
        """Return a new alias, unless the key has changed. The order is that of `follow`."""
        alias = await self._index.fence()
        document = await state.read(self._client, self._id)
        now = msgspec.json.decode(document.source, type=Stored) if document else None
        if not now or (now.key, now.record.key_change) != (known.key, known.record.key_change):
            raise Outdated
        return alias

    async def _begin(self, batch: Batch, found: Description | None, old: Document | None) -> None:
        """The record comes before the alias, since an old one may be that of a deleted index."""
        fields = {name: field_mapping(c) for name, c in by_field(batch.columns).items()}
        if await self._index.describe() != found:
            return
        if found and not found.aliases and self._must_be_ours:
            await refuse_foreign_rows(self._index)
        await state.replace(self._client, self._id, old, self._first(batch))
        if not found:
            await self._index.create(fields)
        elif not found.aliases:
            await self._index.fence()

    def _first(self, batch: Batch) -> Stored:
        record = Record(batch.version, batch.columns, source_column=self._source_column)
        return Stored(self._index.name, names_of(batch.key_columns), record)

    async def _add_fields(self, batch: Batch, description: Description) -> None:
        present, fields = description.fields, by_field(batch.columns)
        missing = {name: field_mapping(c) for name, c in fields.items() if name not in present}
        if missing and not has_rule_for_new_fields(description.mappings):
            await self._index.add_fields(missing)
            raise Outdated

    async def _key_rules(self, batch: Batch, record: Record) -> KeyRules:
        return KeyRules(
            record=record,
            batch=batch,
            has_rows=await self._index.has_documents(),
            source_column=self._source_column,
            name=self._index.title,
            key=f"({', '.join(batch.key_columns)})",
            how_to_empty="delete the index, or all of its documents",
        )

    async def _change_key(
        self, rules: KeyRules, description: Description, document: Document, stored: Stored
    ) -> None:
        last = stored.record.key_change
        former = stored.key or (last.former if last else frozenset())
        change = rules.change(former, await self._writers.is_alone(description))
        stored.key, stored.record.key_change = frozenset(), change
        document = await state.replace(self._client, self._id, document, stored)
        alias = await self._index.fence()
        # If another process takes over after this check, its fence ends our deletes.
        now = await state.read(self._client, self._id)
        if not now or now.if_unchanged != document.if_unchanged:
            return
        if rules.is_shared and await self._index.has_documents():
            stored.key, stored.record.key_change = former, last
            await state.replace(self._client, self._id, document, stored)
            raise rules.shared_error()
        log.warning(
            "the key has changed: emptying the index; compare or replay fills it",
            index=self._index.name,
            key=rules.key,
        )
        async for page in self._index.scan(()):
            await bulk.apply(self._client, alias, [bulk.delete_action(hit.id) for hit in page])
        stored = self._first(rules.batch)
        stored.record.key_change = change
        await state.replace(self._client, self._id, document, stored)
