//! Events with the names of their objects: a page on its way from a tablet to a client.

use hexwake_model::render::{Style, write_names};
use hexwake_model::stored::EventKey;
use hexwake_model::wire::{self, Answer};
use hexwake_model::{Event, EventRef, Point};

use crate::{Attrs, AttrsRef, Block, Row};

#[derive(Debug, Clone, Default)]
pub struct Events {
    /// A row's object is what [`Self::add_name`] has returned.
    pub block: Block,
    /// The kind and the id of each object, and where each of those ends.
    names: String,
    name_ends: Vec<u32>,
}

impl Events {
    pub fn len(&self) -> usize {
        self.block.rows.len()
    }

    pub fn is_empty(&self) -> bool {
        self.block.rows.is_empty()
    }

    pub fn clear(&mut self) {
        self.block.clear();
        self.names.clear();
        self.name_ends.clear();
    }

    pub fn bytes(&self) -> usize {
        self.block.bytes() + self.names.len()
    }

    pub fn name_count(&self) -> usize {
        self.name_ends.len() / 2
    }

    #[inline]
    pub fn add_name(&mut self, (kind, id): (&str, &str)) -> u32 {
        for text in [kind, id] {
            self.names.push_str(text);
            self.name_ends.push(self.names.len() as u32);
        }
        self.name_count() as u32 - 1
    }

    /// The kind and the id.
    #[inline]
    pub fn name(&self, object: u32) -> (&str, &str) {
        let at = 2 * object as usize;
        let start = at.checked_sub(1).map_or(0, |before| self.name_ends[before] as usize);
        self.names[start..self.name_ends[at + 1] as usize].split_at(self.name_ends[at] as usize - start)
    }

    /// An event without its attributes, which are beside it.
    #[inline]
    pub fn get(&self, place: usize) -> (EventRef<'_>, AttrsRef<'_>) {
        let Row { ts_ms, point, object, attrs } = self.block.rows[place];
        let (kind, id) = self.name(object);
        (EventRef { kind, id, ts_ms, point, attrs: "" }, self.block.attrs.get(attrs))
    }

    #[inline]
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (EventRef<'_>, AttrsRef<'_>)> + ExactSizeIterator {
        (0..self.len()).map(|place| self.get(place))
    }

    /// With their attributes as JSON.
    pub fn to_events(&self) -> Vec<Event> {
        self.iter().map(|(event, attrs)| Event { attrs: attrs.to_json(), ..event.to_event() }).collect()
    }

    /// Where an event stands in the order, if it has all its attributes.
    pub fn key(&self, place: usize) -> EventKey {
        let (event, attrs) = self.get(place);
        Event { attrs: attrs.to_json(), ..event.to_event() }.key()
    }

    /// Appends copies of events, each given by its source and its place there.
    pub fn extend_from(&mut self, sources: &[&Self], picks: impl ExactSizeIterator<Item = (usize, usize)>) {
        let mut objects = Vec::from_iter(sources.iter().map(|source| vec![None; source.name_count()]));
        self.block.rows.reserve(picks.len());
        for (source, place) in picks {
            let (from, row) = (sources[source], sources[source].block.rows[place]);
            let object = &mut objects[source][row.object as usize];
            let object = *object.get_or_insert_with(|| self.add_name(from.name(row.object)));
            self.block.push(Row { object, ..row }, from.block.attrs.get(row.attrs));
        }
    }

    /// Copies of the events at these places.
    pub fn pick(&self, places: impl ExactSizeIterator<Item = usize>) -> Self {
        let mut picked = Self::default();
        picked.extend_from(&[self], places.map(|place| (0, place)));
        picked
    }

    /// Appends each event as JSON, with `after` behind it.
    pub fn write_json(&self, style: Style, after: u8, out: &mut Vec<u8>) {
        let mut starts = Vec::new();
        let write_start = |object: usize| {
            let ((kind, id), from) = (self.name(object as u32), starts.len());
            write_names(kind, id, &mut starts);
            from..starts.len()
        };
        let ranges = Vec::from_iter((0..self.name_count()).map(write_start));
        let attrs_bytes: usize = self.block.iter().step_by(64).map(|(_, attrs)| attrs.json_bytes()).sum();
        out.reserve(self.len() * (96 + starts.len() / ranges.len().max(1)) + attrs_bytes * self.len().min(64));
        for (row, attrs) in self.block.iter() {
            out.extend_from_slice(&starts[ranges[row.object as usize].clone()]);
            let write_attrs = attrs.layout.map(|_| |out: &mut Vec<u8>| attrs.write_json(out));
            style.write_after_names(row.ts_ms, row.point, write_attrs, out);
            out.push(after);
        }
    }
}

impl<'a> FromIterator<EventRef<'a>> for Events {
    fn from_iter<I: IntoIterator<Item = EventRef<'a>>>(events: I) -> Self {
        let mut all = Self::default();
        for EventRef { kind, id, ts_ms, point, attrs } in events {
            let row = Row { ts_ms, point, object: all.add_name((kind, id)), attrs: all.block.attrs.push_json(attrs) };
            all.block.rows.push(row);
        }
        all
    }
}

impl Events {
    pub fn into_answer(self, more: bool) -> Answer {
        let Self { block: Block { rows, attrs }, names, name_ends } = self;
        let (skeletons, attr_entries) = attrs.into_parts();
        let events = wire::Events {
            names,
            name_ends,
            skeletons,
            attr_entries,
            objects: rows.iter().map(|row| row.object).collect(),
            attrs: rows.iter().map(|row| row.attrs).collect(),
            times_ms: rows.iter().map(|row| row.ts_ms).collect(),
            lats_e7: rows.iter().map(|row| row.point.lat_e7).collect(),
            lons_e7: rows.iter().map(|row| row.point.lon_e7).collect(),
        };
        Answer { events: Some(events.into()), more, ..Answer::default() }
    }

    /// The answer must be one that [`Self::into_answer`] has made, or have no events.
    pub fn take_from(answer: &mut Answer) -> Self {
        let sent = answer.events.take().unwrap_or_default();
        let row = |place: usize| Row {
            ts_ms: sent.times_ms[place],
            point: Point { lat_e7: sent.lats_e7[place], lon_e7: sent.lons_e7[place] },
            object: sent.objects[place],
            attrs: sent.attrs[place],
        };
        let rows = (0..sent.objects.len()).map(row).collect();
        let block = Block { rows, attrs: Attrs::from_parts(&sent.skeletons, sent.attr_entries) };
        Self { block, names: sent.names, name_ends: sent.name_ends }
    }
}
