"""The errors other than `SetupError`. No message contains a value from a record."""

import pcdc_async


class Refused(Exception):
    """The record or request is invalid, so a retry cannot help. `status` is its HTTP status."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


class Unavailable(pcdc_async.Unavailable):
    """A database failed to answer. A write may have taken effect, and is safe to repeat."""


DATABASE_FAILURES = (Unavailable, pcdc_async.SetupError, TimeoutError)
"""A database is down, slow or set up wrongly. Background work that gets these is tried again."""

FILLED_MEANWHILE = "other writes filled the list after a part of this one was stored"
"""That cannot be a refusal, because a refusal stores nothing."""
