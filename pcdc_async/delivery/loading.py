"""Finding the handler that a capture names, and giving it its options."""

import inspect
from collections.abc import Awaitable, Callable, Iterable
from functools import cache, partial
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

from pydantic import ValidationError

from pcdc_async.api.batch import Batch
from pcdc_async.api.errors import SetupError
from pcdc_async.api.handler import Handler
from pcdc_async.config import CaptureSettings
from pcdc_async.delivery.calls import Delivery, about
from pcdc_async.delivery.redaction import error_text
from pcdc_async.delivery.verifiable import Verifiable
from pcdc_async.runtime.settings_files import explain

GROUP = "pcdc_async.handlers"


class _Function(Handler):
    def __init__(self, function: Callable[[Batch], Awaitable[object]]) -> None:
        super().__init__()
        self._function = function

    async def handle(self, batch: Batch) -> None:
        await self._function(batch)


def load_deliveries(captures: Iterable[CaptureSettings]) -> dict[str, Delivery]:
    """By capture. Their settings have the handlers' default batch sizes."""
    deliveries = {}
    for settings in captures:
        with about(settings.name):
            handler = load_handler(settings)
            if settings.verify_every and not isinstance(handler, Verifiable):
                raise SetupError(
                    f'verify_every needs a handler that can be verified, as "mysql" can, and '
                    f"{settings.handler_name!r} cannot: remove the key"
                )
        sized = settings.with_default_batch_size(handler.default_batch_size)
        deliveries[settings.name] = Delivery(handler, sized, handler is not settings.handler)
    return deliveries


def load_handler(settings: CaptureSettings) -> Handler:
    name, options = settings.handler_name, settings.named_options
    found = find_handler(name) if isinstance(settings.handler, str) else settings.handler
    if isinstance(found, Handler) and found is settings.handler:
        if options:
            raise SetupError(f"handler {name!r} is made already, and so takes no options")
        return found
    if inspect.isclass(found) and issubclass(found, Handler):
        # Nobody can make a folder in advance for a table that is yet to come.
        if found.Options and "make_directories" in found.Options.model_fields:
            given, filled = (
                Path(str(o.get("path", ""))).parent for o in (settings.options, options)
            )
            options = {"make_directories": given != filled} | options
        return _instantiate(found, name, options)
    if not inspect.iscoroutinefunction(found):
        raise SetupError(
            f"handler {name!r} must be an `async def` function, or a subclass of pcdc_async.Handler"
        )
    try:
        inspect.signature(found).bind("batch", **options)
    except TypeError as error:
        raise SetupError(f"handler {name!r} cannot take a batch and its options: {error}") from None
    return _Function(partial(found, **options))


@cache
def find_handler(name: str) -> object:
    """Listing the installed packages takes milliseconds, and a pattern asks for each table."""
    if ":" in name:
        entry = EntryPoint(name, name, GROUP) if EntryPoint.pattern.match(name) else None
    else:
        entry = next(iter(entry_points(group=GROUP, name=name)), None)
    if not entry:
        installed = ", ".join(sorted(entry_points(group=GROUP).names))
        raise SetupError(
            f'there is no handler {name!r}. Installed: {installed}. Or write "module:attribute"'
        )
    try:
        return entry.load()
    except SetupError:
        raise
    except Exception as error:
        raise SetupError(
            f"cannot load handler {name!r}: {error_text(error)}. "
            "Its module must be installed, or lie beside the config file"
        ) from None


def _instantiate(kind: type[Handler], name: str, options: dict[str, object]) -> Handler:
    for method in "check", "start", "handle", "on_error", "stop":
        if inspect.isabstract(kind) or not inspect.iscoroutinefunction(getattr(kind, method)):
            missing = min(kind.__abstractmethods__, default=method)
            raise SetupError(f"handler {name!r} must define `{missing}` with `async def`")
    if not kind.Options:
        if options:
            raise SetupError(f"handler {name!r} takes no options, but is given {min(options)}")
        return kind()
    extra = kind.Options.model_config.get("extra", "forbid")
    try:
        return kind(kind.Options.model_validate(options, extra=extra))
    except ValidationError as error:
        known = ", ".join(kind.Options.model_fields)
        raise SetupError(
            f"options of handler {name!r}: {explain(error)}. It takes: {known}"
        ) from None
