//! Decides which points of a GPX file are one object's way. Joined with it, a marked place or a second rider would be a zigzag.

use std::collections::HashMap;

use hexwake_decode::{Fields, Value};
use hexwake_model::Point;
use hexwake_model::stored::Fix;
use hexwake_model::time::TimeFormat;

use crate::read::Rows;
use crate::{Options, Result, unclear};

/// A file with more marked places than this before any track is a log of them.
const MAX_HELD: usize = 10_000;
/// One track may end and the next begin within the same minutes, by two clocks that differ a little.
const MAX_SHARED_MINUTES: usize = 2;
/// The column that tells tracks apart if their names do not. It is there only if it is asked for.
const NUMBER: &str = "track_number";

/// Two tracks that are no further apart than this allows may be two recordings of one way.
const NOISE_M: f64 = 50.0;
const METRES_PER_MS: f64 = 0.03;

/// What was first seen of one minute.
struct Minute {
    track: usize,
    fix: Fix,
}

fn fix_of(point: &Fields<'_>) -> Option<Fix> {
    let [time, lat, lon] = ["time", "lat", "lon"].map(|name| point.get(name).and_then(Value::scalar));
    Some(Fix::new(TimeFormat::default().parse(&time?).ok()?, Point::new(lat?.parse().ok()?, lon?.parse().ok()?).ok()?))
}

fn are_apart(a: Fix, b: Fix) -> bool {
    a.point().distance_m(b.point()) > NOISE_M + METRES_PER_MS * a.ts_ms.abs_diff(b.ts_ms) as f64
}

pub struct Points<'a> {
    rows: &'a mut dyn Rows,
    has_numbers: bool,
    /// Whether all points get the same id.
    is_one_object: bool,
    count: u64,
    /// The name of each track so far.
    tracks: Vec<Option<String>>,
    /// Waypoints and route points, until it is known that no track follows.
    marks: Vec<(u64, Fields<'static>)>,
    minutes: HashMap<i64, Minute>,
    /// For how many minutes in a row another track has been elsewhere than this one, and this one's points of those.
    shared_minutes: usize,
    shared: Vec<(u64, Fields<'static>)>,
    /// The minute of the last point, and whether it is shared.
    last: Option<(i64, bool)>,
    has_track_points: bool,
}

impl<'a> Points<'a> {
    pub fn new(options: &Options, rows: &'a mut dyn Rows) -> Self {
        Self {
            rows,
            has_numbers: options.id.as_ref().is_some_and(|id| id.contains(NUMBER)),
            // A condition may choose one of the tracks.
            is_one_object: (options.id_value.is_some() || options.id_from_file_name) && options.condition.is_none(),
            count: 0,
            tracks: Vec::new(),
            marks: Vec::new(),
            minutes: HashMap::new(),
            shared_minutes: 0,
            shared: Vec::new(),
            last: None,
            has_track_points: false,
        }
    }

    pub fn add_mark(&mut self, point: Fields<'static>) -> Result<()> {
        self.count += 1;
        self.marks.push((self.count, point));
        if self.marks.len() > MAX_HELD { self.finish_marks() } else { Ok(()) }
    }

    fn finish_marks(&mut self) -> Result<()> {
        if self.has_track_points {
            self.rows.skip("that mark a place or plan a route, beside a track", self.marks.drain(..).len() as u64);
        }
        self.marks.drain(..).try_for_each(|(place, point)| self.rows.row(place, Ok(point)))
    }

    pub fn start_track(&mut self) -> Result<()> {
        self.tracks.push(None);
        self.last = None;
        self.finish_shared()
    }

    pub fn add_track_point(&mut self, mut point: Fields<'static>) -> Result<()> {
        self.count += 1;
        let track = self.tracks.len();
        if let Some(name @ None) = self.tracks.last_mut() {
            *name = point.get("track").and_then(Value::scalar).map(String::from);
        }
        // A drawn track has no times, and so gives no events.
        self.has_track_points |= point.get("time").is_some();
        if let Some(fix) = self.is_one_object.then(|| fix_of(&point)).flatten()
            && let minute = fix.ts_ms / 60_000
            && self.last.is_none_or(|(last, _)| last != minute)
        {
            let first = self.minutes.entry(minute).or_insert(Minute { track, fix });
            let other = (first.track != track && are_apart(first.fix, fix)).then_some(first.track);
            self.last = Some((minute, other.is_some()));
            self.shared_minutes += usize::from(other.is_some());
            if let Some(other) = other.filter(|_| self.shared_minutes > MAX_SHARED_MINUTES) {
                return self.refuse(other);
            }
        }
        if self.has_numbers {
            point.push(NUMBER, Value::Text(track.to_string().into()));
        }
        self.shared.push((self.count, point));
        let waits = self.last.is_some_and(|(_, is_shared)| is_shared) && self.shared.len() <= MAX_HELD;
        if waits { Ok(()) } else { self.finish_shared() }
    }

    fn finish_shared(&mut self) -> Result<()> {
        self.shared_minutes = 0;
        self.shared.drain(..).try_for_each(|(place, point)| self.rows.row(place, Ok(point)))
    }

    fn refuse(&self, other: usize) -> Result<()> {
        let is_named = |(place, name): (usize, &Option<String>)| name.is_some() && !self.tracks[..place].contains(name);
        let column = if self.tracks.iter().enumerate().all(is_named) { "track" } else { NUMBER };
        unclear(format!(
            "tracks {other} and {} run at the same time, so they are not one object's: give each its own id with --id {column}",
            self.tracks.len()
        ))
    }

    pub fn finish(mut self) -> Result<()> {
        self.finish_shared()?;
        self.finish_marks()
    }
}
