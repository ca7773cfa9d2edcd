"""Service tokens with less power, and the claims of a client's token."""

import time

import pytest

from pcdc_async import SetupError
from pcdc_async.toolkit import load_settings
from pcdc_plugins.history.settings import Settings
from tests.history.rig import token

CALLS = [
    ("GET", "{}?pid=1", None),
    ("POST", "{}/query", {"keys": [{"pid": 1}]}),
    ("POST", "{}/records", {"id": 1, "record": {"pid": 1}}),
    ("PATCH", "{}/records/1?pid=1", {"score": 1}),
    ("DELETE", "{}/records/1?pid=1", None),
    ("DELETE", "/v1/owners/1", None),
]


async def test_a_token_may_be_read_only_or_for_named_lists(rig):
    (rig.directory / "token").write_text("from-a-file\n")
    rig.configure(
        tokens={
            "reader": {"token": "r", "read_only": True},
            "game": {"token_file": str(rig.directory / "token"), "lists": ["wins"]},
            "both": {"token": "b", "read_only": True, "lists": [2]},
        }
    )
    await rig.define(name="wins", pidfield="pid")
    api = await rig.define(hid=2, pidfield="pid")
    for bearer, hid, allowed in [
        ("r", 1, 2),
        ("from-a-file", 1, 5),
        ("from-a-file", 2, 0),
        ("b", 2, 2),
        ("b", "wins", 0),
        (token(1), 1, 2),
    ]:
        answers = [await api(m, path.format(hid), body, by=bearer) for m, path, body in CALLS]
        assert all(answer.status < 300 for answer in answers[:allowed])
        assert {answer.status for answer in answers[allowed:]} == {403}


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"read_only": True}, "set token or token_file"),
        ({"token": "the-service-token", "read_only": True}, "same text"),
        ({"token": "t", "readonly": True}, "unknown key"),
    ],
)
async def test_a_wrong_token_entry_is_refused(rig, entry, cause):
    rig.configure(tokens={"reader": entry})
    with pytest.raises(SetupError, match=cause):
        load_settings(Settings, rig.config)


@pytest.mark.parametrize("audience", ["", "game"])
async def test_audience_leeway_and_the_reason_for_a_401(rig, audience):
    rig.configure(client_audience=audience)
    api, right = await rig.define(pidfield="pid"), {"aud": ["shop", "game"]} if audience else {}
    assert await api.ids(by=token(1, nbf=int(time.time()) + 30, **right)) == []
    for bearer, cause in [
        (token(1, aud="shop"), "client_audience"),
        (token(1, nbf=int(time.time()) + 600, **right), "nbf"),
        (token(1, exp=int(time.time()) - 1, **right), "expired"),
        (token("\ud800", **right), "Unicode"),
        (token(1, secret="another-secret-of-thirty-two-bytes", **right), "signature"),
        *([(token(1), "aud")] if audience else []),
    ]:
        answer = await api("GET", "1", by=bearer)
        assert answer.status == 401 and cause in answer.text, answer.text
