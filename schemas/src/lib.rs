//! Reads the records of a topic, also those that need a schema. They become the same fields that JSON does, and the
//! topic's mapping takes it from there.

mod avro;
mod cache;
mod protobuf;
mod registry;
mod values;

use std::sync::Arc;

use hexwake_batch::{AttrsRef, Splitter};
use hexwake_decode::{Decoder, Fields, Format, IdSource, RecordContext, Skipped, Value, schema_id};
use hexwake_model::{Cause, EventRef, Invalid};

pub use self::avro::Avro;
pub use self::cache::Waiting;
use self::cache::{Cache, Loaded};
pub use self::protobuf::Message;
use self::registry::SchemaId;
pub use self::registry::{Access, Registry};

/// Where a topic's records get their schema.
#[derive(Debug, Clone, Default)]
pub enum Schemas {
    /// They need none.
    #[default]
    None,
    Registry(Arc<Registry>),
    Protobuf(Message),
}

/// What a registry has for an id.
enum Schema {
    Avro(Avro),
    Protobuf(protobuf::File),
    Json,
}

/// A record without its frame.
pub enum Content<'a> {
    /// For the decoder of JSON, Hexwake's batches and GTFS-Realtime.
    Bytes(&'a [u8]),
    Decoded(Value<'a>),
}

impl Schema {
    fn read<'a>(&'a self, bytes: &'a [u8]) -> Result<Content<'a>, Invalid> {
        match self {
            Self::Avro(avro) => avro.decode(bytes).map(Content::Decoded),
            Self::Protobuf(file) => file.decode(bytes).map(Content::Decoded),
            Self::Json => Ok(Content::Bytes(bytes)),
        }
    }
}

/// The registry's schemas of one record. Any reader of its topic can read it with these.
#[derive(Default)]
pub struct Prepared {
    key: Option<Loaded>,
    value: Option<Loaded>,
}

pub struct TopicReader {
    decoder: Decoder,
    splitter: Splitter,
    message: Option<Message>,
    cache: Option<Cache>,
    reads_keys: bool,
}

impl TopicReader {
    pub fn new(format: &Format, schemas: &Schemas) -> Self {
        Self {
            decoder: Decoder::new(format.clone()),
            splitter: Splitter::default(),
            message: if let Schemas::Protobuf(message) = schemas { Some(message.clone()) } else { None },
            cache: if let Schemas::Registry(registry) = schemas { Some(Cache::new(registry.clone())) } else { None },
            reads_keys: matches!(format, Format::Events(mapping) if matches!(mapping.id, IdSource::RecordKey)),
        }
    }

    /// Gets the schemas of a record. It takes at most a moment.
    #[inline]
    pub fn prepare(&mut self, key: Option<&[u8]>, value: &[u8]) -> Result<Prepared, Waiting> {
        let Some(cache) = &mut self.cache else { return Ok(Prepared::default()) };
        let mut load = |bytes: Option<&[u8]>, is_of_key| {
            bytes.and_then(schema_id).map(|(id, _)| cache.load(SchemaId { id, is_of_key })).transpose()
        };
        Ok(Prepared { key: load(key.filter(|_| self.reads_keys), true)?, value: load(Some(value), false)? })
    }

    pub fn content<'a>(&'a self, bytes: &'a [u8], prepared: &'a Prepared) -> Result<Content<'a>, Invalid> {
        content(self.message.as_ref(), &prepared.value, bytes)
    }

    /// Reports each event of a record, valid or not, in order.
    #[inline]
    pub fn record(
        &mut self,
        value: &[u8],
        prepared: &Prepared,
        context: RecordContext<'_>,
        mut report: impl FnMut(Result<(EventRef<'_>, AttrsRef<'_>), Invalid>),
    ) -> Skipped {
        let Self { decoder, splitter, message, cache, .. } = self;
        if message.is_none() && cache.is_none() {
            return decoder.typed_record(value, context, splitter, report);
        }
        let is_protobuf = message.is_some() || matches!(prepared.value.as_deref(), Some(Ok(Schema::Protobuf(_))));
        let framed_key = context.key.filter(|_| prepared.key.is_some());
        let read = framed_key.map(|key| key_text(content(None, &prepared.key, key)?)).transpose().and_then(|key| {
            let context = RecordContext { key: key.as_ref().map(String::as_bytes).or(context.key), ..context };
            Ok(match content(message.as_ref(), &prepared.value, value)? {
                Content::Bytes(bytes) => decoder.typed_record(bytes, context, splitter, &mut report),
                Content::Decoded(Value::Object(fields)) => decoder.document(fields, context, |event| {
                    let event = if is_protobuf { event.and_then(protobuf::refuse_unset) } else { event };
                    report(event.map(|event| (event, splitter.take(event.attrs))))
                }),
                Content::Decoded(_) => {
                    return Err(Cause::Syntax.because("the schema must be that of a record with fields"));
                }
            })
        });
        read.unwrap_or_else(|invalid| {
            report(Err(invalid));
            Skipped::default()
        })
    }
}

fn content<'a>(message: Option<&Message>, schema: &'a Option<Loaded>, bytes: &'a [u8]) -> Result<Content<'a>, Invalid> {
    match (schema_id(bytes), schema.as_deref(), message) {
        (Some((_, rest)), Some(schema), _) => schema.as_ref().map_err(Invalid::clone)?.read(rest),
        // No message starts with a zero, and the decoder says what such a record needs.
        (None, _, Some(message)) if !bytes.is_empty() => message.decode(bytes).map(Content::Decoded),
        _ => Ok(Content::Bytes(bytes)),
    }
}

/// A key that is a text or a number, or a record of one.
fn key_text(key: Content<'_>) -> Result<String, Invalid> {
    let mut value = match key {
        Content::Decoded(value) => Some(value),
        Content::Bytes(json) => {
            serde_json::from_slice::<&serde_json::value::RawValue>(json).ok().map(|json| Value::Json(json.get().into()))
        }
    };
    let text = match value.as_mut().map(Value::open).transpose()? {
        Some(Value::Object(Fields(fields))) if fields.len() == 1 => fields[0].1.scalar(),
        other => other.and_then(|value| value.scalar()),
    };
    text.map(String::from)
        .ok_or_else(|| Cause::Id.because("the id is taken from the key, which must hold one text or number"))
}
