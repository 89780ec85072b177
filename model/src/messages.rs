//! Conversions and small methods of the generated messages.

use crate::Point;
use crate::stored::{self, AlertType, FindingKey, Fix, Line, Visit, fence};
use crate::wire::{Filter, Finding, filter};

impl AlertType {
    pub const ALL: [Self; 4] = [Self::Enter, Self::Exit, Self::Dwell, Self::Cross];

    pub fn name(self) -> &'static str {
        ["enter", "exit", "dwell", "cross"][self as usize]
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|alert| alert.name() == name)
    }
}

impl stored::Fence {
    /// A fence with the shape and the filters of a read, which detects nothing yet.
    pub fn of(filter: Filter) -> Self {
        let Filter { kinds, ids, id_prefix, condition, shape, .. } = filter;
        let shape = shape.map(|shape| match shape {
            filter::Shape::Circle(circle) => fence::Shape::Circle(circle),
            filter::Shape::Rect(rect) => fence::Shape::Rect(rect),
            filter::Shape::Polygon(rings) => fence::Shape::Polygon(rings),
            filter::Shape::Cell(cell) => fence::Shape::Cell(cell),
            filter::Shape::Corridor(corridor) => fence::Shape::Corridor(corridor),
        });
        Self { kinds, ids, id_prefix, condition, shape, ..Self::default() }
    }

    /// Its shape and filters, for a read of all times.
    pub fn filter(&self) -> Filter {
        let shape = self.shape.clone().map(|shape| match shape {
            fence::Shape::Circle(circle) => filter::Shape::Circle(circle),
            fence::Shape::Rect(rect) => filter::Shape::Rect(rect),
            fence::Shape::Polygon(rings) => filter::Shape::Polygon(rings),
            fence::Shape::Cell(cell) => filter::Shape::Cell(cell),
            fence::Shape::Corridor(corridor) => filter::Shape::Corridor(corridor),
        });
        Filter {
            kinds: self.kinds.clone(),
            ids: self.ids.clone(),
            id_prefix: self.id_prefix.clone(),
            condition: self.condition.clone(),
            shape,
            from_ms: i64::MIN,
            to_ms: i64::MAX,
            ..Filter::default()
        }
    }
}

impl Fix {
    pub fn new(ts_ms: i64, Point { lat_e7, lon_e7 }: Point) -> Self {
        Self { ts_ms, lat_e7, lon_e7 }
    }

    pub fn point(self) -> Point {
        Point { lat_e7: self.lat_e7, lon_e7: self.lon_e7 }
    }
}

impl Line {
    pub fn points(&self) -> impl Iterator<Item = Point> + '_ {
        self.lat_e7.iter().zip(&self.lon_e7).map(|(&lat_e7, &lon_e7)| Point { lat_e7, lon_e7 })
    }

    pub fn push(&mut self, point: Point) {
        self.lat_e7.push(point.lat_e7);
        self.lon_e7.push(point.lon_e7);
    }
}

impl FromIterator<Point> for Line {
    fn from_iter<T: IntoIterator<Item = Point>>(points: T) -> Self {
        let (lat_e7, lon_e7) = points.into_iter().map(|point| (point.lat_e7, point.lon_e7)).unzip();
        Self { lat_e7, lon_e7 }
    }
}

impl FindingKey {
    pub fn sort_key(&self) -> (&str, &str, i64, u32) {
        (&self.kind, &self.id, self.start_ms, self.ordinal)
    }
}

impl Finding {
    pub fn sort_key(&self) -> (&str, &str, i64, u32) {
        self.key.as_ref().map(FindingKey::sort_key).unwrap_or_default()
    }
}

impl Visit {
    /// Whether the object is out with no entry pending, as each object starts.
    pub fn is_empty(&self) -> bool {
        self.entered_ms.is_none() && self.pending.is_none()
    }
}

impl stored::State {
    /// How many are sealed. Only an earlier format has periods.
    pub fn events(&self) -> u64 {
        let periods = self.periods.iter().chain(self.frozen.iter().flat_map(|frozen| &frozen.periods));
        self.segment_events + self.row_events + periods.map(|period| period.events).sum::<u64>()
    }
}
