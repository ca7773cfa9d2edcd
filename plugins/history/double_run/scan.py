"""Scans all the data of a list, in order to copy it, or to compare and repair it."""

import asyncio
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

from msgspec import structs
from tqdm import tqdm

from pcdc_plugins.history.definitions import items
from pcdc_plugins.history.definitions.items import (
    Item,
    Key,
    Lookup,
    State,
    expiry,
    tombstone,
    version_of,
)
from pcdc_plugins.history.definitions.values import check, order_of, sort_order, typed_value
from pcdc_plugins.history.double_run.compare import (
    Difference,
    compare_list,
    compare_records,
    confirm_differences,
)
from pcdc_plugins.history.errors import Refused
from pcdc_plugins.history.storage.list_storage import ListStorage
from pcdc_plugins.history.storage.models.base import Pager, pages
from pcdc_plugins.history.storage.records import Records

_CONCURRENCY = 16
_MAX_CANDIDATES = 5000
STAGES = "records", "members", "marks", "lists"
"""A backfill copies these in turn."""

T = TypeVar("T")
Comparison = Callable[[list[Any]], Awaitable[list[Difference]]]
Repair = Callable[[list[Difference]], Awaitable[None]]


class _Pass(NamedTuple):
    """One scan of a comparison."""

    unit: str
    pager: Pager
    compare: Comparison
    recheck: Comparison
    repair: Repair


def progress_bar(what: str, unit: str, initial: int = 0) -> "tqdm[Any]":
    return tqdm(desc=what, unit=unit, initial=initial, mininterval=1 if sys.stderr.isatty() else 10)


async def _for_each_key(job: Callable[[Key], Awaitable[list[T]]], keys: Sequence[Key]) -> list[T]:
    results = []
    for start in range(0, len(keys), _CONCURRENCY):
        for result in await asyncio.gather(*map(job, keys[start : start + _CONCURRENCY])):
            results += result
    return results


