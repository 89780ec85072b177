//! The ids of server-sent alerts. Their offsets count everyone's alerts, so a token with limits gets them encrypted.
//!
//! The key comes from the identity of the topic, which every query process knows, and which such a token is never shown.

use hexwake_model::random_id;
use hexwake_model::stored::AlertCursor;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::digest::{SHA256, digest};

use crate::cursor;

/// The log of a cursor from before the topic was made. It stands for the start of whichever topic comes.
pub const NO_LOG: u64 = 0;
/// The log of a sealed cursor, and so of one that another topic's key has sealed.
const OTHER_LOG: u64 = 1;

fn key(log: u64) -> LessSafeKey {
    let key = UnboundKey::new(&CHACHA20_POLY1305, digest(&SHA256, &log.to_be_bytes()).as_ref());
    LessSafeKey::new(key.expect("a digest is as long as a key"))
}

/// Two sealed ids differ even if their offsets do not, and are equally long.
pub fn encode(place: &AlertCursor, is_limited: bool) -> String {
    if !is_limited || place.log == NO_LOG {
        return cursor::encode(place);
    }
    let random = [random_id(), random_id()].map(u64::to_be_bytes);
    let nonce: [u8; NONCE_LEN] = std::array::from_fn(|at| random.as_flattened()[at]);
    let mut offsets = Vec::from_iter(place.next.iter().flat_map(|next| next.to_be_bytes()));
    let sealed =
        key(place.log).seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut offsets);
    sealed.expect("they are few");
    cursor::encode(&AlertCursor { log: OTHER_LOG, next: Vec::new(), sealed: [&nonce[..], &offsets].concat() })
}

/// Leaves a cursor as it is, unless it was sealed for this log.
pub fn unseal(cursor: AlertCursor, log: u64) -> AlertCursor {
    let open = |mut sealed: Vec<u8>| {
        let (nonce, offsets) = sealed.split_first_chunk_mut()?;
        let offsets = key(log).open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), offsets).ok()?;
        let next = offsets.as_chunks().0.iter().copied().map(i64::from_be_bytes).collect();
        Some(AlertCursor { log, next, sealed: Vec::new() })
    };
    open(cursor.sealed.clone()).unwrap_or(cursor)
}
