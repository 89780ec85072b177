use std::io;
use std::path::Path;
use std::pin::Pin;

use openssl::ssl::{SslConnector, SslMethod};
use openssl::x509::X509VerifyResult;
use openssl::x509::store::X509StoreBuilder;
use tokio::net::TcpStream;
use tokio_openssl::SslStream;

use crate::{Connection, TlsError};

/// The default connects without TLS.
#[derive(Debug, Clone, Default)]
pub struct Connector(Option<SslConnector>);

impl Connector {
    /// Trusts only the certificates in `authority`, or else the system's.
    pub fn with_tls(authority: Option<&Path>) -> Result<Self, TlsError> {
        let mut tls = SslConnector::builder(SslMethod::tls_client()).expect("OpenSSL has TLS");
        if let Some(path) = authority {
            let trusted = X509StoreBuilder::new().and_then(|none| {
                tls.set_cert_store(none.build());
                tls.set_ca_file(path)
            });
            trusted.map_err(TlsError::of(path, "a certificate authority"))?;
        }
        Ok(Self(Some(tls.build())))
    }

    pub async fn connect(&self, host: &str, port: u16) -> io::Result<Connection> {
        let host = host.trim_matches(['[', ']']);
        let tcp = TcpStream::connect((host, port)).await?;
        tcp.set_nodelay(true)?;
        let Some(tls) = &self.0 else { return Ok(Box::new(tcp)) };
        let mut secured = SslStream::new(tls.configure()?.into_ssl(host)?, tcp)?;
        match (Pin::new(&mut secured).connect().await, secured.ssl().verify_result()) {
            (Ok(()), _) => Ok(Box::new(secured)),
            (Err(error), X509VerifyResult::OK) => Err(io::Error::other(format!("TLS failed: {error}"))),
            (Err(_), refusal) => Err(io::Error::other(format!("its certificate is not trusted: {refusal}"))),
        }
    }
}
