import pytest

from tests.search.rig import SearchRig
from tests.support.opensearch import OpenSearchServer


@pytest.fixture(scope="session")
def opensearch():
    with OpenSearchServer() as server:
        yield server


@pytest.fixture
def rig(opensearch):
    rig = SearchRig(opensearch)
    yield rig
    opensearch("DELETE", f"/{rig.prefix}*")
