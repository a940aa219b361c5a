//! `sink.signal_topic`: a thread that turns Debezium's Kafka signals into requests.
//!
//! A request's id comes from its signal's time and offset, and the offset is stored after it. So a signal that is read again
//! after a crash is known for the same.

use std::ops::ControlFlow;
use std::time::Duration;

use serde::Deserialize;
use tailrace_core::{Observer, Request};
use tailrace_model::sql::Condition;
use tailrace_model::{
    Extent, ReadBack, ReadFrom, Received, Result, Stop, TableName, Warning, WarningKind, pattern,
};
use tailrace_state::Checkpoint;
use uuid::Uuid;

use super::entries::{Entry, EntryStore};
use crate::monitor::{Monitor, Phase};
use crate::settings::Settings;
use crate::system::spawn;

const KEY: &str = "signals";
const TICK: Duration = Duration::from_millis(500);
const REST: Duration = Duration::from_secs(10);
const MOST_EXPRESSIONS: usize = 1000;

#[derive(Deserialize)]
struct Signal {
    #[serde(rename = "type")]
    kind: String,
    #[serde(default)]
    data: Data,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Data {
    data_collections: Vec<String>,
    additional_conditions: Vec<Filter>,
    /// For all of them, in Debezium before 2.4.
    additional_condition: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Filter {
    data_collection: String,
    filter: String,
}

/// What a signal asks for. The error does not quote it, since a condition has values in it.
fn requests(value: &[u8], checkpoint: &Checkpoint) -> Result<Vec<Request>, String> {
    let Signal { kind, data } =
        serde_json::from_slice(value).map_err(|_| "it is not one of Debezium's signals")?;
    if kind != "execute-snapshot" {
        return Err("only `execute-snapshot` is taken; `tailrace pause` holds a snapshot with its pipeline"
            .to_owned());
    } else if data.data_collections.len() + data.additional_conditions.len() > MOST_EXPRESSIONS {
        return Err(format!("it has more than {MOST_EXPRESSIONS} expressions"));
    }
    let expression = |text: &String| {
        pattern::whole(&text.replace('"', "")).map_err(|_| "one of its expressions cannot be read")
    };
    let condition = |text: &str| {
        text.parse::<Condition>().map_err(|reason| format!("its condition cannot be used: {reason}"))
    };
    let wanted: Vec<_> = data.data_collections.iter().map(expression).collect::<Result<_, _>>()?;
    let mut left: Vec<TableName> = checkpoint
        .captured()
        .filter(|name| wanted.iter().any(|own| own.is_match(&name.to_string())))
        .cloned()
        .collect();
    if left.is_empty() {
        return Err("it names no table that this pipeline captures".to_owned());
    }
    let mut groups = Vec::new();
    for Filter { data_collection, filter } in &data.additional_conditions {
        let own = expression(data_collection)?;
        groups.push((
            Vec::from_iter(left.extract_if(.., |name| own.is_match(&name.to_string()))),
            Some(condition(filter)?),
        ));
    }
    groups.push((left, data.additional_condition.as_deref().map(condition).transpose()?));
    groups.retain(|(tables, _)| !tables.is_empty());
    Ok(groups.into_iter().map(|(tables, condition)| Request::Snapshot { tables, condition }).collect())
}

/// Dropping it ends the thread.
pub(crate) struct Signals(Stop);

impl Drop for Signals {
    fn drop(&mut self) {
        self.0.request();
    }
}

struct Listener {
    topic: String,
    settings: Settings,
    monitor: Monitor,
    store: EntryStore,
    stop: Stop,
}

impl Signals {
    /// `None` if the config names no topic.
    pub fn start(settings: &Settings, monitor: &Monitor) -> Result<Option<Self>> {
        let Some(topic) = settings.signal_topic.clone() else { return Ok(None) };
        let stop = Stop::default();
        let store = EntryStore::of(settings, &stop);
        let mut listener = Listener {
            topic,
            settings: settings.clone(),
            monitor: monitor.clone(),
            store,
            stop: stop.clone(),
        };
        spawn("signals", move || {
            while let Err(error) = listener.listen()
                && !listener.stop.is_requested()
            {
                listener.warn(format!("signals are not being read: {}", error.summary()));
                drop(listener.stop.sleep(REST));
            }
        })?;
        Ok(Some(Self(stop)))
    }
}

impl Listener {
    fn warn(&self, text: String) {
        self.monitor.warn(Warning::pipeline(WarningKind::BadSignal, text));
    }

    fn listen(&mut self) -> Result<()> {
        let Some(reader) = self.settings.connector(&self.stop).reader()? else { return Ok(()) };
        loop {
            // Only the process that has the pipeline gets this far.
            if self.monitor.with_status(|status| matches!(status.phase, Phase::Snapshot | Phase::Streaming)) {
                self.catch_up(&*reader)?;
            }
            self.stop.sleep(TICK)?;
        }
    }

    fn catch_up(&mut self, reader: &dyn ReadBack) -> Result<()> {
        // Like Debezium, it reads only the first partition.
        let whole = reader.extent(&self.topic)?;
        let range = whole.partitions.first().cloned().unwrap_or(0..0);
        let is_read = |entry: Option<&Entry>| matches!(entry, Some(Entry::Signals(topic, next)) if *topic == whole.topic && *next == range.end);
        let Some(checkpoint) =
            self.monitor.checkpoint().filter(|checkpoint| checkpoint.head.resume.is_some())
        else {
            return Ok(());
        };
        if is_read(self.store.peek()?.get(KEY)) {
            return Ok(());
        }
        let next = match self.store.read()?.get(KEY) {
            // An offset past the end is that of an earlier topic of this name.
            Some(Entry::Signals(topic, next)) if *topic == self.topic => {
                if *next > range.end {
                    0
                } else {
                    *next
                }
            }
            // Those that are there were for the other program.
            _ => {
                tracing::info!("taking the signals that come to {} from now on", self.topic);
                range.end
            }
        };
        if next < range.end {
            let extent = Extent { partitions: vec![range.clone()], ..whole };
            let _ = reader.read(&extent, ReadFrom::Offset(next), &mut |signal| {
                self.take(signal, &checkpoint).map(ControlFlow::Continue)
            })?;
        }
        self.store.set(KEY, &Entry::Signals(self.topic.clone(), range.end))
    }

    fn take(&mut self, signal: Received<'_>, checkpoint: &Checkpoint) -> Result<()> {
        if signal
            .key
            .map(String::from_utf8_lossy)
            .is_none_or(|key| key.trim_matches('"') != self.settings.prefix)
        {
            return Ok(());
        }
        let all = requests(signal.value.unwrap_or_default(), checkpoint).unwrap_or_else(|reason| {
            self.warn(format!("the signal at offset {} is passed over: {reason}", signal.offset));
            Vec::new()
        });
        for (request, at) in all.into_iter().zip(0..) {
            let id = Uuid::from_u64_pair(
                (signal.time as u64).saturating_mul(1_000_000),
                (signal.offset as u64) << 16 | at,
            );
            if self.store.read()?.get(id).is_none() {
                self.store.set(id, &Entry::Request(request))?;
            }
        }
        self.store.set(KEY, &Entry::Signals(self.topic.clone(), signal.offset + 1))
    }
}
