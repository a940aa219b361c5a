//! Debezium gives one offset to all the messages of a row: a delete and its tombstone, or the halves of a change of key. Only
//! the topic shows how many of them it has sent.

use std::ops::ControlFlow;
use std::sync::Arc;

use serde_json::Value;
use tailrace_format::{Encoder, Envelope, FormatOptions, Place};
use tailrace_model::{Change, Extent, Key, Origin, Position, ReadBack, ReadFrom, Result, Table, Zone};

use crate::emit::plans;
use crate::source::Source;

/// How far back in each partition a key is looked for.
const TAIL: i64 = 2000;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Row,
    Delete,
    Tombstone,
}

/// Bytes that are no JSON, as text.
fn parsed(bytes: &[u8]) -> Value {
    let whole = serde_json::from_slice(bytes).unwrap_or_else(|_| Value::from(String::from_utf8_lossy(bytes)));
    whole.get("schema").and(whole.get("payload")).cloned().unwrap_or(whole)
}

fn kind(value: Option<&[u8]>, is_flat: bool) -> Kind {
    match value.map(parsed) {
        None | Some(Value::Null) => Kind::Tombstone,
        Some(value) if if is_flat { value["__deleted"] == "true" } else { value["op"] == "d" } => {
            Kind::Delete
        }
        Some(_) => Kind::Row,
    }
}

/// How many of a change's messages the topic has, unless it has all. It also gives how many records they count as.
pub(super) fn sent_of(
    source: &mut dyn Source,
    reader: &dyn ReadBack,
    table: &Arc<Table>,
    change: Change<'_>,
    zone: Zone,
    position: &Position,
) -> Result<Option<(u32, u64)>> {
    let context = source.context().clone();
    let (settings, topic) = (&context.settings, context.topic_of(&table.name));
    // Avro and Protobuf are read back as JSON.
    let is_flat = settings.format.envelope == Envelope::FlatJson;
    let envelope =
        if settings.format.envelope.is_binary() { Envelope::DebeziumJson } else { settings.format.envelope };
    let mut encoder =
        Encoder::new(&settings.name, FormatOptions { envelope, ..settings.format.clone() }, zone);
    let plan = plans::plan(settings, &encoder, &table.name, plans::projection(source, table)?, &topic)?;
    if !(is_flat || envelope.is_debezium()) || plan.skips(&change) || plan.projection().is_outbox() {
        return Ok(None);
    }
    let mut messages = Vec::new();
    encoder.begin(
        &plan,
        &Origin {
            time: 0,
            server_id: 0,
            gtid: None,
            file: &position.file,
            offset: 0,
            start: 0,
            thread: None,
            xid: None,
            query: None,
            earlier: None,
        },
        0,
    );
    let records = encoder.change(&plan, &change, Place::default(), &mut |draft| {
        let message = draft.message();
        messages.extend(message.key.map(|key| (parsed(key), kind(message.value, is_flat), None)));
        Ok(())
    })?;
    // An update that keeps its key is one message, and the offset says that it has been sent.
    let keeps_key = |before, after| Key::of(before, &table.key()) == Key::of(after, &table.key());
    let is_whole = match change {
        Change::Delete(_) => false,
        Change::Update { before, after } => messages.len() < 2 && keeps_key(before, after),
        _ => true,
    };
    if is_whole {
        return Ok(None);
    }

    let whole = reader.extent(&topic)?;
    let partitions =
        whole.partitions.iter().map(|range| range.start.max(range.end - TAIL)..range.end).collect();
    let _ = reader.read(&Extent { partitions, ..whole }, ReadFrom::Start, &mut |found| {
        let key = found.key.map(parsed);
        for (_, _, last) in messages.iter_mut().filter(|(own, ..)| Some(own) == key.as_ref()) {
            *last = Some(kind(found.value, is_flat));
        }
        Ok(ControlFlow::Continue(()))
    })?;
    let is_sent = |(_, own, last): &&(Value, Kind, Option<Kind>)| match own {
        // Before this change the new key had no row.
        Kind::Row => *last == Some(Kind::Row),
        Kind::Delete => *last != Some(Kind::Row),
        // A row that has not changed for long is not in the tail, but one that has just been deleted is.
        Kind::Tombstone => *last == Some(Kind::Tombstone) || last.is_none() && !is_flat,
    };
    let sent = messages.iter().take_while(is_sent).count();
    Ok((sent < messages.len()).then_some((sent as u32, records)))
}
