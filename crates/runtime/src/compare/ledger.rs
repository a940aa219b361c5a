//! Which messages each side has, in a temporary file.

use std::ops::RangeInclusive;
use std::path::Path;

use redb::backends::FileBackend;
use redb::{Builder, Database, ReadableTable, Table, TableDefinition, WriteTransaction};
use tailrace_model::Result;

use super::sample::Sample;
use super::shadow::failed;

const CACHE_BYTES: usize = 32 << 20;
/// How many live messages of one likeness are weighed.
const CANDIDATES: usize = 16;

/// How often each side has a message, and the Kafka time of the last live one, unless it is a tombstone.
type Tally = (u32, u32, Option<i64>);

pub(super) struct Store {
    transaction: WriteTransaction,
    _database: Database,
}

impl Store {
    pub fn new(folder: &Path) -> Result<Self> {
        let file = FileBackend::new(tempfile::tempfile_in(folder).map_err(failed)?);
        let database =
            Builder::new().set_cache_size(CACHE_BYTES).create_with_backend(file).map_err(failed)?;
        Ok(Self { transaction: database.begin_write().map_err(failed)?, _database: database })
    }

    pub fn ledger(&self) -> Result<Ledger<'_>> {
        Ok(Ledger {
            tallies: self.transaction.open_table(TableDefinition::new("tallies")).map_err(failed)?,
            strays: self.transaction.open_table(TableDefinition::new("strays")).map_err(failed)?,
            likenesses: self.transaction.open_table(TableDefinition::new("likenesses")).map_err(failed)?,
            next: 0,
            awaited: 0,
        })
    }
}

pub(super) struct Ledger<'a> {
    /// By fingerprint.
    tallies: Table<'a, u128, Tally>,
    /// The live messages that equal none of the shadow's, by number, each with whether it is known to lie in the stretch.
    strays: Table<'a, u64, (bool, &'static [u8])>,
    likenesses: Table<'a, (u128, u64), ()>,
    next: u64,
    /// The shadow's messages that no live one has equalled.
    pub awaited: u64,
}

#[derive(PartialEq)]
pub(super) enum Arrival {
    Awaited,
    Repeated,
    Stray,
}

impl Ledger<'_> {
    fn tally(&self, fingerprint: u128) -> Result<Option<Tally>> {
        Ok(self.tallies.get(fingerprint).map_err(failed)?.map(|tally| tally.value()))
    }

    fn set(&mut self, fingerprint: u128, tally: Tally) -> Result<()> {
        self.tallies.insert(fingerprint, tally).map(drop).map_err(failed)
    }

    pub fn expect(&mut self, ours: &Sample) -> Result<()> {
        let fingerprint = ours.fingerprint();
        self.awaited += 1;
        self.set(fingerprint, (self.tally(fingerprint)?.map_or(1, |(count, ..)| count + 1), 0, None))
    }

    pub fn receive(&mut self, live: &Sample, is_inside: bool) -> Result<Arrival> {
        let fingerprint = live.fingerprint();
        if let Some((ours, theirs, _)) = self.tally(fingerprint)? {
            self.set(
                fingerprint,
                (ours, theirs + 1, live.stored.filter(|_| !live.is_tombstone()).map(|(_, time)| time)),
            )?;
            self.awaited -= u64::from(theirs < ours);
            return Ok(if theirs < ours { Arrival::Awaited } else { Arrival::Repeated });
        }
        self.next += 1;
        self.strays
            .insert(self.next, (is_inside, &serde_json::to_vec(live).map_err(failed)?[..]))
            .map_err(failed)?;
        live.likenesses()
            .try_for_each(|likeness| self.likenesses.insert((likeness, self.next), ()).map(drop))
            .map_err(failed)?;
        Ok(Arrival::Stray)
    }

    /// The Kafka times of the first and the last message that the stretch certainly has. One that the topics have more often may
    /// be from outside it.
    pub fn span(&self) -> Result<Option<RangeInclusive<i64>>> {
        let mut span: Option<RangeInclusive<i64>> = None;
        for entry in self.tallies.iter().map_err(failed)? {
            if let (ours, theirs, Some(time)) = entry.map_err(failed)?.1.value()
                && ours == theirs
            {
                span = Some(span.map_or(time..=time, |span| time.min(*span.start())..=time.max(*span.end())));
            }
        }
        Ok(span)
    }

    /// Uses up a live message that equals this one, if there is one.
    pub fn take_equal(&mut self, ours: &Sample) -> Result<bool> {
        let fingerprint = ours.fingerprint();
        let Some((own, theirs @ 1.., time)) = self.tally(fingerprint)? else { return Ok(false) };
        self.set(fingerprint, (own, theirs - 1, time)).map(|()| true)
    }

    /// Uses up the stray with the least `distance` among those of a message's first likeness that has any.
    pub fn take_nearest(
        &mut self,
        ours: &Sample,
        distance: impl Fn(&Sample, bool) -> Option<usize>,
    ) -> Result<Option<Sample>> {
        let mut nearest: Option<(usize, u64, Sample)> = None;
        for likeness in ours.likenesses() {
            for entry in
                self.likenesses.range((likeness, 0)..=(likeness, u64::MAX)).map_err(failed)?.take(CANDIDATES)
            {
                let number = entry.map_err(failed)?.0.value().1;
                let Some(stray) = self.strays.get(number).map_err(failed)? else { continue };
                let (is_inside, json) = stray.value();
                let live: Sample = serde_json::from_slice(json).map_err(failed)?;
                if let Some(own) = distance(&live, is_inside)
                    && nearest.as_ref().is_none_or(|(least, ..)| own < *least)
                {
                    nearest = Some((own, number, live));
                }
            }
            if nearest.is_some() {
                break;
            }
        }
        let Some((_, number, live)) = nearest else { return Ok(None) };
        self.strays.remove(number).map_err(failed)?;
        live.likenesses()
            .try_for_each(|likeness| self.likenesses.remove((likeness, number)).map(drop))
            .map_err(failed)?;
        Ok(Some(live))
    }

    /// Those that are left, each with whether it is known to lie in the stretch.
    pub fn each_stray(&self, mut take: impl FnMut(Sample, bool)) -> Result<()> {
        for entry in self.strays.iter().map_err(failed)? {
            let (_, stray) = entry.map_err(failed)?;
            let (is_inside, json) = stray.value();
            take(serde_json::from_slice(json).map_err(failed)?, is_inside);
        }
        Ok(())
    }
}
