//! Answers the core's questions from a real server.

use std::cmp::Ordering;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use tailrace_binlog::catalog::{Catalog, Scope};
use tailrace_binlog::{Charset, Charsets, DumpFrom};
use tailrace_core::start::{self, Footing, Gaps, NoHost};
use tailrace_core::{Context, Cursor, Dump, KeyRange, Limits, Page, ServerInfo, Source, TableRead};
use tailrace_model::{
    Code, Collation, Column, Error, GtidSet, Key, Position, Result, Stop, Table, TableFilter, TableLock,
    TableName, Triggers, Visibility, Zone,
};
use tailrace_mysql::{
    self as mysql, Connection, Endpoint, Host, KeyOrder, ReplicationFilter, Server, ServerCharsets,
    TableReader,
};
use tailrace_state::Resume;

use crate::monitor::Monitor;
use crate::settings::Settings;
use crate::system::{SystemClock, unix_seconds};

/// A job soon gives up on a locked table, so that others can be read meanwhile.
const LOCK_WAIT: Duration = Duration::from_secs(5);

/// What a pipeline brings to each server that it connects to.
pub(crate) struct Hosts<'a> {
    pub settings: &'a Settings,
    pub stop: Stop,
    pub monitor: Monitor,
    pub limits: Limits,
}

impl<'a> Hosts<'a> {
    /// For a command, which has no pipeline to report on.
    pub fn of(settings: &'a Settings) -> Self {
        Self { settings, stop: Stop::default(), monitor: Monitor::default(), limits: Limits::default() }
    }

    pub fn connect(&self, host: &Host) -> Result<MysqlSource> {
        let settings = self.settings;
        let (server, connection) = Server::connect(&settings.endpoint, host, &self.stop)?;
        let context = Context {
            settings: settings.pipeline.clone(),
            server: ServerInfo {
                host: server.host.to_string(),
                id: server.id.clone(),
                server_id: server.variable("server_id").to_owned(),
                dialect: server.dialect.clone(),
                has_gtids: server.has_gtids,
                mixes_gtids: server.variable("gtid_mode").ends_with("PERMISSIVE"),
                logs_cascades: server.variable("innodb_native_foreign_keys") == "OFF",
                time_zone: server.variable("time_zone").to_owned(),
            },
            filter: TableFilter { ignore_case: server.dialect.lower_case_names, ..settings.filter.clone() },
            folder: settings.folder.as_path().into(),
            sink: settings.output.traits(),
            limits: self.limits,
            parents: Default::default(),
            reached: Default::default(),
            read_message: tailrace_consumer::read_message,
            clock: Arc::new(SystemClock),
            observer: Arc::new(self.monitor.clone()),
        };
        Ok(MysqlSource {
            context: Arc::new(context),
            server: Arc::new(server),
            connection: Some(connection),
            stop: self.stop.clone(),
            is_for_jobs: false,
            charsets: HashMap::new(),
            wide_grants: HashMap::new(),
            role: settings
                .replica
                .clone()
                .map_or(Role::Alone, |endpoint| Role::Source(Arc::new(endpoint), None)),
        })
    }

    /// The first host that can go on from `resume`.
    pub fn choose(&self, resume: Option<&Resume>, gaps: Gaps) -> Result<(MysqlSource, Footing), NoHost> {
        start::choose_host(
            self.settings.endpoint.hosts.iter().map(|host| (host.to_string(), self.connect(host))),
            resume,
            gaps,
        )
    }

    /// The first host that answers and has the settings and grants.
    pub fn any(&self) -> Result<MysqlSource> {
        self.choose(None, Gaps::None).map(|(source, _)| source).map_err(|none| none.error)
    }
}

/// What a server has to do with `snapshot.url`.
enum Role {
    Alone,
    /// With its replica, once that has been asked for.
    Source(Arc<Endpoint>, Option<Box<MysqlSource>>),
    Replica,
}

pub(crate) struct MysqlSource {
    pub context: Arc<Context>,
    pub server: Arc<Server>,
    /// It is opened when it is needed, and again after it has become unusable.
    connection: Option<Connection>,
    stop: Stop,
    is_for_jobs: bool,
    charsets: HashMap<String, Charset>,
    /// Whether the account may read all of each database.
    wide_grants: HashMap<String, bool>,
    role: Role,
}

impl MysqlSource {
    fn sibling(&self) -> Self {
        Self {
            context: self.context.clone(),
            server: self.server.clone(),
            connection: None,
            stop: self.stop.clone(),
            is_for_jobs: self.is_for_jobs,
            charsets: self.charsets.clone(),
            wide_grants: HashMap::new(),
            role: match &self.role {
                Role::Alone => Role::Alone,
                Role::Source(endpoint, _) => Role::Source(endpoint.clone(), None),
                Role::Replica => Role::Replica,
            },
        }
    }

