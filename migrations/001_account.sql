-- The account that Tailrace reads with. It can change nothing.
-- Choose your own password, and narrow '%' to the hosts that run Tailrace. SELECT can be limited to the
-- captured databases.
CREATE USER IF NOT EXISTS 'cdc'@'%' IDENTIFIED BY 'cdc-secret';
GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO 'cdc'@'%';
