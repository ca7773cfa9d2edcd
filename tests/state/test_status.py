"""A reading of the status skips quiet captures, and the source cannot say that the state moved."""

import contextlib

from pcdc_async.config import Settings
from pcdc_async.service.connecting import connect
from pcdc_async.service.node import Node
from pcdc_async.status import inspector
from pcdc_async.toolkit import load_settings
from tests.support.waiting import eventually
from tests.support.writing import fill


async def test_a_replay_ends_the_quiet_of_a_capture(db, pcdc, orders, store, monkeypatch):
    monkeypatch.setattr(inspector, "_SHOWN_AGAIN", 0)  # as for one of hundreds of captures
    fill(db, 3)
    pcdc.configure(top=store.top)
    await pcdc.run("--once")
    settled = "SELECT NOW() > UPDATE_TIME + INTERVAL 2 SECOND FROM information_schema.TABLES"
    settled += " WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = 'orders'"
    await eventually(lambda: db.one(settled))
    with contextlib.closing(Node(load_settings(Settings, pcdc.config))) as node:
        await connect(node)
        reader = inspector.Inspector(node.database, node.store, node.clock)
        subjects = [inspector.Subject(capture) for capture in node.settings.capture]
        for _ in range(3):
            assert not await reader.survey(subjects)
        await pcdc.run("replay", "orders")
        assert (await reader.survey(subjects)).keys() == {"orders"}
