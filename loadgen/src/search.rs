//! Searches for the highest rate at which the SLO holds.

use anyhow::Context;
use hexwake_client::Client;
use tokio_util::sync::CancellationToken;

use crate::report::Search;
use crate::{Config, Report, run};

const GROWTH: f64 = 1.5;
/// It ends when the best rate that passed is within this of the lowest that failed.
const PRECISION: f64 = 1.12;
const MAX_TRIALS: usize = 20;

/// `None` when the search is over.
fn next_rate(passed: Option<u64>, failed: Option<u64>, max: u64) -> Option<u64> {
    let rate = match (passed.map(|rate| rate as f64), failed.map(|rate| rate as f64)) {
        (Some(passed), Some(failed)) => (failed > passed * PRECISION).then(|| (passed * failed).sqrt())?,
        (Some(passed), None) => passed * GROWTH,
        (None, failed) => failed? / GROWTH,
    };
    let round = 10_f64.powf((rate.log10().floor() - 2.0).max(0.0));
    let rate = max.min(((rate / round).round() * round) as u64);
    Some(rate).filter(|rate| ![Some(0), passed, failed].contains(&Some(*rate)))
}

/// Starts at the configured rate. Returns the best trial that passed, or else the last. A wrong event ends it at once.
pub async fn find_max(mut config: Config, client: Client, stop: CancellationToken) -> anyhow::Result<Report> {
    let (mut best, mut worst, mut failed) = (None::<Report>, None, None);
    for _ in 0..MAX_TRIALS {
        let report = match run(config.clone(), client.clone(), stop.clone()).await {
            // An overload can leave a backlog that no further trial should start on.
            Err(error) if best.is_some() => {
                eprintln!("At {} a second, which ends the search: {error:#}", config.rate);
                failed = Some(config.rate);
                break;
            }
            outcome => outcome?,
        };
        if report.found_wrong_events() {
            return Ok(report);
        } else if stop.is_cancelled() {
            break;
        }
        eprintln!("At {} a second: {}", config.rate, report.verdict());
        if report.passed {
            best = Some(report)
        } else {
            (worst, failed) = (Some(report), Some(config.rate))
        }
        // An object reports at most once a millisecond.
        match next_rate(best.as_ref().map(|best| best.target_rate), failed, 1000 * u64::from(config.objects)) {
            Some(rate) => config.rate = rate,
            None => break,
        }
    }
    let report = best.or(worst).context("it was stopped before a trial had ended")?;
    Ok(report.with_search(Search { lowest_failed_rate: failed }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_closes_in_from_either_side() {
        for (start, limit) in [(10_000, 310_000), (900_000, 310_000), (5, 1), (7, 7)] {
            let (mut rate, mut passed, mut failed, mut trials) = (Some(start), None, None, 0);
            while let Some(tried) = rate {
                *if tried <= limit { &mut passed } else { &mut failed } = Some(tried);
                (rate, trials) = (next_rate(passed, failed, u64::MAX), trials + 1);
            }
            assert!(trials < MAX_TRIALS && passed.unwrap() as f64 * PRECISION >= limit as f64, "{passed:?} of {limit}");
        }
    }

    #[test]
    fn the_highest_possible_rate_is_tried_once() {
        assert_eq!([7000, 10_000].map(|passed| next_rate(Some(passed), None, 10_000)), [Some(10_000), None]);
    }
}
