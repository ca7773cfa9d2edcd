import pytest

from pcdc_async.conformance import BatchSuite, DaemonSuite
from tests.destinations.conftest import OnOurServer
from tests.destinations.parquet_rigs import BucketRig, FolderRig
from tests.support.seaweedfs import SeaweedFS, without_cloud_metadata


@pytest.fixture
def rig(tmp_path):
    return FolderRig(tmp_path)


@pytest.fixture(scope="module")
def seaweedfs():
    with pytest.MonkeyPatch.context() as patch:
        without_cloud_metadata(patch)
        with SeaweedFS() as server:
            yield server


class TestBatchesInAFolder(BatchSuite):
    pass


@pytest.mark.slow
class TestDaemonsOnAFolder(OnOurServer, DaemonSuite):
    pass


@pytest.mark.slow
class TestOnS3(OnOurServer, BatchSuite, DaemonSuite):
    @pytest.fixture
    def rig(self, seaweedfs):
        return BucketRig(seaweedfs)
