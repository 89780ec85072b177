//! Points and shapes on the sphere, and how they map to H3 cells.

mod arc;
mod corridor;
mod cover;
mod grid;
mod locator;
mod point;
mod polygon;
mod rect;
mod shape;
pub mod vector;

pub use arc::GreatArc;
pub use cover::cover;
pub use grid::Grid;
pub use locator::Locator;
pub use point::{EARTH_RADIUS_M, Origin, Point, check_degrees};
pub use polygon::Polygon;
pub use shape::Shape;

pub use crate::wire::Rect;
