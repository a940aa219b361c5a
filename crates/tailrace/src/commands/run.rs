use std::collections::HashMap;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use clap::Args;
use tailrace_model::{Code, Error, Result, Stop};
use tailrace_runtime::{Budget, LiveSettings, Phase, RunOptions, Settings};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use toml::{Table, Value};

use crate::handle::{self, PipelineHandle, Pipelines, internal};
use crate::logging::{Log, exit_code};
use crate::progress::Progress;
use crate::{config, group, http};

pub(crate) fn run(run: &Run, log: &Log) -> Result<ExitCode> {
    let mut scratch = None;
    // The config of each pipeline.
    let mut paths = HashMap::new();
    let all = if run.flags.source.is_some() {
        let state_dir = match &run.flags.state_dir {
            Some(folder) => folder,
            None => scratch
                .insert(
                    tempfile::tempdir()
                        .map_err(|error| Error::disk("cannot make a temporary folder", error))?,
                )
                .path(),
        };
        config::parse(None, &as_config(&run.flags, state_dir), Path::new(""), &config::environment)?
    } else {
        let mut all = Vec::new();
        for path in &run.configs {
            let own = config::load(path)?;
            paths.extend(own.iter().map(|settings| (settings.name.clone(), path.clone())));
            all.extend(own);
        }
        all
    };
    let mut all = config::choose(all, run.shard.as_deref())?;
    if let Some(twin) = all.iter().find(|one| all.iter().filter(|other| other.name == one.name).count() > 1) {
        return Err(Error::new(Code::Config, format!("two configs have the name `{}`", twin.name))
            .fix("give each pipeline its own `name`"));
    }
    let budget = Budget::new(run.memory, run.cores, all.len())?;
    let _folders = run.group.as_ref().map(|_| group::prepare(&mut all)).transpose()?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .max_blocking_threads(all.len() + 16)
        .enable_all()
        .build()
        .map_err(internal)?;
    let known = Vec::from_iter(paths.keys().cloned());
    let handle = |settings: Settings| {
        let (name, known) = (settings.name.clone(), known.clone());
        let load =
            paths.get(&name).cloned().map(|path| Box::new(move || load_again(&path, &name, &known)) as _);
        PipelineHandle::new(LiveSettings::new(settings, load))
    };
    let outcome = runtime.block_on(supervise(run, all.into_iter().map(handle).collect(), budget, log));
    runtime.shutdown_background();
    outcome
}

/// One pipeline's settings as its config has them now. `known` are the names that the configs had at the start.
fn load_again(path: &Path, name: &str, known: &[String]) -> Result<Settings> {
    let all = config::load(path)?;
    let refusal = |what: String| Error::new(Code::Config, what).fix("undo that edit, or restart the process");
    if let Some(new) = all.iter().find(|settings| !known.contains(&settings.name)) {
        return Err(refusal(format!("a reload cannot start the new pipeline `{}`", new.name)));
    }
    let own = all.into_iter().find(|settings| settings.name == name);
    own.ok_or_else(|| refusal(format!("{} no longer has the pipeline `{name}`", path.display())))
}

/// The config that the flags stand for.
fn as_config(flags: &Flags, state_dir: &Path) -> String {
    let text = |text: &Option<String>| text.clone().map(Value::from);
    let list = |items: &Vec<String>| Some(Value::from(items.clone()));
    let table = |entries: Vec<(&str, Option<Value>)>| {
        Table::from_iter(entries.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))))
    };
    let section = |entries| Some(Value::Table(table(entries)));
    let startup = flags.startup.as_ref().map(|word| word.parse().unwrap_or_else(|_| word.as_str().into()));
    table(vec![
        ("name", Some(flags.name.as_deref().unwrap_or("tailrace").into())),
        ("state_dir", Some(state_dir.display().to_string().into())),
        (
            "source",
            section(vec![
                ("url", text(&flags.source)),
                ("databases", list(&flags.databases)),
                ("tables", list(&flags.tables)),
                ("exclude_tables", list(&flags.exclude_tables)),
                ("startup", startup),
                ("time_zone", text(&flags.time_zone)),
            ]),
        ),
        ("format", section(vec![("envelope", text(&flags.envelope)), ("values", text(&flags.values))])),
        (
            "sink",
            section(vec![
                ("kind", Some(if flags.brokers.is_some() { "kafka" } else { "stdout" }.into())),
                ("brokers", text(&flags.brokers)),
                ("topic", text(&flags.topic)),
                ("with_key", Some(flags.with_key.into())),
            ]),
        ),
    ])
    .to_string()
}

