//! One pipeline, its servers, and the faults that can befall them.

use std::time::{Duration, Instant};

use fastrand::Rng;
use nix::sys::signal::Signal;
use tailrace_runtime::Phase;

use super::workload::{Workload, create_tables, possible_ddl, scattered_deletes};
use crate::history::{self, Promise};
use crate::pipeline::{Pipeline, ends_with, mentions, stop, url};
use crate::process::{Process, free_port};
use crate::proxy::Proxy;
use crate::servers::{GTIDS, Kafka, Mysql};
use crate::{Context, Result, ensure};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fault {
    Kill,
    Terminate,
    Point(&'static str),
    /// The process is paused, another takes over, and the first wakes up.
    Zombie,
    WipeState,
    CutMysql,
    CutKafka,
    Delay,
    /// Commits reach the binlog well before reads see them.
    LateCommits,
    RestartMysql,
    Promote,
    RestartKafka,
    /// Connections stay open, and carry nothing.
    SilenceMysql,
    SilenceKafka,
    DeleteTopic,
    /// The server executes a transaction that is in no binlog file.
    Hole,
    ResetBinlog,
}

pub(super) struct Broker {
    kafka: Kafka,
    proxy: Proxy,
}

impl Broker {
    pub fn start() -> Result<Self> {
        let port = free_port();
        let proxy = Proxy::to(port)?;
        Ok(Self { kafka: Kafka::start_on(port, proxy.port, false)?, proxy })
    }
}

pub(super) struct Round<'a> {
    process: Option<Process>,
    zombies: Vec<(Process, Pipeline)>,
    pipeline: Pipeline,
    workload: Option<Workload>,
    /// The primary, and then its replica if there are GTIDs. Only the primary's proxy is open.
    servers: Vec<(Mysql, Proxy)>,
    broker: &'a mut Broker,
    sabotage: Option<String>,
    rng: Rng,
}

/// As [`ends_with`]. A slow machine can leave the pipeline minutes behind, so only a standstill counts as a failure.
fn await_end(process: &mut Process, pipeline: &Pipeline, code: i32) -> Result<String> {
    let place = || pipeline.status().checkpoint.map(|resume| resume.position);
    while process.ended()?.is_none() {
        let before = place();
        crate::wait_until("the checkpoint to move", || Ok(process.ended()?.is_some() || place() != before))
            .with_context(|| process.log())?;
    }
    ends_with(process, code)
}

impl<'a> Round<'a> {
    pub fn start(
        broker: &'a mut Broker,
        seed: u64,
        has_gtids: bool,
        partitions: u16,
        sabotage: Option<&str>,
    ) -> Result<Self> {
        let mut servers = Vec::new();
        for id in if has_gtids { 1..=2 } else { 1..=1 } {
            let id = format!("--server-id={id}");
            let options = [&id, "--relay-log-recovery", GTIDS[0], GTIDS[1]];
            let mysql = Mysql::start(&options[..if has_gtids { 4 } else { 1 }])?;
            let proxy = Proxy::to(mysql.port)?;
            proxy.refuse(!servers.is_empty());
            servers.push((mysql, proxy));
        }
        if let [(primary, _), (replica, _)] = &servers[..] {
            replica.follow(primary)?;
        }
        let primary = &servers[0].0;
        create_tables(primary)?;
        let ports: Vec<_> = servers.iter().map(|(_, proxy)| proxy.port).collect();
        let mut pipeline = Pipeline::new(primary)?.with(&format!(
            "source.url = {}; source.tls.mode = 'disabled'; sink.kind = 'kafka'; sink.brokers = '127.0.0.1:{}'; sink.partitions = {partitions}; \
             snapshot.chunk_rows = 40; snapshot.rows_per_second = 400",
            url(&ports),
            broker.proxy.port
        ));
        pipeline.environment.push(("TAILRACE_COMMIT_BYTES", "30000".to_owned()));
        // With a replica, other threads encode and compress.
        pipeline.environment.push(("TAILRACE_CORES", if servers.len() > 1 { "8" } else { "2" }.to_owned()));
        let (workload, sabotage) = (
            Some(Workload::start(primary, seed).with_unlogged_changes(primary, seed)?),
            sabotage.map(|name| format!("{name}:1")),
        );
        let rng = Rng::with_seed(seed);
        let mut round =
            Self { process: None, zombies: Vec::new(), pipeline, workload, servers, broker, sabotage, rng };
        round.respawn()?;
        round.await_progress()?;
        Ok(round)
    }

