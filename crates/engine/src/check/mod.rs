//! Looks at a pipeline's servers without changing anything.

pub(crate) mod doubts;

use std::sync::Arc;

use tailrace_model::{Code, Definition, Error, Result, Stop, Table, TableName, Warning, WarningKind};
use tailrace_mysql::{Host, Scope};
use tailrace_sink::{Kafka, KafkaSink, RegistryClient, StateTopic};
use tailrace_state::{Checkpoint, Head};

use crate::hiding::{IdleRules, Originals};
use crate::publish::plans::{self, Topics};
use crate::requests::stored_checkpoint;
use crate::source::Source;
use crate::{OnPurged, Output, Settings, Startup, start, topics};

#[derive(Debug)]
pub enum Finding {
    Fine(String),
    /// Something that could not be tested, or that the config does not ask to have verified.
    Untested(String),
    Warning(Warning),
    Problem(Error),
}

/// The captured tables as the server has them now.
pub fn captured_tables(settings: &Settings) -> Result<Vec<TableName>> {
    Ok(start::any_host(settings)?.captured()?.into_keys().collect())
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
    let mut kafka = None;
    if let Output::Kafka(options) = &settings.output {
        let cluster = Kafka::new(&settings.name, options, &stop);
        kafka = check.attempt(|_| cluster.probe()).map(|probe| (cluster, probe));
        kafka.iter().for_each(|_| check.fine(format!("Kafka at {} answers", options.brokers)));
    }
    let has_state = kafka.is_some() || !settings.output.is_transactional();
    let stored = has_state.then(|| check.attempt(|_| stored_checkpoint(settings))).flatten();
    let checkpoint = stored.as_ref().and_then(Option::as_ref);
    check.zone(&checkpoint.map(|checkpoint| checkpoint.head.clone()).unwrap_or_default(), &mut sources);
    let tables =
        sources.first_mut().and_then(|source| check.attempt(|check| check.tables(source, checkpoint)));
    let tables = tables.unwrap_or_default();
    if let Output::Other(connector) = &settings.output {
        let names = Vec::from_iter(tables.iter().map(|(_, topic)| topic.clone()));
        check.attempt(|_| connector.check(&names)).flatten().into_iter().for_each(|text| check.fine(text));
    }
    if let Some((cluster, probe)) = &mut kafka {
        check.attempt(|check| check.topics(probe, &tables));
        if settings.output.is_transactional() {
            check.attempt(|check| check.transactions(cluster, probe));
        }
        if let Some(first) = sources.first_mut().filter(|_| stored.is_some()) {
            let checkpoint = checkpoint.cloned().unwrap_or_default();
            let warnings = check.attempt(|_| topics::preview(settings, first, probe, checkpoint));
            check.warn(warnings.unwrap_or_default());
        }
    }
    if let Some(options) = &settings.registry
        && check.attempt(|_| RegistryClient::new(options)?.check()).is_some()
    {
        check.fine(format!("the schema registry at {} answers", options.url));
    }
    if let Some(first) = sources.first_mut() {
        check.retention(checkpoint.filter(|checkpoint| checkpoint.head.resume.is_some()), first);
    }
    stored.iter().for_each(|checkpoint| check.checkpoint(checkpoint.as_ref(), &mut sources));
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

    fn host(&mut self, host: &Host, stop: &Stop) -> Option<Source> {
        let settings = self.settings;
        let mut source = self.attempt(|_| Source::connect(settings, host, stop))?;
        let tls = self.attempt(|_| source.connection.tls_version())?;
        let (version, mode) = (source.server.variable("version"), settings.endpoint.tls.mode());
        let channel = tls.as_ref().map_or("with no TLS".to_owned(), |tls| format!("by {tls}"));
        self.fine(format!("logged in to {version} at {host}, {channel}"));
        if tls.is_some() && mode < tailrace_mysql::TlsMode::VerifyCa {
            self.untested(format!(
                "the certificate of {host} is not verified; `source.tls.mode = \"verify-identity\"` does that"
            ));
        }
        let problems = self.attempt(|_| source.problems())?;
        if problems.is_empty() {
            self.fine("the account may read the binlog, which has whole rows");
        }
        let warnings =
            problems.is_empty().then(|| self.attempt(|_| doubts::of_source(&mut source))).flatten();
        self.refuse(problems);
        self.warn(warnings.unwrap_or_default());
        let text = "gtid_mode is not ON, so the pipeline cannot fail over; set gtid_mode=ON and enforce_gtid_consistency=ON";
        self.warn((!source.server.has_gtids).then(|| Warning::pipeline(WarningKind::NoGtids, text)));
        Some(source)
    }

    fn zone(&mut self, head: &Head, sources: &mut [Source]) {
        let settings = self.settings;
        let Some(first) = sources.first_mut().filter(|_| settings.format.needs_zone()) else { return };
        let Some(zone) = self.attempt(|_| first.zone(settings, head)) else { return };
        let origin = match (settings.zone, &head.zone) {
            (Some(_), _) => "as `source.time_zone` says",
            (None, Some(_)) => "as the checkpoint has it",
            (None, None) => "the server's zone",
        };
        self.fine(format!("DATETIME is read in {zone}, {origin}"));
        self.warn(sources.iter_mut().filter_map(|source| source.zone_change(settings, zone)));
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
        if problems.is_empty() && sources.len() > 1 {
            self.fine("each host has a server_id of its own");
        }
        self.refuse(problems);
    }

    /// Returns each table that can be published, with its topic.
    fn tables(
        &mut self,
        source: &mut Source,
        stored: Option<&Checkpoint>,
    ) -> Result<Vec<(Arc<Table>, String)>> {
        let (settings, mut catalog) = (self.settings, source.catalog(Scope::All)?);
        let mut idle = IdleRules::of(&settings.rules);
        if let Some(stored) = stored {
            start::keep_pasts(&mut catalog, &stored.catalog);
            idle.strike(stored.vacated());
        }
        Originals::default().mark_all(&mut catalog, source.rules(settings));
        idle.strike_catalog(&catalog);
        let denials = doubts::denials(source, &catalog, |_| true)?;
        self.refuse(denials);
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
        self.refuse(tables.iter().filter_map(|table| idle.refusal(table, source.rules(settings))));
        let warnings = doubts::of_tables(settings, source, &tables)?;
        self.warn(warnings);
        Ok(topics.of_tables(settings, source, &tables))
    }

    fn topics(&mut self, probe: &KafkaSink, tables: &[(Arc<Table>, String)]) -> Result<()> {
        let (problems, warning) = doubts::of_topics(self.settings, probe, tables)?;
        if problems.is_empty() && !tables.is_empty() {
            self.fine("each topic exists or can be created, and Kafka names no right that is lacking");
        }
        self.refuse(problems);
        self.warn(warning);
        Ok(())
    }

    fn transactions(&mut self, kafka: &Kafka, probe: &KafkaSink) -> Result<()> {
        let name = kafka.state_topic();
        match probe.check_state_topic()? {
            StateTopic::Missing => self.fine(format!("the state topic `{name}` can be created")),
            StateTopic::Exists { is_known_compacted, replicas, wanted_replicas } => {
                match is_known_compacted {
                    true => self.fine(format!("the state topic `{name}` is compacted")),
                    false => self.untested(format!(
                        "the account may not see whether the state topic `{name}` is compacted"
                    )),
                }
                let text = format!(
                    "the state topic `{name}` has {replicas} of the {wanted_replicas} replicas that this cluster allows; add \
                     the others with kafka-reassign-partitions"
                );
                self.warn(
                    (replicas < wanted_replicas).then(|| Warning::pipeline(WarningKind::StateReplicas, text)),
                );
            }
        }
        match kafka.check_transactions(probe)? {
            true => self.fine("transactions can be started"),
            false => self.untested("no transaction is tried, since that would fence a running pipeline"),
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
            let startup = checkpoint.map_or(&settings.startup, |reset| start::startup(settings, &reset.head));
            if !matches!(startup, Startup::Initial | Startup::Latest) {
                self.attempt(|_| start::point(startup, first));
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
        self.warn(checkpoint.aside().iter().filter_map(|(name, aside)| doubts::set_aside(name, aside)));
    }
}
