"""Making every start-up check of every capture, and going on after each that fails."""

import asyncio
import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from pcdc_async.api.errors import SetupError
from pcdc_async.config import CaptureSettings
from pcdc_async.delivery.calls import Delivery, HandlerExited, about
from pcdc_async.delivery.loading import load_deliveries
from pcdc_async.delivery.redaction import error_text
from pcdc_async.mysql.failures import DatabaseError
from pcdc_async.service.advice import find_risks, find_suggestions
from pcdc_async.service.checking.messages import as_in_a_script, our_tables, with_gist
from pcdc_async.service.node import Node
from pcdc_async.service.startup import Mode, start, start_patterns
from pcdc_async.source.checks import check_source
from pcdc_async.source.describing import describe
from pcdc_async.source.finding import Finding, Refusal, Remedy, Stage
from pcdc_async.source.matching import Found, Skipped
from pcdc_async.source.source import Source
from pcdc_async.source.table import Table
from pcdc_async.source.triggers import Triggers
from pcdc_async.state.install import Installer

_AT_ONCE = 4
_TRIGGER_EFFECTS = (
    "These triggers note each DELETE and each change of a key, which slows those writes. They run "
    "as the account that makes them: where that account is missing, each UPDATE and DELETE fails. "
    "With a binary log, making them needs SUPER or log_bin_trust_function_creators = 1. If the "
    "grants only hide the triggers, leave these out: deletes go unseen while they are replaced."
)


@dataclass(slots=True)
class Examined:
    """A capture, or what the tables of a pattern share."""

    settings: CaptureSettings
    table: Table | None = None
    probe: str | None = None
    """How the barrier sees open transactions. None, unless the capture would start."""
    errors: list[Finding] = field(default_factory=list)
    failures: list[Finding] = field(default_factory=list)
    """Why a check gave no answer, as when the table is locked."""
    warnings: list[Finding] = field(default_factory=list)
    notes: list[Finding] = field(default_factory=list)

    @property
    def name(self) -> str:
        settings = self.settings
        if settings.is_pattern:
            return f"pattern {','.join(settings.prefix + p for p in settings.tables or ())}"
        return settings.name

    @contextlib.contextmanager
    def noting(self) -> Iterator[None]:
        """Keep the error of a check, unless the server is lost and so all others would fail too."""
        try:
            yield
        except HandlerExited:
            raise
        except Refusal as refusal:
            self._add(self.errors, refusal.finding)
        except SetupError as error:
            self._add(self.errors, Finding(str(error)))
        except DatabaseError as error:
            if not error.is_from_server and not error.timed_out:
                raise
            finding = Finding(f"capture {self.name!r}: {error}")
            self._add(self.failures if error.transient else self.errors, finding)
        except Exception as error:  # a handler's `check` may raise any
            self._add(self.failures, Finding(f"capture {self.name!r}: {error_text(error)}"))

    def _add(self, found: list[Finding], finding: Finding) -> None:
        """The same error may come twice: once with the capture's name, and once with remedies."""
        finding = with_gist(finding, self.settings)
        for place, other in enumerate(found):
            if other.text.endswith(finding.text):
                found[place] = replace(finding, text=other.text)
                return
        found.append(finding)


async def examine(node: Node, found: Found) -> list[Examined]:
    """The patterns come first, and then the captures."""
    patterns = [Examined(entry) for entry in node.settings.capture if entry.is_pattern]
    for pattern in patterns:
        with pattern.noting():
            await start_patterns(node, Mode.CHECK, [pattern.settings], found)
    refused = [pattern.settings for pattern in patterns if pattern.errors or pattern.failures]
    captures = [Examined(settings) for settings in found.captures]
    waiting = iter(captures)

    async def work() -> None:
        for capture in waiting:
            await _examine(node, capture)
            if any(capture.settings == p.for_table(capture.settings.table) for p in refused):
                capture.probe = None

    async with asyncio.TaskGroup() as tasks:
        for _ in range(_AT_ONCE):
            tasks.create_task(work())
    namesakes = [skipped for skipped in found.skipped if not skipped.is_dropped]
    return patterns + captures + [_namesake(patterns[0].settings, each) for each in namesakes]


def _namesake(pattern: CaptureSettings, skipped: Skipped) -> Examined:
    """A table that gets no capture, since another has the name."""
    name = f"{skipped.capture} of a later pattern"
    settings = pattern.for_table(skipped.table).model_copy(update={"name": name})
    error = Finding(f"capture {skipped.capture!r}: {skipped.reason}", skipped.reason)
    return Examined(settings, errors=[error])


async def _examine(node: Node, examined: Examined) -> None:
    settings, source = examined.settings, None
    deliveries: dict[str, Delivery] = {}
    with examined.noting():
        deliveries = load_deliveries([settings])
        (capture,) = await start(node, Mode.CHECK, [settings], deliveries)
        source, examined.probe = capture.source, node.barrier(settings).guarantee
    if not source and not examined.failures:
        source = await _find_further_errors(node, examined, list(deliveries.values()))
    if source:
        examined.table = source.schema.table
        with examined.noting():
            examined.warnings += [
                with_gist(f, settings) for f in await find_risks(settings, source)
            ]
            examined.notes += await find_suggestions(settings, source)
    if triggers := Triggers.of(node.database, settings):
        with contextlib.suppress(SetupError, DatabaseError):  # those are noted already
            await _add_trigger_remedies(node, examined, triggers)


async def _find_further_errors(
    node: Node, examined: Examined, deliveries: Sequence[Delivery]
) -> Source | None:
    """A start ends at its first error. These are its steps that do not depend on each other."""
    settings, source = examined.settings, None
    with examined.noting():
        source = await Source.open(node.database, settings)
        with about(settings.name):
            await check_source(source, settings)
    for delivery in deliveries:
        with examined.noting():
            await delivery.check()
    if not settings.is_matched:
        with examined.noting():
            await node.barrier(settings).prove()
    with examined.noting():
        await Installer(node.state, [settings], not settings.is_matched).validate()
    return source


async def _add_trigger_remedies(node: Node, examined: Examined, triggers: Triggers) -> None:
    """Each message about triggers that are missing or out of date points to `init`."""
    settings = examined.settings
    if not (statements := await triggers.missing_sql(await describe(node.database, settings))):
        return
    tables = await Installer(node.state, [settings]).plan(with_triggers=False)
    remedies = (
        *map(our_tables, tables),
        Remedy(Stage.TRIGGERS, as_in_a_script(statements), _TRIGGER_EFFECTS),
    )
    for found in examined.errors, examined.warnings:
        found[:] = [
            replace(f, remedies=f.remedies + remedies) if "`init --print`" in f.text else f
            for f in found
        ]
