"""Reads what other programs have stored where a list will live, and says what will become of it."""

import itertools
from collections import Counter
from collections.abc import Iterator
from datetime import datetime

from pcdc_plugins.history.definitions.definition import OWN_KEYS, Definition
from pcdc_plugins.history.definitions.items import Key, expiry, key_fields
from pcdc_plugins.history.definitions.values import time_from
from pcdc_plugins.history.storage.clusters import database_errors
from pcdc_plugins.history.storage.models.base import Model, OldList, pages

_MAX_REFS = 2_000_000  # We remember this many ids, to find those that occur under two keys.
_EARLIEST_TIME = datetime(2000, 1, 1)


class OldData:
    def __init__(self, model: Model) -> None:
        self.model, self.definition = model, model.definition
        self.lists = self.entries = 0
        self.complete = True
        self._findings = Counter[str]()
        self._examples: dict[str, Key] = {}
        self._refs: set[int] = set()

    async def read(self, max_pages: int | None = None) -> None:
        definition = self.definition
        own_keys = definition.type == "redismodel" and definition.pattern.startswith(OWN_KEYS)
        if own_keys or not self.model.capped:
            return
        number = 0
        with database_errors():
            async for keys, cursor in pages(self.model.keys):
                for old in await self.model.old_lists(keys):
                    self.lists += 1
                    self.entries += len(old.items) + old.unreadable
                    for finding in self._findings_in(old):
                        self._findings[finding] += 1
                        self._examples.setdefault(finding, old.key)
                if (number := number + 1) == max_pages and cursor is not None:
                    self.complete = False
                    return

    @property
    def findings(self) -> list[str]:
        lines = []
        for finding, count in self._findings.items():
            fields = key_fields(self.definition, self._examples[finding]).items()
            example = "&".join(f"{name}={value}" for name, value in fields)
            lines.append(f"in {count} of them, such as {example!r}: {finding}")
        return lines

    def _findings_in(self, old: OldList) -> Iterator[str]:
        definition, in_redis = self.definition, self.definition.type == "redismodel"
        fate = "They stay in Redis" if in_redis else "The first write to their list removes them"
        if 0 < definition.maxlength < len(old.items):
            yield (
                f"entries beyond maxlength are not shown. {fate}, and a double run copies "
                "at most twice maxlength. Raise maxlength to keep them all"
            )
        if any(item.time < expiry(definition.keepday) for item in old.items):
            yield f"entries that are older than keepday are not shown or copied. {fate}"
        if in_redis and not definition.sortfield and _looks_reversed(definition, old):
            other = "last" if definition.newest == "first" else "first"
            yield (
                f"the times or ids suggest that the newest entry comes {other}. "
                f'If so, set "newest": "{other}"'
            )
        if old.renamed:
            yield (
                "entries share an id. The newest keeps it, and the others get ids of their own. "
                "If another field identifies an entry, name it as idfield"
            )
        refs = {hash(item.ref) for item in old.items}
        if not refs.isdisjoint(self._refs):
            yield (
                "an id also occurs under another key, and another model can hold only one of them. "
                "Set pidfield if ids belong to their owner, or name a unique field as idfield"
            )
        if len(self._refs) < _MAX_REFS:
            self._refs |= refs
        if old.unreadable:
            yield "entries that are no JSON objects are not shown or copied. They stay in Redis"
        if old.expires:
            yield "the Redis key expires. It keeps that expiry, so new items will go with it"


def _looks_reversed(definition: Definition, old: OldList) -> bool:
    """Return whether some time or id falls from each entry to the next, and none rises."""
    trends = set()
    for name in old.items[0].fields if len(old.items) > 2 else ():
        times = [time for item in old.items if (time := time_from(item.fields.get(name)))]
        if len(times) == len(old.items) and (
            name in ("id", definition.idfield) or min(times) > _EARLIEST_TIME
        ):
            steps = {a < b for a, b in itertools.pairwise(times) if a != b}
            trends |= steps if len(steps) == 1 else set()
    return trends == {False}
