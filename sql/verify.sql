-- Comparing a captured table with its copy.

-- name: key_directions
SELECT COLUMN_NAME, COLLATION = 'D' FROM information_schema.STATISTICS
WHERE TABLE_SCHEMA = {database} AND TABLE_NAME = {name} AND INDEX_NAME = 'PRIMARY'
ORDER BY SEQ_IN_INDEX

-- name: key_page
SELECT {mark} {columns} FROM {table} FORCE INDEX (PRIMARY)
WHERE {condition} ORDER BY {order} LIMIT {limit} OFFSET {offset}

-- name: checksum
-- A row's digest covers its key, so no two are alike and none can cancel another.
-- A result that passes max_allowed_packet is NULL. The UUID then keeps the checksums from agreeing.
SELECT {mark} COUNT(*), BIT_XOR(digest) FROM (
  SELECT CAST(CONV(LEFT(SHA2(IFNULL(CONCAT({values}), CAST(UUID() AS BINARY)), 256), 16), 16, 10)
    AS UNSIGNED) AS digest
  FROM {table} {hint} WHERE {condition} LIMIT {limit}
) AS some_rows

-- name: lookup_range
-- A version that has no note puts the ledger in doubt, as `next_noted_version` will record.
SELECT r.version,
  IF(l.noted_version <> c.version, c.version + 1, IF(r.doubted_version < l.doubted_version, l.doubted_version, 0)),
  IF(problem IS NULL, compared_at, read_at) AS passed_at,
  (SELECT COUNT(*) FROM {entries} AS e WHERE e.capture = {capture} AND range_id = {id} AND kind <> 3)
FROM {ranges} AS r JOIN {ledgers} AS l USING (capture) JOIN {captures} AS c USING (capture)
WHERE r.id = {id}

-- name: lookup_loose_count
SELECT COUNT(*) FROM {entries} FORCE INDEX (pcdc_range) WHERE capture = {capture} AND range_id = 0 AND id <= {last}

-- name: lookup_oldest
SELECT IF(problem IS NULL, compared_at, read_at) AS passed_at, COUNT(*),
  MAX(claim IS NOT NULL AND NOT {is_free}), MAX(error_counter),
  (SELECT MAX(cost) FROM {ranges} WHERE capture = {capture})
FROM {ranges} WHERE capture = {capture} GROUP BY passed_at ORDER BY passed_at LIMIT 1
