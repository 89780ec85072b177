//! The test of one event against a filter, and an index of many filters. Fences and live streams both use them.

use std::hint::black_box;
use std::sync::Arc;

use foldhash::HashMap;

use hexwake_geo::{Grid, Rect, Shape};
use hexwake_model::condition::Condition;
use hexwake_model::wire::Filter;
use hexwake_model::{EventFilter, EventRef, Point};

/// A filter with its shape.
#[derive(Debug)]
pub struct Selector {
    pub shape: Option<Shape>,
    /// `None` if it takes every event. There may be millions of such fences.
    rest: Option<Box<EventFilter>>,
}

impl Selector {
    pub fn new(filter: &Filter) -> Result<Self, String> {
        let shape = filter.shape.as_ref().map(|shape| Shape::new(shape).ok_or("the shape is not valid")).transpose()?;
        Ok(Self { shape, rest: Some(EventFilter::new(filter)?).filter(|rest| !rest.takes_all()).map(Box::new) })
    }

    #[inline]
    pub fn contains(&self, point: Point) -> bool {
        self.shape.as_ref().is_none_or(|shape| shape.contains(point))
    }

    /// Whether any event of this object could pass.
    #[inline]
    pub fn names(&self, kind: &str, id: &str) -> bool {
        self.rest.as_ref().is_none_or(|rest| rest.names(kind, id))
    }

    /// Whether the event passes all but the shape. `passes` tests its attributes.
    #[inline]
    pub fn admits_if(&self, event: EventRef<'_>, passes: impl FnOnce(&Condition) -> bool) -> bool {
        self.rest.as_ref().is_none_or(|rest| rest.includes_if(event, passes))
    }

    pub(crate) fn condition(&self) -> Option<&Condition> {
        self.rest.as_ref()?.condition.as_ref()
    }

    pub fn passes(&self, event: EventRef<'_>) -> bool {
        self.contains(event.point) && self.rest.as_ref().is_none_or(|rest| rest.includes(event))
    }

    fn ids(&self) -> &[String] {
        self.rest.as_ref().map_or(&[], |rest| rest.ids())
    }

    fn bounds(&self) -> Rect {
        self.shape.as_ref().map_or(Rect::WORLD, Shape::bounds)
    }
}

/// Finds the items whose selectors an event may pass: by id if they list ids, and otherwise by place.
pub struct Index<T> {
    by_id: HashMap<String, Vec<Arc<T>>>,
    by_place: Grid<Arc<T>>,
}

impl<T> Default for Index<T> {
    fn default() -> Self {
        Self { by_id: HashMap::default(), by_place: Grid::default() }
    }
}

impl<T: AsRef<Selector>> Index<T> {
    pub fn insert(&mut self, item: &Arc<T>) {
        let selector = T::as_ref(item);
        if selector.ids().is_empty() {
            self.by_place.insert(selector.bounds(), item);
        }
        for id in selector.ids() {
            self.by_id.entry(id.clone()).or_default().push(item.clone());
        }
    }

    pub fn remove(&mut self, item: &Arc<T>) {
        let selector = T::as_ref(item);
        if selector.ids().is_empty() {
            self.by_place.remove(selector.bounds(), |other| Arc::ptr_eq(other, item));
        }
        for id in selector.ids() {
            let Some(listed) = self.by_id.get_mut(id) else { continue };
            listed.retain(|other| !Arc::ptr_eq(other, item));
            if listed.is_empty() {
                self.by_id.remove(id);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty() && self.by_place.is_empty()
    }

    /// Shows `take` every item that an event of this id and place could pass, once.
    #[inline]
    pub fn each_at<'a>(&'a self, id: &str, point: Point, mut take: impl FnMut(&'a T)) {
        self.by_place.each_at(point, |item| take(item));
        self.by_id.get(id).into_iter().flatten().for_each(|item| take(item));
    }

    /// Brings what events at these places will need into the processor's cache. Each step is a loop of its own, so
    /// that no read waits for the one before it.
    pub fn prefetch(&self, points: impl Iterator<Item = Point> + Clone) {
        let near = self.by_place.all_at(points);
        let shape = |item: &T| item.as_ref().shape.as_ref().map(Shape::bounds);
        near.iter().for_each(|(item, _)| _ = black_box(shape(item)));
        for (item, point) in near {
            T::as_ref(item).shape.iter().for_each(|shape| shape.prefetch(point));
        }
    }

    /// The same as [`Self::each_at`] for any place in a box. An item may come several times.
    pub fn each_meeting<'a>(&'a self, id: &str, bounds: Rect, mut take: impl FnMut(&'a T)) {
        self.by_place.each_meeting(bounds, |item| take(item));
        self.by_id.get(id).into_iter().flatten().for_each(|item| take(item));
    }
}
