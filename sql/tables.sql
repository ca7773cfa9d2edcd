-- Asking the server what a table is like.

-- name: fingerprint
(SELECT CONCAT(COUNT(*), '/', SUM(CRC32(CONCAT_WS('/', ORDINAL_POSITION, HEX(COLUMN_NAME),
   HEX(COLUMN_TYPE), IS_NULLABLE, HEX(COLLATION_NAME), COLUMN_KEY = 'PRI'))))
 FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = {database} AND TABLE_NAME = {name})

-- name: describe
SELECT {mark} 1 FROM {table} LIMIT 0;
SELECT {fingerprint};
SELECT TABLE_TYPE, ENGINE, TABLE_ROWS, AVG_ROW_LENGTH, /*M! NOT */ FALSE AS is_mariadb FROM information_schema.TABLES
WHERE TABLE_SCHEMA = {database} AND TABLE_NAME = {name};
SELECT COLUMN_NAME, COLUMN_TYPE, IS_NULLABLE = 'YES', CHARACTER_SET_NAME, COLLATION_NAME,
  COLUMN_KEY = 'PRI', EXTRA
FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = {database} AND TABLE_NAME = {name}
ORDER BY ORDINAL_POSITION;
SELECT INDEX_NAME, COLUMN_NAME, COLLATION = 'D', SUB_PART, NON_UNIQUE = 0, INDEX_TYPE IN ('BTREE', 'LSMTREE')
FROM information_schema.STATISTICS
WHERE TABLE_SCHEMA = {database} AND TABLE_NAME = {name}
  /*!80000 AND IS_VISIBLE = 'YES' */ /*M!100600 AND IGNORED = 'NO' */
ORDER BY INDEX_NAME, SEQ_IN_INDEX

-- name: describe_many
-- As `describe` and `fingerprint` have it, with the table's name first.
SELECT {mark} TABLE_NAME, TABLE_TYPE, ENGINE, TABLE_ROWS, AVG_ROW_LENGTH, /*M! NOT */ FALSE FROM information_schema.TABLES
WHERE TABLE_SCHEMA = {database} AND TABLE_NAME IN {names};
SELECT {mark} TABLE_NAME, COLUMN_NAME, COLUMN_TYPE, IS_NULLABLE = 'YES', CHARACTER_SET_NAME, COLLATION_NAME,
  COLUMN_KEY = 'PRI', EXTRA, CRC32(CONCAT_WS('/', ORDINAL_POSITION, HEX(COLUMN_NAME),
  HEX(COLUMN_TYPE), IS_NULLABLE, HEX(COLLATION_NAME), COLUMN_KEY = 'PRI'))
FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = {database} AND TABLE_NAME IN {names}
ORDER BY ORDINAL_POSITION;
SELECT {mark} TABLE_NAME, INDEX_NAME, COLUMN_NAME, COLLATION = 'D', SUB_PART, NON_UNIQUE = 0,
  INDEX_TYPE IN ('BTREE', 'LSMTREE')
FROM information_schema.STATISTICS
WHERE TABLE_SCHEMA = {database} AND TABLE_NAME IN {names}
  /*!80000 AND IS_VISIBLE = 'YES' */ /*M!100600 AND IGNORED = 'NO' */
ORDER BY INDEX_NAME, SEQ_IN_INDEX

-- name: change_hints
-- An ALTER moves CREATE_TIME. A TRUNCATE on MariaDB may show only in the number of rows.
-- A large number is an estimate, which the server revises some seconds after the writes.
SELECT {mark} {database}, TABLE_NAME, UPDATE_TIME, CREATE_TIME, LEAST(TABLE_ROWS, 1000) FROM information_schema.TABLES
WHERE TABLE_SCHEMA = {database} AND TABLE_NAME IN {names}

-- name: definition
-- MariaDB's JSON is LONGTEXT with a check, which information_schema hides from a grant on one table.
SHOW CREATE TABLE {table}

-- name: key_candidates
-- MariaDB keeps a unique index that is too long for InnoDB as a hash.
SELECT INDEX_NAME, COLUMN_NAME, SUB_PART, NULLABLE <> 'YES' AND INDEX_TYPE = 'BTREE'
FROM information_schema.STATISTICS
WHERE TABLE_SCHEMA = {database} AND TABLE_NAME = {name} AND NON_UNIQUE = 0
ORDER BY INDEX_NAME, SEQ_IN_INDEX;
SELECT CONCAT_WS(' ', PARTITION_EXPRESSION, SUBPARTITION_EXPRESSION) FROM information_schema.PARTITIONS
WHERE TABLE_SCHEMA = {database} AND TABLE_NAME = {name} LIMIT 1

-- name: advised_alter
-- A default SQL mode refuses a table that has zero dates. This one is still strict, so no value is cut.
SET SESSION sql_mode = 'STRICT_ALL_TABLES,ALLOW_INVALID_DATES,NO_ENGINE_SUBSTITUTION', lock_wait_timeout = 5{history};
ALTER TABLE {table} {clauses};
SET SESSION sql_mode = DEFAULT

-- name: stamp_trigger
-- After a swap by RENAME, the name is still taken by the old table's trigger.
DROP TRIGGER IF EXISTS {trigger}; CREATE TRIGGER {trigger} BEFORE INSERT ON {table} FOR EACH ROW SET {assignment}

-- name: stamp_a_timestamp
-- NOW() is a local time, which is ambiguous in the hour that repeats when summer time ends.
@pcdc_zone = @@time_zone, time_zone = '+00:00', NEW.{stamp} = NOW(6), time_zone = @pcdc_zone

-- name: stamp_a_datetime
NEW.{stamp} = NOW(6)

-- name: stamp_source
SELECT IFNULL(CAST(COLUMN_DEFAULT AS CHAR), ''), CAST(GENERATION_EXPRESSION AS CHAR)
FROM information_schema.COLUMNS
WHERE TABLE_SCHEMA = {database} AND TABLE_NAME = {name} AND COLUMN_NAME = {stamp}

-- name: before_triggers
-- MariaDB lists a trigger without its body to an account that may write to the table.
SELECT TRIGGER_NAME, EVENT_MANIPULATION, IFNULL(ACTION_STATEMENT, '') FROM information_schema.TRIGGERS
WHERE EVENT_OBJECT_SCHEMA = {database} AND EVENT_OBJECT_TABLE = {name}
  AND ACTION_TIMING = 'BEFORE' AND EVENT_MANIPULATION <> 'DELETE'

-- name: like
SELECT {text} LIKE {pattern}

-- name: cascades_and_partitions
SELECT CONSTRAINT_NAME FROM information_schema.REFERENTIAL_CONSTRAINTS
WHERE CONSTRAINT_SCHEMA = {database} AND TABLE_NAME = {name}
  AND (UPDATE_RULE IN ('CASCADE', 'SET NULL') OR DELETE_RULE IN ('CASCADE', 'SET NULL'));
SELECT 1 FROM information_schema.TABLES
WHERE TABLE_SCHEMA = {database} AND TABLE_NAME = {name} AND CREATE_OPTIONS LIKE '%partitioned%'
