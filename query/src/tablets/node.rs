//! The gRPC client of one process that holds tablets.

use std::error::Error as _;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use axum::http;
use hexwake_model::Layout;
use hexwake_model::stored::Token;
use hexwake_model::wire::read_request::Question;
use hexwake_model::wire::{EventsQuestion, Filter, Nothing, ReadReply, ReadRequest, StatusReply, TabletStatus};
use hexwake_rpc::tablets_client::TabletsClient;
use hexwake_rpc::{InProcess, MAX_MESSAGE_BYTES, PROTOCOL, PROTOCOL_KEY, SECRET_KEY, check_protocol};
use hyper_util::rt::TokioIo;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};
use tonic::body::Body;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Endpoint;
use tonic::{Code, Request, Response, Status};
use tower::ServiceExt;
use tower::util::BoxCloneSyncService;

use super::STATUS_TIMEOUT;
use crate::config::{Error, IngestLink};
use crate::problem::Problem;

/// What a node last said of itself, or why it did not answer.
pub type Heard = Result<Arc<StatusReply>, String>;

/// States the protocol and the secret with each call.
#[derive(Clone)]
pub struct Introduction(Option<AsciiMetadataValue>);

impl Interceptor for Introduction {
    fn call(&mut self, mut request: Request<()>) -> tonic::Result<Request<()>> {
        self.0.clone().map(|secret| request.metadata_mut().insert(SECRET_KEY, secret));
        request.metadata_mut().insert(PROTOCOL_KEY, PROTOCOL.into());
        Ok(request)
    }
}

/// A connection, or else the service itself.
type Transport = BoxCloneSyncService<http::Request<Body>, http::Response<Body>, Status>;
type Client = TabletsClient<InterceptedService<Transport, Introduction>>;

pub struct Node {
    pub address: String,
    /// The group has members, and this node is not one.
    pub outside: AtomicBool,
    pub heard: watch::Sender<Heard>,
    client: Client,
    in_process: Option<InProcess>,
}

impl Node {
    pub fn new(address: &str, ingest: &IngestLink) -> Result<Arc<Self>, Error> {
        let invalid = || Error::Address(address.into());
        let endpoint = Endpoint::from_shared(format!("http://{address}")).map_err(|_| invalid())?;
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
            Introduction(ingest.secret.as_ref().map(|secret| secret.expose().parse().expect("a secret is ASCII")));
        let channel = endpoint.connect_with_connector_lazy(connect).map_err(|error| Status::from_error(error.into()));
        Ok(Self::through(address, Transport::new(channel), secret, None))
    }

    pub fn in_process(tablets: InProcess) -> Arc<Self> {
        let routes = ServiceExt::<http::Request<Body>>::map_err(tablets.routes.clone(), |never| match never {});
        Self::through(InProcess::ADDRESS, Transport::new(routes), Introduction(None), Some(tablets))
    }

    fn through(address: &str, transport: Transport, secret: Introduction, in_process: Option<InProcess>) -> Arc<Self> {
        let client = TabletsClient::with_interceptor(transport, secret).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let heard = watch::Sender::new(Err(format!("ingest at {address} has not been asked yet")));
        Arc::new(Self { address: address.into(), outside: false.into(), heard, client, in_process })
    }

    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// Within one process, neither the read nor its answer is encoded.
    pub async fn read(&self, request: ReadRequest) -> tonic::Result<Response<ReadReply>> {
        match &self.in_process {
            Some(tablets) => tablets.service.read(Request::new(request)).await,
            None => self.client().read(request).await,
        }
    }

    pub fn explain(&self, status: &Status) -> String {
        if matches!(status.code(), Code::Aborted | Code::NotFound) {
            return status.message().into();
        }
        let root = std::iter::successors(status.source(), |error| (*error).source()).last();
        format!(
            "ingest at {} does not answer: {}",
            self.address,
            root.map_or(status.message().into(), ToString::to_string)
        )
    }

    pub fn problem(&self, status: &Status) -> Problem {
        Problem::unavailable(self.explain(status))
    }

    /// Returns once the tablets have the write `after`, or without one, all that Kafka has acknowledged.
    pub async fn catch_up(
        &self,
        layout: Layout,
        shards: Vec<u32>,
        after: Option<Token>,
        timeout: Duration,
    ) -> tonic::Result<()> {
        // No event is in the filter's empty stretch of time.
        let nothing = ReadRequest {
            layout: Some(layout),
            shards,
            filter: Some(Filter::default()),
            question: Some(Question::Events(EventsQuestion::default())),
            limit: 1,
            strong: after.is_none(),
            after,
            timeout_ms: timeout.as_millis() as u64,
            ..ReadRequest::default()
        };
        within(Instant::now() + timeout + STATUS_TIMEOUT, self.read(nothing)).await.map(drop)
    }

    pub async fn ask_status(&self, deadline: Instant) -> Heard {
        let heard = within(deadline, self.client().status(Nothing {}))
            .await
            .map_err(|status| self.explain(&status))
            .and_then(|status| {
                check_protocol(&format!("ingest at {}", self.address), status.protocol).map(|()| Arc::new(status))
            });
        self.heard.send_modify(|last| last.clone_from(&heard));
        heard
    }
}

pub fn tablet_in(status: &StatusReply, shard: u32) -> Option<&TabletStatus> {
    status.tablets.iter().find(|tablet| tablet.shard == shard)
}

pub async fn within<T>(deadline: Instant, call: impl Future<Output = tonic::Result<Response<T>>>) -> tonic::Result<T> {
    Ok(timeout_at(deadline, call).await.map_err(|_| Status::deadline_exceeded("the time is up"))??.into_inner())
}