    /// The first of these hosts that answers.
    fn connect_replica(&self, endpoint: &Endpoint) -> Result<Self> {
        if !self.server.has_gtids {
            return Err(Error::new(Code::BinlogSettings, "`snapshot.url` needs GTIDs")
                .cause(format_args!("only they say how far a replica has got, and {} has none", self.server.host))
                .fix("set gtid_mode=ON and enforce_gtid_consistency=ON on both servers, or remove `snapshot.url`"));
        }
        let connect = |host| Server::connect(endpoint, host, &self.stop);
        let found = endpoint.hosts[1..]
            .iter()
            .fold(connect(&endpoint.hosts[0]), |found, host| found.or_else(|_| connect(host)));
        let (server, mut connection) = found.map_err(Error::of_replica)?;
        connection.limit_lock_wait(LOCK_WAIT).map_err(Error::of_replica)?;
        Ok(Self {
            server: Arc::new(server),
            connection: Some(connection),
            role: Role::Replica,
            ..self.sibling()
        })
    }

    /// The same server, on a connection of its own that ends at `stop`.
    pub fn for_jobs(&self, stop: &Stop) -> Self {
        Self { stop: stop.clone(), is_for_jobs: true, ..self.sibling() }
    }

    /// The server, an open connection to it, and the character sets that have been learnt from it.
    pub fn session(&mut self) -> Result<ServerCharsets<'_>> {
        let connection = match self.connection.take().filter(Connection::is_usable) {
            Some(connection) => connection,
            None => {
                let mut connection = self.server.another_connection(&self.stop)?;
                if self.is_for_jobs {
                    connection.limit_lock_wait(LOCK_WAIT)?;
                }
                connection
            }
        };
        Ok(ServerCharsets {
            server: &self.server,
            connection: self.connection.insert(connection),
            learnt: &mut self.charsets,
        })
    }

    pub fn ask<T>(&mut self, question: impl FnOnce(&Server, &mut Connection) -> Result<T>) -> Result<T> {
        let ServerCharsets { server, connection, .. } = self.session()?;
        question(server, connection)
    }

    pub fn connection(&mut self) -> Result<&mut Connection> {
        Ok(self.session()?.connection)
    }

    fn reader(&mut self, read: &TableRead) -> Result<TableReader> {
        TableReader::new(
            read.table.clone(),
            &read.descending,
            read.condition.clone(),
            self.context.settings.zone,
            self,
        )
    }
}

impl Charsets for MysqlSource {
    fn charset(&mut self, name: &str) -> Result<Charset> {
        Charset::built_in(name).map_or_else(|| self.session()?.charset(name), Ok)
    }
}

struct Rows<'a> {
    reader: &'a TableReader,
    cursor: mysql::Cursor<'a>,
}

impl Cursor for Rows<'_> {
    fn fill(&mut self, page: &mut Page, max_rows: u64, max_bytes: usize) -> Result<bool> {
        self.reader.fill(&mut self.cursor, &mut page.rows, &mut page.lossy, (max_rows, max_bytes))
    }
}

impl Source for MysqlSource {
    fn context(&self) -> &Arc<Context> {
        &self.context
    }

    fn new_connection(&self) -> Result<Box<dyn Source>> {
        let mut sibling = self.sibling();
        sibling.session()?;
        Ok(Box::new(sibling))
    }

    fn replica(&mut self) -> Result<Option<&mut dyn Source>> {
        // After a failure, another host may answer, or another server at the same address.
        if let Role::Source(endpoint, replica) = &self.role
            && !replica
                .as_ref()
                .and_then(|replica| replica.connection.as_ref())
                .is_some_and(Connection::is_usable)
        {
            self.role = Role::Source(endpoint.clone(), Some(Box::new(self.connect_replica(endpoint)?)));
        }
        Ok(if let Role::Source(_, Some(replica)) = &mut self.role { Some(&mut **replica) } else { None })
    }

    fn sleep(&mut self, time: Duration) -> Result<()> {
        if time.is_zero() { self.stop.check(time) } else { self.stop.sleep(time) }
    }

    fn unmet_requirements(&mut self) -> Result<Vec<Error>> {
        let context = self.context.clone();
        self.ask(|server, connection| mysql::unmet_requirements(server, connection, &context.filter))
    }

    fn server_time(&mut self) -> Result<i64> {
        self.ask(Server::now)
    }

    fn server_zone(&mut self) -> Result<Zone> {
        self.ask(|server, connection| mysql::server_zone(server, connection, unix_seconds()))
    }

