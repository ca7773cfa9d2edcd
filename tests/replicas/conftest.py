import pytest

from tests.core.conftest import pcdc  # noqa: F401
from tests.support.daemon import ORDERS
from tests.support.mysql import find_mariadb
from tests.support.replication import Topology


@pytest.fixture(scope="module")
def topology(request):
    """A primary and two replicas of MySQL 8.4, or of the flavour that the test names."""
    is_mariadb = getattr(request, "param", "8.4") == "mariadb"
    if is_mariadb and not find_mariadb():
        pytest.skip("MariaDB is absent: install mariadb-server-core, mariadb-client-core")
    with Topology(replicas=2, mariadb=is_mariadb) as started:
        yield started


@pytest.fixture
def primary(topology, new_database):
    """A database with `orders` on the primary. A module makes it `db` to run the daemon there."""
    topology.resume()
    client = new_database(topology.primary.server)
    client(ORDERS)
    return client
