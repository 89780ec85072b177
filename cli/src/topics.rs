//! The `[[topics]]` of the config file: how each topic's records are read.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow, bail, ensure};
use hexwake_decode::{Attributes, Format, IdSource, KindSource, Mapping, TimeSource};
use hexwake_ingest::Topic;
use hexwake_kafka::erasures_topic;
use hexwake_model::check_kind;
use hexwake_model::condition::Condition;
use hexwake_model::time::TimeFormat;
use hexwake_schemas::{Access, Message, Registry, Schemas};
use serde::Deserialize;

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum FormatName {
    #[default]
    Json,
    Avro,
    Protobuf,
    GtfsRealtime,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(untagged, expecting = "a path, or a list of paths")]
enum Paths {
    One(String),
    Many(Vec<String>),
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TopicSettings {
    pub name: String,
    format: FormatName,
    /// Empty for none.
    dead_letter_topic: Option<String>,
    kind: Option<String>,
    kind_path: Option<String>,
    id: Option<Paths>,
    id_separator: Option<String>,
    id_from_key: bool,
    lat: Option<String>,
    lon: Option<String>,
    time: Option<String>,
    time_from_record: bool,
    time_format: Option<String>,
    timezone: Option<String>,
    each: Option<String>,
    r#where: Option<String>,
    position: Option<String>,
    scale: Option<f64>,
    keep: Option<Paths>,
    drop: Option<Paths>,
    rename: BTreeMap<String, String>,
    registry: Option<String>,
    registry_token: Option<String>,
    registry_ca: Option<PathBuf>,
    registry_certificate: Option<PathBuf>,
    registry_key: Option<PathBuf>,
    descriptor: Option<PathBuf>,
    message: Option<String>,
}

impl From<Paths> for Vec<String> {
    fn from(paths: Paths) -> Self {
        match paths {
            Paths::One(path) => vec![path],
            Paths::Many(paths) => paths,
        }
    }
}

/// A mapping's `where`.
pub fn condition(text: Option<&str>) -> anyhow::Result<Option<Arc<Condition>>> {
    let parsed = text.map(Condition::parse).transpose();
    Ok(parsed.map_err(|why| anyhow!("where is not valid: {why}"))?.map(Arc::new))
}

fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

fn is_legal(name: &str) -> bool {
    (1..250).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

impl TopicSettings {
    /// A topic with no mapping.
    pub fn plain(name: &str, registry: Option<String>) -> Self {
        Self { name: name.into(), registry, ..Self::default() }
    }

    fn schemas(&self) -> anyhow::Result<Schemas> {
        let identity = match (&self.registry_certificate, &self.registry_key) {
            (Some(certificate), Some(key)) => Some((read(certificate)?, read(key)?)),
            (None, None) => None,
            _ => bail!("registry_certificate and registry_key go together"),
        };
        let authority = self.registry_ca.as_deref().map(read).transpose()?;
        let has_access = identity.is_some() || authority.is_some() || self.registry_token.is_some();
        Ok(match (&self.registry, &self.descriptor, &self.message) {
            (Some(url), None, None) => {
                let access = Access { token: self.registry_token.clone(), authority, identity };
                Schemas::Registry(Registry::new(url, &self.name, access).map_err(anyhow::Error::msg)?.into())
            }
            (Some(_), ..) => bail!("registry excludes descriptor and message: keep one or the other"),
            _ if has_access || self.format == FormatName::Avro => bail!("give the schema registry's URL as `registry`"),
            (None, Some(path), Some(name)) => {
                let message = Message::new(&read(path)?, name);
                Schemas::Protobuf(
                    message.map_err(|why| anyhow!("cannot use the descriptor {}: {why}", path.display()))?,
                )
            }
            (None, None, None) => Schemas::None,
            _ => bail!("descriptor and message go together"),
        })
    }

    pub fn topic(self) -> anyhow::Result<Topic> {
        let dead_letters = Some(self.dead_letter_topic.clone().unwrap_or(format!("{}.dead", self.name)))
            .filter(|name| !name.is_empty());
        ensure!(
            is_legal(&self.name) && dead_letters.as_deref().is_none_or(is_legal),
            "a topic's name needs 1 to 249 of a-z, A-Z, 0-9, `.`, `_` and `-`"
        );
        self.kind.as_deref().map(check_kind).transpose()?;

        let (name, format, dead_letter_topic) = (self.name.clone(), self.format, self.dead_letter_topic.clone());
        let unmapped = |kind| self == Self { name: name.clone(), format, dead_letter_topic, kind, ..Self::default() };
        let schemas = self.schemas()?;
        let format = match (format, self.kind.clone()) {
            (FormatName::Json | FormatName::Avro, _) => Format::Events(self.mapping()?),
            (FormatName::Protobuf, _) if !matches!(schemas, Schemas::None) => Format::Events(self.mapping()?),
            (FormatName::Protobuf, _) if unmapped.clone()(None) => Format::default(),
            (FormatName::Protobuf, _) => bail!(
                "a Protobuf batch names all its fields itself: leave out the mapping, or for messages of your own, give registry, or descriptor and message"
            ),
            (FormatName::GtfsRealtime, Some(kind)) if unmapped(Some(kind.clone())) => Format::GtfsRealtime { kind },
            (FormatName::GtfsRealtime, _) => {
                bail!("gtfs-realtime takes a kind, as in kind = \"bus\", and no other mapping")
            }
        };
        Ok(Topic { name, format, schemas, dead_letters })
    }

    fn mapping(self) -> anyhow::Result<Mapping> {
        let separator = self.id_separator.unwrap_or("/".into());
        let mapping = Mapping {
            each: self.each,
            condition: condition(self.r#where.as_deref())?,
            position: self.position,
            scale: self.scale,
            attributes: Attributes {
                keep: self.keep.map(Vec::from),
                drop: self.drop.map(Vec::from).unwrap_or_default(),
                rename: self.rename.into_iter().collect(),
            },
            kind: match (self.kind, self.kind_path) {
                (None, None) => KindSource::Usual,
                (Some(kind), None) => KindSource::Fixed(kind),
                (None, Some(path)) => KindSource::Path(path),
                _ => bail!("kind and kind_path exclude each other: keep one"),
            },
            id: match (self.id, self.id_from_key) {
                (None, false) => IdSource::Usual,
                (None, true) => IdSource::RecordKey,
                (Some(Paths::One(path)), false) => IdSource::Joined { paths: vec![path], separator },
                (Some(Paths::Many(paths)), false) if !paths.is_empty() => IdSource::Joined { paths, separator },
                _ => bail!("give either id, with at least one path, or id_from_key"),
            },
            lat: self.lat,
            lon: self.lon,
            time: match (self.time, self.time_from_record) {
                (None, false) => TimeSource::Usual,
                (None, true) => TimeSource::Record,
                (Some(path), false) => TimeSource::Path(path),
                _ => bail!("time and time_from_record exclude each other: keep one"),
            },
            time_format: match (self.time_format, self.timezone) {
                (None, None) => TimeFormat::default(),
                (pattern, zone) => TimeFormat::new(pattern, zone.as_deref()).map_err(anyhow::Error::msg)?,
            },
        };
        mapping.check().map_err(anyhow::Error::msg)?;
        Ok(mapping)
    }
}

/// The topics of the config file, and those of `plain` that it does not describe.
pub fn topics(plain: &[String], described: &[TopicSettings]) -> anyhow::Result<Vec<Topic>> {
    let mut all = described.to_vec();
    for name in plain {
        if all.iter().all(|topic| topic.name != *name) {
            all.push(TopicSettings::plain(name, None));
        }
    }
    let topics = all.iter().map(|topic| topic.clone().topic().with_context(|| format!("topic {:?}", topic.name)));
    let topics = topics.collect::<anyhow::Result<Vec<_>>>()?;
    for (index, Topic { name, .. }) in topics.iter().enumerate() {
        ensure!(topics[..index].iter().all(|other| other.name != *name), "topic {name:?} is described twice: keep one");
        let controls = topics.iter().any(|other| erasures_topic(&other.name) == *name);
        ensure!(!controls, "topic {name:?} is where erasures are kept, and holds no positions: leave it out");
        let loops = topics.iter().any(|other| other.dead_letters.as_ref() == Some(name));
        ensure!(
            !loops,
            "topic {name:?} is both read and written as a dead-letter topic: choose another dead_letter_topic"
        );
    }
    Ok(topics)
}

/// The one that was `chosen`, or else one named after the first topic: of `plain`, or without any, of the config file.
pub fn alerts_topic(chosen: Option<String>, plain: &[String], topics: &[Topic]) -> anyhow::Result<String> {
    let Some(alerts) = chosen else {
        let first = plain.first().or(topics.first().map(|topic| &topic.name)).context("there is no topic to read")?;
        return Ok(format!("{first}.alerts"));
    };
    let state = format!("{alerts}.state");
    ensure!(!alerts.is_empty() && is_legal(&state), "--alerts-topic needs 1 to 243 of a-z, A-Z, 0-9, `.`, `_` and `-`");
    let mut used = topics
        .iter()
        .flat_map(|topic| [Some(topic.name.clone()), Some(erasures_topic(&topic.name)), topic.dead_letters.clone()]);
    match used.find_map(|name| name.filter(|name| [&alerts, &state].contains(&name))) {
        Some(name) => bail!("the topic {name:?} has another use already: choose another --alerts-topic"),
        None => Ok(alerts),
    }
}
