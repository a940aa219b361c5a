//! MySQL's packets over a blocking socket, read in large blocks and lent out without a copy.

use std::io::{self, ErrorKind, Read, Write};
use std::ops::Range;
use std::time::Duration;

use openssl::ssl::SslStream;
use tailrace_binlog::EventBatch;
use tailrace_model::{Error, Result, Stop};

use crate::stream::Stream;
use crate::{Host, failure};

/// A packet of this size is continued by the next.
pub(crate) const MAX_PACKET: usize = 0xff_ffff;
/// A dump hands the buffer on as a batch.
const BUFFER: usize = EventBatch::USUAL_BYTES;

/// How long one read may block.
const TICK: Duration = Duration::from_millis(250);
/// How long a server may take to answer.
pub(crate) const PATIENCE: Duration = Duration::from_secs(10);
pub(crate) const STOP_GRACE: Duration = Duration::from_secs(2);

/// A server that has just sent this much is sending a backlog, in small writes.
const BULK: Range<usize> = 8 << 10..BUFFER / 2;
/// Lets those gather, which costs less than waking for each.
const GATHER: Duration = Duration::from_micros(500);

pub(crate) trait Socket: Read + Write + Send {
    /// Whether more has arrived than the last read gave.
    fn has_more(&self) -> bool {
        false
    }
}

impl Socket for Stream {}

/// What TLS reads from: it asks for one record at a time, and this takes all that have arrived.
#[derive(Debug)]
pub(crate) struct Records {
    socket: Stream,
    buffer: Vec<u8>,
    unread: Range<usize>,
}

impl Records {
    /// The buffer doubles while reads fill it. Each read of a backlog has the kernel tell the server that there is room
    /// again, so few large reads cost less than many small ones.
    const BYTES: [usize; 2] = [32 << 10, 1 << 20];

    pub fn new(socket: Stream) -> Self {
        Self { socket, buffer: vec![0; Self::BYTES[0]], unread: 0..0 }
    }
}

impl Read for Records {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.unread.is_empty() {
            if self.unread.end == self.buffer.len() {
                self.buffer.resize((2 * self.unread.end).min(Self::BYTES[1]), 0);
            }
            self.unread = 0..self.socket.read(&mut self.buffer)?;
        }
        let count = (&self.buffer[self.unread.clone()]).read(out)?;
        self.unread.start += count;
        Ok(count)
    }
}

impl Write for Records {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.socket.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Socket for SslStream<Records> {
    fn has_more(&self) -> bool {
        !self.get_ref().unread.is_empty()
    }
}

pub(crate) struct Wire {
    pub host: Host,
    /// The server's number for the connection.
    pub id: u32,
    /// What lies under `socket`. Another thread can close it through a copy.
    pub stream: Stream,
    pub socket: Box<dyn Socket>,
    pub stop: Stop,
    /// After a silence of this length the connection counts as lost, unless the server is at work.
    pub patience: Duration,
    /// It is told how many times in a row it has been asked.
    pub is_at_work: Box<dyn FnMut(u32) -> bool + Send>,
    sequence: u8,
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    /// How much the last read gave.
    last: usize,
}

impl Wire {
    pub fn new(host: &Host, stream: Stream, stop: &Stop) -> io::Result<Self> {
        stream.set_timeouts(TICK, PATIENCE)?;
        Ok(Self {
            host: host.clone(),
            id: 0,
            socket: Box::new(stream.try_clone()?),
            stream,
            stop: stop.clone(),
            patience: PATIENCE,
            is_at_work: Box::new(|_| false),
            sequence: 0,
            buffer: vec![0; BUFFER],
            start: 0,
            end: 0,
            last: 0,
        })
    }

    pub fn lost(&self, error: io::Error) -> Error {
        if is_timeout(&error) {
            self.silent()
        } else if error.to_string().contains(" alert ") {
            // In TLS 1.3, a server refuses a client's certificate only after the handshake.
            failure::tls(&self.host, error)
        } else {
            failure::lost(&self.host, error)
        }
    }

    pub fn silent(&self) -> Error {
        failure::lost(&self.host, "the server has gone silent")
    }

