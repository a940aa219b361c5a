//! The one place that commits.
//!
//! The pipeline hands over batches of messages in their order, and never waits for a commit to go on encoding. Some
//! batches end in a mark: the checkpoint from which a restart would produce exactly the messages that follow.
//!
//! Why each change is published exactly once:
//!
//! 1. The writer commits only when the last batch that it has sent ends in a mark. So the messages of a commit are
//!    exactly those between two checkpoints.
//! 2. The later checkpoint is part of that commit. Kafka takes its records in the messages' transaction. A file's
//!    length, or Pravega's transactions, are in the checkpoint, so a restart can cut or finish them to match.
//! 3. After any failure, the pipeline and the sink are dropped, whatever became of the last commit. The next start
//!    fences the old producer, which settles its transaction one way or the other, and only then reads the checkpoint.
//!    It sees either all of that commit or none.
//! 4. sled gets a checkpoint only after the sink has committed it, so it can trail and never lead. Where the sink
//!    stores the checkpoint, the sink's copy wins (see `start/recovery`).
//!
//! A sink that can't take messages back has all but the second, and so gets each change at least once.

use std::sync::Arc;
use std::time::Duration;

use tailrace_model::{Result, Sink, Writes};
use tailrace_state::{Head, Resume};

use crate::context::Context;
use crate::output::{Batch, Mark, Sent, Urgency};

/// How long a message may wait for its commit, if there is a mark after it. A commit costs the broker a marker in each
/// partition that it has touched, so between these bounds it is [`WAIT_PER_COST`] times what the last one took. That one
/// may have had few tables, so it is also [`WAIT_PER_TABLE`] for each table that waits.
const LONGEST_WAIT: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(4)];
const WAIT_PER_COST: u32 = 16;
const WAIT_PER_TABLE: Duration = Duration::from_millis(4);
/// When the source is idle, commits begin their usual cost apart for each table that the last one had, up to this many
/// times and [`LONGEST_PERIOD`]. With few tables the cost is round trips, which the broker does not feel.
const PERIOD_PER_COST: usize = 6;
const LONGEST_PERIOD: Duration = Duration::from_millis(30);
/// A gap of this length in a backlog is a reason to commit.
const BACKLOG_GAP: Duration = Duration::from_millis(25);
/// During a snapshot, commits that have changes are this far apart.
const SNAPSHOT_PACE: Duration = Duration::from_millis(100);
/// A checkpoint that only moves the position.
const QUIET_PACE: Duration = Duration::from_secs(5);

/// The checkpoint's copy on this machine.
pub trait LocalStore {
    /// Takes a commit's writes. They may reach the disk later, but not out of order.
    fn add(&mut self, writes: &Writes) -> Result<()>;

    /// Returns once all writes so far would survive a power cut.
    fn sync(&mut self) -> Result<()>;
}

/// What a commit has made durable.
pub struct Committed {
    pub writes: Writes,
    pub sent: Sent,
}

pub struct Writer {
    context: Arc<Context>,
    /// The head of the last commit.
    head: Head,
    /// What the sink's copy lacks of the checkpoint that the pipeline began with.
    unsent: Writes,
    /// All marks since the last commit, as one.
    mark: Option<Mark>,
    /// Messages have been sent after that mark.
    is_past_mark: bool,
    /// When the first message or changed record since the last commit came.
    waiting_since: Option<Duration>,
    marked_at: Duration,
    committed_at: Duration,
    /// How long the sink took for the last commit.
    commit_cost: Duration,
    /// A mean of the recent costs, which one stall moves little.
    usual_cost: Duration,
    next_idle_commit: Duration,
    /// Every change before it is durable. It may be past the checkpoint where there was nothing to send.
    delivered_to: Option<Resume>,
}

impl Writer {
    pub fn new(context: &Arc<Context>, head: &Head, unsent: Writes) -> Self {
        Self {
            context: context.clone(),
            head: head.clone(),
            unsent,
            mark: None,
            is_past_mark: false,
            waiting_since: None,
            marked_at: context.now(),
            committed_at: context.now(),
            commit_cost: Duration::ZERO,
            usual_cost: Duration::ZERO,
            next_idle_commit: Duration::ZERO,
            delivered_to: None,
        }
    }

