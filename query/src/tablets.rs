//! The gRPC client of the process that holds the tablets.

use std::error::Error as _;
use std::time::Duration;

use hexwake_model::Layout;
use hexwake_model::wire::tablet_reply::Outcome;
use hexwake_model::wire::tablets_client::TabletsClient;
use hexwake_model::wire::{
    Chunk, EraseRequest, MAX_MESSAGE_BYTES, Nothing, ReadRequest, SECRET_KEY, StatusReply, TabletHeat, TabletReply,
};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Response, Status, Streaming};

use crate::problem::{Problem, Result};
use crate::{Error, IngestLink};

/// Ingest knows why a read is late, so it gets this long past the deadline to say so.
const GRACE: Duration = Duration::from_millis(200);
pub const STATUS_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
struct ShowSecret(Option<AsciiMetadataValue>);

impl Interceptor for ShowSecret {
    fn call(&mut self, mut request: Request<()>) -> tonic::Result<Request<()>> {
        self.0.clone().map(|secret| request.metadata_mut().insert(SECRET_KEY, secret));
        Ok(request)
    }
}

pub struct Tablets {
    address: String,
    client: TabletsClient<InterceptedService<Channel, ShowSecret>>,
    layout: Mutex<Option<Layout>>,
}

impl Tablets {
    pub fn new(ingest: &IngestLink) -> std::result::Result<Self, Error> {
        let invalid = || Error::Address(ingest.address.clone());
        let endpoint = Endpoint::from_shared(format!("http://{}", ingest.address)).map_err(|_| invalid())?;
        let (host, port) =
            endpoint.uri().host().map(String::from).zip(endpoint.uri().port_u16()).ok_or_else(invalid)?;
        let connector = ingest.connector.clone();
        let connect = tower::service_fn(move |_| {
            let (connector, host) = (connector.clone(), host.clone());
            async move { connector.connect(&host, port).await.map(TokioIo::new) }
        });
        // Pings find a peer that vanished without closing its connection.
        let endpoint = endpoint.connect_timeout(STATUS_TIMEOUT).http2_keep_alive_interval(Duration::from_secs(5));
        let secret =
            ShowSecret(ingest.secret.as_ref().map(|secret| secret.expose().parse().expect("a secret is ASCII")));
        let client = TabletsClient::with_interceptor(endpoint.connect_with_connector_lazy(connect), secret);
        let client = client.max_decoding_message_size(MAX_MESSAGE_BYTES);
        Ok(Self { address: ingest.address.clone(), client, layout: Mutex::new(None) })
    }

    fn problem(&self, status: &Status) -> Problem {
        Problem::unavailable(if status.code() == Code::Aborted { status.message().into() } else { self.silent(status) })
    }

    pub async fn erase(&self, request: EraseRequest) -> Result<()> {
        // That is for catching up. The tablet's write and Kafka's come after it.
        let deadline = Instant::now() + 3 * Duration::from_millis(request.timeout_ms);
        within(deadline, self.client.clone().erase(request)).await.map(drop).map_err(|status| self.problem(&status))
    }

    pub async fn heat(&self) -> Result<Vec<TabletHeat>> {
        let reply = within(Instant::now() + 5 * STATUS_TIMEOUT, self.client.clone().heat(Nothing {})).await;
        reply.map(|reply| reply.tablets).map_err(|status| self.problem(&status))
    }

    pub async fn sweep(&self) -> Result<u64> {
        let reply = self.client.clone().sweep(Nothing {}).await;
        reply.map(|reply| reply.get_ref().removed).map_err(|status| self.problem(&status))
    }

    pub async fn backup(&self) -> Result<Streaming<Chunk>> {
        self.client.clone().backup(Nothing {}).await.map(Response::into_inner).map_err(|status| self.problem(&status))
    }

    fn silent(&self, status: &Status) -> String {
        let root = std::iter::successors(status.source(), |error| (*error).source()).last();
        format!(
            "ingest at {} does not answer: {}",
            self.address,
            root.map_or(status.message().into(), ToString::to_string)
        )
    }

    pub async fn status(&self, deadline: Instant) -> Result<StatusReply> {
        let reply = within(deadline, self.client.clone().status(Nothing {})).await;
        let reply = reply.map_err(|status| self.problem(&status))?;
        *self.layout.lock() = reply.layout;
        Ok(reply)
    }

    /// Has one reply for each shard of the request, whether or not its tablet answered.
    pub async fn read(&self, deadline: Instant, plan: impl Fn(Layout) -> ReadRequest) -> Result<Vec<TabletReply>> {
        for _ in 0..2 {
            let known = *self.layout.lock();
            let layout = match known {
                Some(layout) => layout,
                None => self.status(deadline).await?.layout.unwrap_or_default(),
            };
            let mut request = plan(layout);
            request.timeout_ms = deadline.saturating_duration_since(Instant::now()).as_millis() as u64;
            let shards = request.shards.clone();
            let status = match within(deadline + GRACE, self.client.clone().read(request)).await {
                Ok(reply) => return Ok(reply.tablets),
                Err(status) => status,
            };
            match status.code() {
                Code::FailedPrecondition => *self.layout.lock() = None,
                Code::InvalidArgument => return Err(Problem::bad(status.message())),
                Code::Aborted => return Err(Problem::unavailable(status.message())),
                Code::OutOfRange => {
                    return Err(Problem::bad(format!(
                        "the tablets' answers are over {} MiB: lower limit",
                        MAX_MESSAGE_BYTES >> 20
                    )));
                }
                _ => {
                    let failure =
                        |shard| TabletReply { shard, lag_ms: 0, outcome: Some(Outcome::Failure(self.silent(&status))) };
                    return Ok(shards.into_iter().map(failure).collect());
                }
            }
        }
        Err(Problem::unavailable(format!("the store at {} keeps changing its layout", self.address)))
    }
}

async fn within<T>(deadline: Instant, call: impl Future<Output = tonic::Result<Response<T>>>) -> tonic::Result<T> {
    Ok(timeout_at(deadline, call).await.map_err(|_| Status::deadline_exceeded("the time is up"))??.into_inner())
}
