"""The stored forms of the ledger, and the rules by which notes change a record."""

import zlib
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

from hypothesis import given
from hypothesis import strategies as st
from msgspec import msgpack

from pcdc_async.api.batch import Column, EncodedText
from pcdc_async.api.page import PageValues
from pcdc_async.comparing.hints import Hint, HintFollower
from pcdc_async.comparing.record import Record
from pcdc_async.config import CaptureSettings
from pcdc_async.source.hashes import row_hashes
from pcdc_async.state.notes import Kind, Note
from pcdc_async.state.packing import ABSENT, UNKNOWN, Entries, PackedEntries, Packer, Wait

SETTINGS = CaptureSettings(table="t", handler="jsonl")
KEY = (Column("id", "int", False),)
ROW = (
    *(None, -1, 2**64 - 1, 0.1, "é", b"\0", Decimal("1.50"), date(2025, 1, 2)),
    *(datetime(2025, 1, 2, 3, 4, 5, 6), datetime(2025, 1, 2, tzinfo=UTC), timedelta(seconds=-1.5)),
    EncodedText("≒", b"\x87\x90", "cp932"),
)
STORED = (
    "01949195a26964a3696e74c2c0c0c40c78019b3889f1270004f9021ec4100000"
    "0000000000800100000000000000c41178019b32917322e344a689cc0010de02e8"
)


def test_what_the_first_format_stored_keeps_its_meaning():
    page = PageValues(tuple(f"c{n}" for n in range(len(ROW))), [ROW])
    assert row_hashes(page, ["c1"]) == [4916574934884027477]
    entries = Entries({(1,): 2**63, (-7,): UNKNOWN}, {(9,): Wait(1, 2, 3)})
    assert Packer(KEY, SETTINGS).unpack(bytes.fromhex(STORED)) == (KEY, entries)


def test_an_earlier_release_can_read_what_is_packed_by_column():
    packed = PackedEntries.unknown([[1, -7], ["a", date(2025, 1, 2)]], 2).with_hashes([2**63, 5])
    _, keys, hashes, waiting = msgpack.decode(Packer(KEY * 2, SETTINGS).pack(packed)[1:])
    assert msgpack.decode(zlib.decompress(keys)) == [[1, -7], ["a", {"date": "2025-01-02"}]]
    assert hashes.hex() == "00000000000000800500000000000000"
    assert msgpack.decode(zlib.decompress(waiting)) == []


def test_any_key_comes_back_as_it_was():
    key = ROW[1:]
    packer = Packer(KEY * len(key), SETTINGS)
    _, entries = packer.unpack(packer.pack(Entries({key: 5}, {key: Wait(1, 2, 3)})))
    assert repr(entries) == repr(Entries({key: 5}, {key: Wait(1, 2, 3)}))


deliveries = st.lists(
    st.tuples(
        st.integers(0, 2),  # the key
        st.sampled_from([ABSENT, 10, 20]),
        st.sampled_from(["confirmed", "arrived", "lost"]),
        st.booleans(),  # whether the record is stored before this note
        st.sets(st.integers(0, 2)),  # the keys that are left waiting then
    ),
    max_size=8,
)


@given(deliveries, st.randoms(use_true_random=False))
def test_a_record_says_what_the_consumer_has_or_that_it_is_unknown(deliveries, random):
    versions = random.sample(range(1, 20), len(deliveries))
    record, notes, consumer, now = Record([], 0), [], {}, datetime(2025, 1, 1)
    for (key, hash, fate, is_stored, waiting), version in zip(deliveries, versions, strict=True):
        if is_stored:
            record.lay_over(notes)
            record.leave_waiting([(key,) for key in waiting], now, now)
            record, notes = Record([record.entries], record.version), []
        kind = Kind.CONFIRMED if fate == "confirmed" else Kind.UNCONFIRMED
        notes.append(Note(kind, version, Entries({(key,): hash})))
        if fate != "lost":
            consumer[key] = max(consumer.get(key, (0, ABSENT)), (version, hash))
    record.lay_over(notes)
    for key in range(3):
        assert record.hashes.get((key,), ABSENT) in (UNKNOWN, consumer.get(key, (0, ABSENT))[1])


def test_a_hint_counts_again_once_its_second_has_passed():
    second, follower = datetime(2025, 1, 1), HintFollower()
    hint = Hint(second, second - timedelta(days=1), 5)
    looks = [second + timedelta(seconds=n) for n in (0.2, 0.7, 1.2, 1.7)]
    assert [follower.may_be_written(hint, now) for now in looks] == [True, False, True, False]
    assert follower.may_be_written(None, None)
