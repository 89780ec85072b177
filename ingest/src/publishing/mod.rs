//! Gets each tablet's alerts into Kafka exactly once.
//!
//! ```text
//! worker ─► outbox ─► publisher ── one transaction ─┬─► the alerts' topic: what users read
//!    ▲                                              └─► the state topic: what each command did to the visits
//!    └─────────────── recovery, at a start on one machine ──────┘
//! ```
//!
//! A publisher first shuts out every earlier one of its tablet, and then reads from the state topic how far they came.

mod compaction;
mod publisher;
mod recovery;

pub use self::compaction::Compactor;
pub use self::publisher::spawn_publisher;
pub use self::recovery::recover;
