//! Brings back the tables that are set aside only until consumers have what they missed. Each has a list of ways, and
//! one that proves closed is struck off. `repairs` takes those whose way is a comparison.

use tailrace_model::{Change, Origin, Result, TableName, WarningKind};
use tailrace_state::WayBack;

use super::clear::Clearing;
use super::owners::tables_by_topic;
use super::replay::Replay;
use super::ways::{Parts, Step, strike_way};

#[derive(Default)]
pub(crate) struct WaysBack {
    replay: Option<Replay>,
    clearing: Option<Clearing>,
}

impl WaysBack {
    /// Whether it has something to send, whatever the stream and the jobs bring.
    pub fn is_ready(&self) -> bool {
        self.replay.as_ref().is_some_and(Replay::is_ready)
            || self.clearing.as_ref().is_some_and(Clearing::is_ready)
    }

    /// The index by which to [defer](Self::defer) the changes of a table that is being replayed.
    pub fn replay_index(&self, name: &TableName) -> Option<usize> {
        self.replay.as_ref()?.index_of(name)
    }

    pub fn defer(&mut self, at: usize, change: Change<'_>, origin: &Origin<'_>) -> Result<()> {
        self.replay.as_mut().map_or(Ok(()), |replay| replay.defer(at, change, origin))
    }

    /// Gives up what is under way for a table. It begins again in its time.
    pub fn cancel(&mut self, name: &TableName) {
        self.replay.take_if(|replay| replay.index_of(name).is_some());
        self.clearing.take_if(|clearing| clearing.names.contains(name));
    }

    /// Sends a slice of a replay that has one of these tables, and is ready. Returns false once there is none.
    pub fn hurry(
        &mut self,
        is_named: &dyn Fn(&TableName) -> bool,
        parts: &mut Parts<'_, '_>,
    ) -> Result<bool> {
        let is_urgent =
            self.replay.as_ref().is_some_and(|replay| replay.is_ready() && replay.names().any(is_named));
        if is_urgent {
            self.step_replay(parts)?;
        }
        Ok(is_urgent)
    }

    fn step_replay(&mut self, parts: &mut Parts<'_, '_>) -> Result<()> {
        if let Some(replay) = &mut self.replay
            && !replay.send_slice(parts)?
        {
            self.replay = None;
        }
        Ok(())
    }

    pub fn step(&mut self, parts: &mut Parts<'_, '_>) -> Result<Step> {
        if let Some(clearing) = &mut self.clearing {
            match clearing.step(parts)? {
                Some(step) => return Ok(step),
                None => self.clearing = None,
            }
        }
        if self.replay.is_some() {
            return self.step_replay(parts).map(|()| Step::Done);
        }
        let firsts =
            || parts.tables.aside().iter().filter_map(|(name, aside)| Some((name, aside.ways_back.first()?)));
        let Some((_, way)) = firsts().find(|(_, way)| !matches!(way, WayBack::Compare { .. })) else {
            return Ok(Step::Done);
        };
        let goes_along = |other: &WayBack| match (way, other) {
            (WayBack::Replay { from: a, .. }, WayBack::Replay { from: b, .. }) => a == b,
            _ => way == other,
        };
        let names: Vec<_> =
            firsts().filter(|(_, other)| goes_along(other)).map(|(name, _)| name.clone()).collect();
        self.begin(way.clone(), names, parts)
    }

    fn begin(&mut self, way: WayBack, names: Vec<TableName>, parts: &mut Parts<'_, '_>) -> Result<Step> {
        let context = parts.source.context().clone();
        match way {
            WayBack::Replay { from, .. } => {
                let mut tables = Vec::new();
                for name in &names {
                    match parts.schemas.catalog.table(name) {
                        Some(table) => tables.push(table.clone()),
                        None => strike_way(&context, parts.tables, name, "its definition is not known")?,
                    }
                }
                self.replay = Some(Replay::start(tables, *from, parts)?);
            }
            WayBack::Clear if !parts.is_committed => return Ok(Step::NeedsCommit),
            WayBack::Clear => {
                match (parts.emitter.outbox.output.reader()?, tables_by_topic(&context, &names).pop_first()) {
                    (Some(reader), Some((topic, names))) => {
                        self.clearing = Some(Clearing::start(topic, names, reader, parts)?)
                    }
                    _ => {
                        for name in &names {
                            strike_way(&context, parts.tables, name, "its messages cannot be read back")?;
                        }
                    }
                }
            }
            WayBack::Read | WayBack::Compare { .. } => {
                for name in &names {
                    let text = "it is read again, which brings no missed deletes; `tailrace verify --repair` sends those";
                    context.warn_of(WarningKind::RepeatedRead, name, text);
                    parts.tables.bring_back(name);
                }
            }
        }
        Ok(Step::Done)
    }
}
