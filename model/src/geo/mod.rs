//! Points and shapes on the sphere, and how they map to H3 cells.

mod cover;
mod locator;
mod point;
mod polygon;
mod rect;
mod shape;

pub use cover::cover;
pub use locator::Locator;
pub use point::{EARTH_RADIUS_M, Origin, Point, check_degrees};
pub use polygon::Polygon;
pub use shape::Shape;

pub use crate::wire::Rect;
