-- The server logs this CREATE without the table's character set, and the database has another.
CREATE DATABASE case_like CHARACTER SET utf8mb4;
USE case_like;
CREATE TEMPORARY TABLE draft (id INT PRIMARY KEY, body TEXT) DEFAULT CHARSET = latin1;
CREATE TABLE letter LIKE draft;
INSERT INTO letter VALUES (1, 'Grüße aus Köln');
ALTER TABLE letter ADD INDEX (body(5));
