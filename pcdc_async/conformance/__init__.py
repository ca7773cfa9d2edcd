"""The tests that each destination must pass. docs/destinations.md says how to run them on yours."""

import pytest

pytest.register_assert_rewrite(f"{__name__}.batches", f"{__name__}.daemons")

from pcdc_async.conformance.batches import BatchSuite  # noqa: E402
from pcdc_async.conformance.daemons import DaemonSuite  # noqa: E402
from pcdc_async.conformance.rig import Rig  # noqa: E402

__all__ = ["BatchSuite", "DaemonSuite", "Rig"]
