-- For state in an SQLite file. `sqlite_x` takes the place of the statement `x` of another file.
-- pcdc_async/state/sqlite/dialect.py respells these and all others, so they use MySQL's words too.
-- sql/schema.sql explains the columns. Times are microseconds since 1970.

-- name: sqlite_create_sequence
CREATE TABLE IF NOT EXISTS {sequence} ( /* pcdc-async format 1 */
  sequence INTEGER PRIMARY KEY AUTOINCREMENT
)

-- name: sqlite_create_source
CREATE TABLE IF NOT EXISTS {source} ( /* pcdc-async format 1 */
  id INTEGER PRIMARY KEY, facts TEXT NOT NULL
)

-- name: sqlite_create_captures
CREATE TABLE IF NOT EXISTS {captures} ( /* pcdc-async format 1 */
  capture TEXT NOT NULL PRIMARY KEY, source TEXT NOT NULL, version INTEGER NOT NULL DEFAULT 0
)

-- name: sqlite_create_dead_letters
CREATE TABLE IF NOT EXISTS {dead_letters} ( /* pcdc-async format 1 */
  capture TEXT NOT NULL, key_digest BLOB NOT NULL, row_key TEXT NOT NULL, error TEXT NOT NULL,
  failed_at INTEGER NOT NULL,
  PRIMARY KEY (capture, key_digest)
)

-- name: sqlite_create_controls
CREATE TABLE IF NOT EXISTS {controls} ( /* pcdc-async format 1 */
  capture TEXT NOT NULL PRIMARY KEY, mode TEXT NOT NULL DEFAULT 'running',
  restarts INTEGER NOT NULL DEFAULT 0, wakeups INTEGER NOT NULL DEFAULT 0, problem TEXT, names TEXT
)

-- name: sqlite_create_gaps
CREATE TABLE IF NOT EXISTS {gaps} ( /* pcdc-async format 1 */
  id INTEGER PRIMARY KEY AUTOINCREMENT, capture TEXT NOT NULL,
  after_version INTEGER NOT NULL, before_version INTEGER NOT NULL,
  UNIQUE (capture, id)
)

-- name: sqlite_create_audits
CREATE TABLE IF NOT EXISTS {audits} ( /* pcdc-async format 1 */
  id INTEGER PRIMARY KEY AUTOINCREMENT, capture TEXT NOT NULL UNIQUE, mark_name TEXT NOT NULL,
  mark INTEGER NOT NULL DEFAULT 0, birth TEXT, landmarks TEXT, reason TEXT, noticed_at INTEGER,
  recheck_at INTEGER, needs_person INTEGER NOT NULL DEFAULT 0, surplus_after INTEGER, may_delete INTEGER NOT NULL DEFAULT 0,
  position TEXT, verified_at INTEGER NOT NULL,
  lock_expire_time INTEGER NOT NULL, worker_id INTEGER, node TEXT, claim INTEGER,
  error_counter INTEGER NOT NULL DEFAULT 0, last_error TEXT, failed_at INTEGER, attempted_since INTEGER,
  created_at INTEGER NOT NULL, updated_at INTEGER NOT NULL
)

-- name: sqlite_create_progress
CREATE TABLE IF NOT EXISTS {progress} ( /* pcdc-async format 1.1 */
  id INTEGER PRIMARY KEY AUTOINCREMENT, track INTEGER NOT NULL DEFAULT 0, seq INTEGER NOT NULL,
  lower_boundary INTEGER, upper_boundary INTEGER NOT NULL, goal INTEGER, stamp_type TEXT,
  sealed_at INTEGER, utc_offset INTEGER, expected_qty INTEGER, is_complete INTEGER NOT NULL DEFAULT 0,
  lock_expire_time INTEGER NOT NULL, worker_id INTEGER, node TEXT, claim INTEGER,
  error_counter INTEGER NOT NULL DEFAULT 0, last_error TEXT, failed_at INTEGER,
  progress_datetime INTEGER NOT NULL DEFAULT '1000-01-01', progress_id INTEGER, progress_key TEXT,
  processed_qty INTEGER NOT NULL DEFAULT 0, created_at INTEGER NOT NULL, updated_at INTEGER NOT NULL,
  attempted_since INTEGER, key_range TEXT, uncut_qty INTEGER,
  UNIQUE (track, seq),
  UNIQUE (is_complete, track, lock_expire_time, id)
)

-- name: sqlite_create_ledgers
CREATE TABLE IF NOT EXISTS {ledgers} ( /* pcdc-async format 1 */
  capture TEXT NOT NULL PRIMARY KEY, signature INTEGER, noted_version INTEGER NOT NULL,
  doubted_version INTEGER NOT NULL DEFAULT 1, load_version INTEGER NOT NULL DEFAULT 1,
  doubt_before_load INTEGER NOT NULL DEFAULT 1, skips_old_rows INTEGER NOT NULL
)

