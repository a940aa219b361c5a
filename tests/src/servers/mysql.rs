use std::path::Path;
use std::process::Command;

use super::install::{Flavor, Program, cached, digest};
use crate::process::{Folder, Process, Undertaker, free_port, run};
use crate::sql::Session;
use crate::{Context, Result, project};

/// The password in `migrations/001_account.sql`.
pub const PASSWORD: &str = "cdc-secret";
pub const GTIDS: [&str; 2] = ["--loose-gtid-mode=ON", "--loose-enforce-gtid-consistency=ON"];

/// Small and quick. A killed process still loses no commit.
const OPTIONS: [&str; 16] = [
    "--loose-gtid-mode=OFF",
    "--loose-enforce-gtid-consistency=OFF",
    "--bind-address=127.0.0.1",
    "--loose-mysqlx=OFF",
    "--server-id=1",
    "--log-bin=binlog",
    "--binlog-format=ROW",
    "--log-slave-updates",
    "--character-set-server=utf8mb4",
    "--default-time-zone=+08:00",
    "--performance-schema=OFF",
    "--sync-binlog=0",
    "--innodb-flush-log-at-trx-commit=2",
    "--innodb-flush-method=nosync",
    "--max-allowed-packet=256M",
    "--secure-file-priv=NULL",
];
const LOG_SIZE: [&str; 2] = ["--innodb-log-file-size=24M", "--innodb-doublewrite=OFF"];

pub struct Mysql {
    pub port: u16,
    pub flavor: Flavor,
    process: Option<(Process, Option<Undertaker>)>,
    options: Vec<String>,
    environment: Vec<(String, String)>,
    pub folder: Folder,
}

/// `folder` is the one that the server writes in.
fn command(flavor: Flavor, folder: &Path, container: &str) -> Result<Command> {
    let mut command = match flavor.program()? {
        Program::At(path) => Command::new(path),
        Program::Unpacked(root) => {
            let libraries = root.join(format!("lib/{}-linux-gnu", std::env::consts::ARCH));
            let is_loader = |path: &std::path::PathBuf| {
                path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("ld-linux"))
            };
            let loader = std::fs::read_dir(&libraries)?.flatten().map(|file| file.path()).find(is_loader);
            let mut server = Command::new(loader.context("it has no loader")?);
            server.arg("--library-path").arg(libraries).arg(root.join("sbin/mariadbd")).arg("--no-defaults");
            server.arg("--basedir").arg(&root).arg("--lc-messages-dir").arg(root.join("share/mariadb"));
            server
        }
        Program::Docker(image) => {
            let (mut docker, folder) = (Command::new("docker"), folder.display());
            docker.args([
                "run",
                "--rm",
                "--network=host",
                "--entrypoint=mysqld",
                "--env=TZ",
                "--name",
                container,
            ]);
            docker
                .args([format!("--user={}", nix::unistd::getuid()), format!("--volume={folder}:{folder}")])
                .arg(image);
            docker
        }
    };
    let lacks_first = !command.get_args().any(|argument| argument == "--no-defaults");
    command
        .args(lacks_first.then_some("--no-defaults"))
        .args(nix::unistd::getuid().is_root().then_some("--user=root"));
    // conda-forge's 5.7 does not find its own messages.
    let messages = Path::new(command.get_program()).with_file_name("../share/mysql");
    command.args(
        (flavor == Flavor::Mysql57 && messages.exists())
            .then(|| format!("--lc-messages-dir={}", messages.display())),
    );
    command.args(if flavor >= Flavor::Mysql80 {
        ["--loose-innodb-redo-log-capacity=64M", LOG_SIZE[1]]
    } else {
        LOG_SIZE
    });
    Ok(command)
}

