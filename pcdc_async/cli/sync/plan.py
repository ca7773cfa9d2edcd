"""The config that the arguments of `sync` stand for, and where its state is kept."""

import hashlib
import json
import os
import re
import shlex
from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic_settings import BaseSettings, PydanticBaseSettingsSource

from pcdc_async.api.errors import SetupError
from pcdc_async.cli.sync.destinations import (
    MYSQL,
    Destination,
    absolute,
    choose_destination,
    mysql_identity,
)
from pcdc_async.cli.sync.urls import Secret, Url, expanded
from pcdc_async.config import Settings
from pcdc_async.runtime.settings_files import settings_from

_TUNING = "workers", "poll_interval", "compare_share", "drain_timeout", "log_level"
"""The keys that the environment may set. Others could lead to another source or destination."""


class _Settings(Settings):
    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return (init_settings,)


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan:
    source: Url
    destination: Destination
    state: Path | Url
    config_file: Path
    """Where a run leaves its config, for `status`, `verify` and the other commands."""
    own_folder: Path | None
    """Our folder in the user's state folder, if we use it. It may have to be made."""
    tables: list[str]
    exclude: list[str]
    listen: str | None
    use_existing: bool

    @classmethod
    def of(cls, arguments: Namespace) -> Self:
        if not MYSQL.match(given := _url_or_path(arguments.source)):
            raise SetupError("the source must look like mysql://user@host/database")
        source = Url.parse(given, "source").with_password_from("PCDC_MYSQL__PASSWORD")
        destination = choose_destination(arguments.destination)
        name = _name(mysql_identity(source, "source"), destination)
        state = None if arguments.state is None else _state(arguments.state)
        if isinstance(state, Path):
            if str(state) == destination.options.get("path"):
                raise SetupError("--state must not be the destination")
            folder, config_file = None, state.with_name(f"{state.name}-sync.toml")
        else:
            folder = _state_folder()
            config_file = folder / f"{name}.toml"
            state = state or folder / f"{name}.db"
        return cls(
            source=source,
            destination=destination,
            state=state,
            config_file=config_file,
            own_folder=folder,
            tables=_patterns(arguments.tables or ["*"], "--tables"),
            exclude=_patterns(arguments.exclude or [], "--exclude"),
            listen=arguments.listen,
            use_existing=arguments.use_existing,
        )

    @property
    def state_name(self) -> str:
        return self.state.shown if isinstance(self.state, Url) else str(self.state)

    @property
    def command(self) -> str:
        """How another command begins that works on this sync."""
        return shlex.join(["pcdc-async", "--config", str(self.config_file)])

    @property
    def variables(self) -> list[str]:
        """Those that `toml` names in place of secrets."""
        secrets: list[object] = []
        for value in self.source, *self.destination.options.values(), self.state:
            secrets += value.secrets if isinstance(value, Url) else [value]
        return list(dict.fromkeys(s.variable for s in secrets if isinstance(s, Secret)))

    def settings(self, reveal: bool = True) -> Settings:
        """Without `reveal` they can only be checked, but no secret needs to be known."""
        tuning = {key: value for key in _TUNING if (value := os.environ.get(f"PCDC_{key.upper()}"))}
        sections = self._sections(reveal)
        if not reveal:  # so that no variable is looked up
            sections = json.loads(json.dumps(sections).replace("${", "{"))
        capture = sections.pop("capture") | {"options": sections.pop("capture.options")}
        return settings_from(_Settings, tuning | sections | {"capture": [capture]}, "sync")

    def toml(self) -> str:
        lines = ["# Made by `pcdc-async sync`. It goes on from the same state."]
        if self.variables:
            lines.append(f"# Set in the environment: {', '.join(self.variables)}")
        for name, keys in self._sections(reveal=False).items():
            lines += ["", "[[capture]]" if name == "capture" else f"[{name}]"]
            lines += [f"{_toml_key(key)} = {_toml(value)}" for key, value in keys.items()]
        return "\n".join(lines) + "\n"

    def make_folder(self) -> None:
        """The state holds keys, so only its owner may look into the folder."""
        try:
            if self.own_folder:
                self.own_folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            if isinstance(self.state, Path):
                raise SetupError(
                    f"cannot make {self.own_folder} for the state: {error.strerror}. "
                    "Name another place with --state FILE"
                ) from None

    def _sections(self, reveal: bool) -> dict[str, dict[str, Any]]:
        options = {
            key: value if isinstance(value, str | bool) else value.text(reveal)
            for key, value in self.destination.options.items()
        }
        if self.destination.keeps_rows:
            options["existing_rows"] = "use" if self.use_existing else "refuse"
        state = self.state
        return {
            "mysql": {"url": self.source.text(reveal)},
            "state": {
                "url": state.text(reveal) if isinstance(state, Url) else f"sqlite:///{state}"
            },
            **({"http": {"listen": self.listen}} if self.listen is not None else {}),
            "capture": {
                "tables": self.tables,
                **({"exclude_tables": self.exclude} if self.exclude else {}),
                "handler": self.destination.handler,
            },
            "capture.options": options,
        }


def _url_or_path(given: str) -> str:
    """A variable may hold all of it."""
    return given if MYSQL.match(given) else expanded(given)


def _name(source: tuple[str, ...], destination: Destination) -> str:
    """Never change this: each sync would lose its state, and load all tables anew."""
    pair = json.dumps([source, destination.handler, destination.identity])
    database = re.sub(r"[^A-Za-z0-9_]+", "_", source[-1])
    return f"{database}-to-{destination.handler}-{hashlib.sha256(pair.encode()).hexdigest()[:12]}"


def _state_folder() -> Path:
    """By the XDG rules, a relative path in the variable is ignored."""
    home = Path(os.environ.get("XDG_STATE_HOME", ""))
    if not home.is_absolute():
        home = Path("~/.local/state")
        if str(home) == os.path.expanduser(home):  # noqa: PTH111
            raise SetupError("this user has no home folder: name a file with --state FILE")
    return Path(absolute(str(home / "pcdc-async")))


def _state(given: str) -> Path | Url:
    if MYSQL.match(text := _url_or_path(given)):
        mysql_identity(url := Url.parse(text, "state"), "state")
        return url
    path = text.removeprefix("sqlite:///")
    if not path or path.endswith("/") or "://" in path or path.startswith("sqlite:"):
        raise SetupError("--state must be a file, sqlite:///FILE or mysql://user@host/database")
    if not (file := Path(absolute(path))).name:
        raise SetupError("--state must be a file, and not a folder")
    return file


def _patterns(given: list[str], flag: str) -> list[str]:
    patterns = [pattern for text in given for part in text.split(",") if (pattern := part.strip())]
    if given and not patterns:
        raise SetupError(f"{flag} needs a table's name, or a pattern such as 'order*'")
    return list(dict.fromkeys(patterns))


def _toml(value: object) -> str:
    """JSON's strings and arrays are TOML's too, but for one control character."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")


def _toml_key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_]+", key) else _toml(key)
