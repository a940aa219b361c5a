//! maxwell-json.

use std::ops::Range;

use serde_json::json;
use tailrace_model::{Change, Content, Draft, Label, Origin, Registry, Result, Route};

use super::append::AppendJson;
use super::writer::{Buffers, EmitDdl, EnvelopeWriter, reset};
use crate::partition::java_hash;
use crate::plan::json_string;
use crate::{Emit, Extra, FormatOptions, Place, SchemaChange, Subject, TablePlan, ddl, json_schema};

#[derive(Debug, Default)]
pub(crate) struct Maxwell {
    options: FormatOptions,
    /// What one event's rows have before their `type`, after it, and after their `xoffset`.
    before_type: Vec<u8>,
    after_type: Vec<u8>,
    after_xoffset: Vec<u8>,
    /// Where the last value has its `xoffset`.
    xoffset: Range<usize>,
}

struct Parts {
    has_key_values: bool,
    /// `primary_key_columns`, if it is asked for, and the label of `data`.
    before_data: Vec<u8>,
    /// The key of `bootstrap-start`.
    null_key: Vec<u8>,
}

impl Parts {
    fn new(plan: &mut TablePlan, options: &FormatOptions) -> Self {
        let table = plan.projection.table.clone();
        let [db, name] = &plan.names;
        let mut before_data = Vec::new();
        if options.fields.contains(&Extra::PrimaryKeyColumns) {
            before_data.raw(r#","primary_key_columns":"#, &plan.key_names(&plan.projection.key));
        }
        before_data.extend_from_slice(br#","data":"#);
        let key = &mut plan.key;
        if options.array_keys {
            key.open = [b"[", &db[..], b",", name, b",["].concat();
            key.relabel(&table.columns, |name| [b"{", &json_string(&name.to_lowercase())[..], b":"].concat());
            key.fields
                .iter_mut()
                .skip(1)
                .for_each(|field| field.label = Label::new([b"}", field.label.text()].concat()));
            key.close = if key.fields.is_empty() { b"]]".to_vec() } else { b"}]]".to_vec() };
        } else {
            key.open = [br#"{"database":"#, &db[..], br#","table":"#, name, b","].concat();
            key.relabel(&table.columns, |name| {
                [&json_string(&format!("pk.{}", name.to_lowercase()))[..], b":"].concat()
            });
        }
        let nulls = key.fields.iter().flat_map(|field| [field.label.text(), b"null"].concat());
        let null_key = key.open.iter().copied().chain(nulls).chain(key.close.clone()).collect();
        Self { has_key_values: options.fields.contains(&Extra::PrimaryKey), before_data, null_key }
    }
}

impl Maxwell {
    pub fn new(options: &FormatOptions) -> Self {
        Self { options: options.clone(), ..Self::default() }
    }

    /// The key of a row that has none.
    fn write_random_key(&self, plan: &TablePlan, key: &mut Vec<u8>) {
        let uuid = uuid::Uuid::new_v4();
        let member = if self.options.array_keys {
            format!(r#"{{"_uuid":"{uuid}"}}]]"#)
        } else {
            format!(r#""_uuid":"{uuid}"}}"#)
        };
        key.clone_from(&plan.key.open);
        key.extend_from_slice(member.as_bytes());
    }
}

impl EnvelopeWriter for Maxwell {
    fn prepare(&self, plan: &mut TablePlan, _: &[&str]) -> Result<()> {
        plan.parts = Box::new(Parts::new(plan, &self.options));
        Ok(())
    }

    fn register(
        &self,
        plan: &mut TablePlan,
        subject: Subject<'_>,
        registry: &mut dyn Registry,
    ) -> Result<()> {
        json_schema::register(plan, subject, registry, |row| {
            json_schema::object(json!({"data": row, "old": row}))
        })
    }

    fn begin(&mut self, plan: &TablePlan, origin: &Origin<'_>, _: i64) {
        let out = reset(&mut self.before_type);
        out.raw(r#"{"database":"#, &plan.names[0]);
        out.raw(r#","table":"#, &plan.names[1]);
        if origin.query.is_some() {
            out.text(r#","query":"#, origin.query);
        }
        out.extend_from_slice(br#","type":""#);
        let out = reset(&mut self.after_type);
        out.number(r#"","ts":"#, origin.time / 1_000_000);
        if let Some(xid) = origin.xid {
            out.number(r#","xid":"#, xid);
        }
        write_source(reset(&mut self.after_xoffset), &self.options, origin);
    }

    fn change(
        &mut self,
        plan: &TablePlan,
        change: &Change<'_>,
        place: Place,
        buffers: &mut Buffers,
        emit: &mut Emit<'_>,
    ) -> Result<u64> {
        let parts: &Parts = plan.parts();
        let row = change.row();
        if plan.has_key() {
            plan.write_key(row, &mut buffers.key)?;
        } else {
            self.write_random_key(plan, &mut buffers.key);
        }
        let out = &mut buffers.value;
        out.clone_from(&self.before_type);
        let kind = match *change {
            Change::Read(..) if self.options.bootstrap => "bootstrap-insert",
            Change::Read(..) | Change::Insert(_) => "insert",
            Change::Update { .. } => "update",
            Change::Delete(_) => "delete",
        };
        out.raw(kind, &self.after_type);
        if let Some(order) = place.order {
            let start = out.len();
            out.number(r#","xoffset":"#, order.in_transaction);
            self.xoffset = plan.frame.len() + start..plan.frame.len() + out.len();
            out.extend_from_slice(&self.after_xoffset);
        }
        if parts.has_key_values {
            out.extend_from_slice(br#","primary_key":["#);
            for (at, field) in plan.key.fields.iter().enumerate() {
                if at > 0 {
                    out.push(b',');
                }
                plan.write_field(field, row.get(field.column), out, &mut Vec::new())?;
            }
            out.push(b']');
        }
        out.extend_from_slice(&parts.before_data);
        plan.write_row(row, out, &mut buffers.warnings)?;
        if let Change::Update { before, after } = *change {
            // Maxwell leaves an empty `old` out, and Flink then fails.
            out.extend_from_slice(br#","old":"#);
            plan.write_old([before, after], self.options.whole_old, out, &mut buffers.warnings)?;
        }
        out.push(b'}');
        let route = plan.partitioner.route(row, &mut buffers.scratch);
        let draft = Draft { key: Some(&buffers.key), value: Some(out), route, ..Draft::default() };
        plan.emit(row, draft, emit).map(|()| 1)
    }

    fn truncate(&mut self, _: &TablePlan, _: &mut Buffers) -> Result<Option<Content>> {
        Ok(None)
    }

    fn schema_change(
        &mut self,
        change: &SchemaChange<'_>,
        origin: &Origin<'_>,
        _: i64,
        emit: &mut EmitDdl<'_>,
    ) -> Option<Result<()>> {
        Some(ddl::maxwell::messages(change).into_iter().try_for_each(|(table, mut json)| {
            json["ts"] = json!(origin.time / 1000);
            json["sql"] = json!(change.sql);
            let key = uuid::Uuid::new_v4().to_string();
            let mut value = json.to_string().into_bytes();
            value.pop();
            write_source(&mut value, &self.options, origin);
            value.push(b'}');
            let route = Route::Hash(java_hash(table.map_or(change.db, |name| &name.db).as_bytes()));
            emit(
                table,
                Draft {
                    key: Some(key.as_bytes()),
                    value: Some(&mut value),
                    route,
                    content: Content::TEXT_KEY,
                    ..Draft::default()
                },
            )
        }))
    }

    fn snapshot_mark(&mut self, plan: &TablePlan, is_end: bool, out: &mut Buffers) -> Option<Route> {
        if !self.options.bootstrap {
            return None;
        }
        if plan.has_key() && !is_end {
            out.key.clone_from(&plan.parts::<Parts>().null_key);
        } else {
            self.write_random_key(plan, &mut out.key);
        }
        out.value.clone_from(&self.before_type);
        out.value.raw(if is_end { "bootstrap-complete" } else { "bootstrap-start" }, &self.after_type);
        out.value.extend_from_slice(br#","data":{}}"#);
        Some(plan.partitioner.of_table())
    }

    fn mark_commit(&self, value: &mut Vec<u8>) {
        value.splice(self.xoffset.clone(), br#","commit":true"#.iter().copied());
    }
}

/// The optional members that say where a change comes from.
fn write_source(out: &mut Vec<u8>, options: &FormatOptions, origin: &Origin<'_>) {
    let has = |extra| options.fields.contains(&extra);
    if has(Extra::Position) {
        out.position(r#","position":"#, origin);
    }
    if has(Extra::Gtid) {
        out.gtid(r#","gtid":"#, origin);
    }
    if has(Extra::ServerId) {
        out.number(r#","server_id":"#, origin.server_id);
    }
    if has(Extra::ThreadId) {
        out.optional(r#","thread_id":"#, origin.thread);
    }
}
