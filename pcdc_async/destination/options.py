"""The options that destinations have in common."""

from typing import Literal

from pydantic import BaseModel, Field

from pcdc_async.api.errors import SetupError


class DestinationOptions(BaseModel):
    source_column: str | None = Field(None, min_length=1, max_length=64)
    """An added key column that holds the source's name, so that shards can share a destination."""
    existing_rows: Literal["use", "refuse"] = "use"
    """What to do with a destination that has rows, and that we did not make."""


class ForeignRows(SetupError):
    """`sync` collects these from the checks of all tables, and reports them together."""

    def __init__(self, name: str) -> None:
        super().__init__(
            f"{name} has rows, and we did not make it. Choose another destination, or allow us to "
            'overwrite and delete those rows: `sync --use-existing`, or existing_rows = "use"'
        )
        self.name = name


def foreign_rows_error(name: str) -> SetupError:
    """For `existing_rows = "refuse"`. Raise it outside a `SharedCheck`, which keeps only text."""
    return ForeignRows(name)
