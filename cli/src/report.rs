//! The subcommands of `find` that report on movement, made from what each report declares.

use std::marker::PhantomData;

use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, Subcommand};
use hexwake_reports::{Measure, Setting, Source};
use serde::Serialize;
use serde_json::{Value, json};

#[derive(Args, Serialize)]
#[command(next_help_heading = "Path")]
struct PathRule {
    /// No leg joins events that are further apart than this [default: 10m]
    #[arg(long, value_name = "DURATION")]
    max_gap: Option<String>,
    /// Leave out events that could only be reached faster
    #[arg(long, value_name = "METRES_A_SECOND")]
    max_speed: Option<String>,
}

/// Whose contacts are asked for, and with whom.
#[derive(Args)]
struct Subject {
    /// The object's kind
    #[arg(long)]
    kind: String,
    /// The object's id
    #[arg(long, allow_hyphen_values = true)]
    id: String,
    /// Only others of these kinds, comma-separated
    #[arg(long, value_name = "KIND")]
    other_kind: Option<String>,
    /// Only others whose ids start with this
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    other_id_prefix: Option<String>,
}

/// `Names` and `Common` are the options that it shares with the other reads.
pub struct Report<Names, Common> {
    route: Vec<String>,
    parameters: Vec<Value>,
    common: Common,
    names: PhantomData<Names>,
}

impl<Names, Common> Report<Names, Common> {
    /// The route, the common options, and the other parameters.
    pub fn request(&self) -> (Vec<&str>, &Common, Vec<Value>) {
        (self.route.iter().map(String::as_str).collect(), &self.common, self.parameters.clone())
    }
}

fn option(setting: &Setting) -> Arg {
    let option =
        Arg::new(setting.name).long(setting.name.replace('_', "-")).help(setting.meaning.trim_end_matches('.'));
    match setting.measure {
        Measure::Flag => option.action(ArgAction::SetTrue),
        Measure::Metres { .. } => option.value_name("METRES").required(setting.default.is_none()),
        Measure::Duration { .. } | Measure::Step => option.value_name("DURATION").required(setting.default.is_none()),
    }
}

impl<Names: Args + Serialize, Common: Args> Subcommand for Report<Names, Common> {
    fn augment_subcommands(find: Command) -> Command {
        find.subcommands(hexwake_reports::ALL.iter().map(|report| {
            let own = Command::new(report.name).args(report.settings.iter().map(option));
            let own = if let Source::Contacts = report.source {
                Subject::augment_args(own)
            } else {
                Names::augment_args(own)
            };
            Common::augment_args(PathRule::augment_args(own))
                .about(report.summary.trim_end_matches('.'))
                .long_about(None)
        }))
    }

    fn augment_subcommands_for_update(find: Command) -> Command {
        Self::augment_subcommands(find)
    }

    fn has_subcommand(name: &str) -> bool {
        hexwake_reports::ALL.iter().any(|report| report.name == name)
    }
}

impl<Names: Args + Serialize, Common: Args> FromArgMatches for Report<Names, Common> {
    fn from_arg_matches(find: &ArgMatches) -> Result<Self, clap::Error> {
        let chosen = find.subcommand().and_then(|(name, given)| Some((hexwake_reports::named(name)?, given)));
        let (report, given) = chosen.ok_or_else(|| clap::Error::new(ErrorKind::InvalidSubcommand))?;
        let value = |&Setting { name, measure, .. }: &Setting| match measure {
            Measure::Flag => (name, json!(given.get_flag(name))),
            _ => (name, json!(given.get_one::<String>(name))),
        };
        let (route, names) = if let Source::Contacts = report.source {
            let Subject { kind, id, other_kind, other_id_prefix } = Subject::from_arg_matches(given)?;
            (
                vec!["objects".into(), kind, id, report.name.into()],
                json!({ "kind": other_kind, "id_prefix": other_id_prefix }),
            )
        } else {
            (vec![report.name.into()], json!(Names::from_arg_matches(given)?))
        };
        let parameters =
            vec![report.settings.iter().map(value).collect(), names, json!(PathRule::from_arg_matches(given)?)];
        Ok(Self { route, parameters, common: Common::from_arg_matches(given)?, names: PhantomData })
    }

    fn update_from_arg_matches(&mut self, find: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(find).map(|new| *self = new)
    }
}
