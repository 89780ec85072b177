//! Each report, worked out the plain way from whole lists.

use std::collections::BTreeMap;

use hexwake_geo::Shape;
use hexwake_model::time::parse_duration;
use hexwake_model::wire::Filter;
use hexwake_reports::StopRule;

use super::question::{Asked, ContactsReport, Report, VisitsReport};
use hexwake_model::{Event, Point};

use crate::tests::brute::passes;
use crate::tests::sphere::{self, Vector, along, between_m, distance_m, vector};

type Name = (String, String);

#[derive(Debug)]
pub struct Row {
    pub name: Name,
    pub whole: Vec<i64>,
    pub metres: Vec<f64>,
    pub places: Vec<Point>,
}

/// An event of a path, and whether a leg leads to it.
type Node<'a> = (&'a Event, bool);

/// Its first and last nodes, and its place.
type Stop = (usize, usize, Point);

pub struct Model<'a> {
    pub events: &'a [Event],
    pub filter: &'a Filter,
    pub question: &'a Asked,
}

impl<'a> Model<'a> {
    fn tracks(&self, filter: &Filter) -> BTreeMap<Name, Vec<&'a Event>> {
        let mut tracks = BTreeMap::<_, Vec<_>>::new();
        for event in self.events.iter().filter(|event| passes(filter, event)) {
            tracks.entry((event.kind.to_string(), event.id.to_string())).or_default().push(event);
        }
        tracks
    }

    /// The events that the speed limit keeps, each with whether the track starts anew there.
    fn limited(&self, track: &[&'a Event]) -> Vec<(&'a Event, bool)> {
        let Some(max_speed) = self.question.max_speed else {
            return track.iter().map(|event| (*event, false)).collect();
        };
        let reaches =
            |a: &Event, b: &Event| distance_m(a.point(), b.point()) <= max_speed * (b.ts_ms - a.ts_ms) as f64 / 1e3;
        let chain = |start: usize, end: usize| {
            (start + 1..end).fold(vec![start], |kept, next| {
                if reaches(track[kept[kept.len() - 1]], track[next]) { [kept, vec![next]].concat() } else { kept }
            })
        };
        let (mut kept, mut next) = (Vec::<(&Event, bool)>::new(), 0);
        while next < track.len() {
            let end = track.len().min(next + 32);
            let reached = kept.last().and_then(|last| (next..end).find(|later| reaches(last.0, track[*later])));
            let since_start = kept.iter().rev().position(|(_, starts)| *starts).map_or(0, |before| before + 1);
            if reached.is_none() && end < next + 32 && end - next <= since_start {
                break;
            }
            let chosen = reached.or_else(|| (next..end).rev().max_by_key(|start| chain(*start, end).len())).unwrap();
            kept.push((track[chosen], reached.is_none()));
            next = chosen + 1;
        }
        kept
    }

    fn path(&self, track: &[&'a Event]) -> Vec<Node<'a>> {
        let mut kept = self.limited(track);
        for at in 1..kept.len().saturating_sub(1) {
            kept[at + 1].1 |= kept[at].1 && kept[at].0.ts_ms == kept[at - 1].0.ts_ms;
        }
        kept.dedup_by_key(|(event, _)| event.ts_ms);
        let is_joined =
            |at: usize| at > 0 && !kept[at].1 && kept[at].0.ts_ms - kept[at - 1].0.ts_ms <= self.question.max_gap_ms;
        (0..kept.len()).map(|at| (kept[at].0, is_joined(at))).collect()
    }

    fn stops(path: &[Node<'_>], rule: StopRule) -> Vec<Stop> {
        let (mut stops, mut first) = (Vec::new(), 0);
        while first < path.len() {
            let is_near = |node: &&Node<'_>| distance_m(path[first].0.point(), node.0.point()) <= rule.radius_m;
            let last = first + path[first..].iter().take_while(is_near).count() - 1;
            if path[last].0.ts_ms - path[first].0.ts_ms >= rule.after_ms {
                let sum =
                    [0, 1, 2].map(|axis| path[first..=last].iter().map(|node| vector(node.0.point())[axis]).sum());
                stops.push((first, last, sphere::point(sum)));
                first = last;
            }
            first += 1;
        }
        stops
    }

    /// Each is the nodes of its legs.
    fn trips<'p>(path: &'p [Node<'a>], stops: &[Stop]) -> Vec<&'p [Node<'a>]> {
        let is_moving = |to: &usize| path[*to].1 && !stops.iter().any(|(first, last, _)| first < to && to <= last);
        let ends = Vec::from_iter((0..path.len()).filter(is_moving));
        ends.chunk_by(|a, b| a + 1 == *b).map(|ends| &path[ends[0] - 1..=ends[ends.len() - 1]]).collect()
    }

    fn visits(&self, track: &[&'a Event], rule: &VisitsReport, shape: Option<&Shape>) -> Vec<Vec<i64>> {
        let confirm_ms = parse_duration(&rule.confirm).map_or(0, |confirm| confirm.as_millis() as i64);
        let anywhere = Filter { shape: None, ..self.filter.clone() };
        let events = Vec::from_iter(self.limited(track).into_iter().map(|(event, _)| event));
        let (mut changes, mut since_ms) = (Vec::new(), None);
        for event in &events {
            let is_visiting = changes.len() % 2 == 1;
            let is_near = || shape.is_none_or(|shape| shape.is_within(rule.margin_m, event.point(), event.point()));
            let is_in = passes(self.filter, event) || is_visiting && passes(&anywhere, event) && is_near();
            since_ms = since_ms.or(Some(event.ts_ms)).filter(|_| is_in != is_visiting);
            changes.extend(since_ms.take_if(|since_ms| event.ts_ms - *since_ms >= confirm_ms));
        }
        let visit = |ends: &[i64]| match *ends {
            [enter_ms, exit_ms] => vec![enter_ms, exit_ms, 1],
            _ => vec![ends[0], events[events.len() - 1].ts_ms, 0],
        };
        changes.chunks(2).map(visit).collect()
    }

    fn rows_of(&self, name: &Name, track: &[&'a Event], shape: Option<&Shape>) -> Vec<Row> {
        let row = |whole, metres, places| Row { name: name.clone(), whole, metres, places };
        let path = self.path(track);
        let holds = |point| shape.is_none_or(|shape| shape.contains(point));
        let meets =
            |leg: &[Node<'_>]| shape.is_none_or(|shape| shape.is_within(0.0, leg[0].0.point(), leg[1].0.point()));
        let length_m = |leg: &[Node<'_>]| distance_m(leg[0].0.point(), leg[1].0.point());
        let time = |at: usize| path[at].0.ts_ms;
        match &self.question.report {
            Report::Objects { by_path } => {
                let mut times = Vec::from_iter(track.iter().filter(|it| passes(self.filter, it)).map(|it| it.ts_ms));
                let count = times.len() as i64;
                if count == 0 && *by_path {
                    times.extend(path.windows(2).filter(|leg| leg[1].1 && meets(leg)).flatten().map(|it| it.0.ts_ms));
                }
                times
                    .first()
                    .zip(times.last())
                    .map(|(a, b)| row(vec![*a, *b, count], vec![], vec![]))
                    .into_iter()
                    .collect()
            }
            Report::Visits(rule) => {
                self.visits(track, rule, shape).into_iter().map(|it| row(it, vec![], vec![])).collect()
            }
            Report::Stops(rule) => {
                let stops = Self::stops(&path, *rule).into_iter().filter(|stop| holds(stop.2));
                stops.map(|(first, last, place)| row(vec![time(first), time(last)], vec![], vec![place])).collect()
            }
            Report::Trips { stops, with_lines } => {
                let trips = Self::trips(&path, &Self::stops(&path, *stops));
                let trip = |nodes: &[Node<'_>]| {
                    let ends = [nodes[0], nodes[nodes.len() - 1]];
                    let line = if *with_lines { nodes } else { &ends }.iter().map(|node| node.0.point());
                    row(ends.map(|end| end.0.ts_ms).into(), vec![nodes.windows(2).map(length_m).sum()], line.collect())
                };
                trips.into_iter().filter(|nodes| nodes.windows(2).any(meets)).map(trip).collect()
            }
            Report::Activity { stops, step_ms } => {
                let (stops, step_ms) = (Self::stops(&path, *stops), *step_ms);
                let mut steps = BTreeMap::new();
                // The column of the count, and that of the time.
                let mut add = |start_ms: i64, end_ms: i64, metres: f64, count: i64, [counted, timed]: [usize; 2]| {
                    for step in start_ms.div_euclid(step_ms)..=(end_ms - 1).max(start_ms).div_euclid(step_ms) {
                        let (from_ms, to_ms) = (step * step_ms, (step + 1) * step_ms);
                        let sums =
                            steps.entry(step).or_insert(row(vec![from_ms, to_ms, 0, 0, 0, 0], vec![0.0], vec![]));
                        let share_ms = end_ms.min(to_ms) - start_ms.max(from_ms);
                        sums.whole[timed] += share_ms;
                        sums.whole[counted] += if start_ms >= from_ms { count } else { 0 };
                        sums.metres[0] += metres * share_ms as f64 / (end_ms - start_ms).max(1) as f64;
                    }
                };
                for (number, leg) in Self::trips(&path, &stops).into_iter().flat_map(|trip| trip.windows(2).enumerate())
                {
                    if holds(leg[0].0.point()) {
                        add(leg[0].0.ts_ms, leg[1].0.ts_ms, length_m(leg), (number == 0).into(), [4, 2]);
                    }
                }
                for (first, last, _) in stops.iter().filter(|stop| holds(stop.2)) {
                    add(time(*first), time(*last), 0.0, 1, [5, 3]);
                }
                let is_inside_stop = |at: usize| stops.iter().any(|stop| stop.0 < at && at <= stop.1);
                for at in
                    (0..path.len()).filter(|at| !path[*at].1 && !is_inside_stop(*at) && holds(path[*at].0.point()))
                {
                    add(time(at), time(at), 0.0, 0, [4, 2]);
                }
                steps.into_values().collect()
            }
            Report::Path | Report::Contacts(_) => unreachable!(),
        }
    }

    pub fn check(&self, found: &[Row]) {
        let mut of_tracks = Filter { shape: None, ..self.filter.clone() };
        match &self.question.report {
            Report::Contacts(asked) => return self.check_contacts(asked, found),
            Report::Visits(_) => of_tracks.condition.clear(),
            _ => {}
        }
        let shape = self.filter.shape.as_ref().map(|shape| Shape::new(shape).unwrap());
        let tracks = self.tracks(&of_tracks);
        let expected =
            Vec::from_iter(tracks.iter().flat_map(|(name, track)| self.rows_of(name, track, shape.as_ref())));
        let agree = |a: &Row, b: &Row| {
            (&a.name, &a.whole, a.places.len()) == (&b.name, &b.whole, b.places.len())
                && a.metres.iter().zip(&b.metres).all(|(a, b)| (a - b).abs() <= 1e-6 * b.max(1.0))
                && a.places.iter().zip(&b.places).all(|(a, b)| distance_m(*a, *b) < 0.03)
        };
        let same = found.iter().zip(&expected).take_while(|(a, b)| agree(a, b)).count();
        assert!(
            same == found.len().max(expected.len()),
            "row {same} is {:?}, not {:?}, for {:?} and {:?}",
            found.get(same),
            expected.get(same),
            self.question,
            self.filter
        );
    }

    fn place_at(path: &[Node<'_>], ts_ms: f64) -> Option<Vector> {
        let next = path.partition_point(|node| (node.0.ts_ms as f64) < ts_ms);
        let (to, is_joined) = *path.get(next)?;
        if to.ts_ms as f64 == ts_ms {
            return Some(vector(to.point()));
        }
        let from = is_joined.then(|| path[next - 1].0)?;
        let share = (ts_ms - from.ts_ms as f64) / (to.ts_ms - from.ts_ms) as f64;
        Some(along(vector(from.point()), vector(to.point()), share))
    }

    /// Probes the distance between the two paths at many instants.
    fn check_contacts(&self, asked: &ContactsReport, found: &[Row]) {
        const ERROR_M: f64 = 0.02;
        let own_name = (asked.kind.clone(), asked.id.clone());
        let in_times = Filter { from_ms: self.filter.from_ms, to_ms: self.filter.to_ms, ..Filter::default() };
        let own = self.path(&self.tracks(&in_times).remove(&own_name).unwrap_or_default());
        let mut tracks = self.tracks(self.filter);
        tracks.remove(&own_name);
        assert!(found.iter().all(|row| tracks.contains_key(&row.name)));
        for (name, track) in tracks {
            let case = format!("{name:?} within {} of {own_name:?} for {:?}", asked.within_m, self.filter);
            let (path, rows) = (self.path(&track), Vec::from_iter(found.iter().filter(|row| row.name == name)));
            assert!(rows.windows(2).all(|pair| pair[0].whole[1] < pair[1].whole[0]), "{case}");
            let apart_m = |ts_ms: f64| Some(between_m(Self::place_at(&own, ts_ms)?, Self::place_at(&path, ts_ms)?));
            let mut times = Vec::from_iter(own.iter().chain(&path).map(|node| node.0.ts_ms));
            times.sort_unstable();
            times.dedup();

            let mut least_m = vec![f64::INFINITY; rows.len()];
            let mut probe = |ts_ms: f64| {
                let apart_m = apart_m(ts_ms).unwrap_or(f64::INFINITY);
                // Times are rounded to milliseconds.
                let is_in = |row: &&Row, slack: f64| {
                    (row.whole[0] as f64 - slack..=row.whole[1] as f64 + slack).contains(&ts_ms)
                };
                match rows.iter().position(|row| is_in(row, 0.6)) {
                    Some(row) => least_m[row] = least_m[row].min(apart_m),
                    None => assert!(apart_m > asked.within_m - ERROR_M, "{apart_m} m at {ts_ms} is missed: {case}"),
                }
                // Two contacts that are under a millisecond apart become one.
                let is_inside = ts_ms.fract() == 0.0 && rows.iter().any(|row| is_in(row, -0.6));
                assert!(!is_inside || apart_m < asked.within_m + ERROR_M, "{apart_m} m at {ts_ms} is taken: {case}");
                apart_m
            };
            times.iter().for_each(|ts_ms| _ = probe(*ts_ms as f64));
            for ends in times.windows(2) {
                let at = |share: f64| ends[0] as f64 + share * (ends[1] - ends[0]) as f64;
                let probe = std::cell::RefCell::new(&mut probe);
                if (1..8).map(|eighth| probe.borrow_mut()(at(f64::from(eighth) / 8.0))).all(f64::is_finite) {
                    sphere::least(|share| probe.borrow_mut()(at(share)));
                }
            }
            // Just outside and just inside each end.
            for end_ms in rows.iter().flat_map(|row| &row.whole) {
                [-1, 1].into_iter().for_each(|step_ms| _ = probe((end_ms + step_ms) as f64));
            }
            for (row, least_m) in rows.iter().zip(least_m) {
                assert!((row.metres[0] - least_m).abs() < ERROR_M, "{row:?} comes within {least_m} m: {case}");
            }
        }
    }
}
