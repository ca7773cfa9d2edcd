"""What `status` says about a restore, and about verifying. Nothing here does I/O."""

import shlex
from datetime import UTC

from pcdc_async.state.audits import OpenNotice
from pcdc_async.status.model import Doubt, State

_REBORN = "our tables were created anew, as when a dump is loaded"


def doubt_of(notice: OpenNotice) -> Doubt | None:
    if not (reason := notice.reason or (_REBORN if notice.is_reborn else None)):
        return (
            Doubt("the copy is due to be verified", False, error=notice.error)
            if notice.error
            else None
        )
    return Doubt(
        reason,
        bool(notice.reason and notice.needs_person),
        notice.noticed_at.replace(tzinfo=UTC) if notice.reason and notice.noticed_at else None,
        notice.error,
        round(float(notice.idle_seconds), 1) if notice.reason and notice.is_free else 0,
    )


def doubt_finding(doubt: Doubt, capture: str, time_limit: float) -> tuple[State, str]:
    when = f" (noticed {doubt.noticed_at:%Y-%m-%d %H:%M:%S} UTC)" if doubt.noticed_at else ""
    said, name = f"{doubt.reason}{when}", shlex.quote(capture)
    if doubt.needs_person:
        return "stalled", (
            f"{said}. The destination may be wrong. Run `pcdc-async verify {name} --repair` if it "
            f"can be verified. Otherwise empty it, run `pcdc-async replay {name}`, and clear this "
            f"with `pcdc-async acknowledge {name}`"
        )
    if doubt.error:
        return "stalled", f"{said}. Verifying the destination has failed: {doubt.error}"
    if not doubt.noticed_at:
        return "behind", f"{said}. A daemon has yet to look at what that means for the destination"
    if doubt.idle_seconds > time_limit:
        return "behind", f"{said}. The repair of the destination waits for a load, or for a daemon"
    return "behind", f"{said}. The destination is being verified and repaired"
