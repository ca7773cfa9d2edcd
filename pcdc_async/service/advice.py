"""The conditions of the promise that can be seen to be at risk, though none stops a capture."""

import re

from pcdc_async.api.batch import ROW_ID
from pcdc_async.config import CaptureSettings
from pcdc_async.mysql.queries import query
from pcdc_async.mysql.text import quote
from pcdc_async.sealing.stamp_warnings import UNSTAMPED
from pcdc_async.source.alter import TRIGGER_EFFECTS, Alter, stamp_trigger, unused
from pcdc_async.source.catalog import definition
from pcdc_async.source.finding import Finding
from pcdc_async.source.grants import allow, grants_of
from pcdc_async.source.key_index import WHOLE_MIB, WHOLE_ROWS
from pcdc_async.source.selection import looks_outside_the_row
from pcdc_async.source.source import Source
from pcdc_async.source.table import Table

_NOW = r"(?:current_timestamp|now)(?:\((\d?)\))?"
_CASCADE = re.compile(
    r"(?m)^ *CONSTRAINT `?(.+?)`? FOREIGN KEY .* ON (?:DELETE|UPDATE) (?:CASCADE|SET NULL)"
)


async def risks(settings: CaptureSettings, source: Source) -> list[str]:
    return [finding.text for finding in await find_risks(settings, source)]


async def suggestions(settings: CaptureSettings, source: Source) -> list[str]:
    return [finding.text for finding in await find_suggestions(settings, source)]


async def find_risks(settings: CaptureSettings, source: Source) -> list[Finding]:
    """Comparing finds every write that a stamp or a trigger misses, so it has few conditions."""
    found = [] if settings.compare else await _polling_risks(settings, source)
    if source.schema.triggers:
        found += map(Finding, await source.schema.triggers.risks(source.schema.table))
    if await source.reader.database.value("polls", "SELECT @@innodb_flush_log_at_trx_commit") != 1:
        risk = "a crash can undo commits that were delivered"
        found.append(Finding(f"innodb_flush_log_at_trx_commit is not 1: {risk}"))
    return found


async def _polling_risks(settings: CaptureSettings, source: Source) -> list[Finding]:
    return [
        *map(Finding, _config_risks(settings, source)),
        *map(Finding, await _stamp_risks(settings, source)),
        *await _trigger_risks(settings, source),
        *await _table_risks(source),
    ]


def _config_risks(settings: CaptureSettings, source: Source) -> list[str]:
    database, found = source.reader.database, []
    if settings.commit_wait == "none":
        found.append(
            f'commit_wait = "none": a write that commits more than clock_skew '
            f"({settings.clock_skew:g} s) after its stamp can be lost"
        )
    if database.settings.only_writer:
        found.append("only_writer is set: a late commit on another node of the cluster can be lost")
    for key in "where", "deleted_when":
        if looks_outside_the_row(getattr(settings, key)):
            found.append(
                f"{key} depends on the time or on another table: "
                "a row whose result changes with no write to it is missed"
            )
    return found


async def find_suggestions(settings: CaptureSettings, source: Source) -> list[Finding]:
    """These are optional, so their SQL is only in the text, and never among the remedies."""
    if settings.compare:
        return list(map(Finding, _comparing_notes(settings, source.schema.table)))
    table, database = source.schema.table, source.reader.database
    name = source.schema.name
    unseen = (
        "a TRUNCATE is not seen: it fires no trigger. compare = true finds it"
        if settings.hard_deletes
        else "a DELETE is not seen, nor is a TRUNCATE, a row that REPLACE removes, or the old "
        "value of a changed key: set compare = true, delete softly (deleted_when), or set "
        "hard_deletes"
    )
    found = [Finding(unseen)]
    if not await allow(database, await grants_of(database, database.account), "TRIGGER", name):
        gist = (
            "the grants hide this table's triggers, and a BEFORE trigger can change a row and "
            "not its stamp"
        )
        remedy = (
            f"To have them checked, run: GRANT TRIGGER ON {name.sql} TO {database.account};\n"
            "    That also lets the account make and drop triggers on it."
        )
        found.append(Finding(f"{gist}. {remedy}", gist))
    if database.is_mariadb and not await definition(database, name):
        text = (
            "grants by column hide this table's foreign keys, and a cascade stamps no row. "
            "Run `check` once as an account that may read the whole table"
        )
        found.append(Finding(text))
    if not ("on update" in table.stamp_extra and "invisible" in table.stamp_extra):
        stamp = unused("pcdc_stamp", {column.name.lower() for column in table.columns})
        alter = Alter(name.database, name.name, database.is_mariadb, table.is_versioned)
        alter.add_stamp(stamp, table.key, invisible=True)
        gist = "the safest stamp is one that only the database writes"
        then = (
            f'Then set timestamp_column = "{stamp}" and clock_skew = 0, and if the capture has '
            "run, give it a new name: it starts anew"
        )
        found.append(Finding(f"{gist}. {alter} {then}", gist))
    return found


