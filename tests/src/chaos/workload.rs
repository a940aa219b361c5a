//! Tables with every kind of key, and threads that keep changing them.

use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, RwLock, RwLockWriteGuard};
use std::thread::JoinHandle;
use std::time::Duration;

use fastrand::Rng;

use crate::servers::Mysql;
use crate::sql::{Session, numbers};
use crate::{Result, unlogged};

pub const ROWS: u32 = 1000;
const UNLOGGED_WRITER: u64 = 3;

/// A table's name, its key columns with their types, and their values for the number `#`.
const TABLES: [(&str, &str, &str, &str); 4] = [
    (
        "collated",
        "k",
        "k VARCHAR(20) COLLATE utf8mb4_general_ci",
        "CONCAT(ELT(1 + # % 5, 'a', 'B', 'é', 'Z', '_'), #)",
    ),
    (
        "composite",
        "k, j",
        "k ENUM('z', 'a', 'm'), j DECIMAL(8,2)",
        "ELT(1 + # % 3, 'z', 'a', 'm'), # / 4 - 100",
    ),
    ("sparse", "k", "k BIGINT", "# * # * # - 5000"),
    ("uuid", "k", "k BINARY(16)", "UNHEX(LEFT(SHA2(#, 256), 32))"),
];

/// Creates the database `chaos`, with half of the possible keys in use.
pub fn create_tables(mysql: &Mysql) -> Result<()> {
    let mut session = mysql.session()?;
    session.execute("CREATE DATABASE chaos; USE chaos; CREATE TABLE keyless (n INT, v INT); INSERT INTO keyless VALUES (1, 0), (1, 0)")?;
    for (table, key, columns, values) in TABLES {
        session.execute(&format!(
            "CREATE TABLE {table} ({columns}, n INT, v INT, PRIMARY KEY ({key}), KEY (n));
             INSERT INTO {table} SELECT {}, i * 2, 0 FROM {}",
            values.replace('#', "(i * 2)"),
            numbers(ROWS.ilog10())
        ))?;
    }
    Ok(())
}

/// One transaction that deletes a row or two of every chunk. A chunk that misses it brings those rows back, while a
/// missed insert or update does no harm to a first snapshot: its row is early.
pub(super) fn scattered_deletes(rng: &mut Rng) -> String {
    let remainder = rng.u8(..23);
    let deletes = TABLES.map(|(table, ..)| format!("DELETE FROM chaos.{table} WHERE n % 23 = {remainder};"));
    // At this level it waits only for the rows that it deletes.
    format!("SET TRANSACTION ISOLATION LEVEL READ COMMITTED; BEGIN; {} COMMIT", deletes.concat())
}

pub struct Workload {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
}

#[derive(Default)]
struct Shared {
    port: AtomicU16,
    ended: AtomicBool,
    commits: AtomicU64,
    /// Each writer holds it for reading while it has a transaction open.
    pause: RwLock<()>,
}

impl Workload {
    pub fn start(mysql: &Mysql, seed: u64) -> Self {
        let shared = Arc::new(Shared { port: mysql.port.into(), ..Shared::default() });
        let spawn = |writer| {
            let shared = shared.clone();
            std::thread::spawn(move || write(&shared, writer, Rng::with_seed(seed * 8 + writer)))
        };
        Self { threads: (0..3).map(spawn).collect(), shared }
    }

    /// Adds a writer for the tables of [`unlogged`], which it creates.
    pub fn with_unlogged_changes(mut self, mysql: &Mysql, seed: u64) -> Result<Self> {
        mysql.execute(&unlogged::create_tables())?;
        let shared = self.shared.clone();
        self.threads.push(std::thread::spawn(move || write(&shared, UNLOGGED_WRITER, Rng::with_seed(seed))));
        Ok(self)
    }

    pub fn pause(&self) -> RwLockWriteGuard<'_, ()> {
        self.shared.pause.write().unwrap()
    }

    pub fn move_to(&self, mysql: &Mysql) {
        self.shared.port.store(mysql.port, SeqCst);
    }

    pub fn commits(&self) -> u64 {
        self.shared.commits.load(SeqCst)
    }
}

