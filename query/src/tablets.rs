//! The gRPC client of the process that holds the tablets.

use std::error::Error as _;
use std::time::Duration;

use hexwake_model::Layout;
use hexwake_model::wire::tablet_reply::Outcome;
use hexwake_model::wire::tablets_client::TabletsClient;
use hexwake_model::wire::{MAX_MESSAGE_BYTES, ReadRequest, StatusReply, StatusRequest, TabletReply};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status};

use crate::Error;
use crate::problem::{Problem, Result};

/// Ingest knows why a read is late, so it gets this long past the deadline to say so.
const GRACE: Duration = Duration::from_millis(200);
pub const STATUS_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Tablets {
    address: String,
    client: TabletsClient<Channel>,
    layout: Mutex<Option<Layout>>,
}

impl Tablets {
    pub fn new(address: &str) -> std::result::Result<Self, Error> {
        let endpoint = Endpoint::from_shared(format!("http://{}", address.trim_start_matches("http://")));
        let endpoint = endpoint
            .ok()
            .filter(|endpoint| endpoint.uri().port().is_some())
            .ok_or_else(|| Error::Address(address.into()))?;
        // Pings find a peer that vanished without closing its connection.
        let endpoint = endpoint.connect_timeout(STATUS_TIMEOUT).http2_keep_alive_interval(Duration::from_secs(5));
        let client = TabletsClient::new(endpoint.connect_lazy()).max_decoding_message_size(MAX_MESSAGE_BYTES);
        Ok(Self { address: address.into(), client, layout: Mutex::new(None) })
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
        let reply = within(deadline, self.client.clone().status(StatusRequest {})).await;
        let reply = reply.map_err(|status| Problem::unavailable(self.silent(&status)))?;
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

async fn within<T>(
    deadline: Instant,
    call: impl Future<Output = tonic::Result<tonic::Response<T>>>,
) -> tonic::Result<T> {
    Ok(timeout_at(deadline, call).await.map_err(|_| Status::deadline_exceeded("the time is up"))??.into_inner())
}
