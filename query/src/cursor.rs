//! Cursors and tokens: messages that clients carry and do not read.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use prost::Message;
use xxhash_rust::xxh3::xxh3_64;

fn checksum(bytes: &[u8]) -> [u8; 4] {
    (xxh3_64(bytes) as u32).to_be_bytes()
}

pub fn encode(message: &impl Message) -> String {
    let mut bytes = message.encode_to_vec();
    bytes.extend(checksum(&bytes));
    URL_SAFE_NO_PAD.encode(bytes)
}

/// The checksum catches text that was cut short, which might still be a valid message.
pub fn decode<M: Message + Default>(text: &str) -> Option<M> {
    let bytes = URL_SAFE_NO_PAD.decode(text).ok()?;
    let (message, sum) = bytes.split_last_chunk()?;
    M::decode(message).ok().filter(|_| checksum(message) == *sum)
}
