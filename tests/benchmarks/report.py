"""What a run prints: readings as they come, and all the targets once more at the end."""

import os
import platform
import re
import statistics
from pathlib import Path

_verdicts = []


def heading(text):
    print(f"\n{text}", flush=True)


def line(text):
    print(f"  {text}", flush=True)


def reading(label, text):
    line(f"{label:<44} {text}")


def target(label, found, wanted, is_met):
    _verdicts.append(f"{'met' if is_met else 'MISSED':<7}{label}: {found} (target: {wanted})")
    line(_verdicts[-1])


def spread(values, form=".1f"):
    """The median, then the lowest and the highest."""
    median = f"{statistics.median(values):{form}}"
    return f"{median} ({min(values):{form}} to {max(values):{form}})" if values[1:] else median


def conditions(rig):
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    print(
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, "
        f"{memory:.0f} GiB, Python {platform.python_version()}, "
        f"MySQL {rig.sql.one('SELECT VERSION()')}",
        *rig.options.mysqld,
    )
    if overrides := [name for name in os.environ if name.startswith("PCDC_")]:
        print("Not at the defaults:", *overrides)


def summary():
    if _verdicts:
        heading("targets")
    for verdict in _verdicts:
        line(verdict)
