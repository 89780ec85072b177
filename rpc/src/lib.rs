//! The gRPC service between query and ingest. Its messages are in `hexwake_model::wire`.

use std::sync::Arc;

use hexwake_model::wire::{Chunk, Moves};
use tonic::codegen::BoxStream;
use tonic::service::Routes;

tonic::include_proto!("hexwake.tablets");

type Service = dyn tablets_server::Tablets<WatchStream = BoxStream<Moves>, BackupStream = BoxStream<Chunk>>;

/// The service, for a caller in its own process, who needs no socket.
#[derive(Clone)]
pub struct InProcess {
    pub service: Arc<Service>,
    /// The same, in the form that the generated client calls.
    pub routes: Routes,
}

impl InProcess {
    /// What stands in messages in place of an address.
    pub const ADDRESS: &str = "localhost";

    pub fn new(
        service: Arc<impl tablets_server::Tablets<WatchStream = BoxStream<Moves>, BackupStream = BoxStream<Chunk>>>,
    ) -> Self {
        let server = tablets_server::TabletsServer::from_arc(service.clone());
        Self { service, routes: Routes::new(server.max_decoding_message_size(MAX_MESSAGE_BYTES)) }
    }
}

impl std::fmt::Debug for InProcess {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(Self::ADDRESS)
    }
}

/// The metadata key of the secret that the processes share.
pub const SECRET_KEY: &str = "hexwake-secret";

/// Of all that processes say to each other. It rises with each release that changes that. There is no 3, which the release
/// with 2 would have let in.
pub const PROTOCOL: u32 = 6;
/// The metadata key by which a query process states its own.
pub const PROTOCOL_KEY: &str = "hexwake-protocol";

/// The first release states none.
pub fn check_protocol(peer: &str, theirs: Option<u32>) -> Result<(), String> {
    match theirs.unwrap_or(1) {
        PROTOCOL => Ok(()),
        theirs => Err(format!(
            "{peer} has protocol {theirs}, which does not work with {PROTOCOL}: run the same release in all processes"
        )),
    }
}

/// The bound on a gRPC message in either direction.
pub const MAX_MESSAGE_BYTES: usize = 256 << 20;
