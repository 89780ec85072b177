//! The `[[topics]]` of the config file.

use hexwake_ingest::Topic;
use hexwake_model::decode::Format;
use serde::Deserialize;

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TopicSettings {
    name: String,
}

pub fn topics(plain: &[String], mapped: &[TopicSettings]) -> anyhow::Result<Vec<Topic>> {
    let names = plain.iter().chain(mapped.iter().map(|topic| &topic.name));
    Ok(names
        .map(|name| Topic { name: name.clone(), format: Format::default(), dead_letters: Some(format!("{name}.dead")) })
        .collect())
}
