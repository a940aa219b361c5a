-- An event that spans several packets, plain and inside a compressed transaction.
CREATE DATABASE case_large_event;
USE case_large_event;
CREATE TABLE t (id INT PRIMARY KEY, b LONGTEXT);
INSERT INTO t VALUES (1, REPEAT('0123456789abcdef', 1100000));
SET autocommit = 1 /*!80020 , binlog_transaction_compression = ON */;
UPDATE t SET b = RIGHT(b, 5);
