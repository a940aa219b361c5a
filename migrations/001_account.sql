-- The account that Tailrace reads with. It can change nothing.
-- Choose your own password, and narrow '%' to the hosts that run Tailrace. SELECT and LOCK TABLES can be
-- limited to the captured databases. LOCK TABLES is used for an instant, to read a busy table that has no key.
CREATE USER IF NOT EXISTS 'cdc'@'%' IDENTIFIED BY 'cdc-secret';
GRANT SELECT, LOCK TABLES, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO 'cdc'@'%';
