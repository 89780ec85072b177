//! Asks the tablets a plan's question, and merges their answers into a page.

use hexwake_model::wire::tablet_reply::Outcome;
use hexwake_model::wire::{Answer, TabletReply};
use tokio::time::Instant;

use crate::app::App;
use crate::compute::compute;
use crate::merge::{Page, merge};
use crate::metrics;
use crate::params::Route;
use crate::plan::{Plan, RowsEach};
use crate::problem::{Problem, Result};
use crate::respond::Meta;

/// This many take long enough to merge or to serialise that other requests would notice.
pub const MANY_ROWS: usize = 2000;

/// One page, for a route that writes it in its own way.
pub async fn page(app: &App, plan: &Plan) -> Result<(Page, Meta)> {
    let deadline = Instant::now() + plan.timeout;
    let (page, meta) = app.admission.run(plan.need(), deadline, full_page(app, plan, deadline)).await?;
    metrics::count_rows(plan.route, meta.scanned, page.rows.len());
    Ok((page, meta))
}

/// Asks each tablet for its share, and for more if the page then comes out short.
pub async fn full_page(app: &App, plan: &Plan, deadline: Instant) -> Result<(Page, Meta)> {
    let (page, first) = scatter(app, plan, RowsEach::Share, deadline).await?;
    if page.next.is_none() || page.rows.len() >= plan.limit as usize || !plan.can_share() {
        return Ok((page, first));
    }
    let (page, meta) = scatter(app, plan, RowsEach::WholePage, deadline).await?;
    Ok((page, Meta { scanned: first.scanned + meta.scanned, ..meta }))
}

pub async fn scatter(app: &App, plan: &Plan, rows_each: RowsEach, deadline: Instant) -> Result<(Page, Meta)> {
    let (answers, meta) = answers(app, plan, rows_each, deadline).await?;
    let is_large = answers.iter().any(|answer| {
        answer.events.as_ref().map_or(0, |events| events.objects.len()) + answer.cells.len() + answer.findings.len()
            > MANY_ROWS
    });
    Ok((compute(is_large, || merge(plan, answers))?, meta))
}

pub async fn answers(app: &App, plan: &Plan, rows_each: RowsEach, deadline: Instant) -> Result<(Vec<Answer>, Meta)> {
    gather(plan, app.tablets.read(deadline, |layout| compute(plan.is_heavy, || plan.request(layout, rows_each))).await?)
}

/// Refuses an answer that is less complete or less fresh than was asked for.
fn gather(plan: &Plan, replies: Vec<TabletReply>) -> Result<(Vec<Answer>, Meta)> {
    let (mut answers, mut meta, mut cause) = (Vec::new(), Meta::default(), String::new());
    for reply in replies {
        match reply.outcome {
            Some(Outcome::Answer(answer)) => {
                meta.lag_ms = meta.lag_ms.max(Some(reply.lag_ms));
                meta.scanned += answer.scanned;
                answers.push(answer);
            }
            failed => {
                meta.missing_tablets.push(reply.shard);
                if let Some(Outcome::Failure(why)) = failed {
                    cause = why;
                }
            }
        }
    }
    meta.partial = !meta.missing_tablets.is_empty();
    // Without its one tablet, nothing at all can be said of an object.
    if meta.partial && (!plan.allow_partial || plan.route == Route::Object) {
        return Err(Problem::unavailable(format!(
            "tablets {:?} are missing from the answer: {cause}",
            meta.missing_tablets
        )));
    }
    if let Some((lag_ms, max_lag)) =
        meta.lag_ms.zip(plan.max_lag).filter(|(lag_ms, max_lag)| u128::from(*lag_ms) > max_lag.as_millis())
    {
        return Err(Problem::unavailable(format!(
            "the answer may be {lag_ms} ms stale, and max_lag is {} ms: see /v1/status",
            max_lag.as_millis()
        )));
    }
    Ok((answers, meta))
}
