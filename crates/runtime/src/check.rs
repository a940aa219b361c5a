//! Looks at a pipeline's servers without changing anything.

use std::sync::Arc;

use tailrace_binlog::catalog::{Catalog, Scope};
use tailrace_core::emit::{TopicNames, plans};
use tailrace_core::hiding::{IdleRules, Originals};
use tailrace_core::log::check_resume;
use tailrace_core::reads::{check_condition, check_replica};
use tailrace_core::start::Topics;
use tailrace_core::{OnPurged, Source, Startup, indexed_tables, set_aside_warning, start};
use tailrace_model::sql::Condition;
use tailrace_model::{
    Code, Definition, Error, Finding, Partitioned, Result, Stop, Table, TableName, Warning, WarningKind,
};
use tailrace_mysql::Host;
use tailrace_sink::Output;
use tailrace_state::{Checkpoint, Head};

use crate::mysql_source::{Hosts, MysqlSource};
use crate::preflight;
use crate::settings::Settings;
use crate::stored::stored_checkpoint;

/// The captured tables as the server has them now.
pub fn captured_tables(settings: &Settings) -> Result<Vec<TableName>> {
    let mut source = Hosts::of(settings).any()?;
    Ok(source.catalog(Scope::All)?.captured(&source.context.filter).cloned().collect())
}

/// Fails unless the server takes a backfill's condition for each of these tables.
pub fn check_backfill(settings: &Settings, tables: &[TableName], condition: &Condition) -> Result<()> {
    let mut source = Hosts::of(settings).any()?;
    for name in tables {
        if let Some(table) = source.catalog(Scope::Table(name))?.table(name) {
            check_condition(&mut source, table, condition)?;
        }
    }
    Ok(())
}

/// What a row takes in the index of its foreign keys, besides twice its size in the table.
const INDEX_ROW_BYTES: u64 = 100;

struct Check<'a> {
    settings: &'a Settings,
    findings: Vec<Finding>,
    /// A pattern that matches nothing is a problem, although a start only warns of it.
    is_strict: bool,
}

/// Tests each host, the sink and the checkpoint.
pub fn check(settings: &Settings) -> Vec<Finding> {
    findings(Check { settings, findings: Vec::new(), is_strict: true })
}

/// The problems that would keep a pipeline from running.
pub fn obstacles(settings: &Settings) -> Vec<Error> {
    findings(Check { settings, findings: Vec::new(), is_strict: false })
        .into_iter()
        .filter_map(Finding::into_problem)
        .collect()
}

fn findings(mut check: Check<'_>) -> Vec<Finding> {
    let settings = check.settings;
    let mut sources: Vec<_> = settings.endpoint.hosts.iter().filter_map(|host| check.host(host)).collect();
    check.server_ids(&sources);
    let connector = settings.connector(&Stop::default());
    let probe = check.attempt(|_| connector.probe());
    let has_state = probe.is_some() || !connector.traits().stores_checkpoint;
    let stored = has_state.then(|| check.attempt(|_| stored_checkpoint(settings))).flatten();
    let checkpoint = stored.as_ref().and_then(Option::as_ref);
    check.zone(&checkpoint.map(|checkpoint| checkpoint.head.clone()).unwrap_or_default(), &mut sources);
    let tables =
        sources.first_mut().and_then(|source| check.attempt(|check| check.tables(source, checkpoint)));
    let tables = tables.unwrap_or_default();
    if let (Some(_), Some(first)) = (&settings.replica, sources.first_mut()) {
        check.attempt(|check| check.replica(first));
    }
    if probe.is_some() {
        check
            .findings
            .extend(connector.check(&Vec::from_iter(tables.iter().map(|(_, topic)| topic.clone()))));
    }
    if let Some(mut probe) = probe.flatten() {
        check.attempt(|check| check.topics(&*probe, &tables));
        if let (Some(first), Some(stored)) = (sources.first_mut(), &stored) {
            let warnings = check.attempt(|_| {
                start::preview(
                    first,
                    Topics { sink: &mut *probe, reader: &|| settings.reader(&Stop::default()) },
                    stored.clone().unwrap_or_default(),
                )
            });
            check.warn(warnings.unwrap_or_default());
        }
    }
    if let Some(options) = &settings.registry
        && check.attempt(|_| options.client()?.check()).is_some()
    {
        check.fine(format!("the schema registry at {} answers", options.url));
    }
    if let Some(first) = sources.first_mut() {
        check.retention(checkpoint.filter(|checkpoint| checkpoint.head.resume.is_some()), first);
    }
    if let Some(checkpoint) = &stored {
        check.checkpoint(checkpoint.as_ref(), &mut sources);
    }
    check.findings
}

