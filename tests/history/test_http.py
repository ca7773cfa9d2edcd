"""Tokens, ownership, bad input, and the routes that do not depend on the model."""

import json
import time

import jwt
import pytest

from tests.history.rig import SERVICE, token

FAVOURITES = {"hid": 10001, "name": "favourites", "pidfield": "pid"}


def nested(depth):
    return {"a": nested(depth - 1)} if depth > 1 else {}


def post(**record):
    return {"id": 1, "record": {"pid": 1} | record}


async def test_bad_bodies_are_refused_with_their_cause_and_store_nothing(rig):
    api = await rig.define(entity=True, transform={"size": "length(name || '')"}, sortfield="at")
    for body, status, cause in [
        (b'{"id": 1, "record": {', 400, "not valid JSON"),
        (b"", 400, "not valid JSON"),
        (b'{"id": 1, "record": {"pid": "\xff"}}', 400, "UTF-8"),
        (b'{"id": 1, "record": {"pid": NaN}}', 400, "not valid JSON"),
        (b'{"id": 1, "record": {"pid": 1e999}}', 400, "not valid JSON"),
        (b'{"id": 1, "record": {"pid": "\\ud800"}}', 400, "not valid JSON"),
        (b'{"id": 1, "record": {"pid": 1%s}}' % (b"0" * 5000), 400, "not valid JSON"),
        (b"[" * 100_000, 400, "deeper"),
        (b" " * (8 * 2**20 + 1), 413, "body is larger"),
        (5, 400, "expected an object"),
        ({"pid": 1}, 400, "record: this key is required"),
        ({"id": 1, "record": []}, 400, "record"),
        (post() | {"id": ""}, 400, "id identifies"),
        (post() | {"id": {"$gt": ""}}, 400, "id identifies"),
        (post() | {"id": "x" * 256}, 400, "id is longer"),
        (post(pid=None), 400, "pid is missing"),
        (post(pid={"ne": 1}), 400, "pid is an object"),
        (post(pid="é" * 128), 400, "key fields are longer"),
        (post(**{"$gt": 0}), 400, "'$'"),
        (post(**{"a.b": 0}), 400, "'.'"),
        (post(other={"$ref": "a", "$id": 1, "$db": None}), 400, "$db"),
        (post(other={"a\0": 0}), 400, "NUL"),
        (post(other=nested(32)), 400, "deeper"),
        (post(other="x" * 2**20), 413, "record is larger"),
        (post(other=10**34), 400, "digits"),
        (post(at=[1]), 400, "at is sorted"),
        (post(name=5), 400, "transform of size"),
        ([post(), post(pid=None)], 400, "record 1: the key field pid"),
        ([post()] * 1001, 413, "1000 records"),
    ]:
        answer = await api("POST", "1/records", body)
        assert answer.status == status and cause in answer.json["error"], answer.text
    for name in "history_1", "history_1_records":
        assert rig.mongo[name].count_documents({}) == 0

    at_the_limits = post(score=nested(31), other=10**34 - 1, text="x" * 1_000_000)
    await api.ok("POST", "1/records", b"\xef\xbb\xbf" + json.dumps(at_the_limits).encode())
    for patch in [], {"$set": {"score": 1}}, {"$unset": None}, {"pid": None}, {"record": 1}:
        assert (await api("PATCH", "1/records/1", patch)).status == 400
    assert (await api.ok("GET", "1/records/1"))["record"] == at_the_limits["record"]
    assert await api.ok("POST", "1/records", []) == {"items": []}


