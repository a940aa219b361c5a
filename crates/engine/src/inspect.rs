//! Looks at a pipeline's servers without changing anything.

use tailrace_model::{Code, Definition, Error, Result, Stop, TableName};
use tailrace_mysql::is_chunkable;
use tailrace_sink::{Kafka, RegistryClient};

use crate::publish::plans;
use crate::source::Source;
use crate::{Output, Settings, start};

#[derive(Debug)]
pub enum Finding {
    Fine(String),
    Warning(String),
    Problem(Error),
}

/// The captured tables as the server has them now.
pub fn captured_tables(settings: &Settings) -> Result<Vec<TableName>> {
    let (mut source, _) = start::choose_host(settings, None, &Stop::default()).map_err(|none| none.error)?;
    Ok(source.captured()?.into_keys().collect())
}

/// Tests each host and the sink.
pub fn check(settings: &Settings) -> Vec<Finding> {
    let (mut findings, stop) = (Vec::new(), Stop::default());
    for host in &settings.endpoint.hosts {
        let outcome = Source::connect(settings, host, &stop)
            .and_then(|source| check_source(settings, source, &mut findings));
        findings.extend(outcome.err().map(Finding::Problem));
    }
    if let Output::Kafka(options) = &settings.output {
        findings.push(match Kafka::new(&settings.name, options, &stop).check() {
            Ok(()) => Finding::Fine(format!("Kafka at {} answers", options.brokers)),
            Err(error) => Finding::Problem(error),
        });
    }
    if let Some(options) = &settings.registry {
        findings.push(match RegistryClient::new(options).and_then(|registry| registry.check()) {
            Ok(()) => Finding::Fine(format!("the schema registry at {} answers", options.url)),
            Err(error) => Finding::Problem(error),
        });
    }
    findings
}

fn check_source(settings: &Settings, mut source: Source, findings: &mut Vec<Finding>) -> Result<()> {
    let server = source.server.clone();
    findings.push(Finding::Fine(format!("logged in to {} at {}", server.variable("version"), server.host)));
    findings.extend(source.problems()?.into_iter().map(Finding::Problem));
    if !server.has_gtids {
        findings.push(Finding::Warning("gtid_mode is not ON, so the pipeline cannot fail over".to_owned()));
    }
    match source.zone(settings) {
        Ok(zone) if settings.format.needs_zone() => {
            findings.push(Finding::Fine(format!("DATETIME is read in {zone}")))
        }
        Ok(_) => {}
        Err(error) => findings.push(Finding::Problem(error)),
    }
    let tables = source.captured()?;
    findings.push(match tables.len() {
        0 => Finding::Warning("no table matches; check the globs and the SELECT grant".to_owned()),
        count => Finding::Fine(format!("tables captured: {count}")),
    });
    for (name, definition) in &tables {
        findings.extend(match definition {
            Definition::Known(table) if !is_chunkable(table) => Some(Finding::Warning(format!(
                "`{name}` has no usable key: the stream waits while its snapshot is read, and if it is busy its \
                 writers wait for a lock; add a primary key"
            ))),
            Definition::Unknown(reason) => Some(Finding::Problem(
                Error::new(Code::SchemaUnknown, format!("`{name}` cannot be captured"))
                    .cause(reason)
                    .fix("leave it out with `source.exclude_tables`"),
            )),
            _ => None,
        });
    }
    let known: Vec<_> = tables.values().filter_map(Definition::table).cloned().collect();
    findings.extend(
        plans::problems(settings, &mut source, &mut Default::default(), &known)
            .into_iter()
            .map(Finding::Problem),
    );
    findings.extend(plans::doubts(settings, &source, &known).into_iter().map(Finding::Warning));
    findings.extend(source.cascades()?.into_iter().map(|warning| {
        Finding::Warning(format!(
            "`{}`: {}",
            warning.table.map(|name| name.to_string()).unwrap_or_default(),
            warning.text
        ))
    }));
    Ok(())
}