    pub fn allows(&self, fault: Fault) -> bool {
        match fault {
            Fault::Promote | Fault::Hole => self.servers.len() > 1,
            Fault::Point("after-chunk") => self.pipeline.status().tables_to_read > 1,
            _ => true,
        }
    }

    /// Kills the process if it runs, and starts another.
    fn respawn(&mut self) -> Result<()> {
        self.check_alive()?;
        self.process = None;
        self.process = Some(self.pipeline.spawn(&[], self.sabotage.as_deref())?);
        Ok(())
    }

    fn check_alive(&mut self) -> Result<()> {
        if let Some(process) = &mut self.process {
            ensure!(process.ended()?.is_none(), "Tailrace has ended by itself:\n{}", process.log());
        }
        Ok(())
    }

    fn await_progress(&mut self) -> Result<()> {
        let (pipeline, messages) = (&self.pipeline, self.pipeline.status().messages);
        self.process.as_mut().context("no process")?.wait_until("more messages", |_| {
            let status = pipeline.status();
            Ok(status.messages > messages && matches!(status.phase, Phase::Snapshot | Phase::Streaming))
        })
    }

    /// How long a fault lasts, or the time to the next.
    fn linger(&mut self, millis: std::ops::Range<u64>) {
        std::thread::sleep(Duration::from_millis(self.rng.u64(millis)));
    }

    /// Returns the fault that took place: a point that is not reached in time ends in a plain kill.
    pub fn inject(&mut self, mut fault: Fault) -> Result<Fault> {
        self.linger(0..300);
        self.check_alive()?;
        match fault {
            Fault::Kill => self.respawn()?,
            Fault::Terminate => {
                self.await_progress()?;
                self.process.take().map(stop).transpose()?;
                self.respawn()?;
            }
            Fault::Point(name) => {
                self.process = None;
                let passes = if matches!(name, "after-claim" | "after-ddl" | "inside-transaction") {
                    1
                } else {
                    self.rng.u8(1..4)
                };
                let (mut doomed, start) =
                    (self.pipeline.spawn(&[], Some(&format!("{name}:{passes}")))?, Instant::now());
                let mut session = self.servers[0].0.session()?;
                session.execute("SET innodb_lock_wait_timeout = 1, lock_wait_timeout = 1")?;
                crate::wait_until("the fault point", || {
                    // The writers get to these points too seldom. Their own locks may refuse this.
                    drop(session.execute(match name {
                        "after-ddl" => "ALTER TABLE chaos.sparse COMMENT 'nudged'; DO SLEEP(0.5)",
                        "inside-transaction" => "UPDATE chaos.collated SET v = v + 1; DO SLEEP(0.5)",
                        _ => "DO 1",
                    }));
                    Ok(doomed.ended()?.is_some() || start.elapsed().as_secs() >= 15)
                })?;
                match doomed.ended()? {
                    Some(_) => mentions(&doomed.log(), &["crashing at the fault point"])?,
                    None => fault = Fault::Kill,
                }
                drop(doomed);
                self.respawn()?;
            }
            Fault::Zombie => {
                self.await_progress()?;
                self.linger(0..100);
                let mut zombie = self.process.take().context("no process")?;
                zombie.signal(Signal::SIGSTOP)?;
                let successor = self.pipeline.elsewhere()?;
                let home = std::mem::replace(&mut self.pipeline, successor);
                self.respawn()?;
                self.await_progress()?;
                zombie.signal(Signal::SIGCONT)?;
                self.zombies.push((zombie, home));
            }
            Fault::WipeState => {
                self.process = None;
                drop(std::fs::remove_dir_all(self.pipeline.state_folder()));
                self.respawn()?;
            }
            Fault::CutMysql => self.servers[0].1.cut(),
            Fault::CutKafka => self.broker.proxy.cut(),
            Fault::Delay => {
                self.servers[0].1.delay(Duration::from_millis(self.rng.u64(10..100)));
                self.broker.proxy.delay(Duration::from_millis(self.rng.u64(..100)));
                self.linger(600..1500);
                self.servers[0].1.delay(Duration::ZERO);
                self.broker.proxy.delay(Duration::ZERO);
            }
            Fault::LateCommits => {
                self.servers[0].0.execute("SET GLOBAL binlog_group_commit_sync_delay = 150000")?;
                self.linger(400..750);
                // It can lose a deadlock with the writers.
                drop(self.servers[0].0.execute(&scattered_deletes(&mut self.rng)));
                self.linger(400..750);
                self.servers[0].0.execute("SET GLOBAL binlog_group_commit_sync_delay = 0")?;
            }
            Fault::RestartMysql => self.servers[0].0.restart()?,
            Fault::Promote => self.promote()?,
            Fault::RestartKafka => self.broker.kafka.restart()?,
            Fault::SilenceMysql => self.servers[0].1.silence(),
            Fault::SilenceKafka => self.broker.proxy.silence(),
            Fault::DeleteTopic => {
                self.await_progress()?;
                let table = ["collated", "composite", "keyless", "sparse", "uuid"][self.rng.usize(..5)];
                self.broker.kafka.begin_to_delete(&format!("{}.chaos.{table}", self.pipeline.name))?;
            }
            Fault::Hole | Fault::ResetBinlog => self.lose_binlog(fault)?,
        }
        // Otherwise the next fault falls into the recovery from this one.
        if self.rng.u8(..3) > 0 {
            self.await_progress()?;
        }
        Ok(fault)
    }