async def test_bad_queries_are_refused_with_their_cause(rig):
    api = await rig.define(keyfields=["pid", "mpid"])
    for path, status, cause in [
        ("2?pid=1", 404, "unknown hid"),
        ("1?pid=1", 400, "mpid is missing"),
        ("1?pid[$ne]=1&mpid=2", 400, "pid[$ne] is not a key field"),
        ('1?pid={"$ne":1}&mpid=2', 400, "not an operator"),
        ("1?pid=1&pid=2&mpid=2", 400, "more than once"),
        ("1?pid=1&mpid=2&limit=0", 400, "limit"),
        ("1?pid=1&mpid=2&limit=1001", 400, "limit"),
        ("1?pid=1&mpid=2&limit=²", 400, "limit"),
        ("1?pid=1&mpid=2&after=junk", 400, "after"),
        ("1?pid=1&mpid=2&after=é", 400, "after"),
        ("1?pid=1&mpid=2&order=up", 400, "order"),
        ("1/summary?pid=1&mpid=2", 400, "field must be one of score"),
        ("1/nowhere", 404, "Not Found"),
    ]:
        answer = await api("GET", path)
        assert answer.status == status and cause in answer.json["error"], (path, answer.text)


async def test_only_a_true_and_current_token_is_let_in(rig):
    api = await rig.define(FAVOURITES)
    unsigned = jwt.encode({"sub": "1", "exp": time.time() + 60}, None, "none")
    lasting = jwt.encode({"sub": "1"}, rig.settings["client_secret"], "HS256")
    for bearer, cause in [
        (None, "required"),
        (SERVICE + "x", "not valid"),
        ("é", "not valid"),
        (token("1", secret="another-secret-of-thirty-two-bytes"), "not valid"),
        (unsigned, "not valid"),
        (token("1", exp=1), "expired"),
        (lasting, "exp"),
        (token({"$ne": 0}), "sub"),
        (token(""), "sub"),
    ]:
        for method, path in ("GET", "favourites"), ("POST", "favourites/records"), ("GET", "404"):
            answer = await api(method, path, post(), by=bearer, pid=1)
            assert answer.status == 401 and cause in answer.text, answer.text
    assert await api.ids("favourites", by=token(1)) == []


async def test_a_client_reaches_only_its_own(rig):
    api, ann, bob = await rig.define(FAVOURITES, indexes=[["score"]]), token("1"), token("2")
    await api.ok("POST", "10001/records", post(score=5), by=ann)
    for method, path, body, query in [
        ("GET", "", None, {"pid": 1}),
        ("GET", "", None, {"pid": 1, "score": 5}),
        ("GET", "/summary", None, {"pid": 1, "field": "score"}),
        ("GET", "/records/1", None, {"pid": 1}),
        ("PATCH", "/records/1", {"score": 0}, {"pid": 1}),
        ("DELETE", "/records/1", None, {"pid": 1}),
        ("POST", "/records", [post(pid=2), post(pid=1)], {}),
    ]:
        assert (await api(method, f"10001{path}", body, by=bob, **query)).status == 403
    assert (await api("DELETE", "10001/records/1", by=bob)).status == 404
    assert await api.ids(10001, by=bob) == await api.ids(10001, by=bob, score=5) == []
    assert await api.ids(10001, by=token("01")) == []
    assert (await api("PATCH", "10001/records/1", {"pid": 2}, by=ann)).status == 403
    assert await api.values(10001, by=ann) == [("1", {"score": 5})]
    assert (await api("POST", "10001/records", post(), pid=2)).status == 400


@pytest.mark.parametrize(
    ("fields", "read", "write"),
    [
        ({"hid": 9999, "pidfield": "pid"}, 200, 403),
        ({"hid": 10000, "pidfield": "pid"}, 200, 201),
        ({"hid": 19999, "pidfield": "pid", "client_writable": False}, 200, 403),
        ({"hid": 20000, "pidfield": "pid"}, 200, 403),
        ({"hid": 20000, "pidfield": "pid", "client_writable": True}, 200, 201),
        ({"hid": 10000}, 403, 403),
    ],
)
async def test_which_lists_clients_may_use(rig, fields, read, write):
    api, hid = await rig.define(fields), fields["hid"]
    assert (await api("GET", f"{hid}", by=token("1"), pid=1)).status == read
    assert (await api("POST", f"{hid}/records", post(), by=token("1"))).status == write


