"""The catalog is the MongoDB collection of definitions. This module also checks changes to it."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from pcdc_async import SetupError
from pcdc_async.toolkit import explain
from pcdc_plugins.history.definitions.definition import Definition
from pcdc_plugins.history.definitions.items import utc_now
from pcdc_plugins.history.storage.clusters import Clusters, database_errors
from pcdc_plugins.history.storage.list_storage import ListStorage
from pcdc_plugins.history.storage.models.documents import Document, durable

FORMATS = 1, 2
"""The format versions that we read. One applies to a definition and to all the data of its list."""

POLL_INTERVAL = 1.0
"""A running process reads the catalog again after this many seconds."""

_OWN_COLLECTIONS = "definitions", "double_runs", "imports"
_OWN_DATABASES = "admin", "config", "local"
# A double run can change the first of these, because callers see the same list afterwards.
_PLACE_FIELDS = "type", "mongoCluster", "collection", "cluster", "table", "pattern"
_SHAPE_FIELDS = "keyfields", "idfield", "sortfield", "each"
_CONFIG_NAMES = {"collection": "mongoCollection", "table": "tablename", "pattern": "keypattern"}


class Run(BaseModel):
    """The state of a double run. It is stored with the old list's definition."""

    new: int
    state: Literal["shadow", "switched"] = "shadow"
    handover_until: datetime = datetime.min


class Entry(BaseModel):
    """A definition, and the state that is stored with it."""

    definition: Definition
    double_run: Run | None = None
    merged_into: int | None = None
    """The hid of the list that took over this list's data at the end of a double run."""
    captured_until: datetime | None = None
    """The captures that feed the list keep this in the future. It is never removed."""

    @property
    def leader(self) -> int:
        """The hid of the definition whose storage now serves the callers' reads and writes."""
        run = self.double_run
        return run.new if run and run.state == "switched" else self.definition.hid


def entry_of(document: Document) -> Entry:
    hid = document["_id"]
    if not isinstance(hid, int) or hid != document.get("hid"):
        raise SetupError(
            f"the definition with the _id {hid} was not stored by pcdc-history define, which uses "
            f"the hid as the _id: run pcdc-history remove {hid}, and define it"
        )
    if document.get("format", 1) not in FORMATS:
        raise SetupError(f"list {hid} is stored in a newer format: upgrade pcdc-async")
    definition = {name: document[name] for name in Definition.model_fields if name in document}
    try:
        return Entry.model_validate(document | {"definition": definition})
    except ValidationError as error:
        raise SetupError(f"this release cannot use list {hid}: {explain(error)}") from None


def find_by_hid(documents: Iterable[Document], hid: int | str) -> Document | None:
    """Return the document of the list that has this number or name."""
    return next((d for d in documents if str(hid) in (str(d["_id"]), d.get("name") or None)), None)


def run_of(document: Document) -> Run | None:
    """Return the double run of a stored definition, even if we cannot use the rest of it."""
    try:
        return Run.model_validate(document.get("double_run"))
    except ValidationError:
        return None


def with_aliases(hid: int) -> Document:
    """Return a filter for the definition of a list, and of each list that was merged into it."""
    return {"$or": [{"_id": hid}, {"merged_into": hid}]}


