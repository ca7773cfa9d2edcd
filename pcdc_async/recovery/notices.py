"""What each kind of evidence means: the words for it, and what a repair may delete. No I/O here.

A capture that delivers no hard deletes leaves deleted rows in its copy, which may be the only
place that has them. So there a repair deletes only the rows that are known to be of a lost past.
"""

from datetime import datetime, timedelta

from pcdc_async.config import CaptureSettings
from pcdc_async.recovery.landmarks import Loss
from pcdc_async.state.audits import Notice


def state_went_back(settings: CaptureSettings, last_version: int, on_source: bool) -> Notice | None:
    """`last_version` is the last one before those that the state has lost."""
    if last_version:
        time = datetime(1970, 1, 1) + timedelta(microseconds=last_version)
        reason = (
            f"our state has gone back to {time:%Y-%m-%d %H:%M:%S} UTC, as after a restore or a "
            "failover that lost commits"
        )
        return Notice(reason, 0 if _delivers_deletes(settings) else last_version)
    if on_source and not _delivers_deletes(settings):
        return None  # a load is all that such a capture has ever done to start anew
    return Notice("our state was lost or removed, and rows may have been deleted meanwhile", 0)


def state_is_reborn(settings: CaptureSettings) -> Notice:
    reason = "our tables were created anew while no daemon ran, as when a dump is loaded"
    return Notice(reason, 0, may_delete=_delivers_deletes(settings))


def copy_went_back(settings: CaptureSettings) -> Notice:
    reason = "the destination lacks what we delivered: it is new, or was dropped or restored"
    return Notice(reason, 0 if _delivers_deletes(settings) else None)


def source_went_back(settings: CaptureSettings, loss: Loss) -> Notice:
    reason = (
        "the table has lost the last changes that we delivered, as after a restore or a failover "
        "that lost commits"
    )
    if _delivers_deletes(settings):
        return Notice(reason, 0)
    return Notice(reason, loss.after_version, may_delete=loss.is_certain and loss.after_version > 0)


def _delivers_deletes(settings: CaptureSettings) -> bool:
    return settings.compare or settings.hard_deletes
