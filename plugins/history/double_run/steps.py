"""The steps of `pcdc-history double-run`."""

import asyncio
import itertools
from datetime import timedelta
from typing import Literal, Self

from pydantic import ValidationError

from pcdc_async import SetupError
from pcdc_async.toolkit import explain
from pcdc_plugins.history.definitions.definition import Definition
from pcdc_plugins.history.definitions.items import Key, ago, now, time_of, utc_now
from pcdc_plugins.history.double_run.scan import STAGES, Scan, progress_bar
from pcdc_plugins.history.double_run.shadow import KEYS_SHOWN
from pcdc_plugins.history.double_run.status import format_key
from pcdc_plugins.history.errors import Refused
from pcdc_plugins.history.storage.catalog import (
    POLL_INTERVAL,
    Catalog,
    Entry,
    Run,
    check_no_double_run,
    with_aliases,
)
from pcdc_plugins.history.storage.list_storage import ListStorage
from pcdc_plugins.history.storage.models.documents import Document

# After this many seconds, every process that can read the catalog has seen a change.
_PROPAGATION_TIME = 2 * POLL_INTERVAL
# A process repeats its report at each poll, so an older report is from a process that has ended.
_REPORT_MAX_AGE = timedelta(seconds=5 * POLL_INTERVAL)
# Callers must not notice the switch, so these fields must be equal on both sides.
_VISIBLE_FIELDS = (
    "keyfields",
    "valuefields",
    "whitelist",
    "sortfield",
    "idfield",
    "transform",
    "pidfield",
    "each",
    "timefield",
    "client_fields",
)


