//! Looks at a pipeline's servers without changing anything.

pub(crate) mod doubts;

use std::sync::Arc;

use tailrace_model::{Code, Definition, Error, Result, Stop, Table, TableName, Warning, WarningKind};
use tailrace_mysql::{Host, Scope};
use tailrace_sink::{Kafka, RegistryClient};
use tailrace_state::Checkpoint;

use crate::publish::plans::{self, Topics};
use crate::source::Source;
use crate::{OnPurged, Output, Settings, Startup, read_checkpoint, start};

#[derive(Debug)]
pub enum Finding {
    Fine(String),
    Warning(Warning),
    Problem(Error),
}

/// The captured tables as the server has them now.
pub fn captured_tables(settings: &Settings) -> Result<Vec<TableName>> {
    let (mut source, _) = start::choose_host(settings, None, &Stop::default()).map_err(|none| none.error)?;
    Ok(source.captured()?.into_keys().collect())
}

struct Check<'a> {
    settings: &'a Settings,
    findings: Vec<Finding>,
}

/// Tests each host, the sink and the checkpoint.
pub fn check(settings: &Settings) -> Vec<Finding> {
    let (mut check, stop) = (Check { settings, findings: Vec::new() }, Stop::default());
    let mut sources: Vec<_> =
        settings.endpoint.hosts.iter().filter_map(|host| check.host(host, &stop)).collect();
    check.server_ids(&sources);
    let topics = sources.first_mut().and_then(|source| check.attempt(|check| check.tables(source)));
    let (mut has_state, topics) = (true, topics.unwrap_or_default());
    if let Output::Other(connector) = &settings.output {
        let names = Vec::from_iter(topics.iter().map(|(_, topic)| topic.clone()));
        check.attempt(|_| connector.check(&names)).flatten().into_iter().for_each(|text| check.fine(text));
    }
    if let Output::Kafka(options) = &settings.output {
        let kafka = Kafka::new(&settings.name, options, &stop);
        let answers = check.attempt(|check| check.kafka(&kafka, &options.brokers, &topics)).is_some();
        has_state = answers || !settings.output.is_transactional();
    }
    if let Some(options) = &settings.registry
        && check.attempt(|_| RegistryClient::new(options)?.check()).is_some()
    {
        check.fine(format!("the schema registry at {} answers", options.url));
    }
    let stored = has_state.then(|| check.attempt(|_| read_checkpoint(settings))).flatten();
    if let Some(first) = sources.first_mut() {
        check.retention(stored.as_ref().and_then(Option::as_ref), first);
    }
    stored.into_iter().for_each(|checkpoint| check.checkpoint(checkpoint.as_ref(), &mut sources));
    check.findings
}

