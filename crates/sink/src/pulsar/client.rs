//! Connections to the brokers that own partitions.

use prost::Message;
use tailrace_model::{Error, Result, Stop};

use super::options::{PULSAR, PulsarOptions};
use super::protocol::{Command, Connect, Empty, Head, Lookup, PublishError};
use crate::queue::Link;

/// The last before a broker may put metadata of its own in front of an entry, or checks a consumer's epoch.
const PROTOCOL_VERSION: i32 = 15;
const DEFAULT_LIMIT: i32 = 5 << 20;
const MOST_REDIRECTS: usize = 20;
/// With these errors a broker refuses one message, for its checksum or for its size, and stores the next.
const REFUSES_ONE: [i32; 2] = [9, 22];

/// What follows from a `ServerError`.
fn failure(address: &str, what: &str, number: i32, message: &str) -> Error {
    let message = &message[..message.floor_char_boundary(400)];
    match number {
        3 | 4 => PULSAR.denied(what, message),
        10 | 15 | 17 | 18 | 22 => PULSAR.refused(what, message, "correct what it reports and start again, or choose another `topic`"),
        16 => PULSAR.unreachable(address, message).fix(
            "it is tried again, since a broker keeps a lost connection for up to a minute; stop any other process \
             that has this `name`",
        ),
        _ => PULSAR.unreachable(address, format_args!("it cannot {what}: {message}")),
    }
}

pub(super) struct Connection {
    pub link: Link,
    /// The broker behind a proxy.
    behind: Option<String>,
    /// The size of the largest message that the broker takes.
    pub limit: usize,
    /// Messages that await their receipts.
    pub unconfirmed: usize,
    /// Messages that the broker has acknowledged as repeats, and not stored.
    pub dropped: u64,
    /// Messages that it has refused one by one.
    pub refused: Vec<PublishError>,
}

impl Connection {
    fn open(options: &PulsarOptions, address: &str, behind: Option<&str>, stop: &Stop) -> Result<Self> {
        let link = Link::open(&PULSAR, &options.servers, address, stop)?;
        let behind = behind.map(str::to_owned);
        let token = options.token()?;
        let connect = Connect {
            client_version: concat!("Tailrace-", env!("CARGO_PKG_VERSION")).to_owned(),
            auth_method_name: token.as_ref().map(|_| "token".to_owned()),
            auth_data: token.map(|token| token.expose().into()),
            protocol_version: PROTOCOL_VERSION,
            proxy_to_broker_url: behind.clone(),
        };
        let mut connection = Self { link, behind, limit: 0, unconfirmed: 0, dropped: 0, refused: Vec::new() };
        let Command::Connected(connected) = connection.ask("log in", &Command::Connect(connect))? else {
            return Err(connection.out_of_turn());
        };
        connection.limit = connected.max_message_size.unwrap_or(DEFAULT_LIMIT).max(0) as usize;
        Ok(connection)
    }

    pub fn out_of_turn(&self) -> Error {
        self.link.broken("its answer does not fit the request")
    }

    pub fn refusal(&self, own: &PublishError) -> Error {
        failure(&self.link.address, "store a message", own.error, &own.message).of_pipeline()
    }

    pub fn send(&mut self, command: &Command, body: &[&[u8]]) -> Result<()> {
        self.link.send(&command.to_bytes(), body)
    }

    /// The next command with its body. It counts receipts, answers pings, and fails at a refusal of `what`.
    pub fn receive(&mut self, what: &str) -> Result<(Option<Command>, Vec<u8>)> {
        let (head, body) = self.link.receive()?;
        let command = Head::decode(&*head).map_err(|error| self.link.broken(error))?.command;
        let address = &self.link.address;
        match &command {
            Some(Command::Ping(_)) => {
                self.send(&Command::Pong(Empty {}), &[]).and_then(|()| self.link.flush())?
            }
            Some(Command::Receipt(receipt)) => {
                self.unconfirmed = self.unconfirmed.saturating_sub(1);
                self.dropped += u64::from(receipt.message_id.as_ref().is_some_and(|id| id.entry < 0));
            }
            Some(Command::Failure(own)) => return Err(failure(address, what, own.error, &own.message)),
            Some(Command::PublishError(own)) if REFUSES_ONE.contains(&own.error) => {
                self.unconfirmed = self.unconfirmed.saturating_sub(1);
                self.refused.push(own.clone());
            }
            Some(Command::PublishError(own)) => return Err(self.refusal(own)),
            Some(Command::CloseProducer(_) | Command::CloseConsumer(_)) => {
                return Err(self
                    .link
                    .broken("a topic has moved to another broker, is full, or has been deleted"));
            }
            _ => {}
        }
        Ok((command, body))
    }

