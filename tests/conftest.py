import contextlib
import inspect
import itertools
import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support.daemon import Daemons
from tests.support.mysql import FLAVOURS, Client, find_mariadb

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

_SERVER_FIXTURES = {"servers", "second_server", "mongo", "mongo8", "valkey", "cluster"}
_IS_SLOW = pytest.StashKey[bool]()
"""Whether the test that is running has the marker `slow`."""

_numbers = itertools.count()


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    """Mark a test `server` by what it uses, and `slow` by the flavours among its parameters."""
    for item in items:
        if _starts_a_server(item):
            item.add_marker("server")
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
        if "servers" in item.fixturenames and any(map(_names_another_flavour, parameters)):
            item.add_marker("slow")


def _starts_a_server(item):
    """Where this cannot tell, give the test the marker `server` yourself."""
    if _SERVER_FIXTURES.intersection(item.fixturenames):
        return True
    names = set(item.function.__code__.co_names)
    for helper in [inspect.unwrap(getattr(item.module, name, None)) for name in names]:
        if inspect.isfunction(helper):
            names.update(helper.__code__.co_names)
    return any(name.endswith("Server") or name == "BIN" for name in names)


def _names_another_flavour(parameter):
    if isinstance(parameter, tuple):
        return any(map(_names_another_flavour, parameter))
    return isinstance(parameter, str) and parameter in FLAVOURS and parameter != "8.4"


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    item.session.stash[_IS_SLOW] = item.get_closest_marker("slow") is not None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI installs everything, so there a skipped test is a failure."""
    report = yield
    if report.skipped and os.environ.get("PCDC_TEST_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"skipped: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def servers(request):
    """`servers(flavour)` is this test process's own server of that flavour."""
    started = {}
    with contextlib.ExitStack() as stack:

        def get(flavour="8.4"):
            if flavour != "8.4" and not request.session.stash[_IS_SLOW]:
                pytest.fail(f"`make test` has only MySQL 8.4: mark a test that uses {flavour} slow")
            if flavour == "mariadb" and not find_mariadb():
                pytest.skip("MariaDB is absent: install mariadb-server-core, mariadb-client-core")
            if flavour not in started:
                started[flavour] = stack.enter_context(FLAVOURS[flavour]())
            return started[flavour]

        yield get


@pytest.fixture
def new_database(servers):
    """`new_database(flavour or server)` is a Client of an empty database."""
    clients = []

    def create(server="8.4"):
        client = Client(servers(server) if isinstance(server, str) else server)
        client.name = f"shop{next(_numbers)}"
        client(f"CREATE DATABASE {client.name}; USE {client.name}")
        clients.append(client)
        return client

    yield create
    for client in clients:
        client.close()


@pytest.fixture
def db(request, new_database):
    """An empty database on MySQL 8.4, or on the flavour given by indirect parametrisation."""
    client = new_database(flavour := getattr(request, "param", "8.4"))
    if flavour == "8.4":  # It holds 10,000 digests, and each test's database adds its own.
        client("TRUNCATE performance_schema.events_statements_summary_by_digest")
    return client


@pytest.fixture
def pcdc(db, tmp_path):
    """Runs the real `pcdc-async` against `db`."""
    with Daemons(db, tmp_path) as daemons:
        yield daemons