def _comparing_notes(settings: CaptureSettings, table: Table) -> list[str]:
    found = []
    if table.is_read_whole:
        found.append(
            f"no index finds rows by key, so each comparison reads all of them. The limit is "
            f"{WHOLE_ROWS:,} rows and about {WHOLE_MIB} MiB"
        )
    if not (table.is_key_unique or table.is_keyless):
        found.append(
            "no index makes key_columns unique. Rows with a NULL key or the key of another row "
            "are not delivered, and `status` reports them"
        )
    if table.is_keyless:
        found.append(
            f"the table has no key, so its rows get {ROW_ID.name}, and an update arrives as a "
            "delete and an insert. If some columns tell the rows apart, name them in key_columns"
        )
    conditions = settings.where, settings.deleted_when
    if not table.has_update_time or any(map(looks_outside_the_row, conditions)):
        found.append(
            "the server cannot say when these rows change, so they are compared all the time, "
            "within compare_share"
        )
    return found


async def _stamp_risks(settings: CaptureSettings, source: Source) -> list[str]:
    table, found = source.schema.table, []
    stamp = quote(table.stamp.name)
    if table.stamp.nullable:
        found.append(
            f"{stamp} allows NULL: after the first load, a write that leaves it NULL is missed"
        )
    if await source.stamps.count(UNSTAMPED, 1):
        found.append(
            f"some rows have a NULL or zero {stamp}: only a first load or a replay finds such rows"
        )
    where = {"database": settings.database, "name": settings.table}
    sql = query("stamp_source", stamp=table.stamp.name, **where)
    default, expression = (await source.reader.database.rows("polls", sql) or [("", "")])[0]
    if expression == "ROW START":  # system versioning sets it at every write
        return found
    if expression:
        return [*found, f"{stamp} is generated: a write that does not move it to now is missed"]
    if "on update" not in table.stamp_extra:
        found.append(f"{stamp} has no ON UPDATE: a write that does not set it is missed")
    if not _is_now(settings, source, default):
        found.append(
            f"the default of {stamp} is not CURRENT_TIMESTAMP({table.stamp_type.digits}): "
            "an INSERT that does not set it can be missed"
        )
    return found


async def _trigger_risks(settings: CaptureSettings, source: Source) -> list[Finding]:
    name, table, database = source.schema.name, source.schema.table, source.reader.database
    stamp, found, stamps_inserts = quote(table.stamp.name), [], False
    sets_stamp = rf"NEW\.`?{re.escape(stamp[1:-1])}`?\s*:?=\s*"
    sql = query("before_triggers", database=name.database, name=name.name)
    for trigger, event, body in await database.rows("polls", sql):
        only = re.fullmatch(
            rf"(?is)(?:BEGIN\s+)?SET\s+(?:@pcdc_zone.*, )?{sets_stamp}({_NOW})"
            r"(?:, time_zone = @pcdc_zone)?;?(?:\s*END;?)?",
            body,
        )
        if only and _is_now(settings, source, only[1]):
            stamps_inserts |= event == "INSERT"
        elif re.search(f"(?i){sets_stamp}", body):
            risk = f"may set {stamp}: a write that it leaves with an old stamp is missed"
            found.append(_about("trigger", trigger, risk))
        elif event == "UPDATE":
            risk = (
                "runs BEFORE UPDATE: if only it changes a row, "
                f"ON UPDATE may not set {stamp}, and the change is missed"
            )
            found.append(_about("trigger", trigger, risk))
    if "invisible" in table.stamp_extra and not database.is_mariadb and not stamps_inserts:
        is_timestamp = table.stamp_type.is_timestamp
        create = stamp_trigger(name.database, name.name, table.stamp.name, is_timestamp)
        risk = (
            f"{stamp} is invisible, and we see no trigger that sets it: MySQL leaves it zero in an "
            "INSERT or REPLACE with no column list, and that row is missed. Unless the grants "
            "only hide such a trigger, "
        )
        then = "Then `pcdc-async replay` sends the rows that were missed"
        text = f"{risk}run: {create.sql}\n    {TRIGGER_EFFECTS} {then}"
        found.append(Finding(text, f"{risk}make one. {then}", remedies=(create,)))
    return found


async def _table_risks(source: Source) -> list[Finding]:
    name, database = source.schema.name, source.reader.database
    sql = query("cascades_and_partitions", database=name.database, name=name.name)
    cascades, partitions = await database.run("polls", sql)
    # MariaDB's information_schema shows no foreign key to an account that may only read.
    text = await definition(database, name) if database.is_mariadb else ""
    keys = {key for (key,) in cascades.rows}
    keys |= {key.replace("``", "`") for key in _CASCADE.findall(text)}
    cascading = "cascades: that stamps no row and fires no trigger"
    found = []
    if partitions.rows:
        found.append(
            "the table is partitioned: DROP, TRUNCATE and EXCHANGE PARTITION stamp no row "
            "and fire no trigger"
        )
    if re.search(r"(?m)^ *PERIOD FOR (?!SYSTEM_TIME )", text):
        found.append(
            "the table has an application-time period: the rows that an UPDATE or DELETE "
            "FOR PORTION OF splits off keep their old stamp, and are missed"
        )
    return [*(_about("foreign key", key, cascading) for key in sorted(keys)), *map(Finding, found)]


def _about(kind: str, name: str, risk: str) -> Finding:
    return Finding(f"{kind} {quote(name)} {risk}", f"a {kind} {risk}", detail=name)


def _is_now(settings: CaptureSettings, source: Source, expression: str) -> bool:
    """Whether it gives the current time, with the column's precision or within `clock_skew`."""
    found = re.fullmatch(_NOW, expression, re.IGNORECASE)
    if not found:
        return False
    digits = int(found[1] or 0)
    is_as_fine = digits >= source.schema.table.stamp_type.digits
    return is_as_fine or 10.0**-digits <= settings.clock_skew
