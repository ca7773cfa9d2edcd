import pytest

from pcdc_async.conformance import BatchSuite, DaemonSuite
from tests.destinations.conftest import OnOurServer


@pytest.mark.slow
class TestOpenSearch(OnOurServer, BatchSuite, DaemonSuite):
    pass
