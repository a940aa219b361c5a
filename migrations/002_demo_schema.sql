-- The demo's data: two databases with the same table.
CREATE DATABASE shop_east CHARACTER SET utf8mb4;
CREATE TABLE shop_east.user (id INT PRIMARY KEY, name VARCHAR(20), age INT, time DATETIME);
INSERT INTO shop_east.user VALUES (1, 'Ada', 36, '2024-03-01 08:00:00'), (2, '李雷', 28, NULL);

CREATE DATABASE shop_west CHARACTER SET utf8mb4;
CREATE TABLE shop_west.user LIKE shop_east.user;
INSERT INTO shop_west.user VALUES (1, 'Grace', 45, '2024-03-01 09:30:00');
