"""A horizon that goes by the stamps that have arrived, not by the clock. Nothing here does I/O.

A replica gets each row long after it was stamped, so its clock says nothing of which stamps are
still to come. The newest row does, since rows are applied in about the order of their stamps. This
proves nothing, and so serves only captures that compare.
"""

from collections import deque
from datetime import datetime

from pcdc_async.sealing.clock_steps import StampClock


class AppliedHorizon:
    def __init__(self) -> None:
        self._seen: deque[tuple[float, datetime]] = deque()
        """Each newest stamp with the time at which we first saw it. Both rise."""

    def advance(self, clock: StampClock, newest: datetime, now: float) -> datetime:
        """`newest` is the table's newest stamp at `now`, which is on the monotonic clock.

        Rows with that stamp or a slightly older one may follow. We wait for them until stamps
        have moved on by `clock_skew`, or until that much time and one tick have passed.
        """
        seen, tick = self._seen, clock.stamp_type.tick
        while seen and seen[-1][1] > newest:  # the row is gone, or this is another server
            seen.pop()
        if not seen or seen[-1][1] < newest:
            seen.append((now, newest))
        long_ago = now - (clock.skew + tick).total_seconds()
        while len(seen) > 1 and seen[1][0] <= long_ago:
            seen.popleft()
        by_stamps = clock.stamp_type.floor(newest - clock.skew)
        return max(by_stamps, seen[0][1] + tick) if seen[0][0] <= long_ago else by_stamps
