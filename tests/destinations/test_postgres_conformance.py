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
    def test_a_column_that_is_captured_again_gets_its_values_back(self, source, rig):
        source(
            "CREATE TABLE orders (id INT PRIMARY KEY, v INT, "
            "updated_at DATETIME NOT NULL DEFAULT '2025-01-01', KEY (updated_at, id)); "
            "INSERT INTO orders (id, v) VALUES (1, 7)"
        )
        for keys, wanted in ({}, 7), ({"columns": ["id", "updated_at"]}, "gone"), ({}, 7):
            source.configure(compare=False, look_ahead=False, **keys)
            source.run("--once")
            assert [row.get("v", "gone") for row in rig.rows("orders")] == [wanted]

    def test_a_table_gains_a_key_and_loses_it(self, source, rig):
        source("CREATE TABLE orders (id INT NOT NULL, v INT); INSERT INTO orders VALUES (1, 7)")
        source.run("--once")
        source("ALTER TABLE orders ADD PRIMARY KEY (id)")
        source.run("--once")
        assert rig.rows("orders") == [{"id": 1, "v": 7}]
        source("ALTER TABLE orders DROP PRIMARY KEY; INSERT INTO orders VALUES (1, 7)")
        source.run("--once")
        assert source.differences() == {"rows": 2}
