//! `import`: reads files on one thread, and delivers their events on another.

mod deliver;
mod replay;

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;

use anyhow::{Context, ensure};
use clap::Args;
use hexwake_files::{Input, InputFormat, Report};
use hexwake_model::render::Style;
use hexwake_model::{EventRef, printable};
use indicatif::{ProgressBar, ProgressStyle};

use self::deliver::{Batches, Destination};
use crate::options::{Credentials, DEFAULT_TOPIC, DEFAULT_URL, Horizon, Properties};
use crate::output::write_table;
use crate::settings::Settings;

const PREVIEW_EVENTS: usize = 5;

#[derive(Args)]
pub struct Import {
    /// Gzipped or not; `-` is standard input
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
    /// The column of the time, or those of the date and of the time of day
    #[arg(long, value_name = "COLUMN[,COLUMN]")]
    time: Option<String>,
    /// The column of the latitude
    #[arg(long, value_name = "COLUMN")]
    lat: Option<String>,
    /// The column of the longitude
    #[arg(long, value_name = "COLUMN")]
    lon: Option<String>,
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

impl Import {
    pub async fn run(self, settings: &Settings) -> anyhow::Result<()> {
        let speed = self.speed.unwrap_or(1.0);
        ensure!((0.001..=1e9).contains(&speed), "--speed {speed} is out of range: use 0.001 or more");
        let Reading { kind, id, id_value, time, lat, lon, time_format, timezone, columns, input_format, encoding } =
            self.reading;
        let max_future = (!self.replay).then_some(self.horizon.max_future);
        let options = hexwake_files::Options {
            format: input_format,
            encoding,
            columns,
            kind,
            id,
            id_value,
            lat,
            lon,
            time,
            time_format,
            timezone,
            max_future,
        };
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

fn preview(path: &Path, options: &hexwake_files::Options) -> anyhow::Result<()> {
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

/// Reads one file, telling `say` how it was understood and what was skipped. It fails if no row is valid.
fn read(
    path: &Path,
    options: &hexwake_files::Options,
    say: &mut dyn FnMut(String),
    take: &mut dyn FnMut(EventRef<'_>) -> ControlFlow<()>,
) -> anyhow::Result<()> {
    let (name, input) = match path.to_str() {
        Some("-") => ("standard input".into(), Input::stream(std::io::stdin())),
        _ => {
            (path.display().to_string(), Input::file(path).with_context(|| format!("cannot read {}", path.display()))?)
        }
    };
    let template =
        if input.size.is_some() { "{bar:32} {bytes} of {total_bytes}, {eta} left" } else { "{spinner} {bytes}" };
    let bar = ProgressBar::new(input.size.unwrap_or(0))
        .with_style(ProgressStyle::with_template(template)?)
        .with_finish(indicatif::ProgressFinish::AndClear);
    let progress = input.progress.clone();
    say(name.clone());
    let mut understood = |summary: &[(&str, String)]| {
        bar.suspend(|| summary.iter().for_each(|(part, source)| say(format!("  {part:<11}{source}"))))
    };
    let report = hexwake_files::import(input, options, &mut understood, &mut |event| {
        bar.set_position(progress.load(Ordering::Relaxed));
        take(event)
    });
    drop(bar);

    let Report { events, skipped, unit } = report.with_context(|| name.clone())?;
    say(format!("  {events} events, {} skipped", skipped.values().map(|skipped| skipped.rows).sum::<u64>()));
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
    ensure!(events > 0, "{name} has no valid event: {first_cause}");
    Ok(())
}
