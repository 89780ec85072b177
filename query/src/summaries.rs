//! Reads that say something of a whole answer: its attributes' keys, and its counts by place.

use h3o::{CellIndex, Resolution};
use hexwake_batch::Survey;
use hexwake_model::wire::read_request::Question;
use hexwake_model::wire::{CellsQuestion, Count, KeysQuestion};
use tokio::time::Instant;

use crate::app::App;
use crate::merge::Rows;
use crate::plan::{MAX_LIMIT, Plan, RowsEach};
use crate::problem::Result;
use crate::respond::Meta;
use crate::scatter::{answers, page};

/// If the plan is of the latest positions, the moment that it asks about.
fn moment(plan: &Plan) -> Option<Option<i64>> {
    if let Question::Latest(latest) = &plan.question { Some(latest.at_ms) } else { None }
}

/// Adds the keys of all the events on the plan's pages.
pub async fn add_keys(app: &App, plan: &Plan, survey: &mut Survey) -> Result<Meta> {
    let question = Question::Keys(KeysQuestion { latest: moment(plan).is_some(), at_ms: moment(plan).flatten() });
    let (plan, deadline) = (Plan { question, limit: 1, ..plan.clone() }, Instant::now() + plan.timeout);
    let (answers, meta) =
        app.admission.run(plan.need(), deadline, answers(app, &plan, RowsEach::WholePage, deadline)).await?;
    answers.iter().flat_map(|answer| &answer.keys).for_each(|key| survey.add_key(&key.key, key.types));
    Ok(meta)
}

/// How many of the events on the plan's pages are in each cell. `None` if there are more cells than `limit`.
pub async fn counts(
    app: &App,
    plan: &Plan,
    resolution: Resolution,
    limit: u32,
) -> Result<Option<Vec<(CellIndex, u64)>>> {
    let question = Question::Cells(CellsQuestion {
        resolution: u8::from(resolution).into(),
        count: moment(plan).map_or(Count::Events, |_| Count::Latest).into(),
        at_ms: moment(plan).flatten(),
        ..CellsQuestion::default()
    });
    let (page, _) =
        page(app, &Plan { question, limit: limit.min(MAX_LIMIT), descending: false, ..plan.clone() }).await?;
    let Rows::Cells(cells) = page.rows else { unreachable!("cells were asked for") };
    let cells = cells.into_iter().filter_map(|count| Some((count.cell.try_into().ok()?, count.count)));
    Ok(page.next.is_none().then(|| cells.collect()))
}
