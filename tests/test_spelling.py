"""The texts that release 0.1.0 stored or hashed. A change here would make its data unusable."""

from datetime import date, datetime, timedelta, timezone
from decimal import Decimal

import pytest

from pcdc_async.api.batch import EncodedText
from pcdc_async.api.spelling import as_text
from pcdc_async.destination import version_keys
from pcdc_async.source.keys import dump_key

NOON = datetime(2020, 1, 2, 12)


@pytest.mark.parametrize(
    ("value", "hashed", "stored", "in_mirror"),
    [
        (-7, "-7", "-7", "2:-7"),
        ("é.0", "é.0", '"é.0"', "3:é.0"),
        (b"\0\xff", "00ff", '{"hex": "00ff"}', "4:00ff"),
        (1e22, "1e+22", '{"double": "1e+22"}', "5:1e+22"),
        (10.0, "10.0", '{"double": "10.0"}', "4:10.0"),
        (Decimal("100"), "100", '{"decimal": "100"}', "3:100"),
        (Decimal("10.50"), "10.50", '{"decimal": "10.50"}', "4:10.5"),
        (Decimal("0E-7"), "0.0000000", '{"decimal": "0.0000000"}', "1:0"),
        (date(1, 2, 3), "0001-02-03", '{"date": "0001-02-03"}', "10:0001-02-03"),
        (NOON, str(NOON), '{"datetime": "2020-01-02 12:00:00"}', "19:2020-01-02 12:00:00"),
        (
            NOON.replace(tzinfo=timezone(timedelta(hours=2))),
            "2020-01-02 12:00:00+02:00",
            '{"datetime": "2020-01-02 12:00:00+02:00"}',
            "19:2020-01-02 10:00:00",
        ),
        (timedelta(minutes=-30), "-00:30:00", '{"time": "-00:30:00"}', "16:-1 day, 23:30:00"),
        (EncodedText("?", None, "gbk"), "?", '{"encoded": ["?", null, "gbk"]}', "1:?"),
        (EncodedText("", b"", "gbk"), "", '{"encoded": ["", "", "gbk"]}', "1:\0"),
        (EncodedText("?", b"\xa1", "gbk"), "?", '{"encoded": ["?", "a1", "gbk"]}', "4:?\0a1"),
    ],
)
def test_stored_spellings_stay_the_same(value, hashed, stored, in_mirror):
    assert as_text(value) == hashed
    assert dump_key([value]) == f"[{stored}]"
    assert version_keys([{"id": value}], ["id"]) == [in_mirror]
