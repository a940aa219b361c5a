//! One seed's run: attempt after attempt, until the topics must equal the tables.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::hash::Hasher;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use tailrace_core::start::{self, Gaps, Topics};
use tailrace_core::{Pipeline, Retries, Sabotage, Source, Writer};
use tailrace_model::{Code, Result};

use crate::operator::Operator;
use crate::ports::{JobQueues, Jobs, Producer, Queue, Shared, WriterSide};
use crate::setup::Setup;
use crate::world::World;

/// The faults of one run.
const FAULTS: u64 = 25;
/// Once they stop, all that is owed must be sent within this many steps.
const PATIENCE: u64 = 30_000;

#[derive(Debug, PartialEq)]
pub struct Summary {
    pub faults: u64,
    pub commits: u64,
    /// A hash of every message and record that was committed.
    pub trace: u64,
    /// The events whose rows the core has taken ready-made.
    pub encoded_ahead: u64,
}

#[derive(Debug)]
pub struct Failure {
    seed: u64,
    sabotage: Option<Sabotage>,
    pub what: String,
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "seed {}: {}\n  replay: cargo run -p tailrace-sim -- --seed {0}", self.seed, self.what)?;
        let name = Sabotage::ALL.into_iter().find(|(sabotage, _)| Some(*sabotage) == self.sabotage);
        name.map_or(Ok(()), |(_, name)| write!(f, " --sabotage {name}"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    Faults,
    /// The faults have stopped, and the applications go on writing.
    Busy,
    /// They have stopped too.
    Quiet,
}

struct Run {
    world: Shared<World>,
    setup: Setup,
    operator: Operator,
    stage: Stage,
    steps: u64,
}

/// With an even seed, rows are encoded ahead of the core.
pub fn run(seed: u64, sabotage: Option<Sabotage>) -> Result<Summary, Failure> {
    run_with(seed, sabotage, seed.is_multiple_of(2))
}

pub fn run_with(seed: u64, sabotage: Option<Sabotage>, encodes_ahead: bool) -> Result<Summary, Failure> {
    let outcome = std::panic::catch_unwind(|| Run::new(seed, sabotage, encodes_ahead).finish());
    outcome.unwrap_or_else(|_| Err("a panic".to_owned())).map_err(|what| Failure { seed, sabotage, what })
}

impl Run {
    fn new(seed: u64, sabotage: Option<Sabotage>, encodes_ahead: bool) -> Self {
        let mut world = World::new(seed);
        // Only GTIDs can show that two servers have one history.
        while world.mysql.history.is_empty() {
            world.workload.step(&mut world.mysql, 1, &mut world.rng);
        }
        world.mysql.settle();
        let world = Rc::new(RefCell::new(world));
        let setup = Setup::draw(&world, sabotage, encodes_ahead);
        Self { operator: Operator::new(&world, &setup), setup, world, stage: Stage::Faults, steps: 0 }
    }

    fn finish(mut self) -> Result<Summary, String> {
        let mut retries = Retries::default();
        loop {
            let outcome = self.attempt(&mut retries);
            self.count_step();
            let world = self.world.clone();
            if let Some(violation) = world.borrow_mut().violation.take() {
                return Err(violation);
            }
            match outcome {
                Ok(true) => break,
                Ok(false) => {}
                Err(error) if error.code() == Code::Interrupted => {
                    retries = Retries::default();
                    self.operator.while_down(&mut self.setup);
                }
                Err(error) if error.is_retryable() => tracing::debug!("retrying after: {}", error.summary()),
                Err(error) if error.code() == Code::BinlogPurged && self.setup.sink.is_exact => {
                    retries = Retries::default();
                    self.operator
                        .pass_gap(&self.setup)
                        .map_err(|error| format!("no way past a gap: {}", error.summary()))?;
                }
                Err(error) => return Err(format!("the pipeline has stopped: {}", error.summary())),
            }
        }
        let world = self.world.borrow();
        for table in world.mysql.latest().catalog.captured(&self.setup.settings.filter) {
            world.consumer.compare(table, world.mysql.latest(), |_| true)?;
        }
        Ok(Summary {
            faults: world.faults,
            commits: world.commits,
            trace: world.trace.finish(),
            encoded_ahead: world.signals.encoded_ahead.load(Relaxed),
        })
    }

    fn has_had_enough(&self) -> bool {
        self.world.borrow().faults >= FAULTS || self.steps > PATIENCE / 2
    }

    fn count_step(&mut self) {
        self.steps += 1;
        if self.steps > PATIENCE {
            self.world.borrow_mut().require(Err(format!("it makes no end, in the stage {:?}", self.stage)));
        }
    }

    /// Returns true once the run is over, and false if the next attempt is to begin at once.
    fn attempt(&mut self, retries: &mut Retries) -> Result<bool> {
        if self.stage == Stage::Faults && self.has_had_enough() {
            self.stage = Stage::Busy;
            self.steps = 0;
            self.operator.stop_faults(&mut self.setup);
        }
        self.operator.between_attempts();
        let recovered = self.setup.recover()?;
        let mut checkpoint = recovered.checkpoint.unwrap_or_default();
        let (mut source, footing) = self.setup.choose_host(&checkpoint, Gaps::None)?;
        retries.begin_attempt(&source.context.server.id, false);
        let writer = Writer::new(&source.context, &checkpoint.head, recovered.unsent);
        let mut producer = Producer::new(&self.world);
        let reader = &|| Ok(Some(self.world.borrow().kafka.reader()));
        let resume = start::prepare(
            &mut source,
            footing,
            Some(Topics { sink: &mut producer, reader }),
            None,
            &mut checkpoint,
        )?;
        let capacity = self.world.borrow_mut().rng.usize(..6);
        let side = Rc::new(RefCell::new(WriterSide {
            writer,
            producer,
            queue: VecDeque::new(),
            capacity,
            error: None,
        }));
        source.writer = Rc::downgrade(&side);
        let mut own = source.sibling();
        let mut binlog = own.dump(resume.dump_from())?;
        let began_at = resume.position.clone();
        let jobs = Rc::new(JobQueues::new(own));
        let workers = Box::new(Jobs(jobs.clone()));
        let mut pipeline = Pipeline::new(
            Box::new(source),
            Box::new(Queue(side.clone())),
            workers,
            checkpoint,
            resume,
            retries,
        )?;
        let encoder = pipeline.row_encoder();
        let with_rows = |batch| {
            let rows = encoder
                .as_ref()
                .filter(|encoder| encoder.wants(&batch))
                .map(|encoder| encoder.encode(&batch));
            (batch, rows)
        };
        let mut serve = || {
            pipeline.begin(Vec::new())?;
            self.operator.requests.serve(&mut pipeline)?;
            loop {
                let (turn, has_input) = {
                    let world = &mut *self.world.borrow_mut();
                    world.tick()?;
                    (world.rng.u8(..10), world.rng.bool())
                };
                match turn {
                    0..3 => drop(pipeline.take_binlog(binlog(None).map(with_rows))?),
                    3..5 => jobs.run_job(),
                    5..8 => jobs.deliver_report(),
                    _ => side.borrow_mut().step()?,
                }
                pipeline.advance(has_input)?;
                self.count_step();
                if let Some(is_over) = self.operate(&mut pipeline)? {
                    return pipeline.close().map(|()| is_over);
                }
            }
        };
        let outcome = serve().map_err(|error| pipeline.fail(error));
        if let Err((error, _)) = &outcome
            && error.code() == Code::Interrupted
        {
            return Err(error.clone());
        }
        let side = &mut *side.borrow_mut();
        side.close()?;
        outcome.or_else(|(error, at)| {
            let is_delivered = side.writer.delivered_to().map_or(&began_at, |resume| &resume.position) >= &at;
            retries.note_error(error, at, is_delivered, self.setup.settings.on_table_error).map(|()| false)
        })
    }

    /// Gives the operator a turn. Returns `Some` to end the attempt, with true if the run is over.
    fn operate(&mut self, pipeline: &mut Pipeline<'_>) -> Result<Option<bool>> {
        self.operator.requests.serve(pipeline)?;
        match self.stage {
            Stage::Faults if self.has_had_enough() => return Ok(Some(false)),
            Stage::Faults if self.world.borrow_mut().strikes("a clean stop", 2) => return Ok(Some(false)),
            Stage::Faults => {
                self.operator.meddle(&self.setup);
                self.operator.requests.serve(pipeline)?;
            }
            Stage::Busy if pipeline.has_caught_up()? => {
                self.stage = Stage::Quiet;
                self.steps = 0;
                self.operator.stop_writers(&self.setup);
                return Ok(Some(false));
            }
            Stage::Quiet if pipeline.has_caught_up()? => return Ok(Some(true)),
            Stage::Busy | Stage::Quiet => {}
        }
        Ok(None)
    }
}
