//! The values of the state row and the journal rows, as Protobuf. A tag is never reused.

use hexwake_model::{Event, Layout, wire};

/// Written with every seal, in the same batch as its rows.
#[derive(Clone, PartialEq, prost::Message)]
pub struct State {
    #[prost(uint32, tag = "1")]
    pub version: u32,
    #[prost(message, optional, tag = "2")]
    pub layout: Option<Layout>,
    /// The number of the newest seal; 0 before the first.
    #[prost(uint32, tag = "3")]
    pub seal: u32,
    #[prost(message, repeated, tag = "4")]
    pub offsets: Vec<wire::Offset>,
    #[prost(uint64, tag = "5")]
    pub events: u64,
    #[prost(uint64, tag = "6")]
    pub repeats: u64,
    #[prost(uint64, tag = "7")]
    pub rejected: u64,
    /// A kind's number is its place in this list.
    #[prost(string, repeated, tag = "8")]
    pub kinds: Vec<String>,
    /// The periods that have rows, in order.
    #[prost(sint32, repeated, tag = "9")]
    pub periods: Vec<i32>,
    #[prost(sint64, optional, tag = "10")]
    pub first_ms: Option<i64>,
    #[prost(sint64, optional, tag = "11")]
    pub last_ms: Option<i64>,
    /// The offsets include all that the log held at this time.
    #[prost(sint64, optional, tag = "12")]
    pub complete_at_ms: Option<i64>,
    /// The longest span of any block, and of any directory page: how far before a time a scan must start.
    #[prost(int64, tag = "13")]
    pub block_reach_ms: i64,
    #[prost(int64, tag = "14")]
    pub page_reach_ms: i64,
}

/// Input that is not sealed yet and that no log would bring back.
#[derive(Clone, PartialEq, prost::Message)]
pub struct JournalEntry {
    #[prost(message, repeated, tag = "1")]
    pub events: Vec<Event>,
    #[prost(uint64, tag = "2")]
    pub rejected: u64,
}
