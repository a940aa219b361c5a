//! One attempt to run a pipeline: snapshot rows and binlog changes in one order, with marks between them.
//!
//! It only routes between its parts, and knows when a mark is due. After any error it must be dropped.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tailrace_binlog::EventBatch;
use tailrace_binlog::ddl::{Ddl, Dml, Statement};
use tailrace_model::{Code, Error, Position, Result, TableName};
use tailrace_state::{Checkpoint, Delta, Head, Resume};
use uuid::Uuid;

use crate::cascade::Cascades;
use crate::context::Context;
use crate::emit::{Emitter, TopicsAhead};
use crate::encode_ahead::{EncodedRows, RowEncoder};
use crate::jobs::Workers;
use crate::log::{Log, Transaction, check_resume};
use crate::output::{Output, Urgency};
use crate::reads::{Estimate, Reads};
use crate::repair::{Outcome, Repairs, Step, WaysBack};
use crate::requests::{Request, Requests};
use crate::retries::{Failures, Retries};
use crate::router::Router;
use crate::rows::{RowDecoders, RowPath, TransactionCursor};
use crate::schemas::{Inspection, Inspector, Schemas};
use crate::settings::Startup;
use crate::side_work::SideWork;
use crate::source::Source;
use crate::start::Opening;
use crate::statements::Statements;
use crate::table_events::TableEvents;
use crate::tables::{Here, Tables};

pub struct Pipeline<'a> {
    context: Arc<Context>,
    source: Box<dyn Source>,
    /// The head of the last mark.
    head: Head,
    log: Log,
    schemas: Schemas<'a>,
    inspector: Inspector,
    decoders: RowDecoders,
    router: Router,
    topics_ahead: TopicsAhead,
    failures: &'a mut Failures,
    requests: Requests<'a>,
    /// The end of the binlog as it stood when the last table had been sent.
    goal: Option<Position>,
}

impl<'a> Pipeline<'a> {
    /// `checkpoint` and `resume` are what `start::prepare` has left.
    pub fn new(
        mut source: Box<dyn Source>,
        output: Box<dyn Output>,
        workers: Box<dyn Workers>,
        checkpoint: Checkpoint,
        resume: Resume,
        retries: &'a mut Retries,
    ) -> Result<Self> {
        let context = source.context().clone();
        let Checkpoint { head, catalog, history, earlier, snapshots, early, aside, gone, layouts, topics } =
            checkpoint;
        let Retries { failures, ahead, failed_repairs, .. } = retries;
        let first_head = source.head()?;
        let mut router = Router {
            tables: Tables::new(&context, snapshots, early, aside, gone, head.resume.is_none()),
            reads: Reads::new(&context, first_head.clone()),
            repairs: Repairs::new(&context),
            ways_back: WaysBack::default(),
            cascades: Cascades::new(&context),
            emitter: Emitter::new(&context, output, source.zone(&head)?, &head, layouts, topics),
            workers,
        };
        router.cascades.start(&catalog, &resume, &mut *router.workers)?;
        Ok(Self {
            schemas: Schemas::new(
                &context,
                catalog,
                history,
                earlier,
                head.partly_visible.clone(),
                ahead,
                resume.gtids.clone(),
            ),
            log: Log::new(&context, resume, first_head),
            inspector: Inspector::Resting { until: Duration::ZERO },
            decoders: RowDecoders::new(&context),
            context,
            source,
            head,
            router,
            topics_ahead: TopicsAhead::default(),
            failures,
            requests: Requests::new(failed_repairs),
            goal: None,
        })
    }

    /// Makes the first commit: no message may leave before there is a checkpoint to go back to. It fails first if a
    /// table can't be published as the config asks. `problems` are further reasons for that.
    pub fn begin(&mut self, problems: Vec<Error>) -> Result<()> {
        let is_first_start = self.head.resume.is_none();
        self.set_failed_tables_aside();
        // The changes on the way to the binlog's end depend on this much of an inspection.
        let inspection = Inspection::take(&mut *self.source)?;
        if is_first_start {
            self.schemas.partly_visible.clone_from(&inspection.partly_visible);
        }
        inspection.complete(&mut self.schemas);
        self.follow_drift(&inspection)?;
        self.inspector = Inspector::Waiting(Box::new(inspection));
        self.opening().check_tables(problems)?;
        self.table_events().follow_filters();
        self.table_events().apply()?;
        for name in self.router.tables.misnamed(&self.schemas.catalog) {
            self.table_events().lose_place(&name, "its rules changed during its snapshot");
        }
        // After a handover, consumers have the definitions already.
        if is_first_start && !matches!(self.context.settings.startup, Startup::Handover(_)) {
            self.opening().publish_definitions()?;
        }
        self.commit()
    }

