"""Which captures write a mirror. Each has a row in `zzz_pcdc_mirrors`, as each mirror has."""

import hashlib

import structlog

from pcdc_async import Batch, Scope
from pcdc_async.destination import Shard
from pcdc_async.toolkit import DatabaseError, Session, literal, quote
from pcdc_plugins.mirror.tables import FORMAT, NO_TABLE, RECORDS

log = structlog.get_logger()


class Writers:
    """With a shard, only the captures that write its rows."""

    def __init__(
        self, database: str, mirror: str, capture: Batch | Scope, shard: Shard | None = None
    ) -> None:
        self._mirror, self._records = quote(database, mirror), quote(database, RECORDS)
        self._ours = f"{capture.capture} of {quote(capture.database, capture.table)}"
        prefix = f"{mirror}\0"  # no table has this character in its name
        if shard:
            prefix = f"{mirror}\1{shard.digest}"
        self._name = prefix + hashlib.sha256(self._ours.encode()).hexdigest()[:16]
        first, last, name = (literal(n.encode()) for n in (prefix, f"{prefix}~", self._name))
        self._all = f"FROM {self._records} WHERE name BETWEEN {first} AND {last}"
        self._others = f"{self._all} AND name <> {name}"
        self._known_others: set[str] = set()

    async def join(self, session: Session) -> None:
        """Make sure that this capture is recorded."""
        writers = await self._read(session)
        if self._ours not in writers:
            values = literal((self._name, FORMAT, self._ours))
            await session.run(f"REPLACE INTO {self._records} VALUES {values}")
            writers = await self._read(session)  # another may have joined at the same time
        self._warn_of_new(writers - {self._ours})

    async def others(self, session: Session) -> set[str]:
        self._warn_of_new(others := await self._read(session) - {self._ours})
        return others

    async def is_alone(self, session: Session) -> bool:
        """Whether this capture has written the mirror, and no other has."""
        return await self._read(session) == {self._ours}

    def _warn_of_new(self, others: set[str]) -> None:
        known, self._known_others = self._known_others, others
        if others <= known:
            return
        log.warning(
            "several captures write this mirror, and rows with equal keys overwrite each other",
            mirror=self._mirror,
            captures=sorted({self._ours, *others}),
            if_they_have_stopped=f"DELETE {self._others};",
        )

    async def _read(self, session: Session) -> set[str]:
        try:
            return {text.decode() for (text,) in await session.query(f"SELECT record {self._all}")}
        except DatabaseError as error:
            if error.code != NO_TABLE:
                raise
            return set()
