"""On PYTHONPATH, this makes a process behave as if the `fast` extra were not installed."""

import sys

sys.modules["asyncmy"] = None
