import pytest

from tests.operations.listener import ROOT, Listener
from tests.support.daemon import ORDERS
from tests.support.scripted import Script


@pytest.fixture
def pcdc(pcdc):
    pcdc.env["PYTHONPATH"] = str(ROOT)
    pcdc.db(ORDERS)
    return pcdc


@pytest.fixture
def script(tmp_path):
    return Script(tmp_path / "script")


@pytest.fixture
def http():
    return Listener()
