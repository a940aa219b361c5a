//! A TCP relay on loopback that can cut, delay or swallow what passes through it.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::Result;

pub struct Proxy {
    pub port: u16,
    shared: Arc<Shared>,
}

const COM_BINLOG_DUMP: u8 = 0x12;

#[derive(Default)]
struct Shared {
    sockets: Mutex<Vec<TcpStream>>,
    delay_ms: AtomicU64,
    /// Connections with a lower number stay open, and carry nothing.
    silent_below: AtomicU64,
    /// Silent connections take nothing either, so that their peers block.
    is_frozen: AtomicBool,
    /// The number of the last connection that has asked for MySQL's binlog, plus one.
    dump: AtomicU64,
    silent_dump: AtomicU64,
    accepted: AtomicU64,
    refuses: AtomicBool,
    ended: AtomicBool,
}

impl Proxy {
    pub fn to(target: u16) -> Result<Self> {
        Self::balancing(vec![target])
    }

    /// Gives each connection to the next of these ports.
    pub fn balancing(targets: Vec<u16>) -> Result<Self> {
        let listener = TcpListener::bind(("127.0.0.1", crate::process::free_port()))?;
        let (port, shared) = (listener.local_addr()?.port(), Arc::<Shared>::default());
        let relay = shared.clone();
        std::thread::spawn(move || {
            let clients = listener.incoming().flatten().take_while(|_| !relay.ended.load(SeqCst));
            for (client, &target) in clients.zip(targets.iter().cycle()) {
                if !relay.refuses.load(SeqCst) {
                    drop(connect(&relay, client, target));
                }
            }
        });
        Ok(Self { port, shared })
    }

    pub fn cut(&self) {
        self.shared
            .sockets
            .lock()
            .unwrap()
            .drain(..)
            .for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
    }

    pub fn delay(&self, time: Duration) {
        self.shared.delay_ms.store(time.as_millis() as u64, SeqCst);
    }

    /// Leaves every open connection half-open. New ones work.
    pub fn silence(&self) {
        self.shared.silent_below.store(self.shared.accepted.load(SeqCst), SeqCst);
    }

    /// Like [`Self::silence`], for a relay that has stopped reading.
    pub fn freeze(&self) {
        self.shared.is_frozen.store(true, SeqCst);
        self.silence();
    }

    /// Silences the binlog's connection alone, if that has no TLS. Queries are still answered.
    pub fn silence_dump(&self) {
        self.shared.silent_dump.store(self.shared.dump.load(SeqCst), SeqCst);
    }

    pub fn refuse(&self, refuses: bool) {
        self.shared.refuses.store(refuses, SeqCst);
        if refuses {
            self.cut();
        }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.ended.store(true, SeqCst);
        self.cut();
        drop(TcpStream::connect(("127.0.0.1", self.port)));
    }
}

fn connect(shared: &Arc<Shared>, client: TcpStream, target: u16) -> std::io::Result<()> {
    let server = TcpStream::connect(("127.0.0.1", target))?;
    let number = shared.accepted.fetch_add(1, SeqCst);
    for (mut from, mut to) in [(client.try_clone()?, server.try_clone()?), (server, client)] {
        to.set_nodelay(true)?;
        let mut sockets = shared.sockets.lock().unwrap();
        sockets.retain(|socket| socket.peer_addr().is_ok());
        sockets.push(from.try_clone()?);
        let shared = shared.clone();
        std::thread::spawn(move || {
            let mut buffer = vec![0; 64 << 10];
            let is_silent =
                || number < shared.silent_below.load(SeqCst) || number + 1 == shared.silent_dump.load(SeqCst);
            while let Ok(count @ 1..) = from.read(&mut buffer) {
                if let [_, _, 0, 0, COM_BINLOG_DUMP, ..] = buffer[..count] {
                    shared.dump.store(number + 1, SeqCst);
                }
                std::thread::sleep(Duration::from_millis(shared.delay_ms.load(SeqCst)));
                let ends = if is_silent() {
                    shared.is_frozen.load(SeqCst)
                } else {
                    to.write_all(&buffer[..count]).is_err()
                };
                if ends {
                    break;
                }
            }
            if !is_silent() {
                drop(to.shutdown(Shutdown::Both));
            }
        });
    }
    Ok(())
}
