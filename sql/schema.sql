-- The tables that pcdc-async keeps in the state database. Each records its format in its comment.
-- Times are UTC, except boundaries and positions, which are on the clock of the stamp column.

-- name: create_database
CREATE DATABASE IF NOT EXISTS {database}

-- name: create_sequence
CREATE TABLE IF NOT EXISTS {sequence} (
  `sequence` BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY
) ENGINE = InnoDB COMMENT = {format}

-- name: create_source
-- Only where our tables are not on the source. It has one row.
CREATE TABLE IF NOT EXISTS {source} (
  id    INT        NOT NULL PRIMARY KEY,
  facts MEDIUMTEXT NOT NULL COMMENT 'JSON: which database this state is about'
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARSET = utf8mb4 COLLATE = utf8mb4_bin COMMENT = {format}

-- name: create_captures
CREATE TABLE IF NOT EXISTS {captures} (
  capture VARCHAR(200) NOT NULL PRIMARY KEY,
  source  VARCHAR(500) NOT NULL COMMENT 'the column whose stamps the progress is about',
  version BIGINT       NOT NULL DEFAULT 0 COMMENT 'the last batch version handed out'
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARSET = utf8mb4 COLLATE = utf8mb4_bin COMMENT = {format}

-- name: create_dead_letters
CREATE TABLE IF NOT EXISTS {dead_letters} (
  capture    VARCHAR(200) NOT NULL,
  key_digest BINARY(16)   NOT NULL,
  row_key    TEXT         NOT NULL,
  error      TEXT         NOT NULL,
  failed_at  DATETIME(6)  NOT NULL,
  PRIMARY KEY (capture, key_digest)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARSET = utf8mb4 COLLATE = utf8mb4_bin COMMENT = {format}

-- name: create_controls
CREATE TABLE IF NOT EXISTS {controls} (
  capture  VARCHAR(200) NOT NULL PRIMARY KEY,
  mode     VARCHAR(16)  NOT NULL DEFAULT 'running' COMMENT 'or paused, or removed',
  restarts BIGINT       NOT NULL DEFAULT 0,
  wakeups  BIGINT       NOT NULL DEFAULT 0,
  problem  TEXT         NULL COMMENT 'why a node could not start the capture',
  names    MEDIUMTEXT   NULL COMMENT 'JSON: columns or tables that a matched table or a pattern has had'
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARSET = utf8mb4 COLLATE = utf8mb4_bin COMMENT = {format}

-- name: create_gaps
-- sql/audits.sql says what a gap is.
CREATE TABLE IF NOT EXISTS {gaps} (
  id             BIGINT       NOT NULL AUTO_INCREMENT PRIMARY KEY,
  capture        VARCHAR(200) NOT NULL,
  after_version  BIGINT       NOT NULL,
  before_version BIGINT       NOT NULL,
  KEY pcdc_capture (capture, id)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARSET = utf8mb4 COLLATE = utf8mb4_bin COMMENT = {format}

-- name: create_audits
CREATE TABLE IF NOT EXISTS {audits} (
  id               BIGINT       NOT NULL AUTO_INCREMENT PRIMARY KEY,
  capture          VARCHAR(200) NOT NULL,
  mark_name        VARCHAR(32)  NOT NULL COMMENT 'under which the copy keeps the highest version that it has got',
  mark             BIGINT       NOT NULL DEFAULT 0 COMMENT 'the copy has had this one',
  birth            TEXT         NULL COMMENT 'on which server, and when, our tables were created',
  landmarks        MEDIUMTEXT   NULL COMMENT 'JSON: keys and stamps of the last rows that were delivered',
  reason           TEXT         NULL COMMENT 'why the copy may be wrong',
  noticed_at       DATETIME(6)  NULL,
  recheck_at       DATETIME(6)  NULL,
  needs_person     TINYINT      NOT NULL DEFAULT 0,
  surplus_after    BIGINT       NULL COMMENT 'a row that only the copy has is a fault if its version is higher',
  may_delete       TINYINT      NOT NULL DEFAULT 0,
  position         TEXT         NULL COMMENT 'JSON: how far a pass has come',
  verified_at      DATETIME(6)  NOT NULL,
  lock_expire_time DATETIME(6)  NOT NULL,
  worker_id        BIGINT       NULL,
  node             VARCHAR(300) NULL,
  claim            BIGINT       NULL,
  error_counter    INT          NOT NULL DEFAULT 0,
  last_error       TEXT         NULL,
  failed_at        DATETIME(6)  NULL,
  attempted_since  DATETIME(6)  NULL,
  created_at       DATETIME(6)  NOT NULL,
  updated_at       DATETIME(6)  NOT NULL,
  UNIQUE KEY pcdc_capture (capture)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARSET = utf8mb4 COLLATE = utf8mb4_bin COMMENT = {format}

-- name: create_progress
CREATE TABLE IF NOT EXISTS {progress} (
  id                BIGINT       NOT NULL AUTO_INCREMENT PRIMARY KEY,
  track             INT          NOT NULL DEFAULT 0,
  seq               BIGINT       NOT NULL,
  lower_boundary    DATETIME(6)  NULL,
  upper_boundary    DATETIME(6)  NOT NULL,
  goal              DATETIME(6)  NULL,
  stamp_type        VARCHAR(16)  NULL,
  sealed_at         DATETIME(6)  NULL,
  utc_offset        INT          NULL,
  expected_qty      BIGINT       NULL,
  is_complete       TINYINT      NOT NULL DEFAULT 0,
  lock_expire_time  DATETIME(6)  NOT NULL,
  worker_id         BIGINT       NULL,
  node              VARCHAR(300) NULL,
  claim             BIGINT       NULL,
  error_counter     INT          NOT NULL DEFAULT 0,
  last_error        TEXT         NULL,
  failed_at         DATETIME(6)  NULL,
  progress_datetime DATETIME(6)  NOT NULL DEFAULT '1000-01-01 00:00:00',
  progress_id       BIGINT       NULL,
  progress_key      TEXT         NULL,
  processed_qty     BIGINT       NOT NULL DEFAULT 0,
  created_at        DATETIME(6)  NOT NULL,
  updated_at        DATETIME(6)  NOT NULL,
  attempted_since   DATETIME(6)  NULL,
  key_range         MEDIUMTEXT   NULL,
  uncut_qty         BIGINT       NULL,
  UNIQUE KEY pcdc_chain (track, seq),
  KEY pcdc_claimable (is_complete, track, lock_expire_time)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARSET = utf8mb4 COLLATE = utf8mb4_bin COMMENT = {format}

-- name: create_deletes
CREATE TABLE IF NOT EXISTS {deletes} (
  id         BIGINT      NOT NULL AUTO_INCREMENT PRIMARY KEY,
  row_key    TEXT        NOT NULL,
  deleted_at DATETIME(6) NOT NULL,
  KEY pcdc_stamp (deleted_at, id)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARSET = utf8mb4 COLLATE = utf8mb4_bin COMMENT = {format}

-- These three exist once a capture compares. sql/ledger.sql explains how they are used.

-- name: create_ledgers
CREATE TABLE IF NOT EXISTS {ledgers} (
  capture         VARCHAR(200) NOT NULL PRIMARY KEY,
  signature       BIGINT       NULL     COMMENT 'of the key by which the ranges are cut',
  noted_version   BIGINT       NOT NULL COMMENT 'the last version taken by a process that writes notes',
  doubted_version BIGINT       NOT NULL DEFAULT 1 COMMENT 'what was delivered before this is unknown',
  load_version    BIGINT       NOT NULL DEFAULT 1 COMMENT '1 for the first load, then that of the last replay',
  doubt_before_load BIGINT     NOT NULL DEFAULT 1 COMMENT 'the doubted_version that holds again if the replay is cancelled',
  skips_old_rows  TINYINT      NOT NULL COMMENT 'whether the first load records rows without sending them'
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARSET = utf8mb4 COLLATE = utf8mb4_bin COMMENT = {format}

-- name: create_ranges
CREATE TABLE IF NOT EXISTS {ranges} (
  id               BIGINT       NOT NULL AUTO_INCREMENT PRIMARY KEY,
  capture          VARCHAR(200) NOT NULL,
  signature        BIGINT       NOT NULL,
  after_key        MEDIUMBLOB   NULL,
  through_key      MEDIUMBLOB   NULL,
  is_end           TINYINT      NOT NULL,
  version          BIGINT       NOT NULL COMMENT 'no delivery that its entries record has a higher one',
  doubted_version  BIGINT       NOT NULL DEFAULT 0 COMMENT 'that of the ledger, when the range was last stored',
  load_version     BIGINT       NOT NULL DEFAULT 0 COMMENT 'that of the last load that has finished the range',
  is_settled       TINYINT      NOT NULL DEFAULT 0 COMMENT 'it has no note, and no difference is left',
  read_at          DATETIME(6)  NOT NULL DEFAULT '1000-01-01 00:00:00',
  compared_at      DATETIME(6)  NOT NULL DEFAULT '1000-01-01 00:00:00' COMMENT 'each earlier write is delivered',
  changed_at       DATETIME(6)  NULL     COMMENT 'when a comparison last found a difference',
  row_count        BIGINT       NULL,
  fill             DOUBLE       NULL     COMMENT 'its size, as a part of what a range aims at',
  cost             DOUBLE       NOT NULL DEFAULT 0 COMMENT 'the seconds of the server for one comparison, on average',
  problem          TEXT         NULL,
  lock_expire_time DATETIME(6)  NOT NULL,
  worker_id        BIGINT       NULL,
  node             VARCHAR(300) NULL,
  claim            BIGINT       NULL,
  error_counter    INT          NOT NULL DEFAULT 0,
  last_error       TEXT         NULL,
  failed_at        DATETIME(6)  NULL,
  attempted_since  DATETIME(6)  NULL,
  created_at       DATETIME(6)  NOT NULL,
  updated_at       DATETIME(6)  NOT NULL,
  KEY pcdc_read (capture, read_at),
  KEY pcdc_changed (capture, changed_at),
  KEY pcdc_end (capture, is_end),
  KEY pcdc_settled (capture, is_settled)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARSET = utf8mb4 COLLATE = utf8mb4_bin COMMENT = {format}

-- name: create_entries
CREATE TABLE IF NOT EXISTS {entries} (
  id          BIGINT       NOT NULL AUTO_INCREMENT PRIMARY KEY,
  capture     VARCHAR(200) NOT NULL,
  range_id    BIGINT       NOT NULL COMMENT '0 for a note that is not filed yet',
  kind        TINYINT      NOT NULL COMMENT '0: an unconfirmed note, 1: a confirmed note, 2: the record of a range, 3: of a former key',
  version     BIGINT       NOT NULL,
  entry_count INT          NOT NULL,
  file_at     DATETIME(6)  NOT NULL,
  created_at  DATETIME(6)  NOT NULL,
  data        LONGBLOB     NOT NULL COMMENT 'keys and row hashes',
  KEY pcdc_range (capture, range_id, file_at)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARSET = utf8mb4 COLLATE = utf8mb4_bin COMMENT = {format}

-- name: state_tables
SELECT TABLE_NAME, TABLE_COMMENT FROM information_schema.TABLES
WHERE TABLE_SCHEMA = {state_database} AND TABLE_NAME IN {names}

-- name: our_columns
SELECT COLUMN_NAME FROM information_schema.COLUMNS
WHERE TABLE_SCHEMA = {state_database} AND TABLE_NAME = {name} ORDER BY ORDINAL_POSITION

-- name: our_primary_key
SELECT COLUMN_NAME FROM information_schema.STATISTICS
WHERE TABLE_SCHEMA = {state_database} AND TABLE_NAME = {name} AND INDEX_NAME = 'PRIMARY' ORDER BY SEQ_IN_INDEX

-- name: delete_some
DELETE FROM {table} WHERE {rows} LIMIT {limit}

-- name: database_exists
SELECT 1 FROM information_schema.SCHEMATA WHERE SCHEMA_NAME = {database}

-- name: try_rights
-- Needs every right that we use, and changes nothing.
UPDATE {table} SET {column} = {column} WHERE FALSE;
DELETE FROM {table} WHERE FALSE;
INSERT INTO {table} SELECT * FROM {table} WHERE FALSE

-- name: unique_number
INSERT INTO {sequence} () VALUES ();
DELETE FROM {sequence} WHERE `sequence` + 1000 < LAST_INSERT_ID()
