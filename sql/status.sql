-- What `status`, `verify` and the progress bar ask of a progress table. Nothing here writes.
-- Ages are in seconds, on the state's clock.

-- name: status_tracks
-- This and the next are parts of a union. Each names the table once, since each mention opens it.
track, SUM(is_complete = 0 AND {is_worked}), SUM(is_complete = 1 AND lower_boundary < upper_boundary),
  MAX(updated_at) AS written_at, CAST(MAX({status_head}) AS CHAR)
FROM {progress} GROUP BY track

-- name: status_head
-- As text that sorts by `seq`.
CONCAT_WS('|', LPAD(seq, 20, '0'), upper_boundary, IFNULL(stamp_type, ''), IFNULL(goal > upper_boundary, 0))

-- name: status_finished
id, track, processed_qty FROM (
  SELECT id, track, processed_qty FROM {progress} WHERE is_complete = 1 AND lower_boundary < upper_boundary
  ORDER BY id DESC LIMIT {finished}
) AS newest

-- name: status_registrations
SELECT {mark} capture, source, (SELECT COUNT(*) FROM {dead_letters} AS d WHERE d.capture = c.capture) {notice_columns}
FROM {captures} AS c {with_audits} WHERE capture IN {names}

-- name: status_summary
SELECT COALESCE(SUM(is_complete = 0 AND {is_worked}), 0),
  COALESCE(SUM(is_complete = 0 AND {is_worked} AND error_counter > 0), 0),
  COALESCE(SUM(IF(is_complete = 0 AND {is_worked} AND track <= {first_load_track},
                  GREATEST(expected_qty - processed_qty, 0), 0)), 0),
  TIMESTAMPDIFF(MICROSECOND, MAX(updated_at), UTC_TIMESTAMP(6)) / 1e6,
  TIMESTAMPDIFF(MICROSECOND, MAX(IF(track = {live_track} AND seq = 0, created_at, NULL)), UTC_TIMESTAMP(6)) / 1e6
FROM {progress}

-- name: status_partitions
-- The last to be finished, and the first that are not. Among those, held and failing ones go first.
SELECT track, id, is_complete, processed_qty, claim IS NOT NULL AND NOT {is_free}, node, worker_id,
  error_counter, last_error, TIMESTAMPDIFF(MICROSECOND, UTC_TIMESTAMP(6), lock_expire_time) / 1e6
FROM (
  SELECT id FROM (SELECT id FROM {progress} WHERE is_complete = 1 AND lower_boundary < upper_boundary
                  ORDER BY id DESC LIMIT {finished}) AS finished
  UNION ALL
  SELECT id FROM (SELECT id FROM {progress} WHERE is_complete = 0 AND {is_worked}
                  ORDER BY claim IS NULL, error_counter = 0, id LIMIT {unfinished}) AS unfinished
) AS chosen JOIN {progress} USING (id)
ORDER BY id

-- name: status_slowest
-- The partition that has been tried for longest with no progress, and with no failure that counts.
SELECT id, TIMESTAMPDIFF(MICROSECOND, {attempted_since}, UTC_TIMESTAMP(6)) / 1e6, node, last_error
FROM {progress} FORCE INDEX (pcdc_claimable)
WHERE is_complete = 0 AND {is_worked} AND error_counter = 0 AND {attempted_since} IS NOT NULL
ORDER BY {attempted_since} LIMIT 1

-- name: status_unfinished
SELECT expected_qty IS NOT NULL, TIMESTAMPDIFF(MICROSECOND, created_at, UTC_TIMESTAMP(6)) / 1e6,
  {partition_columns}
FROM {progress} WHERE is_complete = 0 AND track = {track} ORDER BY lower_boundary, id LIMIT {limit}

-- name: status_loads
-- On the live track, a backlog is the partitions that were cut under the same seal as the oldest.
SELECT track, SUM(is_complete = 0), SUM(done), SUM(GREATEST(done, COALESCE(expected_qty, 0))),
  SUM(IF(updated_at > UTC_TIMESTAMP(6) - INTERVAL {window} SECOND, done, 0)),
  TIMESTAMPDIFF(MICROSECOND, MIN(created_at), UTC_TIMESTAMP(6)) / 1e6,
  TIMESTAMPDIFF(MICROSECOND, MAX(updated_at), UTC_TIMESTAMP(6)) / 1e6
FROM (
  SELECT track, is_complete, expected_qty, created_at, updated_at,
    IF(is_complete, COALESCE(expected_qty, processed_qty), processed_qty) AS done
  FROM {progress}
  WHERE {is_load} OR (track = {live_track} AND sealed_at =
    (SELECT sealed_at FROM {progress} WHERE is_complete = 0 AND track = {live_track} ORDER BY seq LIMIT 1))
) AS parts
GROUP BY track HAVING {is_load} OR COUNT(expected_qty) > 1
ORDER BY track

