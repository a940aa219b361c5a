//! maxwell-json.

use tailrace_model::{Change, Message, Origin, Result};

use super::Members;
use crate::plan::{Layout, Object, json_string};
use crate::{Emit, Encoder, Envelope, Extra, FormatOptions, Place, TablePlan};

#[derive(Debug)]
pub(crate) struct Parts {
    /// `primary_key`, if it is asked for.
    pub key_values: Option<Object>,
    /// `primary_key_columns`, if it is asked for, and the label of `data`.
    before_data: Vec<u8>,
    /// The key of `bootstrap-start`.
    null_key: Vec<u8>,
}

impl Parts {
    pub fn new(plan: &mut TablePlan, options: &FormatOptions) -> Self {
        let (table, [db, name]) = (plan.projection.table.clone(), &plan.names);
        let key_values = options.fields.contains(&Extra::PrimaryKey).then(|| {
            let mut values =
                Object { open: br#","primary_key":["#.to_vec(), close: b"]".to_vec(), ..plan.key.clone() };
            values.relabel(&table.columns, |_| Vec::new());
            values
        });
        let mut before_data = Vec::new();
        if options.fields.contains(&Extra::PrimaryKeyColumns) {
            before_data.raw(r#","primary_key_columns":"#, &plan.key_names(&plan.projection.key));
        }
        before_data.extend_from_slice(br#","data":"#);
        let key = &mut plan.key;
        if options.array_keys {
            key.open = [b"[", &db[..], b",", name, b",["].concat();
            key.relabel(&table.columns, |name| [b"{", &json_string(&name.to_lowercase())[..], b":"].concat());
            key.fields.iter_mut().skip(1).for_each(|field| field.label.insert(0, b'}'));
            key.close = if key.fields.is_empty() { b"]]".to_vec() } else { b"}]]".to_vec() };
        } else {
            key.open = [br#"{"database":"#, &db[..], br#","table":"#, name, b","].concat();
            key.relabel(&table.columns, |name| {
                [&json_string(&format!("pk.{}", name.to_lowercase()))[..], b":"].concat()
            });
        }
        let nulls = key.fields.iter().flat_map(|field| [&field.label[..], b"null"].concat());
        let null_key = key.open.iter().copied().chain(nulls).chain(key.close.clone()).collect();
        Self { key_values, before_data, null_key }
    }
}

impl Encoder {
    pub(crate) fn begin_maxwell(&mut self, plan: &TablePlan, origin: &Origin<'_>) {
        let out = &mut self.stamp.first;
        out.raw(r#"{"database":"#, &plan.names[0]);
        out.raw(r#","table":"#, &plan.names[1]);
        if origin.query.is_some() {
            out.text(r#","query":"#, origin.query);
        }
        out.extend_from_slice(br#","type":""#);
        self.stamp.second.number(r#"","ts":"#, origin.time / 1_000_000);
        if let Some(xid) = origin.xid {
            self.stamp.second.number(r#","xid":"#, xid);
        }
        write_source(&mut self.stamp.third, &self.options, origin);
    }

    /// The key of a row that has none.
    fn random_key(&mut self, plan: &TablePlan) {
        let (uuid, is_array) = (uuid::Uuid::new_v4(), self.options.array_keys);
        let member =
            if is_array { format!(r#"{{"_uuid":"{uuid}"}}]]"#) } else { format!(r#""_uuid":"{uuid}"}}"#) };
        self.key.clone_from(&plan.key.open);
        self.key.extend_from_slice(member.as_bytes());
    }

    pub(crate) fn maxwell(
        &mut self,
        plan: &TablePlan,
        parts: &Parts,
        change: Change<'_>,
        place: Place,
        emit: &mut Emit<'_>,
    ) -> Result<()> {
        let row = super::subject(change);
        if plan.has_key() {
            plan.write_key(row, &mut self.key)?
        } else {
            self.random_key(plan)
        }
        let out = &mut self.value;
        out.clone_from(&self.stamp.first);
        let kind = match change {
            Change::Read(..) if self.options.bootstrap => "bootstrap-insert",
            Change::Read(..) | Change::Insert(_) => "insert",
            Change::Update { .. } => "update",
            Change::Delete(_) => "delete",
        };
        out.raw(kind, &self.stamp.second);
        if let Some(order) = place.order {
            let start = out.len();
            out.number(r#","xoffset":"#, order.in_transaction);
            self.xoffset = start..out.len();
            out.extend_from_slice(&self.stamp.third);
        }
        if let Some(values) = &parts.key_values {
            plan.write(values, row, out, &mut Vec::new())?;
        }
        out.extend_from_slice(&parts.before_data);
        plan.write(&plan.row, row, out, &mut self.warnings)?;
        if let Change::Update { before, after } = change {
            // Maxwell leaves an empty `old` out, and Flink then fails.
            out.extend_from_slice(br#","old":"#);
            plan.write_old([before, after], self.options.whole_old, out, &mut self.warnings)?;
        }
        out.push(b'}');
        let route = plan.partitioner.route(row, &mut self.scratch);
        emit(Message { key: Some(&self.key), value: Some(out), route, ..Message::default() })
    }

    /// Whether a transaction's last message must pass through [`Self::mark_commit`].
    pub fn marks_commits(&self) -> bool {
        self.options.envelope == Envelope::MaxwellJson
    }

    /// Whether even an empty table's snapshot has messages.
    pub fn marks_snapshots(&self) -> bool {
        self.marks_commits() && self.options.bootstrap
    }

    /// `value` is that of the last change encoded.
    pub fn mark_commit(&self, value: &mut Vec<u8>) {
        value.splice(self.xoffset.clone(), br#","commit":true"#.iter().copied());
    }

    /// The message before the first or after the last snapshot row of the table last given to
    /// [`Self::begin`], if the envelope has one.
    pub fn snapshot_mark(&mut self, plan: &TablePlan, is_end: bool) -> Option<Message<'_>> {
        let (Layout::Maxwell(parts), true) = (&plan.layout, self.options.bootstrap) else { return None };
        if plan.has_key() && !is_end {
            self.key.clone_from(&parts.null_key)
        } else {
            self.random_key(plan)
        }
        self.value.clone_from(&self.stamp.first);
        self.value.raw(if is_end { "bootstrap-complete" } else { "bootstrap-start" }, &self.stamp.second);
        self.value.extend_from_slice(br#","data":{}}"#);
        self.value.splice(..0, plan.frame.iter().copied());
        let route = plan.partitioner.of_table();
        Some(Message { key: Some(&self.key), value: Some(&self.value), route, ..Message::default() })
    }
}

/// The optional members that say where a change comes from.
pub(crate) fn write_source(out: &mut Vec<u8>, options: &FormatOptions, origin: &Origin<'_>) {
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
