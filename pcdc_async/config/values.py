"""The kinds of value that several sections have."""

from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
)

_YEAR = 366 * 86400


def storable(name: str) -> str:
    if name != name.rstrip() or not all("\x1f" < letter <= "\uffff" for letter in name):
        raise ValueError("MySQL allows no emoji, control character or trailing space in a name")
    return name


Name = Annotated[str, Field(min_length=1, max_length=64), AfterValidator(storable)]
Pattern = Annotated[str, Field(min_length=1, max_length=256)]
Seconds = Annotated[float, Field(ge=0, le=_YEAR)]
Duration = Annotated[float, Field(gt=0, le=_YEAR)]
CommitWait = Literal["auto", "locks", "transactions", "none"]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", hide_input_in_errors=True, allow_inf_nan=False, frozen=True
    )
