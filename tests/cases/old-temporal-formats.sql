-- The formats from before MySQL 5.6, which only MariaDB can still create, and MariaDB's own fractions.
-- servers: mariadb
CREATE DATABASE case_old_times;
USE case_old_times;
SET GLOBAL mysql56_temporal_format = OFF;
CREATE TABLE t (id INT PRIMARY KEY, t TIME, d DATETIME, s TIMESTAMP NULL, t3 TIME(3), d6 DATETIME(6), s2 TIMESTAMP(2) NULL);
SET GLOBAL mysql56_temporal_format = ON;
INSERT INTO t VALUES
  (1, '-838:59:59', '1000-01-01 00:00:00', '2038-01-19 03:14:07', '-00:00:00.001', '9999-12-31 23:59:59.999999', '2001-01-01 00:00:00.09'),
  (2, '00:00:01', '2024-02-29 12:34:56', '1999-01-01 00:00:00', '838:59:59.999', '2024-02-29 00:00:00.000001', NULL);
