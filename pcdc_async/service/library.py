"""The service inside another program."""

import asyncio
import contextlib
import os
import sys
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import Any, NoReturn

from pcdc_async.api.errors import SetupError
from pcdc_async.api.handler import Handler
from pcdc_async.config import Settings
from pcdc_async.delivery.calls import Delivery, HandlerExited
from pcdc_async.delivery.redaction import error_text
from pcdc_async.mysql.session import finish_kills
from pcdc_async.runtime.settings_files import load_settings, settings_from
from pcdc_async.runtime.tasks import first_error
from pcdc_async.service.node import Node
from pcdc_async.service.service import Service


@contextlib.asynccontextmanager
async def serve(config: Mapping[str, Any] | str | os.PathLike[str]) -> AsyncIterator[None]:
    """Run the captures of a config in the caller's loop, for as long as the block lasts.

    `config` is the path of a TOML file, or a mapping with the same keys. Entry raises SetupError if
    they cannot start. On leaving, the batches in hand may finish for up to `drain_timeout`. If the
    service fails, the block is cancelled and that error is raised.
    """
    settings = _settings(config)
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(finish_kills)
        # An object that the caller has made may serve many captures, and is started only once.
        for capture in {id(c.handler): c for c in settings.capture}.values():
            if isinstance(capture.handler, Handler):
                delivery = Delivery(capture.handler, capture)
                try:
                    await delivery.check()
                    await stack.enter_async_context(delivery.started())
                except Exception as error:
                    _raise_on_entry(error)
        service = Service(Node(settings))
        stack.callback(service.node.close)
        body_error = None
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(service.run())
                await service.ready.wait()
                try:
                    yield
                except BaseException as error:  # raised after the drain, even a cancellation
                    body_error = error
                service.stop()
        except BaseExceptionGroup as errors:
            failure = first_error(errors)
            if isinstance(failure, Exception) and not service.ready.is_set():
                _raise_on_entry(failure)
            raise failure from None
        if body_error is not None:
            raise body_error


def _raise_on_entry(error: Exception) -> NoReturn:
    if isinstance(error, SetupError | HandlerExited):
        raise error from None
    raise SetupError(error_text(error)) from error


def _settings(config: Mapping[str, Any] | str | os.PathLike[str]) -> Settings:
    if isinstance(config, Mapping):
        return settings_from(Settings, _plain(config), "the config")
    if (folder := str(Path(config).absolute().parent)) not in sys.path:
        sys.path.append(folder)  # for "module:attribute"
    return load_settings(Settings, Path(config))


def _plain(value: Any, depth: int = 3) -> Any:
    """Dicts and lists in place of other mappings and of tuples, down to the keys of a capture."""
    if isinstance(value, Mapping) and depth:
        return {key: _plain(item, depth - 1) for key, item in value.items()}
    if isinstance(value, list | tuple) and depth:
        return [_plain(item, depth - 1) for item in value]
    return value
