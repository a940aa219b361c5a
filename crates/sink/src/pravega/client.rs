//! Blocking calls to the controller and the segment stores. None retries: the pipeline does, from its checkpoint.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::fmt::Display;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use pravega_client_config::ClientConfigBuilder;
use pravega_client_config::credentials::Credentials;
use pravega_client_retry::retry_policy::RetryWithBackoff;
use pravega_client_shared::{PravegaNodeUri, Scope, ScopedSegment, ScopedStream, Stream};
use pravega_controller_client::{ControllerClient, ControllerClientImpl, ControllerError, ResultRetry};
use pravega_wire_protocol::client_connection::{read_wirecommand, write_wirecommand};
use pravega_wire_protocol::connection::Connection;
use pravega_wire_protocol::connection_factory::ConnectionFactory;
use pravega_wire_protocol::wire_commands::{Replies, Requests};
use tailrace_model::{Code, Error, Result, Stop};
use tokio::runtime::Runtime;

use super::tunnel::{Failure, Tunnels};
use super::{PravegaOptions, stream_name};
use crate::socket::STOP_GRACE;

const PATIENCE: Duration = Duration::from_secs(20);
/// A delegation token is used for this long. A controller's last ten minutes by default.
const TOKEN_AGE: Duration = Duration::from_secs(20);
const LONGEST_NAME: usize = 250;

pub(super) struct Client {
    pub options: PravegaOptions,
    pub stop: Stop,
    pub controller: ControllerClientImpl,
    factory: Box<dyn ConnectionFactory>,
    /// By each store's address.
    connections: RefCell<HashMap<String, Box<dyn Connection>>>,
    /// The address of each segment's store, which also has the segments of its transactions.
    stores: RefCell<HashMap<String, String>>,
    requests: Cell<i64>,
    tunnels: Option<Tunnels>,
    /// The tunnel to each store.
    entrances: RefCell<HashMap<String, SocketAddr>>,
    /// The delegation token for each stream, and when the first of them was asked for.
    tokens: RefCell<HashMap<ScopedStream, String>>,
    tokens_since: Cell<Instant>,
    runtime: Runtime,
}

pub(super) fn refused(what: &str, cause: impl Display, fix: &str) -> Error {
    Error::new(Code::PravegaRefused, format!("Pravega refuses to {what}")).cause(cause).fix(fix)
}

fn refused_login(options: &PravegaOptions, cause: impl Display) -> Error {
    Error::new(Code::PravegaAuth, format!("cannot log in to Pravega at {}", options.controller))
        .cause(cause)
        .of_login()
        .fix("correct `sink.user`, its password or `sink.ca`; `sink.controller` begins with tls:// for TLS")
}

impl Client {
    pub fn new(options: &PravegaOptions, stop: &Stop) -> Result<Self> {
        let unusable = |cause: String| {
            Error::new(Code::Config, "cannot make a Pravega client")
                .cause(cause)
                .fix("correct `sink.controller`")
        };
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(|error| unusable(error.to_string()))?;
        let tunnels = options.has_tls.then(|| Tunnels::new(options.ca.as_deref())).transpose();
        let tunnels = tunnels.map_err(|cause| refused_login(options, cause))?;
        let entrance = tunnels.as_ref().map(|tunnels| runtime.block_on(tunnels.open(&options.controller)));
        let entrance = entrance.transpose().map_err(|error| unusable(error.to_string()))?;
        let (user, password) = options.login.clone().unwrap_or_default();
        let password = password.read().map_err(|cause| refused_login(options, cause))?;
        let config = ClientConfigBuilder::default()
            .controller_uri(entrance.map_or(options.controller.clone(), |address| address.to_string()))
            .max_controller_connections(1_u32)
            .retry_policy(RetryWithBackoff::default_setting().max_attempt(0))
            .is_auth_enabled(options.login.is_some())
            .credentials(Credentials::basic(user, password.expose().to_owned()))
            .build()
            .map_err(unusable)?;
        Ok(Self {
            options: options.clone(),
            stop: stop.clone(),
            factory: <dyn ConnectionFactory>::create((&config).into()),
            controller: ControllerClientImpl::new(config, runtime.handle()),
            connections: RefCell::default(),
            stores: RefCell::default(),
            requests: Cell::new(0),
            tunnels,
            entrances: RefCell::default(),
            tokens: RefCell::default(),
            tokens_since: Cell::new(Instant::now()),
            runtime,
        })
    }

