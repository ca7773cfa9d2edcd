"""Our daemon's messages equal those that the real Debezium sent for the same tables."""

import json

import pytest

from tests.handlers.debezium import tables
from tests.handlers.debezium.record import RECORDED
from tests.handlers.kafka_cluster import MockCluster

# Its binlog reader prints JSON in its own way, and puts a backslash before a comma in an ENUM.
AS_IN_THE_SNAPSHOT = "json", "enum"
NULL_WITH_A_DEFAULT = "defaults", b'{"id":1}'


def recorded(op):
    """Debezium's keys and envelopes that have this `op`."""
    messages = map(json.loads, RECORDED.read_bytes().splitlines())
    parsed = [(key and key.encode(), json.loads(value)) for key, value in messages if value]
    return [(key, change) for key, change in parsed if change["op"] == op]


def rows(messages, side="after"):
    """By table and key, for the tables that have a key and that both were given."""
    return {
        (table, key): change[side]
        for key, change in messages
        if (table := change["source"]["table"]) not in ("keyless", "made_later")
    }


def expected_rows():
    expected, snapshot = rows(recorded("c")), rows(recorded("r"))
    for id, row in expected.items():
        row |= {name: snapshot[id][name] for name in AS_IN_THE_SNAPSHOT if name in row}
    assert expected[NULL_WITH_A_DEFAULT]["n"] == 7  # Debezium sends the default in place of NULL
    expected[NULL_WITH_A_DEFAULT]["n"] = None
    return expected


def spelled(rows):
    """Text tells 1 from 1.0 and from true, and shows the order of the fields."""
    return {id: [json.dumps(field) for field in row.items()] for id, row in rows.items()}


def assert_same_envelope(ours, theirs):
    assert list(ours) == list(theirs)
    assert list(ours["source"]) == [*theirs["source"], "pcdc_version"]
    assert all(type(ours[name]) is type(value) for name, value in theirs.items())
    for name, value in theirs["source"].items():
        assert ours["source"][name] is None or type(ours["source"][name]) is type(value), name
        assert ours["source"][name] is not None or value is None or name == "thread", name


@pytest.mark.parametrize("db", ["8.4", "8.0", "9"], indirect=True)
async def test_loads_inserts_and_deletes(pcdc, db):
    db(f"{tables.SESSION}; {tables.CREATE}; {tables.INSERT}")
    with MockCluster() as cluster:
        options = cluster.options | {"format": "debezium"}
        pcdc.configure(table=None, tables=["*"], handler="kafka", options=options)
        await pcdc.run("--once")
        for writes in tables.DELETE, tables.INSERT:
            db(writes)
            await pcdc.run("--once")
        messages = cluster.messages()
    ours = {op: [(k, c) for k, c, _ in messages if c and c["op"] == op] for op in "rcd"}

    expected = expected_rows()
    for op in "rc":
        assert spelled(rows(ours[op])) == spelled(expected)
        assert [c["after"]["a"] for _, c in ours[op] if "_pcdc_id" in c["after"]] in (
            [1, 2],
            [2, 1],
        )
    keys_alone = {
        (table, key): dict.fromkeys(row) | json.loads(key)
        for (table, key), row in rows(recorded("d"), "before").items()
    }
    assert spelled(rows(ours["d"], "before")) == spelled(keys_alone)
    tombstones = [key for key, change, _ in messages if change is None]
    assert sorted(tombstones) == sorted(key for key, _ in ours["d"])
    for op, sent in ours.items():
        theirs = recorded(op)[0][1]
        for _, change in sent:
            assert_same_envelope(change, theirs)
            assert change["source"]["snapshot"] == ("true" if op == "r" else "false")
            assert change["source"]["db"] == db.name


@pytest.mark.slow
async def test_rows_that_a_handler_has_read_are_encoded_alike(pcdc, db, tmp_path):
    (tmp_path / "reading.py").write_text(
        "from pcdc_async import debezium_changes, debezium_keys\n"
        "async def handle(batch):\n"
        "    for key, change in zip(debezium_keys(batch), debezium_changes(batch)):\n"
        "        print(key.hex(), change.hex())\n"
    )
    db(f"{tables.SESSION}; {tables.CREATE}; {tables.INSERT}")
    pcdc.configure(table=None, tables=["*"], handler="reading:handle")
    lines = (await pcdc.run("--once")).stdout.splitlines()
    pairs = (map(bytes.fromhex, line.split()) for line in lines)
    ours, expected = rows((key, json.loads(change)) for key, change in pairs), expected_rows()
    for row in *ours.values(), *expected.values():
        if "json" in row:  # parsing has lost the spelling, and has made JSON's null a NULL
            row["json"] = json.loads(row["json"] or "null")
    assert spelled(ours) == spelled(expected)
