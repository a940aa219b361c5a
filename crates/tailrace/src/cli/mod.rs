//! The command line.

mod consumers;
mod import;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, CommandFactory, Parser, Subcommand};
pub(crate) use consumers::{Ddl, Infer, Schema, Tables, Tail};
pub(crate) use import::Import;
use tailrace_format::Envelope;
use tailrace_model::{Code, Error, Result};
use tailrace_runtime::Settings;

use crate::logging::{Log, LogFormat};
use crate::{commands, config};

/// MySQL change data capture to Kafka, exactly once.
#[derive(Parser)]
#[command(name = "tailrace", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// The least severe messages to log: error, warn, info or debug.
    #[arg(long, global = true, env = "TAILRACE_LOG", default_value = "info")]
    log_level: tracing::Level,
    /// How to write the log.
    #[arg(long, global = true, env = "TAILRACE_LOG_FORMAT", default_value = "text")]
    log_format: LogFormat,
}

#[derive(Subcommand)]
enum Command {
    /// Run one pipeline for each config, or print a server's changes with --source.
    Run(Box<Run>),
    /// Write a commented config.
    Init(Init),
    /// Test the config, MySQL and the sink, and change nothing.
    Check(Report),
    /// Show phase, position, lag and snapshot progress, whether the pipeline runs or not.
    Status(Report),
    /// Read tables again while the stream goes on.
    Snapshot {
        #[command(flatten)]
        config: Target,
        /// Names or globs, as db.table.
        #[arg(required = true, value_name = "TABLE")]
        tables: Vec<String>,
    },
    /// Compare what the topics hold with what MySQL holds.
    Verify(Verify),
    /// Stop publishing until `resume`, also through restarts.
    Pause(Target),
    /// Go on after `pause`.
    Resume(Target),
    /// Inspect, move or rewind the checkpoint.
    #[command(subcommand)]
    State(State),
    /// Write the messages on standard input, one to a line, in another envelope.
    Convert(Convert),
    /// Print the SQL that consumes this pipeline.
    #[command(subcommand)]
    Ddl(Ddl),
    /// Print the fields of sample messages, with their Flink types.
    Infer(Infer),
    /// Show tracked schemas and their changes, or hold a consumer's SQL against the source.
    #[command(subcommand)]
    Schema(Schema),
    /// List the pipeline's topics, with their sizes and their tables.
    Topics {
        #[command(flatten)]
        report: Report,
        /// Count the messages of large topics too, by reading them.
        #[arg(long)]
        count: bool,
    },
    /// Show the changes in the pipeline's topics.
    Tail(Tail),
    /// Turn another program's settings and position into a config.
    #[command(subcommand)]
    Import(Import),
    /// Ask a running process for its health, and exit 1 unless it is well.
    Health {
        /// What `--listen` was given.
        #[arg(value_name = "ADDR", value_parser = listen_address)]
        address: SocketAddr,
    },
    /// Print the completions for a shell.
    Completions { shell: clap_complete::Shell },
    /// Write the man pages.
    Manual { folder: PathBuf },
}

/// A config, or one of its shards.
#[derive(Args)]
pub(crate) struct Target {
    #[arg(value_name = "CONFIG")]
    path: PathBuf,
    /// Only this one of the config's shards.
    #[arg(long, value_name = "NAME")]
    shard: Option<String>,
}

impl Target {
    pub fn all(&self) -> Result<Vec<Settings>> {
        let mut all = config::choose(config::load(&self.path)?, self.shard.as_deref())?;
        all.iter_mut()
            .for_each(|settings| settings.folder = tailrace_runtime::worker_dirs::latest(&settings.folder));
        Ok(all)
    }

    pub fn names_shard(&self) -> bool {
        self.shard.is_some()
    }

