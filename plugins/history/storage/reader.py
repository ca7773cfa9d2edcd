"""Reads lists as callers see them.

A key's list is its newest `maxlength` items. Marks, filters and ranges then narrow that list, and
never bring an older item into it. So the answer does not depend on what a model still stores.
"""

import asyncio
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from operator import attrgetter

from pcdc_plugins.history.definitions.items import Item, Key, Position
from pcdc_plugins.history.definitions.values import filter_for
from pcdc_plugins.history.storage.clusters import database_errors
from pcdc_plugins.history.storage.marks import Marks
from pcdc_plugins.history.storage.models.base import Model, Query

PAGE = 1000
_SPARE = 10  # We read this many more items at first, if some may be hidden or filtered out.

_position = attrgetter("position")


@dataclass(frozen=True, slots=True)
class Selection:
    query: Query
    filters: Mapping[str, str] = field(default_factory=dict)
    """Maps a field to the text of the value that it must have."""
    hidden: bool = False
    """Selects the hidden items, and not the others."""
    after: Position | None = None


class Reader:
    def __init__(self, model: Model, marks: Marks | None) -> None:
        self.model, self.marks = model, marks
        self.length = model.definition.maxlength

    async def read(self, selection: Selection) -> list[Item]:
        """Return the first `limit` items of the selection."""
        found: list[Item] = []
        async with aclosing(self.pages(selection)) as pages:
            async for page in pages:
                found += page
                if len(found) >= selection.query.limit:
                    break
        return found[: selection.query.limit]

    async def read_many(self, keys: Sequence[Key], limit: int) -> dict[Key, list[Item]]:
        """Return the first `limit` items of each key's list."""
        keys, size = list(dict.fromkeys(keys)), self._first_size(limit, bool(self.marks))
        with database_errors():
            pages = await self.model.read_many(keys, size) if keys else {}
            lists = [_complete(pages[key], size, False)[: self.length or None] for key in keys]
            shown = await self.marks.shown(lists) if self.marks else lists
        found = {}
        for key, listed, items in zip(keys, lists, shown, strict=True):
            has_more = len(pages[key]) == size and len(listed) != (self.length or -1)
            if len(items) < limit and has_more:  # Many of its items are hidden.
                items = await self.read(Selection(Query(key, limit)))
            found[key] = items[:limit]
        return found

    async def pages(self, selection: Selection) -> AsyncGenerator[list[Item], None]:
        """Yield all items of the selection. Its `limit` only sizes the first read."""
        query, after = selection.query, selection.after
        if after and query.ascending:
            query = replace(query, above=max(query.above, after[0]))
        elif after:
            query = replace(query, below=min(filter(None, (query.below, _just_above(after[0])))))
        size = self._first_size(query.limit + bool(after), bool(self.marks or selection.filters))
        flags = self.model.definition.client_fields
        tests = [
            (name, filter_for(text, name in flags)) for name, text in selection.filters.items()
        ]
        with database_errors():
            async with aclosing(self._listed(replace(query, limit=size))) as pages:
                async for page in pages:
                    if after and query.ascending:
                        page = [item for item in page if item.position > after]
                    elif after:
                        page = [item for item in page if item.position < after]
                    if self.marks:
                        (page,) = await self.marks.shown([page], selection.hidden)
                    for name, passes in tests:
                        page = [item for item in page if passes(item.fields.get(name))]
                    yield page

    def _first_size(self, limit: int, narrowed: bool) -> int:
        """One more item shows whether the last one shares its order with the next."""
        size = limit + _SPARE * narrowed
        return min(size, self.length or size) + 1

    async def _listed(self, query: Query) -> AsyncGenerator[list[Item], None]:
        """Yield the items of the query that are among the newest `maxlength` of their keys."""
        from_the_top = query.key is not None and not (query.ascending or query.below)
        left, last = self.length, dict[Key, Position]()
        if self.length and query.key and not from_the_top:
            last[query.key] = await self._last_position(query.key)
            query = replace(query, above=max(query.above, last[query.key][0]))
        async with aclosing(self._scan(query)) as pages:
            async for page in pages:
                if not self.length:
                    yield page
                elif from_the_top:
                    yield page[:left]
                    if (left := left - len(page)) <= 0:
                        return
                else:
                    keys = list({item.key for item in page if item.key} - last.keys())
                    positions = await asyncio.gather(*map(self._last_position, keys))
                    last.update(zip(keys, positions, strict=True))
                    yield [item for item in page if item.key and item.position >= last[item.key]]

    async def _last_position(self, key: Key) -> Position:
        """Return a position that only the newest `maxlength` items of the key reach."""
        edge = await self.model.read(Query(key, limit=2, skip=self.length - 1))
        if len(edge) < 2:
            return "", ""
        if edge[0].order != edge[1].order:
            return edge[0].order, ""
        items = [item async for page in self._listed(Query(key, PAGE)) for item in page]
        return items[-1].position if items else ("", "")

    async def _scan(self, query: Query) -> AsyncGenerator[list[Item], None]:
        """Yield all that the model has for the query, by position. A model sorts by order alone."""
        while True:
            page = await self.model.read(query)
            items = _complete(page, query.limit, query.ascending)
            yield items
            if len(page) < query.limit:
                return
            edge = page[-1].order
            bound = {"above": edge} if query.ascending else {"below": _just_above(edge)}
            limit = max(PAGE, query.limit) if items else 2 * query.limit
            query = replace(query, limit=limit, **bound)  # type: ignore[arg-type]


def _complete(page: list[Item], size: int, ascending: bool) -> list[Item]:
    """Sort a page by position. Leave out the last order if it may have items on the next page."""
    if len(page) == size:
        page = [item for item in page if item.order != page[-1].order]
    if len({item.order for item in page}) < len(page):
        return sorted(page, key=_position, reverse=not ascending)
    return page


def _just_above(order: str) -> str:
    return order + "\0"
