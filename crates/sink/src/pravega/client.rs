//! Blocking calls to the controller and the segment stores. None retries: the pipeline does, from its checkpoint.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::fmt::Display;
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

use super::{PravegaOptions, stream_name};

const PATIENCE: Duration = Duration::from_secs(20);
const STOP_GRACE: Duration = Duration::from_secs(5);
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
    runtime: Runtime,
}

pub(super) fn refused(what: &str, cause: impl Display, fix: &str) -> Error {
    Error::new(Code::PravegaRefused, format!("Pravega refuses to {what}")).cause(cause).fix(fix)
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
        let config = ClientConfigBuilder::default()
            .controller_uri(&*options.controller)
            .max_controller_connections(1_u32)
            .retry_policy(RetryWithBackoff::default_setting().max_attempt(0))
            .credentials(Credentials::basic(String::new(), String::new()))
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
            runtime,
        })
    }

    pub fn unreachable(&self, what: &str, cause: impl Display) -> Error {
        Error::new(Code::PravegaConnection, format!("no answer from Pravega at {}", self.options.controller))
            .cause(format_args!("cannot {what}: {cause}"))
            .fix("check the controller, `sink.controller`, and the addresses that the segment stores publish")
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
            ControllerError::OperationError { can_retry: false, error_msg, .. } => {
                refused(what, error_msg, "see the controller's log; Tailrace logs in with no credentials")
            }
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

    fn connect(&self, store: &str) -> Result<Box<dyn Connection>> {
        let what = format!("reach the segment store {store}");
        // The client would panic at a name that does not resolve, and tries only one address.
        let addresses = self
            .wait(&what, tokio::net::lookup_host(store))?
            .map_err(|error| self.unreachable(&what, error))?;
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