    /// What other threads encode a batch's rows with, if the limits allow that.
    pub fn row_encoder(&self) -> Option<RowEncoder> {
        self.decoders.encoded.as_ref().map(|held| held.encoder.clone())
    }

    /// Takes the binlog's next events with the rows that are encoded already, or the error that has ended the dump.
    /// Returns the batch, for its memory.
    pub fn take_binlog(&mut self, batch: Result<(EventBatch, Option<EncodedRows>)>) -> Result<EventBatch> {
        let (batch, encoded) = self.or_mark(batch)?;
        if let (Some(held), Some(encoded)) = (&mut self.decoders.encoded, encoded) {
            held.hold(encoded);
        }
        let begun = self.log.begin_batch(&batch);
        self.or_mark(begun)?;
        // The server's heartbeat says nothing of a chunk that does not come.
        if !batch.frames.is_empty() || !self.router.reads.awaits_chunk() {
            self.context.observer.note_progress();
        }
        for frame in &batch.frames {
            batch.prefetch_after(frame);
            if std::mem::take(&mut self.schemas.has_new_parents) {
                self.log.forget_tables();
            }
            let pushed = self.log.push(&batch, frame, &mut *self.source);
            if let Some(transaction) = self.or_mark(pushed)? {
                self.take_transaction(transaction, &batch)?;
            }
        }
        self.log.end_batch(&batch);
        if let Some(held) = &mut self.decoders.encoded {
            held.release(self.log.open_since(), self.log.lag() == Some(0.0));
        }
        Ok(batch)
    }

    /// Does the work that is due, and hands all that there is to the writer. Call it after each input, after each of a
    /// job's reports, and a few times a second. With `has_input`, more events are waiting.
    pub fn advance(&mut self, has_input: bool) -> Result<()> {
        self.take_failures()?;
        self.router.emitter.heartbeat_if_due()?;
        self.watch_server()?;
        if self.log.has_passed_first_head() {
            self.catch_up()?;
        }
        let Router { tables, emitter, .. } = &mut self.router;
        self.topics_ahead.create(
            tables.awaiting_snapshot(),
            &self.schemas.catalog,
            emitter,
            &mut *self.source,
        )?;
        self.router.reads.poll_chunks()?;
        self.serve_chunks()?;
        if self.side_work().serve_whole()? {
            self.context.observer.failpoint("after-chunk")?;
        }
        self.side_work().start_reads()?;
        let has_news =
            self.schemas.has_news() || self.router.tables.has_news() || self.router.emitter.has_news();
        if has_news || self.head.resume.as_ref() != Some(&self.log.resume) {
            self.mark(self.urgency(has_input))?;
        }
        Ok(())
    }

    /// When [`Self::advance`] will have something to send, whatever the binlog and the jobs bring.
    pub fn next_work_at(&self) -> Option<Duration> {
        if self.router.repairs.has_leftovers() || self.router.ways_back.is_ready() {
            return Some(Duration::ZERO);
        }
        self.router.reads.next_rows_at()
    }

    /// Returns once all so far is durable.
    pub fn commit(&mut self) -> Result<()> {
        self.mark(Urgency::Barrier)?;
        self.router.emitter.batcher.output.await_writer()?;
        self.failures.forget_committed();
        Ok(())
    }

    /// The last call of an attempt that ends with no error.
    pub fn close(&mut self) -> Result<()> {
        self.commit()?;
        self.router.cascades.keep(&self.log.resume)
    }

