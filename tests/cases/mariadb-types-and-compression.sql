-- MariaDB's own types, compressed columns and events, long unique keys and sequences.
-- servers: mariadb
CREATE DATABASE case_mariadb;
USE case_mariadb;
SET GLOBAL log_bin_compress = ON, GLOBAL log_bin_compress_min_len = 10;
CREATE SEQUENCE ids;
CREATE OR REPLACE TABLE t (u UUID PRIMARY KEY, n INT DEFAULT NEXTVAL(ids), a INET6, b INET4, c TEXT COMPRESSED, v VARCHAR(500) COMPRESSED,
  j JSON, long_key TEXT, UNIQUE (long_key));
INSERT INTO t (u, a, b, c, v, j, long_key) VALUES
  ('123e4567-e89b-12d3-a456-426655440000', '::ffff:1.2.3.4', '10.0.0.0', REPEAT('text ', 99), REPEAT('v', 400), '{"a":  1}', 'k1'),
  ('00000001-0000-4000-8000-000000000000', '2001:db8::', '0.0.0.0', '', 'short', NULL, NULL),
  ('ffffffff-0000-1000-8000-000000000001', '::', NULL, NULL, NULL, '[]', 'k3');
UPDATE t SET c = CONCAT(c, '!');
ALTER TABLE t ADD COLUMN IF NOT EXISTS n INT, DROP COLUMN IF EXISTS absent;
DELETE FROM t WHERE n = 2;
SET GLOBAL log_bin_compress = OFF;
