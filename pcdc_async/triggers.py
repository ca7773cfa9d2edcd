"""The triggers of `hard_deletes`, which note each key that leaves a table."""

import zlib

from pcdc_async.config import CaptureSettings
from pcdc_async.database import Database
from pcdc_async.errors import SetupError
from pcdc_async.keys import dump_key_sql
from pcdc_async.mysql.text import Sql, quote, table_name
from pcdc_async.queries import query
from pcdc_async.table import Table, TableName


class Triggers:
    def __init__(self, database: Database, settings: CaptureSettings) -> None:
        self._database = database
        self._source = TableName(settings.database, settings.table)
        state_database = database.settings.state_database
        # MySQL garbles a trigger's body if a name in it holds a backtick.
        name = settings.name.replace("`", "%60")
        self.log = TableName(state_database, table_name("zzz_pcdc_deletes_", name))
        # Two deployments may give the same name to their captures of one table.
        owner = f"{zlib.crc32(state_database.encode()):08x}"
        self.names = {
            event: table_name(f"zzz_pcdc_{event.lower()}_", f"{settings.name}_{owner}")
            for event in ("DELETE", "UPDATE")
        }
        self._where = {"database": settings.database, "name": settings.table}
        self.count_sql = query("triggers", triggers=list(self.names.values()), **self._where)

    async def missing_sql(self, table: Table) -> list[str]:
        """The statements that put the triggers right. None, if they are."""
        found = dict(await self._database.rows("polls", query("trigger_bodies", **self._where)))
        statements = []
        old, new = (Sql(dump_key_sql(row, table.key)) for row in ("OLD", "NEW"))
        # We know a trigger by this alias in it, as servers and DBAs' tools respell the rest.
        shape = Sql(f"shape_{zlib.crc32(f'{self.log.sql} {old}'.encode()):08x}")
        note = query("note_delete", deletes=self.log.sql, old_key=old, shape=shape)
        rekey = query("note_rekey", note_delete=note, old_key=old, new_key=new)
        for event, body in ("DELETE", note), ("UPDATE", rekey):
            name = self.names[event]
            if shape not in found.get(name, ""):
                # After a swap by RENAME, the name is still taken by the old table's trigger.
                trigger = quote(self._source.database, name)
                statements += [
                    f"DROP TRIGGER IF EXISTS {trigger}",
                    f"CREATE TRIGGER {trigger} AFTER {event} ON {self._source.sql} "
                    f"FOR EACH ROW {body}",
                ]
        return statements

    async def require(self, table: Table) -> None:
        if await self.missing_sql(table):
            raise SetupError(
                f"hard_deletes is on, but the triggers on {self._source.sql} are missing or out "
                "of date, so deletes go unseen. Run `pcdc-async init`, or give a DBA what "
                f"`init --print` prints. If they exist, we may not see them: {self.grant_sql}"
            )

    @property
    def grant_sql(self) -> str:
        return f"GRANT TRIGGER ON {self._source.sql} TO {self._database.account};"
