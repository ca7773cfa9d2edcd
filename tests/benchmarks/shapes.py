"""The first load of other tables than the usual orders, beside Debezium.

Each is named `orders`, and has the numbers from 1 in `id`, by which its rows are counted.
"""

from tests.benchmarks import orders
from tests.benchmarks.first_load import beside_debezium

_ORDERS_A_WIDE_ROW = 10
"""As the server's text, a wide row has about as many bytes as this many orders."""

# The type of each added column, and its value. `{n}` is a number that differs between the columns.
_SHORT_COLUMNS = {
    "count": ("INT NOT NULL", "MOD(id * {n}, 5000)"),
    "reference": ("BIGINT UNSIGNED", "IF(MOD(id + {n}, 3) > 0, CRC32(id * {n}), NULL)"),
    "flag": ("BOOLEAN NOT NULL", "MOD(id + {n}, 2)"),
    "price": ("DECIMAL(14, 4) NOT NULL", "MOD(id * {n}, 1000000) / 7"),
    "ratio": ("DOUBLE", "MOD(id * {n}, 1000) / 7e0"),
    "day": ("DATE NOT NULL", "DATE(created_at) + INTERVAL MOD(id, {n}) DAY"),
    "seen_at": ("TIMESTAMP NULL", "IF(MOD(id + {n}, 2) > 0, created_at, NULL)"),
    "sent_at": ("DATETIME(3) NOT NULL", "updated_at + INTERVAL {n} HOUR"),
    "city": ("VARCHAR(60) NOT NULL", "ELT(1 + MOD(id + {n}, 3), 'Manchester', 'Zürich', '東京')"),
    "country": ("CHAR(2) NOT NULL", "ELT(1 + MOD(id + {n}, 3), 'GB', 'CH', 'JP')"),
    "channel": ("ENUM('web', 'app', 'phone') NOT NULL", "1 + MOD(id + {n}, 3)"),
}
_LONG_COLUMNS = {
    "remark": (
        "TEXT",
        r"""REPEAT(CONCAT('Ring at "', MD5(id + {n}), '".\nThank you. '), MOD(id + {n}, 9))""",
    ),
    "details": (
        "JSON",
        "JSON_OBJECT('sku', MD5(id * {n}), 'sizes', JSON_ARRAY(quantity, weight), 'gift', FALSE)",
    ),
}
_UUID = "BIN_TO_UUID(UNHEX(MD5(id)))"


def measure(rig):
    rows = rig.options.rows
    wide_rows = max(rows // _ORDERS_A_WIDE_ROW, 1)

    def load(label, database, rows):
        beside_debezium(rig, label, database, rows, rig.options.rounds)

    load("stamps in key order", rig.orders(rows, scattered=0), rows)
    load("one stamp", rig.orders(rows, orders.ONE_STAMP), rows)
    with rig.database("wide") as database:
        _create_wide(rig, f"{database}.orders", wide_rows)
        load("60 columns", database, wide_rows)
    with rig.database("uuids") as database:
        _create_with_uuid_keys(rig, f"{database}.orders", rows)
        load("UUID keys", database, rows)


def _create_wide(rig, table, rows):
    """The ten columns of the orders, 44 short ones, three of TEXT and three of JSON."""
    kinds = [*_SHORT_COLUMNS.items()] * 4 + [*_LONG_COLUMNS.items()] * 3
    changes, values = [], []
    for n, (name, (type, value)) in enumerate(kinds, start=11):
        changes.append(f"ADD {name}_{n} {type}")
        values.append(value.format(n=n))
    _copy_orders(rig, table, rows, changes, values)


def _create_with_uuid_keys(rig, table, rows):
    """The keys come in random order, so the table's pages are split and lie scattered."""
    changes = [
        "ADD uuid CHAR(36) NOT NULL",
        "DROP PRIMARY KEY, ADD PRIMARY KEY (uuid)",
        "DROP INDEX idx_cdc, ADD INDEX idx_cdc (updated_at, uuid)",
    ]
    _copy_orders(rig, table, rows, changes, [_UUID])


def _copy_orders(rig, table, rows, changes, added_values):
    source = f"{rig.orders(rows)}.orders"
    rig.sql(f"CREATE TABLE {table} LIKE {source}; ALTER TABLE {table} {', '.join(changes)}")
    with rig.unlogged():
        for first in range(1, rows + 1, orders.ROWS_A_STATEMENT):
            rig.sql(
                f"INSERT INTO {table} SELECT *, {', '.join(added_values)} FROM {source} "
                f"WHERE id >= {first} AND id < {first + orders.ROWS_A_STATEMENT}"
            )
        rig.sql(f"ANALYZE TABLE {table}")
