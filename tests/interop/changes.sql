-- What Tailrace and each original read from one binlog. No value here meets a flaw of an original.
CREATE TABLE d.t (
    id INT PRIMARY KEY, tiny TINYINT UNSIGNED, big BIGINT UNSIGNED, n DECIMAL(20,4), f FLOAT, w DOUBLE, bits BIT(9),
    c CHAR(4), v VARCHAR(20), x TEXT, bytes VARBINARY(4), e ENUM('a','b'), s SET('a','b','c'), j JSON,
    d DATE, t TIME(3), dt DATETIME(6), ts TIMESTAMP(3) NULL, y YEAR, g POINT
);
CREATE TABLE d.pair (b INT, a VARCHAR(5), v INT, PRIMARY KEY (b, a));
INSERT INTO d.t VALUES (
    1, 200, 7, -12.5, 1.5, 2.5e-7, b'100000001', 'ab', '汉字😀 "q"', 'one\ntwo', x'01ff', 'b', 'a,c', '[1]',
    '2024-03-01', '08:00:00.120', '2024-03-01 08:00:00.123456', '2024-03-01 08:00:00.120', 2024, POINT(1, 2.5)
);
BEGIN;
INSERT INTO d.t (id, s) VALUES (2, 'b');
INSERT INTO d.pair VALUES (1, 'x', NULL), (2, 'y', 5);
UPDATE d.t SET v = NULL, n = 0.5 WHERE id = 1;
COMMIT;
UPDATE d.pair SET b = 3, v = 1 WHERE b = 1;
ALTER TABLE d.pair ADD w INT;
DELETE FROM d.pair WHERE b = 2;
DELETE FROM d.t WHERE id = 1;
INSERT INTO d.pair VALUES (9, 'last', 9, 9);
