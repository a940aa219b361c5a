//! The queries of a read. They run beside the stream.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tailrace_binlog::DumpFrom;
use tailrace_model::{Code, Error, Position, Result, TableLock, Visibility};

use crate::context::Sabotage;
use crate::log::DdlIndex;
use crate::source::{KeyRange, Page, Source, TableRead};

const PAGE_BYTES: usize = 256 << 10;

/// How many transactions are known to follow a point. A server without GTIDs needs that to show the point visible.
pub enum Passed {
    /// The stream's count of transactions, and what it was at the point.
    Counted(Arc<AtomicU64>, u64),
    /// They are counted in the binlog.
    Scanned,
}

/// Waits until reads see every transaction before `point`. A server logs a transaction before it commits it.
pub fn await_visibility(source: &mut dyn Source, point: &Visibility, passed: &Passed) -> Result<()> {
    if source.context().limits.sabotage == Some(Sabotage::SkipVisibility) {
        return Ok(());
    }
    let mut pause = Duration::from_millis(1);
    let mut scanned = DdlIndex::default();
    loop {
        let count = match passed {
            Passed::Counted(now, then) => now.load(Relaxed) - then,
            Passed::Scanned => scanned.transactions,
        };
        if source.is_visible(point, count)? {
            return Ok(());
        }
        source.sleep(pause)?;
        pause = (2 * pause).min(Duration::from_millis(50));
        if let Passed::Scanned = passed {
            let is_by_gtids = point.position.file.is_empty();
            scanned.extend(
                source,
                if is_by_gtids { DumpFrom::After(&point.gtids) } else { DumpFrom::Position(&point.position) },
            )?;
        }
    }
}

/// False for a failure that concerns one table: a lock on it, its replica, or something that DDL may yet explain.
pub(super) fn is_outage(error: &Error) -> bool {
    error.is_retryable() && !matches!(error.code(), Code::MysqlLock | Code::MysqlReplica)
        || error.code() == Code::Interrupted
}

/// Fills a page from a range, up to `max_bytes`. Returns whether the range has more rows.
pub(super) fn select_range(
    source: &mut dyn Source,
    read: &TableRead,
    range: KeyRange<'_>,
    max_bytes: usize,
    page: &mut Page,
) -> Result<bool> {
    let mut has_more = false;
    // One row more shows whether the range has grown since it was measured.
    source.select(read, Some(KeyRange { limit: range.limit.saturating_add(1), ..range }), &mut |cursor| {
        if !cursor.fill(page, range.limit, max_bytes)? {
            has_more = !cursor.fill(&mut Page::default(), 1, usize::MAX)?;
        }
        // A connection whose result has been read to its end can be used again.
        if has_more && page.rows.size() < max_bytes {
            cursor.fill(&mut Page::default(), 1, 0)?;
        }
        Ok(())
    })?;
    Ok(has_more)
}

/// Whether a table's writers are kept out while its read begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Locking {
    Never,
    IfPossible,
    Required,
}

pub enum WholeRows<'a> {
    /// The read sees no change from `head` on. If writers were kept out, it sees all before `locked_at`.
    Opened {
        locked_at: Option<Position>,
        head: Position,
    },
    Page(&'a Page),
}

/// Reads a table in one statement. Returns why writers could not be kept out, if that was required.
pub fn select_whole(
    source: &mut dyn Source,
    read: &TableRead,
    locking: Locking,
    take: &mut dyn FnMut(WholeRows<'_>) -> Result<()>,
) -> Result<Option<TableLock>> {
    let mut holder = source.new_connection()?;
    let mut locked_at = None;
    if locking != Locking::Never {
        match holder.lock_table(&read.table.name)? {
            TableLock::Held => locked_at = Some(holder.head()?),
            refusal if locking == Locking::Required => return Ok(Some(refusal)),
            _ => {}
        }
    }
    let mut holder = Some(holder);
    source.select(read, None, &mut |cursor| {
        let mut page = Page::default();
        // The read view exists once a row has come.
        let mut has_ended = cursor.fill(&mut page, 1, PAGE_BYTES)?;
        if let Some(mut holder) = holder.take() {
            // The server closes a connection that has held its lock for too long.
            let head = holder.head().or_else(|_| holder.head())?;
            drop(holder);
            take(WholeRows::Opened { locked_at: locked_at.take(), head })?;
        }
        loop {
            take(WholeRows::Page(&page))?;
            if has_ended {
                return Ok(());
            }
            page.rows.clear();
            page.lossy.clear();
            has_ended = cursor.fill(&mut page, u64::MAX, PAGE_BYTES)?;
        }
    })?;
    Ok(None)
}
