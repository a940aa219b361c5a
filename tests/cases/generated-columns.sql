-- needs: generated columns
CREATE DATABASE case_generated;
USE case_generated;
CREATE TABLE derived (id INT PRIMARY KEY, a CHAR(255), v INT AS (id * 2) VIRTUAL, s VARCHAR(300) AS (CONCAT(RTRIM(a), '!')) STORED);
INSERT INTO derived (id, a) VALUES (1, REPEAT('😀', 255)), (2, 'padded   '), (3, '\0\n"\\');
UPDATE derived SET id = id + 10;
ALTER TABLE derived ADD COLUMN added INT GENERATED ALWAYS AS (id * 3) STORED;
UPDATE derived SET a = 'new' WHERE id = 13;
