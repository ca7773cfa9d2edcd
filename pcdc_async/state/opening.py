"""Choosing the store that a config names."""

from pcdc_async.config import StateFileSettings, StateSettings
from pcdc_async.server.clock import Clock
from pcdc_async.server.database import Database
from pcdc_async.state.on_mysql import OnMySQL
from pcdc_async.state.server import StateServer


def elsewhere(settings: StateSettings) -> StateServer:
    if isinstance(settings, StateFileSettings):
        from pcdc_async.state.sqlite.file import OnSQLite

        return OnSQLite(settings.path)
    database = Database(settings, workers=0)
    return OnMySQL(database, Clock(database), is_source=False)
