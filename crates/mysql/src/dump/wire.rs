//! MySQL's packets over a blocking socket, read in large blocks and lent out without a copy.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use openssl::ssl::SslStream;
use tailrace_model::{Error, Result};

use crate::{Host, failure};

/// A packet of this size is continued by the next.
pub(super) const MAX_PACKET: usize = 0xff_ffff;
const BUFFER: usize = 256 << 10;

/// A server that has just sent this much is sending a backlog, in small writes.
const BULK: std::ops::Range<usize> = 8 << 10..BUFFER / 2;
/// Lets those gather, which costs less than waking for each.
const GATHER: Duration = Duration::from_micros(500);

pub(super) trait Socket: Read + Write + Send {
    /// Whether more has arrived than the last read gave.
    fn has_more(&self) -> bool {
        false
    }
}

impl Socket for TcpStream {}

/// What TLS reads from: it asks for one record at a time, and this takes all that have arrived.
#[derive(Debug)]
pub(super) struct Records(BufReader<TcpStream>);

impl Records {
    pub fn new(socket: TcpStream) -> Self {
        Self(BufReader::with_capacity(BUFFER, socket))
    }
}

impl Read for Records {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.0.read(out)
    }
}

impl Write for Records {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.get_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Socket for SslStream<Records> {
    fn has_more(&self) -> bool {
        !self.get_ref().0.buffer().is_empty()
    }
}

pub(super) struct Wire {
    pub host: Host,
    pub socket: Box<dyn Socket>,
    pub sequence: u8,
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    /// How much the last read gave.
    last: usize,
}

impl Wire {
    pub fn new(host: &Host, socket: Box<dyn Socket>) -> Self {
        Self { host: host.clone(), socket, sequence: 0, buffer: vec![0; BUFFER], start: 0, end: 0, last: 0 }
    }

    pub fn lost(&self, error: io::Error) -> Error {
        match error.kind() {
            ErrorKind::WouldBlock | ErrorKind::TimedOut => {
                failure::lost(&self.host, "the server has gone silent")
            }
            _ => failure::lost(&self.host, error),
        }
    }

    pub fn write(&mut self, payload: &[u8]) -> Result<()> {
        let mut packet = (payload.len() as u32).to_le_bytes().to_vec();
        packet[3] = self.sequence;
        packet.extend_from_slice(payload);
        self.sequence = self.sequence.wrapping_add(1);
        self.socket.write_all(&packet).map_err(|error| self.lost(error))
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

    /// The bytes that have arrived and not been taken.
    pub fn unread(&self) -> usize {
        self.end - self.start
    }

    /// The next packet, whatever it says.
    pub fn packet(&mut self) -> Result<&[u8]> {
        while !self.has_packet() {
            self.read_more()?;
        }
        let from = self.start + 4;
        let to = self.start + self.needed();
        self.sequence = self.buffer[from - 1].wrapping_add(1);
        self.start = to;
        Ok(&self.buffer[from..to])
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
        match self.socket.read(&mut self.buffer[self.end..]) {
            Ok(0) => return Err(failure::lost(&self.host, "the server closed the connection")),
            Ok(count) => self.end += count,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(self.lost(error)),
        }
        // An error here comes again with the next call, after what the server said before it.
        while self.socket.has_more()
            && self.end < size
            && let Ok(count @ 1..) = self.socket.read(&mut self.buffer[self.end..])
        {
            self.end += count;
        }
        self.last = self.end - before;
        Ok(())
    }

    /// The next packet, unless it reports an error.
    pub fn reply(&mut self) -> Result<Vec<u8>> {
        let packet = self.packet()?.to_vec();
        refusal(&self.host, &packet).map_or(Ok(packet), Err)
    }

    /// Runs a statement, and returns the one short value that it selects, if it does.
    pub fn query(&mut self, sql: &str) -> Result<String> {
        self.command(3, sql.as_bytes())?;
        if self.reply()?.first() == Some(&0) {
            return Ok(String::new());
        }
        // The column's definition and the row each end in an EOF packet.
        let mut value = Vec::new();
        let mut ends = 0;
        while ends < 2 {
            match self.reply()? {
                packet if packet.first() == Some(&0xfe) && packet.len() < 9 => ends += 1,
                packet => value = packet,
            }
        }
        Ok(String::from_utf8_lossy(value.get(1..).unwrap_or_default()).into_owned())
    }
}

pub(super) fn refusal(host: &Host, packet: &[u8]) -> Option<Error> {
    let [0xff, low, high, rest @ ..] = packet else { return None };
    let message = if rest.first() == Some(&b'#') { rest.get(6..).unwrap_or_default() } else { rest };
    Some(failure::refused(host, u16::from_le_bytes([*low, *high]), &String::from_utf8_lossy(message)))
}