    pub fn one(&self) -> Result<Settings> {
        self.all().and_then(config::one)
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
    /// Serve HTTP here: a port on loopback, or address:port.
    #[arg(long, value_name = "ADDR", value_parser = listen_address)]
    pub listen: Option<SocketAddr>,
    /// A file with the token that HTTP calls need to change anything. By default, TAILRACE_TOKEN has it.
    #[arg(long, value_name = "FILE", requires = "listen")]
    pub token_file: Option<PathBuf>,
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
    /// initial, latest, earliest, or a table as in the config.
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

#[derive(Args)]
pub(crate) struct Init {
    /// Where to write it; `-` is standard output.
    #[arg(default_value = "tailrace.toml")]
    pub path: PathBuf,
    /// Print the config's JSON Schema instead.
    #[arg(long, conflicts_with = "reference")]
    pub schema: bool,
    /// Print a page on every key instead.
    #[arg(long)]
    pub reference: bool,
}

#[derive(Args)]
pub(crate) struct Report {
    #[command(flatten)]
    pub config: Target,
    /// Print JSON.
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct Verify {
    #[command(flatten)]
    pub report: Report,
    /// Names or globs, as db.table. By default, every table.
    #[arg(value_name = "TABLE")]
    pub tables: Vec<String>,
    /// Have the pipeline send an insert, update or delete for each key that differs.
    #[arg(long)]
    pub repair: bool,
}

#[derive(Args)]
pub(crate) struct Convert {
    /// debezium-json, changelog-json, maxwell-json, canal-json, ogg-json or flat-json.
    #[arg(long, value_name = "ENVELOPE", value_parser = json_envelope)]
    pub from: Envelope,
    /// One of the same.
    #[arg(long, value_name = "ENVELOPE", value_parser = json_envelope)]
    pub to: Envelope,
    /// Keep only these tables: globs on db.table, between commas.
    #[arg(long, value_delimiter = ',')]
    pub tables: Vec<String>,
    /// Skip and count each message that can't be converted.
    #[arg(long)]
    pub ignore_parse_errors: bool,
}

fn json_envelope(name: &str) -> Result<Envelope, String> {
    let envelope = name.parse().ok().filter(|envelope: &Envelope| !envelope.is_binary());
    envelope.ok_or_else(|| {
        "write debezium-json, changelog-json, maxwell-json, canal-json, ogg-json or flat-json".to_owned()
    })
}

#[derive(Subcommand)]
pub(crate) enum State {
    /// Print the checkpoint's position and unfinished snapshots.
    Show(Report),
    /// Print the whole checkpoint of a stopped pipeline as JSON.
    Export {
        #[command(flatten)]
        config: Target,
        /// Take the local copy, without asking Kafka.
        #[arg(long)]
        local: bool,
    },
    /// Replace the checkpoint of a stopped pipeline with an exported one.
    Import {
        #[command(flatten)]
        config: Target,
        /// By default, standard input.
        file: Option<PathBuf>,
    },
    /// Forget the checkpoint of a stopped pipeline, so that its next start follows `source.startup`.
    ///
    /// A position there that the pipeline has begun at once, as after an import, is spent: it takes a snapshot instead.
    Reset {
        #[command(flatten)]
        config: Target,
        /// Take a snapshot, whatever `source.startup` says.
        #[arg(long)]
        snapshot: bool,
        /// Go back to the position in `source.startup`, even if it is spent.
        #[arg(long, conflicts_with = "snapshot")]
        replay: bool,
    },
    /// Let the next start of a stopped pipeline make its topics fit its config, where it would refuse.
    ///
    /// It takes over a topic that already holds a table's rows, or that holds them in another form, and fills a new one.
    Adopt {
        #[command(flatten)]
        config: Target,
        /// Also spread keys over the partitions that their topics have gained.
        #[arg(long)]
        partitions: bool,
        /// Send the rows again, and take back none that a topic holds.
        #[arg(long)]
        keep_rows: bool,
    },
}

fn listen_address(text: &str) -> Result<SocketAddr, String> {
    let port = text.strip_prefix("localhost").unwrap_or(text).trim_start_matches(':').parse::<u16>();
    port.map(|port| ([127, 0, 0, 1], port).into())
        .or_else(|_| text.parse().map_err(|_| "write a port, or address:port".to_owned()))
}

/// Runs the program with this process's arguments.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let log = Log::start(cli.log_level, cli.log_format);
    let outcome = match cli.command {
        Command::Run(run) => commands::run(&run, &log),
        Command::Init(init) => commands::init(&init),
        Command::Check(report) => commands::check(&report, &log),
        Command::Status(report) => commands::status(&report, &log),
        Command::Snapshot { config, tables } => commands::snapshot(&config, &tables),
        Command::Verify(verify) => commands::verify(&verify, &log),
        Command::Pause(config) => commands::pause(&config, true),
        Command::Resume(config) => commands::pause(&config, false),
        Command::State(state) => commands::state(&state, &log),
        Command::Convert(convert) => commands::convert(&convert),
        Command::Ddl(ddl) => commands::ddl(&ddl),
        Command::Infer(infer) => commands::infer(&infer),
        Command::Schema(schema) => commands::schema(&schema),
        Command::Topics { report, count } => commands::topics(&report, count),
        Command::Tail(tail) => commands::tail(&tail),
        Command::Import(import) => commands::import(&import),
        Command::Health { address } => commands::health(address),
        Command::Completions { shell } => commands::completions(Cli::command(), shell),
        Command::Manual { folder } => commands::manual(Cli::command(), &folder),
    };
    outcome.unwrap_or_else(|error| {
        log.report(&error);
        exit_code(&error)
    })
}

pub(crate) fn exit_code(error: &Error) -> ExitCode {
    ExitCode::from(if error.code() == Code::Config { 2 } else { 1 })
}

#[test]
fn the_arguments_agree_with_each_other() {
    Cli::command().debug_assert();
}
