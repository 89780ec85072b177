//! The bytes on disk. A change here needs a new [`VERSION`] and a migration.

pub mod attrs;
pub mod block;
pub mod column;
pub mod directory;
pub mod keys;
pub mod meta;
pub mod parcel;
pub mod wanted;

pub const VERSION: u32 = 1;
