-- Finding out whether this server is the only one that takes writes, and how far behind it is.

-- name: cluster_variables
-- A variable that does not exist cannot be selected, so we first ask which ones do.
SHOW GLOBAL VARIABLES WHERE Variable_name IN ('wsrep_on', 'group_replication_group_name')

-- name: wsrep_on
IF(@@global.wsrep_on AND @@global.wsrep_provider <> 'none', 'a Galera cluster', NULL)

-- name: group_replication_group_name
IF(@@global.group_replication_group_name <> '' AND NOT @@global.group_replication_single_primary_mode,
   'multi-primary Group Replication', NULL)

-- name: role
SELECT {mark} @@read_only NOT IN (0, 'OFF') /*!50700 OR @@innodb_read_only */, COALESCE({clusters})

-- Ways to find a replica, for servers and grants of different kinds. Any row means one.

-- name: replica_by_channels
SELECT {mark} CHANNEL_NAME FROM performance_schema.replication_connection_configuration

-- name: replica_by_status
SHOW REPLICA STATUS

-- name: replica_by_old_status
-- Before MySQL 8.0.22.
SHOW SLAVE STATUS

-- name: replica_by_mariadb_status
SHOW ALL SLAVES STATUS

-- name: replica_by_threads
-- A cluster has system threads of its own, so there only a thread that talks to a source counts.
SELECT {mark} 1 FROM information_schema.PROCESSLIST
WHERE USER = 'system user' AND COMMAND <> 'Daemon'
  AND (NOT {in_cluster} OR STATE REGEXP '^(Waiting for|Connecting to) (source|master)')

-- name: may_see_threads
-- Without PROCESS the process list only hides the threads of others, but this table is refused.
SELECT {mark} 1 FROM information_schema.INNODB_CMP LIMIT 1

-- name: replica_by_workers
-- Each channel, and the age of the oldest transaction that it is applying or holding back.
-- One that waits for SOURCE_DELAY shows only in the delay that remains.
SELECT {mark} c.CHANNEL_NAME, c.SERVICE_STATE, a.SERVICE_STATE,
  COALESCE(TIMESTAMPDIFF(MICROSECOND, MIN(w.committed_at), UTC_TIMESTAMP(6)) / 1e6,
           MAX(CAST(d.DESIRED_DELAY AS SIGNED) - CAST(a.REMAINING_DELAY AS SIGNED)), 0),
  GREATEST(c.LAST_ERROR_NUMBER, COALESCE(MAX(w.error), 0))
FROM performance_schema.replication_connection_status AS c
JOIN performance_schema.replication_applier_status AS a USING (CHANNEL_NAME)
LEFT JOIN performance_schema.replication_applier_configuration AS d USING (CHANNEL_NAME)
LEFT JOIN (
  SELECT CHANNEL_NAME, LAST_ERROR_NUMBER AS error,
    IF(APPLYING_TRANSACTION_ORIGINAL_COMMIT_TIMESTAMP > '1971-01-01',
       APPLYING_TRANSACTION_ORIGINAL_COMMIT_TIMESTAMP, NULL) AS committed_at
  FROM performance_schema.replication_applier_status_by_worker
  UNION ALL
  SELECT CHANNEL_NAME, LAST_ERROR_NUMBER,
    IF(PROCESSING_TRANSACTION_ORIGINAL_COMMIT_TIMESTAMP > '1971-01-01',
       PROCESSING_TRANSACTION_ORIGINAL_COMMIT_TIMESTAMP, NULL)
  FROM performance_schema.replication_applier_status_by_coordinator
) AS w USING (CHANNEL_NAME)
GROUP BY c.CHANNEL_NAME, c.SERVICE_STATE, a.SERVICE_STATE, c.LAST_ERROR_NUMBER
