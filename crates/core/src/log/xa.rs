//! Moves each XA transaction's changes from its prepare, where they are logged, to its commit, where they count.

use std::collections::{HashMap, HashSet};

use tailrace_binlog::DumpFrom;
use tailrace_binlog::ddl::Xid;
use tailrace_model::{Position, Result};

use super::scan::Scan;
use super::spool::SharedFiles;
use super::transaction::{Body, Ending, Transaction};
use crate::context::Context;
use crate::source::Source;

#[derive(Default)]
pub(crate) struct XaFold {
    prepared: HashMap<Xid, Body>,
    files: SharedFiles,
}

impl XaFold {
    /// Leaves in a transaction's body what it has committed, and nothing if the config skips it. A prepare that came
    /// before the first transaction is looked for in earlier files.
    pub fn resolve(&mut self, transaction: &mut Transaction, source: &mut dyn Source) -> Result<()> {
        let context = source.context().clone();
        let is_unmatched = self.fold(transaction, &context)?.is_some();
        if let Ending::XaCommit(xid) = &transaction.ending
            && is_unmatched
            && !transaction.is_among(&context.settings.skip_transactions)
        {
            self.search(xid, &transaction.start, source)?;
            let defect =
                format!("the XA transaction {xid} was prepared in a binlog file that has been purged");
            transaction.body =
                self.prepared.remove(xid).unwrap_or(Body { defect: Some(defect), ..Body::default() });
        }
        Ok(())
    }

    /// Returns the id of a transaction that ends here, and whose prepare is not known.
    fn fold(&mut self, transaction: &mut Transaction, context: &Context) -> Result<Option<Xid>> {
        let is_skipped = transaction.is_among(&context.settings.skip_transactions);
        if is_skipped {
            transaction.body = Body::default();
        }
        match &transaction.ending {
            Ending::Commit => {}
            // Only a statement can have changed a table that does not roll back.
            Ending::Rollback => transaction.body.events.truncate(0),
            Ending::Prepare(xid) => {
                let mut body = std::mem::take(&mut transaction.body);
                self.files.put(&context.folder, &mut body.events)?;
                self.prepared.insert(xid.clone(), body);
            }
            Ending::XaCommit(xid) | Ending::XaRollback(xid) => {
                let Some(body) = self.prepared.remove(xid) else { return Ok(Some(xid.clone())) };
                if !is_skipped && matches!(transaction.ending, Ending::XaCommit(_)) {
                    transaction.body = body;
                }
            }
        }
        Ok(None)
    }

    /// Folds the files before `commit`, latest first, until it has the prepare of `wanted`. All others that are still
    /// open there are kept too, so that no file is read once for each.
    fn search(&mut self, wanted: &Xid, commit: &Position, source: &mut dyn Source) -> Result<()> {
        let context = source.context().clone();
        let mut ended_later = HashSet::new();
        for end in source.files()?.iter().rev() {
            let start = Position::start_of(&end.file);
            let mut scan = Scan::open(source, DumpFrom::Position(&start), end.min(commit), true)?;
            let mut file = Self::default();
            let mut ended_here = Vec::new();
            while let Some(mut transaction) = scan.next_transaction(source)? {
                ended_here.extend(file.fold(&mut transaction, &context)?);
            }
            for (xid, body) in file.prepared {
                if !ended_later.contains(&xid) {
                    self.prepared.entry(xid).or_insert(body);
                }
            }
            if self.prepared.contains_key(wanted) {
                break;
            }
            ended_later.extend(ended_here);
        }
        Ok(())
    }
}
