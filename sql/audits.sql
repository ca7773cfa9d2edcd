-- Noticing that something has gone back in time, and repairing the copy. docs/backups.md has the rules.
--
-- Versions follow the clock, so the first one after a restore hides that the floor went back. A process
-- that does not know the floor therefore records the gap that it jumps. No version in a gap was given
-- by this state, so whoever has one got it from a past that the state has lost.

-- name: record_gap
INSERT INTO {gaps} (capture, after_version, before_version)
SELECT capture, @pcdc_last, version - {count} + 1 FROM {captures} WHERE capture = {capture}

-- name: prune_gaps
-- The newest ones stay.
DELETE FROM {gaps} WHERE capture = {capture} AND id <= (
  SELECT id FROM (SELECT id FROM {gaps} WHERE capture = {capture} ORDER BY id DESC LIMIT 1 OFFSET {kept}) AS old)

-- name: raise_floor
-- Under `compare`, the ledger takes this for deliveries that it has no notes of, which they are.
UPDATE {captures} SET version = GREATEST(version, {version}) WHERE capture = {capture}

-- name: register_audit
INSERT INTO {audits} (capture, mark_name, birth, verified_at, lock_expire_time, created_at, updated_at)
VALUES ({capture}, {mark_name}, ({birth}), UTC_TIMESTAMP(6), UTC_TIMESTAMP(6), UTC_TIMESTAMP(6), UTC_TIMESTAMP(6))
ON DUPLICATE KEY UPDATE mark_name = mark_name

-- name: read_audit
-- One statement, so that a gap is seen together with the floor that it has raised.
SELECT a.id, mark_name, mark, birth, ({birth}), IF({with_landmarks}, landmarks, NULL), reason, needs_person,
  {is_free} AND {is_audit_due}, c.version,
  (SELECT MIN(after_version) FROM {gaps} AS g WHERE g.capture = {capture} AND ({holds_a_version}))
FROM {audits} AS a JOIN {captures} AS c USING (capture) WHERE capture = {capture}

-- name: is_audit_due
((reason IS NOT NULL AND NOT needs_person) OR recheck_at <= UTC_TIMESTAMP(6) OR {is_routine_due})

-- name: birth
-- A dump that is loaded creates our tables anew.
SELECT CONCAT(({whoami}), '|', CREATE_TIME) FROM information_schema.TABLES
WHERE TABLE_SCHEMA = {state_database} AND TABLE_NAME = {name}

-- name: store_evidence
UPDATE {audits} SET mark = GREATEST(mark, {version}), birth = {born}, landmarks = COALESCE({landmarks}, landmarks)
WHERE capture = {capture}

-- name: notice
-- It ends the lease of a pass, since that pass may have compared rows before they went back.
-- An open notice keeps its surplus rows, unless the new one knows better which those are.
UPDATE {audits}
SET surplus_after = CASE WHEN reason IS NULL OR surplus_after IS NULL THEN {surplus_after}
    WHEN {surplus_after} IS NULL THEN surplus_after
    WHEN {may_delete} AND NOT may_delete THEN {surplus_after}
    ELSE LEAST(surplus_after, {surplus_after}) END,
  may_delete = IF(reason IS NOT NULL AND {surplus_after} IS NULL, may_delete, {may_delete}),
  reason = {reason}, noticed_at = UTC_TIMESTAMP(6), needs_person = {needs_person}, mark = 0, position = NULL,
  claim = NULL, lock_expire_time = UTC_TIMESTAMP(6), error_counter = 0, last_error = NULL
WHERE capture = {capture}

-- name: clear_notice
UPDATE {audits} SET reason = NULL, needs_person = FALSE, recheck_at = NULL, position = NULL, claim = NULL, last_error = NULL
WHERE capture = {capture} AND reason IS NOT NULL AND noticed_at <= {before} AND (needs_person OR {is_verified})

-- name: notice_columns
, birth, ({birth}), reason, noticed_at, needs_person, last_error, {is_free},
  TIMESTAMPDIFF(MICROSECOND, GREATEST(updated_at, COALESCE(noticed_at, updated_at)), UTC_TIMESTAMP(6)) / 1e6

-- A term on a pass. It is renewed, failed and released by the statements of sql/leases.sql.

-- name: claim_audit
-- It asks again whether the pass is due, so that two nodes do not make one after the other.
UPDATE {audits}
SET worker_id = {worker_id}, node = {node}, claim = {claim}, updated_at = UTC_TIMESTAMP(6),
  lock_expire_time = UTC_TIMESTAMP(6) + INTERVAL {micros} MICROSECOND
WHERE id = {id} AND {is_free} AND {is_audit_due};
SELECT position, reason, surplus_after, may_delete FROM {audits} WHERE id = {id}

-- name: is_routine_due
(position IS NOT NULL OR verified_at NOT BETWEEN UTC_TIMESTAMP(6) - INTERVAL {micros} MICROSECOND
                                         AND UTC_TIMESTAMP(6) + INTERVAL 1 SECOND)

-- name: checkpoint_audit
UPDATE {audits} SET position = {position}, error_counter = 0, last_error = NULL, updated_at = UTC_TIMESTAMP(6)
WHERE id = {id} AND worker_id = {worker_id} AND claim = {claim}

-- name: pause_before_recheck
(5000000 + 2 * TIMESTAMPDIFF(MICROSECOND, noticed_at, UTC_TIMESTAMP(6)))

-- name: recheck
UPDATE {audits} SET recheck_at = UTC_TIMESTAMP(6), noticed_at = IF(reason IS NULL, UTC_TIMESTAMP(6), noticed_at)
WHERE capture = {capture}

-- name: finish_audit
-- A restore may still be going on, and its rows have old stamps. So for an hour, passes follow at growing intervals.
UPDATE {audits}
SET recheck_at = IF({rechecks} AND noticed_at > UTC_TIMESTAMP(6) - INTERVAL 3600 SECOND,
    UTC_TIMESTAMP(6) + INTERVAL {pause} MICROSECOND, NULL),
  noticed_at = IF(reason IS NULL AND {reason} IS NOT NULL, UTC_TIMESTAMP(6), noticed_at),
  reason = {reason}, needs_person = {reason} IS NOT NULL,
  position = NULL, verified_at = UTC_TIMESTAMP(6), claim = NULL, lock_expire_time = UTC_TIMESTAMP(6),
  attempted_since = NULL, error_counter = 0, last_error = NULL, updated_at = UTC_TIMESTAMP(6)
WHERE id = {id} AND worker_id = {worker_id} AND claim = {claim}

-- On the source.

-- name: table_birth
SELECT {mark} CAST(CREATE_TIME AS CHAR), AUTO_INCREMENT FROM information_schema.TABLES
WHERE TABLE_SCHEMA = {database} AND TABLE_NAME = {name}
