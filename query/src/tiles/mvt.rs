//! Writes one layer as a Mapbox Vector Tile, version 2.1.

use std::collections::HashMap;

use prost::Message;

/// A tile is this many units wide.
pub const EXTENT: u32 = 4096;

const POINT: i32 = 1;
const POLYGON: i32 = 3;
const MOVE_TO: u32 = 1;
const LINE_TO: u32 = 2;
const CLOSE_PATH: u32 = 7;

#[derive(Message)]
struct Tile {
    #[prost(message, repeated, tag = 3)]
    layers: Vec<Layer>,
}

#[derive(Message)]
struct Layer {
    #[prost(string, required, tag = 1)]
    name: String,
    #[prost(message, repeated, tag = 2)]
    features: Vec<Feature>,
    #[prost(string, repeated, tag = 3)]
    keys: Vec<String>,
    /// Each is an encoded [`Value`].
    #[prost(bytes, repeated, tag = 4)]
    values: Vec<Vec<u8>>,
    #[prost(uint32, required, tag = 5)]
    extent: u32,
    #[prost(uint32, required, tag = 15)]
    version: u32,
}

#[derive(Message)]
struct Feature {
    #[prost(uint32, repeated, tag = 2)]
    tags: Vec<u32>,
    #[prost(int32, required, tag = 3)]
    r#type: i32,
    #[prost(uint32, repeated, tag = 4)]
    geometry: Vec<u32>,
}

#[derive(prost::Oneof)]
pub enum Value {
    #[prost(string, tag = 1)]
    Text(String),
    #[prost(double, tag = 3)]
    Float(f64),
    #[prost(sint64, tag = 6)]
    Integer(i64),
    #[prost(bool, tag = 7)]
    Boolean(bool),
}

/// In the tile's units, from its top left corner.
pub type Position = [i32; 2];

#[derive(Default)]
pub struct Builder {
    features: Vec<Feature>,
    keys: Numbering<String>,
    values: Numbering<Vec<u8>>,
}

#[derive(Default)]
struct Numbering<T>(HashMap<T, u32>);

impl<T: Eq + std::hash::Hash> Numbering<T> {
    fn of(&mut self, item: T) -> u32 {
        let next = self.0.len() as u32;
        *self.0.entry(item).or_insert(next)
    }

    fn into_list(self) -> Vec<T> {
        let mut items = Vec::from_iter(self.0);
        items.sort_unstable_by_key(|(_, number)| *number);
        items.into_iter().map(|(item, _)| item).collect()
    }
}

fn command(id: u32, count: usize) -> u32 {
    id | (count as u32) << 3
}

fn step(from: Position, to: Position) -> [u32; 2] {
    [to[0] - from[0], to[1] - from[1]].map(|length| ((length << 1) ^ (length >> 31)) as u32)
}

impl Builder {
    pub fn add_point(&mut self, at: Position, properties: impl IntoIterator<Item = (String, Value)>) {
        self.add(POINT, [&[command(MOVE_TO, 1)][..], &step([0, 0], at)].concat(), properties);
    }

    /// The parts of one feature, each with its corners in either direction. Those without an area are left out.
    pub fn add_polygons(&mut self, rings: Vec<Vec<Position>>, properties: impl IntoIterator<Item = (String, Value)>) {
        let (mut geometry, mut pen) = (Vec::new(), [0, 0]);
        for mut ring in rings {
            ring.dedup();
            if ring.first() == ring.last() {
                ring.pop();
            }
            let edges = ring.iter().zip(ring.iter().cycle().skip(1));
            let area: i64 =
                edges.map(|(a, b)| i64::from(a[0]) * i64::from(b[1]) - i64::from(b[0]) * i64::from(a[1])).sum();
            // A ring with a negative area would be a hole.
            match area {
                0 => continue,
                ..0 => ring.reverse(),
                _ => {}
            }
            for (place, corner) in ring.iter().enumerate() {
                geometry.extend([command(MOVE_TO, 1), command(LINE_TO, ring.len() - 1)].get(place));
                geometry.extend(step(std::mem::replace(&mut pen, *corner), *corner));
            }
            geometry.push(command(CLOSE_PATH, 1));
        }
        if !geometry.is_empty() {
            self.add(POLYGON, geometry, properties);
        }
    }

    fn add(&mut self, r#type: i32, geometry: Vec<u32>, properties: impl IntoIterator<Item = (String, Value)>) {
        let mut tags = Vec::new();
        for (key, value) in properties {
            let mut encoded = Vec::new();
            value.encode(&mut encoded);
            tags.extend([self.keys.of(key), self.values.of(encoded)]);
        }
        self.features.push(Feature { tags, r#type, geometry });
    }

    /// A tile without features has no bytes.
    pub fn finish(self, name: &str) -> Vec<u8> {
        let Self { features, keys, values } = self;
        let (keys, values) = (keys.into_list(), values.into_list());
        let layer = Layer { name: name.into(), features, keys, values, extent: EXTENT, version: 2 };
        Tile { layers: if layer.features.is_empty() { Vec::new() } else { vec![layer] } }.encode_to_vec()
    }
}
