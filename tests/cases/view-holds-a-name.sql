-- CREATE TABLE IF NOT EXISTS is logged even while a view has the name, and RENAME TABLE moves views too.
CREATE DATABASE case_view;
USE case_view;
CREATE TABLE hall (id INT PRIMARY KEY);
CREATE VIEW lobby AS SELECT id FROM hall;
RENAME TABLE lobby TO venue;
CREATE TABLE IF NOT EXISTS venue (id INT PRIMARY KEY, floor INT);
DROP VIEW venue;
CREATE TABLE IF NOT EXISTS venue (code INT PRIMARY KEY, seats INT);
INSERT INTO venue VALUES (1, 200);