impl Drop for Workload {
    fn drop(&mut self) {
        self.shared.ended.store(true, SeqCst);
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}

fn change(rng: &mut Rng) -> String {
    let (table, key, _, values) = TABLES[rng.usize(..TABLES.len())];
    let (n, other, v) = (rng.u32(..2 * ROWS), rng.u32(..2 * ROWS), rng.u32(..1_000_000));
    let values = |n: u32| values.replace('#', &n.to_string());
    match rng.u8(..40) {
        0..10 => format!("INSERT IGNORE INTO {table} ({key}, n, v) VALUES ({}, {n}, {v})", values(n)),
        10..19 => format!("DELETE FROM {table} WHERE n = {n}"),
        19..26 => format!("UPDATE {table} SET v = {v} WHERE n BETWEEN {n} AND {n} + 5"),
        26..33 => {
            let mut list = values(other);
            if key.contains(',') {
                list = list.replacen("), ", "), j = ", 1);
            }
            format!("UPDATE IGNORE {table} SET k = {list}, n = {other} WHERE n = {n}")
        }
        33 => {
            format!("UPDATE collated SET k = IF(v % 2, UPPER(k), LOWER(k)) WHERE n BETWEEN {n} AND {n} + 9")
        }
        34 if rng.u8(..4) == 0 => format!("UPDATE {table} SET v = {v} WHERE n BETWEEN {n} AND {n} + 400"),
        34..37 => "INSERT INTO keyless VALUES (1, 0)".to_owned(),
        37 => format!("UPDATE keyless SET v = {} LIMIT 1", v % 3),
        _ => "DELETE FROM keyless LIMIT 2".to_owned(),
    }
}

pub fn possible_ddl() -> String {
    (0..ROWS).map(|column| format!("ALTER TABLE t ADD c{column};")).collect::<String>()
        + unlogged::POSSIBLE_DDL
}

/// The columns that DDL adds stay NULL, so it changes no value that a message has.
fn transaction(rng: &mut Rng, writer: u64, added: &mut Option<String>) -> String {
    if writer == UNLOGGED_WRITER {
        // About one repair a second. With more, the pipeline would be behind for the whole round, in few of its states.
        return format!("USE {}; {}", unlogged::DATABASE, unlogged::statement(rng, 40));
    }
    let (first, second) = (change(rng), change(rng));
    match rng.u8(..100) {
        0 | 1 if writer == 0 => added.take().unwrap_or_else(|| {
            let (table, column) = (TABLES[rng.usize(..TABLES.len())].0, rng.u32(..ROWS));
            *added = Some(format!("ALTER TABLE {table} DROP c{column}"));
            format!("ALTER TABLE {table} ADD c{column} VARCHAR(9) FIRST")
        }),
        2 if writer == 0 && rng.u8(..4) == 0 => "FLUSH BINARY LOGS".to_owned(),
        3..10 => {
            let ending = if rng.u8(..4) == 0 { "ROLLBACK" } else { "COMMIT" };
            format!(
                "XA START 'w{writer}'; {first}; {second}; XA END 'w{writer}'; XA PREPARE 'w{writer}'; XA {ending} 'w{writer}'"
            )
        }
        10..15 => format!("BEGIN; {first}; SAVEPOINT s; {second}; ROLLBACK TO s; COMMIT"),
        15..50 => format!("BEGIN; {first}; {second}; COMMIT"),
        _ => first,
    }
}

fn write(shared: &Shared, writer: u64, mut rng: Rng) {
    let (mut connected, mut added): (Option<(u16, Session)>, _) = (None, None);
    while !shared.ended.load(SeqCst) {
        std::thread::sleep(Duration::from_millis(rng.u64(..50)));
        let _running = shared.pause.read().unwrap();
        let port = shared.port.load(SeqCst);
        let session =
            connected.take().filter(|(old, _)| *old == port).map(|(_, session)| session).or_else(|| {
                let mut session = Session::open(port).ok()?;
                // A crash of the server can have left it prepared.
                drop(session.execute(&format!("XA COMMIT 'w{writer}'")));
                session
                    .execute("USE chaos; SET innodb_lock_wait_timeout = 2, lock_wait_timeout = 2")
                    .ok()
                    .map(|()| session)
            });
        if let Some(mut session) = session
            && session.execute(&transaction(&mut rng, writer, &mut added)).is_ok()
        {
            shared.commits.fetch_add(1, SeqCst);
            connected = Some((port, session));
        }
    }
}
