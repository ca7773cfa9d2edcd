"""The pure decisions: where to cut, how to spell a keyset condition, how values travel."""

import itertools
from datetime import datetime, timedelta

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pcdc_async import Column
from pcdc_async.mysql.decoding import count_rows, split_rows
from pcdc_async.sealing.clock_steps import rewound
from pcdc_async.sealing.cutting import next_bound
from pcdc_async.source.keys import dump_key, load_key
from pcdc_async.source.keyset import Order, Part, Position
from pcdc_async.source.stamps import BEGINNING, Span, StampType
from pcdc_async.toolkit import literal, quote, table_name

START = datetime(2025, 1, 1)
stamp_types = st.builds(StampType, st.just(False), st.integers(0, 6))
moments = st.integers(0, 5_000_000).map(lambda micros: START + timedelta(microseconds=micros))
on_one_server = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@given(stamp_types, st.lists(moments, min_size=1), st.integers(1, 8))
def test_cuts_cover_every_row_once_and_overfill_only_with_ties(kind, times, size):
    stamps = sorted(map(kind.floor, times))
    lower, goal, partitions = BEGINNING, kind.after(str(stamps[-1])), []
    while lower < goal:
        rest = [stamp for stamp in stamps if stamp >= lower]
        upper = next_bound(kind, str(rest[size - 1]) if len(rest) >= size else None, goal)
        assert lower < upper == kind.floor(upper)
        partitions.append([stamp for stamp in rest if stamp < upper])
        lower = upper
    assert list(itertools.chain(*partitions)) == stamps
    assert all(len(rows) >= size for rows in partitions[:-1])
    assert all(len(set(rows[size - 1 :])) <= 1 for rows in partitions)


@given(stamp_types, stamp_types, moments, moments, moments)
def test_a_widened_span_holds_its_rows_however_an_alter_rounds_them(old, new, a, b, c):
    lower, stamp, last = sorted(map(old.floor, (a, b, c)))
    span = new.widen(Span(lower, last + old.tick), str(old))
    assert span.lower <= new.floor(stamp) <= new.ceil(stamp) < span.upper


@given(moments, moments, st.integers(1, 7200), st.integers(0, 3))
def test_a_rewound_boundary_is_below_every_stamp_still_to_come(sealed, seen, step, skew):
    step, skew = timedelta(seconds=step), timedelta(seconds=skew)
    boundary = sealed - skew
    earliest_write = max(sealed, seen) - step - skew
    assert (
        boundary - step - skew
        <= rewound(boundary, seen, step, skew)
        <= min(boundary, earliest_write)
    )


times = st.timedeltas(timedelta(hours=-838), timedelta(hours=838))
finite = {"allow_nan": False, "allow_infinity": False}
values = st.one_of(
    *[st.none(), st.integers(-(2**63), 2**64 - 1), st.text(), st.binary(), st.floats(**finite)],
    *[st.decimals(-(10**20), 10**20, places=9), st.dates(), st.datetimes(), times],
)


@given(st.lists(values, max_size=4))
def test_a_stored_key_comes_back_the_same(key):
    back = load_key(dump_key(key))
    assert back == tuple(key)
    assert list(map(type, back)) == list(map(type, key))


def rows_of_cells(width):
    return st.lists(st.tuples(*[st.none() | st.binary(max_size=300)] * width))


@given(st.integers(1, 6).flatmap(rows_of_cells), st.integers(0, 9999))
def test_row_packets_are_split_wherever_the_stream_is_cut(rows, cut):
    def encoded(cell):
        if cell is None:
            return b"\xfb"
        return (
            bytes([len(cell)]) if len(cell) < 251 else b"\xfc" + len(cell).to_bytes(2, "little")
        ) + cell

    payloads = [b"".join(map(encoded, row)) for row in rows] + [b"\xfe\0\0\2\0"]
    stream = b"".join(len(p).to_bytes(3, "little") + b"\0" + p for p in payloads)
    used, first = count_rows(stream[:cut], 0, len(stream))
    more, second = count_rows(stream[used:], 0, len(stream))
    width = len(rows[0]) if rows else 1
    cells = split_rows(stream[:used], first, width) + split_rows(stream[used:], second, width)
    assert cells == list(itertools.chain(*rows))
    assert (first + second, used + more) == (len(rows), len(stream) - 9)


@given(st.text(min_size=1), st.text(min_size=1))
def test_table_names_fit_and_stay_apart(a, b):
    names = {table_name("zzz_pcdc_progress_", "x" * 40 + name) for name in (a, b)}
    assert len(names) == len({a, b}) and max(map(len, names)) <= 64


@on_one_server
@given(value=st.text() | st.binary() | st.floats(**finite) | st.integers(-(2**63), 2**64 - 1))
def test_a_literal_reaches_the_server_as_its_value(db, value):
    assert db.one(f"SELECT {literal(value)}") == value


@pytest.mark.parametrize("db", ["8.4", "mariadb"], indirect=True)
@on_one_server
@given(
    rows=st.dictionaries(
        st.tuples(st.integers(-1, 1), st.sampled_from("bA'é"), st.integers(1, 3)),
        st.sampled_from([None, START, START + timedelta(seconds=1)]),
        min_size=1,
        max_size=12,
    ),
    falling=st.tuples(*[st.booleans()] * 3),
)
def test_a_keyset_condition_selects_just_the_rows_after_its_position(db, rows, falling):
    columns = [
        Column("at", "datetime"),
        Column("a`", "int"),
        Column("b", "char(1)", charset="latin1"),
        Column("c", "enum('z','x''y','a')"),
    ]
    parts = list(map(Part, columns, (False, *falling)))
    order = Order(parts, StampType(False, 0))
    definition = ", ".join(f"{quote(column.name)} {column.type}" for column in columns)
    db(f"CREATE TABLE IF NOT EXISTS t ({definition}) CHARSET latin1; DELETE FROM t")
    db.many("INSERT INTO t VALUES (%s, %s, %s, %s)", [(at, *key) for key, at in rows.items()])

    def after(position):
        condition = order.within(Span(BEGINNING, START + timedelta(days=1)), position)
        selected = ", ".join(part.selected for part in parts)
        return db(f"SELECT {selected} FROM t WHERE {condition} ORDER BY {order.sql()}")

    everything = after(None)
    assert len(everything) == len(rows)
    for count, row in enumerate(everything, 1):
        assert after(Position(order.signature, row)) == everything[count:]
