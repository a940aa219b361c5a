//! The engine's own connection to the server that it follows.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;

use tailrace_binlog::Charset;
use tailrace_binlog::catalog::Catalog;
use tailrace_format::Rules;
use tailrace_model::{
    Definition, Position, Result, Stop, TableFilter, TableName, Warning, WarningKind, Zone,
};
use tailrace_mysql::{Connection, Host, Scope, Server, ServerCharsets};

use crate::Settings;
use crate::monitor::Pulse;

pub(crate) struct Source {
    pub server: Arc<Server>,
    pub connection: Connection,
    /// The config's filter, under this server's rule for case.
    pub filter: TableFilter,
    pub folder: Arc<Path>,
    pub stop: Stop,
    pub pulse: Pulse,
    learnt: HashMap<String, Charset>,
}

impl Source {
    pub fn connect(settings: &Settings, host: &Host, stop: &Stop) -> Result<Self> {
        let (server, connection) = Server::connect(&settings.endpoint, host, stop)?;
        Ok(Self {
            filter: TableFilter { ignore_case: server.dialect.lower_case_names, ..settings.filter.clone() },
            server: Arc::new(server),
            connection,
            folder: settings.folder.as_path().into(),
            stop: stop.clone(),
            pulse: Pulse::default(),
            learnt: HashMap::new(),
        })
    }

    /// The same server, on a connection of its own.
    pub fn twin(&self) -> Result<Self> {
        Ok(Self {
            server: self.server.clone(),
            connection: self.server.another_connection(&self.stop)?,
            filter: self.filter.clone(),
            folder: self.folder.clone(),
            stop: self.stop.clone(),
            pulse: self.pulse.clone(),
            learnt: self.learnt.clone(),
        })
    }

    pub fn problems(&mut self) -> Result<Vec<tailrace_model::Error>> {
        tailrace_mysql::unmet_requirements(&self.server, &mut self.connection, &self.filter)
    }

    pub fn charsets(&mut self) -> ServerCharsets<'_> {
        ServerCharsets { server: &self.server, connection: &mut self.connection, learnt: &mut self.learnt }
    }

    pub fn head(&mut self) -> Result<Position> {
        self.server.head(&mut self.connection)
    }

    pub fn catalog(&mut self, scope: Scope<'_>) -> Result<Catalog> {
        tailrace_mysql::read_catalog(&mut self.charsets(), scope)
    }

    pub fn rules<'a>(&'a self, settings: &'a Settings) -> Rules<'a> {
        Rules { all: &settings.rules, filter: &self.filter }
    }

    /// The captured tables as the server has them now.
    pub fn captured(&mut self) -> Result<BTreeMap<TableName, Definition>> {
        let mut tables = self.catalog(Scope::All)?.tables;
        tables.retain(|name, _| self.filter.captures(name));
        Ok(tables)
    }

    /// A warning if this server does not log the changes that `parent` causes in `child`.
    pub fn cascade(&self, child: &TableName, parent: &TableName) -> Option<Warning> {
        let text = format!(
            "a foreign key cascades changes from `{parent}`, and the server logs no rows for them, so copies of this \
             table drift; make those changes in the application, or cascade them in the consumer"
        );
        let is_logged = self.server.variable("innodb_native_foreign_keys") == "OFF";
        (!is_logged && self.filter.captures(child)).then(|| Warning::table(WarningKind::Cascade, child, text))
    }

    pub fn cascades(&mut self) -> Result<Vec<Warning>> {
        let pairs = tailrace_mysql::cascades(&mut self.connection, &self.server.dialect, &self.filter)?;
        Ok(pairs.iter().filter_map(|(child, parent)| self.cascade(child, parent)).collect())
    }

    pub fn server_zone(&mut self) -> Result<Zone> {
        tailrace_mysql::server_zone(&self.server, &mut self.connection, crate::now() / 1_000_000_000)
    }

    /// The zone in which DATETIME values were written.
    pub fn zone(&mut self, settings: &Settings) -> Result<Zone> {
        if settings.zone.is_some() || !settings.format.needs_zone() {
            return Ok(settings.zone.unwrap_or(Zone::UTC));
        }
        let zone = self.server_zone()?;
        tracing::info!(
            "reading DATETIME values in the time zone {zone}, which is the server's (time_zone={}); \
             `source.time_zone` overrides it",
            self.server.variable("time_zone")
        );
        Ok(zone)
    }
}
