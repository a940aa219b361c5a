-- An event that spans several packets, plain and inside a compressed transaction.
CREATE DATABASE case_large_event;
USE case_large_event;
CREATE TABLE t (id INT PRIMARY KEY, b LONGTEXT);
INSERT INTO t VALUES (1, REPEAT('0123456789abcdef', 1100000));
/*!80020 SET binlog_transaction_compression = ON */;
UPDATE t SET b = RIGHT(b, 5);
