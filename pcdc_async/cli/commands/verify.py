"""`verify`: compare handlers' copies with their sources, and with `--repair` repair them."""

import asyncio
from argparse import Namespace
from collections.abc import Sequence

from tqdm import tqdm

from pcdc_async.api.errors import SetupError
from pcdc_async.config import CaptureSettings
from pcdc_async.delivery.calls import HandlerExited
from pcdc_async.delivery.redaction import error_text
from pcdc_async.mysql.failures import DatabaseError
from pcdc_async.service.connecting import connect
from pcdc_async.service.discovery import discover
from pcdc_async.service.node import Node
from pcdc_async.service.verifying import NotVerifiable, Verifier
from pcdc_async.source.matching import Found, choose, listed, match
from pcdc_async.verify.report import Outcome, Unverified, as_json, as_text, summary

_AT_ONCE = 8


async def main(node: Node, arguments: Namespace) -> bool:
    names = arguments.names
    if not any(entry.is_pattern for entry in node.settings.capture):
        match(node.settings.capture, {}).named(names)  # a mistyped name needs no server
    await connect(node)
    found = await discover(node, node.settings)
    verifier = await Verifier.open(node, found.captures)
    known = dict.fromkeys([*(c.name for c in found.captures), *(s.capture for s in found.skipped)])
    if len(names) == 1 and names[0] in known:
        (settings,) = found.named(names)
        report = await verifier.verify(settings, arguments.repair, shows_progress=True)
        print(as_json(report) if arguments.json else as_text(report))
        return bool(report["equal"])

    wanted = set(choose(names, known, "the config has") if names else known)
    captures = [capture for capture in found.captures if capture.name in wanted]
    outcomes = await _verify_all(verifier, captures, arguments)
    outcomes += _skipped(found, wanted, names)
    for line in map(as_json, outcomes) if arguments.json else summary(outcomes):
        print(line, flush=True)
    return _verdict(outcomes)


async def _verify_all(
    verifier: Verifier, captures: Sequence[CaptureSettings], arguments: Namespace
) -> list[Outcome]:
    outcomes: dict[str, Outcome] = {}
    waiting = iter(captures)

    async def work() -> None:
        for settings in waiting:
            outcomes[settings.name] = await _outcome(verifier, settings, arguments)
            bar.update()

    with tqdm(
        desc="comparing", total=len(captures), unit=" tables", leave=False, disable=None
    ) as bar:
        async with asyncio.TaskGroup() as tasks:
            for _ in range(_AT_ONCE):
                tasks.create_task(work())
    return [outcomes[settings.name] for settings in captures]


async def _outcome(verifier: Verifier, settings: CaptureSettings, arguments: Namespace) -> Outcome:
    name = settings.name
    try:
        return await verifier.verify(settings, arguments.repair, shows_progress=False)
    except SetupError as error:
        has_failed = bool(arguments.names) or not isinstance(error, NotVerifiable)
        reason = str(error).removeprefix(f"capture {name!r}: ")
        return Unverified(name, reason, has_failed, is_set_up_wrong=has_failed)
    except DatabaseError as error:
        return Unverified(name, str(error))
    except HandlerExited:
        raise
    except Exception as error:  # a handler may raise any
        return Unverified(name, error_text(error))


def _skipped(found: Found, wanted: set[str], names: Sequence[str]) -> list[Unverified]:
    """A dropped table has nothing to compare. That fails only if it was asked for by name."""
    outcomes = []
    for skipped in found.skipped:
        if skipped.capture in wanted:
            has_failed = not skipped.is_dropped or skipped.capture in names
            outcomes.append(Unverified(skipped.capture, skipped.reason, has_failed, has_failed))
    return outcomes


def _verdict(outcomes: Sequence[Outcome]) -> bool:
    reports = [outcome for outcome in outcomes if not isinstance(outcome, Unverified)]
    others = [outcome for outcome in outcomes if isinstance(outcome, Unverified)]
    if wrong := [each for each in others if each.is_set_up_wrong]:
        names = listed([each.capture for each in wrong])
        raise SetupError(f"not verified: {names}. Capture {wrong[0].capture!r}: {wrong[0].reason}")
    if any(each.has_failed for each in others):
        return False
    if not reports:
        reason = others[0].reason if others else "no table matches the patterns"
        raise SetupError(f"nothing can be verified: {reason}")
    return all(report["equal"] for report in reports)