@dataclass
class Scan:
    leader: ListStorage
    follower: ListStorage
    captured: bool
    """True if the rows come from a table. An id is then unique across all owners."""
    seeding: bool = False
    """True if a capture feeds the follower. We then never change an item that it has."""
    follower_led: range = range(0)
    """The follower may have acknowledged these versions to callers without passing them on."""
    lists: int = 0
    repaired: int = 0

    async def copy(self, stage: str, cursor: Any) -> AsyncIterator[tuple[int, Any]]:
        """Copy one of the STAGES. Yield the size of each page and the next cursor."""
        if stage == "lists":
            async for keys, rest in pages(self.leader.model.keys, cursor):
                yield await self._copy_lists(keys), rest
        elif pair := self._records().get(stage):
            async for refs, rest in pages(pair[0].refs, cursor):
                yield await self._copy_records(stage, *pair, refs), rest
        else:
            yield 0, None

    def _records(self) -> dict[str, tuple[Records, Records]]:
        """Return the leader's and the follower's records, for each stage that both sides have."""
        leader, follower = self.leader, self.follower
        pairs = {
            "records": (leader.entities, follower.entities),
            "members": (leader.members, follower.members),
            "marks": (leader.marks, follower.marks),
        }
        return {stage: (one, other) for stage, (one, other) in pairs.items() if one and other}

    async def _copy_lists(self, keys: Sequence[Key]) -> int:
        copies = self._copies(await _for_each_key(self.leader.stored, keys))
        await self.follower.write(copies)
        return len(copies)

    async def _copy_records(
        self, stage: str, source: Records, target: Records, refs: Sequence[str]
    ) -> int:
        oldest = max(expiry(source.days), expiry(target.days))
        found = (await source.find(refs)).values()
        copies = [item for item in found if item.record and item.time >= oldest]
        if stage == "records":
            copies = self._copies(copies)
        await target.write(list(items.newest(copies).values()), {})
        return len(copies)

    def _copies(self, originals: Iterable[Item]) -> list[Item]:
        """Convert items for the follower. A copy keeps its version, so later writes win."""
        definition, copies = self.follower.definition, []
        for original in originals:
            item = items.copy_for_storage(definition, original)
            if self.seeding:
                item = self._as_seed(item)
            if self.captured and item.version == 0 and not definition.each:
                item.owner = ""
            try:
                check(item.fields)
                items.id_text(item.id)
                if item.key:
                    named = items.key_fields(definition, item.key)
                    self.follower.model.check_key(items.key_of(definition, named))
            except Refused:
                # Another program wrote this item. We skip it, and the comparison reports it.
                continue
            copies.append(item)
        return copies

    def _as_seed(self, item: Item) -> Item:
        """Give the item a version below every captured one, and the order a capture would give."""
        sortfield, id = self.follower.definition.sortfield, typed_value(item.id)
        if sortfield in item.fields:
            order = sort_order(item.fields[sortfield]) + order_of(id)
        else:
            order = order_of(id) if isinstance(id, int) and not sortfield else "0" + item.order
        return structs.replace(item, version=0, order=order)

    async def compare(self, repair: bool) -> AsyncIterator[Difference]:
        """Yield the confirmed differences. With `repair`, yield those that remain after it."""
        for scan in self._passes():
            candidates: list[Difference] = []
            with progress_bar("comparing", scan.unit) as bar:
                async for page, cursor in pages(scan.pager):
                    candidates += await scan.compare(page)
                    bar.update(len(page))
                    if cursor is None or len(candidates) > _MAX_CANDIDATES:
                        for difference in await self._confirm_and_repair(candidates, scan, repair):
                            yield difference
                        candidates = []

    def _passes(self) -> Iterator[_Pass]:
        rest = self._recheck_lists, self._repair
        yield _Pass(" lists", self.leader.model.keys, self._compare_lists, *rest)
        if self.seeding:
            return
        yield _Pass(" lists", self.follower.model.keys, self._follower_only_lists, *rest)
        for stage, (leader, follower) in self._records().items():
            compare = partial(compare_records, leader, follower)
            recheck = partial(_recheck_records, compare)
            repair = self._repair if stage == "records" else partial(_keep_newest, leader, follower)
            yield _Pass(f" {stage}", leader.refs, compare, recheck, repair)
            only = partial(_follower_only_records, compare)
            yield _Pass(f" {stage}", follower.refs, only, recheck, repair)

    async def _confirm_and_repair(
        self, candidates: list[Difference], scan: _Pass, repair: bool
    ) -> list[Difference]:
        found = await confirm_differences(candidates, partial(scan.recheck, candidates))
        # A repair can bring an older item back into the list, and that item may differ too.
        for _ in range(3 if repair else 0):
            if found:
                await scan.repair(found)
                self.repaired += len(found)
                again = partial(scan.recheck, found)
                found = await confirm_differences(await again(), again)
        return found

    async def _compare_lists(self, keys: list[Key]) -> list[Difference]:
        self.lists += len(keys)
        return await _for_each_key(self._compare_list, keys)

    async def _follower_only_lists(self, keys: list[Key]) -> list[Difference]:
        """Compare the lists of those keys that only the follower has."""

        async def follower_only(key: Key) -> list[Difference]:
            return [] if await self.leader.stored(key) else await self._compare_list(key)

        return await _for_each_key(follower_only, keys)

    async def _recheck_lists(self, found: list[Difference]) -> list[Difference]:
        return await _for_each_key(
            self._compare_list, list({d.item.key for d in found if d.item.key})
        )

    async def _compare_list(self, key: Key) -> list[Difference]:
        if not self.seeding:
            return await compare_list(self.leader, self.follower, key)
        # A captured state always wins, so we only check that the follower knows each item.
        originals = await self.leader.stored(key)
        if not originals or await self.follower.model.floor(key):
            return []
        known = await self.follower.find([Lookup(item.id, "", key) for item in originals])
        return [Difference(i, None) for i in originals if items.ref_of(i.id, "") not in known]

    async def _repair(self, found: list[Difference]) -> None:
        if self.seeding:
            await self.follower.write(self._copies(d.item for d in found))
            return
        follower_items = [d.follower or next(iter(self._copies([d.item])), d.item) for d in found]
        # We read the follower first, so that the state we read from the leader is at least as new.
        on_follower = await self.follower.find([item.lookup for item in follower_items])
        on_leader = await self.leader.find([difference.item.lookup for difference in found])
        copied_back, removals, copies = [], [], []
        for difference, wrong in zip(found, follower_items, strict=True):
            correct, stored = on_leader.get(difference.item.ref), on_follower.get(wrong.ref)
            if (
                stored
                and stored.version > version_of(correct)
                and stored.version in self.follower_led
            ):
                copied_back.append(items.copy_for_storage(self.leader.definition, stored))
                continue
            version = max(version_of(stored), version_of(difference.follower)) + 1
            exists = correct and correct.fields and correct.state is not State.DELETED
            if not (correct and exists and correct.key == wrong.key):
                removals.append(tombstone(wrong.id, wrong.owner, version, wrong.key))
                version += 1
            if correct and exists:
                for copy in self._copies([correct]):
                    copies.append(structs.replace(copy, version=max(copy.version, version)))
        await self.leader.write(copied_back)
        await self.follower.write(removals)
        await self.follower.write(copies)


async def _follower_only_records(compare: Comparison, refs: list[str]) -> list[Difference]:
    return [difference for difference in await compare(refs) if difference.leader is None]


async def _recheck_records(compare: Comparison, found: list[Difference]) -> list[Difference]:
    return await compare([difference.item.ref for difference in found])


async def _keep_newest(leader: Records, follower: Records, found: list[Difference]) -> None:
    """Only callers and captures write members and marks, so the newest state is the right one."""
    states = list(items.newest(item for pair in found for item in pair if item).values())
    await leader.write(states, {})
    await follower.write(states, {})
