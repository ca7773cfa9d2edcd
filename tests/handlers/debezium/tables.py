"""The tables and the writes that both Debezium and our daemon are given."""

from itertools import zip_longest

_FRACTIONS = range(7)
_POLYGON = "POLYGON((0 0,4 0,4 4,0 0))"


def _shape(text, srid=0):
    return f"ST_GeomFromText('{text}', {srid})"


VALUES = {
    "TINYINT": ["127", "-128"],
    "TINYINT(1)": ["0", "1", "2", "-1"],
    "BOOLEAN": ["FALSE", "TRUE", "2"],
    "TINYINT UNSIGNED": ["255", "0"],
    "SMALLINT": ["32767", "-32768"],
    "SMALLINT UNSIGNED": ["65535"],
    "MEDIUMINT": ["8388607", "-8388608"],
    "MEDIUMINT UNSIGNED": ["16777215"],
    "INT": ["2147483647", "-2147483648"],
    "INT UNSIGNED": ["4294967295"],
    "INT(5) ZEROFILL": ["42"],
    "BIGINT": ["9223372036854775807", "-9223372036854775808"],
    "BIGINT UNSIGNED": ["0", "9223372036854775807", "9223372036854775808", "18446744073709551615"],
    "BIT(1)": ["0", "1"],
    "BIT(2)": ["0", "2"],
    "BIT(8)": ["0", "1", "255"],
    "BIT(12)": ["0", "1", "256", "2748"],
    "BIT(64)": ["0", "1", "72623859790382856", "18446744073709551615"],
    "YEAR": ["1901", "2155", "0", "2000"],
    "DECIMAL(12,2)": ["19.90", "-0.01", "0", "1.27", "1.28", "-1.28", "-1.29", "9999999999.99"],
    "DECIMAL(8,2) ZEROFILL": ["1.50", "0"],
    "DECIMAL": ["0", "-32768", "32768"],
    "DECIMAL(20,10)": ["0", "0.0000000001"],
    "DECIMAL(65,30)": [f"{'9' * 35}.{'9' * 30}", f"-0.{'0' * 29}1", "0"],
    "DECIMAL(65,0)": ["9" * 65, "-" + "9" * 65],
    "FLOAT": ["0.5", "0.1", "16777216", "-3.4e38", "1e-38", "1.2345678", "0", "3.4028234e38"],
    "FLOAT UNSIGNED": ["0.1", "1000.00006"],
    "FLOAT(8,2)": ["19.9", "-0.01", "999999.99"],
    "DOUBLE": ["0.1e0", "0.10000000000000002e0", "1.7976931348623157e308", "5e-324", "0"],
    "DOUBLE(10,3)": ["19.9"],
    "DATE": [
        *("'2025-01-31'", "'1969-12-31'", "'9999-12-31'", "'1000-01-01'", "'0000-00-00'"),
        *("'2022-11-00'", "'0001-01-01'", "'0069-05-06'", "'0070-05-06'", "'0100-05-06'"),
        "'0000-01-01'",
    ],
    **{
        f"DATETIME({digits})": [
            *("'2025-01-31 09:30:00.123456'", "'1969-12-31 23:59:58.123456'"),
            *("'9999-12-31 23:59:59'", "'1000-01-01 00:00:00'", "'0000-00-00 00:00:00'"),
            *("'2022-11-00 01:02:03'", "'0001-01-01 00:00:00'", "'0099-05-06 01:02:03'"),
        ]
        for digits in _FRACTIONS
    },
    **{
        f"TIMESTAMP({digits}) NULL": [
            *("'2025-01-31 09:30:00.123456'", "'2025-01-31 09:30:00'", "'2025-01-31 09:30:00.1'"),
            *("'1970-01-01 00:00:01'", "'2038-01-19 03:14:07'", "0"),
        ]
        for digits in _FRACTIONS
    },
    **{
        f"TIME({digits})": [
            *("'09:30:00.123456'", "'00:00:00'", "'838:59:59'", "'-838:59:59'", "'-00:30:00'"),
            *("'-01:02:03.123456'", "'-00:00:00.5'"),
        ]
        for digits in (0, 3, 6)
    },
    "CHAR(5)": ["'a'", "'a '", "''"],
    "VARCHAR(40)": ["'a '", "''", r"'\t\r\n\\ \" '''", "'é😀'", r"'a\0b'"],
    "VARCHAR(10) CHARSET latin1": ["'é€'"],
    "VARCHAR(10) COLLATE utf8mb4_bin": ["'é'"],
    **{f"{size}TEXT": ["'ü'", "''"] for size in ("TINY", "", "MEDIUM", "LONG")},
    "ENUM('a','b c','d,e')": ["'a'", "'b c'", "'none of them'", "'d,e'"],
    "SET('a','b','c')": ["'c,a'", "'b'", "''"],
    "BINARY(3)": ["x'00ff00'", "x'01'", "x''"],
    "VARBINARY(9)": ["x'00'", "x''", "x'fbff'"],
    **{f"{size}BLOB": ["x'00ff'", "x''"] for size in ("TINY", "", "MEDIUM", "LONG")},
    "JSON": [
        *("""'{"b": [1, 18446744073709551615], "aa": {"c": null}}'""", "'null'", "'\"a, b: c\"'"),
        *("'[]'", "'1.5'", "'[1.0, 1e300, 1e-7, true]'", r"""'{"é😀": "\\n\\"\\u0001/"}'"""),
    ],
    "GEOMETRY": [_shape("POINT(1 2)"), _shape("LINESTRING(1 2,3 4)", 4326), _shape(_POLYGON, 3857)],
    "POINT": [_shape("POINT(1 2.5)"), _shape("POINT(10 20)", 4326)],
    "POINT SRID 4326": [_shape("POINT(48.85 2.35)", 4326)],
    "LINESTRING": [_shape("LINESTRING(1 2,3 4)")],
    "POLYGON": [_shape(_POLYGON)],
    "MULTIPOINT": [_shape("MULTIPOINT(1 2,3 4)")],
    "MULTILINESTRING": [_shape("MULTILINESTRING((1 2,3 4))")],
    "MULTIPOLYGON": [_shape("MULTIPOLYGON(((0 0,4 0,4 4,0 0)))")],
    "GEOMETRYCOLLECTION": [
        _shape("GEOMETRYCOLLECTION(POINT(1 2))"),
        _shape("GEOMETRYCOLLECTION EMPTY"),
    ],
}


