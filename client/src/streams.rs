//! Reads server-sent events.

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use reqwest::Url;
use serde_json::Value;
use sse_stream::{Sse, SseStream};

use crate::{Client, Error, Result};

pub struct ServerEvent {
    pub name: String,
    /// JSON.
    pub data: String,
}

pub struct ServerEvents {
    url: Url,
    blocks: BoxStream<'static, std::result::Result<Sse, sse_stream::Error>>,
    /// As `cursor`, it makes a new stream of alerts go on where this one is.
    pub last_id: Option<String>,
}

impl Client {
    /// `route` is `stream` or `alerts`, and `parameters` is a JSON object.
    pub async fn events(&self, route: &str, parameters: &Value) -> Result<ServerEvents> {
        let response = self.start(self.http.post(self.route(&[route])).json(parameters)).await?;
        let blocks = SseStream::new(reqwest::Body::from(response)).boxed();
        Ok(ServerEvents { url: self.url.clone(), blocks, last_id: None })
    }
}

impl ServerEvents {
    /// A stream has no end of its own, so the end of its connection is an error.
    pub async fn next(&mut self) -> Result<ServerEvent> {
        loop {
            let broken = |cause: &str| Error::Unreachable { url: self.url.clone(), cause: cause.into() };
            let block = self.blocks.next().await.and_then(|block| block.ok());
            let Sse { event, data, id, .. } = block.ok_or_else(|| broken("the stream has ended"))?;
            self.last_id = id.or(self.last_id.take());
            match event.zip(data) {
                Some((name, data)) if name == "reset" => {
                    let reset: Value = crate::parse(data.as_bytes())?;
                    return Err(Error::Refused {
                        status: 503,
                        detail: reset["detail"].as_str().unwrap_or(&data).into(),
                    });
                }
                Some((name, data)) => return Ok(ServerEvent { name, data }),
                None => {}
            }
        }
    }
}
