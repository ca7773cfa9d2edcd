"""`verify`: compare a handler's copy with its source, and with `--repair` mend it."""

import contextlib
from argparse import Namespace
from typing import Any

import msgspec
from tqdm import tqdm

from pcdc_async import startup
from pcdc_async.capture import Capture, Node
from pcdc_async.encoding import json_keys
from pcdc_async.errors import SetupError
from pcdc_async.testing import make_batch
from pcdc_async.verifiable import Verifiable
from pcdc_async.verify.copy import MISSING, STALE, SURPLUS, Copy
from pcdc_async.verify.inquiry import FAULTS, Inquiry
from pcdc_async.verify.original import Original
from pcdc_async.verify.scan import Scan
from pcdc_async.verify.suspects import BUSY, OPEN, UNDELIVERED, Suspects

_EXAMPLES = 20
_MEANINGS = {
    MISSING: "not in the copy",
    STALE: "in the copy, with other values",
    SURPLUS: "only in the copy",
    UNDELIVERED: "waiting for a service that is not getting on: see `pcdc-async status`",
    BUSY: "rewritten too often to be compared, which is no fault",
}


async def main(node: Node, arguments: Namespace) -> bool:
    (capture,) = node.captures
    startup.load_handlers(node)
    handler = capture.delivery.handler
    if not isinstance(handler, Verifiable):
        raise SetupError(
            f"capture {capture.name!r}: handler {capture.settings.handler!r} offers no "
            'verification. "mysql" does, and so does any subclass of pcdc_async.Verifiable'
        )
    await startup.attach(node)
    await startup.check_handlers(node)  # or a mirror that we may not read would seem to be empty
    async with startup.handlers_started(node):
        with contextlib.closing(Suspects()) as suspects:
            copy = Copy(handler, capture.delivery)
            report = await _verify(capture, copy, suspects, arguments.repair)
    print(msgspec.json.encode(report).decode() if arguments.json else _as_text(report))
    return bool(report["equal"])


async def _verify(capture: Capture, copy: Copy, suspects: Suspects, repair: bool) -> dict[str, Any]:
    original = Original(capture)
    await original.open()
    inquiry = Inquiry(capture, original, copy, suspects)
    with _bar("comparing", original.table.estimated_rows) as bar:
        scan = Scan(original, copy, suspects, bar.update)
        await scan.run()
    with _bar("rechecking", suspects.counts()[OPEN]) as bar:
        await inquiry.settle(bar.update)

    counts = suspects.counts()
    examples = {state: _examples(suspects, state, original.key_columns) for state in _MEANINGS}
    found = left = _faults(suspects)
    if repair and found:
        with _bar("repairing", found) as bar:
            await inquiry.repair(bar.update)
        with _bar("rechecking", found) as bar:
            await inquiry.settle(bar.update)
        left = _faults(suspects)
    return {
        "capture": capture.name,
        "equal": not left,
        "rows": scan.rows,
        **{state: counts[state] for state in _MEANINGS},
        "repaired": found - left,
        "examples": examples,
    }


def _bar(activity: str, total: int) -> "tqdm[Any]":
    """Shown only on a terminal."""
    return tqdm(
        desc=activity, total=total, unit=" rows", unit_scale=True, leave=False, disable=None
    )


def _faults(suspects: Suspects) -> int:
    counts = suspects.counts()
    return sum(counts[state] for state in FAULTS)


def _examples(suspects: Suspects, state: str, key_columns: tuple[str, ...]) -> list[msgspec.Raw]:
    keys = [suspect.delivered_key for suspect in next(suspects.pages([state]), [])[:_EXAMPLES]]
    return list(map(msgspec.Raw, json_keys(make_batch(keys, key_columns=key_columns))))


def _as_text(report: dict[str, Any]) -> str:
    lines = [f"{report['capture']}: {report['rows']:,} rows compared"]
    for state, meaning in _MEANINGS.items():
        if count := report[state]:
            keys = [bytes(key).decode() for key in report["examples"][state]]
            lines += [f"{count:,} {state}: {meaning}", *(f"  {key}" for key in keys)]
            lines += ["  ..."] * (count > len(keys))
    if report["repaired"]:
        lines.append(f"{report['repaired']:,} repaired")
    lines.append("The copy equals its source." if report["equal"] else "The copy differs.")
    return "\n".join(lines)
