"""A command imports only the libraries that it uses, since each costs time and memory."""

import re

import pytest

import pcdc_async
from tests.support.writing import fill

LIST_IMPORTS = {"PYTHONVERBOSE": "1"}
NOT_FOR_A_PLAIN_RUN = {
    "aiohttp",
    "cryptography",
    "prometheus_client",
    "sqlite3",
    "tqdm",
    "yarl",
    "pcdc_async.cli.commands.status",
    "pcdc_async.cli.sync",
    "pcdc_async.comparing.planner",
    "pcdc_async.status.inspector",
    "pcdc_async.verify.audit",
    "pcdc_async.web",
    "pcdc_plugins.mirror",
}


def imported_by(process):
    return set(re.findall(r"^import '([\w.]+)'", process.stderr, re.MULTILINE))


async def test_help_imports_no_library(pcdc):
    modules = imported_by(await pcdc.run("--help", env=LIST_IMPORTS))
    ours = {name for name in modules if name.startswith("pcdc_")}
    assert ours == {"pcdc_async", "pcdc_async.cli", "pcdc_async.cli.arguments"}
    assert not modules & {"asyncio", "msgspec", "pydantic", "pymysql", "structlog", "uvloop"}


@pytest.mark.usefixtures("orders", "each_driver")
async def test_only_a_first_login_without_tls_imports_more_than_a_plain_run(pcdc, db, account):
    login = account("ALL ON *.*")
    pcdc.configure(mysql=login | {"tls": "disabled"})
    fill(db, 3)
    first = imported_by(await pcdc.run("--once", env=LIST_IMPORTS))
    assert first & NOT_FOR_A_PLAIN_RUN == {"cryptography"}
    assert pcdc.ids() == [1, 2, 3]

    # The server has cached the password now.
    second = imported_by(await pcdc.run("--once", env=LIST_IMPORTS))
    assert "aiomysql" in second and not second & NOT_FOR_A_PLAIN_RUN


def test_each_public_name_is_found_on_first_use():
    assert [getattr(pcdc_async, name).__name__ for name in pcdc_async.__all__] == pcdc_async.__all__