/// Runs each pipeline on a thread. One that fails leaves the others running.
async fn supervise(run: &Run, handles: Pipelines, budget: Budget, log: &Log) -> Result<ExitCode> {
    let mut terminate = signal(SignalKind::terminate()).map_err(internal)?;
    let mut interrupt = signal(SignalKind::interrupt()).map_err(internal)?;
    let mut hangup = signal(SignalKind::hangup()).map_err(internal)?;
    if let Some(address) = run.listen {
        let certificate =
            run.tls_cert.clone().map(|path| http::Certificate::new(path, run.tls_key.clone())).transpose()?;
        http::serve(address, http::Token::new(run.token_file.as_deref())?, certificate, handles.clone())
            .await?;
    }
    let stop = Stop::default();
    let mut pipelines = JoinSet::new();
    if let Some(name) = run.group.clone() {
        let worker =
            group::Worker { name, pipelines: handles.clone(), budget, stop: stop.clone(), log: log.clone() };
        pipelines.spawn_blocking(move || worker.run().map(|()| ExitCode::SUCCESS));
    } else {
        for handle in handles.iter().cloned() {
            let options = RunOptions {
                until_caught_up: run.until_caught_up,
                stop: stop.clone(),
                monitor: handle.monitor.clone(),
                budget: budget.clone(),
            };
            let (is_alone, log) = (handles.len() == 1, log.clone());
            pipelines.spawn_blocking(move || match is_alone {
                true => handle::run(&handle.settings, &options).map(|()| ExitCode::SUCCESS),
                false => handle.run_among_others(&options, &log),
            });
        }
    }
    let has_ended = |handle: &PipelineHandle| {
        handle.monitor.with_status(|status| matches!(status.phase, Phase::Stopped | Phase::Failed))
    };
    let mut code = ExitCode::SUCCESS;
    let mut progress = Progress::new(&log.bars);
    let mut ticks = tokio::time::interval(Duration::from_millis(500));
    loop {
        tokio::select! {
            ended = pipelines.join_next() => match ended.map(|ended| ended.unwrap_or_else(|panic| Err(internal(panic)))) {
                None => return Ok(code),
                Some(Ok(own)) => code = if own == ExitCode::SUCCESS { code } else { own },
                Some(Err(error)) => {
                    log.report(&error);
                    code = exit_code(&error);
                }
            },
            _ = terminate.recv() => stop.request(),
            _ = interrupt.recv() => stop.request(),
            // With no config to read again, it means that the terminal has gone.
            _ = hangup.recv() => match run.configs.is_empty() {
                true => stop.request(),
                false => handles.iter().for_each(PipelineHandle::reload),
            },
            _ = ticks.tick() => progress.update(&handles),
        }
        if run.group.is_none() && handles.iter().all(has_ended) {
            stop.request();
        }
    }
}

#[derive(Args)]
pub(crate) struct Run {
    #[arg(value_name = "CONFIG", required_unless_present = "source", conflicts_with = "Flags")]
    pub configs: Vec<PathBuf>,
    /// Finish the snapshot, reach the end of the binlog as it stands then, commit, and exit.
    #[arg(long)]
    pub until_caught_up: bool,
    /// Share the pipelines with the other workers of this Kafka consumer group.
    #[arg(long, value_name = "NAME", conflicts_with = "until_caught_up", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub group: Option<String>,
    /// Only this one of the configs' shards.
    #[arg(long, value_name = "NAME")]
    pub shard: Option<String>,
    /// The memory that all pipelines share [default: 512, or 32 for each pipeline].
    #[arg(long, value_name = "MIB")]
    pub memory: Option<usize>,
    /// Use threads as on a machine with this many cores [default: those that the process may use].
    #[arg(long, value_name = "N", env = "TAILRACE_CORES")]
    pub cores: Option<NonZeroUsize>,
    /// Serve HTTP here: a port on loopback, or address:port.
    #[arg(long, value_name = "ADDR", value_parser = listen_address)]
    pub listen: Option<SocketAddr>,
    /// A file with the token that HTTP calls need to change anything, or to see names of tables. By default, TAILRACE_TOKEN has it.
    #[arg(long, value_name = "FILE", requires = "listen")]
    pub token_file: Option<PathBuf>,
    /// Serve HTTPS, with the certificate in this PEM file.
    #[arg(long, value_name = "FILE", requires = "listen")]
    pub tls_cert: Option<PathBuf>,
    /// A PEM file with that certificate's key, unless its own file has it.
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    #[command(flatten)]
    pub flags: Flags,
}

/// Each stands for the config key of the same name.
#[derive(Args)]
#[command(next_help_heading = "Without a config")]
pub(crate) struct Flags {
    /// mysql://user:password@host:port; `${NAME}` in it reads the environment.
    #[arg(long, value_name = "URL")]
    pub source: Option<String>,
    /// Globs, between commas.
    #[arg(long, value_delimiter = ',')]
    pub databases: Vec<String>,
    /// Globs on db.table, between commas.
    #[arg(long, value_delimiter = ',')]
    pub tables: Vec<String>,
    /// Globs on db.table to leave out.
    #[arg(long, value_delimiter = ',')]
    pub exclude_tables: Vec<String>,
    /// initial, snapshot-only, latest, earliest, or a table as in the config.
    #[arg(long)]
    pub startup: Option<String>,
    /// The zone that DATETIME values are written in.
    #[arg(long, allow_hyphen_values = true)]
    pub time_zone: Option<String>,
    /// The shape of each message.
    #[arg(long)]
    pub envelope: Option<String>,
    /// plain, debezium or text.
    #[arg(long)]
    pub values: Option<String>,
    /// Print each message's topic and key too, and tombstones.
    #[arg(long)]
    pub with_key: bool,
    /// Write to Kafka instead of standard output.
    #[arg(long)]
    pub brokers: Option<String>,
    /// A name, which may have {name}, {db} and {table} in it.
    #[arg(long)]
    pub topic: Option<String>,
    /// The pipeline's name [default: tailrace].
    #[arg(long)]
    pub name: Option<String>,
    /// Keep a checkpoint here. Without it, each run on standard output starts afresh.
    #[arg(long)]
    pub state_dir: Option<PathBuf>,
}

pub(crate) fn listen_address(text: &str) -> Result<SocketAddr, String> {
    let port = text.strip_prefix("localhost").unwrap_or(text).trim_start_matches(':').parse::<u16>();
    port.map(|port| ([127, 0, 0, 1], port).into())
        .or_else(|_| text.parse().map_err(|_| "write a port, or address:port".to_owned()))
}
