//! `find`, and the options of a read, which `export` shares. The server checks their values.

use std::io::IsTerminal;

use anyhow::Context;
use clap::{Args, Subcommand};
use hexwake_client::{Client, Reply};
use serde::Serialize;
use serde_json::{Value, json};

use crate::options::{Server, read_text};
use crate::output::{Format, Printer, stdout};
use crate::report::Report;

const PAGE_ROWS: u64 = 50_000;
/// A table is for reading, and is held in memory to align it.
const DEFAULT_TABLE_ROWS: u64 = 100;

#[derive(Args, Serialize)]
#[command(next_help_heading = "Objects")]
pub struct Names {
    /// Kinds, comma-separated
    #[arg(long)]
    kind: Option<String>,
    /// An id. Repeat it for several
    #[arg(long, allow_hyphen_values = true)]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    id: Vec<String>,
    /// Only ids that start with this
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    id_prefix: Option<String>,
}

#[derive(Args, Serialize)]
#[command(next_help_heading = "Place and time")]
pub struct ShapeAndCondition {
    /// The centre of a circle, or the place for --nearest
    #[arg(long, allow_hyphen_values = true)]
    lat: Option<String>,
    /// Goes with --lat
    #[arg(long, allow_hyphen_values = true)]
    lon: Option<String>,
    /// Around --line, or else around --lat and --lon
    #[arg(long, value_name = "METRES")]
    radius: Option<String>,
    /// A box. West greater than east crosses the antimeridian
    #[arg(long, value_name = "W,S,E,N", allow_hyphen_values = true)]
    bbox: Option<String>,
    /// A GeoJSON polygon, or a file that holds one
    #[arg(long, value_name = "GEOJSON|FILE")]
    polygon: Option<String>,
    /// An H3 cell
    #[arg(long)]
    cell: Option<String>,
    /// A GeoJSON line, or a file that holds one. With --radius, a corridor
    #[arg(long, value_name = "GEOJSON|FILE")]
    line: Option<String>,
    /// A condition on attributes, as in "status = 'free' AND seats >= 4"
    #[arg(long, value_name = "CONDITION", allow_hyphen_values = true, help_heading = "Attributes")]
    r#where: Option<String>,
}

#[derive(Args, Serialize)]
#[command(next_help_heading = "Place and time")]
pub struct Filter {
    #[command(flatten)]
    #[serde(flatten)]
    test: ShapeAndCondition,
    /// The name of a fence, for its shape and its filters
    #[arg(long, value_name = "NAME", allow_hyphen_values = true)]
    fence: Option<String>,
    /// From this time on: RFC 3339, Unix time, a date, or relative, as in -15m
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    from: Option<String>,
    /// Before this time
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    to: Option<String>,
    /// Where dates and steps start at midnight, as in Europe/Berlin [default: UTC]
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true)]
    timezone: Option<String>,
    /// `strong` sees all that Kafka has acknowledged [default: strong for a track, else eventual]
    #[arg(long, value_parser = ["eventual", "strong"], help_heading = "Consistency")]
    consistency: Option<String>,
    /// The token of a write that the read must see
    #[arg(long, value_name = "TOKEN", allow_hyphen_values = true, help_heading = "Consistency")]
    after: Option<String>,
    /// For each page [default: 10s]
    #[arg(long, value_name = "DURATION", help_heading = "Consistency")]
    timeout: Option<String>,
    /// Fail rather than give an answer that may be staler than this
    #[arg(long, value_name = "DURATION", help_heading = "Consistency")]
    max_lag: Option<String>,
    /// Accept an answer that lacks tablets
    #[arg(long, help_heading = "Consistency")]
    allow_partial: bool,
}

#[derive(Args, Serialize)]
#[command(next_help_heading = "Place and time")]
pub struct Moment {
    /// As of this time. It needs --max-age
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    at: Option<String>,
    /// Only objects heard from within this long of --at, or of now
    #[arg(long, value_name = "DURATION")]
    max_age: Option<String>,
}

#[derive(Args, Serialize)]
#[command(next_help_heading = "Output")]
pub struct Rows {
    /// At most this many rows [default: 100 in a table, else all]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub limit: Option<u64>,
}

#[derive(Args, Serialize)]
#[command(next_help_heading = "Output")]
pub struct Order {
    /// The direction of the order. An export can also keep each object's events together
    #[arg(long, value_parser = ["asc", "desc", "object"])]
    order: Option<String>,
}

#[derive(Args, Serialize)]
pub struct Common {
    #[command(flatten)]
    #[serde(flatten)]
    filter: Filter,
    #[command(flatten)]
    #[serde(flatten)]
    rows: Rows,
    /// `json` is JSON Lines [default: table on a terminal, else json]
    #[arg(long, value_enum, help_heading = "Output")]
    #[serde(skip)]
    format: Option<Format>,
    #[command(flatten, next_help_heading = "Options")]
    #[serde(skip)]
    server: Server,
}

#[derive(Args, Serialize)]
pub struct Attrs {
    /// Only these attributes, comma-separated. An empty list gives none
    #[arg(long, value_name = "NAMES", allow_hyphen_values = true, help_heading = "Attributes")]
    attrs: Option<String>,
}

