//! Takes what other processes have asked for.

use tailrace_model::{Result, TableName};
use tailrace_state::Snapshot;

use super::Stream;
use crate::requests::{self, REPAIR, SNAPSHOT};

impl Stream<'_> {
    pub(super) fn take_requests(&mut self) -> Result<()> {
        // A repair that a crash has cut short goes on before anything else is published.
        let mut repairs = requests::pending(&self.settings.folder, REPAIR);
        repairs.sort_by_cached_key(|path| !path.ends_with(format!("{}.{REPAIR}", self.checkpoint.head.era)));
        for path in repairs {
            if self.repair(&path, &[])? {
                self.settle_request(&path)?;
            }
        }
        for path in requests::pending(&self.settings.folder, SNAPSHOT) {
            requests::tables_to_read(&path)?.iter().for_each(|name| self.read_on_request(name));
            self.settle_request(&path)?;
        }
        Ok(())
    }

    fn settle_request(&mut self, path: &std::path::Path) -> Result<()> {
        self.commit_and_save()?;
        self.report();
        requests::remove(path)
    }

    fn read_on_request(&mut self, name: &TableName) {
        if !self.source.filter.captures(name) {
            return tracing::warn!(
                "ignoring the request to read `{name}`, which this pipeline does not capture"
            );
        }
        tracing::info!("reading `{name}` again, as requested");
        if !self.checkpoint.catalog.tables.contains_key(name) {
            self.expect_table(name);
        }
        match self.checkpoint.set_aside(name, None) {
            Some(aside) if aside.was_unread => drop(self.set_snapshot(name, Some(Snapshot::default()))),
            _ => self.read_again(name),
        }
    }
}