class DoubleRun:
    def __init__(self, catalog: Catalog, entry: Entry) -> None:
        self.catalog, self.entry = catalog, entry
        self.old, self.hid = entry.definition, entry.definition.hid

    @classmethod
    async def of(cls, catalog: Catalog, old: str) -> Self:
        return cls(catalog, await _unmerged_entry(catalog, old))

    @property
    def run(self) -> Run:
        if self.entry.double_run is None:
            raise Refused(f"list {self.hid} is in no double run: begin with double-run start")
        return self.entry.double_run

    async def start(self, hid: str) -> None:
        new = await self._target_definition(hid)
        if self.entry.double_run and self.run.new == new.hid:
            print(f"list {self.hid} is already in a double run with {new.hid}")
            return
        documents = await self.catalog.documents()
        check_no_double_run(documents, self.hid)
        check_no_double_run(documents, new.hid)
        differing = self.old.differing_fields(new, *_VISIBLE_FIELDS)
        if self.old.entity and not (new.entity or self.old.each):
            raise SetupError(f"list {new.hid} needs an entity, or the whole records would be lost")
        if clash := [name for name in differing if getattr(new, name)]:
            raise SetupError(
                f"lists {self.hid} and {new.hid} differ in {clash[0]}: a double run changes where "
                "and how a list is stored, and callers must see the same list on both sides"
            )
        if differing:
            await self.catalog.define([self._taken_over(new, differing)], fresh=True)
            print(f"list {new.hid} takes over {', '.join(differing)} from {self.hid}")
        await self.catalog.progress.replace_one({"_id": self.hid}, {"new": new.hid}, upsert=True)
        await self._set_state(Run(new=new.hid))
        print(f"shadow: list {self.hid} is now also written to {new.hid}. Next: backfill")

    def _taken_over(self, new: Definition, names: list[str]) -> Definition:
        try:
            return Definition.model_validate(
                new.model_dump() | self.old.model_dump(include=set(names))
            )
        except ValidationError as error:
            raise SetupError(
                f"list {new.hid} cannot take over {', '.join(names)}: {explain(error)}"
            ) from None

    async def backfill(self, seed: str | None) -> int:
        """Copy the old data, then compare and repair. Return the number of differences left."""
        scan = await self._new_scan(seed)
        if not scan.seeding and self.run.state != "shadow":
            raise Refused(f"list {self.hid} is switched: use compare --repair, or roll back first")
        # Seeding has its own progress document, separate from that of a double run.
        progress_id = f"{self.hid} to {scan.follower.definition.hid}" if scan.seeding else self.hid
        state = (await self.catalog.progress_of(progress_id)).get("backfill")
        if state and state["stage"] != "done":
            print(f"resuming after {state['copied']} items")
        else:
            state = {"stage": "records", "cursor": None, "copied": 0}
        with progress_bar("copying", " items", state["copied"]) as bar:
            for stage, next_stage in itertools.pairwise([*STAGES, "done"]):
                if state["stage"] == stage:
                    async for copied, cursor in scan.copy(stage, state["cursor"]):
                        bar.update(copied)
                        state |= {"cursor": cursor, "copied": state["copied"] + copied}
                        state["stage"] = next_stage if cursor is None else stage
                        await self._save_progress({"backfill": state}, progress_id)
        print(f"copied {state['copied']} items")
        return await self._compare(scan, True, progress_id)

    async def compare(self, repair: bool) -> int:
        return await self._compare(await self._new_scan(None), repair, self.hid)

    async def _compare(self, scan: Scan, repair: bool, progress_id: int | str) -> int:
        started, count = now(), 0
        keys: dict[Key, None] = {}
        async for difference in scan.compare(repair):
            count += 1
            if difference.item.key and len(keys) < KEYS_SHOWN:
                keys[difference.item.key] = None
        dropped = (await self.catalog.progress_of(progress_id)).get("dropped", 0)
        result = {"at": utc_now(), "lists": scan.lists, "differences": count}
        result |= {"repaired": scan.repaired, "keys": list(keys), "dropped_before": dropped}
        await self._save_progress(
            {"comparison": result} | ({} if count else {"clean_at": started}), progress_id
        )
        print(f"compared {scan.lists} lists: {count} differences, {scan.repaired} repaired")
        for key in keys:
            print(f"  differs: {format_key(self.old, key)}")
        return count

    async def switch(self, force: bool) -> None:
        if self.run.state == "shadow":
            progress = await self.catalog.progress_of(self.hid)
            last = progress.get("comparison")
            if not force and (last is None or last["differences"]):
                found = f"found {last['differences']} differences" if last else "is yet to be made"
                raise Refused(
                    f"the full comparison of list {self.hid} {found}: "
                    "run double-run backfill or compare --repair, or switch with --force"
                )
            unusable = progress.get("unusable")
            if not force and unusable and time_of(unusable["at"]) > ago(_REPORT_MAX_AGE):
                raise Refused(
                    f"a running process cannot use list {self.run.new}, and would stop serving "
                    f"list {self.hid}: {unusable['reason']}. Restart it, then run compare --repair"
                )
            await self._hand_over("switched")
            self._warn_of_drops(progress)
        print(f"switched: list {self.hid} is served from {self.run.new}. Next: finish, or rollback")

    async def rollback(self) -> None:
        if self.run.state == "switched":
            await self._hand_over("shadow")
            self._warn_of_drops(await self.catalog.progress_of(self.hid))
            print(f"shadow: list {self.hid} is served from its old store again")
        else:
            await self._set_state(None)
            print(f"off: list {self.hid} is no longer written to {self.run.new}")

    async def finish(self) -> None:
        if self.run.state != "switched":
            raise Refused(f"list {self.hid} is not switched yet: run double-run switch first")
        new = (await self.catalog.entry(self.run.new)).definition
        # We store the names explicitly, because their defaults depend on the hid.
        fields = new.model_dump(exclude={"hid", "name", "client_writable", "readable_by"})
        fields["format"] = max(new.format, self.old.format)
        fields["mongoCollection"] = new.collection
        fields["tablename"] = new.table if new.type == "mysqlmodel" else ""
        fields["keypattern"] = new.pattern if new.type == "redismodel" else ""
        aliases = with_aliases(new.hid)
        await self.catalog.collection.update_many(aliases, {"$set": {"merged_into": self.hid}})
        await self._set_state(None, fields)
        print(f"off: list {self.hid} is now a {new.type}. Its old data is left where it is")

    async def _hand_over(self, state: Literal["shadow", "switched"]) -> None:
        """Swap the leader and the follower.

        Processes see the change at slightly different times. During the whole handover, they
        therefore answer a write only when both sides have it.
        """
        run = self.run
        until = ago(-timedelta(seconds=2.5 * _PROPAGATION_TIME))
        await self._set_state(Run(new=run.new, state=run.state, handover_until=until))
        await self._save_progress(
            {"handed_over_at": now() + int(_PROPAGATION_TIME * 1e6)}, self.hid
        )
        await self._set_state(Run(new=run.new, state=state, handover_until=until))

    async def _set_state(self, run: Run | None, more: Document | None = None) -> None:
        before = self.entry.double_run
        unchanged = {"double_run.state": before.state if before else None}
        fields = {"double_run": run and run.model_dump()} | (more or {})
        if not await self.catalog.update(self.hid, fields, where=unchanged):
            raise Refused(f"someone else has just changed list {self.hid}: see double-run status")
        await _wait_for_processes()

    def _warn_of_drops(self, progress: Document) -> None:
        if progress.get("dropped", 0) > progress.get("comparison", {}).get("dropped_before", 0):
            print("shadow work was dropped since the last comparison: run compare --repair")

    async def _target_definition(self, hid: str) -> Definition:
        new = (await _unmerged_entry(self.catalog, hid)).definition
        if new.hid == self.hid:
            raise SetupError("OLD and NEW must be two lists")
        return new

    async def _new_scan(self, seed: str | None) -> Scan:
        clusters, run = self.catalog.clusters, self.entry.double_run
        new = await self._target_definition(seed or str(self.run.new))
        storages = ListStorage(self.old, clusters), ListStorage(new, clusters)
        if run is None or run.new != new.hid:
            if self.old.keyfields != new.keyfields:
                raise SetupError(f"lists {self.hid} and {new.hid} must have the same keyfields")
            if self.old.each or new.each:
                raise SetupError(
                    "a list with each takes no part in seeding: use pcdc-history import"
                )
            return Scan(*storages, captured=True, seeding=True)
        progress = await self.catalog.progress_of(self.hid)
        led = range(progress.get("clean_at", 0), progress.get("handed_over_at", 0))
        leader, follower = storages if run.state == "shadow" else storages[::-1]
        return Scan(leader, follower, self.entry.captured_until is not None, follower_led=led)

    async def _save_progress(self, fields: Document, progress_id: int | str) -> None:
        await self.catalog.progress.update_one({"_id": progress_id}, {"$set": fields}, upsert=True)


async def _wait_for_processes() -> None:
    """Wait until every running process has read the changed catalog."""
    await asyncio.sleep(_PROPAGATION_TIME)


async def _unmerged_entry(catalog: Catalog, hid: str) -> Entry:
    entry = await catalog.entry(hid)
    if entry.merged_into is not None:
        raise SetupError(f"list {hid} has become list {entry.merged_into}: name that one")
    return entry
