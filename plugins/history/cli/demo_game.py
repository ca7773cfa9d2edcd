"""The story of `pcdc-history demo`: a few five-a-side matches, and what players ask of them."""

import asyncio
import contextlib
import json
import time
from dataclasses import dataclass
from typing import Any

import aiohttp
import jwt

from pcdc_async.toolkit import Pool, render

_LIST = "/v1/history/matches"
_INSERT = """INSERT INTO matches (played, mode, winner, players)
VALUES (UTC_TIMESTAMP() - INTERVAL {days} DAY, {mode}, {winner}, {players})"""
_MATCHES_OF = """SELECT id, mode FROM game.matches
WHERE {pid} MEMBER OF (players->'$[*].pid') ORDER BY played DESC"""
_RESULTS = ("cup", "red"), ("league", "blue"), ("cup", "blue"), ("league", "blue")


@dataclass
class Game:
    pool: Pool
    http: aiohttp.ClientSession
    service_token: str
    client_secret: str

    async def play(self) -> None:
        print(
            "Four matches of players 1 to 10. Each is one row, with its players in a JSON column."
        )
        for number, (mode, winner) in enumerate(_RESULTS):
            players = [
                {"pid": pid, "team": "red" if pid <= 5 else "blue", "goals": (pid + number) % 3}
                for pid in range(1, 11)
            ]
            values = {"days": 4 - number, "mode": mode, "winner": winner}
            await self._sql(render(_INSERT, players=json.dumps(players), **values), shown=False)
        await self._show_list(7)

        print("\nThe last match was really played by 11, not by 7.")
        await self._sql(
            "UPDATE matches SET players = JSON_SET(players, '$[6].pid', 11) WHERE id = 4"
        )
        await self._show_list(7)
        await self._show_list(11)

        print(
            "\nPlayer 7 asks for a win rate in each mode, and for the latest match of two friends."
        )
        await self._show("GET", f"{_LIST}/summary?field=won&group_by=mode", pid=7)
        await self._show(
            "POST", f"{_LIST}/query", {"keys": [{"pid": 1}, {"pid": 9}], "limit": 1}, 7
        )

        print("\nPlayer 7 marks a favourite and hides a defeat. Both survive the next capture.")
        await self._show("PATCH", f"{_LIST}/records/2", {"fav": True}, pid=7)
        await self._show("DELETE", f"{_LIST}/records/1", pid=7)
        await self._sql("UPDATE matches SET mode = 'friendly' WHERE id <= 2")
        await self._show_list(7, hidden=1)

        print("\nPlayer 10 is erased. A real game removes the player from the table first.")
        await self._show("DELETE", "/v1/owners/10")
        self._print_list(10, (await self._call("GET", f"{_LIST}?pid=10"))["items"])

    async def _sql(self, sql: str, shown: bool = True) -> None:
        await self.pool.query(f"USE game; {sql}")
        if shown:
            print(f"MySQL  {sql}")

    async def _show_list(self, pid: int, hidden: int | None = None) -> None:
        """Wait until the player's list agrees with the table, and print it."""
        rows = await self.pool.query(render(_MATCHES_OF, pid=pid))
        wanted = [(str(id), mode) for id, mode in rows if id != hidden]
        items: list[Any] = []
        async with asyncio.timeout(60):
            while [(item["id"], item["values"]["mode"]) for item in items] != wanted:
                await asyncio.sleep(0.3)
                with contextlib.suppress(aiohttp.ClientError):  # The server may still be starting.
                    items = (await self._call("GET", f"{_LIST}?pid={pid}"))["items"]
        self._print_list(pid, items)

    def _print_list(self, pid: int, items: list[Any]) -> None:
        def text(values: Any) -> str:
            result = "won" if values["won"] else "lost"
            return f"{values['mode']}, {result}" + (", favourite" if values.get("fav") else "")

        shown = ", ".join(f"match {item['id']} ({text(item['values'])})" for item in items)
        print(f"HTTP   GET {_LIST}?pid={pid}  ->  {shown or 'nothing'}", flush=True)

    async def _show(self, method: str, path: str, body: Any = None, pid: int | None = None) -> None:
        print(f"HTTP   {method} {path} {json.dumps(body) if body else ''}".rstrip())
        if answer := await self._call(method, path, body, pid):
            print(f"       {json.dumps(answer)}")

    async def _call(self, method: str, path: str, body: Any = None, pid: int | None = None) -> Any:
        """Call with the token of this player, or else with the service token."""
        claims = {"sub": str(pid), "exp": int(time.time()) + 60}
        token = jwt.encode(claims, self.client_secret, "HS256") if pid else self.service_token
        headers = {"Authorization": f"Bearer {token}"}
        async with self.http.request(method, path, json=body, headers=headers) as response:
            response.raise_for_status()
            return await response.json(content_type=None)
