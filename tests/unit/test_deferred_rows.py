"""Taking some of the rows that are not decoded yet, and measuring them on the way."""

import pickle
from functools import partial

from hypothesis import given
from hypothesis import strategies as st

from pcdc_async.api.rows import Deferred, Keys, Measured, changed_on_use, rows_at

ROWS = [(n, -n, str(n)) for n in range(12)]


def deferred(decoded):
    """Four pieces of three rows. `decoded` gets the start and the width of each decoding."""

    def decode(start, width=None):
        decoded.append((start, width))
        return [row[:width] for row in ROWS[start : start + 3]]

    return Deferred([(3, partial(decode, start)) for start in (0, 3, 6)], ROWS[9:], can_skip=True)


@given(st.sets(st.integers(0, 11)).map(sorted), st.booleans())
def test_only_the_pieces_of_the_wanted_rows_are_decoded(places, is_changed):
    rows = deferred(decoded := [])
    some = rows_at(changed_on_use(rows, list) if is_changed else rows, places)
    assert (len(some), list(some)) == (len(places), [ROWS[place] for place in places])
    assert sorted(decoded) == sorted({(place // 3 * 3, None) for place in places if place < 9})


def test_they_are_pickled_as_their_values():
    rows = changed_on_use(deferred([]), lambda rows: [row[:1] for row in rows])
    assert pickle.loads(pickle.dumps(rows)) == [row[:1] for row in ROWS]


def test_keys_are_decoded_without_the_columns_after_them():
    columns = Keys(deferred(decoded := []), [1, 0]).columns()
    assert columns == [[-n for n in range(12)], list(range(12))]
    assert decoded == [(0, 2), (3, 2), (6, 2)]


def test_measuring_shares_a_whole_pass_and_ignores_an_unfinished_one():
    for use, decodings in (list, 3), (next, 4), (lambda pieces: None, 3):
        rows = Measured(deferred(decoded := []), lambda piece: [row[1] for row in piece])
        use(rows.pieces())
        assert (rows.numbers(), len(decoded)) == ([-n for n in range(12)], decodings)
