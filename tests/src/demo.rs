//! `make demo`, `make up` and `make down`.

use std::io::Write;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use crate::pipeline::{Pipeline, stop};
use crate::process::Process;
use crate::servers::{GTIDS, Kafka, Mysql};
use crate::{Context, Result, ensure, project, wait_until};

const CHANGES: [&str; 3] = [
    "INSERT INTO shop_east.user VALUES (3, 'Lin', 30, '2024-03-01 08:00:00')",
    "UPDATE shop_west.user SET age = 46 WHERE id = 1",
    "DELETE FROM shop_east.user WHERE id = 2",
];

pub fn demo() -> Result<()> {
    println!("Starting MySQL (time zone +08:00) and Kafka on loopback.");
    let (mysql, kafka) = (Mysql::start(&GTIDS)?, Kafka::start()?);
    mysql.load_demo_schema()?;
    let pipeline = Pipeline::new(&mysql)?.with("name = 'shop'");
    let config = std::fs::read_to_string(project("examples/one-topic.toml"))?;
    let config =
        config.replace(":3306", &format!(":{}", mysql.port)).replace(":9092", &format!(":{}", kafka.port));
    std::fs::write(pipeline.folder.path.join("shop.toml"), &config)?;
    println!("\n$ cat shop.toml\n{config}\n$ tailrace run shop.toml");

    let run = |log: &str| {
        Process::spawn(&mut pipeline.command(&["run", "shop.toml"])?, &pipeline.folder.path.join(log), None)
    };
    let mut shown = 0;
    let mut show = |process: &mut Process| {
        pipeline.sync(process, &mysql)?;
        let records = kafka.read("mysql_test_user")?;
        ensure!(records.len() > shown, "nothing new in the topic:\n{}", process.log());
        records[shown..].iter().for_each(|record| println!("  {}", record.value));
        shown = records.len();
        Ok(())
    };
    let mut process = run("first.log")?;
    println!("\nThe rows that exist, read back from the topic mysql_test_user:");
    show(&mut process)?;
    for (at, change) in CHANGES.iter().enumerate() {
        if at == 2 {
            println!("\nTailrace gets kill -9, misses the next statement, and starts again.");
            drop(process);
            mysql.execute(change)?;
            process = run("second.log")?;
        } else {
            mysql.execute(change)?;
        }
        println!("\nmysql> {change};");
        show(&mut process)?;
    }
    stop(process)?;
    println!("\nStopping the servers and removing their data.");
    Ok(())
}

/// Connecting to it stops the servers, so nothing needs to remember a process id.
fn socket() -> PathBuf {
    std::env::temp_dir().join(format!("tailrace-up-{}", nix::unistd::getuid()))
}

fn port(variable: &str, default: u16) -> Result<u16> {
    std::env::var(variable)
        .map_or(Ok(default), |port| port.parse().with_context(|| format!("{variable} is not a port")))
}

/// Starts [`serve`] in the background, and returns once the servers answer.
pub fn up() -> Result<()> {
    down()?;
    let log = socket().with_extension("log");
    let file = std::fs::File::create(&log)?;
    let mut command = Command::new(std::env::current_exe()?);
    let mut child = command
        .arg("serve")
        .process_group(0)
        .stdin(Stdio::null())
        .stdout(file.try_clone()?)
        .stderr(file)
        .spawn()?;
    while !socket().exists() {
        ensure!(child.try_wait()?.is_none(), "{}", std::fs::read_to_string(&log)?);
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
    Ok(std::io::stdout().write_all(&std::fs::read(log)?)?)
}

pub fn serve() -> Result<()> {
    let (mysql_port, kafka_port) = (port("MYSQL_PORT", 3306)?, port("KAFKA_PORT", 9092)?);
    for (variable, port) in [("MYSQL_PORT", mysql_port), ("KAFKA_PORT", kafka_port)] {
        std::net::TcpListener::bind(("127.0.0.1", port))
            .with_context(|| format!("port {port} is taken; set {variable}"))?;
    }
    let servers = (Mysql::start_on(mysql_port, &GTIDS, &[])?, Kafka::start_on(kafka_port, kafka_port, true)?);
    servers.0.load_demo_schema()?;
    println!("MySQL: mysql://cdc:cdc-secret@127.0.0.1:{mysql_port} (root has no password)");
    println!("Kafka: 127.0.0.1:{kafka_port}\n`make down` stops them and removes their data.");
    UnixListener::bind(socket())?.accept()?;
    drop(servers);
    Ok(std::fs::remove_file(socket())?)
}

pub fn down() -> Result<()> {
    if UnixStream::connect(socket()).is_err() {
        drop(std::fs::remove_file(socket()));
    }
    wait_until("the servers to stop", || Ok(!socket().exists()))
}