fn initialize(flavor: Flavor, folder: &Path, options: &[&String]) -> Result<()> {
    std::fs::create_dir_all(folder)?;
    let data = format!("--datadir={}", folder.join("data").display());
    if let Program::Unpacked(root) = flavor.program()? {
        let mut script = "CREATE DATABASE mysql;\nUSE mysql;\nSET @auth_root_socket = NULL;\n".to_owned();
        for part in ["system_tables", "performance_tables", "system_tables_data"] {
            script += &std::fs::read_to_string(root.join(format!("share/mariadb/mariadb_{part}.sql")))?;
        }
        std::fs::write(folder.join("script"), script)?;
        std::fs::create_dir(folder.join("data"))?;
        return run(command(flavor, folder, "")?
            .args(["--bootstrap", &data])
            .stdin(std::fs::File::open(folder.join("script"))?));
    } else if flavor == Flavor::MariaDb {
        let flags = ["--no-defaults", "--auth-root-authentication-method=normal", "--skip-test-db", &data];
        return run(Command::new("mariadb-install-db").args(flags).args(LOG_SIZE));
    }
    run(command(flavor, folder, "tailrace-initialize")?
        .args(["--initialize-insecure", &data])
        .args(options))?;
    // Each copy must choose its own server_uuid.
    Ok(std::fs::remove_file(folder.join("data/auto.cnf"))?)
}

impl Mysql {
    /// A server in +08:00 that has the account of the migrations, and an empty binlog.
    pub fn start(options: &[&str]) -> Result<Self> {
        Self::start_on(free_port(), options, &[])
    }

    pub fn start_on(port: u16, options: &[&str], environment: &[(&str, &str)]) -> Result<Self> {
        Self::start_as(Flavor::chosen(), port, options, environment)
    }

