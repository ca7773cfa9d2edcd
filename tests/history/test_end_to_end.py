"""With the real daemon."""

import asyncio
import json
import os
import random
import re
import subprocess
from pathlib import Path

import pytest

from pcdc_async.sandbox import free_port
from tests.support.daemon import BIN
from tests.support.waiting import eventually

GAMES = """
CREATE TABLE games (
  id BIGINT PRIMARY KEY AUTO_INCREMENT,
  pid INT,
  place INT NOT NULL DEFAULT 1,
  score DECIMAL(6,2) NOT NULL DEFAULT 0,
  updated_at DATETIME(6) NOT NULL DEFAULT CURRENT_TIMESTAMP(6) ON UPDATE CURRENT_TIMESTAMP(6),
  KEY idx_cdc (updated_at, id)
)"""
BEST = (
    "SELECT id, score FROM games WHERE pid = %s AND place = 1 ORDER BY score DESC, id DESC LIMIT 5"
)


async def capture(rig, db, pcdc, **keys):
    db(GAMES)
    options = {"config": rig.config, "hids": [1]}
    pcdc.configure({"table": "games", "handler": "history", "options": options}, **keys)
    return await rig.define(
        whitelist=[{"key": "place", "values": [1]}], sortfield="score", maxlength=5
    )


async def test_a_list_equals_the_query_though_the_daemon_is_killed(rig, db, pcdc):
    api = await capture(rig, db, pcdc, hard_deletes=True, batch_size=7, lease=2)
    await pcdc.run("init")
    dice = random.Random(1)

    async def play(rounds):
        for _ in range(rounds):
            pid, score, id = dice.randrange(6), dice.randrange(-5, 120) / 4, dice.randrange(200)
            db("INSERT INTO games (pid, score) VALUES (%s, %s)", pid, score)
            change = dice.choice([f"pid = {pid}", f"score = {-score}", "place = 3 - place", None])
            db(f"{f'UPDATE games SET {change}' if change else 'DELETE FROM games'} WHERE id = {id}")
            await asyncio.sleep(0.005)

    for _ in range(3):
        daemon = await pcdc.start()
        await play(100)
        daemon.kill()
    await play(30)
    await pcdc.start()

    async def equal():
        for pid in range(6):
            rows = [(str(id), {"score": str(score)}) for id, score in db(BEST, pid)]
            assert len(rows) == 5
            if await api.values(pid=pid) != rows:
                return False
        return True

    await pcdc.until(equal)


async def test_a_row_that_can_never_be_stored_becomes_a_dead_letter(rig, db, pcdc):
    api = await capture(rig, db, pcdc)
    db("INSERT INTO games (pid) VALUES (1), (NULL), (1)")
    await pcdc.run("--once", code=1)
    assert await api.ids(pid=1) == ["3", "1"]
    (status,) = json.loads((await pcdc.run("status", "--json")).stdout)["captures"]
    assert status["dead_letters"] == 1
    assert "pid is missing" in (await pcdc.run("dead-letters", "list", "games")).stdout


def test_the_demo():
    done = subprocess.run(
        [BIN / "pcdc-history", "demo"], capture_output=True, text=True, timeout=200
    )
    assert done.returncode == 0, done.stderr
    lists = [line.partition("->")[2].strip() for line in done.stdout.splitlines() if "->" in line]
    assert [re.findall(r"match (\d)", line) for line in lists[:3]] == [
        ["4", "3", "2", "1"],
        ["3", "2", "1"],
        ["4"],
    ]
    assert lists[-2].count("favourite") == 1 and "match 1" not in lists[-2]
    assert '"shared_records": 4' in done.stdout and lists[-1] == "nothing"


@pytest.mark.slow
async def test_the_commands_of_the_guide(rig, mongo):
    text = (Path(__file__).parents[2] / "docs/history.md").read_text()
    text = text.replace("8080", str(free_port())).replace(
        "27017/history", f"{mongo.port}/{rig.name}"
    )
    blocks = {
        kind: re.findall(f"```{kind}\n(.*?)```", text, re.S) for kind in ("toml", "json", "sh")
    }
    rig.config.write_text(blocks["toml"][0])
    (rig.directory / "matches.json").write_text(blocks["json"][0])
    await rig.run("define", "matches.json")
    server = rig.spawn("serve")
    await eventually(lambda: '"ready"' in server.stderr)
    script = "".join(blocks["sh"][1:]).replace(
        "curl -sS", "curl -sS --fail-with-body --noproxy '*'"
    )
    env = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-ec", script], capture_output=True, text=True, env=env)
    assert done.returncode == 0, done.stdout + done.stderr
    answers = [json.loads(line) for line in done.stdout.splitlines() if line]
    assert answers[1]["items"] == answers[2]["items"] == answers[5]["lists"][0]["items"] != []
    assert answers[3]["groups"][0]["mean"] == 1
    assert answers[-2]["items"][0]["values"]["fav"] and answers[-1]["shared_records"] == 1
