//! flat-json: the row alone, for consumers that upsert by key.

use tailrace_model::{
    ByteForm, Change, Code, Content, Draft, Error, Header, HeadersBuf, Origin, Registry, Result, Row,
};

use super::append::AppendJson;
use super::records::key_header;
use super::writer::{Buffers, EnvelopeWriter, reset};
use crate::connect_schema::{self, Schema};
use crate::{Deletes, Emit, Extra, FormatOptions, Place, Subject, TablePlan, json_schema};

/// A member or a header that the options add.
#[derive(Debug)]
struct Added {
    extra: Extra,
    name: String,
    /// Its JSON for one event's rows, unless that differs from row to row.
    json: Vec<u8>,
}

impl Added {
    fn schema(&self) -> Schema {
        use Extra::*;
        let kind = match self.extra {
            Row | SourceRow => "int32",
            TsMs | SourceTsMs | Version | ServerId | SourceServerId | ThreadId | Pos | SourcePos => "int64",
            _ => "string",
        };
        Schema::of(kind).optional().field(&self.name)
    }

    fn write(&self, op: u8, place: Place, version: u64, out: &mut Vec<u8>) {
        match self.extra {
            Extra::Op => out.extend_from_slice(&[b'"', op, b'"']),
            Extra::Version => out.number("", version),
            Extra::Row | Extra::SourceRow => out.number("", place.row),
            _ => out.extend_from_slice(&self.json),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Flat {
    pipeline: String,
    options: FormatOptions,
    fields: Vec<Added>,
    headers: Vec<Added>,
    last_version: u64,
}

/// The text before a table's rows, and before a null: Kafka Connect's schema, or nothing.
#[derive(Default)]
struct Wrapper(Vec<u8>, Vec<u8>);

impl EnvelopeWriter for Flat {
    fn prepare(&self, plan: &mut TablePlan, stem: &[&str]) -> Result<()> {
        let options = &self.options;
        if options.deletes == Deletes::Tombstone && !plan.has_key() {
            return Err(Error::new(
                Code::Config,
                format!("`{}` has no key, so a tombstone can't delete its rows", plan.name()),
            )
            .fix("give it `key_columns` in a rule, or set `format.deletes = \"rewrite\"`"));
        }
        if options.deletes.rewrites() {
            plan.reserve("__deleted", "deletes")?;
        }
        plan.takes_printed = true;
        plan.row.close.clear();

        let envelope = options.is_typed().then(|| connect_schema::wrap(plan, &stem.join("."), options));
        let wrapper = envelope
            .filter(|_| options.schemas)
            .and_then(|envelope| envelope.fields.into_iter().next())
            .map(|mut row| {
                let deleted =
                    options.deletes.rewrites().then(|| Schema::of("string").optional().field("__deleted"));
                let added = Vec::from_iter(deleted.into_iter().chain(self.fields.iter().map(Added::schema)));
                (row.field, row.optional) = (None, false);
                row.fields.extend(added);
                Wrapper(row.wrapper(), row.optional().wrapper())
            });
        plan.parts = Box::new(wrapper.unwrap_or_default());
        self.fields.iter().try_for_each(|added| plan.reserve(&added.name, "fields"))
    }

    fn register(
        &self,
        plan: &mut TablePlan,
        subject: Subject<'_>,
        registry: &mut dyn Registry,
    ) -> Result<()> {
        json_schema::register(plan, subject, registry, |row| row)
    }

    fn begin(&mut self, plan: &TablePlan, origin: &Origin<'_>, now: i64) {
        use Extra::*;
        for Added { extra, json, .. } in self.fields.iter_mut().chain(&mut self.headers) {
            let out = reset(json);
            match extra {
                Db | SourceDb => out.raw("", &plan.names[0]),
                Table | SourceTable => out.raw("", &plan.names[1]),
                TsMs => out.number("", now / 1_000_000),
                SourceTsMs => out.number("", origin.time / 1000),
                Position => out.position("", origin),
                Gtid | SourceGtid => out.gtid("", origin),
                ServerId | SourceServerId => out.number("", origin.server_id),
                ThreadId => out.optional("", origin.thread),
                Name | SourceName => out.text("", Some(&self.pipeline)),
                Connector | SourceConnector => out.text("", Some("mysql")),
                File | SourceFile => out.text("", Some(origin.file)),
                Pos | SourcePos => out.number("", origin.offset),
                Op | Version | Row | SourceRow | PrimaryKey | PrimaryKeyColumns => {}
            }
            // The checkpoint keeps versions rising. The clock does so too if the checkpoint is lost.
            if *extra == Version {
                self.last_version = self.last_version.max(now as u64 / 1000);
            }
        }
    }

    fn change(
        &mut self,
        plan: &TablePlan,
        change: &Change<'_>,
        place: Place,
        out: &mut Buffers,
        emit: &mut Emit<'_>,
    ) -> Result<u64> {
        let like_debezium = self.options.like_debezium();
        let mut send = |op, row, other: Option<(&str, Row<'_>)>| {
            let headers = other
                .filter(|_| like_debezium)
                .map(|(name, other)| key_header(name, plan, other))
                .transpose()?;
            self.send(plan, (op, row, place), headers.unwrap_or_default(), out, emit)
        };
        match *change {
            Change::Read(row, _) => send(b'r', row, None)?,
            Change::Insert(row) => send(b'c', row, None)?,
            Change::Delete(row) => send(b'd', row, None)?,
            Change::Update { before, after } if plan.changes_key(before, after) => {
                send(b'd', before, Some(("__debezium.newkey", after)))?;
                send(b'c', after, Some(("__debezium.oldkey", before)))?;
            }
            Change::Update { after, .. } => send(b'u', after, None)?,
        }
        Ok(1)
    }

    fn truncate(&mut self, _: &TablePlan, _: &mut Buffers) -> Result<Option<Content>> {
        Ok(None)
    }

    fn last_version(&self) -> u64 {
        self.last_version
    }
}

impl Flat {
    pub fn new(pipeline: &str, options: &FormatOptions, last_version: u64) -> Self {
        let added = |all: &[Extra]| {
            all.iter().map(|&extra| Added { extra, name: extra.member(), json: Vec::new() }).collect()
        };
        let (fields, headers) = (added(&options.fields), added(&options.headers));
        Self { pipeline: pipeline.to_owned(), options: options.clone(), fields, headers, last_version }
    }

    /// `headers`, and those that the options add.
    fn with_headers(&self, mut headers: HeadersBuf, op: u8, place: Place) -> HeadersBuf {
        for added in &self.headers {
            let mut json = Vec::new();
            added.write(op, place, self.last_version, &mut json);
            let text = serde_json::from_slice::<Option<String>>(&json)
                .map_or(Some(json), |text| text.map(String::into_bytes));
            headers.push(Header { name: &added.name, value: text.as_deref(), form: ByteForm::Text });
        }
        headers
    }

    fn send(
        &mut self,
        plan: &TablePlan,
        (op, row, place): (u8, Row<'_>, Place),
        own_headers: HeadersBuf,
        buffers: &mut Buffers,
        emit: &mut Emit<'_>,
    ) -> Result<()> {
        let FormatOptions { deletes, schemas, .. } = self.options;
        plan.write_key(row, &mut buffers.key)?;
        let key = plan.has_key().then_some(&buffers.key[..]);
        let route = plan.partitioner.route(row, &mut buffers.scratch);
        let (out, headers) = (&mut buffers.value, self.with_headers(own_headers, op, place));
        if op != b'd' || deletes.rewrites() {
            out.clear();
            if schemas {
                out.extend_from_slice(&plan.parts::<Wrapper>().0);
            }
            plan.write_row(row, out, &mut buffers.warnings)?;
            if deletes.rewrites() {
                out.raw(r#","__deleted":"#, if op == b'd' { br#""true""# } else { br#""false""# });
            }
            for added in &self.fields {
                self.last_version += u64::from(added.extra == Extra::Version);
                out.raw(",\"", added.name.as_bytes());
                out.extend_from_slice(b"\":");
                added.write(op, place, self.last_version, out);
            }
            out.extend_from_slice(if schemas { b"}}" } else { b"}" });
            plan.emit(
                row,
                Draft { key, value: Some(out), route, headers: headers.get(), ..Draft::default() },
                emit,
            )?;
        }
        if op == b'd'
            && key.is_some()
            && matches!(deletes, Deletes::Tombstone | Deletes::RewriteWithTombstone)
        {
            let value = self.options.wraps_deletes().then(|| {
                out.clear();
                out.extend_from_slice(&plan.parts::<Wrapper>().1);
                out.extend_from_slice(b"null}");
                out
            });
            plan.emit(row, Draft { key, value, route, headers: headers.get(), ..Draft::default() }, emit)?;
        }
        Ok(())
    }
}
