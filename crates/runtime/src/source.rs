//! The engine's own connection to the server that it follows.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;

use tailrace_binlog::Charset;
use tailrace_binlog::catalog::Catalog;
use tailrace_format::Rules;
use tailrace_model::{
    Definition, Error, Position, Result, Stop, TableFilter, TableName, Warning, WarningKind, Zone, pattern,
};
use tailrace_mysql::{Connection, Host, Scope, Server, ServerCharsets};
use tailrace_state::Head;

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
    /// Whether the account may read all of each database.
    wide_grants: HashMap<String, bool>,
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
            wide_grants: HashMap::new(),
        })
    }

    /// The same server, on a connection of its own.
    pub fn twin(&self) -> Result<Self> {
        self.connector(&self.stop)()
    }

    /// Makes twins later, on any thread.
    pub fn connector(&self, stop: &Stop) -> impl Fn() -> Result<Self> + Send + use<> {
        let (server, filter, folder) = (self.server.clone(), self.filter.clone(), self.folder.clone());
        let (stop, pulse, learnt) = (stop.clone(), self.pulse.clone(), self.learnt.clone());
        move || {
            Ok(Self {
                server: server.clone(),
                connection: server.another_connection(&stop)?,
                filter: filter.clone(),
                folder: folder.clone(),
                stop: stop.clone(),
                pulse: pulse.clone(),
                learnt: learnt.clone(),
                wide_grants: HashMap::new(),
            })
        }
    }

    pub fn problems(&mut self) -> Result<Vec<Error>> {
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

    /// The captured databases that the account can see.
    pub fn databases(&mut self) -> Result<Vec<String>> {
        let mut databases = self.server.databases(&mut self.connection)?;
        databases.retain(|db| self.filter.captures_database(db));
        Ok(databases)
    }

    /// The tables and views of these databases as the server has them now, with no indexes.
    pub fn columns(&mut self, databases: &[String]) -> Result<Catalog> {
        tailrace_mysql::read_columns(&mut self.charsets(), Scope::Databases(databases))
    }

    /// Those of these databases in which the account can see only the tables that it has been granted.
    pub fn partly_visible(&mut self, databases: &[String]) -> Result<Vec<String>> {
        let mut partly = Vec::new();
        for db in databases {
            let is_wide = tailrace_mysql::may_read_all(&mut self.connection, Some(db))?;
            self.wide_grants.insert(db.clone(), is_wide);
            partly.extend((!is_wide).then(|| db.clone()));
        }
        Ok(partly)
    }

    /// The databases in which the config may choose tables that the account can't see.
    pub fn hiding_databases(&mut self) -> Result<Vec<String>> {
        let mut databases = self.databases()?;
        databases.extend(self.filter.databases.iter().filter_map(|pattern| pattern::literal(pattern)));
        databases.retain(|db| self.filter.is_open_ended_in(db));
        databases.sort();
        databases.dedup();
        self.partly_visible(&databases)
    }

    /// The error for a table that the account may not read whole, if it may not.
    pub fn denial(&mut self, name: &TableName) -> Result<Option<Error>> {
        if !self.wide_grants.contains_key(&name.db) {
            self.partly_visible(std::slice::from_ref(&name.db))?;
        }
        if self.wide_grants[&name.db] || tailrace_mysql::may_read(&mut self.connection, name)? {
            return Ok(None);
        }
        tailrace_mysql::unreadable(&mut self.connection, name).map(Some)
    }

    /// Fails with the [`Self::denial`], if there is one.
    pub fn check_access(&mut self, name: &TableName) -> Result<()> {
        self.denial(name)?.map_or(Ok(()), Err)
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

    /// The zone in which DATETIME values were written: the config's, or the checkpoint's, or the server's.
    pub fn zone(&mut self, settings: &Settings, head: &Head) -> Result<Zone> {
        match settings.zone.or_else(|| head.zone.as_ref()?.parse().ok()) {
            Some(zone) => Ok(zone),
            None if settings.format.needs_zone() => self.server_zone(),
            None => Ok(Zone::UTC),
        }
    }

    /// A warning if the server's clocks are no longer those of the zone that the pipeline took from it.
    pub fn zone_change(&mut self, settings: &Settings, zone: Zone) -> Option<Warning> {
        if settings.zone.is_some() || !settings.format.needs_zone() {
            return None;
        }
        let (own, now) = (self.server_zone().ok()?, crate::now() / 1_000_000_000);
        let differs =
            [now, now + 182 * 86_400].iter().any(|&time| own.offset_at(time) != zone.offset_at(time));
        let text = format!(
            "{} is in the time zone {own}, and DATETIME values are still read in {zone}, so that no value or key \
             shifts; `source.time_zone` settles it",
            self.server.host
        );
        differs.then(|| Warning::pipeline(WarningKind::ZoneChanged, text))
    }
}
