//! `preview`: what ingest would make of a topic's last records. It stores nothing, and commits no offset.

use std::io::{Cursor, Write};
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use clap::Args;
use hexwake_decode::{self, Fields, IdSource, KindSource, RecordContext, TimeSource, Value};
use hexwake_files::{Input, Options};
use hexwake_ingest::Topic;
use hexwake_kafka::{Connection, Inspector, Next, Scan};
use hexwake_model::render::Style;
use hexwake_model::time::now_ms;
use hexwake_model::{Invalid, printable};
use hexwake_schemas::{Content, Prepared, TopicReader, Waiting};

use crate::options::{DEFAULT_TOPIC, Horizon, Kafka};
use crate::output::write_table;
use crate::settings::Settings;
use crate::topics::TopicSettings;

const PATIENCE: Duration = Duration::from_secs(5);
const MAX_BYTES: usize = 256 << 20;
const SHOWN_EVENTS: usize = 20;
const SHOWN_ERRORS: usize = 5;

#[derive(Args)]
pub struct Preview {
    #[command(flatten)]
    kafka: Kafka,
    /// If the config file describes it, that mapping is tried. Otherwise one is proposed
    #[arg(long, default_value = DEFAULT_TOPIC)]
    topic: String,
    /// How many of each partition's last records to read
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    records: u32,
    /// The schema registry of a topic that the config file does not describe
    #[arg(long, value_name = "URL")]
    registry: Option<String>,
    #[command(flatten)]
    horizon: Horizon,
}

struct Record {
    place: String,
    key: Option<Vec<u8>>,
    value: Vec<u8>,
    ts_ms: Option<i64>,
}

#[derive(Default)]
struct Outcome {
    /// The first, as JSON.
    shown: Vec<String>,
    events: usize,
    skipped: u64,
    errors: Vec<String>,
    invalid: usize,
}

impl Preview {
    pub fn run(self, settings: &Settings) -> anyhow::Result<()> {
        let records = self.last_records(&self.kafka.connection(settings)?)?;
        let described = settings.topics.iter().find(|topic| topic.name == self.topic);
        let unmapped = || TopicSettings::plain(&self.topic, self.registry.clone());
        let topic = described.cloned().unwrap_or_else(unmapped).topic()?;
        let mut outcome = self.try_on(&topic, &records)?;
        let mut out = std::io::stdout();
        if described.is_none() && outcome.events == 0 {
            let proposals = self.propose(&topic, &records).with_context(|| {
                let cause = outcome.errors.first().map_or("", |first| first);
                format!("no mapping could be proposed, and without one: {cause}")
            })?;
            let mut best = "";
            for proposal in &proposals {
                let proposed = toml::from_str::<TopicSettings>(proposal)?.topic()?;
                let tried = self.try_on(&Topic { schemas: topic.schemas.clone(), ..proposed }, &records)?;
                if best.is_empty() || tried.events > outcome.events {
                    (best, outcome) = (proposal, tried);
                }
                if outcome.invalid == 0 {
                    break;
                }
            }
            let registry = if self.registry.is_some() { "registry = \"…\"\n" } else { "" };
            writeln!(
                out,
                "This mapping comes closest. Check it, and add it to the config file:\n\n[[topics]]\n{best}{registry}"
            )?;
        }
        let Outcome { shown, events, skipped, errors, invalid } = outcome;
        write_table(&shown.iter().map(|line| serde_json::from_str(line)).collect::<Result<Vec<_>, _>>()?, &mut out)?;
        writeln!(
            out,
            "\n{} records: {events} events would be stored, {skipped} skipped and {invalid} rejected",
            records.len()
        )?;
        errors.iter().try_for_each(|error| writeln!(out, "  {}", printable(error)))?;
        ensure!(invalid == 0, "some events would be rejected");
        Ok(())
    }

    /// Without tombstones.
    fn last_records(&self, kafka: &Connection) -> anyhow::Result<Vec<Record>> {
        let bounds = Inspector::new(kafka)?.bounds(&self.topic)?;
        let from: Next = (0..).zip(bounds.iter().map(|log| log.start.max(log.end - i64::from(self.records)))).collect();
        let goal: Next = (0..).zip(bounds.iter().map(|log| log.end)).collect();
        let (mut records, mut bytes) = (Vec::new(), 0);
        Scan::new(kafka, Duration::from_millis(50))?.read(&self.topic, [&from, &goal], PATIENCE, |record| {
            if record.value().is_some() || record.key().is_none() {
                let value = record.value().unwrap_or_default().to_vec();
                bytes += value.len();
                let place = format!("partition {}, offset {}", record.partition(), record.offset());
                records.push(Record { place, key: record.key().map(Vec::from), value, ts_ms: record.ts_ms() });
            }
            bytes < MAX_BYTES
        })?;
        ensure!(!records.is_empty(), "the topic {:?} has no records to try", self.topic);
        Ok(records)
    }