    fn dump(&mut self, from: DumpFrom<'_>) -> Result<Dump> {
        let mut dump = mysql::Dump::open(&self.server, from, &self.context.folder)?;
        Ok(Box::new(move |spent| {
            if let Some(spent) = spent {
                dump.reuse(spent);
            }
            dump.next_batch()
        }))
    }

    fn binlog_end(&mut self) -> Result<Position> {
        self.ask(Server::head)
    }

    fn files(&mut self) -> Result<Vec<Position>> {
        self.ask(Server::files)
    }

    fn executed(&mut self) -> Result<GtidSet> {
        self.ask(if let Role::Replica = self.role { Server::applied } else { Server::executed })
    }

    fn purged(&mut self) -> Result<GtidSet> {
        self.ask(Server::purged)
    }

    fn gtids_at(&mut self, position: &Position) -> Result<GtidSet> {
        self.ask(|server, connection| server.gtids_at(connection, position))
    }

    fn is_committing(&mut self) -> Result<bool> {
        self.ask(Server::is_committing)
    }

    fn is_visible(&mut self, point: &Visibility, passed: u64) -> Result<bool> {
        self.ask(|server, connection| server.is_visible(connection, point, passed))
    }

    fn databases(&mut self) -> Result<Vec<String>> {
        self.ask(Server::databases)
    }

    fn catalog(&mut self, scope: Scope<'_>) -> Result<Catalog> {
        mysql::read_catalog(&mut self.session()?, scope)
    }

    fn columns(&mut self, databases: &[String]) -> Result<Catalog> {
        mysql::read_columns(&mut self.session()?, Scope::Databases(databases))
    }

    fn show_create(&mut self, name: &TableName) -> Result<Option<String>> {
        mysql::show_create(self.connection()?, name)
    }

    fn may_read_all(&mut self, db: &str) -> Result<bool> {
        let is_wide = mysql::may_read_all(self.connection()?, Some(db))?;
        self.wide_grants.insert(db.to_owned(), is_wide);
        Ok(is_wide)
    }

    fn denial(&mut self, name: &TableName) -> Result<Option<Error>> {
        if let Role::Replica = self.role
            && let Some(refusal) = self.ask(ReplicationFilter::read)?.refusal(name)
        {
            return Ok(Some(refusal));
        }
        let is_wide = match self.wide_grants.get(&name.db) {
            Some(is_wide) => *is_wide,
            None => self.may_read_all(&name.db)?,
        };
        if is_wide || mysql::may_read(self.connection()?, name)? {
            return Ok(None);
        }
        mysql::unreadable(self.connection()?, name).map(Some)
    }

    fn stored_label(&mut self, name: &TableName, column: &Column, label: usize) -> Result<Option<String>> {
        mysql::stored_label(&mut self.session()?, name, column, label)
    }

    fn stored_functions(&mut self) -> Result<BTreeSet<String>> {
        mysql::stored_functions(self.connection()?)
    }

    fn triggers(&mut self, name: &TableName, time: i64) -> Result<Triggers> {
        self.ask(|server, connection| mysql::triggers(server, connection, name, time))
    }

    fn key_directions(&mut self, table: &Table) -> Result<Vec<bool>> {
        KeyOrder::directions(self.connection()?, table)
    }

    fn compare_keys(&mut self, read: &TableRead, keys: &[&Key], bound: &Key) -> Result<Vec<Ordering>> {
        KeyOrder::new(&read.table, &read.descending).compare(self.connection()?, keys, bound)
    }

    fn weights(&mut self, collation: &Collation, characters: &[char]) -> Result<Vec<Vec<u8>>> {
        mysql::weights(self.connection()?, collation, characters)
    }

    fn compare_text(&mut self, collation: &Collation, texts: [&str; 2]) -> Result<Ordering> {
        mysql::compare_text(self.connection()?, collation, texts)
    }

    fn estimate_rows(&mut self, name: &TableName) -> Result<u64> {
        mysql::estimate_rows(self.connection()?, name)
    }

    fn boundary(&mut self, read: &TableRead, after: Option<&Key>, rows: u64) -> Result<Option<Key>> {
        self.reader(read)?.boundary(self.connection()?, after, rows)
    }

    fn select(
        &mut self,
        read: &TableRead,
        range: Option<KeyRange<'_>>,
        take: &mut dyn FnMut(&mut dyn Cursor) -> Result<()>,
    ) -> Result<()> {
        let reader = self.reader(read)?;
        let connection = self.connection()?;
        let cursor = match range {
            Some(KeyRange { after, through, limit }) => {
                reader.select_range(connection, after, through, limit)?
            }
            None => reader.select_all(connection)?,
        };
        take(&mut Rows { reader: &reader, cursor })
    }

    fn lock_table(&mut self, name: &TableName) -> Result<TableLock> {
        mysql::lock_table(self.connection()?, name)
    }
}
