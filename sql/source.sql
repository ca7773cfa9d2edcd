-- Reading a captured table. `mark` tells the commit barrier that a statement is ours, and only reads.

-- name: whoami
SELECT CONCAT_WS('/', @@hostname, @@port, @@server_id /*!50700 , @@server_uuid */ /*M! , @@datadir */)

-- name: clock
SELECT UTC_TIMESTAMP(6), {server_offset}

-- name: server_offset
TIMESTAMPDIFF(SECOND, {utc}, CONVERT_TZ({utc}, '+00:00', @@global.time_zone))

-- name: fingerprint
(SELECT CONCAT(COUNT(*), '/', SUM(CRC32(CONCAT_WS('/', ORDINAL_POSITION, HEX(COLUMN_NAME),
   HEX(COLUMN_TYPE), IS_NULLABLE, HEX(COLLATION_NAME), COLUMN_KEY = 'PRI'))))
 FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = {database} AND TABLE_NAME = {name})

-- name: describe
SELECT {mark} 1 FROM {table} LIMIT 0;
SELECT {fingerprint};
SELECT TABLE_TYPE, ENGINE, TABLE_ROWS, /*M! NOT */ FALSE AS is_mariadb FROM information_schema.TABLES
WHERE TABLE_SCHEMA = {database} AND TABLE_NAME = {name};
SELECT COLUMN_NAME, COLUMN_TYPE, IS_NULLABLE = 'YES', CHARACTER_SET_NAME, COLLATION_NAME, EXTRA
FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = {database} AND TABLE_NAME = {name}
ORDER BY ORDINAL_POSITION;
SELECT INDEX_NAME, COLUMN_NAME, COLLATION = 'D' FROM information_schema.STATISTICS
WHERE TABLE_SCHEMA = {database} AND TABLE_NAME = {name}
  /*!80000 AND IS_VISIBLE = 'YES' */ /*M!100600 AND IGNORED = 'NO' */
ORDER BY INDEX_NAME, SEQ_IN_INDEX

-- name: mariadb_definition
-- Its JSON is LONGTEXT with a check, which information_schema hides from a grant on one table.
SHOW CREATE TABLE {table}

-- name: stamp_at
-- NULL if there is no such row. A NULL stamp is given as a zero one: both sort first.
(SELECT IFNULL(CAST({stamp} AS CHAR), '0000-00-00') FROM {table} FORCE INDEX ({index})
 WHERE {condition} ORDER BY {stamp} {direction} LIMIT 1 OFFSET {offset})

-- name: count
SELECT {mark} COUNT(*) FROM (
  SELECT 1 FROM {table} FORCE INDEX ({index}) WHERE {condition} LIMIT {limit}
) AS some_rows

-- name: page
SELECT {mark} {columns} FROM {table} FORCE INDEX ({index})
WHERE {condition} ORDER BY {order} LIMIT {limit}

-- name: stray
-- Asking for columns that the index lacks has InnoDB itself test the entries, in half the time.
SELECT {mark} {columns} FROM {table} FORCE INDEX ({index}) WHERE {condition} AND NOT {keys} LIMIT 1

-- name: by_key
SELECT {mark} {columns} FROM {table} FORCE INDEX (PRIMARY) WHERE {condition}

-- name: triggers
(SELECT COUNT(*) FROM information_schema.TRIGGERS
 WHERE EVENT_OBJECT_SCHEMA = {database} AND EVENT_OBJECT_TABLE = {name} AND TRIGGER_NAME IN {triggers})

-- name: trigger_bodies
SELECT TRIGGER_NAME, ACTION_STATEMENT FROM information_schema.TRIGGERS
WHERE EVENT_OBJECT_SCHEMA = {database} AND EVENT_OBJECT_TABLE = {name}

-- name: note_delete
-- IGNORE, or on MariaDB a key that Unicode cannot spell would fail the user's own statement.
INSERT IGNORE INTO {deletes} (deleted_at, row_key) SELECT UTC_TIMESTAMP(6) AS {shape}, {old_key} FROM DUAL

-- name: note_rekey
{note_delete} WHERE CAST({old_key} AS BINARY) <> CAST({new_key} AS BINARY)

-- name: cascades
SELECT CONSTRAINT_NAME FROM information_schema.REFERENTIAL_CONSTRAINTS
WHERE CONSTRAINT_SCHEMA = {database} AND TABLE_NAME = {name}
  AND (UPDATE_RULE IN ('CASCADE', 'SET NULL') OR DELETE_RULE IN ('CASCADE', 'SET NULL'))
