"""Public parts of the daemon for plugins that talk to MySQL or run as a process of their own."""

from pcdc_async.logs import configure_logging
from pcdc_async.mysql.failures import DatabaseError, ReplyTooLarge
from pcdc_async.mysql.pool import Pool, Session
from pcdc_async.mysql.settings import MySQLSettings
from pcdc_async.mysql.text import Sql, literal, quote, render, table_name
from pcdc_async.primary_key import PrimaryKey
from pcdc_async.settings_files import FileSettings, explain, load_settings, read_secret
from pcdc_async.systemd import notify, watchdog_interval

__all__ = [
    "DatabaseError",
    "FileSettings",
    "MySQLSettings",
    "Pool",
    "PrimaryKey",
    "ReplyTooLarge",
    "Session",
    "Sql",
    "configure_logging",
    "explain",
    "literal",
    "load_settings",
    "notify",
    "quote",
    "read_secret",
    "render",
    "table_name",
    "watchdog_interval",
]