    pub fn unreachable(&self, what: &str, cause: impl Display) -> Error {
        // Whoever has used a tunnel knows only that it was closed.
        let cause = match self.tunnels.as_ref().and_then(Tunnels::take_failure) {
            Some(Failure::Handshake(cause)) => return refused_login(&self.options, cause),
            Some(Failure::Unreachable(cause)) => cause,
            None => cause.to_string(),
        };
        Error::new(Code::PravegaConnection, format!("no answer from Pravega at {}", self.options.controller))
            .cause(format_args!("cannot {what}: {cause}"))
            .fix("check the controller, `sink.controller` with its tcp:// or tls://, and the addresses that the segment stores publish")
    }

    fn wait<T>(&self, what: &str, work: impl Future<Output = T>) -> Result<T> {
        let began = Instant::now();
        let mut work = std::pin::pin!(work);
        self.runtime.block_on(async {
            while began.elapsed() < PATIENCE {
                match tokio::time::timeout(Duration::from_millis(200), &mut work).await {
                    Ok(outcome) => return Ok(outcome),
                    Err(_) => self.stop.check(STOP_GRACE)?,
                }
            }
            Err(self.unreachable(what, format_args!("nothing came in {} s", PATIENCE.as_secs())))
        })
    }

    /// The controller's answer, whatever it is.
    pub fn try_ask<T>(
        &self,
        what: &str,
        call: impl Future<Output = ResultRetry<T>>,
    ) -> Result<Result<T, ControllerError>> {
        Ok(self.wait(what, call)?.map_err(|failure| failure.error))
    }

    pub fn failed(&self, what: &str, error: &ControllerError) -> Error {
        match error {
            ControllerError::OperationError { error_msg, .. } if error_msg.contains("Unauthenticated") => {
                refused_login(&self.options, "the controller does not accept this user and password")
            }
            ControllerError::OperationError { can_retry: false, error_msg, .. } => refused(
                what,
                error_msg,
                "see the controller's log; an account needs READ_UPDATE on the scope and its streams",
            ),
            ControllerError::OperationError { error_msg, .. } => self.unreachable(what, error_msg),
            other => self.unreachable(what, other),
        }
    }

    pub fn ask<T>(&self, what: &str, call: impl Future<Output = ResultRetry<T>>) -> Result<T> {
        self.try_ask(what, call)?.map_err(|error| self.failed(what, &error))
    }

    pub fn scope(&self) -> Scope {
        Scope { name: self.options.scope.clone() }
    }

    pub fn has_scope(&self) -> Result<bool> {
        self.ask("look for the scope", self.controller.check_scope_exists(&self.scope()))
    }

    pub fn named(&self, stream: &str) -> ScopedStream {
        ScopedStream { scope: self.scope(), stream: Stream { name: stream.to_owned() } }
    }

    pub fn stream(&self, topic: &str) -> Result<ScopedStream> {
        let name = stream_name(topic);
        if name.len() > LONGEST_NAME {
            let cause = format_args!("a name has at most {LONGEST_NAME} characters");
            return Err(refused(
                &format!("name a stream `{name}`"),
                cause,
                "give the table a shorter `topic` in `[[rules]]`",
            ));
        }
        Ok(self.named(&name))
    }

