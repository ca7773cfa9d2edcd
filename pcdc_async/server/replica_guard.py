"""Keeping our writes off a replica that would accept them.

A write there makes the replica differ from its primary, and can stop its replication.
"""

import re
import time

from pcdc_async.api.errors import SetupError
from pcdc_async.runtime.pacing import SharedCall
from pcdc_async.server.database import Database
from pcdc_async.server.role import RoleReader

_WRITE = re.compile(r"(?m)(?:^|;) *(?:INSERT|REPLACE|UPDATE|DELETE|CREATE|ALTER|RENAME|DROP)\s")
_TRUSTED_FOR = 60.0


class ReplicaGuard:
    """For a source that holds our tables. A process that writes nothing asks nothing."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._read_role = SharedCall(RoleReader(database, "state").read)
        self._trusted_until, self._failovers = float("-inf"), 0

    async def before(self, sql: str) -> None:
        if not self._is_trusted and _WRITE.search(sql):
            await self.require_no_replica()

    async def require_no_replica(self) -> None:
        if self._is_trusted:
            return
        failovers = self._database.failovers
        if (await self._read_role()).kind == "replica":
            raise SetupError(
                f"MySQL at {self._database.settings.address} is a replica, and we do not write "
                "our tables on one, since that can stop its replication. Keep them elsewhere: add "
                'url = "sqlite:///pcdc.db" under [state], and set compare = true. If this server '
                "is the primary now, run RESET REPLICA ALL on it"
            )
        self._trusted_until, self._failovers = time.monotonic() + _TRUSTED_FOR, failovers

    @property
    def _is_trusted(self) -> bool:
        is_same_server = self._failovers == self._database.failovers
        return is_same_server and time.monotonic() < self._trusted_until
