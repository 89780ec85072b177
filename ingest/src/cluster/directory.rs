//! The file that marks a directory as one node's part of a cluster, and so as less than a whole store.

use std::io::ErrorKind;
use std::path::Path;

use hexwake_kafka::cluster::ClusterName;
use hexwake_store::{Error, Result};

/// It holds the cluster's name.
const FILE: &str = "cluster";

pub fn cluster_of(dir: &Path) -> Result<Option<String>> {
    match std::fs::read_to_string(dir.join(FILE)) {
        Ok(name) => Ok(Some(name)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(Error::Io { path: dir.into(), cause }),
    }
}

pub fn mark(dir: &Path, cluster: &ClusterName) -> Result<()> {
    hexwake_store::write_durably(dir, FILE, cluster.to_string())
}

pub fn refuse_part_of_cluster(dir: &Path) -> Result<()> {
    let Some(name) = cluster_of(dir)? else { return Ok(()) };
    Err(Error::Refused(format!(
        "{} is one node's part of a cluster: start it with --cluster {name}, or get the whole store with hexwake backup",
        dir.display()
    )))
}

pub fn refuse_other_cluster(dir: &Path, cluster: &ClusterName) -> Result<()> {
    let Some(other) = cluster_of(dir)?.filter(|own| *own != cluster.to_string()) else { return Ok(()) };
    Err(Error::Refused(format!("{} is part of the cluster {other}: choose another --data", dir.display())))
}
