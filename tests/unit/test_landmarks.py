from datetime import datetime, timedelta

import pytest

from pcdc_async.recovery.landmarks import Landmark, find_loss


def stamp(second):
    return datetime(2025, 1, 1) + timedelta(seconds=second)


LANDMARKS = [Landmark((id,), stamp(id), 100 * id) for id in (1, 2, 3, 4)]


@pytest.mark.parametrize(
    ("stamps", "checked", "next_id", "loss"),
    [
        ({1: 1, 2: 2, 3: 3, 4: 4}, 4, 5, None),
        ({1: 9, 2: 9, 3: 9, 4: 9}, 4, 5, None),  # all were updated since
        ({3: 3, 4: 4}, 4, 5, None),  # a job has removed the old ones
        ({1: 1, 2: 2, 3: 3}, 4, 5, (300, False)),
        ({1: 1, 2: 2, 3: 3}, 4, 4, (300, True)),
        ({1: 1, 2: 0, 3: 3, 4: 4}, 4, None, (100, True)),
        ({1: 1, 4: 4}, 2, 5, (100, False)),  # the last was delivered after the restore
        ({}, 4, 1, (0, True)),
    ],
)
def test_which_landmarks_show_a_loss(stamps, checked, next_id, loss):
    now = {(id,): stamp(second) for id, second in stamps.items()}
    found = find_loss(LANDMARKS, checked, now, next_id)
    assert (found and (found.after_version, found.is_certain)) == loss
