//! The fleet of `dev --demo`.

use hexwake_kafka::Connection;
use hexwake_model::EventRef;
use hexwake_model::time::now_ms;
use tokio_util::sync::CancellationToken;

use crate::Scenario;
use crate::fleet::{CITIES, Fleet};
use crate::produce::{Encoding, Producer, Schedule};

pub const DEMO_FENCES: &str = include_str!("demo-fences.geojson");
const OBJECTS: u32 = 2000;
const HISTORY_MS: i64 = 3 * 3_600_000;
/// Between an object's reports in the history. From then on it reports each second.
const HISTORY_STEP_MS: i64 = 30_000;

/// A fleet around Tokyo, with attributes.
pub struct Demo(Fleet);

impl Default for Demo {
    fn default() -> Self {
        let mut fleet = Fleet::new(1, "demo/", OBJECTS, OBJECTS.into(), &CITIES[..1]).playing(Scenario::Rich, 1);
        fleet.takes_breaks = true;
        Self(fleet)
    }
}

impl Demo {
    /// Shows `take` the events of the last hours, oldest first. The fleet then drives on from where they end.
    pub fn history<E>(&mut self, mut take: impl FnMut(EventRef<'_>) -> Result<(), E>) -> Result<(), E> {
        let period_s = std::mem::replace(&mut self.0.period_s, HISTORY_STEP_MS as f32 / 1000.0);
        let (start_ms, objects) = (now_ms() - HISTORY_MS, i64::from(OBJECTS));
        let outcome = (0..objects * HISTORY_MS / HISTORY_STEP_MS).try_for_each(|number| {
            take(self.0.report((number % objects) as u32, start_ms + number * HISTORY_STEP_MS / objects))
        });
        self.0.period_s = period_s;
        outcome
    }

    pub fn drive(mut self, kafka: &Connection, topic: &str, stop: &CancellationToken) -> anyhow::Result<()> {
        let producer = Producer::new(kafka, topic, Encoding::JsonLines(200))?;
        // A schedule gives up when it falls far behind, as after a laptop's sleep.
        while !stop.is_cancelled() {
            producer.send(
                &mut self.0,
                Schedule::from_now(OBJECTS.into(), 60 * u64::from(OBJECTS)),
                stop,
                |_, _, _| {},
            )?;
        }
        Ok(())
    }
}
