"""Which of a config's captures write the same copy."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from pcdc_async.config import CaptureSettings
from pcdc_async.delivery.calls import about
from pcdc_async.delivery.loading import load_handler
from pcdc_async.delivery.verifiable import Verifiable


class Destinations:
    """The copy may not know of them all yet."""

    def __init__(self, captures: Sequence[CaptureSettings]) -> None:
        self._captures = captures
        self._by_handler: dict[str, dict[Hashable, list[str]]] = {}

    def sharing(self, capture: CaptureSettings, handler: Verifiable) -> list[str]:
        kind = capture.handler_name
        if kind not in self._by_handler:
            self._by_handler[kind] = self._writers(kind)
        names = self._by_handler[kind].get(handler.destination(capture.table), [])
        return [name for name in names if name != capture.name]

    def _writers(self, kind: str) -> dict[Hashable, list[str]]:
        writers = defaultdict(list)
        for capture in self._captures:
            if capture.handler_name == kind:
                with about(capture.name):
                    handler = load_handler(capture)
                if isinstance(handler, Verifiable):
                    writers[handler.destination(capture.table)].append(capture.name)
        return writers
