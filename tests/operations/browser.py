"""Headless Chromium, which can reach nothing but loopback."""

import asyncio
import os
import shutil
import tempfile

import pytest

_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--enable-logging=stderr",
    "--virtual-time-budget=1500",
)


async def render(url, *flags):
    """The page's markup once its script has run, and the lines of its console."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is absent: install chromium")
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        process = await asyncio.create_subprocess_exec(
            *(chromium, *_FLAGS, *as_root, f"--user-data-dir={profile}", "--dump-dom", *flags, url),
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
        )
        try:
            markup, log = await asyncio.wait_for(process.communicate(), 120)
        finally:
            if process.returncode is None:
                process.kill()
    assert process.returncode == 0, log
    return markup.decode(), [line for line in log.decode().splitlines() if ":CONSOLE" in line]
