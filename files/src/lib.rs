//! Files of positions, as people bring them and as they want them.

mod geoparquet;

pub use geoparquet::ParquetWriter;
