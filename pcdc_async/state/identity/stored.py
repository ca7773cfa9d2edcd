"""The one row of `zzz_pcdc_source`."""

import msgspec

from pcdc_async.api.errors import SetupError
from pcdc_async.mysql.failures import Code, DatabaseError
from pcdc_async.state.identity.facts import FORMAT, Facts
from pcdc_async.state.server import StateServer
from pcdc_async.state.tables import SOURCE, stored_formats


class _Header(msgspec.Struct):
    format: int


class StoredFacts:
    def __init__(self, state: StateServer) -> None:
        self._state = state

    async def has_table(self) -> bool:
        return bool(await stored_formats(self._state, [SOURCE]))

    async def text(self) -> str | None:
        if not await self.has_table():
            return None
        text: str | None = await self._state.value(self._sql("stored_facts"))
        return text

    def parse(self, text: str) -> Facts:
        try:
            if (format := msgspec.json.decode(text, type=_Header).format) > FORMAT:
                raise SetupError(
                    f"the state in {self._state.name} describes its source in format {format}, "
                    f"from a newer release. This one reads format {FORMAT}: upgrade pcdc-async"
                )
            return msgspec.json.decode(text, type=Facts)
        except msgspec.DecodeError as error:
            raise SetupError(
                f"the state in {self._state.name} has a damaged record of its source ({error}). "
                "If it does belong to this config's source, run `pcdc-async state adopt`"
            ) from None

    async def replace(self, old: str | None, facts: Facts) -> bool:
        """Returns False if another process has written since `old` was read."""
        new = msgspec.json.encode(facts).decode()
        if new == old:
            return True
        sql = self._sql("insert_facts" if old is None else "replace_facts", old=old, new=new)
        try:
            (result,) = await self._state.run(sql)
        except DatabaseError as error:
            if error.code != Code.DUPLICATE_KEY:
                raise
            return False
        return bool(result.matched)

    def _sql(self, name: str, **values: object) -> str:
        return self._state.sql(name, source=self._state.table(SOURCE), **values)
