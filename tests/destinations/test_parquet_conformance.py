import random

import pytest

from pcdc_async import Column, SetupError
from pcdc_async.conformance import BatchSuite, DaemonSuite
from pcdc_async.conformance.batches import ID, batch, started, values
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

    @pytest.mark.parametrize(
        ("wrong", "remedy"),
        [({"secret_key": "not-the-secret"}, "check the keys"), ({"path": "s3://absent"}, "create")],
    )
    async def test_what_a_person_must_fix_ends_the_start(self, rig, wrong, remedy):
        with pytest.raises(SetupError, match=remedy) as caught:
            async with started(rig, options=rig.options() | wrong):
                pass
        assert "secret" not in str(caught.value)

    async def test_a_file_that_is_sent_in_parts(self, rig):
        columns = ID, Column("v", "longblob")
        rows = [{"id": id, "v": random.Random(id).randbytes(2**20)} for id in range(12)]
        async with started(rig) as handler:
            await handler.handle(batch(1, rows, columns=columns))
        assert values(rig) == {row["id"]: row["v"] for row in rows}
