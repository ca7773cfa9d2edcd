"""The handler's options, and the settings of librdkafka that they become."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from pydantic import ConfigDict, Field, model_validator

from pcdc_async import SetupError
from pcdc_async.toolkit import FormatOptions, read_secret

_QUEUE_SIZE = "queue.buffering.max.kbytes"
_DEFAULTS = {
    "client.id": "pcdc-async",
    "partitioner": "murmur2_random",  # as Java's clients place a key
    "message.max.bytes": "1000000",  # as in librdkafka
    # What a cancelled call has queued stays until it is sent or times out. These limit that.
    "message.timeout.ms": "30000",
    _QUEUE_SIZE: "65536",
}
# An acknowledgement depends on these. They may be given, but only with these values.
_FIXED = {
    "enable.idempotence": ("true",),
    "acks": ("all", "-1"),
    "request.required.acks": ("all", "-1"),
    "delivery.report.only.error": ("false",),
    "transactional.id": ("",),
}


class KafkaOptions(FormatOptions):
    """Every key that is not a field is a setting of librdkafka."""

    model_config = ConfigDict(extra="allow", hide_input_in_errors=True)

    topic: str = Field(pattern=r"^[A-Za-z0-9._-]{1,249}$")
    tombstones: bool = True

    @model_validator(mode="after")
    def _refuse_unused_tombstones(self) -> Self:
        if "tombstones" in self.model_fields_set and not self.is_debezium:
            raise ValueError('tombstones needs format = "debezium"')
        return self

    def client_settings(self) -> dict[str, str]:
        given = dict(_flatten(self.model_extra or {}))
        if not given.get("bootstrap.servers", given.get("metadata.broker.list")):
            raise SetupError('kafka: add "bootstrap.servers" = "host:9092" to the options')
        for name, allowed in _FIXED.items():
            if given.pop(name, allowed[0]).lower() not in allowed:
                raise SetupError(f'kafka: remove "{name}": with that value rows could be lost')
        settings = _DEFAULTS | given | {"enable.idempotence": "true", "acks": "all"}
        # A message that is larger than the queue would wait for room for ever.
        largest = math.ceil(_number(settings, "message.max.bytes") / 1024)
        return settings | {_QUEUE_SIZE: str(max(largest, _number(settings, _QUEUE_SIZE)))}


def _number(settings: dict[str, str], name: str) -> int:
    try:
        return int(float(settings[name]))
    except (ValueError, OverflowError):
        raise SetupError(f'kafka: "{name}" must be a number') from None


def _flatten(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """TOML reads a dotted key without quotes as nested tables."""
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        elif key.endswith("_file") and (secret := read_secret(Path(str(value)))) is not None:
            yield prefix + key.removesuffix("_file"), secret.get_secret_value()
        else:
            yield prefix + key, ",".join(map(str, value)) if isinstance(value, list) else str(value)