    async fn addresses(&self, store: &str) -> std::io::Result<Vec<SocketAddr>> {
        let Some(tunnels) = &self.tunnels else { return Ok(tokio::net::lookup_host(store).await?.collect()) };
        let known = self.entrances.borrow().get(store).copied();
        let entrance = if let Some(entrance) = known { entrance } else { tunnels.open(store).await? };
        self.entrances.borrow_mut().insert(store.to_owned(), entrance);
        Ok(vec![entrance])
    }

    /// What shows a store that the controller lets this account use the segment's stream.
    pub fn token(&self, segment: &ScopedSegment) -> Result<String> {
        let stream = segment.get_scoped_stream();
        if self.options.login.is_none() {
            return Ok(String::new());
        } else if let Some(token) = self.tokens.borrow().get(&stream) {
            return Ok(token.clone());
        } else if self.tokens.borrow().is_empty() {
            self.tokens_since.set(Instant::now());
        }
        let what = format!("give access to the stream `{stream}`");
        let token = self.ask(&what, self.controller.get_or_refresh_delegation_token_for(stream.clone()))?;
        self.tokens.borrow_mut().insert(stream, token.clone());
        Ok(token)
    }

    /// Gives old tokens up, with the connections: a store ends one on which a writer's token expires. Returns whether
    /// there were any.
    pub fn drop_old_tokens(&self) -> bool {
        let are_old = !self.tokens.borrow().is_empty() && self.tokens_since.get().elapsed() > TOKEN_AGE;
        if are_old {
            self.tokens.borrow_mut().clear();
            self.hang_up();
        }
        are_old
    }

    fn connect(&self, store: &str) -> Result<Box<dyn Connection>> {
        let what = format!("reach the segment store {store}");
        // The client would panic at a name that does not resolve, and tries only one address.
        let addresses =
            self.wait(&what, self.addresses(store))?.map_err(|error| self.unreachable(&what, error))?;
        let mut outcome = Err(self.unreachable(&what, "its name has no address"));
        for address in addresses {
            let uri = PravegaNodeUri(address.to_string().to_uppercase());
            outcome = self
                .wait(&what, self.factory.establish_connection(uri))?
                .map_err(|error| self.unreachable(&what, error));
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    fn store_of(&self, segment: &ScopedSegment) -> Result<String> {
        let mut parent = segment.clone();
        parent.segment.tx_id = None;
        if let Some(store) = self.stores.borrow().get(&parent.to_string()) {
            return Ok(store.clone());
        }
        let store = self.ask("find a segment's store", self.controller.get_endpoint_for_segment(&parent))?.0;
        self.stores.borrow_mut().insert(parent.to_string(), store.clone());
        Ok(store)
    }

    /// Sends the request that `build` makes with a new id, and returns what `read` finds in the reply.
    pub fn request<T>(
        &self,
        what: &str,
        segment: &ScopedSegment,
        build: impl FnOnce(i64) -> Requests,
        read: impl FnOnce(Replies) -> Result<T, Box<Replies>>,
    ) -> Result<T> {
        let store = self.store_of(segment)?;
        // After any failure the connection is dropped, since a late reply would be taken for the next.
        let kept = self.connections.borrow_mut().remove(&store);
        let mut connection = kept.map_or_else(|| self.connect(&store), Ok)?;
        self.requests.update(|count| count + 1);
        let request = build(self.requests.get());
        let exchange = async {
            write_wirecommand(&mut *connection, &request).await?;
            read_wirecommand(&mut *connection).await
        };
        let reply = self.wait(what, exchange)?.map_err(|error| self.unreachable(what, error))?;
        let found = read(reply).map_err(|reply| {
            // The rest of it is a stack trace.
            let text = format!("{reply:?}");
            self.unreachable(
                what,
                format_args!("the store of {segment} says {}", text.split('(').next().unwrap_or_default()),
            )
        })?;
        self.connections.borrow_mut().insert(store, connection);
        Ok(found)
    }

    /// A store remembers each writer for as long as its connection lasts.
    pub fn hang_up(&self) {
        self.connections.borrow_mut().clear();
    }
}
