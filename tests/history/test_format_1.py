"""Lists that the first release stored, and that release beside this one."""

import json
import os
import sys

import pytest

from pcdc_async.sandbox import free_port
from tests.history.rig import MODELS, USUAL, Api
from tests.support.daemon import Daemon
from tests.support.waiting import eventually
from tests.upgrade import first_release

MAIN = "from pcdc_plugins.history.cli import main; main()"
SHAPE = USUAL | {"pidfield": "pid", "maxlength": 4, "entity": True, "sortfield": "at"}


@pytest.fixture
def old(rig, tmp_path):
    """`old("serve")` starts the first release's pcdc-history."""
    if not first_release.unpack(tmp_path / "release"):
        pytest.skip("the repository's history lacks the first release")

    def spawn(*arguments):
        command = [sys.executable, "-c", MAIN, "--config", rig.config, *arguments]
        process = Daemon(command, tmp_path / arguments[0], tmp_path / "release", os.environ)
        rig.callback(process.kill)
        return process

    return spawn


@pytest.mark.slow
async def test_its_lists_read_the_same_and_take_the_new_routes(rig, place, old):
    definitions = [SHAPE | place(type) | {"hid": hid} for hid, type in enumerate(MODELS)]
    file, port = rig.directory / "lists.json", free_port()
    file.write_text(json.dumps(definitions))
    rig.configure(listen=f"127.0.0.1:{port}")
    assert await old("define", file).exited() == 0
    server, first = old("serve"), Api(rig.session, port)
    await eventually(lambda: '"ready"' in server.stderr)
    for hid in range(len(MODELS)):
        for id in range(6):
            await first.add(id, hid, pid=1, at=f"2026-01-0{id % 3 + 1}", score=id, more={"a": [id]})
        await first.ok("DELETE", f"{hid}/records/5", pid=1)
        for at in "9", "10", 8:  # That release sorted the first two as text.
            await first.add(at, hid, pid=2, at=at)
        assert await first.ids(hid, pid=2) == ["8", "9", "10"]

    rig.configure(listen="127.0.0.1:0")
    await rig.run_here("define", file)
    api = (await rig.open())[1]
    for hid in range(len(MODELS)):
        for path in f"{hid}", f"{hid}/records/2", f"{hid}/summary?field=score":
            assert await api.ok("GET", path, pid=1) == await first.ok("GET", path, pid=1)
        await api.add("11", hid, pid=2, at="11")

        async def by_value(hid=hid):
            return await api.ids(hid, pid=2) == ["11", "10", "9", "8"]

        await eventually(by_value)
    assert (await api.ok("DELETE", "/v1/owners/1"))["records"] == 5 * len(MODELS)
    for hid in range(len(MODELS)):
        assert await first.ids(hid, pid=1) == []

    file.write_text(json.dumps(SHAPE | {"hid": 9, "each": "players"}))
    await rig.run_here("define", file)
    assert "newer format" in (await first("GET", "9", pid=1)).text