#[derive(Args, Serialize)]
pub struct Fields {
    #[command(flatten)]
    #[serde(flatten)]
    attrs: Attrs,
    /// `keys` gives only kind, id and ts
    #[arg(long, value_parser = ["all", "keys"], help_heading = "Output")]
    fields: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    order: Order,
}

#[derive(Subcommand)]
pub enum Find {
    /// History, in time order
    Events {
        #[command(flatten)]
        names: Names,
        #[command(flatten)]
        common: Common,
        #[command(flatten)]
        fields: Fields,
    },
    /// Each object's last event
    Latest {
        #[command(flatten)]
        names: Names,
        /// This many objects nearest to --lat and --lon
        #[arg(long, value_name = "K")]
        nearest: Option<u64>,
        #[command(flatten)]
        common: Common,
        #[command(flatten)]
        moment: Moment,
        #[command(flatten)]
        fields: Fields,
    },
    /// Counts per H3 cell
    Cells {
        /// The H3 resolution, 0 to 15
        #[arg(long)]
        res: u8,
        /// Events, distinct objects, or objects there now [default: events]
        #[arg(long, value_parser = ["events", "objects", "latest"])]
        count: Option<String>,
        /// Split the counts by time
        #[arg(long, value_name = "DURATION")]
        step: Option<String>,
        #[command(flatten)]
        names: Names,
        #[command(flatten)]
        common: Common,
        #[command(flatten)]
        moment: Moment,
        #[command(flatten)]
        order: Order,
    },
    /// One object's history
    Track {
        /// The object's kind
        #[arg(long)]
        kind: String,
        /// The object's id
        #[arg(long, allow_hyphen_values = true)]
        id: String,
        /// Drop points that lie this close to the line
        #[arg(long, value_name = "METRES")]
        simplify: Option<String>,
        #[command(flatten)]
        common: Common,
        #[command(flatten)]
        fields: Fields,
    },
    #[command(flatten)]
    Report(Report<Names, Common>),
}

/// One JSON object of all the options that were given.
pub fn parameters(groups: &[Value]) -> anyhow::Result<Value> {
    let given = groups.iter().filter_map(Value::as_object).flatten().filter(|(_, value)| !value.is_null());
    let mut parameters: Value = given.map(|(name, value)| (name.clone(), value.clone())).collect();
    for name in ["polygon", "line"] {
        if let Some(path) = parameters[name].as_str().filter(|shape| !shape.trim_start().starts_with('{')) {
            let text = read_text(path.as_ref()).with_context(|| format!("cannot read the {name} in {path}"))?;
            parameters[name] = text.into();
        }
    }
    Ok(parameters)
}

/// Follows the cursor up to `limit` rows. `take` returns how many rows a page had. Returns whether more remain.
async fn each_page(
    client: &Client,
    route: &[&str],
    mut parameters: Value,
    limit: Option<u64>,
    mut take: impl FnMut(&Reply) -> anyhow::Result<u64>,
) -> anyhow::Result<bool> {
    let mut left = limit.unwrap_or(u64::MAX);
    loop {
        if parameters["nearest"].is_null() {
            parameters["limit"] = left.min(PAGE_ROWS).into();
        }
        let page = client.read(route, &parameters).await?;
        page.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
        let rows = take(&page)?;
        left = left.saturating_sub(page.track_events.unwrap_or(rows));
        match page.next {
            Some(next) if left > 0 => parameters["cursor"] = next.into(),
            next => return Ok(next.is_some()),
        }
    }
}

impl Find {
    pub async fn run(self) -> anyhow::Result<()> {
        let (route, common, own) = match &self {
            Self::Events { names, common, fields } => (vec!["events"], common, vec![json!(names), json!(fields)]),
            Self::Latest { names, nearest, common, moment, fields } => (
                vec!["latest"],
                common,
                vec![json!(names), json!(moment), json!(fields), json!({ "nearest": nearest })],
            ),
            Self::Cells { res, count, step, names, common, moment, order } => (
                vec!["cells"],
                common,
                vec![json!(names), json!(moment), json!(order), json!({ "res": res, "count": count, "step": step })],
            ),
            Self::Track { kind, id, simplify, common, fields } => {
                (vec!["objects", kind, id, "track"], common, vec![json!(fields), json!({ "simplify": simplify })])
            }
            Self::Report(report) => report.request(),
        };
        let format =
            common.format.unwrap_or(if std::io::stdout().is_terminal() { Format::Table } else { Format::Json });
        let parameters = parameters(&[own, vec![json!(common), json!({ "format": format.asked() })]].concat())?;
        let limit = common.rows.limit.or((format == Format::Table).then_some(DEFAULT_TABLE_ROWS));

        let mut printer = Printer::new(format, stdout());
        let more = each_page(&common.server.client()?, &route, parameters, limit, |page| printer.page(page)).await?;
        let rows = printer.finish()?;
        if more {
            eprintln!("There are more rows: raise --limit to see them.");
        } else if rows == 0 && format == Format::Table {
            eprintln!("Nothing matches.");
        }
        Ok(())
    }
}
