-- The ledger: what consumers hold, for each range of a capture's key. docs/comparing.md has the rules.
--
-- A row of `entries` packs many keys and row hashes. It is the record of a range, or a note of one
-- delivery. A note is loose (range_id = 0) until it is filed under the ranges that hold its keys.
--
-- A change to several rows is one transaction in one packet, so the server finishes it even if the
-- process is frozen. Its first statement sets @pcdc_ok, and the others do nothing unless that is true.
-- Every such transaction locks ranges before entries.

-- name: transaction
START TRANSACTION;
{statements};
COMMIT;
SELECT @pcdc_ok

-- name: register_ledger
INSERT INTO {ledgers} (capture, noted_version, skips_old_rows)
SELECT capture, version, {skips_old_rows} FROM {captures} WHERE capture = {capture}
ON DUPLICATE KEY UPDATE skips_old_rows = skips_old_rows

-- name: take_versions
START TRANSACTION;
SELECT version INTO @pcdc_last FROM {captures} WHERE capture = {capture} FOR UPDATE;
{statements};
COMMIT

-- name: note_version
-- If the last version is not ours, a process has delivered rows without notes, and we cannot tell which.
UPDATE {ledgers}
SET doubted_version = IF(noted_version = @pcdc_last, doubted_version, @pcdc_last + 1),
  noted_version = LAST_INSERT_ID()
WHERE capture = {capture} AND @pcdc_last >= {known};
SELECT doubted_version, load_version, skips_old_rows FROM {ledgers} WHERE capture = {capture}

-- name: load_again
UPDATE {ledgers}
SET doubt_before_load = IF(doubted_version = load_version, doubt_before_load, doubted_version),
  doubted_version = GREATEST(doubted_version, {version}), load_version = GREATEST(load_version, {version}),
  skips_old_rows = FALSE
WHERE capture = {capture} AND {condition}

-- name: has_no_origin
NOT EXISTS (SELECT 1 FROM {progress} WHERE track = {live_track})

-- name: unfinished_load
SELECT 1 FROM {ranges} AS r JOIN {ledgers} AS l USING (capture)
WHERE capture = {capture} AND r.load_version < l.load_version AND l.skips_old_rows = {skips_old_rows} LIMIT 1

-- name: give_up_load
UPDATE {ranges} AS r JOIN {ledgers} AS l USING (capture) SET r.load_version = l.load_version
WHERE capture = {capture}

-- name: ledger_signature
SELECT signature FROM {ledgers} WHERE capture = {capture}

-- name: follow_key
-- One range takes the place of all, and their records become loose notes that say "unknown".
UPDATE {ledgers} SET skips_old_rows = skips_old_rows AND {old} IS NULL, signature = {signature}
WHERE capture = {capture} AND signature <=> {old};
SET @pcdc_ok = ROW_COUNT();
DELETE FROM {ranges} WHERE capture = {capture} AND @pcdc_ok;
UPDATE {entries} SET range_id = 0, kind = 0 WHERE capture = {capture} AND range_id <> 0 AND @pcdc_ok;
INSERT INTO {ranges} (capture, signature, is_end, version, lock_expire_time, created_at, updated_at)
SELECT capture, {signature}, TRUE, version, UTC_TIMESTAMP(6), UTC_TIMESTAMP(6), UTC_TIMESTAMP(6)
FROM {captures} WHERE capture = {capture} AND @pcdc_ok

-- name: ledger_marks
-- For all of a process's captures at once.
SELECT capture, doubted_version,
  EXISTS (SELECT 1 FROM {entries} AS e WHERE e.capture = l.capture AND range_id = 0 AND file_at <= UTC_TIMESTAMP(6)),
  EXISTS (SELECT 1 FROM {ranges} AS r WHERE r.capture = l.capture AND is_settled = 0)
FROM {ledgers} AS l WHERE capture IN {names}

-- Notes.

-- name: add_note
-- If its sender never comes back, the note is filed as it is.
INSERT INTO {entries} (capture, range_id, kind, version, entry_count, file_at, created_at, data)
VALUES ({capture}, 0, 0, {version}, {count}, UTC_TIMESTAMP(6) + INTERVAL {micros} MICROSECOND,
  UTC_TIMESTAMP(6), {data})

-- name: close_notes
UPDATE {entries} SET kind = {kind}, file_at = UTC_TIMESTAMP(6) WHERE id IN {ids} AND range_id = 0

-- name: is_ready_to_file
file_at <= UTC_TIMESTAMP(6)

-- name: last_loose
SELECT MAX(id) FROM {entries} FORCE INDEX (pcdc_range) WHERE capture = {capture} AND range_id = 0 AND {condition}

