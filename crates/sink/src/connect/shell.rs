//! The pipes to the Java shell, whose other ends are in `connect/`. Numbers are big-endian, and a text or a run of bytes
//! begins with its length in four.
//!
//! The shell writes a [`Task`], and then one byte for each [`Answer`]. The end of its input is a request
//! to stop. It reads frames, each of which is a [`Frame`] and a run of bytes.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Mutex, PoisonError};

use tailrace_model::{Code, Error, Result, Stop};

#[derive(Clone, Copy)]
pub(super) enum Frame {
    /// The topics, the schemas and the records so far are void.
    Begin = 0,
    /// The next topic's name.
    Topic = 1,
    /// The next schema.
    Schema = 2,
    Records = 3,
    /// The records since the last commit are one batch, whose offset has this text.
    Commit = 4,
    /// An error's text.
    Failure = 5,
    /// When the engine was last known to own the connector, in milliseconds since 1970.
    Lease = 6,
    /// The shell answers if the offset is still that of the [`Task`], and else ends the engine.
    CheckOffset = 7,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Answer {
    /// The oldest batch that was on its way is durable.
    Committed,
    /// The shell holds a batch back until it gets a newer [`Frame::Lease`].
    LeaseIsOld,
    OffsetHolds,
}

pub(super) fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend((bytes.len() as u32).to_be_bytes());
    out.extend_from_slice(bytes);
}

/// What the shell asks for.
pub struct Task {
    pub config: BTreeMap<String, String>,
    /// That of Debezium's connector, if one has run under this name.
    pub debezium_offset: BTreeMap<String, String>,
    /// The text of the last commit whose offset Connect has stored.
    pub committed: Option<String>,
    /// Connect answers each batch in a transaction, with its offset.
    pub is_exact: bool,
}

impl Task {
    /// Three maps, each with its size first.
    pub fn read(input: &mut impl Read) -> io::Result<Self> {
        fn number(input: &mut impl Read) -> io::Result<u32> {
            let mut bytes = [0; 4];
            input.read_exact(&mut bytes).map(|()| u32::from_be_bytes(bytes))
        }
        fn text(input: &mut impl Read) -> io::Result<String> {
            let length = number(input)?;
            io::read_to_string(input.take(length.into()))
        }
        let mut map = || -> io::Result<BTreeMap<_, _>> {
            (0..number(input)?).map(|_| Ok((text(input)?, text(input)?))).collect()
        };
        let (config, debezium_offset, mut own) = (map()?, map()?, map()?);
        Ok(Self {
            config,
            debezium_offset,
            committed: own.remove("commit"),
            is_exact: own.contains_key("exact"),
        })
    }
}

#[derive(Debug)]
pub struct Shell {
    answers: Mutex<Receiver<Answer>>,
}

fn gone() -> Error {
    Error::new(Code::Interrupted, "Kafka Connect has stopped the task")
        .fix("start it again; it goes on from its last checkpoint")
}

impl Shell {
    /// Follows standard input, after its [`Task`], and requests `stop` at its end.
    pub fn listen(stop: &Stop) -> Self {
        let ((sender, answers), own) = (channel(), stop.clone());
        std::thread::spawn(move || {
            let answer = |byte| match byte {
                0 => Answer::Committed,
                1 => Answer::LeaseIsOld,
                _ => Answer::OffsetHolds,
            };
            _ = io::stdin()
                .lock()
                .bytes()
                .map_while(Result::ok)
                .try_for_each(|byte| sender.send(answer(byte)));
            own.request();
        });
        Self { answers: Mutex::new(answers) }
    }

    pub(super) fn send(frame: Frame, bytes: &[u8]) -> Result<()> {
        let [a, b, c, d] = (bytes.len() as u32).to_be_bytes();
        let mut out = io::stdout().lock();
        let written = out.write_all(&[frame as u8, a, b, c, d]).and_then(|()| out.write_all(bytes));
        written.and_then(|()| out.flush()).map_err(|_| gone())
    }

    /// Shows an error in the task's status, or among the findings of a validation.
    pub fn report(error: &Error) -> Result<()> {
        Self::send(Frame::Failure, error.report(0).to_string().as_bytes())
    }

    /// The next answer. With `waits` there is one, however long the connector is paused.
    pub(super) fn answer(&self, waits: bool) -> Result<Option<Answer>> {
        let answers = self.answers.lock().unwrap_or_else(PoisonError::into_inner);
        if waits { answers.recv().map(Some).map_err(|_| gone()) } else { Ok(answers.try_recv().ok()) }
    }
}
