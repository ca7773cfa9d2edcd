-- A capture's partitions. Those of one track form a chain, numbered by `seq`, whose last row is its head.
-- A load by key covers all stamps in each partition, and `key_range` narrows it. While more is to cut,
-- its head is an empty row that holds the rest of the keys, and in `uncut_qty` an estimate of their rows.

-- name: register
INSERT INTO {captures} (capture, source) VALUES ({capture}, {source})
ON DUPLICATE KEY UPDATE source = IF({replacing} OR NOT EXISTS (SELECT 1 FROM {progress}), {source}, source)

-- name: registered_source
SELECT source FROM {captures} WHERE capture = {capture} AND EXISTS (SELECT 1 FROM {progress})

-- name: change_source
UPDATE {captures} SET source = {source} WHERE capture = {capture}

-- name: next_version
-- The stored version is a floor, so versions rise on every node even if the clock steps back.
-- Gives the last of `count` versions, all above the old floor. It matches no row if the floor has gone back.
UPDATE {captures}
SET version = LAST_INSERT_ID(GREATEST(version + {count}, TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))))
WHERE capture = {capture} AND version >= {known} AND {condition}

-- name: partition_columns
track, lower_boundary, upper_boundary, stamp_type, error_counter, processed_qty,
  progress_datetime, progress_id, progress_key, {key_range}, goal

-- name: heads
SELECT track, seq, upper_boundary, stamp_type, sealed_at, utc_offset, goal, {key_range}, {uncut_qty},
  EXISTS (SELECT 1 FROM {progress} AS other FORCE INDEX (pcdc_claimable)
          WHERE other.is_complete = 0 AND other.track = head.track
            AND other.claim IS NULL AND other.error_counter = 0)
FROM (SELECT track, MAX(seq) AS seq FROM {progress} GROUP BY track) AS last
JOIN {progress} AS head USING (track, seq)

-- name: append
-- A compare-and-set: it adds nothing unless the head is the one that the caller saw,
-- and of two callers that saw the same head, the unique key lets one through.
INSERT INTO {progress} (track, seq, lower_boundary, upper_boundary, goal, stamp_type, sealed_at,
  utc_offset, expected_qty, is_complete {append_1_1}, lock_expire_time, created_at, updated_at)
SELECT new.*, UTC_TIMESTAMP(6), UTC_TIMESTAMP(6), UTC_TIMESTAMP(6)
FROM ({rows}) AS new, (SELECT MAX(seq) AS seq FROM {progress} WHERE track = {track}) AS head
WHERE head.seq <=> {seq}

-- name: append_row
SELECT {track} AS track, {seq} AS seq, {lower} AS lower_boundary, {upper} AS upper_boundary,
  {goal} AS goal, {stamp_type} AS stamp_type, {sealed_at} AS sealed_at, {utc_offset} AS utc_offset,
  {expected} AS expected_qty, {is_complete} AS is_complete {append_row_1_1}

-- name: append_1_1
, key_range, uncut_qty

-- name: append_row_1_1
, {keys} AS key_range, {uncut_rows} AS uncut_qty

-- name: last_id
(SELECT MAX(id) FROM {progress})

-- name: any_unfinished
SELECT {last_id}, EXISTS (SELECT 1 FROM {progress} WHERE is_complete = 0 AND {is_worked})

-- name: claimable
-- In the order in which they came free, so that retries and new partitions cannot starve each other.
SELECT id, track FROM {progress} FORCE INDEX (pcdc_claimable)
WHERE is_complete = 0 AND {tracks} AND {is_worked} AND {is_free} AND NOT {given_up}
ORDER BY track, lock_expire_time, id LIMIT {limit}

-- name: claimable_in_order
SELECT id, track FROM (
  SELECT track, MIN(seq) AS seq FROM {progress} WHERE is_complete = 0 AND {is_worked} GROUP BY track
) AS first JOIN {progress} USING (track, seq)
WHERE {is_free} AND NOT {given_up}

-- name: given_up
-- What `--once` does not try again.
(failed_at IS NOT NULL AND failed_at >= {since} AND error_counter >= {attempts})

-- name: retry_now
UPDATE {progress} SET lock_expire_time = LEAST(lock_expire_time, UTC_TIMESTAMP(6))
WHERE is_complete = 0 AND claim IS NULL

-- name: outstanding
SELECT COUNT(*), SUM({given_up}) FROM {progress}
WHERE is_complete = 0 AND {is_worked} AND (id <= {last} OR {is_load}) GROUP BY track

-- name: oldest_unfinished
SELECT MIN(lower_boundary) AS oldest_boundary FROM {progress} FORCE INDEX (pcdc_claimable)
WHERE is_complete = 0 AND track = {track}

-- name: front
SELECT upper_boundary,
  (SELECT MIN(lower_boundary) FROM {progress} FORCE INDEX (pcdc_claimable) WHERE is_complete = 0 AND track = {track})
    AS oldest_boundary,
  TIMESTAMPDIFF(MICROSECOND, updated_at, UTC_TIMESTAMP(6)) / 1e6
FROM {progress} FORCE INDEX (pcdc_chain) WHERE track = {track} ORDER BY seq DESC LIMIT 1

-- name: abandon_stamps
UPDATE {progress} SET is_complete = 1, goal = NULL, claim = NULL, error_counter = 0
WHERE track <> {deletes_track} AND (is_complete = 0 OR goal IS NOT NULL)

-- name: newest_complete
SELECT id FROM {progress} FORCE INDEX (pcdc_chain) WHERE track = {live_track} AND is_complete = 1 ORDER BY seq DESC LIMIT 1

-- name: any_live_unfinished
SELECT 1 FROM {progress} WHERE is_complete = 0 AND NOT {is_load} AND id <= {last} AND {is_worked} LIMIT 1

-- name: recently_worked
SELECT DISTINCT track FROM {progress}
WHERE {is_load} AND (is_complete = 0 OR lock_expire_time >= UTC_TIMESTAMP(6) - INTERVAL {micros} MICROSECOND)

-- name: old_partitions
-- Lowest first: if a load's head went before the rest, another row would pass for an uncut head.
is_complete = 1 AND track = {track} AND seq < {before_seq}
  AND lock_expire_time < UTC_TIMESTAMP(6) - INTERVAL {micros} MICROSECOND
ORDER BY seq

-- name: add_dead_letter
REPLACE INTO {dead_letters} (capture, key_digest, row_key, error, failed_at)
VALUES ({capture}, {digest}, {key}, {error}, UTC_TIMESTAMP(6))

-- name: list_dead_letters
SELECT key_digest, row_key, error, failed_at FROM {dead_letters}
WHERE capture = {capture} AND key_digest > {after} ORDER BY key_digest LIMIT {limit}

-- name: remove_dead_letter
-- Not if the row has failed again since it was listed.
DELETE FROM {dead_letters}
WHERE capture = {capture} AND key_digest = {digest} AND failed_at = {failed_at}
