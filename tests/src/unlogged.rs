//! Tables, and random statements that change their rows with no row events: cascades, TRUNCATE, partitions, swaps, new
//! keys and new values.

use fastrand::Rng;

pub const DATABASE: &str = "unlogged";

const PRICE: &str = "(id INT PRIMARY KEY, v INT NOT NULL)";
/// All that these statements do to columns.
pub const POSSIBLE_DDL: &str = "ALTER TABLE price ADD tier;";

pub fn create_tables() -> String {
    let cascade = "ON DELETE CASCADE ON UPDATE CASCADE";
    format!(
        "CREATE DATABASE {DATABASE} CHARACTER SET utf8mb4 COLLATE utf8mb4_general_ci; USE {DATABASE};
         CREATE TABLE customer (id INT PRIMARY KEY, v INT);
         CREATE TABLE country (code VARCHAR(8) PRIMARY KEY);
         CREATE TABLE orders (id INT PRIMARY KEY, customer INT, country VARCHAR(8), FOREIGN KEY (customer) REFERENCES customer (id) {cascade},
           FOREIGN KEY (country) REFERENCES country (code) ON DELETE SET NULL ON UPDATE CASCADE);
         CREATE TABLE line (id INT PRIMARY KEY, orders INT, FOREIGN KEY (orders) REFERENCES orders (id) {cascade});
         CREATE TABLE remark (customer INT, v INT, FOREIGN KEY (customer) REFERENCES customer (id) {cascade});
         CREATE TABLE tree (id INT PRIMARY KEY, parent INT, FOREIGN KEY (parent) REFERENCES tree (id) ON DELETE CASCADE);
         CREATE TABLE event (id INT PRIMARY KEY, v INT NOT NULL) PARTITION BY RANGE (id) (PARTITION low VALUES LESS THAN (10), PARTITION high VALUES LESS THAN MAXVALUE);
         CREATE TABLE price {PRICE}"
    )
}

/// For a session that uses [`DATABASE`]. One in `ddl_rarity` is DDL. The server refuses some.
pub fn statement(rng: &mut Rng, ddl_rarity: u8) -> String {
    if rng.u8(..ddl_rarity) == 0 {
        return ddl(rng);
    }

    let [id, other, v] = [20, 20, 1000].map(|limit| rng.u32(..limit));
    let [code, other_code] = [(); 2].map(|()| ["de", "DE", "dé", "de ", "fr", "FR", "it"][rng.usize(..7)]);
    let any = |table: &str| {
        format!("(SELECT id FROM (SELECT id FROM {table} ORDER BY (id + {other}) % 20 LIMIT 1) chosen)")
    };
    match rng.u8(..87) {
        0..10 => format!("INSERT INTO customer VALUES ({id}, {v}) ON DUPLICATE KEY UPDATE v = {v}"),
        10..14 => format!("INSERT IGNORE INTO country VALUES ('{code}')"),
        14..22 => format!("REPLACE INTO orders VALUES ({id}, {}, '{code}')", any("customer")),
        22..28 => format!("INSERT IGNORE INTO orders VALUES ({id}, {}, NULL)", any("customer")),
        28..38 => format!("REPLACE INTO line VALUES ({id}, {})", any("orders")),
        38..41 => format!("INSERT INTO remark VALUES ({}, {})", any("customer"), v % 2),
        41..49 => format!("INSERT IGNORE INTO tree VALUES ({id}, {})", any("tree")),
        49..57 => format!("REPLACE INTO event VALUES ({id}, {v})"),
        57..67 => format!("REPLACE INTO price (id, v) VALUES ({id}, {v})"),
        67..71 => format!("DELETE FROM customer WHERE id BETWEEN {id} AND {id} + 1"),
        71..75 => format!("UPDATE IGNORE customer SET id = {other} WHERE id = {id}"),
        75..77 => format!("UPDATE IGNORE orders SET id = {other} WHERE id = {id}"),
        77 => format!("DELETE FROM country WHERE code = '{code}'"),
        78..80 => format!("UPDATE IGNORE country SET code = '{other_code}' WHERE code = '{code}'"),
        80..83 => format!("DELETE FROM tree WHERE id = {id}"),
        83 => format!(
            "SET foreign_key_checks = 0; DELETE FROM customer WHERE id = {id}; SET foreign_key_checks = 1"
        ),
        _ => format!("DELETE FROM price WHERE id = {id}"),
    }
}

fn ddl(rng: &mut Rng) -> String {
    let copy = |name: &str| {
        format!(
            "DROP TABLE IF EXISTS {name}, _price_del; CREATE TABLE {name} LIKE price; INSERT INTO {name} SELECT * FROM price WHERE v % 4 > 0"
        )
    };
    match rng.u8(..12) {
        0 => format!("TRUNCATE {}", ["price", "line", "event"][rng.usize(..3)]),
        1 => "ALTER TABLE event TRUNCATE PARTITION low".to_owned(),
        2 => "ALTER TABLE event DROP PARTITION low".to_owned(),
        3 => "ALTER TABLE event REORGANIZE PARTITION high INTO (PARTITION low VALUES LESS THAN (10), PARTITION high VALUES LESS THAN MAXVALUE)".to_owned(),
        4 => format!("DROP TABLE IF EXISTS price; CREATE TABLE price {PRICE}"),
        5 | 6 => {
            let name = if rng.bool() { "_price_gho" } else { "price_next" };
            format!("{}; RENAME TABLE price TO _price_del, {name} TO price; DROP TABLE _price_del", copy(name))
        }
        7 => format!("ALTER TABLE price DROP PRIMARY KEY, ADD PRIMARY KEY ({})", ["id", "id, v"][rng.usize(..2)]),
        8 => ["ALTER TABLE price DROP PRIMARY KEY", "ALTER TABLE price ADD PRIMARY KEY (id)"][rng.usize(..2)].to_owned(),
        9 => format!("ALTER TABLE price ADD tier INT NOT NULL DEFAULT {}", rng.u8(..3)),
        10 => "ALTER TABLE price DROP tier".to_owned(),
        _ => format!("ALTER TABLE price MODIFY v {} NOT NULL", ["INT", "DECIMAL(9,1)"][rng.usize(..2)]),
    }
}
