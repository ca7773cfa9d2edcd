"""Letting no statement reach a server that the state does not belong to."""

import asyncio
import time
from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from pcdc_async.api.errors import SetupError
from pcdc_async.config import CaptureSettings
from pcdc_async.mysql.failures import Code, DatabaseError
from pcdc_async.mysql.pool import Session
from pcdc_async.mysql.text import quote
from pcdc_async.server.database import Database
from pcdc_async.source.catalog import read_catalogs
from pcdc_async.source.table import TableName
from pcdc_async.state.identity.asking import Ask, answer, meet, take_samples
from pcdc_async.state.identity.facts import Facts, judge_by_names, judge_by_samples, merged
from pcdc_async.state.identity.questions import choose_questions, without_secrets
from pcdc_async.state.identity.stored import StoredFacts
from pcdc_async.state.server import StateServer

_JUDGE_AGAIN_AFTER = 1.0
_ATTEMPTS = 20


class SourceGuard:
    """State that is on the source needs no guard, and then this does nothing."""

    def __init__(self, database: Database, state: StateServer) -> None:
        self.stored = StoredFacts(state)
        self.has_recorded = False
        self.has_news = asyncio.Event()
        """Set when a server was admitted that the stored facts may lack."""
        self._database, self._state = database, state
        self._admitted: set[str] = set()
        self._refused: dict[str, tuple[float, str]] = {}
        """By server: until when the refusal is repeated without a new look, and its text."""
        self._turn = asyncio.Lock()

    async def watch(self) -> None:
        """From now on, each server is judged before it gets our first statement."""
        if self._state.source:
            return
        if (text := await self.stored.text()) is not None:
            self._database.prefer(self.stored.parse(text).servers[0])
        self._database.admit = self._admit

    async def record(self, captures: Sequence[CaptureSettings], anew: bool = False) -> None:
        """Add the present server and its samples to the facts, or refuse it. With `anew`, they
        replace the facts, whatever those say."""
        if self._state.source:
            return
        for _ in range(_ATTEMPTS):
            self.has_news.clear()
            text, failovers = await self.stored.text(), self._database.failovers
            known = None if anew or text is None else self.stored.parse(text)
            facts = await self._next_facts(known, captures)
            if failovers == self._database.failovers and await self.stored.replace(text, facts):
                self.has_recorded = True
                return
        busy = f"cannot record the source in {self._state.name}: the server or the record changes"
        raise DatabaseError(Code.LOCK_TIMEOUT, f"{busy} all the time")

    async def _next_facts(self, known: Facts | None, captures: Sequence[CaptureSettings]) -> Facts:
        database = self._database
        ask = partial(database.rows, "polls")
        met = await meet(ask, database.settings)
        if known:  # another process may have stored these since we admitted the server
            await self._require_fit(known, met, ask)
        earlier = known.samples if known else ()
        catalogs = await read_catalogs(database, (TableName(c.database, c.table) for c in captures))
        samples = await take_samples(ask, choose_questions(captures, catalogs, earlier))
        if samples:  # a table that was dropped must not count against the next server
            earlier = tuple(sample for sample in earlier if sample.question.table in catalogs)
        known = replace(known or met, samples=without_secrets(earlier, captures))
        return merged(known, replace(met, samples=samples))

    async def _admit(self, session: Session, server: str) -> None:
        if server in self._admitted:
            return
        async with self._turn:
            if server in self._admitted:
                return
            until, refusal = self._refused.get(server, (0, ""))
            if time.monotonic() < until:
                raise SetupError(refusal)
            if (text := await self.stored.text()) is not None:
                met = await meet(session.query, self._database.settings)
                await self._require_fit(self.stored.parse(text), met, session.query)
            self._admitted.add(server)
            self.has_news.set()

    async def _require_fit(self, known: Facts, met: Facts, ask: Ask) -> None:
        verdict = judge_by_names(known, met)
        if verdict == "undecided":
            answers = await answer(ask, (sample.question for sample in known.samples))
            verdict = judge_by_samples(known, met, answers)
        if verdict == "undecided":
            raise DatabaseError(
                Code.LOCK_TIMEOUT,
                f"cannot tell yet whether the state in {self._state.name} belongs to "
                f"{described(met)}, since tables there are locked or slow",
            )
        if verdict == "refuse":
            refusal = _refusal(self._state.name, known, met)
            self._admitted.discard(met.servers[0])
            self._refused[met.servers[0]] = time.monotonic() + _JUDGE_AGAIN_AFTER, refusal
            raise SetupError(refusal)


def described(facts: Facts) -> str:
    return f"database {quote(facts.database)} at {facts.addresses[0]} (server {facts.servers[0]})"


def _refusal(state: str, known: Facts, met: Facts) -> str:
    reason = "That server is new, and neither its GTIDs nor its rows show that it has the same data"
    if met.database != known.database:
        reason = "That database has another name"
    return (
        f"the state in {state} was made for {described(known)}, but the config leads to "
        f"{described(met)}. {reason}. Going on could send deletes and wrong rows to your "
        "consumers. Give this source its own url under [state]. If it really is the same data, "
        "run `pcdc-async state adopt`"
    )
