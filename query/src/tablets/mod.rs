//! Reaches the tablets, in one ingest process or on the nodes of a cluster.
//!
//! An async closure that is mapped over an iterator crashes incremental builds of rustc 1.95, so none is.

mod admin;
mod fences;
mod node;
mod scatter;
mod survey;
mod watch;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::join_all;
use hexwake_kafka::Inspector;
use hexwake_kafka::cluster::ClusterName;
use hexwake_model::Layout;
use hexwake_model::wire::StatusReply;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

pub use self::node::Heard;
use self::node::Node;
pub use self::scatter::is_answer;
pub use self::survey::Survey;
pub use self::watch::{Snapshot, Sources};
use crate::config::{Config, Error, IngestLink, Target};
use crate::problem::{Problem, Result};

pub const STATUS_TIMEOUT: Duration = Duration::from_secs(2);
/// With these, reads leave a node that has frozen within 1.3 s.
const PULSE_INTERVAL: Duration = Duration::from_millis(300);
const PULSE_TIMEOUT: Duration = Duration::from_secs(1);
const MEMBERS_INTERVAL: Duration = Duration::from_millis(500);

pub struct Tablets {
    link: IngestLink,
    cluster: Option<(ClusterName, Arc<Inspector>)>,
    nodes: Mutex<Vec<Arc<Node>>>,
    layout: Mutex<Option<Layout>>,
    /// Why there are no nodes, while that is so.
    trouble: Mutex<String>,
}

impl Tablets {
    pub fn new(config: &Config) -> std::result::Result<Self, Error> {
        let (nodes, cluster) = match &config.ingest.target {
            Target::Address(address) => (vec![Node::new(address, &config.ingest)?], None),
            Target::InProcess(tablets) => (vec![Node::in_process(tablets.clone())], None),
            Target::Cluster(name) => (Vec::new(), Some((name.clone(), Arc::new(Inspector::new(&config.kafka)?)))),
        };
        let trouble = Mutex::new("Kafka has not said yet who the nodes are".into());
        Ok(Self { link: config.ingest.clone(), cluster, nodes: nodes.into(), layout: Mutex::new(None), trouble })
    }

    /// Keeps the list of nodes current, for as long as it is polled.
    pub async fn follow_cluster(&self) {
        let Some((name, inspector)) = &self.cluster else { return std::future::pending().await };
        loop {
            let (inspector, group) = (inspector.clone(), name.nodes_group());
            match tokio::task::spawn_blocking(move || inspector.members(&group)).await.expect("it does not panic") {
                Ok(members) => {
                    *self.trouble.lock() = format!("no node of the cluster {name} is running");
                    self.note_members(&members);
                }
                Err(error) => *self.trouble.lock() = error.to_string(),
            }
            sleep(MEMBERS_INTERVAL).await;
        }
    }

    fn note_members(&self, members: &[String]) {
        let mut nodes = self.nodes.lock();
        // A node that has left through a fault can still say why. It answers reads only if no member is left.
        nodes.retain(|node| members.contains(&node.address) || node.heard.borrow().is_ok());
        for node in nodes.iter().filter(|_| !members.is_empty()) {
            node.outside.store(!members.contains(&node.address), Ordering::Relaxed);
        }
        for address in members {
            if nodes.iter().all(|node| node.address != *address)
                && let Ok(node) = Node::new(address, &self.link)
            {
                let listed = Arc::downgrade(&node);
                nodes.push(node);
                tokio::spawn(async move {
                    while let Some(node) = listed.upgrade() {
                        let _ = node.ask_status(Instant::now() + PULSE_TIMEOUT).await;
                        drop(node);
                        sleep(PULSE_INTERVAL).await;
                    }
                });
            }
        }
    }

    /// Asks the nodes afresh. It fails if none answers.
    pub async fn survey(&self, deadline: Instant) -> Result<Survey> {
        let nodes = self.nodes.lock().clone();
        let ask = |node: Arc<Node>| async move {
            let known = node.heard.borrow().clone();
            let heard = if self.cluster.is_some() && known.is_err() { known } else { node.ask_status(deadline).await };
            (node, heard)
        };
        let nodes = join_all(nodes.into_iter().map(ask)).await;
        let Some(layout) = nodes.iter().find_map(|(_, heard)| heard.as_ref().ok()?.layout) else {
            let silence = nodes.into_iter().find_map(|(_, heard)| heard.err());
            return Err(Problem::unavailable(silence.unwrap_or_else(|| self.trouble.lock().clone())));
        };
        *self.layout.lock() = Some(layout);
        Ok(Survey { layout, nodes })
    }

    /// The kinds of the objects that there are, in order. It fails unless every tablet has said.
    pub async fn kinds(&self) -> Result<Vec<String>> {
        let survey = self.look().await?;
        survey.shares(0..survey.layout.shards)?;
        Ok(survey.kinds().into_iter().collect())
    }

    /// What the nodes that answered last said, without asking them.
    pub fn last_heard(&self) -> Vec<Arc<StatusReply>> {
        self.nodes.lock().iter().filter_map(|node| node.heard.borrow().clone().ok()).collect()
    }

    /// Asks the nodes only if what they last said leaves a tablet without a holder.
    async fn recent_survey(&self) -> Result<Survey> {
        let known = *self.layout.lock();
        match known.map(|layout| self.last_survey(layout)).filter(|survey| survey.missing().is_empty()) {
            Some(survey) => Ok(survey),
            None => self.survey(Instant::now() + STATUS_TIMEOUT).await,
        }
    }

    /// What the nodes last said, which in a cluster is a moment old.
    fn last_survey(&self, layout: Layout) -> Survey {
        Survey {
            layout,
            nodes: self.nodes.lock().iter().map(|node| (node.clone(), node.heard.borrow().clone())).collect(),
        }
    }
}
