"""The table that is measured on, and the proof that all of it has arrived."""

import msgspec

_TABLE = """
CREATE TABLE {table} (
  id BIGINT NOT NULL,
  customer_id INT NOT NULL,
  status VARCHAR(16) NOT NULL,
  amount DECIMAL(12, 2) NOT NULL,
  quantity INT NOT NULL,
  email VARCHAR(80) NOT NULL,
  note VARCHAR(200),
  weight DOUBLE NOT NULL,
  created_at DATETIME NOT NULL,
  {stamp}
  PRIMARY KEY (id)
)"""
_STAMP = """updated_at DATETIME(6) NOT NULL DEFAULT NOW(6) ON UPDATE NOW(6),
  INDEX idx_cdc (updated_at, id),"""
CREATE = _TABLE.replace("{stamp}", _STAMP)
COLUMNS = "id, customer_id, status, amount, quantity, email, note, weight, created_at, updated_at"

_FILL = """
INSERT /*+ SET_VAR(cte_max_recursion_depth = 1M) */ INTO {table}
WITH RECURSIVE counter (i) AS (
  SELECT CAST({first} AS SIGNED) UNION ALL SELECT i + 1 FROM counter WHERE i < {last}
)
SELECT
  i + 1,
  MOD(7919 * i, 100000),
  CASE MOD(i, 4) WHEN 0 THEN 'new' WHEN 1 THEN 'paid' WHEN 2 THEN 'shipped' ELSE 'refunded' END,
  MOD(i, 100000) / 100,
  1 + MOD(i, 9),
  CONCAT('user', MOD(i, 100000), '@example.com'),
  CASE WHEN MOD(i, 5) > 0 THEN SHA2(i, 256) END,
  MOD(i, 1000) / 8,
  TIMESTAMPADD(SECOND, i, '2025-01-01')
  {stamp}
FROM counter"""
ROWS_A_STATEMENT = 100_000
ONE_STAMP, NO_STAMP = "one_stamp", "no_stamp"


def create(sql, table, rows, scattered=0):
    """With the ids from 1 to `rows`, stamped about a second apart.

    The stamps are in the order of the ids, except for that percentage of the rows.
    With ONE_STAMP, all rows share one, as they do after the column is added.
    With NO_STAMP, the table has neither the column nor its index.
    """
    second = f"IF(MOD(i, 100) < {scattered}, MOD(CRC32(i), {rows}), i)"
    micros = "0" if scattered == ONE_STAMP else f"1000000 * {second} + MOD(7919 * i, 1000000)"
    stamp = "" if scattered == NO_STAMP else f", TIMESTAMPADD(MICROSECOND, {micros}, '2025-01-01')"
    sql(_TABLE.format(table=table, stamp=stamp and _STAMP))
    for first in range(0, rows, ROWS_A_STATEMENT):
        last = min(first + ROWS_A_STATEMENT, rows) - 1
        sql(_FILL.format(table=table, first=first, last=last, stamp=stamp))
    sql(f"ANALYZE TABLE {table}")


class _Row(msgspec.Struct):
    id: int


class _Line(msgspec.Struct):
    """The row is in `row` for us, in `after` for Debezium, and is the whole line for dlt."""

    row: _Row | None = None
    after: _Row | None = None
    id: int = 0


_decode = msgspec.json.Decoder(_Line).decode


def id_in(text):
    line = _decode(text)
    return (line.row or line.after or line).id


def ids_in(*paths):
    for path in paths:
        with path.open("rb") as lines:
            yield from map(id_in, lines)


def check_arrival(contender, ids, rows):
    """Nothing fails in a benchmark, so each row must come exactly once."""
    seen, count = bytearray(rows + 1), 0
    for id in ids:
        seen[id] = 1
        count += 1
    missing = seen.count(0, 1)
    if missing or count != rows:
        raise SystemExit(f"{contender} delivered {count:,} rows of {rows:,}; {missing:,} are lost")
