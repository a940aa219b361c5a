-- These UTF-8 bytes are latin1 to the server, so the names and labels are what latin1 makes of them.
CREATE DATABASE case_client_charset CHARACTER SET latin1;
USE case_client_charset;
SET NAMES latin1;
CREATE TABLE t (id INT PRIMARY KEY, `é` ENUM('ü', 'b'), inherited VARCHAR(9));
INSERT INTO t VALUES (1, 1, 'ß');
SET NAMES utf8mb4;
ALTER DATABASE case_client_charset CHARACTER SET gbk;
CREATE TABLE u (id INT PRIMARY KEY, inherited VARCHAR(9), mood ENUM('😀', '?') CHARSET utf8mb4);
INSERT INTO u VALUES (1, '汉字', 1), (2, '', 2);