    pub fn delivered_to(&self) -> Option<&Resume> {
        self.delivered_to.as_ref()
    }

    /// Sends a batch's messages, and takes its mark.
    pub fn write(&mut self, batch: &mut Batch, sink: &mut dyn Sink) -> Result<()> {
        let now = self.context.now();
        if !batch.messages.is_empty() {
            self.is_past_mark = true;
            self.waiting_since.get_or_insert(now);
            sink.send(&batch.messages)?;
        }
        let Some(later) = batch.mark.take() else { return Ok(()) };
        if !later.delta.writes.is_empty() {
            self.waiting_since.get_or_insert(now);
        }
        if self.waiting_since.is_none() {
            self.delivered_to.clone_from(&later.head.resume);
        }
        self.is_past_mark = false;
        self.marked_at = now;
        self.mark = Some(match self.mark.take() {
            Some(earlier) => merged(earlier, later),
            None => later,
        });
        Ok(())
    }

    /// When to [commit](Self::commit), if no batch comes first. With `has_batch`, one is waiting already.
    pub fn commit_at(&self, has_batch: bool) -> Option<Duration> {
        let mark = self.mark.as_ref()?;
        if self.is_past_mark {
            return None;
        }
        if mark.urgency == Urgency::Barrier {
            return Some(Duration::ZERO);
        }
        let Some(since) = self.waiting_since else { return Some(self.committed_at + QUIET_PACE) };
        let [least, most] = LONGEST_WAIT;
        let most = most.min(self.context.sink.commit_time / 2);
        let wait = (self.commit_cost * WAIT_PER_COST).max(WAIT_PER_TABLE * mark.sent.tables().len() as u32);
        let latest = since + wait.min(most).max(least);
        Some(match mark.urgency {
            _ if has_batch => latest,
            Urgency::Backlog => latest.min(self.marked_at + BACKLOG_GAP),
            Urgency::Snapshot if mark.sent.source_times.is_empty() => latest,
            Urgency::Snapshot => latest.min(self.committed_at + SNAPSHOT_PACE),
            Urgency::Idle | Urgency::Barrier => latest.min(self.next_idle_commit),
        })
    }

    /// Makes all up to the last mark durable. It does nothing if that mark has no news, or if messages follow it that
    /// the sink would keep with it.
    pub fn commit(&mut self, sink: &mut dyn Sink, store: &mut dyn LocalStore) -> Result<Option<Committed>> {
        let Context { sink: traits, observer, .. } = &*self.context;
        if self.is_past_mark && traits.is_exact {
            return Ok(None);
        }
        let Some(Mark { mut head, delta, sent, urgency }) = self.mark.take() else { return Ok(None) };
        head.sequence = self.head.sequence;
        head.in_kafka = traits.stores_checkpoint;
        head.output = sink.output();
        let mut committed = None;
        if self.waiting_since.take().is_some() || head != self.head || !self.unsent.is_empty() {
            head.sequence += 1;
            let mut writes = std::mem::take(&mut self.unsent);
            writes.extend(delta.with_head(&head));
            observer.failpoint("before-commit")?;
            let began = self.context.now();
            let mut is_saved = false;
            sink.commit(&writes, &mut || {
                observer.failpoint("after-commit")?;
                is_saved = true;
                store.add(&writes).and_then(|()| store.sync())
            })?;
            self.commit_cost = self.context.now().saturating_sub(began);
            self.usual_cost = (self.usual_cost * 7 + self.commit_cost.min(LONGEST_PERIOD)) / 8;
            let period = self.usual_cost * sent.tables().len().min(PERIOD_PER_COST) as u32;
            self.next_idle_commit = began + period.min(LONGEST_PERIOD);
            if !is_saved {
                observer.failpoint("after-commit")?;
                store.add(&writes)?;
            }
            committed = Some(Committed { writes, sent });
        }
        if urgency == Urgency::Barrier {
            store.sync()?;
        }
        self.committed_at = self.context.now();
        self.delivered_to.clone_from(&head.resume);
        self.head = head;
        Ok(committed)
    }
}

fn merged(mut earlier: Mark, later: Mark) -> Mark {
    earlier.delta.merge(later.delta);
    earlier.sent.merge(later.sent);
    Mark { head: later.head, urgency: later.urgency, ..earlier }
}
