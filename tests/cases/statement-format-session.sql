-- One session logs statements. What they changed is not in the log, so the stream stops.
-- stops: binlog_format
CREATE DATABASE case_statement;
USE case_statement;
CREATE TABLE t (id INT PRIMARY KEY);
INSERT INTO t VALUES (1);
SET SESSION binlog_format = 'STATEMENT';
DELETE FROM t;
