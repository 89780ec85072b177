//! A client of server-sent events that shares no code with the product's.

use std::time::Duration;

use serde_json::Value;

use crate::harness::*;

pub struct Sse {
    response: reqwest::Response,
    unread: Vec<u8>,
    pub last_id: String,
}

impl Sse {
    #[track_caller]
    pub fn open(api: &Api, path: &str) -> Self {
        Self::resume(api, path, "")
    }

    #[track_caller]
    pub fn resume(api: &Api, path: &str, last_id: &str) -> Self {
        let request = reqwest::Client::builder().no_proxy().build().unwrap().get(format!("{}{path}", api.url));
        let response = block_on(async { request.header("last-event-id", last_id).send().await }).unwrap();
        assert!(response.status() == 200, "{:?}", block_on(response.text()));
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        Self { response, unread: Vec::new(), last_id: last_id.into() }
    }

    /// The lines up to the next empty one. `None` at the end of the stream.
    fn block(&mut self) -> Option<String> {
        loop {
            if let Some(end) = self.unread.windows(2).position(|pair| pair == b"\n\n") {
                let block = String::from_utf8(self.unread.drain(..end + 2).collect()).unwrap();
                if let Some(id) = field(&block, "id: ") {
                    self.last_id = id.into();
                }
                return Some(block);
            }
            let chunk = block_on(async { tokio::time::timeout(Duration::from_secs(60), self.response.chunk()).await });
            self.unread.extend(chunk.expect("the stream is not even kept alive").ok()??);
        }
    }

    /// The id that a stream of alerts starts with.
    pub fn first_id(&mut self) -> String {
        self.block();
        self.last_id.clone()
    }

    /// An event's name and data.
    #[track_caller]
    pub fn next(&mut self) -> (String, Value) {
        eventually("an event", || {
            let block = self.block().expect("the stream has ended");
            Some((field(&block, "event: ")?.into(), serde_json::from_str(field(&block, "data: ").unwrap()).unwrap()))
        })
    }

    pub fn has_ended(&mut self) -> bool {
        self.block().is_none()
    }
}

fn field<'a>(block: &'a str, start: &str) -> Option<&'a str> {
    block.lines().find_map(|line| line.strip_prefix(start))
}
