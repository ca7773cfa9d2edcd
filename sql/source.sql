-- Reading a captured table. `mark` tells the commit barrier that a statement is ours, and only reads.

-- name: whoami
SELECT CONCAT_WS('/', @@hostname, @@port, @@server_id /*!50700 , @@server_uuid */ /*M! , @@datadir */)

-- name: proof
-- It ends each request. `token` tells its result from those of the request.
SELECT {mark} {server}, {token}

-- name: server_start
SELECT {mark} UNIX_TIMESTAMP();
SHOW GLOBAL STATUS LIKE 'Uptime'

-- name: clock
SELECT {mark} UTC_TIMESTAMP(6), {server_offset}

-- name: server_offset
TIMESTAMPDIFF(SECOND, {utc}, CONVERT_TZ({utc}, '+00:00', @@global.time_zone))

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

-- name: by_key
SELECT {mark} {columns} FROM {table} {hint} WHERE {condition}

-- name: validate_sql
-- Preparing checks a statement's syntax, names and rights, and accepts only one statement.
PREPARE pcdc_trial FROM {statement};
DEALLOCATE PREPARE pcdc_trial

-- name: key_walk
SELECT {mark} {columns} FROM {table} {hint}
WHERE {condition} {order} LIMIT {limit} OFFSET {offset}

-- name: equal_keys
SELECT {mark} 1 FROM {table} {hint} WHERE {condition} GROUP BY {key} HAVING COUNT(*) > 1 LIMIT 1

-- name: text_ranks
-- Each text's rank in a collation. A text comes as the hex of its UTF-8, or of its stored bytes.
SELECT {mark} number, DENSE_RANK() OVER (ORDER BY {value})
FROM JSON_TABLE({texts}, '$[*]' COLUMNS (
  number FOR ORDINALITY, is_stored INT PATH '$[0]', digits {hex_type} CHARACTER SET ascii PATH '$[1]'
)) AS texts

-- name: oldest_in_sample
-- The oldest stamp that meets a condition, among the first entries of an index.
(SELECT CAST(MIN({stamp}) AS CHAR) FROM (
   SELECT {columns} FROM {table} FORCE INDEX ({index}) WHERE {sampled} LIMIT {limit}
 ) AS sample WHERE {condition})
