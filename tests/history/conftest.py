import pytest

from pcdc_plugins.history.servers import MongoServer
from tests.history.rig import MODELS, QUIET, Rig
from tests.support.valkey import ValkeyServer


@pytest.fixture(scope="session")
def mongo():
    with MongoServer(*QUIET, "--setParameter=ttlMonitorSleepSecs=2") as server:
        yield server


@pytest.fixture(scope="session")
def valkey():
    with ValkeyServer() as server:
        yield server


@pytest.fixture
async def rig(mongo, tmp_path):
    """A history store of its own, on the shared MongoDB."""
    async with Rig(mongo, tmp_path) as rig:
        yield rig


@pytest.fixture
def place(request, rig):
    """`place(type)` gives the fields of a definition of that model, and starts its server."""

    def fields(type):
        if type == "redismodel":
            return rig.on_redis(request.getfixturevalue("valkey"))
        if type == "mysqlmodel":
            rig.configure(clusters={"sql": request.getfixturevalue("db").url})
            return {"type": type, "cluster": "sql"}
        return {"type": type}

    return fields


@pytest.fixture(params=MODELS)
def model(request, place):
    """Runs a test on each model."""
    return place(request.param)
