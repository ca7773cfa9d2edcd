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


@pytest.mark.slow
@pytest.mark.parametrize("shape", [{"each": "", "type": "mongoarraymodel"}, {"entity": True}])
async def test_generated_requests_get_documented_answers(rig, shape):
    api = await rig.define(MATCHES, client_fields=["fav"], **shape)
    await api.add("m", **match(1, 2, pid=1))
    # With names that exist, most requests get past the first check.
    (rig.directory / "schemathesis.toml").write_text(
        '[parameters]\n"path.hid" = "1"\n"path.id" = "m"\n"query.pid" = "1"\n'
    )
    command = [BIN / "schemathesis", "run", f"{api.url}/openapi.json", "--seed=1"]
    command += [f"--header=Authorization: Bearer {SERVICE}", f"--checks={','.join(CHECKS)}"]
    command += ["--max-examples=30", "--phases=coverage,fuzzing", "--generation-database=none"]
    done = await asyncio.to_thread(
        subprocess.run, command, cwd=rig.directory, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    document = await api.ok("GET", "/openapi.json")
    assert f"Tested: {json.dumps(document).count('operationId')}" in done.stdout
