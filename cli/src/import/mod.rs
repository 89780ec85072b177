//! `import`: reads files on one thread, and delivers their events on another.

mod deliver;
mod replay;

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::Args;
use hexwake_decode::Attributes;
use hexwake_files::{Found, Input, InputFormat, Options, Report, each_input};
use hexwake_model::render::Style;
use hexwake_model::{EventRef, printable};
use indicatif::{ProgressBar, ProgressStyle};

use self::deliver::{Batches, Destination};
use crate::options::{Credentials, DEFAULT_TOPIC, DEFAULT_URL, Horizon, Properties};
use crate::output::write_table;
use crate::settings::Settings;
use crate::topics::condition;

const PREVIEW_EVENTS: usize = 5;

#[derive(Args)]
pub struct Import {
    /// A file, gzipped or not, a folder or a ZIP archive; `-` is standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Where the HTTP API is [default: http://127.0.0.1:7700, unless --brokers is given]
    #[arg(long)]
    url: Option<String>,
    #[command(flatten)]
    credentials: Credentials,
    /// Produce straight to Kafka. With --url as well, wait until the events can be found
    #[arg(long, value_name = "HOST:PORT")]
    brokers: Option<String>,
    /// The topic for --brokers
    #[arg(long, default_value = DEFAULT_TOPIC)]
    topic: String,
    #[command(flatten)]
    properties: Properties,
    /// Show how each file is understood, with its first events, and store nothing
    #[arg(long)]
    dry_run: bool,
    /// Play the events in time order as if they were happening now
    #[arg(long)]
    replay: bool,
    /// How many times faster than life to replay [default: 1]
    #[arg(long, value_name = "N", requires = "replay")]
    speed: Option<f64>,
    #[command(flatten)]
    horizon: Horizon,
    #[command(flatten)]
    reading: Reading,
}

#[derive(Args)]
#[command(next_help_heading = "Reading the file (found by their usual names, unless given)")]
struct Reading {
    /// The kind of every event, such as bus
    #[arg(long)]
    kind: Option<String>,
    /// The column of the object's id, or several to join with `/`
    #[arg(long, value_name = "COLUMN[,COLUMN]")]
    id: Option<String>,
    /// The id of every event, for a file of one object
    #[arg(long, value_name = "ID", conflicts_with = "id", allow_hyphen_values = true)]
    id_value: Option<String>,
    /// The id of every event is its file's name, without the extension
    #[arg(long, conflicts_with_all = ["id", "id_value"])]
    id_from_file_name: bool,
    /// The column of the time, or those of the date and of the time of day
    #[arg(long, value_name = "COLUMN[,COLUMN]")]
    time: Option<String>,
    /// The column of the latitude
    #[arg(long, value_name = "COLUMN")]
    lat: Option<String>,
    /// The column of the longitude
    #[arg(long, value_name = "COLUMN")]
    lon: Option<String>,
    /// The column of a whole point: GeoJSON, WKT, WKB, or a latitude and a longitude
    #[arg(long, value_name = "COLUMN")]
    position: Option<String>,
    /// Multiplies latitude and longitude, as 1e-7 does
    #[arg(long, value_name = "FACTOR")]
    scale: Option<f64>,
    /// The path to the events within a JSON document. `*` stands for every element or key
    #[arg(long, value_name = "PATH")]
    each: Option<String>,
    /// Only the rows that pass this, as in "_type = 'location'"
    #[arg(long = "where", value_name = "CONDITION", allow_hyphen_values = true)]
    condition: Option<String>,
    /// Only these columns become attributes. An empty list gives none
    #[arg(long, value_name = "A,B,C", value_delimiter = ',')]
    keep: Option<Vec<String>>,
    /// These columns do not become attributes
    #[arg(long, value_name = "A,B,C", value_delimiter = ',')]
    drop: Vec<String>,
    /// Gives attributes other names
    #[arg(long, value_name = "OLD=NEW", value_delimiter = ',', value_parser = renaming)]
    rename: Vec<(String, String)>,
    /// The sheet of a workbook that has several
    #[arg(long, value_name = "NAME")]
    sheet: Option<String>,
    /// A strftime pattern, such as '%d/%m/%Y %H:%M'
    #[arg(long, value_name = "PATTERN")]
    time_format: Option<String>,
    /// The zone of times that name none, such as Europe/London or +09:00 [default: UTC]
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true)]
    timezone: Option<String>,
    /// The names of all columns of a table that has no header
    #[arg(long, value_name = "A,B,C", value_delimiter = ',')]
    columns: Vec<String>,
    /// csv, tsv, json, jsonl, geojson, gpx, parquet or gtfs-realtime
    #[arg(long, value_name = "FORMAT")]
    input_format: Option<InputFormat>,
    /// The encoding of text that is not UTF-8 and has no byte-order mark, such as windows-1252
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,
}

fn renaming(text: &str) -> Result<(String, String), &'static str> {
    let names = text.split_once('=').filter(|(old, new)| !old.is_empty() && !new.is_empty());
    names.map(|(old, new)| (old.into(), new.into())).ok_or("use OLD=NEW")
}

impl Reading {
    fn options(self, max_future: Option<Duration>) -> anyhow::Result<Options> {
        let keep = self.keep.map(|paths| paths.into_iter().filter(|path| !path.is_empty()).collect());
        Ok(Options {
            format: self.input_format,
            encoding: self.encoding,
            columns: self.columns,
            kind: self.kind,
            id: self.id,
            id_value: self.id_value,
            id_from_file_name: self.id_from_file_name,
            lat: self.lat,
            lon: self.lon,
            time: self.time,
            time_format: self.time_format,
            timezone: self.timezone,
            sheet: self.sheet,
            each: self.each,
            condition: condition(self.condition.as_deref())?,
            position: self.position,
            scale: self.scale,
            attributes: Attributes { keep, drop: self.drop, rename: self.rename },
            max_future,
        })
    }
}

