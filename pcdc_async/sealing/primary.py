"""The proof that the server is the only one that takes writes.

The commit barrier sees the open transactions of one server. A write that began on another server
arrives here with an old stamp, and nothing shows that it is on its way.
"""

import time

from pcdc_async.api.errors import SetupError
from pcdc_async.mysql.drivers import Result
from pcdc_async.mysql.failures import DatabaseError
from pcdc_async.mysql.queries import query
from pcdc_async.server.database import Database
from pcdc_async.server.role import GROUP_CHANNELS, first_allowed, role_question

_CHOOSE_AGAIN_AFTER = 60.0


class Primary:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._questions = ""
        self._chosen_at = float("-inf")

    async def run(self, sql: str) -> list[Result]:
        """Run statements, and prove in the same packet that they ran on the only primary."""
        if time.monotonic() > self._chosen_at + _CHOOSE_AGAIN_AFTER:
            self._questions, self._chosen_at = await self._choose_questions(), time.monotonic()
        try:
            *results, role, channels = await self._database.run(
                "probes", f"{sql};\n{self._questions}"
            )
        except DatabaseError:
            self._chosen_at = float("-inf")  # the grants, the plugins or the server may differ now
            raise
        ((is_read_only, cluster),) = role.rows
        is_replica = any(GROUP_CHANNELS.isdisjoint(row) for row in channels.rows)
        settings = self._database.settings
        if is_read_only or is_replica:
            raise SetupError(
                f"MySQL at {settings.address} is "
                f"{'a replica' if is_replica else 'read-only, like a replica'}, which cannot "
                "see its primary's open transactions. To read it all the same, set compare = true "
                "and give [state] a url. Otherwise connect to the primary (if this is it, run "
                'RESET REPLICA ALL and turn read_only off), or risk rows with commit_wait = "none"'
            )
        if cluster and not settings.only_writer:
            raise SetupError(
                f"MySQL at {settings.address} is a node of {cluster}. It cannot see the open "
                "transactions of the other nodes, so their late commits would be lost. Set "
                "compare = true, which finds them, with or without a url under [state]. Or, if all "
                "writes go to this node, set only_writer = true under [mysql]. Otherwise give the "
                'cluster a single primary, or risk rows with commit_wait = "none" and a clock_skew '
                "that is longer than any transaction"
            )
        return results

    async def _choose_questions(self) -> str:
        role, in_cluster = await role_question(self._database, "probes")
        names = ["replica_by_channels", "replica_by_status", "replica_by_old_status"]
        names = ["replica_by_mariadb_status"] if self._database.is_mariadb else names
        name = await first_allowed(self._database, "probes", names) or "replica_by_threads"
        return f"{role};\n{query(name, in_cluster=in_cluster)}"
