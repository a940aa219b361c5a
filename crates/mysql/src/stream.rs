//! A connection by TCP or by a Unix socket.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::unix::net::UnixStream;
use std::time::Duration;

#[derive(Debug)]
pub(crate) enum Stream {
    Tcp(TcpStream),
    Unix(UnixStream),
}

/// The two have the same methods, and no trait for them.
macro_rules! either {
    ($stream:expr, $own:ident => $call:expr) => {
        match $stream {
            Stream::Tcp($own) => $call,
            Stream::Unix($own) => $call,
        }
    };
}

impl Stream {
    pub fn try_clone(&self) -> io::Result<Self> {
        match self {
            Self::Tcp(own) => own.try_clone().map(Self::Tcp),
            Self::Unix(own) => own.try_clone().map(Self::Unix),
        }
    }

    pub fn set_timeouts(&self, read: Duration, write: Duration) -> io::Result<()> {
        either!(self, own => own.set_read_timeout(Some(read)).and(own.set_write_timeout(Some(write))))
    }

    pub fn close(&self) {
        drop(either!(self, own => own.shutdown(Shutdown::Both)));
    }
}

impl Read for Stream {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        either!(self, own => own.read(out))
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        either!(self, own => own.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