-- name: totals
SELECT COALESCE(SUM(processed_qty), 0),
  COALESCE(SUM(IF(is_complete, processed_qty, GREATEST(processed_qty, COALESCE(expected_qty, 0)))), 0)
  + (SELECT COALESCE(SUM({uncut_qty}), 0)
     FROM (SELECT track, MAX(seq) AS seq FROM {progress} GROUP BY track) AS last
     JOIN {progress} USING (track, seq))
FROM {progress} WHERE is_complete = 0 OR updated_at >= {since}

-- name: next_to_deliver
SELECT id, lower_boundary, progress_key, error_counter, claim IS NOT NULL AND NOT {is_free}
FROM {progress} FORCE INDEX (pcdc_claimable) WHERE is_complete = 0 AND (track = {deletes_track}) = {deletes}
ORDER BY lower_boundary, id LIMIT 1

-- The ledger. `r` is a range and `l` its ledger.

-- name: status_ledgers
-- One statement, since a comparison moves a note's age into its range's `compared_at`.
-- A `compared_at` before 1971 is no time: that range was never compared in full.
-- The `lock_expire_time` of a finished range is the time at which it was finished.
-- Records have the lowest `file_at`, so the index alone leaves them out.
SELECT {mark} l.capture, COUNT(*),
  COALESCE(AVG(NULLIF(cost, 0)), 0), MAX(cost),
  MIN(compared_at) > '1971-01-01',
  TIMESTAMPDIFF(MICROSECOND, LEAST(
    MIN(IF(compared_at > '1971-01-01', compared_at, created_at)),
    COALESCE(MIN(notes.noted_at), UTC_TIMESTAMP(6))
  ), UTC_TIMESTAMP(6)) / 1e6,
  TIMESTAMPDIFF(MICROSECOND, MAX(updated_at), UTC_TIMESTAMP(6)) / 1e6,
  TIMESTAMPDIFF(MICROSECOND, MAX(changed_at), UTC_TIMESTAMP(6)) / 1e6,
  SUM({is_pending}), SUM(error_counter > 0), SUM(attempted_since IS NOT NULL), MAX(problem),
  SUM(r.load_version < l.load_version), MIN(r.load_version) = 0, MAX(skips_old_rows),
  SUM(IF(r.load_version < l.load_version, 0, COALESCE(row_count, 0))),
  SUM(IF(r.load_version < l.load_version OR read_at < UTC_TIMESTAMP(6) - INTERVAL {window} SECOND,
         0, COALESCE(row_count, 0))),
  TIMESTAMPDIFF(MICROSECOND, MIN(IF(r.load_version < l.load_version, NULL, read_at)), UTC_TIMESTAMP(6)) / 1e6,
  TIMESTAMPDIFF(MICROSECOND, MAX(IF(r.load_version < l.load_version, NULL, lock_expire_time)), UTC_TIMESTAMP(6)) / 1e6,
  COALESCE(SUM(row_count), 0), COUNT(row_count) < COUNT(*)
FROM {ledgers} AS l JOIN {ranges} AS r USING (capture) LEFT JOIN (
  SELECT capture, MIN(created_at) AS noted_at FROM {entries} FORCE INDEX (pcdc_range)
  WHERE capture IN {names} AND (range_id = 0 OR file_at > '1000-01-01') AND kind <> 2 GROUP BY capture
) AS notes USING (capture)
WHERE l.capture IN {names} GROUP BY l.capture

-- name: range_is_pending
(r.load_version < l.load_version OR error_counter > 0 OR {is_held})

-- name: range_is_held
(claim IS NOT NULL AND NOT {is_free})

-- name: status_ranges
-- Held and failing ones go first. A range that is not held has been tried only until its last release.
SELECT {mark} * FROM (
  SELECT l.capture, id, {is_held} AS is_held, node, worker_id, error_counter, last_error,
    TIMESTAMPDIFF(MICROSECOND, UTC_TIMESTAMP(6), lock_expire_time) / 1e6 AS seconds_left,
    TIMESTAMPDIFF(MICROSECOND, attempted_since, IF({is_held}, UTC_TIMESTAMP(6), updated_at)) / 1e6 AS tried,
    ROW_NUMBER() OVER (
      PARTITION BY l.capture ORDER BY {is_held} DESC, error_counter = 0, attempted_since IS NULL, id
    ) AS place
  FROM {ledgers} AS l JOIN {ranges} AS r USING (capture)
  WHERE l.capture IN {names} AND ({is_pending} OR attempted_since IS NOT NULL)
) AS pending WHERE place <= {limit} ORDER BY place

-- name: pass_totals
SELECT COALESCE(SUM(IF(read_at >= {since}, row_count, 0)), 0), COALESCE(SUM(row_count), 0), COUNT(row_count) < COUNT(*)
FROM {ranges} WHERE capture = {capture}
