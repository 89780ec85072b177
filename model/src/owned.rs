//! The `Event` of `proto/stored.proto`, written out so that short names need no allocation. With the `String`s
//! that prost generates, the allocator took a seventh of a large answer's time.

use std::cell::RefCell;

use compact_str::CompactString;
use prost::bytes::{Buf, BufMut};
use prost::encoding::{self, DecodeContext, WireType, sint32, sint64, string};
use prost::{DecodeError, Message};

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Event {
    pub kind: CompactString,
    pub id: CompactString,
    pub ts_ms: i64,
    pub lat_e7: i32,
    pub lon_e7: i32,
    /// A JSON object in canonical form, or empty.
    pub attrs: String,
}

impl Event {
    fn texts(&self) -> impl Iterator<Item = (u32, &str)> {
        [(1, &*self.kind), (2, &self.id), (6, &self.attrs)].into_iter().filter(|(_, text)| !text.is_empty())
    }
}

impl Message for Event {
    fn encode_raw(&self, out: &mut impl BufMut) {
        for (tag, text) in self.texts() {
            encoding::encode_key(tag, WireType::LengthDelimited, out);
            encoding::encode_varint(text.len() as u64, out);
            out.put_slice(text.as_bytes());
        }
        sint64::encode(3, &self.ts_ms, out);
        sint32::encode(4, &self.lat_e7, out);
        sint32::encode(5, &self.lon_e7, out);
    }

    fn encoded_len(&self) -> usize {
        let text_len =
            |(tag, text): (u32, &str)| encoding::key_len(tag) + prost::length_delimiter_len(text.len()) + text.len();
        self.texts().map(text_len).sum::<usize>()
            + sint64::encoded_len(3, &self.ts_ms)
            + sint32::encoded_len(4, &self.lat_e7)
            + sint32::encoded_len(5, &self.lon_e7)
    }

    fn merge_field(
        &mut self,
        tag: u32,
        form: WireType,
        bytes: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        thread_local!(static NAME: RefCell<String> = RefCell::default());
        match tag {
            1 | 2 => NAME.with_borrow_mut(|name| {
                string::merge(form, name, bytes, context)?;
                *if tag == 1 { &mut self.kind } else { &mut self.id } = name.as_str().into();
                Ok(())
            }),
            3 => sint64::merge(form, &mut self.ts_ms, bytes, context),
            4 => sint32::merge(form, &mut self.lat_e7, bytes, context),
            5 => sint32::merge(form, &mut self.lon_e7, bytes, context),
            6 => string::merge(form, &mut self.attrs, bytes, context),
            _ => encoding::skip_field(form, tag, bytes, context),
        }
    }

    fn clear(&mut self) {
        *self = Self::default();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bytes_are_those_of_the_schema() {
        let event = Event { kind: "é".into(), id: "7".into(), ts_ms: -1, lat_e7: 1, lon_e7: 64, attrs: "{}".into() };
        let bytes = b"\x0a\x02\xc3\xa9\x12\x017\x32\x02{}\x18\x01\x20\x02\x28\x80\x01";
        assert_eq!((event.encode_to_vec(), event.encoded_len()), (bytes.to_vec(), bytes.len()));
        assert_eq!(Event::decode(&bytes[..]), Ok(event));
        assert!(Event::decode(&bytes[..3]).is_err() && Event::decode(&b"\x0a\x01\xc3"[..]).is_err());

        let long = Event { id: "x".repeat(256).into(), ..Event::default() };
        assert_eq!(Event::decode_length_delimited(&long.encode_length_delimited_to_vec()[..]), Ok(long));
    }
}
