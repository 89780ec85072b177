//! `fence`: adds, lists and removes fences. The server checks their settings.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use clap::{Args, Subcommand};
use hexwake_client::Client;
use hexwake_decode::{self, Fields};
use hexwake_model::quoted;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use crate::find::{Names, ShapeAndCondition, parameters};
use crate::options::{Server, read_text};
use crate::output::{Listing, stdout, write_columns};

/// Under what the server takes in one body.
const REQUEST_BYTES: usize = 30 << 20;
/// A table is for reading, and is held in memory to align it.
const TABLE_ROWS: usize = 1000;
const COLUMNS: [&str; 16] = [
    "name",
    "lat",
    "lon",
    "radius",
    "bbox",
    "polygon",
    "cell",
    "line",
    "kind",
    "id",
    "id_prefix",
    "where",
    "margin",
    "confirm",
    "dwell",
    "detect",
];

#[derive(Subcommand)]
pub enum Fence {
    /// Make or replace a fence, or all those of a GeoJSON file
    Add(Box<Add>),
    /// Show the fences, by name
    List {
        /// Only names that start with this
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        prefix: Option<String>,
        /// `json` is JSON Lines [default: table on a terminal, else json]
        #[arg(long, value_enum)]
        format: Option<Listing>,
        #[command(flatten)]
        server: Server,
    },
    /// Delete fences. Their visits end without alerts
    Remove {
        #[arg(value_name = "NAME", required_unless_present = "prefix")]
        names: Vec<String>,
        /// All whose names start with this
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true, conflicts_with = "names")]
        prefix: Option<String>,
        #[command(flatten)]
        server: Server,
    },
}

#[derive(Args)]
pub struct Add {
    /// The fence's name
    #[arg(required_unless_present = "file")]
    name: Option<String>,
    /// A FeatureCollection whose properties hold `name` and settings. Options here fill in what a feature lacks
    #[arg(long, conflicts_with = "name")]
    file: Option<PathBuf>,
    /// Name each fence of the file by this property, and ignore the other properties
    #[arg(long, value_name = "PROPERTY", requires = "file")]
    name_from: Option<String>,
    #[command(flatten)]
    server: Server,
    #[command(flatten)]
    objects: Names,
    #[command(flatten)]
    test: ShapeAndCondition,
    #[command(flatten)]
    rule: Rule,
}

#[derive(Args, Serialize)]
#[command(next_help_heading = "Alerts")]
struct Rule {
    /// A visiting object is out only when it is further than this from the shape
    #[arg(long, value_name = "METRES")]
    margin: Option<String>,
    /// A change counts once an event this much later agrees
    #[arg(long, value_name = "DURATION")]
    confirm: Option<String>,
    /// Raise one alert when a visit has lasted this long
    #[arg(long, value_name = "DURATION")]
    dwell: Option<String>,
    /// Any of enter, exit, dwell and cross, comma-separated [default: enter,exit,dwell]
    #[arg(long, value_name = "TYPES")]
    detect: Option<String>,
}

#[derive(Deserialize, Serialize)]
struct Feature<'a> {
    properties: Option<Map<String, Value>>,
    #[serde(borrow)]
    geometry: Option<&'a RawValue>,
}

impl Fence {
    pub async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Add(add) => add.run().await,
            Self::List { prefix, format, server } => {
                list(&server.client()?, &prefix.unwrap_or_default(), Listing::or_default(format)).await
            }
            Self::Remove { names, prefix, server } => {
                let client = server.client()?;
                for name in names {
                    client.delete_fence(&name).await?;
                    eprintln!("Removed the fence {}", quoted(&name));
                }
                if let Some(prefix) = prefix {
                    eprintln!("Removed {} fences", client.delete_fences(&prefix).await?);
                }
                Ok(())
            }
        }
    }
}

impl Add {
    async fn run(self) -> anyhow::Result<()> {
        let client = self.server.client()?;
        let settings = parameters(&[json!(self.objects), json!(self.test), json!(self.rule)])?;
        if let Some(name) = &self.name {
            client.put_fence(name, &settings).await?;
            eprintln!("Stored the fence {}", quoted(name));
        }
        if let Some(path) = &self.file {
            let features = self.features(path, &settings).with_context(|| format!("cannot use {}", path.display()))?;
            self.upload(&client, &features).await?;
            eprintln!("Stored {} fences", features.len());
        }
        Ok(())
    }

