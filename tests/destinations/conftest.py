import pytest


class OnOurServer:
    """For a DaemonSuite, which then starts no MySQL of its own."""

    @pytest.fixture
    def source_server(self, servers):
        return servers()
