-- Which source the state belongs to.

-- name: server_and_gtids
-- The GTIDs of MariaDB are left out: unrelated servers have the same domain and server numbers.
SELECT ({whoami}) /*!50700 , @@global.gtid_executed */

-- name: sample
{select} CRC32(CONCAT_WS(',', {values})) FROM {table} ORDER BY {order} LIMIT {limit}

-- name: sampled_value
IFNULL(CRC32({column}), '')

-- name: stored_facts
SELECT facts FROM {source} WHERE id = 1

-- name: insert_facts
INSERT INTO {source} (id, facts) VALUES (1, {new})

-- name: replace_facts
UPDATE {source} SET facts = {new} WHERE id = 1 AND facts = {old}