-- name: sqlite_create_ranges
CREATE TABLE IF NOT EXISTS {ranges} ( /* pcdc-async format 1 */
  id INTEGER PRIMARY KEY AUTOINCREMENT, capture TEXT NOT NULL, signature INTEGER NOT NULL,
  after_key BLOB, through_key BLOB, is_end INTEGER NOT NULL, version INTEGER NOT NULL,
  doubted_version INTEGER NOT NULL DEFAULT 0, load_version INTEGER NOT NULL DEFAULT 0,
  is_settled INTEGER NOT NULL DEFAULT 0, read_at INTEGER NOT NULL DEFAULT '1000-01-01',
  compared_at INTEGER NOT NULL DEFAULT '1000-01-01', changed_at INTEGER, row_count INTEGER, fill REAL,
  cost REAL NOT NULL DEFAULT 0, problem TEXT,
  lock_expire_time INTEGER NOT NULL, worker_id INTEGER, node TEXT, claim INTEGER,
  error_counter INTEGER NOT NULL DEFAULT 0, last_error TEXT, failed_at INTEGER, attempted_since INTEGER,
  created_at INTEGER NOT NULL, updated_at INTEGER NOT NULL
);
CREATE INDEX IF NOT EXISTS pcdc_read ON {ranges} (capture, read_at);
CREATE INDEX IF NOT EXISTS pcdc_changed ON {ranges} (capture, changed_at);
CREATE INDEX IF NOT EXISTS pcdc_end ON {ranges} (capture, is_end);
CREATE INDEX IF NOT EXISTS pcdc_settled ON {ranges} (capture, is_settled)

-- name: sqlite_create_entries
CREATE TABLE IF NOT EXISTS {entries} ( /* pcdc-async format 1 */
  id INTEGER PRIMARY KEY AUTOINCREMENT, capture TEXT NOT NULL, range_id INTEGER NOT NULL,
  kind INTEGER NOT NULL, version INTEGER NOT NULL, entry_count INTEGER NOT NULL,
  file_at INTEGER NOT NULL, created_at INTEGER NOT NULL, data BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS pcdc_range ON {entries} (capture, range_id, file_at)

-- name: sqlite_state_tables
-- The functions given_name and stored_name are those of dialect.py.
SELECT given_name(name), SUBSTR(sql, INSTR(sql, '( /* ') + 5) FROM sqlite_master
WHERE type = 'table' AND IF(INSTR(name, '^'), given_name(name), name) IN {names}

-- name: sqlite_our_tables
SELECT given_name(name) FROM sqlite_master WHERE type = 'table' AND name GLOB 'zzz_pcdc_*'

-- name: sqlite_our_columns
SELECT name FROM pragma_table_info(stored_name({name}))

-- name: sqlite_our_primary_key
SELECT name FROM pragma_table_info(stored_name({name})) WHERE pk ORDER BY pk

-- name: sqlite_unique_number
INSERT INTO {sequence} DEFAULT VALUES;
DELETE FROM {sequence} WHERE sequence + 1000 < LAST_INSERT_ID()

-- name: sqlite_delete_some
DELETE FROM {table} WHERE rowid IN (SELECT rowid FROM {table} WHERE {rows} LIMIT {limit})

-- name: sqlite_is_named
SELECT EXISTS (SELECT 1 FROM JSON_EACH(names) WHERE value = JSON_EXTRACT({name}, '$'))
FROM {controls} WHERE capture = {pattern} AND names IS NOT NULL

-- name: sqlite_next_version
UPDATE {captures} SET version = GREATEST(version + {count}, UTC_TIMESTAMP(6))
WHERE capture = {capture} AND version >= {known} AND {condition} RETURNING version INTO @insert_id

-- name: sqlite_birth
-- A file cannot tell that it is a copy.
SELECT NULL

-- name: sqlite_give_up_load
UPDATE {ranges} AS r SET load_version = l.load_version
FROM {ledgers} AS l WHERE r.capture = {capture} AND l.capture = {capture}

-- name: sqlite_cancel_ledger_replay
UPDATE {ranges} AS r
SET doubted_version = IF(l.doubted_version = l.load_version AND r.doubted_version >= l.doubt_before_load,
                         l.doubted_version, r.doubted_version),
  load_version = l.load_version
FROM {ledgers} AS l
WHERE r.capture = {capture} AND l.capture = {capture} AND r.load_version BETWEEN 1 AND l.load_version - 1

-- name: sqlite_range_offers
SELECT * FROM (
  SELECT {lane}, id, read_at, cost, r.load_version < l.load_version, fill
  FROM {ledgers} AS l CROSS JOIN {ranges} AS r INDEXED BY {index} ON r.capture = {capture}
  WHERE l.capture = {capture} AND {condition} AND {is_due} AND {is_rested} AND {is_free}
  ORDER BY {order} LIMIT {limit}
)

-- name: sqlite_take_in_range
UPDATE {ranges} AS a
SET through_key = b.through_key, is_end = b.is_end, version = GREATEST(a.version, b.version),
  doubted_version = LEAST(a.doubted_version, b.doubted_version), load_version = LEAST(a.load_version, b.load_version),
  is_settled = a.is_settled AND b.is_settled, problem = COALESCE(a.problem, b.problem),
  read_at = LEAST(a.read_at, b.read_at), compared_at = LEAST(a.compared_at, b.compared_at),
  row_count = a.row_count + b.row_count, fill = a.fill + b.fill, cost = a.cost + b.cost, claim = NULL
FROM {ranges} AS b WHERE a.id = {first} AND b.id = {second} AND @pcdc_ok

-- name: sqlite_status_head
PRINTF('%020d|%d|%s|%d', seq, upper_boundary, stamp_type, goal > upper_boundary)