    fn try_on(&self, topic: &Topic, records: &[Record]) -> anyhow::Result<Outcome> {
        let (mut reader, mut outcome) = (TopicReader::new(&topic.format, &topic.schemas), Outcome::default());
        for record in records {
            let schemas = wait_for_schemas(&mut reader, record)?;
            let horizon = hexwake_decode::Horizon { now_ms: now_ms(), max_future: self.horizon.max_future }
                .of_record(record.ts_ms);
            let context = RecordContext { key: record.key.as_deref(), ts_ms: record.ts_ms };
            let skipped = reader.record(&record.value, &schemas, context, |event| {
                let json = event.as_ref().map(|(_, attrs)| attrs.to_json()).unwrap_or_default();
                let event = event.map(|(event, _)| hexwake_model::EventRef { attrs: &json, ..event });
                match event.and_then(|event| horizon.admit(event)) {
                    Ok(event) => {
                        outcome.events += 1;
                        let render =
                            || serde_json::to_string(&Style::default().json(event)).expect("an event serialises");
                        outcome.shown.extend((outcome.events <= SHOWN_EVENTS).then(render));
                    }
                    Err(invalid) => {
                        outcome.invalid += 1;
                        outcome
                            .errors
                            .extend((outcome.invalid <= SHOWN_ERRORS).then(|| format!("{}: {invalid}", record.place)));
                    }
                }
            });
            outcome.skipped += skipped.unwanted + skipped.without_position;
        }
        Ok(outcome)
    }

    /// The keys of a `[[topics]]` table, from how `import` would read the records as a file: once for each way to read
    /// their times.
    fn propose(&self, topic: &Topic, records: &[Record]) -> anyhow::Result<Vec<String>> {
        let (mut reader, mut lines) = (TopicReader::new(&topic.format, &topic.schemas), Vec::new());
        for record in records {
            let schemas = wait_for_schemas(&mut reader, record)?;
            lines.extend(as_json(reader.content(&record.value, &schemas)).unwrap_or_default().bytes().chain([b'\n']));
        }
        let read = |kind: Option<&str>, id_value: Option<&str>| {
            let (kind, id_value, format) = (kind.map(String::from), id_value.map(String::from), "json".parse().ok());
            let (input, options) =
                (Input::stream(Cursor::new(lines.clone())), Options { kind, id_value, format, ..Options::default() });
            let report = hexwake_files::import(input, &options, &mut |_| {}, &mut |_| ControlFlow::Continue(()))?;
            report.mapping.context("the records are not JSON")
        };
        let has_keys = records.iter().all(|record| record.key.is_some());
        let mapping = read(None, None).or_else(|_| read(Some("thing"), None));
        let mapping = mapping.or_else(|error| if has_keys { read(Some("thing"), Some("key")) } else { Err(error) })?;

        let mut keys = vec![("name", toml::Value::from(&*self.topic))];
        keys.extend(mapping.each.map(|each| ("each", each.into())));
        keys.push(match mapping.kind {
            KindSource::Path(path) => ("kind_path", path.into()),
            _ => ("kind", "thing".into()),
        });
        keys.push(match mapping.id {
            IdSource::Joined { mut paths, .. } => ("id", paths.remove(0).into()),
            _ => ("id_from_key", true.into()),
        });
        let paths = [("lat", mapping.lat), ("lon", mapping.lon), ("position", mapping.position)];
        keys.extend(paths.into_iter().filter_map(|(key, path)| Some((key, path?.into()))));
        keys.extend(mapping.scale.map(|scale| ("scale", scale.into())));
        if let TimeSource::Path(path) = mapping.time {
            keys.push(("time", path.into()));
        }
        let line = |key: &str, value: toml::Value| format!("{key} = {value}\n");
        let keys = String::from_iter(keys.into_iter().map(|(key, value)| line(key, value)));
        let zone = line(
            "timezone",
            mapping.time_format.zone.as_ref().and_then(|zone| zone.iana_name()).unwrap_or("UTC").into(),
        );
        let formats =
            mapping.time_format.patterns.iter().map(|pattern| line("time_format", pattern.as_str().into()) + &zone);
        Ok([String::new(), zone.clone()].into_iter().chain(formats).map(|time| keys.clone() + &time).collect())
    }
}

fn wait_for_schemas(reader: &mut TopicReader, record: &Record) -> anyhow::Result<Prepared> {
    let started = Instant::now();
    loop {
        match reader.prepare(record.key.as_deref(), &record.value) {
            Ok(schemas) => return Ok(schemas),
            Err(Waiting(why)) if started.elapsed() > PATIENCE => bail!(why),
            Err(_) => std::thread::sleep(Duration::from_millis(250)),
        }
    }
}

/// On one line.
fn as_json(content: Result<Content<'_>, Invalid>) -> Option<String> {
    let mut json = String::new();
    match content.ok()? {
        Content::Bytes(bytes) => json = str::from_utf8(bytes).ok()?.replace('\n', " "),
        Content::Decoded(Value::Object(fields)) => Fields::write_attrs(fields, &mut json).ok()?,
        Content::Decoded(_) => return None,
    }
    Some(json)
}
