//! The changes of objects' newest events, which a writer notes only while someone watches its tablet.

use std::sync::Arc;

use hexwake_model::{EventRef, Point};

/// The tablet is watched for as long as one of these lives.
pub struct Watching(#[allow(dead_code, reason = "the tablet counts its copies")] pub(crate) Arc<()>);

#[derive(Debug, Clone, Copy)]
pub enum Move<'a> {
    /// The object has a new newest event.
    To { event: EventRef<'a>, from: Option<EventRef<'a>> },
    /// A late event of an object whose newest is dated ahead. For reads of the present, it may be the latest.
    StandIn(EventRef<'a>),
    /// The object has been erased or has expired. This was its newest event.
    Gone(EventRef<'a>),
}

#[derive(Clone, Copy)]
struct Item {
    ts_ms: i64,
    point: Point,
    /// Where the kind, the id and the attributes start and end in the text.
    bounds: [usize; 4],
}

/// It costs no allocation for each move.
#[derive(Default)]
pub struct Moves {
    moves: Vec<Packed>,
    text: String,
    /// After these, the streams of the present must read the newest state again.
    pub are_incomplete: bool,
}

enum Packed {
    To(Item, Option<Item>),
    StandIn(Item),
    Gone(Item),
}

impl Moves {
    pub(crate) fn push(&mut self, change: Move<'_>) {
        let mut pack = |event: EventRef<'_>| {
            let bounds = ["", event.kind, event.id, event.attrs].map(|text| {
                self.text.push_str(text);
                self.text.len()
            });
            Item { ts_ms: event.ts_ms, point: event.point, bounds }
        };
        let packed = match change {
            Move::To { event, from } => Packed::To(pack(event), from.map(pack)),
            Move::StandIn(event) => Packed::StandIn(pack(event)),
            Move::Gone(event) => Packed::Gone(pack(event)),
        };
        self.moves.push(packed);
    }

    pub fn is_empty(&self) -> bool {
        self.moves.is_empty()
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.moves[..]) + self.text.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = Move<'_>> {
        let unpack = |Item { ts_ms, point, bounds }| {
            let [kind, id, attrs] = [0, 1, 2].map(|part| &self.text[bounds[part]..bounds[part + 1]]);
            EventRef { kind, id, ts_ms, point, attrs }
        };
        self.moves.iter().map(move |packed| match *packed {
            Packed::To(event, from) => Move::To { event: unpack(event), from: from.map(unpack) },
            Packed::StandIn(event) => Move::StandIn(unpack(event)),
            Packed::Gone(event) => Move::Gone(unpack(event)),
        })
    }
}
