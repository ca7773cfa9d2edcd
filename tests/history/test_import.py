"""What `pcdc-history import` stores and reports, and how it resumes."""

import json
import signal
from datetime import UTC, datetime, timedelta

import pytest

from pcdc_async import SetupError
from pcdc_plugins.history.definitions.items import now
from pcdc_plugins.history.errors import Unavailable
from pcdc_plugins.history.importing import run
from pcdc_plugins.history.importing.writer import Writer
from pcdc_plugins.history.storage.models import array_document
from tests.history.rig import MATCHES, QuickMongoServer, Rig
from tests.support.waiting import eventually


def write(rig, content):
    path = rig.directory / "export"
    lines = content if isinstance(content, str) else "\n".join(map(json.dumps, content))
    path.write_text(lines)
    return path


async def load(rig, content, *options, code=0):
    return await rig.run_here("import", 1, write(rig, content), *options, code=code)


async def test_records_are_stored_as_by_a_post(rig, model):
    api = await rig.define(model, pidfield="pid", maxlength=3)
    await api.add("a", pid=1, score=0)
    content = "id,pid,score\na,1,9\nc,1,007\nx,,secret\nb,1,7\nb,1,8\nb,2,True\n,1,1\n"
    assert (await load(rig, content, code=1)).splitlines() == [
        "line 4: the key field pid is missing",
        "line 8: id identifies the record, and must be a number or some text",
        "list 1: 3 created, 2 already there, 2 refused",
    ]
    assert "0 created, 5 already there" in await load(rig, content, code=1)
    scores = [("b", {"score": 7}), ("c", {"score": "007"}), ("a", {"score": 0})]
    assert await api.values(pid=1) == scores
    await api.ok("DELETE", "1/records/b", pid=2)


async def test_shared_records_with_the_time_of_their_event(rig, model):
    api = await rig.define(model, MATCHES, timefield="played", keepday=7, idfield="game")
    recent, old = [f"{datetime.now(UTC) - timedelta(n):%F %T}.000+0000" for n in (1, 8)]
    players = '"[{pid: 1, goals: 2}, {pid: 2, goals: 0}]"'
    content = f"5,{recent},cup,{players}\r\n6,{old},cup,{players}\r\n"
    output = await load(rig, content, "--columns", "game,played,mode,players")
    assert "1 of the records are in no list" in output
    assert await api.values(pid=1) == [("5", {"mode": "cup", "goals": 2})]
    assert len((await api.ok("GET", "1/records/5"))["record"]["players"]) == 2


async def test_the_sources_of_an_id(rig):
    api = await rig.define()
    await load(rig, [{"id": 1, "record": {"id": 9, "pid": 1}}, {"id": 2, "pid": 1}])
    await load(rig, [{"id": 3, "pid": 1, "game": "a:b"}], "--id", "pid,game")
    assert await api.ids(pid=1) == ["1:a%3Ab", "2", "1"]
    assert "2 created" in await load(rig, "pid,score\n2,5\n2,5\n")
    longer = [{"pid": 2, "score": 6}, *[{"score": 5, "pid": 2}] * 3]
    assert "2 created, 2 already there" in await load(rig, longer)


async def test_what_would_silently_mean_something_else_is_named(rig, capsys):
    api = await rig.define()
    assert "line 2: pid has spaces" in await load(rig, "pid;score\n7 ;1\n7;1,5\n", code=1)
    assert [values for _, values in await api.values(pid=7)] == [{"score": "1,5"}]
    notices = capsys.readouterr().err
    assert "line 3: column score stays text" in notices and "1 records have no id" in notices


async def test_a_wrong_set_up(rig):
    await rig.define(idfield="game")
    path = write(rig, "game,pid\n1,1\n")
    for arguments, cause in [
        ((2, path), "unknown hid"),
        ((1, path.with_name("absent")), "cannot read"),
        ((1, path, "--id", "pid"), "idfield"),
        ((1, path, "--text", "name"), "no column name"),
        ((1, path, "--format", "xml"), "one of"),
    ]:
        with pytest.raises(SetupError, match=cause):
            await rig.run_here("import", *arguments)


@pytest.mark.parametrize("entity", [False, True])
async def test_a_full_document_costs_only_its_own_line(rig, monkeypatch, entity):
    monkeypatch.setattr(array_document, "MAX_DOCUMENT_BYTES", 3000)
    api = await rig.define(type="mongoarraymodel", entity=entity)
    records = [{"id": id, "pid": 1, "score": "x" * (3000 if id == 3 else 1)} for id in range(1, 6)]
    output = await load(rig, records, code=1)
    assert "line 3: the list would outgrow" in output and "4 created" in output
    assert await api.ids(pid=1) == ["5", "4", "2", "1"]


async def test_the_shadow_of_a_double_run_gets_every_write(rig, valkey, step, monkeypatch):
    monkeypatch.setattr(run, "BATCH_ITEMS", 10)
    rig.configure(shadow_queue_bytes=1)
    await rig.define(rig.on_redis(valkey))
    await rig.define(hid=2)
    await step("start", "2")
    await load(rig, [{"id": id, "pid": id % 3} for id in range(50)])
    assert rig.mongo.history_2.count_documents({}) == 50
    assert await step("compare", False) == 0


