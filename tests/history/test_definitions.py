import json
import subprocess
import sys
from pathlib import Path

import pytest
from pydantic import ValidationError
from structlog.testing import capture_logs

from pcdc_async import SetupError
from pcdc_async.toolkit import load_settings
from pcdc_plugins.history.definitions.definition import Definition
from pcdc_plugins.history.settings import Settings
from tests.history.rig import USUAL
from tests.support.waiting import eventually

DEPLOYED = {
    "hid": 2602,
    "type": "mongoarraymodel",
    "maxlength": 20,
    "keepday": 0,
    "keyfields": ["pid", "mpid"],
    "valuefields": ["mpid", "at"],
    "whitelist": [{"key": "rank", "values": [1]}],
    "pidfield": "",
    "rollingcycle": "",
    "tablename": "",
    "mongoCluster": "mongo_hisgss",
    "mongoDatabase": "GSS_test",
    "mongoCollection": "testDDZBTIME",
}
REDIS = {"type": "redismodel", "cluster": "legacy"}


async def test_define_list_and_remove_reach_a_running_server(rig, mongo):
    rig.configure(clusters={"mongo_hisgss": mongo.url("")})
    api, file = (await rig.serve()).api, rig.directory / "lists.json"
    as_saved = json.dumps([DEPLOYED, USUAL | {"name": "wins"}], indent=1).replace("\n", "\r\n")
    file.write_bytes(as_saved.encode("utf-8-sig"))
    await rig.run("define", file)
    await api.add("g", 2602, pid=1, mpid=2, at=3, rank=1)
    await api.add("h", 2602, pid=1, mpid=2, at=4, rank=2)
    assert await api.values(2602, pid=1, mpid=2) == [("g", {"mpid": 2, "at": 3})]
    assert rig.mongo.client.GSS_test.testDDZBTIME.count_documents({"pid": 1, "mpid": 2}) == 1

    assert "wins" in (await rig.run("list")).stdout
    listed = json.loads((await rig.run("list", "--json")).stdout)
    assert listed[1].items() >= DEPLOYED.items()
    for id in 1, 2:
        await api.add(id, "wins", pid=1)
    file.write_text(json.dumps(listed[0] | {"maxlength": 1}))
    await rig.run("define", file)

    async def answers(ids):
        answer = await api("GET", "wins", pid=1)
        return ids == [item["id"] for item in answer.json.get("items", [])]

    await eventually(lambda: answers(["2"]))
    await rig.run("remove", "wins")
    await eventually(lambda: answers([]))
    assert (await api("GET", "1", pid=1)).status == 404


async def test_a_file_with_one_bad_definition_stores_none(rig):
    file = rig.directory / "lists.json"
    for text, cause in [
        (json.dumps([USUAL, USUAL | {"hid": 2, "maxlen": 1}]), "definition 2: maxlen: unknown key"),
        (json.dumps([USUAL, DEPLOYED]), "cluster mongo_hisgss is unknown"),
        (json.dumps([USUAL, USUAL]), "same hid"),
        ("{", "not valid JSON"),
    ]:
        file.write_text(text)
        stderr = (await rig.run("define", file, code=78)).stderr
        assert cause in stderr and "Traceback" not in stderr
    assert rig.mongo.list_collection_names() == []


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"type": "cassandramodel"}, "mongosinglemodel"),
        ({"keyfields": []}, "at least 1"),
        ({"keyfields": ["a.b"]}, "may not contain"),
        ({"valuefields": ["$a"]}, "may not contain"),
        ({"valuefields": ["_v"]}, "reserved"),
        ({"keyfields": ["limit"]}, "cannot be looked up"),
        ({"keyfields": ["a", "a"]}, "twice"),
        ({"maxlength": -1}, "greater than or equal"),
        ({"name": "12"}, "start with a letter"),
        ({"pidfield": "owner"}, "one of keyfields"),
        ({"rollingcycle": "month"}, "must be empty"),
        ({"transform": {"a": "b["}}, "not valid JMESPath"),
        ({"transform": {"a": "upper(b)"}}, "upper"),
        ({"entity": {"daily": True}}, "needs a keepday"),
        ({"cluster": "legacy"}, "mongoCluster"),
        ({"type": "redismodel"}, "needs cluster"),
        (REDIS | {"keypattern": "wins:{player}"}, "each of keyfields"),
        ({"newest": "last"}, "only a redismodel"),
        ({"each": "players["}, "each is not valid JMESPath"),
        ({"each": "players", "client_writable": True}, "use client_fields"),
        ({"client_fields": ["fav"]}, "needs a pidfield"),
        ({"client_fields": ["at"], "pidfield": "pid", "sortfield": "at"}, "at cannot be one of"),
        ({"client_fields": ["fav"], "pidfield": "pid", "valuefields": ["hidden"]}, "reserved"),
        (REDIS | {"indexes": [["a"]]}, "no further indexes"),
    ],
)
def test_a_wrong_definition_is_refused(fields, cause):
    with pytest.raises(ValidationError, match=cause):
        Definition.model_validate(USUAL | fields)


