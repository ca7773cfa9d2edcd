import contextlib

import pytest


@pytest.fixture
async def started():
    """`await started(HandlerClass, **options)` checks and starts a handler, as the daemon does."""
    async with contextlib.AsyncExitStack() as stack:

        async def start(kind, *, check=True, **options):
            handler = kind(kind.Options(**options))
            if check:
                await handler.check()
            await handler.start()
            stack.push_async_callback(handler.stop)
            return handler

        yield start
