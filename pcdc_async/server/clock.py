"""The server's clock, which is the only one that stamps are compared with."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta, tzinfo
from functools import partial

from pcdc_async.mysql.drivers import Result
from pcdc_async.mysql.queries import query
from pcdc_async.mysql.text import Sql
from pcdc_async.runtime.pacing import SharedCall
from pcdc_async.server.database import Database

# Jitter, and NTP's slewing of either clock, explain a difference this small. More is a step.
_JITTER, _SLEW = 0.002, 0.001
_SECOND, _NEAR = timedelta(seconds=1), timedelta(hours=4)
_TRUSTED_FOR = 5.0
_LONGEST_DOUBT = 0.5
"""Two round trips can hide a step as long as they are."""
_CLOCK = query("clock", server_offset=query("server_offset", utc=Sql("UTC_TIMESTAMP()")))


@dataclass(frozen=True, slots=True)
class Reading:
    """A zone of None is the server's own."""

    utc: datetime
    server_offset: timedelta
    stepped_back: timedelta
    """All the backward steps that this process has seen the clock take, added up."""
    failovers: int = 0
    """How often this process has found another server at the address."""

    def offset(self, zone: tzinfo | None) -> timedelta:
        return self.server_offset if zone is None else _offset(self.utc, zone)

    def local(self, zone: tzinfo | None) -> datetime:
        return self.utc + self.offset(zone)


@dataclass(frozen=True, slots=True)
class RepeatedHour:
    """At the UTC time `at`, local clocks go back by `length`, which is usually an hour."""

    at: datetime
    length: timedelta


@dataclass(frozen=True, slots=True)
class Glance:
    """What the clock showed at the end of a packet with another purpose."""

    utc: datetime
    server_offset: timedelta
    asked: float
    answered: float
    """Both are on our monotonic clock."""
    detours: int


class Clock:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._last: tuple[Reading, Glance] | None = None
        self._strays = 0
        self._repeated: dict[tuple[datetime, tzinfo | None], RepeatedHour | None] = {}
        self.read = SharedCall(self._read)

    async def confirm(self, glance: Glance | None) -> Reading:
        """A reading that is no older than the glance, or else a new one.

        A step shows only from one reading to the next. So a glance saves a round trip only if it
        shows that the clock has run steadily since a recent reading.
        """
        if glance and self._last:
            reading, last = self._last
            least, most = glance.asked - last.answered, glance.answered - last.asked
            margin = _JITTER + _SLEW * abs(most)
            if (
                least - margin <= (glance.utc - last.utc).total_seconds() <= most + margin
                and most - least < _LONGEST_DOUBT
                and abs(most) < _TRUSTED_FOR
                and glance.detours == last.detours == self._database.detours
            ):
                return replace(reading, utc=glance.utc, server_offset=glance.server_offset)
        return await self.read()

    async def offset_at(self, utc: datetime, zone: tzinfo | None) -> timedelta:
        if zone:
            return _offset(utc, zone)
        sql = f"SELECT {query('server_offset', utc=utc)}"
        return timedelta(seconds=await self._database.value("polls", sql))

    async def repeated_hour(self, near: datetime, zone: tzinfo | None) -> RepeatedHour | None:
        """None unless summer time ends within hours of this UTC time."""
        near = near.replace(minute=0, second=0, microsecond=0)
        if (near, zone) not in self._repeated:
            low, high = near - _NEAR, near + _NEAR
            summer = await self.offset_at(low, zone)
            step = summer - await self.offset_at(high, zone)
            while step > timedelta(0) and high - low > _SECOND:
                middle = (low + (high - low) / 2).replace(microsecond=0)
                is_summer = await self.offset_at(middle, zone) == summer
                low, high = (middle, high) if is_summer else (low, middle)
            self._repeated[near, zone] = RepeatedHour(high, step) if step > timedelta(0) else None
        return self._repeated[near, zone]

    async def convert(self, moment: datetime, given: tzinfo | None, to: tzinfo | None) -> datetime:
        """A time as the clocks of zone `to` show it. If it names no zone, it is in zone `given`."""
        if moment.tzinfo is None and given == to:
            return moment
        if zone := moment.tzinfo or given:
            utc = moment.replace(tzinfo=zone).astimezone(UTC).replace(tzinfo=None)
        else:
            guess = moment - await self.offset_at(moment, None)
            utc = moment - await self.offset_at(guess, None)
        return utc + await self.offset_at(utc, to)

    async def _read(self) -> Reading:
        database, strays = self._database, self._database.strays
        # It shares no packet, since a slow neighbour would hide a step as long as it takes.
        _, seen = await with_glance(database, partial(database.run, "polls"))
        stepped_back = timedelta(0)
        if self._last:
            # A step shorter than the time between two readings shows only against a steady clock.
            last, passed = self._last[0], seen.asked - self._last[1].answered
            missing = last.utc + timedelta(seconds=passed) - seen.utc
            is_step = missing.total_seconds() > _JITTER + _SLEW * passed
            # Servers that take turns to answer have different clocks, and none of them has stepped.
            is_step &= database.strays == self._strays
            # The two round trips hide some of the step, which is therefore rounded up by a second.
            stepped_back = last.stepped_back + (missing + timedelta(seconds=1)) * is_step
        reading = Reading(seen.utc, seen.server_offset, stepped_back, database.failovers)
        self._last, self._strays = (reading, seen), strays
        return reading


async def with_glance(
    database: Database, run: Callable[[str], Awaitable[list[Result]]], *statements: str
) -> tuple[list[Result], Glance]:
    """Run statements on that server, and look at its clock after them in the same packet."""
    asked, detours = time.monotonic(), database.detours
    *results, clock = await run(";\n".join([*statements, _CLOCK]))
    ((utc, offset),) = clock.rows
    return results, Glance(utc, timedelta(seconds=offset), asked, time.monotonic(), detours)


def _offset(utc: datetime, zone: tzinfo) -> timedelta:
    return utc.replace(tzinfo=UTC).astimezone(zone).utcoffset() or timedelta(0)
