"""The bodies of requests and replies. The OpenAPI document is made from these."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field


class NewRecord(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    id: Any = Field(None, description="A number or text. Not needed if the list has an idfield")
    record: dict[str, Any]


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


class Summary(BaseModel):
    count: int = Field(description="The items in which the field is not null")
    min: Any
    max: Any
    sum: float | None = Field(description="Null unless all the values are numbers")
    mean: float | None


class Error(BaseModel):
    error: str
