-- The rows of a dropped partition go with no row events.
CREATE DATABASE case_partitions;
USE case_partitions;
CREATE TABLE t (id INT PRIMARY KEY) PARTITION BY RANGE (id) (PARTITION old VALUES LESS THAN (10), PARTITION new VALUES LESS THAN MAXVALUE);
INSERT INTO t VALUES (1), (11);
ALTER TABLE t DROP PARTITION old;
