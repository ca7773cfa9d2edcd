"""Which captures write an index. With a shard, only those that write its rows count."""

import structlog

from pcdc_async import Batch, Scope
from pcdc_async.destination import Shard
from pcdc_plugins.search import state
from pcdc_plugins.search.client import Client
from pcdc_plugins.search.index import Description

log = structlog.get_logger()


class Writers:
    def __init__(self, client: Client, capture: Batch | Scope, shard: Shard | None) -> None:
        self._client, self._shard = client, shard.digest if shard else ""
        self._ours = f"{capture.capture} of {capture.database}.{capture.table}"
        self._known_others: set[str] = set()

    async def others(self, index: Description, join: bool = False) -> set[str]:
        id = self._id(index)
        others = await state.writers(self._client, id, self._ours if join else None) - {self._ours}
        if others - self._known_others:
            log.warning(
                "several captures write this index, and rows with equal keys overwrite each other",
                index=index.name,
                captures=sorted({self._ours, *others}),
                if_they_have_stopped=f"DELETE /{state.STATE}/_doc/{id}",
            )
        self._known_others = others
        return others

    async def is_alone(self, index: Description) -> bool:
        """Whether this capture has written the index, and no other has."""
        return await state.writers(self._client, self._id(index)) == {self._ours}

    def _id(self, index: Description) -> str:
        return f"writers:{index.identity}:{self._shard}"
