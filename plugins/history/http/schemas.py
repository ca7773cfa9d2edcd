"""The bodies of requests and replies. The OpenAPI document is made from these."""

from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from pcdc_async.toolkit import explain
from pcdc_plugins.history.errors import Refused

MAX_LIMIT = 1000
MAX_KEYS = 200

Body = TypeVar("Body", bound=BaseModel)


def parse(model: type[Body], body: object) -> Body:
    if not isinstance(body, dict):
        raise Refused("the body must be an object")
    try:
        return model.model_validate(body)
    except ValidationError as error:
        raise Refused(explain(error)[:500]) from None


class NewRecord(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    id: Any = Field(
        None,
        description="A number or text. With none, and no idfield, one is made: then do not retry",
    )
    record: dict[str, Any]


class ListsQuery(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    keys: list[dict[str, Any]] = Field(max_length=MAX_KEYS, description="Each has the key fields")
    limit: int | None = Field(None, ge=1, le=MAX_LIMIT, description="Items for each key")


class Patch(BaseModel):
    record: dict[str, Any] = Field(description="A JSON Merge Patch: null removes a field")


class Written(BaseModel):
    id: str
    version: int


class Created(Written):
    created: bool = Field(description="False if the id was there already, and nothing changed")


class CreatedList(BaseModel):
    items: list[Created]


class WholeRecord(Written):
    record: dict[str, Any]


class ListItem(Written):
    values: dict[str, Any]


class Page(BaseModel):
    items: list[ListItem]
    next: str | None = Field(description="Give this as `after` for the next page")


class KeyedList(BaseModel):
    key: dict[str, Any] = Field(description="As the request gave it")
    items: list[ListItem]


class Lists(BaseModel):
    lists: list[KeyedList]


class Figures(BaseModel):
    count: int = Field(description="The items in which the field is not null")
    min: Any
    max: Any
    sum: float | None = Field(description="Null unless all the values are numbers or booleans")
    mean: float | None


class Group(Figures):
    value: Any = Field(description="The value of the `group_by` field")


class Summary(Figures):
    groups: list[Group] = Field([], description="Only with `group_by`")


class Counts(BaseModel):
    items: int
    records: int = Field(description="Whole records that were removed")
    shared_records: int = Field(description="Records that stay for their other owners")


class ListCounts(Counts):
    hid: int


class Erased(Counts):
    lists: list[ListCounts]


class Error(BaseModel):
    error: str
