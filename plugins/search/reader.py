"""Reading the index back, for `verify`. An index that is missing reads as an empty one."""

import contextlib
from collections.abc import AsyncIterator, Sequence
from typing import Any

from pcdc_async import Scope, SetupError
from pcdc_async.destination import Shard, precedence
from pcdc_plugins.search.client import Document, Outdated
from pcdc_plugins.search.documents import decode, parse
from pcdc_plugins.search.index import Index
from pcdc_plugins.search.names import Row, by_field, document_ids, field_name

_DOCUMENTS_AT_ONCE = 100


class Reader:
    """With a shard, it sees only that shard's documents, and not the field that names it."""

    def __init__(self, index: Index, scope: Scope, shard: Shard | None) -> None:
        self._index, self._scope, self._shard = index, scope, shard
        self._fields = by_field(scope.columns)

    async def keys(self) -> AsyncIterator[Sequence[Row]]:
        key = {n: c for n, c in self._fields.items() if c.name in self._scope.key_columns}
        ours = {field_name(self._shard.column_name): self._shard.name} if self._shard else {}
        with contextlib.suppress(Outdated):
            async for page in self._index.scan([*key, *ours]):
                sources = {hit.id: self._source(hit) for hit in page}
                keys = {
                    id: decode(source, key)
                    for id, source in sources.items()
                    if ours.items() <= source.items()
                }
                if list(keys) != self._ids(list(keys.values())):
                    raise SetupError(
                        f"{self._index.title} has a document whose _id is not made from its "
                        f"key, ({', '.join(key)}), so no change can reach it: delete such "
                        "documents, or the index"
                    )
                yield list(keys.values())

    async def read(self, keys: Sequence[Row]) -> AsyncIterator[Sequence[Row]]:
        ids = self._ids(keys)
        for start in range(0, len(ids), _DOCUMENTS_AT_ONCE):
            found = await self._get(ids[start : start + _DOCUMENTS_AT_ONCE], source=True)
            yield [decode(self._source(document), self._fields) for document in found]

    async def written_after(self, keys: Sequence[Row], version: int) -> list[Row]:
        ids = self._ids(keys)
        found = await self._get(ids, source=False)
        newer = {each.id for each in found if each.version > precedence(version, True)}
        return [key for key, id in zip(keys, ids, strict=True) if id in newer]

    async def _get(self, ids: Sequence[str], source: bool) -> list[Document]:
        try:
            return await self._index.client.get(self._index.name, ids, source)
        except Outdated:
            return []

    def _ids(self, keys: Sequence[Row]) -> list[str]:
        if not self._shard:
            return document_ids(keys, self._scope.key_columns)
        ours: Row = {self._shard.column_name: self._shard.name}
        return document_ids([ours | key for key in keys], [*ours, *self._scope.key_columns])

    def _source(self, document: Document) -> dict[str, Any]:
        if not document.source:
            raise SetupError(f"{self._index.title} keeps no _source, so it cannot be verified")
        return dict(parse(bytes(document.source)))
