-- A JSON column carries MySQL's own text, also for values that JSON itself has no type for.
-- servers: 5.7 8.0 8.4 9
CREATE DATABASE case_typed_json;
USE case_typed_json;
CREATE TABLE t (id INT PRIMARY KEY, j JSON);
INSERT INTO t VALUES
  (1, JSON_ARRAY(1.10, -0.5, 12345678.9e0, 1e23, 1e15, 1e16, 1e-7, 100e0, 18446744073709551615, -9223372036854775808)),
  (2, JSON_ARRAY(DATE'0001-01-01', TIME'-01:02:03.5', TIMESTAMP'2024-02-29 12:34:56.012', x'cafe00', b'101')),
  (3, JSON_OBJECT('bb', NULL, 'a', TRUE, '', JSON_OBJECT(), '汉', JSON_ARRAY(), 'c', '\0\b\t"\\/😀')),
  (4, JSON_ARRAY(REPEAT('long', 20000), 70000, JSON_OBJECT('k', 1))),
  (5, JSON_ARRAY(CAST(REPEAT('binary', 40) AS BINARY))),
  (6, 'null'), (7, '"text"'), (8, '-0.0'), (9, NULL);
