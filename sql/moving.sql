-- Copying our tables from one store to another.
-- Until the copy is whole, the target's table of captures has a row with an empty name.

-- name: mark_unfinished_move
REPLACE INTO {captures} (capture, source) VALUES ('', '')

-- name: is_unfinished_move
SELECT 1 FROM {captures} WHERE capture = ''

-- name: finish_move
DELETE FROM {captures} WHERE capture = ''

-- name: signs_of_work
-- Each run takes a worker id, and each delivery a version.
SELECT MAX(`sequence`) FROM {sequence};
SELECT capture, version FROM {captures} ORDER BY capture

-- name: any_row
SELECT 1 FROM {table} LIMIT 1

-- name: rows_to_copy
SELECT {columns} FROM {table} WHERE {condition} ORDER BY {key} LIMIT {limit}

-- name: add_copied_rows
INSERT INTO {table} ({columns}) VALUES {rows}
