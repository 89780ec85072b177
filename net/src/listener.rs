use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::pin::Pin;
use std::time::Duration;

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, stream};
use openssl::ssl::{Ssl, SslAcceptor, SslFiletype, SslMethod};
use tokio::net::{TcpListener, TcpStream};
use tokio_openssl::SslStream;

use crate::{Connection, TlsError};

const MAX_HANDSHAKES: usize = 1024;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// The kernel takes milliseconds in 31 bits.
const MAX_PATIENCE: Duration = Duration::from_millis(i32::MAX as u64);

pub struct Listener {
    tcp: TcpListener,
    address: SocketAddr,
    tls: Option<SslAcceptor>,
}

impl Listener {
    pub async fn bind(address: &str) -> io::Result<Self> {
        let tcp = TcpListener::bind(address).await?;
        Ok(Self { address: tcp.local_addr()?, tcp, tls: None })
    }

    /// Both files are PEM.
    pub fn with_tls(self, chain: &Path, key: &Path) -> Result<Self, TlsError> {
        let mut tls = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls_server()).expect("OpenSSL has TLS");
        tls.set_certificate_chain_file(chain).map_err(TlsError::of(chain, "a certificate"))?;
        let keyed = tls.set_private_key_file(key, SslFiletype::PEM).and_then(|()| tls.check_private_key());
        keyed.map_err(TlsError::of(key, "that certificate's key"))?;
        Ok(Self { tls: Some(tls.build()), ..self })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn url(&self) -> String {
        format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, self.address)
    }

    /// It never ends. A connection is cut when its peer has taken nothing that was sent to it for `patience`.
    pub fn connections(self, patience: Duration) -> BoxStream<'static, Connection> {
        let Self { tcp, tls, .. } = self;
        let accepted =
            stream::poll_fn(move |context| tcp.poll_accept(context).map(Some)).filter_map(async |accepted| {
                if let Err(error) = &accepted {
                    // Out of file descriptors, most likely, which takes a moment to pass.
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(200)).await;
                }
                accepted.ok()
            });
        let opened =
            accepted.map(move |(tcp, _)| tokio::time::timeout(HANDSHAKE_TIMEOUT, open(tcp, tls.clone(), patience)));
        opened
            .buffer_unordered(MAX_HANDSHAKES)
            .filter_map(async |opened| {
                opened.ok()?.inspect_err(|error| tracing::debug!("a connection failed: {error}")).ok()
            })
            .boxed()
    }
}

async fn open(tcp: TcpStream, tls: Option<SslAcceptor>, patience: Duration) -> io::Result<Connection> {
    tcp.set_nodelay(true)?;
    socket2::SockRef::from(&tcp).set_tcp_user_timeout(Some(patience.min(MAX_PATIENCE)))?;
    let Some(tls) = tls else { return Ok(Box::new(tcp)) };
    let mut secured = SslStream::new(Ssl::new(tls.context())?, tcp)?;
    Pin::new(&mut secured).accept().await.map_err(io::Error::other)?;
    Ok(Box::new(secured))
}
