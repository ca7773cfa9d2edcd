import itertools
from pathlib import Path

import pytest

from pcdc_async.sandbox import MySQLServer
from tests.core.conftest import (  # noqa: F401
    account,
    orders,
    own_server,
    pcdc,
    script,
    second_server,
)
from tests.support.mysql import QUICK
from tests.support.stores import InFile, OnServer

ON_A_SERVER = pytest.param("server", marks=pytest.mark.slow)
ELSEWHERE = "sqlite", ON_A_SERVER


@pytest.fixture
def new_store(request, pcdc, new_database, tmp_path):  # noqa: F811
    """`new_store(kind)` is an empty store."""
    numbers = itertools.count()

    def create(kind):
        if kind == "sqlite":
            return InFile(tmp_path / f"state{next(numbers)}.db")
        if kind == "source":
            return OnServer(pcdc.db, is_source=True)
        return OnServer(new_database(request.getfixturevalue("second_server")), is_source=False)

    return create


@pytest.fixture(params=ELSEWHERE)
def store(request, new_store):
    return new_store(request.param)


@pytest.fixture
def file(new_store):
    return new_store("sqlite")


@pytest.fixture
def reader(db, account):  # noqa: F811
    """The `[mysql]` keys of an account that may only read."""
    return account(f"SELECT ON {db.name}.*")


def server_with_clock(hours):
    """A server whose clock is that far ahead."""
    if not (library := next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)):
        pytest.skip("libfaketime is absent: install libfaketime")
    env = {"LD_PRELOAD": str(library), "FAKETIME": f"{hours:+d}h"}
    env |= {"FAKETIME_DONT_FAKE_MONOTONIC": "1", "FAKETIME_FORCE_MONOTONIC_FIX": "0"}
    return MySQLServer(*QUICK, env=env)
