"""One budget for the pages that a process holds in memory, however many captures it has.

The unit is a full page. Work reserves one before it reads, and keeps only as much as it has read.
Work that expects few rows never waits: without a reservation, it reads a small page.
"""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Iterator

SMALL = 1 / 16
"""The part of a full page that may be read with no reservation."""

_FOR_OTHERS = 2
"""So many pages go only to captures that hold none, so that one hung handler cannot take all."""


def keep_freed_memory() -> None:
    """Have malloc reuse the memory of one batch for the next.

    glibc returns large blocks to the system, and each then costs its page faults again. It raises
    that limit to the largest block that was freed: see M_MMAP_THRESHOLD in mallopt(3).
    """
    bytes(8 * 2**20)  # nothing writes to it, so it takes no memory


class PageBudget:
    def __init__(self, workers: int) -> None:
        self._workers = workers
        self._held: dict[Room, float] = {}
        self._asking: dict[Room, None] = {}

    @contextlib.contextmanager
    def room(self, capture: str) -> Iterator["Room"]:
        """For the work on one partition or range. It begins with no reservation."""
        room = Room(self, capture)
        try:
            yield room
        finally:
            self._asking.pop(room, None)
            if self._held.pop(room, None) is not None:
                self._grant()

    def ask(self, room: "Room", in_line: bool) -> None:
        if room not in self._asking:
            self._asking[room] = None
            self._grant()
        if not in_line:
            self._asking.pop(room, None)

    def resize(self, room: "Room", pages: float) -> None:
        self._held[room] = min(pages, 1)
        self._grant()

    def _grant(self) -> None:
        """In the order of asking."""
        total, holders = sum(self._held.values()), Counter(room.capture for room in self._held)
        for room in list(self._asking):
            if total + 1 > self._workers + _FOR_OTHERS:
                return
            if total + 1 <= self._workers or not holders[room.capture]:
                del self._asking[room]
                self._held[room], total = 1, total + 1
                holders[room.capture] += 1
                room.is_reserved.set()


class Room:
    def __init__(self, budget: PageBudget, capture: str) -> None:
        self.capture = capture
        self.is_reserved = asyncio.Event()
        self._budget = budget

    def ask(self) -> bool:
        """Get in line for a reservation, or stay there. Returns whether it has one."""
        if not self.is_reserved.is_set():
            self._budget.ask(self, in_line=True)
        return self.is_reserved.is_set()

    async def reserve(self) -> None:
        self.ask()
        await self.is_reserved.wait()

    def try_to_reserve(self) -> bool:
        if not self.is_reserved.is_set():
            self._budget.ask(self, in_line=False)
        return self.is_reserved.is_set()

    def keep(self, pages: float) -> None:
        """Say how much has been read."""
        if self.is_reserved.is_set():
            self._budget.resize(self, pages)