impl Check<'_> {
    fn fine(&mut self, text: impl Into<String>) {
        self.findings.push(Finding::Fine(text.into()));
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

    fn host(&mut self, host: &Host, stop: &Stop) -> Option<Source> {
        let settings = self.settings;
        let mut source = self.attempt(|_| Source::connect(settings, host, stop))?;
        let tls = self.attempt(|_| source.connection.tls_version())?;
        let (version, mode) = (source.server.variable("version"), settings.endpoint.tls.mode());
        self.fine(match tls {
            Some(tls) if mode >= tailrace_mysql::TlsMode::VerifyCa => {
                format!("logged in to {version} at {host}, by {tls}")
            }
            Some(tls) => {
                format!("logged in to {version} at {host}, by {tls} with no check of its certificate")
            }
            None => format!("logged in to {version} at {host}, with no TLS"),
        });
        let problems = self.attempt(|_| source.problems())?;
        if problems.is_empty() {
            self.fine("the account has its grants, and the binlog has whole rows");
        }
        self.refuse(problems);
        let text = "gtid_mode is not ON, so the pipeline cannot fail over; set gtid_mode=ON and enforce_gtid_consistency=ON";
        self.warn((!source.server.has_gtids).then(|| Warning::pipeline(WarningKind::NoGtids, text)));
        if let Some(zone) = self.attempt(|_| source.zone(settings)).filter(|_| settings.format.needs_zone()) {
            let origin =
                if settings.zone.is_some() { "as `source.time_zone` says" } else { "the server's zone" };
            self.fine(format!("DATETIME is read in {zone}, {origin}"));
        }
        Some(source)
    }

    fn server_ids(&mut self, sources: &[Source]) {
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
        if problems.is_empty() && !sources.is_empty() {
            self.fine("no server id clashes: each binlog connection draws a new one");
        }
        self.refuse(problems);
    }

    /// Returns each table that can be published, with its topic.
    fn tables(&mut self, source: &mut Source) -> Result<Vec<(Arc<Table>, String)>> {
        let (settings, catalog) = (self.settings, source.catalog(Scope::All)?);
        let captured: Vec<_> =
            catalog.tables.iter().filter(|(name, _)| source.filter.captures(name)).collect();
        if !captured.is_empty() {
            self.fine(format!("tables captured: {}", captured.len()));
        }
        self.refuse(doubts::unmatched(settings, source, &catalog).into_iter().map(|what| {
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
        let mut topics = Topics::default();
        self.refuse(plans::problems(settings, source, &mut topics, &tables));
        let warnings = doubts::of_tables(settings, source, &tables)?;
        self.warn(warnings);
        Ok(topics.of_tables(settings, source, &tables))
    }

    fn kafka(&mut self, kafka: &Kafka, brokers: &str, topics: &[(Arc<Table>, String)]) -> Result<()> {
        let probe = kafka.probe()?;
        self.fine(format!("Kafka at {brokers} answers"));
        let (problems, warning) = doubts::of_topics(self.settings, &probe, topics)?;
        if problems.is_empty() && !topics.is_empty() {
            self.fine("each topic can be written to, or created");
        }
        self.refuse(problems);
        self.warn(warning);
        if self.settings.output.is_transactional() {
            self.fine(match kafka.check_transactions(&probe)? {
                true => "transactions can be started",
                false => "transactions have worked; trying one now would fence the pipeline",
            });
        }
        Ok(())
    }

    fn retention(&mut self, checkpoint: Option<&Checkpoint>, first: &mut Source) {
        let settings = self.settings;
        let (filter, reads_all) = (first.filter.clone(), settings.startup == Startup::Initial);
        let is_unread = |name: &TableName| {
            checkpoint.map_or(reads_all && filter.captures(name), |checkpoint| {
                checkpoint.snapshots.contains_key(name)
            })
        };
        match self.attempt(|_| doubts::of_retention(settings, first, Some(&is_unread))) {
            Some(Ok(text)) => self.fine(text),
            Some(Err(warning)) => self.warn([warning]),
            None => {}
        }
    }

    fn checkpoint(&mut self, checkpoint: Option<&Checkpoint>, sources: &mut [Source]) {
        let settings = self.settings;
        let Some(first) = sources.first_mut() else { return };
        let Some((checkpoint, resume)) =
            checkpoint.and_then(|found| Some((found, found.head.resume.as_ref()?)))
        else {
            if !matches!(settings.startup, Startup::Initial | Startup::Latest) {
                self.attempt(|_| start::point(&settings.startup, first));
            }
            return self.fine("there is no checkpoint, so the first start follows `source.startup`");
        };
        let outcomes: Vec<_> = sources.iter_mut().map(|source| start::check_resume(source, resume)).collect();
        if outcomes.iter().any(Result::is_ok) {
            self.fine(format!("the checkpoint, at {}, can be resumed", start::describe(resume)));
        }
        for error in outcomes
            .iter()
            .filter_map(|outcome| outcome.as_ref().err())
            .filter(|_| outcomes.iter().all(Result::is_err))
        {
            if error.code() == Code::BinlogPurged && settings.on_purged == OnPurged::Snapshot {
                let text = format!("{}; the next start reads every table again", error.summary());
                self.warn([Warning::pipeline(WarningKind::BinlogGap, text)]);
            } else {
                self.refuse([error.clone()]);
            }
        }
        self.warn(checkpoint.aside().iter().map(|(name, aside)| doubts::set_aside(name, &aside.fault)));
    }
}
