"""Logins, TLS, and what each failure of the server means."""

import base64
from urllib.parse import quote

import pytest
from aiohttp import web

from pcdc_async import Column, Rejected, SetupError, Unavailable
from pcdc_async.conformance.batches import ID, batch, scope, started, values
from tests.search.front import Front
from tests.support.certificates import plain_certificates, verify_strictly

pytestmark = pytest.mark.slow

PASSWORD = "p@ss/wörd: #1"
BASIC = "Basic " + base64.b64encode(f"cdc:{PASSWORD}".encode()).decode()
ONE = batch(1, [{"id": 1, "v": 1}])


@pytest.mark.parametrize("way", ["url", "password_file", "api_key", "api_key_file"])
async def test_a_login_over_tls(rig, tmp_path, monkeypatch, way):
    verify_strictly(monkeypatch)
    certificates, file = plain_certificates(tmp_path), tmp_path / "secret"
    rig.handler = "elasticsearch"
    header, right = ("ApiKey a2V5Og==", "a2V5Og==") if "api_key" in way else (BASIC, PASSWORD)
    async with Front(rig.server, certificates, header, prefix="/search") as front:

        def options(secret):
            file.write_text(f"{secret}\n")
            login = {"url": f"cdc:{quote(secret, safe='')}@", "password_file": "cdc@"}.get(way, "")
            given = {way: secret if way == "api_key" else file, "tls_ca": certificates.ca}
            return rig.options() | given | {"url": front.url.replace("//", f"//{login}")}

        with pytest.raises(SetupError, match="refuses the login") as refused:
            async with started(rig, options=options("mistaken")):
                pass
        assert "mistaken" not in str(refused.value)
        async with started(rig, options=options(right)) as handler:
            await handler.handle(ONE)
    assert values(rig) == {1: 1}


async def test_a_certificate_that_is_not_trusted_gets_no_request(rig, tmp_path):
    async with Front(rig.server, plain_certificates(tmp_path)) as front:
        with pytest.raises(SetupError, match=r"not trusted.*tls_ca"):
            async with started(rig, options={"url": front.url}):
                pass
        assert not front.requests


@pytest.mark.parametrize(
    ("status", "kind", "message"),
    [
        (429, Unavailable, "429"),
        (502, Unavailable, "502"),
        (403, SetupError, r"zzz_pcdc_\*"),
        (302, SetupError, "redirects"),
        (404, SetupError, "check url"),
        (200, SetupError, "does not answer as OpenSearch"),
    ],
)
async def test_the_reply_of_a_proxy(rig, status, kind, message):
    async with (
        Front(rig.server) as front,
        started(rig, options=rig.options() | {"url": front.url}) as handler,
    ):
        front.answer = lambda *_: web.Response(status=status, text="<html>")
        with pytest.raises(kind, match=message):
            await handler.handle(ONE)


async def test_a_silent_server_is_unavailable(rig):
    async with Front(rig.server) as front:
        front.hold(lambda *_: True)  # that of `check`
        front.hold(lambda *_: True)
        async with started(rig, options={"url": front.url, "timeout": 0.2}) as handler:
            with pytest.raises(Unavailable, match=r"within 0\.2 s"):
                await handler.handle(ONE)


@pytest.mark.parametrize("block", ["read_only_allow_delete", "write"])
async def test_a_full_disk_or_another_block_is_unavailable(rig, block):
    async with started(rig) as handler:
        await handler.handle(ONE)
        rig.server("PUT", f"/{rig.index}/_settings", {f"index.blocks.{block}": True})
        for change in batch(2, [{"id": 2, "v": 2}]), batch(2, deleted=[{"id": 1}]):
            with pytest.raises(Unavailable, match="cluster_block_exception"):
                await handler.handle(change)


async def test_a_full_disk_blocks_our_hidden_index_too(rig):
    path, block = "/zzz_pcdc_state/_settings", "index.blocks.read_only_allow_delete"
    async with started(rig) as handler:
        await handler.handle(ONE)
        rig.server("PUT", path, {block: True})
        try:
            for change in batch(2, [{"id": 2, "v": 2}]), batch(2, deleted=[{"id": 1}]):
                with pytest.raises(Unavailable, match="disk usage"):
                    await handler.handle(change)
        finally:
            rig.server("PUT", path, {block: None})
    assert values(rig) == {1: 1}


async def test_a_closed_index_is_unavailable(rig):
    async with started(rig) as handler:
        await handler.handle(ONE)
        rig.server("POST", f"/{rig.index}/_close")
        with pytest.raises(Unavailable, match="index_closed_exception"):
            await handler.handle(ONE)


async def test_an_item_with_429_outweighs_one_that_is_refused(rig):
    errors = {400: "mapper_parsing_exception", 429: "rejected_execution_exception"}
    items = [{"index": {"status": s, "error": {"type": type}}} for s, type in errors.items()]
    async with (
        Front(rig.server) as front,
        started(rig, options=rig.options() | {"url": front.url}) as handler,
    ):
        front.answer = lambda request, _: (
            web.json_response({"items": items}) if "_write_" in request.path else None
        )
        with pytest.raises(Unavailable, match="429"):
            await handler.handle(batch(1, [{"id": 1, "v": 1}, {"id": 2, "v": 1}]))


async def test_only_a_row_that_is_too_large_by_itself_is_rejected(rig):
    """This server takes 8 MB. It closes the connection without reading a larger request."""
    columns = ID, Column("v", "longblob")
    async with started(rig) as handler:
        rows = [{"id": id, "v": bytes(2**20)} for id in range(9)]
        await handler.handle(batch(1, rows, columns=columns))
        with pytest.raises(Rejected, match="too_large"):
            await handler.handle(batch(2, [{"id": 9, "v": bytes(7 * 2**20)}], columns=columns))
    assert values(rig).keys() == set(range(9))


async def test_a_newer_format_is_refused(rig):
    async with started(rig) as handler:
        await handler.handle(ONE)
        rig.server("PUT", "/zzz_pcdc_state/_mapping", {"_meta": {"format": 2}})
        try:
            with pytest.raises(SetupError, match="upgrade"):
                await handler.handle(batch(2))
        finally:
            rig.server("PUT", "/zzz_pcdc_state/_mapping", {"_meta": {"format": 1}})


async def test_our_hidden_index_is_made_again(rig):
    async with started(rig) as handler:
        await handler.handle(ONE)
        await handler.raise_mark(scope(), "a", 5)
        rig.server("DELETE", "/zzz_pcdc_state_data")
        assert await handler.raise_mark(scope(), "a", 0) == 0
        await handler.handle(batch(2, [{"id": 2, "v": 2}], deleted=[{"id": 1}]))
    assert values(rig) == {2: 2}
    assert rig.server("GET", "/_count")["count"] == 1
