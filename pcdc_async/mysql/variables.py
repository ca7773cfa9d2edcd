"""The session variables that we set, so that no default of the server changes or stops our work.

None of them needs a privilege. Those that only give meaning to a user's `where`, such as
`lc_time_names`, stay as the server has them.
"""

import math
from collections.abc import Sequence

from pcdc_async.mysql.text import Sql, literal

_UNLIMITED = 2**64 - 1

# Zero and partial dates can be compared and stored, and backslashes escape, as `literal` expects.
_SQL_MODE = "STRICT_ALL_TABLES,ALLOW_INVALID_DATES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION"

# In strict mode a number above the server's maximum is an error. Otherwise it becomes the maximum.
_NOT_STRICT = "SET sql_mode = 'NO_ENGINE_SUBSTITUTION'"

# Each is set if the server has it, and has another value for it.
_WANTED: dict[str, str | int] = {
    # These decide which rows a query returns, and in which order.
    "max_sort_length": 16384,  # a key on a prefix is sorted, and only this much of it counts
    "sort_buffer_size": 16 * 2**20,  # it must hold 15 such keys, and is allocated on demand
    "sql_auto_is_null": "OFF",
    "system_versioning_asof": Sql("DEFAULT"),
    "query_cache_type": "OFF",
    "use_secondary_engine": "OFF",
    "aurora_read_replica_read_committed": "OFF",  # with it, a reader may skip or repeat a row
    # These decide whether a page is read along its index, and sent without delay.
    "range_optimizer_max_mem_size": 8 * 2**20,
    "optimizer_max_sel_arg_weight": 32000,
    "optimizer_max_sel_args": 16000,
    "sql_buffer_result": "OFF",
    "big_tables": "OFF",
    "tcp_nodelay": "ON",
    # These decide what our writes do.
    "completion_type": "NO_CHAIN",
    "sql_safe_updates": "OFF",
    "unique_checks": "ON",
    "sql_if_exists": "OFF",  # it makes CREATE TABLE IF NOT EXISTS fail
    "alter_algorithm": "DEFAULT",
    # These change text from the server that we parse.
    "lc_messages": "en_US",
    "sql_quote_show_create": "ON",
    "show_gipk_in_create_table_and_information_schema": "ON",
    "terminology_use_previous": "NONE",
    "information_schema_stats_expiry": 0,  # or a table's row count may be a day old
    # These limits would end an idle connection.
    "wait_timeout": 28800,
    "idle_transaction_timeout": 0,
    "idle_readonly_transaction_timeout": 0,
    "idle_write_transaction_timeout": 0,
}

_OPTIMIZER_SWITCHES = (
    "derived_merge",
    "extended_keys",
    "index_condition_pushdown",
    "prefer_ordering_index",
    "use_index_extensions",
)


def time_limit(seconds: float) -> str:
    """Return SQL that makes the server end slow statements. MySQL ends only a SELECT."""
    millis = math.ceil(min(seconds * 1000, 2**31))
    return (
        f"SET /*!50708 max_execution_time = {millis} */ "
        f"/*M! max_statement_time = {millis / 1000} */"
    )


def first_statements(timeout: float, lock_wait: int) -> str:
    """Return SQL that sets the variables that every server has, and that any query needs.

    The last statement gives the rows for `remaining_statements`.
    """
    seconds = min(math.ceil(timeout), 2**24)
    lock_wait = min(lock_wait, seconds)
    # `init_connect` may have left a transaction open. When MariaDB turns the list after IN into a
    # subquery, some optimizer switches make it find no rows.
    return f"""
{_NOT_STRICT};
{time_limit(timeout)}
  /*M! , max_session_mem_used = {2**63 - 1}, tmp_disk_table_size = {_UNLIMITED} */
  /*M!100318 , in_predicate_conversion_threshold = 0 */;
SET NAMES utf8mb4;
COMMIT AND NO CHAIN NO RELEASE;
SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED, READ WRITE;
SET autocommit = 1, time_zone = '+00:00', timestamp = DEFAULT,
  sql_select_limit = {_UNLIMITED}, max_join_size = {_UNLIMITED}, sql_big_selects = 1,
  lock_wait_timeout = {lock_wait}, innodb_lock_wait_timeout = {lock_wait},
  net_read_timeout = {seconds}, net_write_timeout = {seconds}
  /*!80018 , explicit_defaults_for_timestamp = ON */
  /*M!101000 , explicit_defaults_for_timestamp = ON, old_mode = 'UTF8_IS_UTF8MB3' */;
SHOW SESSION VARIABLES WHERE Variable_name IN {literal([*_WANTED, "optimizer_switch"])}"""


def remaining_statements(variables: Sequence[tuple[str, ...]]) -> str:
    found = {row[0]: row[1] for row in variables}
    switches = found.pop("optimizer_switch", "").split(",")
    changes = {name: _WANTED[name] for name, value in found.items() if value != str(_WANTED[name])}
    if off := [name for name in _OPTIMIZER_SWITCHES if f"{name}=off" in switches]:
        changes["optimizer_switch"] = ",".join(f"{name}=on" for name in off)
    changes["sql_mode"] = _SQL_MODE
    return ";\n".join(f"SET {name} = {literal(value)}" for name, value in changes.items())