async def test_a_change_that_would_strand_data_names_a_way_that_is_open(rig):
    await rig.define(entity=True, name="wins")
    for change, way in [
        ({"keyfields": ["pid", "mpid"]}, "import"),
        ({"sortfield": "at", "type": "mongoarraymodel"}, "import"),
        ({"idfield": "game"}, "import"),
        ({"pidfield": "pid"}, "import"),
        ({"each": "players"}, "import"),
        ({"entity": False}, "import"),
        ({"type": "mongoarraymodel"}, "double-run"),
        ({"mongoCollection": "other"}, "double-run"),
        ({"mongoDatabase": "other"}, "double-run"),
        ({"entity": {"daily": True, "keepday": 3}}, "double-run"),
    ]:
        with pytest.raises(SetupError, match=f"changing {min(change)} .*pcdc-history {way}"):
            await rig.define({"entity": True} | change)
    await rig.define(entity=True, name="wins", maxlength=5, valuefields=["a"], indexes=[["a"]])
    await rig.feed()
    with pytest.raises(SetupError, match=r"changing sortfield .* replay"):
        await rig.define(entity=True, sortfield="at")


async def test_a_place_that_is_in_use_is_refused(rig):
    rig.configure(clusters={"same": rig.settings["mongo_url"]})
    await rig.define(entity=True, name="wins")
    for fields, cause in [
        ({"name": "wins"}, "same name"),
        ({"mongoCollection": "history_1"}, "same mongoCollection"),
        ({"mongoCollection": "history_1", "mongoCluster": "same"}, "same mongoCollection"),
        ({"mongoCollection": "history_1_records"}, "same mongoCollection"),
        ({"mongoCollection": "definitions"}, "itself uses"),
        ({"mongoCollection": "system.views"}, "MongoDB's own"),
        ({"mongoDatabase": "local"}, "MongoDB's own"),
    ]:
        with pytest.raises(SetupError, match=cause):
            await rig.define(fields, hid=2)


async def test_a_definition_that_was_inserted_by_hand_is_skipped_with_a_warning(rig):
    api = await rig.define()
    odd = {"_id": {"a": [1]}, "name": [], "merged_into": {}, "double_run": 5, "keyfields": 1}
    ids = rig.mongo.definitions.insert_many([USUAL | {"hid": 2}, dict(USUAL), odd]).inserted_ids
    with capture_logs() as logs:
        await rig.define(hid=3)
    assert sum(log["event"] == "skipping a definition" for log in logs) == 3
    assert await api.ids(1, pid=1) == await api.ids(3, pid=1) == []
    assert f"pcdc-history remove {ids[0]}" in await rig.run_here("list")
    await rig.run_here("remove", ids[0])
    assert rig.mongo.definitions.count_documents({}) == 4


async def test_a_definition_from_a_newer_release_is_skipped_with_a_warning(rig):
    await rig.define()
    stored = rig.mongo.definitions.find_one()
    assert stored["format"] == 1
    rig.mongo.definitions.insert_one(stored | {"_id": 2, "hid": 2, "type": "quantummodel"})
    rig.mongo.definitions.insert_one(stored | {"_id": 3, "hid": 3, "format": 99})
    server = await rig.serve()
    assert await server.api.ids(pid=1) == []
    assert (await server.api("GET", "2", pid=1)).status == 404
    assert "newer format" in (await server.api("GET", "3", pid=1)).text
    assert server.stderr.count("skipping a definition") == 2
    with pytest.raises(SetupError, match="newer format"):
        await rig.define(hid=3)


def test_secrets_come_from_a_file_the_environment_or_systemd(tmp_path, monkeypatch):
    (tmp_path / "token").write_text("from a file\r\n")
    (tmp_path / "client_secret").write_text("from systemd\n")
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))
    monkeypatch.setenv("PCDC_HISTORY_SERVICE_TOKEN_FILE", str(tmp_path / "token"))
    monkeypatch.setenv("PCDC_HISTORY_CLUSTERS__LEGACY", "redis://127.0.0.1")
    settings = load_settings(Settings, Path(__file__).parents[2] / "deploy/history.toml")
    assert settings.service_token.get_secret_value() == "from a file"
    assert settings.client_secret.get_secret_value() == "from systemd"
    assert list(settings.clusters) == ["legacy"]


async def test_a_wrong_config_is_explained_without_its_secrets(rig):
    for keys, cause in [
        ({"service_token": "", "client_secret": ""}, "set service_token"),
        ({"service_token": "t", "mongo_url": "mongodb://u:hunter2@x@127.0.0.1"}, "MongoDB URL"),
    ]:
        rig.configure(**keys)
        stderr = (await rig.run("serve", code=78)).stderr
        assert cause in stderr and "hunter2" not in stderr


@pytest.mark.parametrize(
    "call",
    [
        "import pcdc_plugins.history.cli as c; sys.argv[1:] = ['list']; c.main()",
        "from pcdc_plugins.history.handler import HistoryHandler as H\n"
        "from pcdc_async import SetupError\n"
        "try: H(H.Options(config='x', hids=[1]))\n"
        "except SetupError as e: print(e, file=sys.stderr); sys.exit(78)",
    ],
)
def test_without_the_extra_the_message_gives_the_install_command(call):
    hide = "import sys; sys.modules.update(dict.fromkeys(['pymongo', 'bson', 'jmespath', 'jwt']))\n"
    done = subprocess.run([sys.executable, "-c", hide + call], capture_output=True, text=True)
    assert done.returncode == 78 and "pip install '.[history]'" in done.stderr
