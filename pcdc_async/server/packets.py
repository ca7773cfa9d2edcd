"""Sending the statements of several callers in one packet, while all connections are busy.

A connection makes one round trip at a time. Far from the server, a hundred captures would therefore
wait seconds for the few that we open. Each caller still gets its own results and its own error.
"""

import asyncio
import contextlib
import secrets
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, field

from pcdc_async.mysql.drivers import Result
from pcdc_async.mysql.failures import DatabaseError, ReplyTooLarge
from pcdc_async.mysql.queries import query
from pcdc_async.mysql.text import Sql

_MOST_REQUESTS, _MOST_LETTERS = 25, 2**16
"""The state's replies to so many requests fit the socket's buffers. The server thus never waits
for us in the middle of a transaction."""
_LONGEST_WAIT_AFTER_CANCEL = 2.0
_END = secrets.token_hex(8)
_PROOF = query("proof", server=Sql(query("whoami").removeprefix("SELECT ")), token=_END)


@dataclass(eq=False, slots=True)
class Request:
    """The statements of one caller."""

    sql: str
    tried: Sql | None = None
    """The table whose trial is the first statement."""
    only_on: str | None = None
    outcome: list[Result] | Exception | None = None
    """None while the statements have not run."""
    has_neighbours: bool = False

    @property
    def may_have_failed_for_another(self) -> bool:
        """A packet has one deadline, and one limit on its reply that is not the caller's."""
        error = self.outcome
        is_late = isinstance(error, DatabaseError) and error.timed_out
        return isinstance(error, ReplyTooLarge) or (is_late and self.has_neighbours)

    def results(self) -> list[Result]:
        if isinstance(self.outcome, Exception):
            raise self.outcome
        assert self.outcome is not None
        return self.outcome


def packet_of(requests: Sequence[Request]) -> str:
    """Each request ends with a question for the server's name. No proxy can send that anywhere
    else, so even an empty page proves where it was read."""
    return ";\n".join(f"{request.sql};\n{_PROOF}" for request in requests)


def replies_in(results: Sequence[Result], requests: int) -> Iterator[tuple[list[Result], str]]:
    """For each request that has run to its end: its results, and the server's name.

    Each is charged an equal part of the reply's bytes.
    """
    own: list[Result] = []
    for result in results:
        if len(result.rows) == 1 and result.rows[0][1:] == (_END,):
            yield own, result.rows[0][0]
            own = []
        else:
            result.reply_size //= requests
            own.append(result)


@dataclass(eq=False, slots=True)
class _Packet:
    task: asyncio.Task[None] = field(init=False)
    requests: list[Request] = field(default_factory=list)
    """Empty until it has a connection."""


Send = Callable[[Callable[[], list[Request]]], Awaitable[None]]
"""Waits for a connection, then takes the requests, and gives an outcome to those that have run."""


class PacketQueue:
    """The requests that wait for a connection of one pool."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self._waiting: deque[Request] = deque()
        self._callers: dict[Request, asyncio.Event] = {}
        self._sent: set[_Packet] = set()
        self._next: _Packet | None = None

    async def run(self, request: Request) -> None:
        """Return once the request has an outcome."""
        is_done = self._callers[request] = asyncio.Event()
        self._waiting.append(request)
        self._prepare_next()
        try:
            await is_done.wait()
        except asyncio.CancelledError:
            await self._withdraw(request)
            raise

    def _prepare_next(self) -> None:
        if self._waiting and not self._next:
            packet = self._next = _Packet()
            packet.task = asyncio.create_task(self._deliver(packet))

    async def _deliver(self, packet: _Packet) -> None:
        try:
            await self._send(lambda: self._fill(packet))
        except Exception as error:
            if packet is self._next:  # it got no connection, and neither would the others
                packet.requests, self._waiting, self._next = list(self._waiting), deque(), None
            for request in packet.requests:
                request.outcome = request.outcome or error
        finally:
            self._sent.discard(packet)
            for request in reversed(packet.requests):
                if request.outcome is None and request in self._callers:
                    self._waiting.appendleft(request)  # an earlier request's error has stopped it
                elif is_done := self._callers.pop(request, None):
                    is_done.set()
            self._prepare_next()

    def _fill(self, packet: _Packet) -> list[Request]:
        letters = 0
        while self._waiting and len(packet.requests) < _MOST_REQUESTS:
            letters += len(self._waiting[0].sql)
            if packet.requests and letters > _MOST_LETTERS:
                break
            packet.requests.append(self._waiting.popleft())
        self._sent.add(packet)
        self._next = None
        self._prepare_next()
        return packet.requests

    async def _withdraw(self, request: Request) -> None:
        """A packet is cancelled with its last caller. An earlier one waits a little for its end,
        so that its next statement does not overtake this one."""
        self._callers.pop(request, None)
        with contextlib.suppress(ValueError):
            self._waiting.remove(request)
        if packet := next((p for p in self._sent if request in p.requests), None):
            if self._callers.keys().isdisjoint(packet.requests):
                packet.task.cancel()
        elif not self._waiting and (packet := self._next):
            self._next = None
            packet.task.cancel()
        if packet:
            await asyncio.wait([packet.task], timeout=_LONGEST_WAIT_AFTER_CANCEL)
