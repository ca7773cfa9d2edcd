import asyncio
import inspect
import time


async def eventually(condition, timeout=60, explain=None):
    """Wait until `condition()` is true, and return its value. It may be a coroutine function."""
    deadline = time.monotonic() + timeout
    while True:
        value = condition()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        if time.monotonic() > deadline:
            raise AssertionError(f"not within {timeout} s\n{explain() if explain else ''}")
        await asyncio.sleep(0.02)
