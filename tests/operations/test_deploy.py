"""The files in deploy/, and the grants in the manual, do what they say."""

import re
import shutil
import subprocess

import pytest

from pcdc_async.config import CaptureSettings, HttpSettings, Settings, SourceSettings
from pcdc_async.runtime.settings_files import load_settings
from tests.operations.listener import ROOT, status

EXAMPLE = ROOT / "deploy/pcdc.toml"
ALERTS = ROOT / "deploy/alerts.yml"


def promtool(*arguments, input=None):
    if not (program := shutil.which("promtool")):
        pytest.skip("promtool is absent: install prometheus")
    done = subprocess.run([program, *arguments], input=input, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_alert_rules_are_valid_and_fire_when_they_should():
    promtool("check", "rules", "--lint-fatal", ALERTS)
    promtool("test", "rules", ROOT / "tests/operations/alerts_test.yml")


async def test_the_metrics_are_valid_and_are_those_of_the_alerts_and_the_manual(pcdc, http):
    pcdc.configure(top=http.top)
    await pcdc.start()
    await http.readiness(200)
    _, text = await http.get("/metrics")
    promtool("check", "metrics", input=text)
    served = set(re.findall(r"# TYPE (pcdc_\w+)", text))
    assert set(re.findall(r"pcdc_\w+", ALERTS.read_text())) <= served
    assert set(re.findall(r"`(pcdc_\w+)`", (ROOT / "docs/operations.md").read_text())) == served


def test_the_example_config_has_every_key_and_shows_true_defaults(tmp_path):
    text = EXAMPLE.read_text()
    models = Settings, SourceSettings, HttpSettings, CaptureSettings
    keys = {key for model in models for key in model.model_fields} | {"url"}
    assert set(re.findall(r"(?m)^(?:# )?\[*(\w+)(?: = |\])", text)) == keys

    spelled_out = tmp_path / "pcdc.toml"
    spelled_out.write_text(re.sub(r"(?m)^# (\w+ = )(?!.*# example)", r"\1", text))
    as_shipped = load_settings(Settings, EXAMPLE)
    assert load_settings(Settings, spelled_out).model_dump() == as_shipped.model_dump()


async def test_the_least_privileges_in_the_manual_are_enough(pcdc, db):
    section = (ROOT / "docs/operations.md").read_text().split("## What are the least")[1]
    grants = re.search(r"```sql\n(.*?)```", section, re.DOTALL)[1]
    user, state = f"least_{db.name}", f"{db.name}_state"
    for example, ours in ("cdc", user), ("pcdc", state), ("shop", db.name):
        grants = re.sub(rf"\b{example}\b", ours, grants)
    pcdc.configure(hard_deletes=True, mysql={"state_database": state})
    await pcdc.run("init")
    db(grants)

    login = {"user": user, "password": "...", "state_database": state}
    pcdc.configure(hard_deletes=True, mysql=login)
    await pcdc.start()
    db("INSERT INTO orders () VALUES (), (); DELETE FROM orders WHERE id = 1")
    await pcdc.until(lambda: {c["op"] for c in pcdc.changes()} == {"upsert", "delete"})
    await pcdc.run("replay", "orders")
    await pcdc.until(lambda: pcdc.ids().count(2) == 2)
    found = await status(pcdc)
    assert (found["state"], found["guarantee"]) == ("ok", "locks")