class Catalog:
    def __init__(self, clusters: Clusters) -> None:
        self.clusters = clusters
        self.collection = clusters.mongo()["definitions"]
        self.progress = clusters.mongo()["double_runs"]

    async def documents(self) -> list[Document]:
        with database_errors():
            return await self.collection.find(sort=[("_id", 1)]).to_list()

    async def document(self, hid: int | str) -> Document:
        if document := find_by_hid(await self.documents(), hid):
            return document
        raise SetupError(f"no list {hid} is defined: see pcdc-history define and list")

    async def entry(self, hid: int | str) -> Entry:
        return entry_of(await self.document(hid))

    async def update(self, hid: int, fields: Document, where: Document | None = None) -> bool:
        with database_errors():
            collection = await durable(self.collection)
            result = await collection.update_one({"_id": hid} | (where or {}), {"$set": fields})
        return bool(result.matched_count)

    async def claim(self, hid: int, capture: str, until: datetime) -> None:
        """Set the time until which one capture feeds a list. The latest of these times counts."""
        running = {"$and": [{"$ne": ["$$this.by", capture]}, {"$gt": ["$$this.until", utc_now()]}]}
        others = {"$filter": {"input": {"$ifNull": ["$captures", []]}, "cond": running}}
        stages: list[Document] = [
            {"$set": {"captures": {"$concatArrays": [others, [{"by": capture, "until": until}]]}}},
            {"$set": {"captured_until": {"$max": "$captures.until"}}},
        ]
        with database_errors():
            await (await durable(self.collection)).update_one({"_id": hid}, stages)

    async def progress_of(self, progress_id: int | str) -> Document:
        """Return the counts and results that are stored for a double run or a seeding."""
        with database_errors():
            return await self.progress.find_one({"_id": progress_id}) or {}

    async def define(self, definitions: Sequence[Definition], *, fresh: bool = False) -> None:
        """Store all the definitions. If one of them is refused, none is stored.

        `fresh` says that their lists have no data yet, so that any change is allowed.
        """
        documents = await self.documents()
        storages = [ListStorage(definition, self.clusters) for definition in definitions]
        for definition in definitions:
            if stored := next((d for d in documents if d["_id"] == definition.hid), None):
                entry = entry_of(stored)
                if not fresh:
                    self._check_change(entry, definition)
                if entry.definition != definition:
                    check_no_double_run(documents, definition.hid)
        hids = [definition.hid for definition in definitions]
        self._check_places(definitions, [d for d in documents if d["_id"] not in hids])
        for storage in storages:
            await storage.prepare()
        with database_errors():
            collection = await durable(self.collection)
            for definition in definitions:
                # The data of a list keeps the highest format that its definition has had.
                change = {"$set": definition.model_dump(), "$max": {"format": definition.format}}
                await collection.update_one({"_id": definition.hid}, change, upsert=True)

    async def remove(self, hid: int | str) -> int:
        """Remove a definition. Its data is not removed."""
        number: int = (await self.document(hid))["_id"]
        check_no_double_run(await self.documents(), number)
        with database_errors():
            await (await durable(self.collection)).delete_many(with_aliases(number))
        return number

    def _check_change(self, entry: Entry, new: Definition) -> None:
        old = entry.definition
        if entry.merged_into is not None:
            raise SetupError(f"list {old.hid} has become list {entry.merged_into}: define that one")
        shape = old.differing_fields(new, *_SHAPE_FIELDS)
        # The owner is stored in the refs of a list that is fed over HTTP, and with shared records.
        if entry.captured_until is None or old.each:
            shape += old.differing_fields(new, "pidfield")
        place = old.differing_fields(new, *_PLACE_FIELDS)
        if self._database(old) != self._database(new):
            place.append("mongoDatabase")
        if old.entity and not (new.entity and new.entity.daily == old.entity.daily):
            (place if new.entity else shape).append("entity")
        if not (changed := shape or place):
            return
        if not shape:
            way = "move to it by a double run (pcdc-history double-run)"
        elif entry.captured_until:
            way = "add it to the capture's hids, and fill it from the source (pcdc-async replay)"
        else:
            way = "fill it with your records (pcdc-history import), or from a captured table"
        raise SetupError(
            f"list {old.hid}: changing {_CONFIG_NAMES.get(changed[0], changed[0])} would strand "
            f"the stored data. Define the new form under another hid, and {way}"
        )

    def _check_places(self, definitions: Sequence[Definition], others: list[Document]) -> None:
        taken: set[tuple[Any, ...]] = {("name", str(other.get("name"))) for other in others}
        for other in others:
            # If this release cannot read a definition, we do not know where its data is.
            with contextlib.suppress(SetupError):
                if other.get("merged_into") is None:
                    taken.update(self._unique_resources(entry_of(other).definition))
        for d in definitions:
            if d.on_mongo or d.entity or d.client_fields:
                self._check_not_reserved(d)
            for resource in self._unique_resources(d):
                if resource in taken:
                    raise SetupError(f"list {d.hid}: another list has the same {resource[0]}")
                taken.add(resource)

    def _check_not_reserved(self, d: Definition) -> None:
        database = self._database(d)
        if database in _OWN_DATABASES or d.collection.startswith("system."):
            raise SetupError(
                f"list {d.hid}: {database}.{d.collection} is MongoDB's own: "
                "choose another mongoDatabase or mongoCollection"
            )
        if database == self.collection.database.name and d.collection in _OWN_COLLECTIONS:
            raise SetupError(
                f"list {d.hid}: pcdc-history itself uses the collection {d.collection}: "
                "choose another mongoCollection"
            )

    def _database(self, definition: Definition) -> str:
        return self.clusters.mongo(definition.mongoCluster, definition.mongoDatabase).name

    def _unique_resources(self, d: Definition) -> Iterator[tuple[Any, ...]]:
        """Yield the names and places that no two lists may share, or their items would be mixed."""
        yield "hid", d.hid
        if d.name:
            yield "name", d.name
        if d.on_mongo or d.entity or d.client_fields:
            place = self.clusters.url(d.mongoCluster), self._database(d)
            uses: Document = {"": True, "_deleted": d.type == "mongoarraymodel"}
            uses |= {"_records": d.entity, "_members": d.each, "_marks": d.client_fields}
            for suffix in filter(uses.get, uses):
                yield "mongoCollection", *place, d.collection + suffix
        if d.type == "redismodel":
            yield "keypattern", self.clusters.url(d.cluster), d.pattern
        if d.type == "mysqlmodel":
            yield "tablename", self.clusters.url(d.cluster), d.table


def check_no_double_run(documents: Iterable[Document], hid: int) -> None:
    for document in documents:
        if (run := run_of(document)) and hid in (document["_id"], run.new):
            raise SetupError(f"list {hid} is in a double run: finish that or roll it back first")
