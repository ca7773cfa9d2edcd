"""What `sync` says while it runs: progress bars on a terminal, and logs elsewhere."""

import contextlib
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, TextIO, cast

import structlog
from tqdm import tqdm
from tqdm.contrib import DummyTqdmFile

from pcdc_async.cli.sync.plan import Plan
from pcdc_async.cli.sync.progress import Progress, Table
from pcdc_async.runtime.logs import configure_logging
from pcdc_async.source.matching import listed
from pcdc_async.status.verdict import counted, duration

log = structlog.get_logger()

_MOST_BARS = 10
_BAR = "{desc} {percentage:3.0f}%|{bar}| {n:,} of about {total:,} rows, {remaining} left"


class Screen:
    """It says nothing. Its methods are called in this order."""

    @contextlib.contextmanager
    def opened(self, log_level: str | None) -> Iterator[None]:
        """`log_level` is None unless the user has chosen one."""
        yield

    def begin(self, plan: Plan, has_config_file: bool) -> None:
        """The checks have passed."""

    def update(self, progress: Progress) -> None:
        """It is called again and again, also after `follow`."""

    def follow(self, progress: Progress) -> None:
        """The first loads have ended, and the sync goes on."""

    def end(self, progress: Progress, was_stopped: bool) -> None:
        """`--once` has ended, or a signal has stopped the sync."""


class Logs(Screen):
    """The service logs the rest."""

    @contextlib.contextmanager
    def opened(self, log_level: str | None) -> Iterator[None]:
        configure_logging(log_level or "info")
        yield

    def begin(self, plan: Plan, has_config_file: bool) -> None:
        log.info(
            "syncing",
            source=plan.source.shown,
            destination=plan.destination.shown,
            state=plan.state_name,
            **({"config": str(plan.config_file)} | _commands(plan) if has_config_file else {}),
        )

    def follow(self, progress: Progress) -> None:
        loaded = sum(table.is_done for table in progress.tables.values())
        skipped = len(progress.tables) - loaded
        log.info("following changes", loaded=loaded, skipped=skipped, rows=progress.sent)


class Terminal(Screen):
    """A table has a bar while it is read, and leaves a line behind when it is done."""

    def __init__(self) -> None:
        self._file, self._began = sys.stderr, time.monotonic()
        self._bars: dict[str, tqdm[Any]] = {}
        self._foot: tqdm[Any] | None = None
        self._listed: set[str] = set()
        self._sent_by_loads: int | None = None

    @contextlib.contextmanager
    def opened(self, log_level: str | None) -> Iterator[None]:
        """Logs are written above the bars."""
        try:
            with contextlib.redirect_stderr(cast(TextIO, DummyTqdmFile(self._file))):
                configure_logging(log_level or "warning")
                yield
        finally:
            self._close_bars()
            configure_logging(log_level or "warning")

    def begin(self, plan: Plan, has_config_file: bool) -> None:
        self._say(f"Syncing {plan.source.shown} to {plan.destination.shown}")
        self._say(f"The state is in {plan.state_name}")
        if has_config_file:
            needs = f", with {' and '.join(plan.variables)} set" * bool(plan.variables)
            self._say(f"To look at it from another terminal{needs}:")
            self._say("\n".join(f"  {command}" for command in _commands(plan).values()))
        self._say("")

    def update(self, progress: Progress) -> None:
        tables = progress.tables.values()
        width = min(max(map(len, progress.tables), default=0), 30)
        for table in tables:
            if (table.is_done or table.is_skipped) and table.name in self._bars:
                self._bars.pop(table.name).close()
            if table.is_done and table.name not in self._listed:
                self._listed.add(table.name)
                rows = counted(table.rows_read, "row")
                self._say(f"  {table.name:<{width}}  {rows:>16}, {table.sent:,} sent")
        waiting = [table for table in tables if not (table.is_done or table.is_skipped)]
        self._show_foot(progress, len(waiting))
        for table in sorted(waiting, key=lambda table: not table.rows_read):
            if table.name in self._bars or len(self._bars) < _MOST_BARS:
                self._show_bar(table, width)

    def follow(self, progress: Progress) -> None:
        self._sum_up(progress, "Loaded")
        self._say("Following changes. Ctrl-C stops it, and the same command goes on from there.")
        self._sent_by_loads = progress.sent

    def end(self, progress: Progress, was_stopped: bool) -> None:
        self.update(progress)
        self._close_bars()
        if was_stopped:
            sent = counted(progress.sent, "row")
            self._say(f"\nStopped after sending {sent}. The same command goes on from here.")
        else:
            self._sum_up(progress, "Synced")

    def _sum_up(self, progress: Progress, verb: str) -> None:
        tables, took = progress.tables.values(), duration(time.monotonic() - self._began)
        done = sum(table.is_done for table in tables)
        some = f"{done:,} of " * (done < len(tables)) + counted(len(tables), "table")
        self._say(f"\n{verb} {some} in {took}, and sent {counted(progress.sent, 'row')}.")
        failed = defaultdict(list)
        for table in tables:
            if not table.is_done:
                failed[table.problem or "the log above has the reason"].append(table.name)
        for problem, names in failed.items():
            self._say(f"Not {verb.lower()}: {listed(names)}\n  {problem}")

    def _show_foot(self, progress: Progress, waiting: int) -> None:
        text = f"{counted(waiting, 'table')} to go"
        if self._sent_by_loads is not None:
            text = f"{counted(progress.sent - self._sent_by_loads, 'change')} sent since then"
        if failing := [table.name for table in progress.tables.values() if table.problem]:
            text += f". Problems with: {listed(failing)}"
        if self._foot is None:
            self._foot = self._new_bar(desc=text, bar_format="{desc}")
        elif self._foot.desc != text:
            self._foot.set_description_str(text)

    def _show_bar(self, table: Table, width: int) -> None:
        total = max(table.rows, table.rows_read, 1)
        if table.name not in self._bars:
            self._bars[table.name] = self._new_bar(
                desc=f"  {table.name:<{width}}",
                total=total,
                initial=table.rows_read,
                bar_format=_BAR,
            )
        bar = self._bars[table.name]
        bar.total, bar.n = total, table.rows_read
        bar.refresh()

    def _new_bar(self, **keys: Any) -> "tqdm[Any]":
        return tqdm(file=self._file, leave=False, dynamic_ncols=True, **keys)

    def _close_bars(self) -> None:
        while self._bars:
            self._bars.popitem()[1].close()
        if self._foot is not None:
            self._foot.close()

    def _say(self, text: str) -> None:
        tqdm.write(text, file=self._file)


def _commands(plan: Plan) -> dict[str, str]:
    names = ["status", "verify"] if plan.destination.keeps_rows else ["status"]
    return {name: f"{plan.command} {name}" for name in names}
