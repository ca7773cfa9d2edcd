"""The settings in history.toml."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, SecretStr, field_validator, model_validator
from pydantic_settings import SettingsConfigDict

from pcdc_async.toolkit import FileSettings, read_secret


class Token(BaseModel):
    """A service token with less power than `service_token`."""

    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    token: SecretStr = SecretStr("")
    token_file: Path | None = None
    read_only: bool = False
    lists: list[int | str] | None = None
    """The hids or names of the lists that it reaches. The default is all of them."""


class Settings(FileSettings):
    model_config = SettingsConfigDict(env_prefix="PCDC_HISTORY_")

    listen: str = "127.0.0.1:8080"
    mongo_url: SecretStr = SecretStr("")
    mongo_url_file: Path | None = None
    service_token: SecretStr = SecretStr("")
    service_token_file: Path | None = None
    client_secret: SecretStr = SecretStr("")
    client_secret_file: Path | None = None
    client_audience: str = ""
    client_leeway: float = Field(60, ge=0)
    tokens: dict[str, Token] = Field(default_factory=dict)
    clusters: dict[str, SecretStr] = Field(default_factory=dict)
    timeout: float = Field(3, gt=0)
    drain: float = Field(2, ge=0)
    shadow_timeout: float = Field(5, gt=0)
    shadow_queue_bytes: int = Field(32 * 2**20, gt=0)
    shadow_samples: float = Field(10, ge=0)

    @field_validator("listen")
    @classmethod
    def _host_and_port(cls, listen: str) -> str:
        _, colon, port = listen.rpartition(":")
        if not (colon and port.isdecimal() and int(port) < 2**16):
            raise ValueError("must be a host and a port, such as 127.0.0.1:8080")
        return listen

    @model_validator(mode="after")
    def _read_secrets(self) -> Self:
        for name in "mongo_url", "service_token", "client_secret":
            if not getattr(self, name):
                secret = read_secret(getattr(self, f"{name}_file"), credential=name)
                setattr(self, name, secret or SecretStr(""))
        if not self.mongo_url:
            raise ValueError("mongo_url: this key is required")
        seen = {self.service_token.get_secret_value()}
        for name, token in self.tokens.items():
            secret = token.token or read_secret(token.token_file, credential=f"token_{name}")
            if not secret:
                raise ValueError(f"tokens.{name}: set token or token_file")
            if secret.get_secret_value() in seen:
                raise ValueError(f"tokens.{name}: another token has the same text")
            token.token = secret
            seen.add(secret.get_secret_value())
        return self