-- name: first_entries
-- Records first, and then notes, until the rows so far hold `most` entries.
SELECT id, kind, version, created_at, data FROM (
  SELECT id, SUM(entry_count) OVER (ORDER BY kind <> 2, id) - entry_count AS earlier FROM (
    SELECT id, kind, entry_count FROM {entries} FORCE INDEX (pcdc_range)
    WHERE capture = {capture} AND range_id = {range_id} AND {condition} ORDER BY file_at LIMIT {limit}
  ) AS listed
) AS counted JOIN {entries} USING (id)
WHERE kind = 2 OR earlier < {most}

-- name: range_bounds
SELECT id, after_key, through_key FROM {ranges} WHERE capture = {capture} AND signature = {signature}

-- name: file_notes
UPDATE {ranges} SET is_settled = 0 WHERE id IN {range_ids};
SET @pcdc_ok = ROW_COUNT() = {range_count};
SELECT @pcdc_ok AND COUNT(*) = {count} INTO @pcdc_ok FROM {entries} WHERE id IN {ids} AND range_id = 0 FOR UPDATE;
DELETE FROM {entries} WHERE id IN {ids} AND @pcdc_ok

-- name: add_entries
INSERT INTO {entries} (capture, range_id, kind, version, entry_count, file_at, created_at, data)
SELECT {capture}, new.* FROM ({rows}) AS new WHERE @pcdc_ok

-- name: entries_row
-- A record gets the lowest `file_at`, so that no limit on the rows of a range can leave it out.
SELECT {range_id} AS range_id, {kind} AS kind, {version} AS version, {count} AS entry_count,
  IF({kind} = 2, TIMESTAMP('1000-01-01'), UTC_TIMESTAMP(6)) AS file_at,
  COALESCE({created_at}, UTC_TIMESTAMP(6)) AS created_at, {data} AS data

-- Finding work. In a condition, `r` is a range and `l` its ledger.

-- name: is_due
-- A range that was read in the future shows that the clock was stepped back.
(r.load_version < l.load_version OR r.doubted_version < l.doubted_version OR read_at < {read_before}
 OR is_settled = 0 OR read_at > UTC_TIMESTAMP(6) + INTERVAL 1 SECOND)

-- name: is_due_once
((r.load_version < l.load_version OR r.doubted_version < l.doubted_version
  OR IF(problem IS NULL, compared_at, read_at) < {since}) AND NOT {given_up})

-- name: is_rested
(r.load_version < l.load_version OR read_at NOT BETWEEN {rested_before} AND UTC_TIMESTAMP(6) + INTERVAL 1 SECOND)

-- name: range_offers
(SELECT {lane}, id, read_at, cost, r.load_version < l.load_version, fill
 FROM {ledgers} AS l STRAIGHT_JOIN {ranges} AS r FORCE INDEX ({index}) ON r.capture = {capture}
 WHERE l.capture = {capture} AND {condition} AND {is_due} AND {is_rested} AND {is_free}
 ORDER BY {order} LIMIT {limit})

-- name: ranges_outlook
SELECT signature,
  EXISTS (SELECT 1 FROM {ranges} AS r FORCE INDEX (pcdc_read) WHERE r.capture = {capture} AND {is_due}),
  (SELECT MIN(read_at) FROM {ranges} WHERE capture = {capture}) AS oldest_read_at
FROM {ledgers} AS l WHERE capture = {capture}

-- name: retry_ranges_now
UPDATE {ranges} SET lock_expire_time = LEAST(lock_expire_time, UTC_TIMESTAMP(6))
WHERE capture = {capture} AND claim IS NULL AND error_counter > 0

-- name: range_troubles
SELECT COALESCE(SUM({given_up}), 0), MAX(problem) FROM {ranges} WHERE capture = {capture}

-- A term on a range. It is renewed, failed and released by the statements of sql/leases.sql.

-- name: claim_range
-- `read_at` is that of the offer, so that two nodes do not compare a range one after the other.
UPDATE {ranges}
SET worker_id = {worker_id}, node = {node}, claim = {claim}, updated_at = UTC_TIMESTAMP(6),
  lock_expire_time = UTC_TIMESTAMP(6) + INTERVAL {micros} MICROSECOND,
  attempted_since = COALESCE(attempted_since, UTC_TIMESTAMP(6))
WHERE id = {id} AND signature = {signature} AND read_at = {read_at} AND {is_free} AND NOT {given_up};
SELECT after_key, through_key, version, doubted_version, load_version, read_at, compared_at, row_count, fill,
  problem, error_counter, updated_at
FROM {ranges} WHERE id = {id}

-- name: advance
UPDATE {ranges} SET attempted_since = UTC_TIMESTAMP(6), error_counter = 0, last_error = NULL
WHERE id = {id} AND worker_id = {worker_id} AND claim = {claim}

-- name: holds_range
SELECT COUNT(*) INTO @pcdc_ok FROM {ranges}
WHERE id = {id} AND worker_id = {worker_id} AND claim = {claim} FOR UPDATE

