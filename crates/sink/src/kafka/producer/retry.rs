//! Which failures pass, and how long the producer tries again.

use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Kind};
use rdkafka::types::RDKafkaRespErr;
use tailrace_model::{Error, Result};

use crate::kafka::client::{KafkaContext, PATIENCE};
use crate::socket::STOP_GRACE;

/// The wait before the next try is a quarter of the time so far, between these bounds.
const BACKOFF: [Duration; 2] = [Duration::from_millis(1), Duration::from_millis(250)];
/// A new leader or coordinator is found within this, which is not worth a warning.
const QUIET: Duration = Duration::from_secs(3);

pub(super) enum Failure {
    /// Another try may succeed.
    Passing(String),
    Lasting(Error),
}

pub(super) type Attempt<T> = Result<T, Failure>;

impl Failure {
    /// Turns a broker's error code into a failure. `what` is what was tried.
    pub fn check(code: i16, kafka: &KafkaContext, what: impl FnOnce() -> String) -> Attempt<()> {
        let Some(error) = ResponseError::try_from_code(code) else { return Ok(()) };
        if error.is_retriable() || error == ResponseError::ConcurrentTransactions {
            return Err(Self::Passing(format!("Kafka answers {error} when asked to {}", what())));
        }
        let kind = RDKafkaRespErr::try_from(i32::from(code)).map_or(Kind::Unknown, Kind::from);
        Err(Self::Lasting(kafka.failed(&what(), &KafkaError::MessageProduction(kind))))
    }
}

/// The tries of one thing.
pub(super) struct Retry<'a> {
    what: &'a str,
    since: Instant,
    has_warned: bool,
}

impl<'a> Retry<'a> {
    pub fn new(what: &'a str) -> Self {
        Self { what, since: Instant::now(), has_warned: false }
    }

    /// Returns when it is time for the next try, or fails if there is to be none.
    pub fn after(&mut self, reason: &str, kafka: &KafkaContext) -> Result<()> {
        kafka.stop.check(STOP_GRACE)?;
        let what = self.what;
        let time = self.since.elapsed();
        if time > PATIENCE {
            return Err(kafka.unreachable(format_args!("cannot {what}: {reason}")));
        }
        if time > QUIET && !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!("Kafka: still trying to {what}: {reason}");
        }
        std::thread::sleep((time / 4).clamp(BACKOFF[0], BACKOFF[1]));
        Ok(())
    }
}
