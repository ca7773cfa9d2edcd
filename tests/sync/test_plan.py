"""From the arguments to a config, with no server."""

import os
import sys
import tomllib

import pytest

from pcdc_async import SetupError
from pcdc_async.cli.arguments import parse
from pcdc_async.cli.commands import sync
from pcdc_async.cli.sync.plan import Plan
from pcdc_async.config import Settings
from pcdc_async.delivery.loading import find_handler
from pcdc_async.runtime.settings_files import settings_from

SOURCE = "mysql://reader@replica/shop"
REFUSE = {"existing_rows": "refuse"}


@pytest.fixture(autouse=True)
def environment(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(("PCDC_", "PG"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)


def plan(*arguments):
    return Plan.of(parse(["sync", *arguments]))


@pytest.mark.parametrize(
    ("destination", "handler", "options"),
    [
        ("mysql://w@h/c", "mysql", {"url": "mysql://w@h/c", "table": "{table}"} | REFUSE),
        ("postgres://h/c", "postgres", {"url": "postgres://h/c", "table": "{table}"} | REFUSE),
        (
            "postgresql://a:1,[::1]:2/c?sslmode=require&schema=Shop",
            "postgres",
            {"url": "postgresql://a:1,[::1]:2/c?sslmode=require", "table": "{table}"}
            | {"schema": "Shop"}
            | REFUSE,
        ),
        ("opensearch+http://h:1", "opensearch", {"url": "http://h:1", "index": "{table}"} | REFUSE),
        (
            "elasticsearch+https://u:p@h/shop?tls_ca=/ca.pem",
            "elasticsearch",
            {"url": "https://u:p@h", "index": "shop-{table}", "tls_ca": "/ca.pem"} | REFUSE,
        ),
        (
            "opensearch+http://h/{table}_v2",
            "opensearch",
            {"url": "http://h", "index": "{table}_v2"} | REFUSE,
        ),
        ("parquet:/lake/", "parquet", {"path": "/lake"} | REFUSE),
        (
            "parquet:s3://key:a%2Fb@bucket/lake/?endpoint=http://h:1",
            "parquet",
            {"path": "s3://bucket/lake", "endpoint": "http://h:1"}
            | {"access_key": "key", "secret_key": "a/b"}
            | REFUSE,
        ),
        ("/out/{table}.jsonl", "jsonl", {"path": "/out/{table}.jsonl", "make_directories": True}),
    ],
)
def test_the_destination_picks_the_handler(destination, handler, options):
    (capture,) = plan(SOURCE, destination).settings().capture
    assert (capture.handler, capture.options, capture.compare) == (handler, options, True)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([SOURCE, "kafka://u:s3cret@h"], "parquet:FOLDER"),
        ([SOURCE, "https://u:s3cret@h/a.jsonl"], "must be one of"),
        ([SOURCE, "out.csv"], "must be one of"),
        ([SOURCE, "parquet:"], "must be one of"),
        ([SOURCE, "postgresql://u:s3cret@h"], "needs a database"),
        ([SOURCE, "postgresql://u:1/s3cret@h/c"], "percent-encoded"),
        ([SOURCE, "postgresql://u:s3cret?x@h/c"], "percent-encoded"),
        ([SOURCE, "mysql://u:s3cret@h"], "database: this key is required"),
        ([SOURCE, "mysql://u@${NOT_SET}/c"], "NOT_SET is not set"),
        (["mysql://u:${NOT_SET}@h/shop", "a.jsonl"], "NOT_SET is not set"),
        (["postgresql://u:s3cret@h/c", SOURCE], "the source must look like"),
        (["mysql://u:s3cret#@h/shop", "a.jsonl"], "PCDC_SOURCE_PASSWORD"),
        ([SOURCE, "a.jsonl", "--state", "redis://u:s3cret@h"], "--state must be"),
        ([SOURCE, "a.jsonl", "--state", "a.jsonl"], "must not be the destination"),
        ([SOURCE, "a.jsonl", "--tables", ","], "--tables needs"),
        ([SOURCE, "a.jsonl", "--listen", "9464"], "a host and a port"),
    ],
)
def test_a_wrong_argument_is_refused_and_not_repeated(arguments, words):
    with pytest.raises(SetupError, match=words) as refusal:
        plan(*arguments).settings()
    assert "s3cret" not in str(refusal.value)


@pytest.mark.parametrize("before", [[], ["sync", SOURCE, "a.jsonl"]])
def test_a_url_in_the_wrong_place_is_not_repeated(capsys, before):
    with pytest.raises(SystemExit, match="78"):
        parse([*before, "mysql://u:s3cret@h/shop"])
    assert "s3cret" not in capsys.readouterr().err


