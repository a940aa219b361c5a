-- Invisible columns are published. The columns behind a functional index are not.
-- servers: 8.0 8.4 9
CREATE DATABASE case_hidden;
USE case_hidden;
CREATE TABLE t (id INT PRIMARY KEY, a VARCHAR(9), secret INT INVISIBLE DEFAULT 7, j JSON, KEY ((LOWER(a))),
  KEY ((CAST(j->'$[*]' AS UNSIGNED ARRAY))));
INSERT INTO t VALUES (1, 'Ab', '[1, 2]');
ALTER TABLE t ADD later INT UNSIGNED, ADD KEY ((id + 1), (id * 2));
INSERT INTO t VALUES (2, NULL, '[]', 4000000000);
UPDATE t SET a = 'x';
ALTER TABLE t DROP KEY functional_index;
DELETE FROM t WHERE id = 1;
SET sql_generate_invisible_primary_key = ON;
CREATE TABLE generated_key (v INT);
INSERT INTO generated_key VALUES (1), (1);
UPDATE generated_key SET v = 2 LIMIT 1;
