"""The options by which a user chooses the JSON form of a change."""

from typing import Literal, Self

from pydantic import BaseModel, model_validator

from pcdc_async.api.batch import Batch
from pcdc_async.api.debezium import UpsertOp, debezium_changes, debezium_keys, debezium_lines
from pcdc_async.api.encoding import json_changes, json_keys, json_lines


class FormatOptions(BaseModel):
    """A base for a handler's `Options`. Its methods encode a batch in the chosen format."""

    format: Literal["pcdc", "debezium"] = "pcdc"
    upsert_op: UpsertOp = "c"

    @model_validator(mode="after")
    def _refuse_an_unused_op(self) -> Self:
        if "upsert_op" in self.model_fields_set and not self.is_debezium:
            raise ValueError('upsert_op needs format = "debezium"')
        return self

    @property
    def is_debezium(self) -> bool:
        return self.format == "debezium"

    def encode_changes(self, batch: Batch) -> list[bytes]:
        return debezium_changes(batch, self.upsert_op) if self.is_debezium else json_changes(batch)

    def encode_lines(self, batch: Batch) -> bytes:
        return debezium_lines(batch, self.upsert_op) if self.is_debezium else json_lines(batch)

    def encode_keys(self, batch: Batch) -> list[bytes]:
        return debezium_keys(batch) if self.is_debezium else json_keys(batch)
