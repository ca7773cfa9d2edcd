import pytest

from pcdc_async.conformance import BatchSuite, DaemonSuite
from tests.destinations.conftest import OnOurServer
from tests.destinations.postgres_rig import PostgresRig
from tests.support.postgres import PostgresServer

pytestmark = pytest.mark.server


@pytest.fixture(scope="module")
def postgres():
    with PostgresServer("fsync=off") as server:
        yield server


@pytest.fixture
def rig(postgres):
    return PostgresRig(postgres)


@pytest.mark.slow
class TestPostgres(OnOurServer, BatchSuite, DaemonSuite):
    pass
