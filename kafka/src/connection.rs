//! Client settings, and errors that never show a secret.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaErrorCode;
use rdkafka::{ClientConfig, ClientContext};

/// How long a connection error explains what fails after it, and how often one is logged.
const ERROR_LIFETIME: Duration = Duration::from_secs(15);

/// Each is another name for the second. rdkafka applies properties in no set order, so two names would race.
const ALIASES: [(&str, &str); 12] = [
    ("acks", "request.required.acks"),
    ("auto.commit.enable", "enable.auto.commit"),
    ("bootstrap.servers", "metadata.broker.list"),
    ("compression.type", "compression.codec"),
    ("delivery.timeout.ms", "message.timeout.ms"),
    ("linger.ms", "queue.buffering.max.ms"),
    ("max.in.flight", "max.in.flight.requests.per.connection"),
    ("max.partition.fetch.bytes", "fetch.message.max.bytes"),
    ("retries", "message.send.max.retries"),
    ("sasl.mechanism", "sasl.mechanisms"),
    ("sasl.oauthbearer.client.credentials.client.id", "sasl.oauthbearer.client.id"),
    ("sasl.oauthbearer.client.credentials.client.secret", "sasl.oauthbearer.client.secret"),
];

fn canonical_name(key: &str) -> &str {
    // librdkafka takes `topic.` before any property of a topic. Two of its own names start that way too.
    let is_own_name = key.starts_with("topic.metadata.") || key == "topic.blacklist";
    let key = key.strip_prefix("topic.").filter(|_| !is_own_name).unwrap_or(key);
    ALIASES.iter().find(|(alias, _)| *alias == key).map_or(key, |(_, name)| name)
}

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error("the Kafka settings are not valid: {0}")]
    Settings(String),
    #[error("the topic {0:?} does not exist")]
    NoTopic(String),
    #[error("Kafka does not let this user see the topic {0:?}")]
    Denied(String),
    #[error("the topic {0:?} no longer has the records that were to be read next")]
    Gone(String),
    #[error("{0}")]
    Unavailable(String),
}

/// A librdkafka property. Its value may be a secret, so it is never printed.
#[derive(Clone)]
pub struct Property {
    key: String,
    value: String,
}

impl FromStr for Property {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (key, value) =
            text.split_once('=').ok_or(Error::Settings("a property has no `=`: write KEY=VALUE".into()))?;
        Ok(Self { key: key.trim().into(), value: value.into() })
    }
}

impl fmt::Debug for Property {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}=…", self.key)
    }
}

#[derive(Debug, Clone)]
pub struct Connection {
    pub brokers: String,
    pub properties: Vec<Property>,
}

impl Connection {
    pub fn new(brokers: impl Into<String>) -> Self {
        Self { brokers: brokers.into(), properties: Vec::new() }
    }

    pub(crate) fn is_debugged(&self) -> bool {
        self.properties.iter().any(|property| property.key == "debug")
    }

    /// The user's properties override `defaults`, but not `required`, which correctness rests on. An empty
    /// value unsets a property.
    fn config(&self, defaults: &[(&str, &str)], required: &[(&str, &str)]) -> Result<ClientConfig> {
        let mut config = ClientConfig::new();
        config.set_log_level(RDKafkaLogLevel::Debug);
        let common =
            [("bootstrap.servers", &*self.brokers), ("client.id", "hexwake"), ("reconnect.backoff.max.ms", "1000")];
        let given = self.properties.iter().map(|property| (&*property.key, &*property.value));
        for (key, value) in
            common.into_iter().chain(defaults.iter().copied()).chain(given).chain(required.iter().copied())
        {
            if value.is_empty() {
                config.remove(canonical_name(key))
            } else {
                config.set(canonical_name(key), value)
            };
        }
        let is = |key, value: &str| config.get(key).is_some_and(|set| set.eq_ignore_ascii_case(value));
        let has_tokens = is("sasl.oauthbearer.method", "oidc") || is("enable.sasl.oauthbearer.unsecure.jwt", "true");
        if is("sasl.mechanisms", "OAUTHBEARER") && !has_tokens {
            let why = "OAUTHBEARER would wait for a token for ever: set sasl.oauthbearer.method=oidc";
            return Err(Error::Settings(why.into()));
        }
        Ok(config)
    }

    /// A client that does not produce.
    pub(crate) fn client<C: ClientContext, T: FromClientConfigAndContext<C>>(
        &self,
        context: C,
        defaults: &[(&str, &str)],
        required: &[(&str, &str)],
    ) -> Result<T> {
        // `message.max.bytes` is for producers, but librdkafka refuses a consumer whose fetches are smaller than it.
        let required = [required, &[("message.max.bytes", "")]].concat();
        Self::create(&self.config(defaults, &required)?, context)
    }

    fn create<C: ClientContext, T: FromClientConfigAndContext<C>>(config: &ClientConfig, context: C) -> Result<T> {
        config.create_with_context(context).map_err(|error| match error {
            KafkaError::ClientConfig(_, why, key, value) => {
                Error::Settings(format!("{key}: {}", why.replace(&format!("\"{value}\""), "…")))
            }
            error => Error::Settings(error.to_string()),
        })
    }