    /// There is one request at a time, so the next answer is its own.
    pub fn ask(&mut self, what: &str, request: &Command) -> Result<Command> {
        self.send(request, &[])?;
        self.link.flush()?;
        loop {
            match self.receive(what)?.0 {
                None
                | Some(
                    Command::Ping(_) | Command::Receipt(_) | Command::PublishError(_) | Command::Delivered(_),
                ) => {}
                Some(answer) => return Ok(answer),
            }
        }
    }

    /// Waits until no more than this many messages await their receipts.
    pub fn confirm(&mut self, left: usize) -> Result<()> {
        self.link.flush()?;
        while self.unconfirmed > left {
            self.receive("store a message")?;
        }
        Ok(())
    }
}

pub(super) struct Client {
    pub options: PulsarOptions,
    /// The first is to the service URL.
    pub connections: Vec<Connection>,
    stop: Stop,
    last_id: u64,
}

impl Client {
    pub fn connect(options: &PulsarOptions, stop: &Stop) -> Result<Self> {
        let mut first = Err(PULSAR.unreachable("`sink.url`", "it has no host"));
        for address in &options.servers.addresses {
            first = first.or_else(|_| Connection::open(options, address, None, stop));
        }
        Ok(Self { options: options.clone(), connections: vec![first?], stop: stop.clone(), last_id: 0 })
    }

    /// For a request, a producer or a consumer.
    pub fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    fn connection(&mut self, address: &str, behind: Option<&str>) -> Result<usize> {
        let is_it = |own: &Connection| own.link.address == address && own.behind.as_deref() == behind;
        if let Some(at) = self.connections.iter().position(is_it) {
            return Ok(at);
        }
        self.connections.push(Connection::open(&self.options, address, behind, &self.stop)?);
        Ok(self.connections.len() - 1)
    }

    /// The index of the connection to a partition's broker.
    pub fn locate(&mut self, partition: &str) -> Result<usize> {
        let what = format!("look up `{partition}`");
        let (mut at, mut authoritative) = (0, false);
        let service = self.connections[0].link.address.clone();
        for _ in 0..MOST_REDIRECTS {
            let topic = self.options.full_name(partition);
            let lookup = Command::Lookup(Lookup { topic, request_id: self.new_id(), authoritative });
            let connection = &mut self.connections[at];
            let Command::Located(found) = connection.ask(&what, &lookup)? else {
                return Err(connection.out_of_turn());
            };
            if found.response() == 2 {
                return Err(failure(&connection.link.address, &what, found.error(), found.message()));
            }
            let url = if self.options.servers.has_tls { found.tls_url() } else { found.url() };
            let Some((_, broker)) = url.split_once("://") else {
                let fix = "give every broker a port for the scheme of `sink.url`";
                return Err(PULSAR.refused(&what, "its broker advertises no such address", fix));
            };
            at = match found.through_service_url() {
                true => self.connection(&service, Some(broker)),
                false => self.connection(broker, None),
            }?;
            if found.response() == 1 {
                return Ok(at);
            }
            authoritative = found.authoritative();
        }
        Err(PULSAR.unreachable(&service, format_args!("no broker owns `{partition}`")))
    }

    /// Answers the brokers' pings. One gives a producer's name to another process after five seconds with no answer.
    pub fn keep_alive(&mut self) -> Result<()> {
        let mut idle = self.connections.iter_mut().filter(|own| own.link.heard_at.elapsed().as_secs() >= 1);
        idle.try_for_each(|connection| connection.ask("answer", &Command::Ping(Empty {})).map(drop))
    }
}
