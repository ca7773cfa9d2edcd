"""Stores how far an import has come, in the collection `imports`.

There is one document for each list and file content. While an import is unfinished, each batch
with refused lines has a further one.
"""

from collections import Counter
from collections.abc import Sequence

from pcdc_async import SetupError
from pcdc_plugins.history.definitions.items import Item, Lookup, State, now, version_of
from pcdc_plugins.history.live.live_list import LiveList
from pcdc_plugins.history.storage.models.documents import Collection, Document, durable

FORMAT = 1
_CANDIDATES = 10

Refusal = tuple[int, str]
"""A line's number, and the cause."""


class Progress:
    def __init__(self, collection: Collection, live: LiveList, digest: str, setup: str) -> None:
        """`digest` is that of the file. `setup` stands for all else that decides on the items."""
        self._collection, self._live, self._setup = collection, live, setup
        self._id = f"{live.entry.definition.hid}:{digest}"
        self.began = 0
        """The time of the first run with this file. Later runs keep it."""
        self.line = 0
        """The last line that has been stored or refused."""
        self.counts = Counter[str]()
        self._witness: Document | None = None
        """An item that we have stored. If it is gone, the list may have been emptied."""

    async def load(self) -> None:
        """Go on after the stored line if that is safe, and otherwise start at the first line."""
        self._collection = await durable(self._collection)
        first = {"$setOnInsert": {"format": FORMAT, "began": now()}}
        stored = await self._collection.find_one_and_update(
            {"_id": self._id}, first, upsert=True, return_document=True
        )
        assert stored
        if stored["format"] != FORMAT:
            raise SetupError("a newer release has begun to import this file: upgrade pcdc-async")
        self.began, run = stored["began"], stored.get("run")
        if run and run["setup"] == self._setup and await self._is_stored(run["witness"]):
            self.line, self.counts, self._witness = (
                run["line"],
                Counter(run["counts"]),
                run["witness"],
            )
        else:
            await self.forget()

    async def _is_stored(self, witness: Document | None) -> bool:
        if witness is None:
            return False
        lookup = Lookup(witness["id"], witness["owner"], tuple(witness["key"]))
        found = await self._live.storage.model.find([lookup])
        return bool(version_of(found.get(lookup.ref)) == witness["version"])

    async def save(self, line: int, items: Sequence[Item], refusals: Sequence[Refusal]) -> None:
        """Record that the batch which ends at `line` is done. `counts` includes it already."""
        listed = [p for i in items for p in i.parts or [i] if p.key and p.state is State.LISTED]
        if lookups := [item.lookup for item in listed[-_CANDIDATES:]]:
            for item in (await self._live.storage.model.find(lookups)).values():
                if item.state is State.LISTED:
                    self._witness = item.lookup._asdict() | {"version": item.version}
        if refusals:
            batch = {"format": FORMAT, "refused": refusals}
            await self._collection.replace_one({"_id": self._batch(line)}, batch, upsert=True)
        run = {"setup": self._setup, "line": line, "counts": self.counts, "witness": self._witness}
        await self._collection.update_one({"_id": self._id}, {"$set": {"run": run}})
        self.line = line

    async def refusals_after(self, line: int) -> list[Refusal]:
        """Return the next stored refusals. `line` is 0, or that of the last one returned."""
        span = {"$gt": self._batch(line), "$lte": self._batch(self.line)}
        batches = await self._collection.find({"_id": span}, sort=[("_id", 1)], limit=20).to_list()
        return [(at, cause) for batch in batches for at, cause in batch["refused"] if at > line]

    async def forget(self) -> None:
        """Let the next run read every line."""
        await self._collection.update_one({"_id": self._id}, {"$unset": {"run": ""}})
        await self._collection.delete_many({"_id": {"$gt": self._batch(0), "$lt": f"{self._id};"}})

    def _batch(self, line: int) -> str:
        return f"{self._id}:{line:015}"
