"""An HTTP proxy on loopback before a test's own server. It adds TLS and a login, or delays."""

import asyncio
import contextlib
import ssl

import aiohttp
from aiohttp import web
from yarl import URL


class Held:
    """One request that is late. It goes on at `release`, even if its sender is gone by then."""

    def __init__(self, is_wanted):
        self.is_wanted = is_wanted
        self.arrived, self._released, self._answered = (asyncio.Event() for _ in range(3))

    async def release(self):
        self._released.set()
        await self._answered.wait()


class Front:
    def __init__(self, server, certificates=None, authorization=None, prefix=""):
        self._server, self._authorization, self._prefix = server, authorization, prefix
        self._tls = certificates and ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        if self._tls:
            self._tls.load_cert_chain(certificates.certificate, certificates.key)
        self.requests = []
        self.answer = lambda request, body: None
        """If it returns a response, the server is not asked."""
        self.redirect = lambda path: path
        self._holds = []

    def hold(self, is_wanted):
        """Delay the next request for which `is_wanted(path, body)` is true."""
        self._holds.append(Held(is_wanted))
        return self._holds[-1]

    async def __aenter__(self):
        self._session = aiohttp.ClientSession()
        application = web.Application(client_max_size=2**26)
        application.router.add_route("*", "/{path:.*}", self._serve)
        self._runner = web.AppRunner(application, shutdown_timeout=0.1, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=self._tls).start()
        scheme, port = "https" if self._tls else "http", self._runner.addresses[0][1]
        self.url = f"{scheme}://127.0.0.1:{port}{self._prefix}"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()
        await self._session.close()

    async def _serve(self, request):
        body, path = await request.read(), request.raw_path.removeprefix(self._prefix)
        self.requests.append((request.method, path.partition("?")[0]))
        if request.headers.get("Authorization") != self._authorization:
            return web.Response(status=401, text="Unauthorized")
        if (response := self.answer(request, body)) is not None:
            return response
        with contextlib.ExitStack() as stack:
            for held in self._holds:
                if not held.arrived.is_set() and held.is_wanted(path, body):
                    held.arrived.set()
                    stack.callback(held._answered.set)
                    await held._released.wait()
                    break
            url = URL(self._server.url + self.redirect(path), encoded=True)
            headers = {"Content-Type": request.content_type} if body else {}
            async with self._session.request(
                request.method, url, data=body or None, headers=headers
            ) as reply:
                return web.Response(status=reply.status, body=await reply.read())
