"""Reading the config and loading handlers, which need no server."""

from datetime import datetime
from pathlib import Path

import pytest

from pcdc_async import Handler, SetupError
from pcdc_async.cli import parse
from pcdc_async.config import CaptureSettings, Settings
from pcdc_async.handlers import load_handler
from pcdc_async.toolkit import load_settings

CONFIG = """
[mysql]
user = "cdc"
password = "s3cret"
database = "shop"

[[capture]]
table = "orders"
handler = "jsonl"
"""


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "pcdc.toml").write_bytes(text.encode(encoding))
        return load_settings(Settings, tmp_path / "pcdc.toml")

    return load


def test_a_file_saved_on_windows_means_the_same(load):
    assert load(CONFIG.replace("\n", "\r\n"), "utf-8-sig") == load(CONFIG)
    with pytest.raises(SetupError, match="save it as UTF-8"):
        load(CONFIG, "utf-16")


def test_defaults_and_the_environment(load, monkeypatch):
    monkeypatch.setenv("PCDC_WORKERS", "9")
    monkeypatch.setenv("PCDC_MYSQL__PASSWORD", "0123")
    monkeypatch.setenv("PCDC_DEFAULTS__LOOK_AHEAD", "false")
    second = '[[capture]]\ntable = "b"\nhandler = "x"\nlease = 7\nstart = 2025-01-31\n'
    settings = load(f"workers = 2\n{CONFIG}{second}[defaults]\nlease = 5\nlook_ahead = 3")
    a, b = settings.capture
    assert (settings.workers, settings.mysql.password.get_secret_value()) == (9, "0123")
    assert (a.lease, a.retry_delay, b.lease, b.retry_delay) == (5, 5, 7, 7)
    assert (a.name, a.database, settings.mysql.state_database) == ("orders", "shop", "shop")
    assert (a.look_ahead, b.start) == (None, datetime(2025, 1, 31))


def test_a_password_by_url_file_or_credential(load, tmp_path, monkeypatch):
    def password(line):
        return load(CONFIG.replace('password = "s3cret"', line)).mysql.password.get_secret_value()

    (tmp_path / "mysql_password").write_bytes(b" from a file \r\n")
    assert password('url = "mysql://u:p%40%2F:x@db:3307/other"') == "p@/:x"
    assert password(f'password_file = "{tmp_path}/mysql_password"') == " from a file "
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))
    assert password("") == " from a file "


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"s3cret"', "s3cret", r"not valid TOML.*line 4"),
        ("password", "pasword", r"mysql\.pasword: unknown key"),
        ('password = "s3cret"', 'url = "mysql://u:s3cret/x@db/shop"', "percent-encoded"),
        ('password = "s3cret"', 'password_file = "absent"', "cannot read absent"),
        ("[mysql]", "worker = 1\n[mysql]", "worker: unknown key"),
        ("[mysql]", "_env_file = 'x'\n[mysql]", "_env_file: unknown key"),
        ("[mysql]", "poll_interval = nan\n[mysql]", "poll_interval"),
        ("[mysql]", "[defaults]\nlaese = 1\n[mysql]", r"defaults\.laese: unknown key"),
        ("[mysql]", "[http]\nlisten = '9464'\n[mysql]", "host and a port"),
        ("[[capture]]", "[capture]", "double brackets"),
        ("[[capture]]", "[[capture]]\ntable='orders'\nhandler='x'\n[[capture]]", "two captures"),
        ('table = "orders"', "", r"capture\[0\]\.table: this key is required"),
        ("handler", "batch_size = 0\nhandler", "batch_size"),
        ("handler", "timezone = 'CEST+'\nhandler", "is no zone"),
        ("handler", "start = '01/02/2025'\nhandler", "start: must be"),
        ("handler", "look_ahead = true\nhandler", "seconds, or false"),
        ("handler", "hash_columns = ['email']\nhandler", "hash_key"),
        ("handler", "#" * 5_000_000 + "\nhandler", "larger than"),
    ],
    ids=lambda text: text[:20],
)
def test_a_wrong_file_is_named_without_its_password(load, old, new, message):
    with pytest.raises(SetupError, match=message) as raised:
        load(CONFIG.replace(old, new))
    assert "s3cret" not in str(raised.value)


def test_config_stands_on_either_side_of_the_command():
    for argv in (
        ["--config", "a", "--once"],
        ["--config", "a", "run", "--once"],
        ["--once", "run", "--config", "a"],
    ):
        arguments = parse(argv)
        assert (arguments.command, arguments.config, arguments.once) == ("run", Path("a"), True)
    with pytest.raises(SystemExit, match="78"):
        parse(["--once", "check"])


def blocking(batch): ...


async def plain(batch): ...


class Unfinished(Handler): ...


class Blocking(Handler):
    def handle(self, batch): ...


@pytest.mark.parametrize(
    ("handler", "options", "message"),
    [
        ("nowhere:handle", {}, "No module named 'nowhere'"),
        (f"{__name__}:absent", {}, "absent"),
        ("my handlers.py:", {}, "Installed: "),
        (f"{__name__}:blocking", {}, "async def"),
        (f"{__name__}:plain", {"url": "x"}, "url"),
        (f"{__name__}:Unfinished", {}, "`handle`"),
        (f"{__name__}:Blocking", {}, "`handle`"),
        (
            "tests.support.scripted:Scripted",
            {"sleep": "long"},
            "directory: this key is required; sleep",
        ),
    ],
)
def test_a_wrong_handler(handler, options, message):
    with pytest.raises(SetupError, match=message):
        load_handler(CaptureSettings(table="t", handler=handler, options=options))
