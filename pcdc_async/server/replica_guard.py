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
        self._roles, self._ask = RoleReader(database, "state"), SharedCall(self._check)
        self._trusted: str | None = None
        self._trusted_until = float("-inf")

    async def server_for(self, sql: str) -> str | None:
        """The only server on which these statements may run. None if they only read."""
        return await self.require_no_replica() if _WRITE.search(sql) else None

    async def require_no_replica(self) -> str | None:
        """Returns the identity of the server that is none."""
        if self._trusted != self._database.server or time.monotonic() > self._trusted_until:
            await self._ask()
        return self._trusted

    async def _check(self) -> None:
        if (await self._roles.read()).kind == "replica":
            raise SetupError(
                f"MySQL at {self._database.settings.address} is a replica, and we do not write "
                "our tables on one, since that can stop its replication. Keep them elsewhere: add "
                'url = "sqlite:///pcdc.db" under [state], and set compare = true. If this server '
                "is the primary now, run RESET REPLICA ALL on it"
            )
        self._trusted, self._trusted_until = self._database.server, time.monotonic() + _TRUSTED_FOR
