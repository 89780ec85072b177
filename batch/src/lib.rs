//! Events with typed attributes: the one form that they have from the decoders to the files, and back.
//!
//! Attributes are split once, into a [`Layout`], which is their keys and types, and their [`Value`]s. An event's values lie
//! side by side, because routing, sorting and merging all move whole events. A segment then gives each key a column.

mod attrs;
mod events;
mod layout;
mod packer;
mod projection;
mod splitter;
mod table;
#[cfg(test)]
mod tests;
mod value;

use hexwake_model::Point;

pub use self::attrs::{Attrs, AttrsRef, OwnedAttrs};
pub use self::events::Events;
pub use self::layout::{Layout, Slot};
pub use self::packer::{Packer, Unpacker};
pub use self::projection::Projection;
pub use self::splitter::{Scalar, Splitter};
pub use self::table::{Survey, Table};
pub use self::value::{DECIMAL, LONG_INTEGER, MAX_DECIMALS, OTHER, Value, is_mark, put_varint, write_decimal};

/// An event inside a tablet. Its attributes are a number in some [`Attrs`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Row {
    pub ts_ms: i64,
    pub point: Point,
    pub object: u32,
    pub attrs: u32,
}

/// Some events. It keeps its buffers from one use to the next.
#[derive(Debug, Clone, Default)]
pub struct Block {
    pub rows: Vec<Row>,
    pub attrs: Attrs,
}

impl Block {
    pub fn clear(&mut self) {
        self.rows.clear();
        self.attrs.clear();
    }

    #[inline]
    pub fn push(&mut self, row: Row, attrs: AttrsRef<'_>) {
        self.rows.push(Row { attrs: self.attrs.push(attrs), ..row });
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (Row, AttrsRef<'_>)> {
        self.rows.iter().map(|row| (*row, self.attrs.get(row.attrs)))
    }

    /// What its events take, without the room that is reserved for more.
    pub fn bytes(&self) -> usize {
        size_of_val(&self.rows[..]) + self.attrs.bytes()
    }
}