impl Import {
    pub async fn run(self, settings: &Settings) -> anyhow::Result<()> {
        let speed = self.speed.unwrap_or(1.0);
        ensure!((0.001..=1e9).contains(&speed), "--speed {speed} is out of range: use 0.001 or more");
        let options = self.reading.options((!self.replay).then_some(self.horizon.max_future))?;
        if self.dry_run {
            return self.files.iter().try_for_each(|path| preview(path, &options));
        }

        let kafka = self.brokers.map(|brokers| self.properties.connection(&brokers, settings)).transpose()?;
        let url = self.url.or(kafka.is_none().then(|| DEFAULT_URL.into()));
        let destination =
            Destination::new(url.as_deref().map(|url| self.credentials.client(url)).transpose()?, kafka, self.topic)?;
        let (mut batches, queue) = Batches::new();
        let reading = tokio::task::spawn_blocking(move || {
            let mut backlog = replay::Backlog::default();
            for path in &self.files {
                let mut take =
                    |event: EventRef<'_>| if self.replay { backlog.push(event) } else { batches.push(event) };
                let outcome = read(path, &options, &mut |line| eprintln!("{line}"), &mut take);
                let _ = batches.flush();
                backlog.check()?;
                outcome?;
            }
            backlog.play(speed, &mut batches);
            anyhow::Ok(())
        });
        // A failed delivery stops the reading too, so its error is the one to show.
        let events = destination.deliver(queue).await?;
        let kept =
            || format!("the import stopped after {events} events, which are stored; importing them again is safe");
        reading.await?.map_err(|error| if events > 0 { error.context(kept()) } else { error })?;
        println!("Imported {events} events");
        Ok(())
    }
}

fn preview(path: &Path, options: &Options) -> anyhow::Result<()> {
    let (mut lines, mut text) = (Vec::new(), Vec::new());
    let outcome = read(path, options, &mut |line| text.push(line), &mut |event| {
        if lines.len() < PREVIEW_EVENTS {
            lines.push(serde_json::to_string(&Style::default().json(event)).expect("an event serialises"));
        }
        ControlFlow::Continue(())
    });
    let mut out = std::io::stdout();
    text.iter().try_for_each(|line| std::io::Write::write_all(&mut out, format!("{line}\n").as_bytes()))?;
    write_table(&lines.iter().map(|line| serde_json::from_str(line)).collect::<Result<Vec<_>, _>>()?, &mut out)?;
    outcome
}

/// Reads the file at `path`, or each one within it.
fn read(
    path: &Path,
    options: &Options,
    say: &mut dyn FnMut(String),
    take: &mut dyn FnMut(EventRef<'_>) -> ControlFlow<()>,
) -> anyhow::Result<()> {
    each_input(path, options, &mut |found| match found {
        Found::File { name, input, is_member } => read_file(&printable(&name), input, is_member, options, say, take),
        Found::PassedOver(name) => {
            say(format!("{}\n  passed over, for its extension", printable(&name)));
            Ok(())
        }
    })
}

/// Tells `say` how the file was understood and what was skipped. It fails if no row is valid.
fn read_file(
    name: &str,
    input: Input,
    may_be_empty: bool,
    options: &Options,
    say: &mut dyn FnMut(String),
    take: &mut dyn FnMut(EventRef<'_>) -> ControlFlow<()>,
) -> anyhow::Result<()> {
    let template =
        if input.size.is_some() { "{bar:32} {bytes} of {total_bytes}, {eta} left" } else { "{spinner} {bytes}" };
    let bar = ProgressBar::new(input.size.unwrap_or(0))
        .with_style(ProgressStyle::with_template(template)?)
        .with_finish(indicatif::ProgressFinish::AndClear);
    let progress = input.progress.clone();
    say(name.to_owned());
    let mut understood = |summary: &[(&str, String)]| {
        bar.suspend(|| summary.iter().for_each(|(part, source)| say(format!("  {part:<11}{source}"))))
    };
    let report = hexwake_files::import(input, options, &mut understood, &mut |event| {
        bar.set_position(progress.load(Ordering::Relaxed));
        take(event)
    });
    drop(bar);

    let Report { events, skipped, unit, left_out, warnings, .. } = report.with_context(|| name.to_owned())?;
    let invalid: u64 = skipped.values().map(|skipped| skipped.rows).sum();
    say(format!("  {events} events, {} skipped", invalid + left_out.values().sum::<u64>()));
    left_out.iter().for_each(|(why, rows)| say(format!("  skipped {rows} {why}")));
    let first_cause =
        skipped.values().next().map_or("it has no rows".into(), |skipped| printable(&skipped.first_detail));
    for (cause, skipped) in skipped {
        let places: Vec<_> = skipped.first_places.iter().map(u64::to_string).collect();
        let (rows, more) = (skipped.rows, if skipped.rows > places.len() as u64 { ", …" } else { "" });
        say(format!(
            "  skipped {rows} ({}) at {unit} {}{more}: {}",
            cause.name(),
            places.join(", "),
            printable(&skipped.first_detail)
        ));
    }
    warnings.iter().for_each(|warning| say(format!("  warning: {}", printable(warning))));
    let is_rightly_empty = invalid == 0 && (may_be_empty || !left_out.is_empty());
    ensure!(events > 0 || is_rightly_empty, "{name} has no valid event: {first_cause}");
    Ok(())
}
