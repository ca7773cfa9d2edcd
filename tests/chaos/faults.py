"""Three daemons, and what is done to them. A fault counts only once it is seen to have hit."""

import asyncio
import contextlib
import os
import random
import signal
from collections import Counter

import pymysql

from tests.support.mysql import Client
from tests.support.stores import OnServer

PROGRESS = "zzz_pcdc_progress_orders"
RANGES = "zzz_pcdc_ranges"
KINDS = {"SIGKILL": 3, "SIGSTOP past the lease": 3, "killed connections": 3, "server crash": 1}

_IS_HELD = {PROGRESS: "NOT is_complete AND claim", RANGES: "claim"}
_DAEMONS = 3
_PATIENCE = 180


class Fleet:
    """The faults of one kind take turns to hit a holder of a lease in each of `lease_tables`.

    `watch` is called with the store again and again, for as long as the fleet waits for anything.
    """

    def __init__(self, pcdc, store, seed, lease_tables, watch):
        self.pcdc, self.db, self._store = pcdc, pcdc.db, store
        self.daemons = []
        self.faults = Counter()
        self._seed, self._watch = seed, watch
        self._lease_tables, self._leases = lease_tables, lease_tables[0]
        self._random = random.Random(f"{seed} faults")

    async def start(self):
        self.daemons = [self._spawn() for _ in range(_DAEMONS)]
        await self._all_ready()

    async def stop(self):
        await self._all_ready()
        for daemon in self.daemons:
            assert await daemon.stop() == 0, daemon.stderr[-4000:]

    async def until(self, condition):
        def checked():
            for daemon in self.daemons:
                assert daemon.code is None, f"a daemon ended by itself:\n{daemon.stderr[-4000:]}"
            self._watch(self._store)
            return condition()

        return await self.pcdc.until(checked, _PATIENCE)

    def schedule(self, count):
        """That many faults in random order, with each kind among them."""
        kinds = [*KINDS, *self._random.choices(list(KINDS), KINDS.values(), k=count - len(KINDS))]
        self._random.shuffle(kinds)
        return kinds

    async def inflict(self, kind):
        self._leases = self._lease_tables[self.faults[kind] % len(self._lease_tables)]
        actions = self._kill, self._freeze, self._kill_connections, self._crash_server
        await dict(zip(KINDS, actions, strict=True))[kind]()
        self.faults[kind] += 1

    async def _kill(self):
        daemon, _ = await self._stop_a_lease_holder()
        daemon.kill()
        assert daemon.code == -signal.SIGKILL
        self.daemons[self.daemons.index(daemon)] = self._spawn()

    async def _freeze(self):
        daemon, claims = await self._stop_a_lease_holder(to_freeze=True)
        of_others = f"SELECT id FROM {self._leases} WHERE node NOT LIKE %s"
        while True:
            await self.until(lambda d=daemon, c=claims: not c & self._claims(d))
            if claims & {id for (id,) in self._store(of_others, _node(daemon))}:
                break
            daemon.process.send_signal(signal.SIGCONT)  # its last checkpoint was already on its way
            daemon, claims = await self._stop_a_lease_holder(to_freeze=True)
        await asyncio.sleep(0.2)  # newer batches go by, before it wakes with an old one in hand
        daemon.process.send_signal(signal.SIGCONT)

    async def _kill_connections(self):
        def kill_all(db):
            killed = 0
            # Only the daemons come over TCP.
            for (id,) in db("SELECT id FROM information_schema.processlist WHERE host LIKE '%:%'"):
                with contextlib.suppress(pymysql.OperationalError):  # it has ended meanwhile
                    db(f"KILL {id}")
                    killed += 1
            return killed

        await self._all_ready()  # one that is starting gives up on a lost connection too
        for db in self._each_server():
            await self.until(lambda db=db: any(map(self._claims, self.daemons)) and kill_all(db))

    async def _crash_server(self):
        await self._all_ready()  # one that is starting gives up on an absent server, as it should
        for server in [db.server for db in self._each_server()]:
            await self.until(lambda: any(map(self._claims, self.daemons)))
            crashed = server.process
            server.kill()
            assert crashed.returncode == -signal.SIGKILL
            await asyncio.to_thread(server.start)
            self.db.close()
            self.db = Client(self.db.server, self.db.name)
            if isinstance(self._store, OnServer):
                self._store.reconnect()

    def _each_server(self):
        """A client of the source, and one of the state's server if that is another."""
        has_two = isinstance(self._store, OnServer) and self._store.top
        return [self.db, self._store.db] if has_two else [self.db]

    async def _stop_a_lease_holder(self, to_freeze=False):
        """Send SIGSTOP to a daemon in the middle of its work. Returns it, and what it holds.

        One that is frozen in a write to an SQLite file holds up all others, so none takes over.
        """

        def attempt():
            for daemon in random.sample(self.daemons, _DAEMONS):  # timing decides this anyway
                if self._claims(daemon):
                    daemon.process.send_signal(signal.SIGSTOP)
                    os.waitpid(daemon.process.pid, os.WUNTRACED)  # until all its threads stand
                    may_stay = not to_freeze or self._store.is_writable()
                    if may_stay and (claims := self._claims(daemon)):
                        return daemon, claims
                    daemon.process.send_signal(signal.SIGCONT)

        return await self.until(attempt)

    def _claims(self, daemon):
        sql = f"SELECT id FROM {self._leases} WHERE {_IS_HELD[self._leases]} AND node LIKE %s"
        return {id for (id,) in self._store(sql, _node(daemon))}

    async def _all_ready(self):
        await self.until(lambda: all('"ready"' in daemon.stderr for daemon in self.daemons))

    def _spawn(self):
        return self.pcdc.spawn(env={"CHAOS_SEED": f"{self._seed} {len(self.pcdc.started)}"})


def _node(daemon):
    return f"%:{daemon.process.pid}"
