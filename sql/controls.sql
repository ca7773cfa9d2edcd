-- What people have asked of a capture, for all nodes. A capture with no row runs.

-- name: read_controls
SELECT capture, mode, restarts, wakeups, problem FROM {controls}
WHERE mode <> 'running' OR restarts OR wakeups OR problem IS NOT NULL

-- name: set_control
INSERT INTO {controls} (capture) VALUES {rows} ON DUPLICATE KEY UPDATE capture = capture;
UPDATE {controls} SET {change} WHERE capture IN {names}

-- name: forget_removed
UPDATE {controls} SET mode = 'running' WHERE mode = 'removed' AND capture IN {names}

-- name: read_names
SELECT names FROM {controls} WHERE capture = {name}

-- name: is_named
SELECT JSON_CONTAINS(names, {name}) FROM {controls} WHERE capture = {pattern}

-- name: stored_captures
SELECT capture, source FROM {captures}

-- name: base_tables
SELECT {mark} TABLE_NAME FROM information_schema.TABLES
WHERE TABLE_SCHEMA = {database} AND TABLE_TYPE IN ('BASE TABLE', 'SYSTEM VERSIONED')

-- name: base_tables_checksum
SELECT {mark} COUNT(*), SUM(CRC32(TABLE_NAME)) FROM information_schema.TABLES
WHERE TABLE_SCHEMA = {database} AND TABLE_TYPE IN ('BASE TABLE', 'SYSTEM VERSIONED')

-- name: tables_with_column
SELECT {mark} TABLE_NAME FROM information_schema.COLUMNS
WHERE TABLE_SCHEMA = {database} AND LOWER(COLUMN_NAME) = LOWER({column})

-- name: our_triggers
SELECT TRIGGER_SCHEMA, TRIGGER_NAME, IFNULL(ACTION_STATEMENT, '')
FROM information_schema.TRIGGERS WHERE TRIGGER_NAME LIKE 'zzz\_pcdc\_%'

-- name: our_tables
SELECT TABLE_NAME FROM information_schema.TABLES
WHERE TABLE_SCHEMA = {state_database} AND TABLE_NAME LIKE 'zzz\_pcdc\_%'

-- name: replay_is_unfinished
SELECT 1 FROM {progress} WHERE track > {first_load_track} AND is_complete = 0 LIMIT 1

-- name: cancel_replays
UPDATE {progress} SET is_complete = 1, goal = NULL, claim = NULL, error_counter = 0
WHERE track > {first_load_track} AND (is_complete = 0 OR goal IS NOT NULL)

-- name: cancel_ledger_replay
-- A range stays in doubt if it was so before the replay, or if a newer doubt has come since.
UPDATE {ranges} AS r JOIN {ledgers} AS l USING (capture)
SET r.doubted_version = IF(l.doubted_version = l.load_version AND r.doubted_version >= l.doubt_before_load,
                           l.doubted_version, r.doubted_version),
  r.load_version = l.load_version
WHERE l.capture = {capture} AND r.load_version BETWEEN 1 AND l.load_version - 1
