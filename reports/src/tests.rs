//! The defined results for dirty tracks. The store's tests hold every report against a model.

use super::parts::Parts;
use super::stops::Stops;
use super::trips::Trips;
use super::*;
use hexwake_model::Point;
use hexwake_model::stored::FindingKey;
use hexwake_model::wire::Finding;

const RULE: StopRule = StopRule { radius_m: 100.0, after_ms: 300_000 };

/// Each is a second, and how many metres north of the equator.
fn fold(track: impl IntoIterator<Item = (i64, i32)>, mut fold: impl Fold<Sample>) -> Result<Vec<Finding>, String> {
    let mut findings = Findings::new(None::<FindingKey>, 1000, 1 << 20);
    findings.start_object("van", "7");
    for (second, north_m) in track {
        let fix = Fix::new(second * 1000, Point::new(f64::from(north_m) / 111_195.08, 0.0).unwrap());
        fold.push(Sample { fix, passes: true, is_cut_off: false }, &mut findings);
    }
    fold.finish(&mut findings);
    findings.finish().map(|(rows, _)| rows)
}

/// The start and the end in seconds, and the metres.
fn trips(track: impl IntoIterator<Item = (i64, i32)>, max_speed: f64) -> Vec<(i64, i64, i64)> {
    let stages = SpeedLimit::new(max_speed, Joined::new(600_000, Parts::new(RULE, Trips::new(None, false))));
    let trip = |finding: Finding| {
        let [start_ms, end_ms, distance_m, ..] = finding.values[..] else { panic!("{finding:?}") };
        (start_ms as i64 / 1000, end_ms as i64 / 1000, distance_m.round() as i64)
    };
    fold(track, stages).unwrap().into_iter().map(trip).collect()
}

fn drive(steps: std::ops::Range<i32>) -> impl Iterator<Item = (i64, i32)> {
    steps.map(|step| (i64::from(step) * 20, step * 200))
}

#[test]
fn bad_fixes_cost_only_themselves_wherever_they_are() {
    let with_bad = |bad: std::ops::Range<i64>| {
        drive(0..200)
            .map(move |(second, north_m)| (second, if bad.contains(&(second / 20)) { 5_000_000 } else { north_m }))
    };
    assert_eq!(trips(with_bad(0..0), 50.0), [(0, 3980, 39_800)]);
    assert_eq!(trips(with_bad(0..1), 50.0), [(20, 3980, 39_600)]);
    assert_eq!(trips(with_bad(0..10), 50.0), [(200, 3980, 37_800)]);
    assert_eq!(trips(with_bad(1..2), 50.0), [(0, 3980, 39_800)]);
    assert_eq!(trips(with_bad(50..70), 50.0), [(0, 3980, 39_800)]);
    assert_eq!(trips(with_bad(199..200), 50.0), [(0, 3960, 39_600)]);
    // So many are believed, but no leg joins them to the true ones.
    assert_eq!(trips(with_bad(0..60), 50.0), [(1200, 3980, 27_800)]);
    assert_eq!(trips(with_bad(0..17).take(42), 50.0), [(340, 820, 4800)]);
}

#[test]
fn a_gap_ends_a_trip_but_not_a_stop_and_drift_is_no_distance() {
    let parked = (0..20).map(|step| (1000 + i64::from(step) * 3600, 2000 + step % 2 * 30));
    let track = || drive(0..5).chain([(700, 1000), (900, 1500)]).chain(parked.clone());
    assert_eq!(trips(track(), 50.0), [(0, 80, 800), (700, 1000, 1000)]);
    let stops = fold(track(), Joined::new(600_000, Parts::new(RULE, Stops(None)))).unwrap();
    let ([start_ms, end_ms, lat_e7, ..], 1) = (&stops[0].values[..], stops.len()) else { panic!("{stops:?}") };
    assert_eq!((*start_ms, *end_ms, (lat_e7 / 1e7 * 111_195.08).round()), (1e6, 69_400_000.0, 2015.0));
}

#[test]
fn of_several_events_at_one_instant_the_path_takes_the_first() {
    assert_eq!(trips([(0, 0), (20, 200), (20, 900), (40, 400)], 1e9), [(0, 40, 400)]);
    // No leg leads to a track that starts anew at such an instant.
    let far = drive(39..80).map(|(second, north_m)| (second, north_m + 100_000));
    assert_eq!(trips(drive(0..40).chain(far), 50.0), [(0, 780, 7800), (800, 1580, 7800)]);
}

#[test]
fn a_track_past_a_limit_is_refused_by_name() {
    let rule = StopRule { after_ms: i64::MAX, ..RULE };
    let refusal = fold((0..100_001).map(|second| (second, 0)), Joined::new(0, Parts::new(rule, Stops(None))));
    assert!(refusal.unwrap_err().starts_with(r#"van "7" has over 100,000 events within stop_after"#));
}
