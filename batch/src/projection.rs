//! Keeps some of the events' attributes, by name.

use std::sync::Arc;

use hexwake_model::attrs::{select, select_noting};

use crate::layout::ByLayout;
use crate::{Attrs, AttrsRef, Layout};

pub struct Projection<'a> {
    /// An attribute stays if all these lists have it. A dot in a name may lead into an object.
    lists: Vec<Vec<&'a str>>,
    known: ByLayout<Projected>,
}

/// What is left of a layout, if anything is, and the places that its values had.
type Projected = (Option<Arc<Layout>>, Vec<usize>);

impl<'a> Projection<'a> {
    /// `None` without any list.
    pub fn new(lists: impl IntoIterator<Item = &'a [String]>) -> Option<Self> {
        let lists = Vec::from_iter(lists.into_iter().map(|names| names.iter().map(String::as_str).collect()));
        (!lists.is_empty()).then(|| Self { lists, known: ByLayout::default() })
    }

    pub fn keeps_nothing(&self) -> bool {
        self.lists.iter().any(Vec::is_empty)
    }

    /// Whether it keeps the attribute with this top-level key. `None` if that depends on its value.
    pub fn keeps(&self, key: &str) -> Option<bool> {
        let leads_in = |name: &&str| name.strip_prefix(key).is_some_and(|rest| rest.starts_with('.'));
        (!self.lists.iter().flatten().any(leads_in)).then(|| self.lists.iter().all(|names| names.contains(&key)))
    }

    #[inline]
    pub fn of_layout(&mut self, layout: &Arc<Layout>) -> &Projected {
        if self.known.is_full() {
            self.known.drain();
        }
        self.known.get(layout, || {
            let whole = (Some(layout.clone()), Vec::from_iter(0..layout.value_count()));
            self.lists.iter().fold(whole, |(layout, places), names| {
                let Some(layout) = layout else { return (None, places) };
                let mut kept = Vec::new();
                let mut note = |value: &str| kept.extend_from_slice(&places[layout.places_in(value)]);
                let skeleton = select_noting(layout.skeleton(), names, &mut note);
                ((!skeleton.is_empty()).then(|| Layout::new(&skeleton).into()), kept)
            })
        })
    }

    pub fn of_json(&self, json: &str) -> String {
        self.lists.iter().fold(json.into(), |json, names| select(&json, names))
    }

    /// Adds what is left of one event's attributes to `out`, and returns their number there.
    #[inline]
    pub fn push(&mut self, attrs: AttrsRef<'_>, out: &mut Attrs) -> u32 {
        let Some((Some(layout), places)) = attrs.layout.map(|layout| self.of_layout(layout)) else { return 0 };
        let mut places = places.iter().peekable();
        let kept = attrs.values().enumerate().filter(|(place, _)| places.next_if_eq(&place).is_some());
        out.push_values(layout, kept.map(|(_, value)| value))
    }
}
