"""Schemathesis makes requests from the OpenAPI document, and checks the answers against it."""

import asyncio
import json
import subprocess

import pytest

from tests.history.rig import MATCHES, SERVICE, match
from tests.support.daemon import BIN

CHECKS = (
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_schema_conformance",
    "ignored_auth",
)


def for_this_list(document):
    """Name the list's own fields, so that most requests get past the first check."""

    def fields(**properties):
        return {"type": "object", "properties": properties, "required": list(properties)}

    one = {"enum": ["1"]}
    for operation in (o for path in document["paths"].values() for o in path.values()):
        for parameter in operation["parameters"]:
            parameter["schema"] = {
                "hid": one,
                "id": {"enum": ["m", "0", "null"]},
                "key": fields(pid=one) | {"additionalProperties": False},
                "fields": fields(pid=one) | {"additionalProperties": False},
                "field": {"enum": ["goals", "mode"]},
                "group_by": {"enum": ["goals", "mode", "fav"]},
            }.get(parameter["name"], parameter["schema"])
    players = {"type": "array", "maxItems": 1, "items": fields(pid=one, goals={})}
    record = fields(players=players, mode={}, played={"type": ["string", "number"]})
    document["components"]["schemas"]["NewRecord"]["properties"]["record"] = record
    query = document["paths"]["/v1/history/{hid}/query"]["post"]["requestBody"]["content"]
    keys = query["application/json"]["schema"]["properties"]["keys"]
    keys["items"] = fields(pid={"type": ["string", "number"]}) | {"additionalProperties": False}
    return document


@pytest.mark.slow
@pytest.mark.parametrize("adapt", [dict, for_this_list])
async def test_generated_requests_get_documented_answers(rig, adapt):
    api = await rig.define(MATCHES, client_fields=["fav"])
    await api.add("m", **match(1, 2))
    document = json.dumps(adapt(await api.ok("GET", "/openapi.json")))
    (rig.directory / "openapi.json").write_text(document)
    (rig.directory / "schemathesis.toml").write_text('[parameters]\n"path.hid" = "1"\n')
    command = [BIN / "schemathesis", "run", "openapi.json", f"--url={api.url}", "--seed=1"]
    command += [f"--header=Authorization: Bearer {SERVICE}", f"--checks={','.join(CHECKS)}"]
    command += ["--max-examples=40", "--phases=coverage,fuzzing", "--generation-database=none"]
    done = await asyncio.to_thread(
        subprocess.run, command, cwd=rig.directory, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"Tested: {document.count('operationId')}" in done.stdout