impl Check<'_> {
    fn fine(&mut self, text: impl Into<String>) {
        self.findings.push(Finding::Fine(text.into()));
    }

    fn untested(&mut self, text: impl Into<String>) {
        self.findings.push(Finding::Untested(text.into()));
    }

    fn warn(&mut self, warnings: impl IntoIterator<Item = Warning>) {
        self.findings.extend(warnings.into_iter().map(Finding::Warning));
    }

    fn refuse(&mut self, problems: impl IntoIterator<Item = Error>) {
        self.findings.extend(problems.into_iter().map(Finding::Problem));
    }

    fn attempt<T>(&mut self, step: impl FnOnce(&mut Self) -> Result<T>) -> Option<T> {
        step(self).map_err(|error| self.refuse([error])).ok()
    }

    fn host(&mut self, host: &Host) -> Option<MysqlSource> {
        let settings = self.settings;
        let mut source = self.attempt(|_| Hosts::of(settings).connect(host))?;
        let tls = self.attempt(|_| source.connection()?.tls_version())?;
        let version = source.server.variable("version");
        let mode = settings.endpoint.tls.mode();
        let channel = tls.as_ref().map_or("with no TLS".to_owned(), |tls| format!("by {tls}"));
        self.fine(format!("logged in to {version} at {host}, {channel}"));
        if tls.is_some() && mode < tailrace_mysql::TlsMode::VerifyCa {
            self.untested(format!(
                "the certificate of {host} is not verified; `source.tls.mode = \"verify-identity\"` does that"
            ));
        }
        let problems = self.attempt(|_| source.unmet_requirements())?;
        if problems.is_empty() {
            self.fine("the account may read the binlog, which has whole rows");
        }
        let warnings =
            problems.is_empty().then(|| self.attempt(|_| preflight::of_source(&mut source))).flatten();
        self.refuse(problems);
        self.warn(warnings.unwrap_or_default());
        let text = "gtid_mode is not ON, so the pipeline cannot fail over; set gtid_mode=ON and enforce_gtid_consistency=ON";
        self.warn((!source.server.has_gtids).then(|| Warning::pipeline(WarningKind::NoGtids, text)));
        Some(source)
    }

    fn replica(&mut self, source: &mut MysqlSource) -> Result<()> {
        check_replica(source)?;
        let (catalog, executed) = (source.catalog(Scope::All)?, source.executed()?);
        let Some(replica) = source.replica()? else { return Ok(()) };
        let denials = preflight::denials(replica, &catalog, |_| true).map_err(Error::of_replica)?;
        if denials.is_empty() {
            let is_behind = !executed.minus(&replica.executed()?).is_empty();
            self.fine(format!(
                "chunks are read from the replica{}",
                if is_behind { ", once it has caught up" } else { "" }
            ));
        }
        self.refuse(denials);
        Ok(())
    }

    fn zone(&mut self, head: &Head, sources: &mut [MysqlSource]) {
        let settings = self.settings;
        let Some(first) = sources.first_mut() else { return };
        if !settings.format.needs_zone() {
            return;
        }
        let Some(zone) = self.attempt(|_| <dyn Source>::zone(first, head)) else { return };
        let origin = match (settings.zone, &head.zone) {
            (Some(_), _) => "as `source.time_zone` says",
            (None, Some(_)) => "as the checkpoint has it",
            (None, None) => "the server's zone",
        };
        self.fine(format!("DATETIME is read in {zone}, {origin}"));
        self.warn(sources.iter_mut().filter_map(|source| preflight::zone_change(source, zone)));
    }

    fn server_ids(&mut self, sources: &[MysqlSource]) {
        let servers: Vec<_> = sources.iter().map(|source| &source.server).collect();
        let pairs = servers.iter().enumerate().flat_map(|(at, a)| servers[..at].iter().map(move |b| (b, a)));
        // Two addresses of one server are no clash.
        let clashes =
            pairs.filter(|(a, b)| a.id != b.id && a.variable("server_id") == b.variable("server_id"));
        let problems: Vec<_> = clashes
            .map(|(a, b)| {
                Error::new(Code::BinlogSettings, format!("{} and {} have the same server_id", a.host, b.host))
                    .cause("a replica passes over the changes that carry its own id")
                    .fix("run SET GLOBAL server_id with a number of its own on one of them, and put it in my.cnf")
            })
            .collect();
        if problems.is_empty() && sources.len() > 1 {
            self.fine("each host has a server_id of its own");
        }
        self.refuse(problems);
    }

    /// Returns each table that can be published, with its topic.
    fn tables(
        &mut self,
        source: &mut MysqlSource,
        stored: Option<&Checkpoint>,
    ) -> Result<Vec<(Arc<Table>, String)>> {
        let context = source.context.clone();
        let mut catalog = source.catalog(Scope::All)?;
        let mut idle = IdleRules::of(&context.settings.rules);
        if let Some(stored) = stored {
            catalog.keep_former_names(&stored.catalog);
            idle.strike(stored.gone.keys());
        }
        Originals::default().mark_all(&mut catalog, context.rules());
        idle.strike_catalog(&catalog);
        let denials = preflight::denials(source, &catalog, |_| true)?;
        self.refuse(denials);
        let captured: Vec<_> = catalog.tables.iter().filter(|(name, _)| context.captures(name)).collect();
        if !captured.is_empty() {
            self.fine(format!("tables captured: {}", captured.len()));
        }
        let unmatched = if self.is_strict { preflight::unmatched(&context, &catalog) } else { Vec::new() };
        self.refuse(unmatched.into_iter().map(|what| {
            Error::new(Code::Config, what)
                .fix("correct it or remove it; the account sees only tables that it may SELECT")
        }));
        for (name, definition) in &captured {
            let Definition::Unknown(reason) = definition else { continue };
            let error = Error::new(Code::SchemaUnknown, format!("`{name}` cannot be captured")).cause(reason);
            self.refuse([error.fix("leave it out with `source.exclude_tables`")]);
        }
        let tables: Vec<_> =
            captured.iter().filter_map(|(_, definition)| definition.table().cloned()).collect();
        self.refuse(plans::problems(source, &mut TopicNames::default(), &tables));
        self.refuse(tables.iter().filter_map(|table| idle.refusal(table, context.rules())));
        self.warn(preflight::of_tables(&context, &tables));
        self.cascade_index(source, &catalog)?;
        Ok(preflight::with_topics(&context, &tables))
    }

    fn cascade_index(&mut self, source: &mut MysqlSource, catalog: &Catalog) -> Result<()> {
        let indexed = indexed_tables(catalog, &source.context);
        if indexed.is_empty() {
            return Ok(());
        }
        let (rows, bytes) =
            source.ask(|server, connection| server.size(connection, |name| indexed.contains(name)))?;
        let mebibytes = (2 * bytes + INDEX_ROW_BYTES * rows).div_ceil(1 << 20);
        self.fine(format!(
            "following cascades takes about {mebibytes} MiB of disk in the state folder; tables indexed: {}",
            indexed.len()
        ));
        Ok(())
    }

    fn topics(&mut self, probe: &dyn Partitioned, tables: &[(Arc<Table>, String)]) -> Result<()> {
        let (problems, warning) =
            preflight::of_topics(self.settings, &self.settings.output.traits(), probe, tables)?;
        if problems.is_empty() && !tables.is_empty() {
            self.fine(match self.settings.output {
                Output::Kafka(_) => {
                    "each topic exists or can be created, and Kafka names no right that is lacking"
                }
                _ => "each topic has a name that the sink takes",
            });
        }
        self.refuse(problems);
        self.warn(warning);
        Ok(())
    }

    fn retention(&mut self, checkpoint: Option<&Checkpoint>, first: &mut MysqlSource) {
        let settings = self.settings;
        let filter = first.context.filter.clone();
        let reads_all = settings.startup == Startup::Initial;
        let is_unread = |name: &TableName| {
            checkpoint.map_or(reads_all && filter.captures(name), |checkpoint| {
                checkpoint.snapshots.contains_key(name)
            })
        };
        let finding = self.attempt(|_| preflight::of_retention(first, Some(&is_unread)));
        self.findings.extend(finding);
    }

    fn checkpoint(&mut self, checkpoint: Option<&Checkpoint>, sources: &mut [MysqlSource]) {
        let settings = self.settings;
        let Some(first) = sources.first_mut() else { return };
        let Some((checkpoint, resume)) =
            checkpoint.and_then(|found| Some((found, found.head.resume.as_ref()?)))
        else {
            let startup = checkpoint.map_or(&settings.startup, |reset| start::startup(settings, &reset.head));
            if !matches!(startup, Startup::Initial | Startup::Latest) {
                self.attempt(|_| start::point(startup, first));
            }
            return self.fine("there is no checkpoint, so the first start follows `source.startup`");
        };
        let outcomes: Vec<_> = sources.iter_mut().map(|source| check_resume(source, resume)).collect();
        let mut errors: Vec<_> = outcomes.into_iter().filter_map(Result::err).collect();
        if errors.len() < sources.len() {
            self.fine(format!("the checkpoint, at {}, can be resumed", resume.describe()));
            errors.clear();
        }
        for error in errors {
            if error.code() == Code::BinlogPurged && settings.on_purged == OnPurged::Snapshot {
                let text = format!("{}; the next start reads every table again", error.summary());
                self.warn([Warning::pipeline(WarningKind::BinlogGap, text)]);
            } else {
                self.refuse([error]);
            }
        }
        self.warn(checkpoint.aside.iter().filter_map(|(name, aside)| set_aside_warning(name, aside)));
    }
}