    /// A producer that neither loses nor doubles a record when it retries, and partitions keys as Java does.
    pub fn producer<C: ClientContext, T: FromClientConfigAndContext<C>>(
        &self,
        context: C,
        defaults: &[(&str, &str)],
    ) -> Result<T> {
        self.producer_with(context, defaults, &[])
    }

    pub(crate) fn producer_with<C: ClientContext, T: FromClientConfigAndContext<C>>(
        &self,
        context: C,
        defaults: &[(&str, &str)],
        required: &[(&str, &str)],
    ) -> Result<T> {
        let defaults = [
            &[("enable.idempotence", "true"), ("partitioner", "murmur2_random"), ("compression.type", "lz4")],
            defaults,
        ];
        Self::create(&self.config(&defaults.concat(), &[&[("acks", "all")], required].concat())?, context)
    }
}

/// Remembers why a connection last failed, since the calls that then fail say only "timed out".
#[derive(Debug, Clone, Default)]
pub struct Context {
    last_error: Arc<Mutex<Option<(Instant, String)>>>,
}

impl Context {
    pub fn explain(&self, connection: &Connection, error: impl fmt::Display) -> Error {
        let last_error = self.last_error.lock().clone().filter(|(at, _)| at.elapsed() < 2 * ERROR_LIFETIME);
        let cause = last_error.map(|(_, why)| format!(" ({why})")).unwrap_or_default();
        Error::Unavailable(format!("Kafka at {} failed: {error}{cause}", connection.brokers))
    }

    pub(crate) fn note(&self, reason: &str) {
        let mut last_error = self.last_error.lock();
        if last_error.as_ref().is_none_or(|(at, _)| at.elapsed() > ERROR_LIFETIME) {
            tracing::warn!("Kafka: {reason}");
            *last_error = Some((Instant::now(), reason.into()));
        }
    }
}

impl ClientContext for Context {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        match (level, facility) {
            // Each client warns of the properties that are meant for the other kind of client.
            (RDKafkaLogLevel::Debug | RDKafkaLogLevel::Info | RDKafkaLogLevel::Notice, _) | (_, "CONFWARN") => {
                tracing::debug!("Kafka: {message}");
            }
            (_, "FAIL") => self.note(message.split_once("]: ").map_or(message, |(_thread, rest)| rest)),
            _ => tracing::warn!("Kafka: {message}"),
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        use RDKafkaErrorCode::{AllBrokersDown, GroupAuthorizationFailed, PartitionEOF};
        // The first only repeats the errors of the brokers, and the second is none. The third matters only to a
        // member of a group, which reports it.
        if !matches!(error.rdkafka_error_code(), Some(AllBrokersDown | PartitionEOF | GroupAuthorizationFailed)) {
            self.note(reason);
        }
    }
}

impl ConsumerContext for Context {}

#[cfg(test)]
mod tests {
    use rdkafka::producer::FutureProducer;

    use super::*;

    fn with(properties: &[&str]) -> Connection {
        Connection { properties: properties.iter().map(|text| text.parse().unwrap()).collect(), ..Connection::new("") }
    }

    #[test]
    fn a_property_has_the_same_effect_under_each_of_its_names() {
        let given = ["compression.codec=none", "topic.request.required.acks=1", "topic.auto.offset.reset=latest"];
        let config =
            with(&given).config(&[("compression.type", "lz4")], &[("acks", "all"), ("auto.offset.reset", "error")]);
        // Each native configuration takes the properties in another order.
        for _ in 0..20 {
            let fresh = ClientConfig::from_iter(
                config
                    .as_ref()
                    .unwrap()
                    .config_map()
                    .into_iter()
                    .map(|(key, value)| (key.to_string(), value.to_string())),
            );
            let native = fresh.create_native_config().unwrap();
            let values = ["compression.type", "acks", "auto.offset.reset"].map(|key| native.get(key).unwrap());
            assert_eq!(values, ["none", "-1", "error"]);
        }
    }

    #[test]
    fn a_large_limit_on_records_does_not_keep_a_consumer_from_starting() {
        crate::Reader::new(&with(&["message.max.bytes=104857600"]), &[]).unwrap();
    }

    #[test]
    fn a_mechanism_that_has_no_source_of_tokens_is_refused() {
        let error = with(&["sasl.mechanism=OAUTHBEARER"]).config(&[], &[]).unwrap_err();
        assert!(error.to_string().contains("sasl.oauthbearer.method=oidc"));
    }

    #[test]
    fn a_refused_property_is_named_without_its_value() {
        for property in ["sasl.pasword=hunter2", "security.protocol=hunter2"] {
            let connection = Connection { properties: vec![property.parse().unwrap()], ..Connection::new("") };
            let error = connection.producer::<_, FutureProducer<Context>>(Context::default(), &[]).err().unwrap();
            let shown = format!("{error} {connection:?}");
            assert!(error.to_string().contains(&property[..8]) && !shown.contains("hunter2"), "{shown}");
        }
    }
}