    /// Rows change with no trace in the binlog. The pipeline must stop, and a repair takes it on.
    fn lose_binlog(&mut self, fault: Fault) -> Result<()> {
        self.await_progress()?;
        let paused = self.workload.as_ref().context("no workload")?.pause();
        let (primary, replica) = (&self.servers[0].0, self.servers.get(1).map(|(replica, _)| replica));
        let mut process = self.process.take().context("no process")?;
        if let Some(replica) = replica {
            replica.catch_up_with(primary)?;
            replica.execute("STOP REPLICA; RESET REPLICA ALL")?;
        }
        let (number, sql) = (
            self.rng.u64(1..1 << 60),
            "UPDATE chaos.uuid SET v = v + 1 WHERE n < 20; DELETE FROM chaos.sparse WHERE n = 4",
        );
        for server in [primary].into_iter().chain(replica) {
            match fault {
                Fault::Hole => server.load_unlogged(sql, number)?,
                _ => server.execute(&format!("SET sql_log_bin = 0; {sql}")).and_then(|()| server.reset())?,
            }
        }
        replica.map(|replica| replica.follow(primary)).transpose()?;
        mentions(&await_end(&mut process, &self.pipeline, 1)?, &["error[binlog-purged]"])?;
        let repair = self.pipeline.output(&["verify", "t.toml", "--repair"])?;
        mentions(&String::from_utf8([repair.stdout, repair.stderr].concat())?, &["now past the gap"])?;
        drop(paused);
        self.respawn()
    }

    /// The primary dies, its replica takes the writers, and it comes back as that one's replica.
    fn promote(&mut self) -> Result<()> {
        let workload = self.workload.as_ref().context("no workload")?;
        // Tailrace is left behind, so that it has to find its place in the other server's files.
        self.servers[0].1.refuse(true);
        let commits = workload.commits();
        crate::wait_until("more commits", || Ok(workload.commits() > commits + 10))?;
        let paused = workload.pause();
        self.servers[1].0.catch_up_with(&self.servers[0].0)?;
        self.servers[0].0.kill();
        self.servers.swap(0, 1);
        self.servers[0].0.execute("STOP REPLICA; RESET REPLICA ALL")?;
        workload.move_to(&self.servers[0].0);
        drop(paused);
        self.servers[0].1.refuse(false);
        self.servers[1].0.restart()?;
        self.servers[1].0.follow(&self.servers[0].0)
    }

    /// Ends the round. The inner result is the verdict on the histories.
    pub fn check(mut self) -> Result<Result<usize>> {
        self.await_progress()?;
        for (zombie, _) in &mut self.zombies {
            mentions(&ends_with(zombie, 1)?, &["error[fenced]"])?;
        }
        (self.workload, self.process) = (None, None);
        let pipeline = self.pipeline.with("snapshot.rows_per_second =");
        let mut last = pipeline.spawn(&["--until-caught-up"], None)?;
        await_end(&mut last, &pipeline, 0).with_context(|| {
            let running =
                self.servers[0].0.session().and_then(|mut session| session.texts("SHOW FULL PROCESSLIST"));
            format!("{:?}\n{running:?}", pipeline.status())
        })?;
        let records = self.broker.kafka.read(&pipeline.name)?;
        Ok(history::check_with(&records, &self.servers[0].0, Promise::Unbroken, &|| Ok(possible_ddl())))
    }
}
