"""The HTTP server process: error responses, health, metrics, and graceful shutdown."""

import asyncio
import contextlib
import gc
import re
import signal
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import msgspec
import prometheus_client
import structlog
from aiohttp import web

from pcdc_async import SetupError
from pcdc_async.toolkit import notify, watchdog_interval
from pcdc_plugins.history import metrics
from pcdc_plugins.history.definitions.values import MAX_DEPTH
from pcdc_plugins.history.errors import DATABASE_FAILURES, Refused, Unavailable
from pcdc_plugins.history.http import openapi
from pcdc_plugins.history.http.auth import caller_of
from pcdc_plugins.history.http.call import Call, reply
from pcdc_plugins.history.http.port import Port
from pcdc_plugins.history.http.routes import ROUTES, Route
from pcdc_plugins.history.ingest.recorder import Recorder
from pcdc_plugins.history.live.live_list import LiveList
from pcdc_plugins.history.live.store import Store
from pcdc_plugins.history.settings import Settings
from pcdc_plugins.history.supervisor import log_unexpected

MAX_BODY_BYTES = 8 * 2**20
FAILURE_SHOWN_FOR = 30.0

log = structlog.get_logger()


class Service:
    def __init__(self, store: Store, role: str | None = None) -> None:
        self.store = store
        self.draining = False
        self.in_flight = 0
        self._recorders: dict[int, Recorder] = {}
        self._failures: dict[tuple[str, str], tuple[float, str]] = {}
        """Maps a list and a role to the time and cause of its last 503, until a request works."""
        routes = [route for route in ROUTES if role in (None, route.role)]
        self._openapi = openapi.document(routes)
        self.app = web.Application(middlewares=[self._middleware], client_max_size=MAX_BODY_BYTES)
        for route in routes:
            # By default, aiohttp does not match an id that contains braces.
            path = re.sub(r"\{(id|pid)\}", r"{\1:[^/]+}", route.path)
            answer = partial(self._answer, route)
            self.app.router.add_route(route.method, path, answer, name=route.answer.__name__)
        self.app.router.add_get("/healthz", self._health)
        self.app.router.add_get("/metrics", self._metrics)
        self.app.router.add_get("/openapi.json", self._openapi_document)

    async def _answer(self, route: Route, request: web.Request) -> web.Response:
        settings = self.store.settings
        caller = caller_of(request.headers.get("Authorization", ""), settings)
        if caller.read_only and route.role != "broker":
            raise Refused("this token is read-only", 403)
        if request.raw_path.encode(errors="replace").decode() != request.raw_path:
            raise Refused("the URL is not valid UTF-8")
        body = await _body(request) if route.body else None
        subject = request.match_info.get("hid", ""), route.role
        try:
            async with asyncio.timeout(settings.timeout * route.timeouts):
                response = await route.answer(
                    Call(request, caller, body, self.store, self._recorder_for)
                )
        except DATABASE_FAILURES as error:
            if self.store.named(subject[0]):
                self._failures[subject] = time.monotonic(), _cause(error)
            raise
        self._failures.pop(subject, None)
        return response

    def _recorder_for(self, live: LiveList) -> Recorder:
        hid, store = live.entry.definition.hid, self.store
        if hid not in self._recorders or self._recorders[hid].live is not live:
            self._recorders[hid] = Recorder(live, store.settings.timeout, store.supervisor)
        return self._recorders[hid]

    @web.middleware
    async def _middleware(
        self, request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        start = time.perf_counter()
        self.in_flight += 1
        try:
            response = await handler(request)
        except Exception as error:
            response = _error_response(error)
        finally:
            self.in_flight -= 1
        if self.draining:
            response.force_close()
        if route := request.match_info.route.name:
            metrics.REQUESTS.labels(route, response.status).inc()
            metrics.LATENCY.labels(route).observe(time.perf_counter() - start)
        return response

    async def _health(self, request: web.Request) -> web.Response:
        """Fail only if the process is stopping, or if it can serve no list at all."""
        if self.draining:
            return reply({"status": "draining"}, 503)
        if not self.store.outage:
            for (hid, _), (at, cause) in self._failures.items():
                if at > time.monotonic() - FAILURE_SHOWN_FOR:
                    return reply({"status": "degraded", "error": f"list {hid}: {cause}"})
            return reply({"status": "ok"})
        definitions = [live.definition for live in self.store.lists.values()]
        if any(definition.cluster or definition.mongoCluster for definition in definitions):
            return reply({"status": "degraded", "error": self.store.outage})
        return reply({"status": "unavailable", "error": self.store.outage}, 503)

    async def _metrics(self, request: web.Request) -> web.Response:
        headers = {"Content-Type": prometheus_client.CONTENT_TYPE_LATEST}
        return web.Response(body=prometheus_client.generate_latest(), headers=headers)

    async def _openapi_document(self, request: web.Request) -> web.Response:
        return reply(self._openapi)


async def _body(request: web.Request) -> Any:
    too_large = Refused(f"the body is larger than the limit of {MAX_BODY_BYTES} bytes", 413)
    if (request.content_length or 0) > MAX_BODY_BYTES:
        raise too_large
    try:
        return msgspec.json.decode((await request.read()).decode("utf-8-sig"))
    except web.HTTPRequestEntityTooLarge:
        raise too_large from None
    except RecursionError:
        raise Refused(f"the body is nested deeper than the limit of {MAX_DEPTH} levels") from None
    except UnicodeDecodeError:
        raise Refused("the body is not valid JSON: it must be UTF-8") from None
    except msgspec.DecodeError as error:
        raise Refused(f"the body is not valid JSON: {error}") from None
    except (web.RequestPayloadError, ConnectionError):
        raise Refused("the body is cut short, or wrongly encoded") from None


def _error_response(error: Exception) -> web.Response:
    match error:
        case Refused():
            response = reply({"error": str(error)}, error.status)
            if error.status == 401:
                response.headers["WWW-Authenticate"] = "Bearer"
        case web.HTTPException():
            response = reply({"error": error.reason}, error.status)
            if "Allow" in error.headers:
                response.headers["Allow"] = error.headers["Allow"]
        case Unavailable() | SetupError() | TimeoutError():
            response = reply({"error": _cause(error)}, 503)
            response.headers["Retry-After"] = "1"
        case _:
            log_unexpected("a request failed", error)
            response = reply({"error": "internal error"}, 500)
    return response


def _cause(error: Exception) -> str:
    return str(error) or "the database did not answer in time"


async def serve(settings: Settings, role: str | None) -> None:
    if not (settings.service_token or settings.client_secret or settings.tokens):
        raise SetupError("nobody could call: set service_token or client_secret in the config")
    stop = asyncio.Event()
    for number in signal.SIGTERM, signal.SIGINT:
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with Store(settings) as store:
        service = Service(store, role)
        port = await Port.open(service.app, settings.listen)
        # Requests create many short-lived objects and no cycles. So we collect garbage less often,
        # and exclude the objects that exist at start-up.
        gc.freeze()
        gc.set_threshold(50_000)
        log.info("ready", listen=port.address, role=role or "both", lists=len(store.lists))
        notify("READY=1")
        while not stop.is_set():
            notify("WATCHDOG=1")
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), watchdog_interval())

        # We fail the health check but keep answering, so that the load balancer notices and
        # keep-alive connections are told to close. Then we finish the requests that we have
        # accepted.
        log.info("draining")
        notify("STOPPING=1")
        service.draining = True
        await asyncio.sleep(settings.drain)
        await port.drain(busy=lambda: service.in_flight > 0)
        await port.close()
    log.info("stopped")