    pub fn start_as(
        flavor: Flavor,
        port: u16,
        options: &[&str],
        environment: &[(&str, &str)],
    ) -> Result<Self> {
        let options: Vec<_> = OPTIONS.iter().chain(options).map(ToString::to_string).collect();
        let lasting: Vec<_> = options.iter().filter(|option| option.contains("lower-case")).collect();
        let identity = format!("{:?} {lasting:?}", command(flavor, Path::new("/"), "")?);
        let template =
            cached(&format!("data-{}", digest(&identity)), |folder| initialize(flavor, folder, &lasting))?;
        let folder = Folder::new()?;
        run(Command::new("cp").arg("-R").arg(template.join("data")).arg(&folder.path))?;
        let environment =
            environment.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        let mut server = Self { port, flavor, process: None, options, environment, folder };
        server.restart()?;
        server.execute(&format!(
            "SET sql_log_bin = 0;\n{}",
            std::fs::read_to_string(project("migrations/001_account.sql"))?
        ))?;
        Ok(server)
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Waits for a shutdown.
    pub fn await_end(&mut self) -> Result<()> {
        self.process.take().map_or(Ok(()), |(mut process, _container)| process.wait().map(drop))
    }

    /// Kills it if it runs, and starts it.
    pub fn restart(&mut self) -> Result<()> {
        self.kill();
        let (path, port) = (&self.folder.path, self.port);
        let container = format!("tailrace-mysql-{port}");
        let mut command = command(self.flavor, path, &container)?;
        let is_supported =
            |option: &&String| self.flavor != Flavor::MariaDb || !option.contains("secure-file");
        command
            .args(self.options.iter().filter(is_supported))
            .arg(format!("--port={port}"))
            .envs(self.environment.clone());
        for (option, name) in [("datadir", "data"), ("socket", "socket"), ("tmpdir", "")] {
            command.arg(format!("--{option}={}", path.join(name).display()));
        }
        let in_docker =
            (command.get_program() == "docker").then(|| Undertaker::new(&["docker", "rm", "-f", &container]));
        let mut process = Process::spawn(&mut command, &path.join("mysqld.log"), None)?;
        process.wait_for_log("ready for connections")?;
        process.wait_until("MySQL to answer", |_| Ok(Session::open(port).is_ok()))?;
        self.process = Some((process, in_docker.transpose()?));
        Ok(())
    }

    pub fn session(&self) -> Result<Session> {
        Session::open(self.port)
    }

    /// Runs statements in a session of their own.
    pub fn execute(&self, sql: &str) -> Result<()> {
        self.session()?.execute(sql)
    }

    pub fn load_demo_schema(&self) -> Result<()> {
        self.execute(&std::fs::read_to_string(project("migrations/002_demo_schema.sql"))?)
    }

    /// Makes this server a replica, by GTID.
    pub fn follow(&self, source: &Self) -> Result<()> {
        let port = source.port;
        self.execute(&match self.flavor {
            Flavor::MariaDb | Flavor::Mysql57 => format!(
                "CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = {port}, MASTER_USER = 'root', \
                 MASTER_CONNECT_RETRY = 1, {}; START SLAVE",
                if self.flavor == Flavor::MariaDb { "MASTER_USE_GTID = slave_pos" } else { "MASTER_AUTO_POSITION = 1" }
            ),
            _ => format!(
                "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {port}, SOURCE_USER = 'root', \
                 SOURCE_AUTO_POSITION = 1, SOURCE_CONNECT_RETRY = 1, SOURCE_RETRY_COUNT = 1000, GET_SOURCE_PUBLIC_KEY = 1; START REPLICA"
            ),
        })
    }

    pub fn executed(&self) -> Result<String> {
        let name = if self.flavor == Flavor::MariaDb { "gtid_binlog_pos" } else { "gtid_executed" };
        self.session()?.text(&format!("SELECT @@GLOBAL.{name}"))
    }

    pub fn catch_up_with(&self, source: &Self) -> Result<()> {
        // MariaDB 11.8 does not log what a replica's filter leaves out.
        let applied = || match self.flavor {
            Flavor::MariaDb => self.session()?.text("SELECT @@GLOBAL.gtid_slave_pos"),
            _ => self.executed(),
        };
        crate::wait_until("the replica to catch up", || {
            let goal = source.executed()?;
            Ok(self.executed()? == goal || applied()? == goal)
        })
    }

    /// MariaDB 11.8 leaves them out of updates and deletes.
    pub fn logs_generated_columns(&self) -> Result<bool> {
        Ok(self.flavor != Flavor::MariaDb || self.session()?.text("SELECT VERSION()")?.starts_with("10."))
    }

    /// Throws the binlog and the GTIDs away.
    pub fn reset(&self) -> Result<()> {
        let is_new = matches!(self.flavor, Flavor::Mysql84 | Flavor::Mysql9);
        // A file is known by the second in which it was made.
        self.execute(if is_new {
            "DO SLEEP(1); RESET BINARY LOGS AND GTIDS"
        } else {
            "DO SLEEP(1); RESET MASTER"
        })
    }

    /// Runs statements as a dump would load them: with the binlog off, and under a GTID that is in no file.
    pub fn load_unlogged(&self, sql: &str, number: u64) -> Result<()> {
        self.execute(&format!("SET sql_log_bin = 0; {sql}; SET GLOBAL gtid_purged = '+aaaaaaaa-0000-0000-0000-000000000000:{number}'"))
    }

    /// Removes every binlog file but a new one.
    pub fn purge(&self) -> Result<()> {
        self.execute("FLUSH BINARY LOGS")?;
        self.purge_earlier_files()
    }

    /// Removes every binlog file but the one that is being written.
    pub fn purge_earlier_files(&self) -> Result<()> {
        let mut session = self.session()?;
        let newest = session.head()?.file;
        // A file stays for as long as a dump has it open.
        crate::wait_until("the old files to go", || {
            session.execute(&format!("PURGE BINARY LOGS TO '{newest}'"))?;
            Ok(session.rows("SHOW BINARY LOGS")?.len() == 1)
        })
    }
}
