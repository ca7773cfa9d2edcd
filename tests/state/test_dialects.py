"""The two dialects have the same tables, and SQLite understands every statement about them."""

import contextlib
import re
import sqlite3
from collections import defaultdict
from datetime import datetime

import pytest

from pcdc_async.config import CaptureSettings
from pcdc_async.mysql.queries import query, templates
from pcdc_async.mysql.text import Sql, quote
from pcdc_async.state.install import create_sql
from pcdc_async.state.sqlite import dialect
from pcdc_async.state.sqlite.file import OnSQLite
from pcdc_async.state.tables import CaptureTables
from tests.core.conftest import ROOT
from tests.support.stores import InFile

KINDS = [name.removeprefix("sqlite_create_") for name in templates() if "sqlite_create_" in name]
FILES = "audits", "controls", "leases", "ledger", "moving", "progress", "schema", "status", "verify"
FOR_MYSQL_ONLY = {
    *("create_database", "database_exists", "create_deletes", "our_triggers", "tables_with_column"),
    *("base_tables", "base_tables_checksum", "key_directions", "key_page", "checksum"),
    "table_birth",
}
STATEMENTS = [
    name
    for file in FILES
    for name in re.findall(r"(?m)^-- name: (\w+)", (ROOT / f"sql/{file}.sql").read_text())
    if name not in FOR_MYSQL_ONLY
]
AFFINITIES = {"INT": "INTEGER", "DATETIME": "INTEGER", "CHAR|TEXT": "TEXT", "BLOB|BINARY": "BLOB"}

# What callers put in, where a number will not do. `{x}` stands for the statement or table `x`.
VALUES = {
    **dict.fromkeys(["names", "ids", "range_ids"], "(1, 2)"),
    **{"table": "{captures}", "leased": "{ranges}", "index": "pcdc_read", "order": "read_at, id"},
    **{"column": "capture", "columns": "capture, source", "key": "'k'", "tracks": "track < 2"},
    **{"change": "mode = 'paused'", "statements": "{holds_range}", "is_held": "{range_is_held}"},
    **{"is_pending": "{range_is_pending}", "claim": "1", "mark": "", "source": "'s'"},
    **{"row": "id = 1"},
    **{"with_audits": "LEFT JOIN {audits} AS a USING (capture)"},
}
ROWS = {
    "set_control": "('a')",
    "append": "{append_row}",
    "add_entries": "{entries_row}",
    "add_copied_rows": "('a', 'b')",
}
AROUND_A_PART = {
    **dict.fromkeys(["status_tracks", "status_finished", "last_id", "has_no_origin"], "SELECT {}"),
    "is_claimed": "SELECT {}",
    "old_partitions": "SELECT 1 FROM {{progress}} WHERE {}",
    "is_audit_due": "SELECT {} FROM {{audits}}",
    "pause_before_recheck": "SELECT {} FROM {{audits}}",
    "is_ready_to_file": "SELECT {} FROM {{entries}} WHERE id = 1",
    "is_due_once": "SELECT {} FROM {{ranges}} AS r, {{ledgers}} AS l",
}


@pytest.fixture
async def state(tmp_path):
    with contextlib.closing(OnSQLite(tmp_path / "state.db")) as state:
        for kind in KINDS:
            name = "zzz_pcdc_progress_t" if kind == "progress" else f"zzz_pcdc_{kind}"
            await state.define(create_sql(state, name, kind))
        yield state


def test_each_table_has_both_definitions():
    on_mysql = {name for name, text in templates().items() if name.startswith("create_")}
    on_mysql = {name for name in on_mysql if "COMMENT = {format}" in templates()[name]}
    assert on_mysql - {"create_deletes"} == {f"create_{kind}" for kind in KINDS}


async def test_the_tables_have_the_same_columns_and_keys(db, state, tmp_path):
    file = InFile(tmp_path / "state.db")
    for kind in KINDS:
        name = "zzz_pcdc_progress_t" if kind == "progress" else f"zzz_pcdc_{kind}"
        db(query(f"create_{kind}", format="", **{kind: quote(name)}))
        on_mysql = db(f"DESCRIBE {name}")
        in_file = file(f"PRAGMA table_info({name})")
        assert [
            (column, affinity(type), null == "YES", key == "PRI", default is not None)
            for column, type, null, key, default, _ in on_mysql
        ] == [
            (column, type, not (not_null or key), bool(key), default is not None)
            for _, column, type, not_null, default, key in in_file
        ]

        # SQLite has no type for times, so a column's name must show that it holds one.
        ones = ", ".join(f"1 AS {quote(column)}" for column, *_ in on_mysql)
        (values,) = await state.rows(f"SELECT {ones}")
        assert [isinstance(v, datetime) for v in values] == ["datetime" in c[1] for c in on_mysql]


def affinity(type):
    return next((to for words, to in AFFINITIES.items() if re.search(words, type.upper())), "REAL")


async def test_every_statement_compiles_and_none_reads_the_whole_ledger(state, tmp_path):
    settings = CaptureSettings(table="t", handler="jsonl", compare=True)
    given = CaptureTables(state, settings)._names
    given = given | {kind: state.table(f"zzz_pcdc_{kind}") for kind in KINDS if kind not in given}
    used = set()

    def expanded(text):
        return Sql(re.sub(r"\{(\w+)\}", lambda found: value(found[1]), text))

    def value(name):
        if name in VALUES:
            return expanded(VALUES[name])
        if name in STATEMENTS:
            used.add(name)
            return filled(name)
        return state.literal(given.get(name, 1))

    def filled(name):
        template = templates().get(f"sqlite_{name}") or templates()[name]
        values = {each: value(each) for each in re.findall(r"\{(\w+)\}", template)}
        values["rows"] = expanded(ROWS.get(name, "TRUE"))
        return state.sql(name, **values | (given if name.startswith("create_") else {}))

    texts = {name: filled(name) for name in STATEMENTS}
    with contextlib.closing(sqlite3.connect(tmp_path / "state.db")) as connection:
        for function in dialect.given_name, dialect.stored_name:
            connection.create_function(function.__name__, 1, function)
        for name, text in texts.items():
            if name in AROUND_A_PART:
                text = expanded(AROUND_A_PART[name].format(text))
            elif name in used and not re.match("SELECT|UPDATE", text):
                continue  # a part, which is compiled within the statements that have it
            for sql in set(text.split(";\n")) - {"START TRANSACTION", "COMMIT"}:
                try:
                    plan = connection.execute(f"EXPLAIN QUERY PLAN {sql}", defaultdict(int))
                except sqlite3.Error as error:
                    pytest.fail(f"{name}: {error}\n{sql}")
                scans = [
                    step for *_, step in plan if re.match(r"SCAN (zzz_pcdc_entries|e)\b", step)
                ]
                assert not scans, name
