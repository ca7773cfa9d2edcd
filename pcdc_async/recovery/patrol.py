"""When each capture looks for signs of a restore. They take turns, so that many cost no more."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable, Iterator

_A_TURN, _SHORTEST_ROUND = 1.0, 3.0
_LOOKS_AT_ONCE, _PASSES_AT_ONCE = 2, 2


class Patrol:
    def __init__(self, upheavals: Callable[[], int]) -> None:
        """`upheavals` rises when the source or the state restarts, or another server answers."""
        self.looks = asyncio.Semaphore(_LOOKS_AT_ONCE)
        self.repairs, self.routines = (asyncio.Semaphore(_PASSES_AT_ONCE) for _ in range(2))
        self.floors: dict[str, int] = {}
        """The highest versions of captures that start anew since the state has lost them."""
        self._upheavals, self._alarms = upheavals, 0
        self._line: deque[asyncio.Event] = deque()

    @contextlib.contextmanager
    def calling(self, turn: asyncio.Event) -> Iterator[None]:
        self._line.append(turn)
        try:
            yield
        finally:
            self._line.remove(turn)

    def alarm(self) -> None:
        """What has taken one table back has likely taken the others too."""
        self._alarms += 1

    async def run(self) -> None:
        seen = self._upheavals()
        while True:
            await asyncio.sleep(max(_A_TURN, _SHORTEST_ROUND / max(len(self._line), 1)))
            if seen != (seen := self._upheavals() + self._alarms):
                for turn in self._line:
                    turn.set()
            elif self._line:
                self._line[0].set()
                self._line.rotate(-1)
