-- Consumers know columns by name, so each of these changes every row for them.
CREATE DATABASE case_traded;
USE case_traded;
CREATE TABLE pair (id INT PRIMARY KEY, a INT, b INT, price DECIMAL(6,2), gone VARCHAR(5));
INSERT INTO pair VALUES (1, 10, 20, 1.26, 'x'), (2, NULL, NULL, NULL, NULL);
ALTER TABLE pair CHANGE a b INT, CHANGE b a INT;
UPDATE pair SET a = a + 1;
ALTER TABLE pair MODIFY price DECIMAL(6,1);
ALTER TABLE pair DROP gone;
ALTER TABLE pair ADD gone VARCHAR(5);
ALTER TABLE pair CHANGE id pair_no INT;
INSERT INTO pair (pair_no) VALUES (3);
ALTER TABLE pair DROP PRIMARY KEY;
INSERT INTO pair (pair_no) VALUES (3);
