//! A socket that blocks until its patience, or the grace after a stop, has run out.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use tailrace_model::Stop;

/// How long a server may be silent while it is connected to, before another is tried.
const SETUP_PATIENCE: Duration = Duration::from_secs(5);
const SLICE: Duration = Duration::from_millis(200);
/// How long a sink's servers are waited for after a stop.
pub(crate) const STOP_GRACE: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(crate) struct Socket {
    stream: TcpStream,
    /// How long the server may be silent while an answer is due.
    pub patience: Duration,
    stop: Stop,
}

impl Socket {
    /// Connects to the first of a name's addresses that answers.
    pub fn connect(addresses: impl Iterator<Item = SocketAddr>, stop: &Stop) -> io::Result<Self> {
        let mut stream = Err(io::Error::other("its name has no address"));
        for address in addresses {
            stream = stream.or_else(|_| TcpStream::connect_timeout(&address, SETUP_PATIENCE));
        }
        let stream = stream?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(SLICE))?;
        stream.set_write_timeout(Some(SLICE))?;
        Ok(Self { stream, patience: SETUP_PATIENCE, stop: stop.clone() })
    }

    fn wait(&mut self, mut call: impl FnMut(&mut TcpStream) -> io::Result<usize>) -> io::Result<usize> {
        let began = Instant::now();
        loop {
            match call(&mut self.stream) {
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                outcome => return outcome,
            }
            if began.elapsed() > self.patience || self.stop.check(STOP_GRACE).is_err() {
                return Err(io::Error::other(format!("no progress in {} s", began.elapsed().as_secs())));
            }
        }
    }
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.wait(|stream| stream.read(buffer))
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.wait(|stream| stream.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