def _every_type():
    """Each column is named after its type. The last row is all NULL."""
    names = (kind.partition("('")[0].lower() for kind in VALUES)
    columns = ", ".join(f"`{name}` {kind}" for name, kind in zip(names, VALUES, strict=True))
    rows = [*zip_longest(*VALUES.values(), fillvalue="NULL"), ["NULL"] * len(VALUES)]
    values = ", ".join(f"({id}, {', '.join(row)})" for id, row in enumerate(rows, 1))
    return f"id INT PRIMARY KEY, {columns}", values


TABLES = {
    "every_type": _every_type(),
    "required": (
        """id INT PRIMARY KEY, d DATE NOT NULL, dt DATETIME NOT NULL, dt6 DATETIME(6) NOT NULL,
        ts TIMESTAMP NOT NULL, ts3 TIMESTAMP(3) NOT NULL""",
        "(1, 0, 0, 0, 0, 0), (2, '2022-11-00', '2022-00-01 01:02:03', '2022-11-00 01:02:03', 0, 0)",
    ),
    "defaults": ("id INT PRIMARY KEY, n INT DEFAULT 7", "(1, NULL), (2, 3)"),
    "composite": (
        """note TEXT, price DECIMAL(6,2), day DATE, code VARBINARY(4), name VARCHAR(9),
        big BIGINT UNSIGNED, at DATETIME(6), PRIMARY KEY (name, day, price, code, big, at)""",
        """('n', 19.9, '2025-01-31', x'00ff', 'é😀"/', 18446744073709551615,
          '2025-01-31 09:30:00.5'),
        (NULL, -1, '1969-01-01', '', CONCAT('a', CHAR(10, 27, 127, 92), 'u001b'), 1,
          '1960-01-01')""",
    ),
    "unique_key": ("a INT, code CHAR(2) NOT NULL, UNIQUE KEY (code)", "(1, 'ab')"),
    "keyless": ("a INT, b TEXT", "(1, 'x'), (2, NULL)"),
}

SESSION = "SET sql_mode = '', time_zone = '+00:00'"
CREATE = "; ".join(f"CREATE TABLE {name} ({columns})" for name, (columns, _) in TABLES.items())
INSERT = "; ".join(f"INSERT INTO {name} VALUES {rows}" for name, (_, rows) in TABLES.items())
UPDATE = "UPDATE defaults SET n = 4 WHERE id = 2"
DELETE = "; ".join(f"DELETE FROM {name}" for name in TABLES)