    pub fn write(&mut self, payload: &[u8]) -> Result<()> {
        self.last = 0;
        // The last packet is a short one, even if it is empty.
        for start in (0..=payload.len()).step_by(MAX_PACKET) {
            let part = &payload[start..payload.len().min(start + MAX_PACKET)];
            let mut packet = (part.len() as u32).to_le_bytes().to_vec();
            packet[3] = self.sequence;
            packet.extend_from_slice(part);
            self.sequence = self.sequence.wrapping_add(1);
            self.socket.write_all(&packet).map_err(|error| self.lost(error))?;
        }
        Ok(())
    }

    pub fn command(&mut self, code: u8, body: &[u8]) -> Result<()> {
        self.sequence = 0;
        self.write(&[&[code], body].concat())
    }

    /// The size of the next packet with its header, as far as it is known.
    fn needed(&self) -> usize {
        match self.buffer[self.start..self.end] {
            [a, b, c, _, ..] => 4 + u32::from_le_bytes([a, b, c, 0]) as usize,
            _ => 4,
        }
    }

    /// Whether [`Self::packet`] would return without waiting.
    pub fn has_packet(&self) -> bool {
        self.end - self.start >= self.needed()
    }

    /// The next packet, whatever it says.
    #[inline]
    pub fn packet(&mut self) -> Result<&[u8]> {
        self.packet_range().map(|range| &self.buffer[range])
    }

    /// Where [`Self::buffer`] has the next packet. Earlier ones stay where they are if it [has come](Self::has_packet).
    #[inline]
    pub fn packet_range(&mut self) -> Result<Range<usize>> {
        while !self.has_packet() {
            self.read_more()?;
            if self.needed() > BUFFER {
                self.stop.check(STOP_GRACE)?;
            }
        }
        let from = self.start + 4;
        let to = self.start + self.needed();
        self.sequence = self.buffer[from - 1].wrapping_add(1);
        self.start = to;
        Ok(from..to)
    }

    #[inline]
    pub fn buffer(&self) -> &[u8] {
        &self.buffer
    }

    /// Returns the buffer with the packets that were taken, and goes on in another.
    pub fn swap_buffer(&mut self, mut other: Vec<u8>) -> Vec<u8> {
        let unread = &self.buffer[self.start..self.end];
        other.resize(BUFFER.max(unread.len()), 0);
        other[..unread.len()].copy_from_slice(unread);
        (self.start, self.end) = (0, unread.len());
        std::mem::replace(&mut self.buffer, other)
    }

    fn read_more(&mut self) -> Result<()> {
        let size = self.needed().max(BUFFER);
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        if self.buffer.len() != size {
            self.buffer.resize(size, 0);
            self.buffer.shrink_to_fit();
        }
        if BULK.contains(&self.last) && !self.socket.has_more() {
            std::thread::sleep(GATHER);
        }
        let before = self.end;
        self.end += self.await_bytes()?;
        // An error here comes again with the next call, after what the server said before it.
        while self.socket.has_more() && self.end < size {
            let Ok(count @ 1..) = self.socket.read(&mut self.buffer[self.end..]) else { break };
            self.end += count;
        }
        self.last = self.end - before;
        Ok(())
    }

    /// Reads into the buffer, and returns how much has come.
    fn await_bytes(&mut self) -> Result<usize> {
        let mut silence = Duration::ZERO;
        let mut lookups = 0;
        loop {
            match self.socket.read(&mut self.buffer[self.end..]) {
                Ok(0) => return Err(failure::lost(&self.host, "the server closed the connection")),
                Ok(count) => return Ok(count),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                // One more read after a look-up lets an answer that is on its way arrive.
                Err(error) if is_timeout(&error) && silence < self.patience => {
                    self.stop.check(STOP_GRACE)?;
                    silence += TICK;
                    if silence >= self.patience {
                        lookups += 1;
                        if (self.is_at_work)(lookups) {
                            silence = Duration::ZERO;
                        }
                    }
                }
                Err(error) => return Err(self.lost(error)),
            }
        }
    }

    /// The next packet, unless it reports an error.
    pub fn reply(&mut self) -> Result<Vec<u8>> {
        let packet = self.packet()?.to_vec();
        refusal(&self.host, &packet).map_or(Ok(packet), Err)
    }
}

pub(crate) fn is_timeout(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut)
}

pub(crate) fn refusal(host: &Host, packet: &[u8]) -> Option<Error> {
    let [0xff, low, high, rest @ ..] = packet else { return None };
    let message = if rest.first() == Some(&b'#') { rest.get(6..).unwrap_or_default() } else { rest };
    Some(failure::refused(host, u16::from_le_bytes([*low, *high]), &String::from_utf8_lossy(message)))
}
