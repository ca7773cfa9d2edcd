"""Finding processes that share a capture's name, and so its rows, but deliver them differently."""

import asyncio
import contextlib
import json
import re
import time
from collections.abc import Iterable, Mapping
from datetime import date
from datetime import time as time_of_day
from typing import Any

import structlog

from pcdc_async.api.errors import SetupError
from pcdc_async.config import CaptureSettings
from pcdc_async.mysql.failures import DatabaseError
from pcdc_async.server.presence import Others, Presence

log = structlog.get_logger()

_LOOK_EVERY = 1.0
_SECONDS_A_CAPTURE = 0.02
"""Between two looks, for each capture of each other process."""
_RETRY_AFTER = 5.0
_DELIVERY_KEYS = {
    *("options", "where", "deleted_when"),
    *("columns", "exclude_columns", "hash_columns", "compare", "key_columns"),
}
_SECRET_KEY = re.compile("password|secret|token|authorization|api.?key", re.IGNORECASE)


class Conflicts:
    def __init__(self, presence: Presence) -> None:
        self.found: dict[str, str] = {}
        """By capture, in words. `run` keeps it up to date."""
        self._presence = presence

    async def find(self, captures: Iterable[CaptureSettings]) -> dict[str, str]:
        """For a command."""
        configs = {capture.name: config_text(capture) for capture in captures}
        with contextlib.suppress(DatabaseError):
            return await self._differing(await self._presence.others(), configs)
        return {}

    async def run(self) -> None:
        """Show this process to the others, and log each conflict when it begins and ends."""
        last: Others = {}
        look_at = 0.0
        while True:
            pause = _RETRY_AFTER
            with contextlib.suppress(DatabaseError, SetupError):  # other loops report outages
                others, configs = await self._presence.show(), dict(self._presence.configs)
                if others != last or time.monotonic() >= look_at:
                    self._note(await self._differing(others, configs))
                    last = others
                    look_at = time.monotonic() + _SECONDS_A_CAPTURE * len(configs) * len(others)
                pause = _LOOK_EVERY
            await asyncio.sleep(pause)

    async def _differing(self, others: Others, configs: Mapping[str, str]) -> dict[str, str]:
        return {
            name: f"a running process ({holder}) has this capture's name with "
            "another handler, options or selection, so each of the two gets only some of the rows. "
            "Unless you are replacing one by the other, give the capture another name"
            for name, holder in (await self._presence.differing(others, configs)).items()
        }

    def _note(self, found: dict[str, str]) -> None:
        for name in found.keys() - self.found.keys():
            log.warning(found[name], capture=name)
        for name in self.found.keys() - found.keys():
            log.info("the rows are no longer shared with a process that differs", capture=name)
        self.found = found


def config_text(capture: CaptureSettings) -> str:
    """What decides which rows go where. Secrets are left out: they change from node to node."""
    keys = _without_secrets({key: getattr(capture, key) for key in _DELIVERY_KEYS})
    return json.dumps(keys | {"handler": capture.handler_name}, sort_keys=True, default=_spelled)


def _spelled(value: object) -> str:
    """A program's own objects differ from process to process."""
    return str(value) if isinstance(value, date | time_of_day) else type(value).__name__


def _without_secrets(value: Any) -> Any:
    if isinstance(value, dict):
        items = ((str(key), item) for key, item in value.items())
        return {k: _without_secrets(v) for k, v in items if not _SECRET_KEY.search(k)}
    return re.sub("://[^/]*@", "://", value) if isinstance(value, str) else value
