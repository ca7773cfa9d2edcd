"""The keys of pcdc.toml. docs/configuration.md describes each."""

from pcdc_async.config.capture import CaptureSettings, parse_zone
from pcdc_async.config.places import (
    HttpSettings,
    SourceSettings,
    StateFileSettings,
    StateServerSettings,
    StateSettings,
    state_settings,
)
from pcdc_async.config.values import CommitWait
from pcdc_async.config.whole import Settings

__all__ = [
    "CaptureSettings",
    "CommitWait",
    "HttpSettings",
    "Settings",
    "SourceSettings",
    "StateFileSettings",
    "StateServerSettings",
    "StateSettings",
    "parse_zone",
    "state_settings",
]
