-- A VECTOR is a list of floats, and does not shift the character sets of the columns after it.
-- servers: 9
CREATE DATABASE case_vector;
USE case_vector;
CREATE TABLE t (id INT PRIMARY KEY, v VECTOR(3), a VARCHAR(9) CHARSET latin1, b VARCHAR(9) CHARSET gbk, d VECTOR);
INSERT INTO t VALUES (1, STRING_TO_VECTOR('[0.1, -2, 3e30]'), 'é', '汉', STRING_TO_VECTOR('[1]'));