    /// Whether every table has been sent, and the stream has reached the binlog's end as it stood then.
    pub fn has_caught_up(&mut self) -> Result<bool> {
        if self.router.has_tables_to_send() {
            return Ok(false);
        }
        let goal = match &self.goal {
            Some(goal) => goal,
            None => self.goal.insert(self.source.head()?),
        };
        Ok(self.log.resume.position >= *goal)
    }

    /// Takes every stored request that has no outcome yet, oldest first. A list that lacks one which an earlier attempt
    /// has taken must be known to be later than that attempt.
    pub fn take_requests(&mut self, pending: &[(Uuid, &Request)]) -> Result<()> {
        let Self { router, schemas, log, source, requests, head, .. } = self;
        let here = Here::at(&log.resume);
        requests.take(pending, head, &mut TableEvents { router, schemas, here, source: &mut **source })
    }

    /// Whether the checkpoint notes requests that an earlier attempt has taken.
    pub fn has_taken_requests(&self) -> bool {
        !self.head.requests.is_empty()
    }

    /// What has come of requests since the last call. All that they have done is durable.
    pub fn take_outcomes(&mut self) -> Result<Vec<Outcome>> {
        self.requests.outcomes.append(&mut self.router.repairs.requests.outcomes);
        if !self.requests.outcomes.is_empty() {
            self.commit()?;
        }
        Ok(std::mem::take(&mut self.requests.outcomes))
    }

    /// Whether `snapshot.rows_per_second` is all that keeps a read from going on.
    pub fn is_rate_limited(&self) -> bool {
        self.router.tables.unread().next().is_some() && self.router.reads.is_rate_limited()
    }

    pub fn position(&self) -> &Position {
        &self.log.resume.position
    }

    /// The age in seconds of the last transaction that was read, or 0 at the binlog's end.
    pub fn lag(&self) -> Option<f64> {
        self.log.lag()
    }

    /// An estimate for each table whose read has begun.
    pub fn estimates(&self) -> impl Iterator<Item = (&TableName, Estimate)> {
        let Router { tables, reads, .. } = &self.router;
        let begun = tables
            .unread()
            .filter_map(|name| Some((name, tables.read(name).filter(|read| read.rows > 0)?.rows)));
        begun.map(|(name, rows)| (name, reads.estimate(name, rows)))
    }

    /// Ends the attempt after an error. Returns the error for [`Retries::note_error`], and where the stream stood.
    pub fn fail(self, error: Error) -> (Error, Position) {
        let position = self.log.resume.position;
        // A repair that can't be sent must not stop the stream.
        let Some(id) = error.table().and_then(|name| self.router.repairs.requests.serving(name)) else {
            return (error, position);
        };
        error.log();
        self.requests.failed_repairs.insert(id, error.report(0).what);
        (Error::reopen("a repair has failed"), position)
    }

    fn urgency(&self, has_input: bool) -> Urgency {
        if self.router.tables.unread().next().is_some() {
            Urgency::Snapshot
        } else if has_input || self.log.has_backlog() || self.next_work_at().is_some() {
            Urgency::Backlog
        } else {
            Urgency::Idle
        }
    }

    fn mark(&mut self, urgency: Urgency) -> Result<()> {
        let mut delta = Delta::default();
        self.schemas.add_changes(&mut delta);
        self.router.tables.add_changes(&mut delta);
        self.head.resume = Some(self.log.resume.clone());
        self.head.partly_visible.clone_from(&self.schemas.partly_visible);
        self.router.emitter.mark(self.head.clone(), delta, urgency)
    }

    /// Before an error between two transactions, hands over all that came before it.
    fn or_mark<T>(&mut self, outcome: Result<T>) -> Result<T> {
        if outcome.is_err() {
            self.mark(Urgency::Idle)?;
        }
        outcome
    }

    /// Returns whether there were any.
    fn set_failed_tables_aside(&mut self) -> bool {
        let mut has_any = false;
        while let Some(error) = self.failures.next_table_error(&self.log.resume.position) {
            has_any |= self.router.set_aside(&error, &self.context, &self.schemas.catalog, &self.log.resume);
        }
        has_any
    }

    /// Acts on the errors that an earlier attempt has met by this point.
    fn take_failures(&mut self) -> Result<()> {
        let fatal = self.failures.fatal_error(&self.log.resume.position);
        if self.set_failed_tables_aside() || fatal.is_some() {
            self.commit()?;
        }
        fatal.map_or(Ok(()), Err)
    }

