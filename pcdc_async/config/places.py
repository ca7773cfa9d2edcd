"""`[mysql]`, `[state]` and `[http]`: where we read, keep the state, and listen."""

import os
import re
from pathlib import Path
from typing import Any, Self

from pydantic import (
    ConfigDict,
    field_validator,
    model_validator,
)

from pcdc_async.config.values import Name, Section
from pcdc_async.mysql.settings import MySQLSettings, set_defaults
from pcdc_async.runtime.environment import with_variables

_SQLITE = "sqlite:///"


class SourceSettings(MySQLSettings):
    model_config = ConfigDict(frozen=True)
    credential = "mysql_password"

    state_database: Name = ""
    only_writer: bool = False

    @model_validator(mode="after")
    def _fill_in(self) -> Self:
        set_defaults(self, state_database=self.state_database or self.database)
        return self


class StateServerSettings(SourceSettings):
    """`[state]` on another MySQL server."""

    credential = "state_password"


class StateFileSettings(Section):
    """`[state]` in an SQLite file."""

    url: str

    @field_validator("url")
    @classmethod
    def _names_a_file(cls, url: str) -> str:
        path = url.removeprefix(_SQLITE)
        if path in (url, "", ":memory:") or path.endswith("/") or not path.isprintable():
            raise ValueError(f"must be {_SQLITE}relative.db or {_SQLITE}/absolute/path.db")
        if path.startswith("~"):
            raise ValueError(f"~ is not expanded: write {_SQLITE}${{HOME}}/pcdc.db")
        if "?" in path:
            raise ValueError("takes no parameters after the file's name")
        # Processes that reach the file by different links must find each other beside it.
        return f"{_SQLITE}{os.path.realpath(path)}"

    @property
    def path(self) -> Path:
        return Path(self.url.removeprefix(_SQLITE))


StateSettings = StateFileSettings | StateServerSettings


def state_settings(keys: Any) -> StateSettings:
    url = with_variables(keys.get("url", "")) if isinstance(keys, dict) else None
    if isinstance(url, str) and url.startswith("sqlite:"):
        return StateFileSettings(**keys | {"url": url})
    if isinstance(url, str) and (re.match("(jdbc:)?(mysql|mariadb)", url) or (keys and not url)):
        return StateServerSettings(**keys | ({"url": url} if url else {}))
    raise ValueError(f'needs url = "{_SQLITE}pcdc.db" or url = "mysql://user@host/database"')


class HttpSettings(Section):
    listen: str = "127.0.0.1:9464"

    @field_validator("listen")
    @classmethod
    def _has_port(cls, listen: str) -> str:
        if not re.fullmatch(r".*:\d{1,5}", listen) or int(listen.rpartition(":")[2]) > 65535:
            raise ValueError('must be a host and a port, such as "127.0.0.1:9464"')
        return listen

    @property
    def host(self) -> str | None:
        return self.listen.rpartition(":")[0].strip("[]") or None

    @property
    def port(self) -> int:
        return int(self.listen.rpartition(":")[2])
