//! Lets every option come from the environment or a TOML file. A flag beats a variable, which beats the file.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, bail};
use clap::{Arg, Command, value_parser};
use toml::{Table, Value};

use crate::retention::KindSettings;
use crate::topics::TopicSettings;

/// The commands that change fences, erase or sign take only these options from a variable or the file. Otherwise a `kind`
/// that is meant for `import` would silently narrow a fence, or choose what is erased.
const STRICT_COMMANDS: [&str; 3] = ["fence", "erase", "token"];
const CONNECTION_OPTIONS: [&str; 4] = ["url", "token", "ca", "token-keys"];
/// A key at the top of the file may set their options too. Any other means different things to different commands.
const SERVERS: [&str; 3] = ["dev", "ingest", "query"];

#[derive(Default)]
pub struct Settings {
    /// Options by name, and tables of them by command.
    options: Table,
    /// `KEY=VALUE` for librdkafka.
    pub kafka: Vec<String>,
    pub topics: Vec<TopicSettings>,
    pub kinds: BTreeMap<String, KindSettings>,
}

fn config_option() -> Arg {
    Arg::new("config")
        .long("config")
        .value_name("FILE")
        .env("HEXWAKE_CONFIG")
        .global(true)
        .value_parser(value_parser!(PathBuf))
        .help("A TOML file of options")
}

/// The file must be read before the arguments are parsed, since it can supply required ones.
fn config_path() -> Option<PathBuf> {
    let arguments: Vec<_> = std::env::args_os().take_while(|argument| argument != "--").collect();
    let given = arguments.iter().enumerate().find_map(|(index, argument)| match argument.to_str()? {
        "--config" => arguments.get(index + 1).cloned(),
        other => other.strip_prefix("--config=").map(Into::into),
    });
    given.or_else(|| std::env::var_os("HEXWAKE_CONFIG")).map(PathBuf::from)
}

fn texts(value: &Value) -> Vec<String> {
    match value {
        Value::String(text) => vec![text.clone()],
        Value::Array(items) => items.iter().flat_map(texts).collect(),
        other => vec![other.to_string()],
    }
}

/// TOML reads `sasl.username = ""` as nested tables.
fn properties(prefix: &str, table: &Table) -> Vec<String> {
    let property = |(key, value): (&String, &Value)| match value {
        Value::Table(inner) => properties(&format!("{prefix}{key}."), inner),
        value => vec![format!("{prefix}{key}={}", texts(value).join(","))],
    };
    table.iter().flat_map(property).collect()
}

fn has_option(command: &Command, key: &str) -> bool {
    command.get_arguments().any(|option| option.get_long() == Some(&key.replace('_', "-")))
        || command.get_subcommands().any(|inner| has_option(inner, key))
}

fn check(table: &Table, command: &Command, path: &str) -> anyhow::Result<()> {
    let outermost = path.split('.').next().unwrap_or_default();
    for (key, value) in table {
        let is_of_connection = CONNECTION_OPTIONS.contains(&key.replace('_', "-").as_str());
        let is_of_server =
            || SERVERS.iter().filter_map(|name| command.find_subcommand(name)).any(|it| has_option(it, key));
        match (value, command.find_subcommand(key)) {
            (Value::Table(inner), Some(subcommand)) => check(inner, subcommand, &format!("{path}{key}."))?,
            (Value::Table(_), None) => {
                bail!(
                    "unknown table [{path}{key}]: a table is named for a command, or is [kafka], [kinds.KIND] or [[topics]]"
                )
            }
            _ if STRICT_COMMANDS.contains(&outermost) && !is_of_connection => {
                bail!("unknown key {path}{key}: only {} can be set for `{outermost}`", CONNECTION_OPTIONS.join(", "))
            }
            _ if path.is_empty() && has_option(command, key) && !is_of_connection && !is_of_server() => {
                bail!(
                    "{key} is not for all commands: move it into the table of the one that it is for, such as [import]"
                )
            }
            _ if key != "kafka" && has_option(command, key) => {}
            _ => bail!("unknown key {path}{key}: keys are the options that --help lists, without their dashes"),
        }
    }
    Ok(())
}

impl Settings {
    pub fn load(command: &Command) -> anyhow::Result<Self> {
        let Some(path) = config_path() else { return Ok(Self::default()) };
        let text = std::fs::read_to_string(&path).map_err(anyhow::Error::from);
        text.and_then(|text| Self::parse(&text, command))
            .with_context(|| format!("cannot use the config file {}", path.display()))
    }

    fn parse(text: &str, command: &Command) -> anyhow::Result<Self> {
        // The error's own text quotes the line, which may hold a password.
        let mut options: Table = text.parse().map_err(|error: toml::de::Error| {
            let line =
                text.bytes().take(error.span().map_or(0, |span| span.start)).filter(|byte| *byte == b'\n').count() + 1;
            anyhow::anyhow!("line {line}: {}", error.message())
        })?;
        let kafka = match options.remove("kafka") {
            Some(Value::Table(table)) => properties("", &table),
            other => other.iter().flat_map(texts).collect(),
        };
        let topics =
            options.remove("topics").map(Value::try_into).transpose().context("in [[topics]]")?.unwrap_or_default();
        let kinds = options.remove("kinds").map(Value::try_into).transpose().context("in [kinds]")?.unwrap_or_default();
        check(&options, command, "")?;
        Ok(Self { options, kafka, topics, kinds })
    }

    pub fn apply(&self, command: Command) -> Command {
        with_defaults(command, &[&self.options], false).arg(config_option())
    }
}

/// `tables` run from the most general to the most particular.
fn with_defaults(command: Command, tables: &[&Table], is_strict: bool) -> Command {
    let command = command.mut_args(|option| {
        let Some(name) = option.get_long().map(String::from) else { return option };
        if is_strict && !CONNECTION_OPTIONS.contains(&name.as_str()) {
            return option;
        }
        let key = name.replace('-', "_");
        let value = tables
            .iter()
            .rev()
            .find_map(|table| table.get(&key).or(table.get(&name)).filter(|value| !value.is_table()));
        let option = option.env(format!("HEXWAKE_{}", key.to_uppercase())).hide_env(true);
        // So that a variable can be `1` or `yes` as well as `true`.
        let is_flag = matches!(option.get_action(), clap::ArgAction::SetTrue);
        let option = if is_flag { option.value_parser(clap::builder::BoolishValueParser::new()) } else { option };
        match value {
            Some(value) if matches!(option.get_action(), clap::ArgAction::Append) => {
                option.required(false).default_values(texts(value))
            }
            Some(value) => option.required(false).default_value(texts(value).join(",")),
            None => option,
        }
    });
    command.mut_subcommands(|subcommand| {
        let own = tables.last().and_then(|table| table.get(subcommand.get_name())?.as_table());
        let empty = Table::new();
        let is_strict = is_strict || STRICT_COMMANDS.contains(&subcommand.get_name());
        with_defaults(subcommand, &[tables, &[own.unwrap_or(&empty)]].concat(), is_strict)
    })
}
