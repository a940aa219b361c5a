-- The later DDL makes the server's definition useless, so the labels must be converted by the catalog.
CREATE DATABASE case_convert;
USE case_convert;
CREATE TABLE shirt (id INT PRIMARY KEY, fit ENUM('groß', 'klein')) CHARACTER SET latin1;
ALTER TABLE shirt CONVERT TO CHARACTER SET utf8mb4;
INSERT INTO shirt VALUES (1, 2);
ALTER TABLE shirt ADD INDEX (fit);
