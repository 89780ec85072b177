//! The routes of server-sent events.

mod alert_cursor;
mod alerts;
mod members;
mod positions;

pub use self::alerts::alerts;
pub use self::positions::positions;