    /// Acts on what the server shows, and its binlog does not.
    fn watch_server(&mut self) -> Result<()> {
        let position = self.log.resume.position.clone();
        if let Some(inspection) = self.inspector.poll(&position, &self.context, &mut *self.router.workers)? {
            let checked = self.log.check_has_read(&inspection.purged);
            self.or_mark(checked)?;
            inspection.discover(&mut self.schemas, &self.router.tables, &position, &mut *self.source)?;
            self.follow_drift(&inspection)?;
        }
        if self.log.is_stuck(&mut *self.source)? {
            check_resume(&mut *self.source, &self.log.resume)?;
        }
        Ok(())
    }

    fn follow_drift(&mut self, inspection: &Inspection) -> Result<()> {
        let Router { tables, emitter, .. } = &self.router;
        let has_messages = |name: &TableName| tables.has_messages(name, emitter.layouts.contains_key(name));
        inspection.follow_drift(
            &mut self.schemas,
            tables,
            has_messages,
            &self.log.resume.position,
            &mut *self.source,
        )?;
        self.table_events().apply()
    }

    fn opening(&mut self) -> Opening<'_> {
        let Self { router, schemas, log, source, .. } = self;
        Opening { router, catalog: &schemas.catalog, resume: &log.resume, source: &mut **source }
    }

    fn table_events(&mut self) -> TableEvents<'_, 'a> {
        let Self { router, schemas, log, source, .. } = self;
        TableEvents { router, schemas, here: Here::at(&log.resume), source: &mut **source }
    }

    fn side_work(&mut self) -> SideWork<'_, 'a> {
        let Self { router, schemas, log, source, .. } = self;
        SideWork { router, schemas, resume: &log.resume, source: &mut **source }
    }

    fn catch_up(&mut self) -> Result<()> {
        for is_committed in [false, true] {
            let step = self.side_work().catch_up(is_committed)?;
            if step == Step::Done || is_committed {
                break;
            }
            self.commit()?;
        }
        Ok(())
    }

    fn serve_chunks(&mut self) -> Result<()> {
        while self.side_work().serve_chunk()? {
            self.context.observer.failpoint("after-chunk")?;
            self.mark(self.urgency(true))?;
        }
        Ok(())
    }

    fn take_transaction(&mut self, mut transaction: Transaction, batch: &EventBatch) -> Result<()> {
        // What such a transaction hurries reads the binlog up to here. After a failover the position can be short of that.
        if !transaction.statements.is_empty()
            || !transaction.body.dml.is_empty()
            || transaction.is_among(&self.context.settings.skip_transactions)
        {
            self.log.move_to(transaction.start.clone(), batch);
        }
        self.take_failures()?;
        // A chunk goes at its very place, which may be after the events that open a file.
        if self.router.reads.is_due(&transaction.start) {
            self.log.move_to(transaction.start.clone(), batch);
            self.serve_chunks()?;
        }
        // A commit should not have to wait for a large transaction, nor for the queries that DDL can take.
        let batcher = &self.router.emitter.batcher;
        let is_slow = !transaction.statements.is_empty()
            || transaction.body.events.size() * 8 > self.context.limits.batch_bytes as u64;
        if batcher.wants_mark() || is_slow && batcher.messages > 0 {
            self.mark(Urgency::Backlog)?;
        }
        let sent = self.router.emitter.batcher.total;
        let names_captured = transaction.names_captured(&self.context.filter);
        self.publish(&mut transaction).map_err(|error| match &transaction.gtid {
            _ if error.is_retryable() || error.code() == Code::Interrupted => error,
            Some(gtid) => error.at(format_args!("in the transaction {gtid}, at {}", transaction.start)),
            None => error.at(format_args!("in the transaction {}", transaction.start)),
        })?;
        let has_messages = self.router.emitter.batcher.total > sent;
        if has_messages {
            self.router.emitter.source_times.push(transaction.time);
        }
        let body = &transaction.body;
        self.log.pass(
            &transaction,
            has_messages || names_captured || body.events.size() > 0 || !body.dml.is_empty(),
            batch,
        );
        self.router.reads.pass_transaction();
        Ok(())
    }

    fn publish(&mut self, transaction: &mut Transaction) -> Result<()> {
        let context = self.context.clone();
        let is_skipped = transaction.commits() && transaction.is_among(&context.settings.skip_transactions);
        let mut skipped = BTreeSet::new();
        if is_skipped {
            skipped = self.statements(transaction).changed_tables()?;
            self.hurry(&|name| skipped.contains(name), false)?;
        }
        self.log.resolve(transaction, &mut *self.source)?;
        let is_published = |name: &TableName| context.captures(name) && self.router.is_followed(name);
        let Schemas { catalog, ahead, .. } = &mut self.schemas;
        self.log.completeness.check(transaction, catalog, &is_published, &mut *self.source, ahead)?;
        let done = self.statements(transaction).sent_before();
        for logged in transaction.statements.iter().skip(done.statements as usize) {
            if let Statement::Ddl(ddl) = &logged.statement {
                self.hurry(&|name| ddl.reaches(name), matches!(ddl, Ddl::Truncate(_)))?;
                self.log.completeness = Default::default();
                self.statements(transaction).follow_ddl(logged, ddl)?;
            }
            context.observer.failpoint("after-ddl")?;
        }
        for dml in &transaction.body.dml {
            if let Dml::DeleteAll(name) = dml
                && context.captures(name)
            {
                self.hurry(&|other| other == name, false)?;
                self.statements(transaction).follow_delete_all(name)?;
            }
        }
        self.statements(transaction).follow_unseen(skipped)?;
        let is_bracketed = context.settings.transaction_topic.is_some()
            && context.settings.format.brackets_empty_transactions()
            && transaction.xid.is_some()
            && transaction.commits();
        if transaction.body.events.size() == 0 && !is_bracketed {
            return Ok(());
        }
        let mut cursor = TransactionCursor::new(transaction, done, &mut self.row_path());
        transaction.body.events.replay(|offset, bytes| {
            if self.router.emitter.batcher.must_split() {
                self.split(&cursor)?;
            }
            cursor.take_event(offset, bytes, &mut self.row_path())
        })?;
        cursor.end(&mut self.row_path())
    }

    fn statements<'s>(&'s mut self, transaction: &'s Transaction) -> Statements<'s, 'a> {
        let Self { decoders, schemas, router, source, log, .. } = self;
        Statements { transaction, decoders, schemas, router, source: &mut **source, resume: &log.resume }
    }

    fn row_path(&mut self) -> RowPath<'_, 'a> {
        let Self { decoders, schemas, router, source, log, .. } = self;
        RowPath { decoders, schemas, router, source: &mut **source, resume: &log.resume }
    }

    /// Commits in the middle of a transaction, if the checkpoint can say that.
    fn split(&mut self, cursor: &TransactionCursor<'_>) -> Result<()> {
        if cursor.is_last_final() {
            self.router.emitter.release_unsent()?;
        }
        let partial = cursor.partial(self.router.emitter.unsent_table());
        // After a failover, the transaction that was cut can come later than this one.
        if self.log.resume.partial.as_ref().is_some_and(|cut| cut.transaction != partial.transaction) {
            return Ok(());
        }
        self.log.resume.partial = Some(partial);
        self.commit()?;
        self.context.observer.failpoint("inside-transaction")?;
        self.source.check_stop()
    }

    /// Sends what waits in queues for the tables that a statement is about to change.
    fn hurry(&mut self, is_named: &dyn Fn(&TableName) -> bool, is_truncate: bool) -> Result<()> {
        while self.side_work().hurry_whole(is_named)? {
            if self.router.emitter.batcher.must_split() {
                self.mark(Urgency::Barrier)?;
            }
        }
        let is_truncate = is_truncate && !self.context.settings.format.truncates;
        while self.router.has_waiting_changes(is_named, is_truncate, &self.schemas.catalog) {
            self.catch_up()?;
            self.mark(Urgency::Backlog)?;
            self.source.check_stop()?;
            if !self.router.repairs.has_leftovers() && !self.router.ways_back.is_ready() {
                self.router.workers.wait()?;
            }
        }
        Ok(())
    }
}
