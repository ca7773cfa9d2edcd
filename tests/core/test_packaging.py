"""Installed away from the checkout, with no extra, it does its main job."""

import os
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.writing import fill

ROOT = Path(__file__).parents[2]


def run(*command, cwd):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.slow
@pytest.mark.usefixtures("orders")
def test_from_a_wheel_and_from_git(db, pcdc, tmp_path):
    source = tmp_path / "source"
    shutil.copytree(
        ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__")
    )
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in ["init"], ["add", "."], [*author, "commit", "-m", "Snapshot"]:
        run("git", *command, cwd=source)
    run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", cwd=source)
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    folders = {"pcdc_async": "pcdc_async", "sql": "pcdc_async/sql", "plugins": "pcdc_plugins"}
    assert set(zipfile.ZipFile(wheel).namelist()) >= {
        f"{package}/{file.relative_to(source / folder)}"
        for folder, package in folders.items()
        for file in (source / folder).rglob("*.*")
    }

    fill(db, 3)
    run(sys.executable, "-m", "venv", "--without-pip", "env", cwd=tmp_path)
    pip = [sys.executable, "-m", "pip", "--python", tmp_path / "env/bin/python"]
    for name, origin in ("wheel", wheel), ("git", f"git+file://{source}"):
        run(*pip, "install", "--no-compile", origin, source / "tests/example_plugin", cwd=tmp_path)
        pcdc.configure({"name": name}, {"name": f"{name}_count", "handler": "count"})
        assert run(tmp_path / "env/bin/pcdc-async", "--once", cwd=tmp_path) == "3 rows of orders\n"
        run(*pip, "uninstall", "--yes", "pcdc-async", cwd=tmp_path)
    assert pcdc.ids() == [1, 2, 3, 1, 2, 3]


@pytest.mark.parametrize("ending", [None, signal.SIGINT, signal.SIGKILL])
async def test_the_demo_delivers_and_leaves_nothing_behind(pcdc, tmp_path_factory, ending):
    scratch = tmp_path_factory.mktemp("demo")
    demo = pcdc.spawn("demo", "--seconds", "600" if ending else "1", env={"TMPDIR": str(scratch)})
    await pcdc.until(lambda: "It is in the copy after" in demo.stdout, timeout=120)
    (pid_file,) = scratch.glob("*/data/*.pid")
    command_line = Path(f"/proc/{pid_file.read_text().strip()}/cmdline")
    if ending:
        demo.process.send_signal(ending)
    if ending != signal.SIGKILL:
        assert await demo.exited() == 0
        assert demo.stdout.endswith("3 of 3 copies were shown to equal their sources.\n")
        assert demo.stderr == ""
    if not ending:
        assert "1 row deleted from orders, 3 rows deleted from order_items" in demo.stdout
    await pcdc.until(lambda: not list(scratch.iterdir()))
    await pcdc.until(lambda: not command_line.exists() or not command_line.read_bytes())
