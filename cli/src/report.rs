//! The subcommands of `find` that report on movement.

use clap::{Args, Subcommand};
use serde::Serialize;
use serde_json::{Value, json};

#[derive(Args, Serialize)]
#[command(next_help_heading = "Path")]
pub struct PathRule {
    /// No leg joins events that are further apart than this [default: 10m]
    #[arg(long, value_name = "DURATION")]
    max_gap: Option<String>,
    /// Leave out events that could only be reached faster
    #[arg(long, value_name = "METRES_A_SECOND")]
    max_speed: Option<String>,
}

#[derive(Args, Serialize)]
#[command(next_help_heading = "Path")]
pub struct StopRule {
    /// A stop stays this close to its first event [default: 100]
    #[arg(long, value_name = "METRES")]
    stop_radius: Option<String>,
    /// A stop lasts at least this long [default: 5m]
    #[arg(long, value_name = "DURATION")]
    stop_after: Option<String>,
}

/// `Names` and `Common` are the options that it shares with the other reads.
#[derive(Args)]
pub struct Shared<Names: Args, Common: Args> {
    #[command(flatten)]
    names: Names,
    #[command(flatten)]
    path: PathRule,
    #[command(flatten)]
    common: Common,
}

#[derive(Subcommand)]
pub enum Report<Names: Args, Common: Args> {
    /// Who has events that pass the filters
    Objects {
        /// Also those whose path meets the shape between two events
        #[arg(long)]
        path: bool,
        #[command(flatten)]
        shared: Shared<Names, Common>,
    },
    /// Each stay in a fence or a shape
    Visits {
        /// A visiting object is out only when it is further away than this
        #[arg(long, value_name = "METRES")]
        margin: Option<String>,
        /// A change counts once an event this much later agrees
        #[arg(long, value_name = "DURATION")]
        confirm: Option<String>,
        #[command(flatten)]
        shared: Shared<Names, Common>,
    },
    /// Where objects stood, and for how long
    Stops {
        #[command(flatten)]
        stops: StopRule,
        #[command(flatten)]
        shared: Shared<Names, Common>,
    },
    /// The paths between stops and gaps
    Trips {
        #[command(flatten)]
        stops: StopRule,
        #[command(flatten)]
        shared: Shared<Names, Common>,
    },
    /// Distance and time for each object and day
    Activity {
        /// The time that a row covers [default: 1d]
        #[arg(long, value_name = "DURATION")]
        step: Option<String>,
        #[command(flatten)]
        stops: StopRule,
        #[command(flatten)]
        shared: Shared<Names, Common>,
    },
    /// When other objects were near one
    Contacts {
        /// The object's kind
        #[arg(long)]
        kind: String,
        /// The object's id
        #[arg(long, allow_hyphen_values = true)]
        id: String,
        /// How far apart two paths may be
        #[arg(long, value_name = "METRES")]
        within: String,
        /// Only others of these kinds, comma-separated
        #[arg(long, value_name = "KIND")]
        other_kind: Option<String>,
        /// Only others whose ids start with this
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        other_id_prefix: Option<String>,
        #[command(flatten)]
        path: PathRule,
        #[command(flatten)]
        common: Common,
    },
}

impl<Names: Args + Serialize, Common: Args> Report<Names, Common> {
    /// The route, the common options, and the other parameters.
    pub fn request(&self) -> (Vec<&str>, &Common, Vec<Value>) {
        let (route, shared, own) = match self {
            Self::Objects { path, shared } => ("objects", shared, vec![json!({ "path": path })]),
            Self::Visits { margin, confirm, shared } => {
                ("visits", shared, vec![json!({ "margin": margin, "confirm": confirm })])
            }
            Self::Stops { stops, shared } => ("stops", shared, vec![json!(stops)]),
            Self::Trips { stops, shared } => ("trips", shared, vec![json!(stops)]),
            Self::Activity { step, stops, shared } => ("activity", shared, vec![json!(stops), json!({ "step": step })]),
            Self::Contacts { kind, id, within, other_kind, other_id_prefix, path, common } => {
                let own = json!({ "within": within, "kind": other_kind, "id_prefix": other_id_prefix });
                return (vec!["objects", kind, id, "contacts"], common, vec![own, json!(path)]);
            }
        };
        (vec![route], &shared.common, [own, vec![json!(shared.names), json!(shared.path)]].concat())
    }
}
