"""Captures in the test's own process, for what needs no daemon."""

import pytest

from pcdc_async.config import Settings
from pcdc_async.server.clock import Clock
from pcdc_async.server.database import Database
from pcdc_async.service import advice
from pcdc_async.source.source import Source
from pcdc_async.source.triggers import Triggers
from pcdc_async.state.install import Installer
from pcdc_async.state.on_mysql import OnMySQL
from pcdc_async.toolkit import load_settings


class Capture:
    def __init__(self, database, settings):
        self.database, self.settings, self.name = database, settings, settings.name
        self.installer = Installer(OnMySQL(database, Clock(database), is_source=True), [settings])
        self.triggers = Triggers.of(database, settings)

    async def source(self):
        """The table as it is now."""
        return await Source.open(self.database, self.settings)

    async def risks(self):
        return await advice.risks(self.settings, await self.source())

    async def suggestions(self):
        return await advice.suggestions(self.settings, await self.source())


@pytest.fixture
async def captures(pcdc):
    """`await captures(...)` takes what `pcdc.configure` does, and gives the connected captures."""
    databases = []

    async def connect(*captures, **keys):
        pcdc.configure(*captures, **keys)
        settings = load_settings(Settings, pcdc.config)
        databases.append(database := Database(settings.mysql, settings.workers))
        await database.connect()
        return [Capture(database, capture) for capture in settings.capture]

    yield connect
    for database in databases:
        database.close()
