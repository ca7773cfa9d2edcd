"""What the suites need to know of one destination."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from typing import Any

from pcdc_async.api.batch import Row


class Rig(ABC):
    """An empty place on a real server, for one test. A fixture named `rig` gives it.

    Its methods use the store's own client, as a reader or an operator would. `table` is the name
    of a source table, which is also that of its capture. Unless a test says otherwise, that table
    has an integer key `id` and an integer `v`.
    """

    handler: str
    """As a config names it."""

    @abstractmethod
    def options(self) -> dict[str, Any]:
        """The handler's options, under which each source table has a destination of its own."""

    @abstractmethod
    def shared_options(self, table: str) -> dict[str, Any] | None:
        """Options under which all source tables go where `table` would. None if that cannot be."""

    @abstractmethod
    def rows(self, table: str) -> list[Row]:
        """All that a reader sees now. It raises if the destination does not exist."""

    @abstractmethod
    def tamper(self, table: str, changed: int, removed: int, added: int) -> None:
        """By hand, give one id another `v`, remove one, and add one."""

    @abstractmethod
    def drop(self, table: str) -> None:
        """Remove the destination as an operator would, who may not know of our bookkeeping."""

    @abstractmethod
    def make_foreign(self, table: str) -> None:
        """Make the destination by hand, with one row whose id is 1000."""

    @abstractmethod
    def outage(self) -> AbstractContextManager[object]:
        """Inside it, the destination cannot be reached."""

    @abstractmethod
    def refusing(self) -> AbstractContextManager[object]:
        """Inside it, the destination is full, or takes no writes for another reason."""
