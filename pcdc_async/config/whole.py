"""The whole config: its top level, and what its sections need of each other."""

from typing import Any, Literal, Self

from pydantic import (
    Field,
    field_validator,
    model_validator,
)
from pydantic_settings import (
    BaseSettings,
    InitSettingsSource,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
)

from pcdc_async.config.capture import CaptureSettings
from pcdc_async.config.places import (
    HttpSettings,
    SourceSettings,
    StateServerSettings,
    StateSettings,
    state_settings,
)
from pcdc_async.config.values import Seconds
from pcdc_async.mysql.settings import set_defaults
from pcdc_async.runtime.environment import numbered, unnumbered, with_variables
from pcdc_async.runtime.settings_files import FileSettings


class Settings(FileSettings):
    model_config = SettingsConfigDict(env_prefix="PCDC_", frozen=True)

    workers: int = Field(4, ge=1, le=256)
    poll_interval: float = Field(1.0, ge=0.001, le=86400)
    compare_share: float = Field(0.05, ge=0.0001, le=256)
    drain_timeout: Seconds = 15
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    mysql: SourceSettings
    state: StateSettings | None = None
    """None if our tables are on the source."""
    http: HttpSettings | None = None
    defaults: dict[str, Any] = Field({}, repr=False)
    capture: list[CaptureSettings] = Field(min_length=1)

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        given = {k: numbered(v) if k == "capture" else v for k, v in init_settings().items()}
        return env_settings, InitSettingsSource(settings_cls, given)

    @field_validator("mysql", mode="before")
    @classmethod
    def _expand_url(cls, keys: Any) -> Any:
        has_url = isinstance(keys, dict) and "url" in keys
        return keys | {"url": with_variables(keys["url"])} if has_url else keys

    @field_validator("state", mode="before")
    @classmethod
    def _choose_store(cls, keys: Any) -> StateSettings | None:
        return keys if keys is None or isinstance(keys, StateSettings) else state_settings(keys)

    @model_validator(mode="before")
    @classmethod
    def _apply_defaults(cls, values: dict[str, Any]) -> dict[str, Any]:
        defaults, captures = values.get("defaults", {}), unnumbered(values.get("capture"))
        if isinstance(captures, dict):
            raise ValueError("write [[capture]] with double brackets, once for each capture")
        if not isinstance(defaults, dict) or not isinstance(captures, list):
            return values  # the fields' own checks say what is wrong
        if unknown := defaults.keys() - CaptureSettings.model_fields.keys():
            raise ValueError(f"defaults.{min(unknown)}: unknown key")
        return values | {"capture": [_with_defaults(keys, defaults) for keys in captures]}

    @model_validator(mode="after")
    def _fill_in(self) -> Self:
        names = set()
        for capture in self.capture:
            set_defaults(capture, database=capture.database or self.mysql.database)
            if capture.name.lower() in names and not capture.is_pattern:
                raise ValueError(f"two captures are named {capture.name!r}: give each its own name")
            if capture.hard_deletes and self.state:
                raise ValueError(
                    "hard_deletes needs triggers and a table on the source, and with [state] we "
                    "write nothing there. `compare` does its job: remove hard_deletes"
                    + ", and set compare = true"
                    * (not capture.compare)
                )
            names.add("" if capture.is_pattern else capture.name.lower())
        return self

    @property
    def allows_many_servers(self) -> bool:
        """Whether the source's address may lead to several servers. Comparing mends what was read
        from one that is behind, but our tables must be in one place."""
        state = self.state
        is_beside = isinstance(state, StateServerSettings) and state.address == self.mysql.address
        return bool(state) and not is_beside and all(c.compare for c in self.capture)


def _with_defaults(keys: Any, defaults: dict[str, Any]) -> Any:
    """A capture that says which tables it is about takes no other kind from the defaults."""
    if not isinstance(keys, dict):
        return keys
    unfit = ("tables", "exclude_tables") if "table" in keys else ("table",) * ("tables" in keys)
    return {key: value for key, value in defaults.items() if key not in unfit} | keys