-- name: drop_entries
-- Those that the comparison has used, and its own notes.
DELETE FROM {entries} WHERE id IN {ids} AND @pcdc_ok;
DELETE FROM {entries} WHERE capture = {capture} AND range_id = {id} AND kind = 0 AND version = {own_version} AND @pcdc_ok

-- name: drop_and_doubt
DELETE FROM {entries} WHERE id IN {ids} AND @pcdc_ok;
UPDATE {ledgers} SET doubted_version = GREATEST(doubted_version, {version}) WHERE capture = {capture} AND @pcdc_ok

-- name: store_range
UPDATE {ranges}
SET version = {version}, doubted_version = {doubted_version}, row_count = {row_count}, fill = {fill},
  cost = IF(cost, (3 * cost + {cost}) / 4, {cost}), problem = {problem}, changed_at = IF({has_changed}, UTC_TIMESTAMP(6), changed_at),
  is_settled = 0, updated_at = UTC_TIMESTAMP(6)
WHERE id = {id} AND @pcdc_ok

-- name: finish_range
-- A note that is left may be of a row that is gone, and whose delete is still to come.
SELECT MIN(created_at) INTO @pcdc_noted FROM {entries} WHERE capture = {capture} AND range_id = {id} AND kind <> 2;
UPDATE {ranges}
SET load_version = {load_version}, read_at = {read_at}, is_settled = {is_settled} AND @pcdc_noted IS NULL,
  compared_at = LEAST(CAST({compared_at} AS DATETIME(6)), CAST(COALESCE(@pcdc_noted, {compared_at}) AS DATETIME(6))),
  claim = NULL, lock_expire_time = UTC_TIMESTAMP(6), attempted_since = NULL, error_counter = 0, last_error = NULL
WHERE id = {id} AND @pcdc_ok

-- name: noted_entries
SELECT COALESCE(SUM(entry_count), 0) FROM {entries} WHERE capture = {capture} AND range_id = {id} AND kind <> 2

-- name: add_piece
-- A range that is split after its first load has grown, so its pieces count as changed.
INSERT INTO {ranges} (capture, signature, after_key, through_key, is_end, version, doubted_version, load_version,
  read_at, compared_at, changed_at, row_count, fill, lock_expire_time, created_at, updated_at)
SELECT capture, signature, {after}, {through}, {through} IS NULL, version, doubted_version, load_version,
  read_at, compared_at, IF(load_version, UTC_TIMESTAMP(6), NULL), {row_count}, {fill},
  UTC_TIMESTAMP(6), UTC_TIMESTAMP(6), UTC_TIMESTAMP(6)
FROM {ranges} WHERE id = {id} AND @pcdc_ok;
SET @pcdc_piece = LAST_INSERT_ID()

-- name: drop_range
DELETE FROM {ranges} WHERE id = {id} AND @pcdc_ok;
DELETE FROM {entries} WHERE capture = {capture} AND range_id = {id} AND kind = 2 AND @pcdc_ok;
UPDATE {entries} SET range_id = 0 WHERE capture = {capture} AND range_id = {id} AND @pcdc_ok

-- name: small_neighbour
SELECT IF(other.after_key = own.through_key, own.id, other.id), IF(other.after_key = own.through_key, other.id, own.id)
FROM {ranges} AS own JOIN {ranges} AS other USING (capture, doubted_version, load_version)
WHERE own.id = {id} AND (other.after_key = own.through_key OR other.through_key = own.after_key)
  AND own.is_settled AND other.is_settled AND other.claim IS NULL
  AND own.fill + other.fill < IF(own.is_end OR other.is_end, {fill}, 1) AND own.cost + other.cost < {cost}
LIMIT 1

-- name: merge_ranges
-- The first range takes in the second.
SELECT COUNT(*) = 2 INTO @pcdc_ok FROM {ranges} WHERE id IN ({first}, {second}) AND {is_free} FOR UPDATE;
{take_in_range};
DELETE FROM {ranges} WHERE id = {second} AND @pcdc_ok;
UPDATE {entries} SET range_id = {first} WHERE capture = {capture} AND range_id = {second} AND @pcdc_ok

-- name: take_in_range
UPDATE {ranges} AS a, {ranges} AS b
SET a.through_key = b.through_key, a.is_end = b.is_end, a.version = GREATEST(a.version, b.version),
  a.doubted_version = LEAST(a.doubted_version, b.doubted_version), a.load_version = LEAST(a.load_version, b.load_version),
  a.is_settled = a.is_settled AND b.is_settled, a.problem = COALESCE(a.problem, b.problem),
  a.read_at = LEAST(a.read_at, b.read_at), a.compared_at = LEAST(a.compared_at, b.compared_at),
  a.row_count = a.row_count + b.row_count, a.fill = a.fill + b.fill, a.cost = a.cost + b.cost, a.claim = NULL
WHERE a.id = {first} AND b.id = {second} AND @pcdc_ok
