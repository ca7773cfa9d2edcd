"""Cutting a first load or a replay into partitions. Its stamps are sealed already."""

import time

from pcdc_async.config import CaptureSettings
from pcdc_async.mysql.failures import DatabaseError
from pcdc_async.runtime.pacing import RateLimit
from pcdc_async.sealing.cutting import first_stamps
from pcdc_async.source.ranges import KeyBounds, KeyRange, StampRange
from pcdc_async.source.source import Source
from pcdc_async.state.partitions import Head
from pcdc_async.state.progress import Progress

_SECONDS_A_PARTITION = 2
"""Under `max_rows_per_second`, since one cut passes all of a partition's rows at once."""


class LoadCutter:
    def __init__(self, settings: CaptureSettings, source: Source, progress: Progress) -> None:
        self._source, self._progress = source, progress
        rate, self._partition_rows = settings.max_rows_per_second, source.reader.partition_rows
        self._most_keys = self._partition_rows
        if rate:
            self._most_keys = min(self._most_keys, max(1, int(rate * _SECONDS_A_PARTITION)))
        self._keys_that_fit = self._most_keys
        self._may_sample = not rate  # a range with gaps would use up the rate of a full one
        self._rate_limit = RateLimit(rate, settings.batch_size)

    async def cut(self, head: Head) -> None:
        """Append the load's next partition, unless another node is first."""
        if isinstance(rest := head.uncut, StampRange):  # this reads only the stamp's index
            row, _ = await first_stamps(self._source, head, rest.span, self._partition_rows, True)
            await self._progress.append([row], after=head)
            return
        most = self._keys_that_fit
        await self._rate_limit.reserve(most)
        # Another node may have cut while we waited.
        latest = (await self._progress.heads()).get(head.track)
        if latest and isinstance(rest := latest.uncut, KeyRange):
            keys, rows = await self._first_keys(rest.keys, most)
            await self._progress.append(latest.key_partition(keys, rows), after=latest)

    async def _first_keys(self, rest: KeyBounds, most: int) -> tuple[KeyBounds, int]:
        began = time.monotonic()
        try:
            index = self._source.keys
            found = await index.dense_range(rest, most) if self._may_sample else None
            found = found or await index.first_range(rest, most)
        except DatabaseError as error:
            if error.timed_out:  # the rows are large, or the disk is slow
                self._keys_that_fit = max(1, most // 4)
            raise
        if time.monotonic() - began < self._source.reader.database.settings.query_timeout / 8:
            self._keys_that_fit = min(2 * most, self._most_keys)
        return found
