"""The options, and the address and the login that they give."""

import base64
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from pydantic import ConfigDict, Field, SecretStr, model_validator
from yarl import URL

from pcdc_async import SetupError
from pcdc_async.destination import DestinationOptions
from pcdc_async.toolkit import read_secret


class SearchOptions(DestinationOptions):
    model_config = ConfigDict(hide_input_in_errors=True, allow_inf_nan=False)

    url: SecretStr
    index: str | None = Field(None, min_length=1)
    password: SecretStr | None = None
    password_file: Path | None = None
    api_key: SecretStr | None = None
    api_key_file: Path | None = None
    tls_ca: Path | None = None
    timeout: float = Field(30, gt=0)

    @model_validator(mode="after")
    def _read_files(self) -> Self:
        if self.password is None:
            self.password = read_secret(self.password_file)
        if self.api_key is None:
            self.api_key = read_secret(self.api_key_file)
        return self


@dataclass(frozen=True)
class Endpoint:
    """Captures with equal endpoints share their connections."""

    url: str
    """It has no login, and no slash at its end."""
    authorization: str | None = field(repr=False)
    tls_ca: Path | None
    timeout: float

    @classmethod
    def of(cls, options: SearchOptions) -> Self:
        url = _parse_url(options.url.get_secret_value())
        if options.tls_ca and url.scheme != "https":
            raise SetupError("tls_ca is set, so url must start with https://")
        address = str(url.with_user(None)).rstrip("/")
        return cls(address, _authorization(url, options), options.tls_ca, options.timeout)


def _parse_url(text: str) -> URL:
    wrong = SetupError(
        "url must be like https://user@host:9200, with no ? or #. "
        "Percent-encode any special character in its password"
    )
    try:
        url = URL(text.strip())
    except ValueError:
        raise wrong from None
    # A slash in a password ends the host, which would move the rest of the password to the path.
    has_more = url.query_string or url.fragment or "@" in url.path
    if url.scheme not in ("http", "https") or not url.host or has_more:
        raise wrong
    return url


def _authorization(url: URL, options: SearchOptions) -> str | None:
    password = url.password if options.password is None else options.password.get_secret_value()
    if options.api_key is not None:
        if url.user or password:
            raise SetupError("give a user and a password, or an API key, but not both")
        key = options.api_key.get_secret_value().strip()
        if not re.fullmatch(r"[!-~]+", key):
            raise SetupError("api_key must be the key's `encoded` form, which is one word")
        return f"ApiKey {key}"
    if url.password and options.password is not None:
        raise SetupError("url has a password already: remove it, or password and password_file")
    if password and not url.user:
        raise SetupError("a password needs a user: write url as https://user@host:9200")
    login = f"{url.user}:{password or ''}"
    return f"Basic {base64.b64encode(login.encode()).decode()}" if url.user else None