def test_each_pair_has_one_state(tmp_path, monkeypatch):
    state = plan(SOURCE, "postgresql://reports/shop").state
    assert state == tmp_path / "pcdc-async/shop-to-postgres-ccc8df14ec1f.db"  # as in each release
    for same in (
        ["mysql://other:pw@REPLICA:3306/shop?tls=true", "postgres://u:pw@reports:5432/shop"],
        [SOURCE, "postgresql://reports/shop?password=pw", "--tables", "a", "--use-existing"],
    ):
        assert plan(*same).state == state
    others = [
        ["mysql://reader@replica:3307/shop", "postgresql://reports/shop"],
        ["mysql://reader@replica/Shop", "postgresql://reports/shop"],
        [SOURCE, "postgresql://reports/shop2"],
        [SOURCE, "postgresql://reports/shop?schema=b"],
        [SOURCE, "mysql://w@reports/shop"],
        [SOURCE, "opensearch+http://reports/a"],
        [SOURCE, "opensearch+http://reports/b"],
        [SOURCE, "a.jsonl"],
        [SOURCE, "parquet:a"],
    ]
    states = [plan(*other).state for other in others]
    assert len({state, *states}) == 1 + len(others)

    monkeypatch.chdir(tmp_path.parent)
    assert plan(SOURCE, f"{tmp_path.name}/a.jsonl").state == states[-2]
    assert plan(SOURCE, f"parquet:{tmp_path}/a/").state == states[-1]
    assert plan(SOURCE, "a.jsonl").state != states[-2]


def test_a_relative_state_folder_is_ignored(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", "relative")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert plan(SOURCE, "a.jsonl").state.parent == tmp_path / ".local/state/pcdc-async"


@pytest.mark.parametrize(
    ("source", "variable"),
    [
        ("mysql://u:s3cret%2F%26%23@h/shop", "PCDC_SOURCE_PASSWORD"),
        ("mysql://u@h/shop?password=s3cret%2F%26%23", "PCDC_SOURCE_PASSWORD"),
        ("${WHOLE}", "PCDC_SOURCE_PASSWORD"),
        ("mysql://u:${MINE}@h/shop", "MINE"),
        ("mysql://u@h/shop?password=${MINE}&tls=true", "MINE"),
    ],
)
def test_the_printed_config_is_the_same_but_for_passwords(monkeypatch, source, variable):
    monkeypatch.setenv("MINE", password := "s3cret/&#")
    monkeypatch.setenv("WHOLE", "mysql://u:s3cret%2F%26%23@h/shop")
    monkeypatch.setenv("PCDC_STATE_PASSWORD", "s3cret2")
    flags = ["--tables", 'a,"b\\\x7f', "--tables", "ü*", "--exclude", "x", "--listen", "[::1]:1"]
    made = plan(source, "opensearch+https://h?api_key=s3cret3", "--state=mysql://s@h/s", *flags)
    settings = made.settings()
    assert settings.mysql.current_password() == password
    assert settings.state.current_password() == "s3cret2"
    assert settings.capture[0].tables == ["a", '"b\\\x7f', "ü*"]
    assert "s3cret" not in made.toml() + repr(made)
    assert made.variables == [variable, "PCDC_DESTINATION_API_KEY", "PCDC_STATE_PASSWORD"]

    monkeypatch.setenv(variable, password)
    monkeypatch.setenv("PCDC_DESTINATION_API_KEY", "s3cret3")
    printed = settings_from(Settings, tomllib.loads(made.toml()), "printed")
    assert dict(printed) == dict(settings)


async def test_printing_needs_no_password(capsys):
    arguments = ["sync", "mysql://u:${LATER}@h/shop", "a.jsonl", "--print-config"]
    assert await sync.main(parse(arguments))
    printed = capsys.readouterr()
    assert tomllib.loads(printed.out)["mysql"] == {"url": "mysql://u:${LATER}@h/shop"}
    assert printed.err == "pcdc-async: before you run it, set LATER\n"


def test_the_environment_tunes_a_sync_but_does_not_redirect_it(monkeypatch):
    monkeypatch.setenv("PCDC_WORKERS", "7")
    monkeypatch.setenv("PCDC_MYSQL__URL", "mysql://u@production/shop")
    monkeypatch.setenv("PCDC_CAPTURE__0__HANDLER", "kafka")
    settings = plan(SOURCE, "a.jsonl").settings()
    assert (settings.workers, settings.mysql.host) == (7, "replica")
    assert settings.capture[0].handler == "jsonl"


async def test_a_missing_extra_gets_its_install_command(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("pcdc_plugins.parquet")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    find_handler.cache_clear()
    with pytest.raises(SetupError, match=r"pip install '.\[parquet\]'"):
        await sync.main(parse(["sync", "mysql://reader@127.0.0.1:1/shop", "parquet:lake"]))