async def test_summary(rig):
    api = await rig.define(valuefields=["score", "price", "at"], maxlength=3)
    await api.add(0, pid=1, score=1000)
    await api.add(1, pid=1, score=1, price="9.10", at="2026-01-01T00:00:00.5Z")
    await api.add(2, pid=1, score=2.5, price="10.20", at="2026-01-01T00:00:00Z")
    await api.add(3, pid=1, score=10, price=None)
    for pid, field, *expected in [
        (1, "score", 3, 1, 10, 13.5, 4.5),
        (1, "price", 2, "9.10", "10.20", 19.3, 9.65),
        (1, "at", 2, "2026-01-01T00:00:00Z", "2026-01-01T00:00:00.5Z", None, None),
        (2, "score", 0, None, None, 0, None),
    ]:
        summary = await api.ok("GET", "1/summary", pid=pid, field=field)
        assert summary == dict(zip(["count", "min", "max", "sum", "mean"], expected, strict=True))


@pytest.mark.parametrize("entity", [False, True])
async def test_transforms_rename_derive_default_and_unnest_also_on_an_edit(rig, entity):
    transform = {
        "pid": "player.id",
        "score": "sum([score, bonus])",
        "mode": "mode || 'solo'",
        "game": "ref",
    }
    api = await rig.define(
        transform=transform,
        valuefields=["score", "mode"],
        idfield="game",
        whitelist=[{"key": "mode", "values": ["solo", 2]}],
        entity=entity,
    )
    record = {"player": {"id": 1}, "score": 5, "bonus": 1, "ref": "g"}
    assert (await api.ok("POST", "1/records", {"record": record}))["id"] == "g"
    assert await api.values(pid=1) == [("g", {"score": 6, "mode": "solo"})]
    await api.ok("PATCH", "1/records/g", {"bonus": 2, "mode": "2"})
    assert await api.values(pid=1) == [("g", {"score": 7, "mode": "2"})]
    assert (await api("PATCH", "1/records/g", {"ref": "h"})).status == 400

    await api.ok("PATCH", "1/records/g", {"mode": "team"})
    assert await api.ids(pid=1) == []
    await api("PATCH", "1/records/g", {"mode": None})
    assert await api.ids(pid=1) == (["g"] if entity else [])


@pytest.mark.parametrize("type", ["mongosinglemodel", "mongoarraymodel"])
async def test_a_further_index_finds_the_items_that_are_on_their_lists(rig, type):
    api = await rig.define(type=type, maxlength=2, indexes=[["room"], ["pid", "room"]])
    for id, (pid, room) in enumerate([(2, 5), (1, 5), (1, "5"), (1, 6), (3, 5), (3, 5), (4, None)]):
        await api.add(id, pid=pid, room=room)
    for limit in 1, 2, 100:
        assert await api.ids(room=5, limit=limit) == ["5", "4", "2", "0"]
    assert await api.ids(room=5, pid=1) == ["2"]
    assert (await api("POST", "1/records", post(room=[1]) | {"id": 9})).status == 400


async def test_openapi_health_and_metrics_need_no_token(rig):
    api = await rig.define()
    await api.ids(pid=1)
    assert await api.ok("GET", "/healthz", by=None) == {"status": "ok"}
    metrics = (await api("GET", "/metrics", by=None)).text
    assert 'pcdc_history_requests_total{route="read_list",status="200"}' in metrics
    answer = await api("GET", "/openapi.json", by=None)
    assert {path: set(methods) for path, methods in answer.json["paths"].items()} == {
        "/v1/history/{hid}": {"get"},
        "/v1/history/{hid}/query": {"post"},
        "/v1/history/{hid}/summary": {"get"},
        "/v1/owners/{pid}": {"delete"},
        "/v1/history/{hid}/records": {"post"},
        "/v1/history/{hid}/records/{id}": {"get", "patch", "delete"},
    }
    used = {part.partition('"')[0] for part in answer.text.split("#/components/schemas/")[1:]}
    assert used == answer.json["components"]["schemas"].keys()