    /// Each as the JSON that the server takes.
    fn features(&self, path: &Path, settings: &Value) -> anyhow::Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Collection<'a> {
            #[serde(borrow)]
            features: Vec<&'a RawValue>,
        }
        let text = read_text(path)?;
        let collection: Collection<'_> =
            serde_json::from_str(&text).context("it is not a GeoJSON FeatureCollection")?;
        let complete = |(index, feature): (usize, &RawValue)| {
            let Feature { properties, geometry } =
                serde_json::from_str(feature.get()).with_context(|| format!("features[{index}] is not a Feature"))?;
            let mut own = properties.unwrap_or_default();
            own.retain(|_, value| !value.is_null());
            let name_from = self.name_from.as_deref().unwrap_or("name");
            let Some(name) = own.remove(name_from) else {
                let others = Vec::from_iter(own.keys().map(|key| quoted(key).to_string())).join(", ");
                bail!(
                    "features[{index}] has no property {}: use --name-from with one of [{others}]",
                    quoted(name_from)
                );
            };
            let mut properties = settings.as_object().cloned().unwrap_or_default();
            properties.extend(own.into_iter().filter(|_| self.name_from.is_none()));
            properties.insert("name".into(), name);
            Ok(serde_json::to_string(&Feature { properties: Some(properties), geometry })?)
        };
        collection.features.into_iter().enumerate().map(complete).collect()
    }

    async fn upload(&self, client: &Client, features: &[String]) -> anyhow::Result<()> {
        let mut stored = 0;
        while stored < features.len() {
            let mut bytes = 0;
            let fits = |feature: &&String| {
                bytes += feature.len() + 1;
                bytes <= REQUEST_BYTES
            };
            let count = features[stored..].iter().take_while(fits).count().max(1);
            match client.put_fences(&features[stored..][..count]).await {
                Ok(()) => stored += count,
                Err(error) if stored > 0 => bail!("the first {stored} fences were stored. Of the rest, {error}"),
                Err(error) if error.to_string().contains("has no parameter") => {
                    bail!("{error}. With --name-from name, the other properties are ignored")
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }
}

async fn list(client: &Client, prefix: &str, format: Listing) -> anyhow::Result<()> {
    let mut out = stdout();
    let mut page = client.fences(prefix, None).await?;
    if format == Listing::Table {
        let rows = page.fences.iter().take(TABLE_ROWS).map(|fence| table_row(fence));
        let rows = rows.collect::<serde_json::Result<Vec<_>>>()?;
        write_columns(&COLUMNS, &rows, &mut out)?;
        out.flush()?;
        if page.next.is_some() || page.fences.len() > TABLE_ROWS {
            eprintln!("There are more fences: use --prefix, or --format json.");
        } else if rows.is_empty() {
            eprintln!("There are no fences.");
        }
        return Ok(());
    }
    loop {
        page.fences.iter().try_for_each(|fence| writeln!(out, "{fence}"))?;
        let Some(next) = page.next else { return Ok(out.flush()?) };
        page = client.fences(prefix, Some(&next)).await?;
    }
}

/// A polygon or a long list would make the table too wide to read.
fn table_row(fence: &RawValue) -> serde_json::Result<Fields<'_>> {
    let mut row: Fields<'_> = serde_json::from_str(fence.get())?;
    for (name, value) in &mut row.0 {
        let hexwake_decode::Value::Json(json) = value else { continue };
        let short = match (&**name, serde_json::from_str(json)?) {
            ("polygon" | "line", _) => format!("{} vertices", json.matches("],").count() + 1),
            (_, Value::Array(items)) if items.len() > 4 => format!("{} of them", items.len()),
            (_, Value::Array(items)) => {
                let render = |item: &Value| item.as_str().map_or_else(|| item.to_string(), String::from);
                Vec::from_iter(items.iter().map(render)).join(",")
            }
            _ => continue,
        };
        *value = hexwake_decode::Value::Text(short.into());
    }
    Ok(row)
}
