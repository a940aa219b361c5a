//! Finds a boundary between two transactions in the binlog.

use tailrace_binlog::DumpFrom;
use tailrace_model::{Code, Error, GtidSet, Position, Result};
use tailrace_state::Resume;

use crate::log::{Scan, Step, Transaction};
use crate::source::Source;

pub(super) fn resume_at(source: &dyn Source, position: Position, gtids: GtidSet) -> Resume {
    Resume {
        gtids_are_partial: !source.context().server.has_gtids,
        ..Resume::new(&source.context().server.id, position, gtids)
    }
}

/// The start of the first transaction that `is_it` accepts, from `file` on; or the end of the log.
pub(super) fn find(
    source: &mut dyn Source,
    file: &str,
    mut is_it: impl FnMut(&Transaction) -> Result<bool>,
) -> Result<Resume> {
    let head = source.head()?;
    let mut position = head.clone();
    let mut gtids = GtidSet::default();
    let mut scan = Scan::open(source, DumpFrom::Position(&Position::start_of(file)), &head, false)?;
    while let Some(step) = scan.next_step(source)? {
        match step {
            Step::PreviousGtids(set) => gtids.extend(&set),
            Step::Transaction(transaction) if is_it(&transaction)? => {
                position = transaction.start;
                break;
            }
            Step::Transaction(Transaction { gtid: Some(gtid), .. }) => gtids.insert(&gtid),
            Step::Transaction(_) => {}
        }
    }
    if source.context().server.dialect.mariadb {
        gtids = source.gtids_at(&position)?;
    } else if source.context().server.has_gtids {
        // A server that was loaded from a dump lists what that held in no file.
        gtids.extend(&source.purged()?);
    }
    Ok(resume_at(source, position, gtids))
}

pub(super) fn unusable(cause: impl std::fmt::Display) -> Error {
    Error::new(Code::StartPoint, "cannot start at `source.startup`")
        .cause(cause)
        .fix("choose a point that the server's binlog has, or \"initial\"")
}

pub(super) fn require_position(source: &mut dyn Source, position: &Position) -> Result<()> {
    let files = source.files()?;
    if !files.iter().any(|end| end.file == position.file && position <= end) {
        let oldest = files.first().unwrap_or(position);
        let newest = files.last().unwrap_or(position);
        return Err(unusable(format_args!(
            "there is no {position}; the binlog runs from {} to {newest}",
            oldest.file
        )));
    }
    Ok(())
}
