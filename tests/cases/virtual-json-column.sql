-- servers: 8.0 8.4 9 mariadb
-- needs: generated columns
CREATE DATABASE case_virtual_json;
USE case_virtual_json;
CREATE TABLE device (id INT PRIMARY KEY, raw VARCHAR(60), parsed JSON AS (raw) VIRTUAL);
INSERT INTO device (id, raw) VALUES (1, '{}');
UPDATE device SET raw = '{"volts": 230, "room": "hall"}';
