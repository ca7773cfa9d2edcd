"""The server's clock, which is the only one that stamps are compared with."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo

from pcdc_async.mysql.queries import query
from pcdc_async.mysql.text import Sql
from pcdc_async.runtime.pacing import SharedCall
from pcdc_async.server.database import Database

# Jitter, and NTP's slewing of either clock, explain a difference this small. More is a step.
_JITTER, _SLEW = 0.002, 0.001
_SECOND, _NEAR = timedelta(seconds=1), timedelta(hours=4)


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


class Clock:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._sql = query("clock", server_offset=query("server_offset", utc=Sql("UTC_TIMESTAMP()")))
        self._last: tuple[Reading, float] | None = None
        self._strays = 0
        self._repeated: dict[tuple[datetime, tzinfo | None], RepeatedHour | None] = {}
        self.read = SharedCall(self._read)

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
        asked, strays = time.monotonic(), self._database.strays
        ((utc, offset),) = await self._database.rows("polls", self._sql)
        stepped_back = timedelta(0)
        if self._last:
            # A step shorter than the time between two readings shows only against a steady clock.
            last, answered = self._last
            passed = asked - answered
            missing = last.utc + timedelta(seconds=passed) - utc
            is_step = missing.total_seconds() > _JITTER + _SLEW * passed
            # Servers that take turns to answer have different clocks, and none of them has stepped.
            is_step &= self._database.strays == self._strays
            # The two round trips hide some of the step, which is therefore rounded up by a second.
            stepped_back = last.stepped_back + (missing + timedelta(seconds=1)) * is_step
        reading = Reading(utc, timedelta(seconds=offset), stepped_back, self._database.failovers)
        self._last, self._strays = (reading, time.monotonic()), strays
        return reading


def _offset(utc: datetime, zone: tzinfo) -> timedelta:
    return utc.replace(tzinfo=UTC).astimezone(zone).utcoffset() or timedelta(0)
