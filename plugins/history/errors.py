"""What can go wrong besides the set-up. No message holds a value from a record."""

import pcdc_async


class Refused(Exception):
    """This record or request will never do. `status` is what an HTTP caller gets."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


class Unavailable(pcdc_async.Unavailable):
    """A database failed to answer. A write may have taken effect, and is safe to repeat."""
