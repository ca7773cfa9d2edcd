from dataclasses import replace

import pytest

from tests.chaos.harness import Plan, run
from tests.support.mysql import FLAVOURS

pytestmark = pytest.mark.slow

COMPARING = Plan(compare=True, writes=12_000, rate=1000)


@pytest.fixture(scope="module")
def server():
    with FLAVOURS["8.4"]() as server:
        yield server


async def test_a_consumer_of_the_highest_versions_ends_equal_to_the_table(server, tmp_path):
    outcome = await run(Plan(), server, tmp_path)

    assert not outcome.never_happened
    assert (outcome.missing, outcome.stale, outcome.surplus) == ([], [], [])


async def test_the_same_run_loses_rows_without_the_commit_barrier(server, tmp_path):
    outcome = await run(Plan(commit_wait="none"), server, tmp_path)

    assert not outcome.never_happened
    assert outcome.missing


async def test_a_mirror_ends_equal_to_the_table(server, tmp_path):
    outcome = await run(Plan(seed=2, handler="mysql", look_ahead=True), server, tmp_path)

    assert not outcome.never_happened
    assert (outcome.missing, outcome.stale, outcome.surplus) == ([], [], [])


@pytest.mark.parametrize("stamp", [True, False], ids=["with a stamp", "with no stamp"])
async def test_comparing_makes_a_write_only_consumer_equal_to_the_table(server, tmp_path, stamp):
    outcome = await run(replace(COMPARING, stamp=stamp), server, tmp_path)

    assert not outcome.never_happened
    assert (outcome.missing, outcome.stale, outcome.surplus) == ([], [], [])


@pytest.mark.parametrize("state", ["server", "sqlite"])
async def test_the_same_comparing_run_with_the_state_elsewhere(server, tmp_path, state):
    outcome = await run(replace(COMPARING, state=state), server, tmp_path)

    assert not outcome.never_happened
    assert (outcome.missing, outcome.stale, outcome.surplus) == ([], [], [])


async def test_the_same_comparing_run_keeps_deleted_rows_without_notes(server, tmp_path):
    outcome = await run(replace(COMPARING, notes=False), server, tmp_path)

    assert not outcome.never_happened
    assert outcome.surplus
