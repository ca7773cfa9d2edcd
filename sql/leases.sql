-- The lease protocol. The progress row is the only authority, and the state's clock the only clock.
--
--   waiting   claim IS NULL,     lock_expire_time has passed
--   held      claim IS NOT NULL, lock_expire_time lies ahead; once it passes, anyone may claim
--   failed    claim IS NULL,     lock_expire_time lies ahead by retry_delay
--   complete  is_complete = 1
--
-- `claim` is drawn at random for each term, so a worker that has lost its lease matches no row.
-- `attempted_since` says for how long workers have tried to get past the stored position.
-- Each step is sent whole, in one packet: a frozen process can hold no lock that others need.
-- A claim shares its transaction with taking versions, and with the append of a new partition.
-- `row` finds a partition by its id, or by its place in its track while we do not know the id.
-- A range of the ledger has the same columns, and shares `renew`, `fail` and `release`.

-- name: is_free
-- A row last written in the future shows that the clock was stepped back, so its lease says nothing.
(lock_expire_time <= UTC_TIMESTAMP(6) OR updated_at > UTC_TIMESTAMP(6) + INTERVAL 1 SECOND)

-- name: claim
UPDATE {progress}
SET worker_id = {worker_id}, node = {node}, claim = {claim}, updated_at = UTC_TIMESTAMP(6),
  lock_expire_time = UTC_TIMESTAMP(6) + INTERVAL {micros} MICROSECOND {claim_1_1}
WHERE {row} AND is_complete = {is_complete} AND {is_free} AND NOT {given_up}

-- name: is_claimed
EXISTS (SELECT 1 FROM {progress} WHERE {row} AND claim = {claim})

-- name: claimed_partition
SELECT id, {partition_columns} FROM {progress} WHERE {row} AND claim = {claim}

-- name: held_elsewhere
-- `ordered` claims, then asks this. Of two racing nodes at least one sees the other, and gives way.
-- Look-ahead takes its lease on the newest complete partition.
SELECT 1 FROM {progress}
WHERE is_complete = 0 AND claim IS NOT NULL AND worker_id <> {worker_id} AND NOT {is_free}
UNION ALL
SELECT 1 FROM {progress}
WHERE id = ({newest_complete}) AND claim IS NOT NULL AND worker_id <> {worker_id} AND NOT {is_free}

-- name: renew
UPDATE {leased}
SET lock_expire_time = UTC_TIMESTAMP(6) + INTERVAL {micros} MICROSECOND, updated_at = UTC_TIMESTAMP(6)
WHERE id = {id} AND worker_id = {worker_id} AND claim = {claim}

-- name: checkpoint
UPDATE {progress}
SET progress_datetime = {stamp}, progress_id = {key_number}, progress_key = {position},
  processed_qty = {processed}, error_counter = 0, last_error = NULL, updated_at = UTC_TIMESTAMP(6),
  is_complete = {is_last}, claim = IF({is_last}, NULL, claim),
  lock_expire_time = IF({is_last}, UTC_TIMESTAMP(6), lock_expire_time) {checkpoint_1_1}
WHERE id = {id} AND worker_id = {worker_id} AND claim = {claim}

-- name: fail
UPDATE {leased}
SET claim = NULL, error_counter = error_counter + 1, last_error = {error},
  failed_at = UTC_TIMESTAMP(6), updated_at = UTC_TIMESTAMP(6),
  lock_expire_time = UTC_TIMESTAMP(6) + INTERVAL {micros} MICROSECOND
WHERE id = {id} AND worker_id = {worker_id} AND claim = {claim}

-- name: release
-- Not a failed attempt. The partition goes back to its old place in the line.
-- `error` is one of the database that ended the term, or NULL if the worker left by choice.
UPDATE {leased}
SET claim = NULL, lock_expire_time = LEAST(created_at, UTC_TIMESTAMP(6)), updated_at = UTC_TIMESTAMP(6),
  last_error = IF(error_counter = 0, {error}, last_error) {release_1_1}
WHERE {row} AND worker_id = {worker_id} AND claim = {claim}

-- These parts are left out while the table has format 1.

-- name: claim_1_1
, attempted_since = COALESCE(attempted_since, UTC_TIMESTAMP(6))

-- name: checkpoint_1_1
, attempted_since = UTC_TIMESTAMP(6)

-- name: release_1_1
, attempted_since = IF({error} IS NULL, NULL, attempted_since)
