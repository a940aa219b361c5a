//! The binlog as batches of whole events, each with its checksum verified and its 64-bit position.

use std::fs::File;
use std::io::{Seek, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tailrace_binlog::event::{self, HEADER_SIZE, Header, code};
use tailrace_binlog::{DumpFrom, EventBatch, Frame, Malformed};
use tailrace_model::{Error, Position, Result, Stop};

use crate::login::log_in;
use crate::wire::{self, MAX_PACKET, Wire};
use crate::{Connection, Server, failure};

/// The server sends a heartbeat every second.
const SILENCE: Duration = Duration::from_secs(15);

/// How much of a spooled event stays in memory: enough for its header fields.
const SPOOLED_PREFIX: usize = 4096;

pub struct Dump {
    wire: Wire,
    folder: PathBuf,
    reading: Reading,
    /// The memory for the next batch.
    spare: (Vec<u8>, Vec<Frame>),
}

/// What the events so far say about those to come.
struct Reading {
    position: Position,
    file_created: u32,
    checksums: bool,
    /// The protocol can't start past 4 GiB, so such a dump starts earlier and skips to here.
    skip_through: Option<Position>,
    next_file: Option<Position>,
}

impl Dump {
    /// `folder` takes temporary files.
    pub fn open(server: &Server, from: DumpFrom<'_>, folder: &Path) -> Result<Self> {
        Self::open_as(server, from, folder, Self::new_id())
    }

    /// A replica's id that no real one is likely to have.
    pub fn new_id() -> u32 {
        fastrand::u32(1 << 30..1 << 31)
    }

    /// The server ends any other dump that has the same `id`, such as one behind a link that has gone silent.
    pub fn open_as(server: &Server, from: DumpFrom<'_>, folder: &Path, id: u32) -> Result<Self> {
        let mut connection = Connection::over(log_in(&server.endpoint, &server.host, &Stop::default())?);
        server.check_identity(&connection.first(&server.identity_query)?.text(0))?;
        // The write timeout is the longest there is: a Kafka outage stalls this reader.
        connection.query(
            "SET @master_binlog_checksum = @@GLOBAL.binlog_checksum, @master_heartbeat_period = 1000000000, \
             @source_binlog_checksum = @@GLOBAL.binlog_checksum, @source_heartbeat_period = 1000000000, \
             @mariadb_slave_capability = 4, net_write_timeout = 31536000",
        )?;
        let checksums = connection.first("SELECT @master_binlog_checksum")?.text(0) != "NONE";
        let replica_id = id.to_le_bytes();
        let by_position = |file: &str, offset: u64| {
            let offset = u32::try_from(offset).unwrap_or(Position::FIRST_OFFSET as u32);
            // MariaDB's flag asks for annotations, so that no offsets are left out.
            let flags = [if server.dialect.mariadb { 2 } else { 0 }, 0];
            [&offset.to_le_bytes()[..], &flags, &replica_id, file.as_bytes()].concat()
        };
        let mut skip_through = None;
        let (command, request) = match from {
            DumpFrom::Position(position) => {
                skip_through = (position.offset > u32::MAX.into()).then(|| position.clone());
                (0x12, by_position(&position.file, position.offset))
            }
            DumpFrom::After(gtids) if server.dialect.mariadb => {
                connection.query(&format!("SET @slave_connect_state = '{gtids}'"))?;
                (0x12, by_position("", Position::FIRST_OFFSET))
            }
            DumpFrom::After(gtids) => {
                let set = event::encode_gtid_set(gtids);
                let offset = Position::FIRST_OFFSET.to_le_bytes();
                let length = (set.len() as u32).to_le_bytes();
                (0x1e, [&[4, 0][..], &replica_id, &[0; 4], &offset, &length, &set].concat())
            }
        };
        let mut wire = connection.into_wire()?;
        wire.patience = SILENCE;
        wire.command(command, &request)?;
        let position = Position::start_of("");
        let reading = Reading { position, file_created: 0, checksums, skip_through, next_file: None };
        Ok(Self { wire, folder: folder.to_owned(), reading, spare: Default::default() })
    }

    /// Returns a function that makes a blocked [`Self::next_batch`] fail at once.
    pub fn closer(&self) -> Result<impl FnOnce() + Send + use<>> {
        let socket = self.wire.stream.try_clone().map_err(|error| self.wire.lost(error))?;
        Ok(move || socket.close())
    }

    /// Takes a batch back, whose memory the next one uses.
    pub fn reuse(&mut self, mut batch: EventBatch) {
        batch.empty();
        self.spare = (batch.bytes, batch.frames);
    }

    /// Waits for one event, and returns it with all that have arrived behind it.
    pub fn next_batch(&mut self) -> Result<EventBatch> {
        let (spare, mut frames) = std::mem::take(&mut self.spare);
        let bytes = loop {
            if let Some(next) = self.reading.next_file.take() {
                if next.file != self.reading.position.file {
                    self.reading.file_created = 0;
                }
                self.reading.position = next;
            }
            if let Some(own) = self.read_event(&mut frames).map_err(|error| self.placed(error))? {
                break own;
            }
            // Until there is a frame, a batch goes on through a change of file and through what is skipped.
            let has_rotated = self.reading.next_file.is_some();
            let goes_on = frames.is_empty() && (has_rotated || self.reading.skip_through.is_some());
            if !goes_on && (has_rotated || !self.wire.has_packet()) {
                break self.wire.swap_buffer(spare);
            }
        };
        let Reading { position, file_created, .. } = &self.reading;
        Ok(EventBatch { end: position.clone(), file_created: *file_created, frames, bytes })
    }

    fn placed(&self, error: Error) -> Error {
        let position = &self.reading.position;
        if error.is_retryable() || position.file.is_empty() { error } else { error.at(position) }
    }

    /// Adds the next event's frame, unless it only moves the position. The event stays in the wire's buffer, or if it has
    /// several packets, is returned. A packet that is continued fills that buffer, so such an event is a batch's first.
    fn read_event(&mut self, frames: &mut Vec<Frame>) -> Result<Option<Vec<u8>>> {
        let packet = self.wire.packet_range()?;
        let event = match &self.wire.buffer()[packet.clone()] {
            [0, event @ ..] => event,
            other => {
                let host = &self.wire.host;
                return Err(
                    wire::refusal(host, other).unwrap_or_else(|| failure::lost(host, "it ended the dump"))
                );
            }
        };
        let header = Header::parse(event)?;
        if packet.len() == MAX_PACKET {
            let (bytes, spool) = self.read_large(&header, packet.start + 1..packet.end)?;
            frames.extend(self.reading.frame(header, &bytes, 0, spool)?);
            return Ok((!frames.is_empty()).then_some(bytes));
        }
        let length = self.reading.verify(&header, event)?;
        frames.extend(self.reading.frame(header, &event[..length], packet.start + 1, None)?);
        Ok(None)
    }

    /// Reads and verifies an event that begins at `first` in the wire's buffer. Of rows, only the start is kept in memory.
    #[cold]
    fn read_large(&mut self, header: &Header, first: Range<usize>) -> Result<(Vec<u8>, Option<File>)> {
        if header.code == code::PAYLOAD || header.has_rows() {
            let start = self.wire.buffer()[first.start..][..SPOOLED_PREFIX].to_vec();
            return Ok((start, Some(self.spool(first, header.size)?)));
        }
        let mut bytes = self.wire.buffer()[first].to_vec();
        let mut continues = true;
        while continues && bytes.len() <= header.size as usize {
            let packet = self.wire.packet()?;
            continues = packet.len() == MAX_PACKET;
            bytes.extend_from_slice(packet);
        }
        bytes.truncate(self.reading.verify(header, &bytes)?);
        Ok((bytes, None))
    }

    /// Copies the rest of a large event to a file, and verifies it on the way.
    fn spool(&mut self, first: Range<usize>, size: u32) -> Result<File> {
        /// The CRC-32 of any bytes followed by their own CRC-32.
        const RESIDUE: u32 = 0x2144_df1c;
        let failed =
            |error| Error::disk(format!("cannot spool a transaction in {}", self.folder.display()), error);
        let mut file = tempfile::tempfile_in(&self.folder).map_err(failed)?;
        let mut sum = crc32fast::Hasher::new();
        let mut part = &self.wire.buffer()[first];
        let mut continues = true;
        loop {
            sum.update(part);
            file.write_all(part).map_err(failed)?;
            if !continues {
                break;
            }
            part = self.wire.packet()?;
            continues = part.len() == MAX_PACKET;
        }
        if file.stream_position().map_err(failed)? != u64::from(size) {
            return Err(Malformed("its size is not the one in its header").into());
        }
        if self.reading.checksums {
            if sum.finalize() != RESIDUE {
                return Err(Malformed("its checksum does not match its bytes").into());
            }
            file.set_len(u64::from(size) - 4).map_err(failed)?;
        }
        Ok(file)
    }
}

impl Reading {
    /// Returns the event's length without its checksum.
    fn verify(&mut self, header: &Header, event: &[u8]) -> Result<usize, Malformed> {
        if event.len() != header.size as usize {
            return Err(Malformed("its size is not the one in its header"));
        }
        if header.code == code::FORMAT {
            // Servers edit this event as they send it, and don't always correct its checksum.
            self.checksums = event::format_has_checksums(event)?;
            return Ok(event.len());
        }
        Ok(if self.checksums { event::strip_checksum(event)?.len() } else { event.len() })
    }

    /// Moves past an event that its batch has from `start` on. `None` unless it is one for the consumer.
    fn frame(
        &mut self,
        header: Header,
        event: &[u8],
        start: usize,
        spool: Option<File>,
    ) -> Result<Option<Frame>, Malformed> {
        let is_wanted = self.advance(&header, event)?;
        let range = start..start + event.len();
        Ok(is_wanted.then_some(Frame { header, end: self.position.offset, spool, range }))
    }

    /// Moves past an event. Returns whether it is one for the consumer.
    fn advance(&mut self, header: &Header, event: &[u8]) -> Result<bool, Malformed> {
        let step = header.end.wrapping_sub(self.position.offset as u32);
        let is_bookkeeping = match header.code {
            code::ROTATE => {
                let (file, offset) = event::rotate_target(event)?;
                self.next_file = Some(Position { file: Arc::from(file), offset });
                return Ok(false);
            }
            code::HEARTBEAT => {
                let in_this_file = event.get(HEADER_SIZE..) == Some(self.position.file.as_bytes());
                self.position.offset += u64::from(if in_this_file && step < 1 << 31 { step } else { 0 });
                return Ok(false);
            }
            code::FORMAT => {
                self.file_created = header.timestamp;
                true
            }
            _ => header.is_artificial(),
        };
        self.position.offset += u64::from(match header.end {
            0 if is_bookkeeping => 0,
            0 => header.size,
            _ => step,
        });
        let skipped = self.skip_through.as_ref().is_some_and(|through| self.position <= *through);
        self.skip_through.take_if(|through| self.position >= *through);
        Ok(!is_bookkeeping && !skipped)
    }
}
