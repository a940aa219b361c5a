//! XA transactions that are prepared, and wait for their commit.

use std::collections::{HashMap, HashSet};

use tailrace_binlog::ddl::Xid;
use tailrace_model::{Position, Result};
use tailrace_mysql::DumpFrom;

use crate::scan::scan;
use crate::source::Source;
use crate::spool::Shelf;
use crate::transaction::{Ending, Step, Transaction};

#[derive(Default)]
pub(crate) struct Prepared {
    open: HashMap<Xid, Transaction>,
    shelf: Shelf,
}

impl Prepared {
    pub fn has(&self, xid: &Xid) -> bool {
        self.open.contains_key(xid)
    }

    pub fn hold(&mut self, xid: Xid, mut transaction: Transaction) -> Result<()> {
        self.shelf.put(&mut transaction.events)?;
        self.open.insert(xid, transaction);
        Ok(())
    }

    pub fn forget(&mut self, xid: &Xid) {
        self.open.remove(xid);
    }

    /// The prepare of the transaction that commits at `commit`. If that came before the stream began, it is looked
    /// for in earlier files. All others that are still open there are kept, so that no file is read for each of them.
    pub fn take(&mut self, source: &mut Source, xid: &Xid, commit: &Position) -> Result<Option<Transaction>> {
        if self.has(xid) {
            return Ok(self.open.remove(xid));
        }
        let files = source.server.files(&mut source.connection)?;
        // Those that a later file ends, and does not begin.
        let mut ended = HashSet::new();
        for end in files.iter().rev().filter(|end| Position::start_of(&end.file) <= *commit) {
            let (mut open, mut ended_here) = (HashMap::new(), Vec::new());
            let start = Position::start_of(&end.file);
            scan(source, (DumpFrom::Position(&start), end.min(commit)), true, |step| {
                let Step::Transaction(mut transaction) = step else { return Ok(true) };
                match transaction.ending.clone() {
                    Ending::Prepare(xid) => {
                        self.shelf.put(&mut transaction.events)?;
                        open.insert(xid, transaction);
                    }
                    Ending::XaCommit(xid) | Ending::XaRollback(xid) => {
                        ended_here.extend(open.remove(&xid).is_none().then_some(xid));
                    }
                    Ending::Commit | Ending::Rollback => {}
                }
                Ok(true)
            })?;
            for (other, transaction) in open.into_iter().filter(|(other, _)| !ended.contains(other)) {
                self.open.entry(other).or_insert(transaction);
            }
            if self.has(xid) {
                break;
            }
            ended.extend(ended_here);
        }
        Ok(self.open.remove(xid))
    }
}
