//! The brokers that a part of the benchmark writes to.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc::sync_channel;
use std::time::{Duration, Instant};

use crate::process::free_port;
use crate::servers::Kafka;
use crate::{Result, wait_until};

pub(super) struct Cluster {
    /// Each partition has a copy on each.
    pub brokers: Vec<Kafka>,
}

impl Cluster {
    pub fn of(count: u32) -> Result<Self> {
        let port = free_port();
        let mut brokers = vec![Kafka::start_on(port, port, true)?];
        for id in 2..=count {
            brokers.push(brokers[0].add_broker(id)?);
        }
        Ok(Self { brokers })
    }

    /// One broker, whose clients have this much added to each round trip.
    pub fn distant(round_trip: Duration) -> Result<Self> {
        let (port, advertised) = (free_port(), free_port());
        let listener = TcpListener::bind(("127.0.0.1", advertised))?;
        let relay = move |client: TcpStream| {
            let server = TcpStream::connect(("127.0.0.1", port))?;
            delay(client.try_clone()?, server.try_clone()?, round_trip / 2)?;
            delay(server, client, round_trip / 2)
        };
        std::thread::spawn(move || listener.incoming().flatten().for_each(|client| drop(relay(client))));
        Ok(Self { brokers: vec![Kafka::start_on(port, advertised, true)?] })
    }

    pub fn first(&self) -> &Kafka {
        &self.brokers[0]
    }

    /// Waits until the brokers have dealt with the topics that were just made or deleted.
    pub fn settle(&self) -> Result<()> {
        /// Longer than a deleted partition's files stay.
        const LOOK: Duration = Duration::from_millis(1500);
        const IDLE_SHARE: f64 = 0.2;
        wait_until("the brokers to be idle", || {
            let before = self.cpu_seconds()?;
            std::thread::sleep(LOOK);
            Ok(self.cpu_seconds()? - before < IDLE_SHARE * LOOK.as_secs_f64() * self.brokers.len() as f64)
        })
    }

    pub fn cpu_seconds(&self) -> Result<f64> {
        self.brokers.iter().map(Kafka::cpu_seconds).sum()
    }
}

/// Passes each byte on that long after it has come, so the link is long but not narrow.
fn delay(mut from: TcpStream, mut to: TcpStream, time: Duration) -> std::io::Result<()> {
    to.set_nodelay(true)?;
    let (line, arrivals) = sync_channel::<(Instant, Vec<u8>)>(256);
    std::thread::spawn(move || {
        let mut buffer = vec![0; 256 << 10];
        while let Ok(count @ 1..) = from.read(&mut buffer)
            && line.send((Instant::now() + time, buffer[..count].to_vec())).is_ok()
        {}
    });
    std::thread::spawn(move || {
        drop(arrivals.iter().try_for_each(|(due, bytes)| {
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            to.write_all(&bytes)
        }));
        drop(to.shutdown(Shutdown::Both));
    });
    Ok(())
}
