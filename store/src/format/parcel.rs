//! A batch as it travels between the nodes of a cluster, as Protobuf. A tag is never reused.

use super::meta::Erasure;

#[derive(Clone, PartialEq, prost::Message)]
pub struct Parcel {
    #[prost(message, repeated, tag = "1")]
    pub spans: Vec<Span>,
    /// It comes after the events.
    #[prost(message, optional, tag = "2")]
    pub erasure: Option<Erasure>,
    /// Kafka's timestamp of the first source record.
    #[prost(sint64, optional, tag = "3")]
    pub first_record_ms: Option<i64>,
}

/// One tablet's share of the records `from..to` of one partition, column by column.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Span {
    #[prost(fixed64, tag = "1")]
    pub log: u64,
    #[prost(int32, tag = "2")]
    pub partition: i32,
    #[prost(int64, tag = "3")]
    pub from: i64,
    #[prost(int64, tag = "4")]
    pub to: i64,
    /// Its router found no earlier work to go on from, and began here.
    #[prost(bool, tag = "5")]
    pub first: bool,
    /// Each event's offset and time, less those of the event before.
    #[prost(sint64, repeated, tag = "6")]
    pub offset_steps: Vec<i64>,
    #[prost(sint64, repeated, tag = "7")]
    pub time_steps: Vec<i64>,
    #[prost(sfixed32, repeated, tag = "8")]
    pub lats_e7: Vec<i32>,
    #[prost(sfixed32, repeated, tag = "9")]
    pub lons_e7: Vec<i32>,
    /// For each event, the bytes of its kind, its id and its attributes in `text`.
    #[prost(uint32, repeated, tag = "10")]
    pub lengths: Vec<u32>,
    #[prost(string, tag = "11")]
    pub text: String,
    /// The offset of each invalid event.
    #[prost(int64, repeated, tag = "12")]
    pub rejected: Vec<i64>,
    /// With `first`: the operator has allowed that records before it are missing.
    #[prost(bool, tag = "13")]
    pub skips: bool,
}