@pytest.mark.parametrize("entity", [False, {"keepday": 1, "daily": True}])
async def test_a_capture_always_wins(rig, model, entity):
    api = await rig.define(model, pidfield="pid", entity=entity)
    feed, earlier = await rig.feed(), now() - 50 * 60 * 10**6
    await feed([{"id": 2, "pid": 1, "score": "row"}], deleted=[{"id": 3}])
    records = [{"id": id, "pid": 1, "score": "file"} for id in (5, 4, 3, 2, 1, "old")]
    assert "4 created, 2 already there" in await load(rig, records)
    await feed([{"id": 4, "pid": 1, "score": "row"}], deleted=[{"id": 5}], version=earlier)
    assert "0 created" in await load(rig, records)
    scores = [(id, values["score"]) for id, values in await api.values(pid=1)]
    assert scores == [("4", "row"), ("2", "row"), ("1", "file"), ("old", "file")]
    assert (await api.ok("GET", "1/records/1"))["record"]["score"] == "file"


async def test_a_capture_replaces_an_imported_shared_record(rig, model):
    api, feed = await rig.define(model, MATCHES), await rig.feed()
    await load(rig, [{"id": 1, "players": [{"pid": 1}, {"pid": 2}]}])
    assert await api.ids(pid=1) == ["1"]
    await feed([{"id": 1, "players": [{"pid": 2, "goals": 3}]}])
    assert [await api.values(pid=pid) for pid in (1, 2)] == [[], [("1", {"goals": 3})]]


EQUAL_LINES = "pid,score\n" + "1,5\n,5\n" * 10


@pytest.fixture
async def interrupted(rig, monkeypatch):
    """An import of EQUAL_LINES whose database fails after two batches."""
    api, create, batches = await rig.define(), Writer.create, []

    async def failing(self, items):
        batches.append(items)
        if len(batches) > 2:
            raise Unavailable("MongoDB is unavailable")
        return await create(self, items)

    monkeypatch.setattr(run, "BATCH_ITEMS", 4)
    with monkeypatch.context() as patch:
        patch.setattr(Writer, "create", failing)
        patch.setattr(run, "PATIENCE", 0.05)
        with pytest.raises(Unavailable, match="same command"):
            await load(rig, EQUAL_LINES)
    assert len(await api.ids(pid=1)) == 4


async def test_a_resumed_import_reports_on_the_whole_file(rig, interrupted):
    *refusals, summary = (await load(rig, EQUAL_LINES, code=1)).splitlines()
    assert refusals == [f"line {n}: the key field pid is missing" for n in range(3, 22, 2)]
    assert summary == "list 1: 10 created, 0 already there, 10 refused"
    assert [id.partition("-")[2] for id in await rig.api.ids(pid=1)] == [
        str(n) for n in range(10, 0, -1)
    ]
    assert [document["format"] for document in rig.mongo.imports.find()] == [1]


async def test_a_changed_file_is_read_from_its_start(rig, interrupted):
    output = await load(rig, EQUAL_LINES.replace("\n,5", "\n2,5"))
    assert "16 created, 4 already there" in output


async def test_an_emptied_list_is_filled_again(rig, interrupted):
    for _ in "unfinished", "finished":
        rig.mongo.history_1.delete_many({})
        assert "10 created, 0 already there, 10 refused" in await load(rig, EQUAL_LINES, code=1)
        assert len(await rig.api.ids(pid=1)) == 10


async def test_a_repeated_import_brings_no_forgotten_item_to_the_top(rig):
    api = await rig.define(type="mongoarraymodel", maxlength=2)
    for _ in range(2):
        await load(rig, [{"id": id, "pid": 1} for id in "cba"])
        assert await api.ids(pid=1) == ["a", "b"]
        rig.mongo.history_1.update_many({}, {"$set": {"_gone": {}}})


@pytest.mark.slow
async def test_the_real_command_goes_on_after_signals_and_an_outage(tmp_path):
    with QuickMongoServer() as mongo:
        async with Rig(mongo, tmp_path) as rig:
            await rig.define()
            rig.configure(timeout=1)
            path = write(rig, "pid,score\n,0\n" + "".join(f"1,{n}\n" for n in range(40_000)))

            async def started(count):
                process = rig.spawn("import", 1, path)
                await eventually(lambda: rig.mongo.history_1.estimated_document_count() > count)
                return process

            (await started(2000)).kill()
            process = await started(10_000)
            process.process.send_signal(signal.SIGINT)
            assert await process.exited() == 130 and "resuming after" in process.stderr
            process = await started(20_000)
            with mongo.down():
                assert await process.exited() == 1
            assert "run the same command again" in process.stderr
            process = await rig.run("import", 1, path, code=1)
            assert "resuming after" in process.stderr
            refusal, summary = process.stdout.splitlines()
            created, present, refused = [int(word) for word in summary.split() if word.isdecimal()]
            assert refusal.startswith("line 2:") and (created + present, refused) == (40_000, 1)
            stored = rig.mongo.history_1.find(sort=[("s.o", 1)])
            assert [document["s"]["f"]["score"] for document in stored] == list(range(40_000))
