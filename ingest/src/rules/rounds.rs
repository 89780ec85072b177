//! When a forwarder sends a round, which is one parcel for every tablet, and what it may then commit.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use hexwake_model::Offsets;

/// The rounds that have been sent, oldest first. `D` stands for the deliveries of one round.
pub struct Rounds<D> {
    in_flight: VecDeque<(Offsets, D)>,
    /// The feed has all parcels up to here, for every tablet.
    acknowledged: Offsets,
}

impl<D> Default for Rounds<D> {
    fn default() -> Self {
        Self { in_flight: VecDeque::new(), acknowledged: Offsets::default() }
    }
}

impl<D> Rounds<D> {
    pub fn push(&mut self, reaches: Offsets, deliveries: D) {
        self.in_flight.push_back((reaches, deliveries));
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight.len()
    }

    /// Takes in the oldest rounds, until `outcome` has none. After an error, the forwarder must go back to its commits.
    pub fn settle<E>(&mut self, mut outcome: impl FnMut(&mut D) -> Option<Result<(), E>>) -> Result<(), E> {
        while let Some((reaches, deliveries)) = self.in_flight.front_mut()
            && let Some(outcome) = outcome(deliveries)
        {
            outcome?;
            self.acknowledged.extend(reaches.positions());
            self.in_flight.pop_front();
        }
        Ok(())
    }

    /// A commit stays before the first record whose dead letter is `unreported`, so that the next forwarder sends it.
    pub fn committable(&self, unreported: &Offsets) -> Offsets {
        self.acknowledged.held_back_by(unreported)
    }
}

/// Spaces rounds about a `pause` apart. A round leaves at the end of the fetch that is nearest to its time, so that
/// events do not wait both at the broker and here.
pub struct Pacer {
    sent: Instant,
    has_news: bool,
    in_fetch: bool,
}

impl Pacer {
    /// How long the broker may gather records for one fetch.
    pub const GATHER: Duration = Duration::from_millis(60);
    /// After this long without a record, a fetch has been read to its end.
    const LULL: Duration = Duration::from_millis(2);
    const IDLE_WAIT: Duration = Duration::from_millis(100);

    pub fn new(now: Instant) -> Self {
        Self { sent: now, has_news: true, in_fetch: false }
    }

    /// How long to wait for the next record.
    pub fn wait(&self, pause: Duration, now: Instant) -> Duration {
        match (self.in_fetch, self.has_news) {
            (true, _) => Self::LULL,
            (false, true) => {
                (pause + Self::GATHER / 2).saturating_sub(now - self.sent).clamp(Self::LULL, Self::IDLE_WAIT)
            }
            (false, false) => Self::IDLE_WAIT,
        }
    }

    /// Takes note of a wait, in which the offsets have `moved` or not. Returns whether to send a round now.
    pub fn is_due(&mut self, moved: bool, is_full: bool, pause: Duration, now: Instant) -> bool {
        let fetch_ended = self.in_fetch && !moved;
        self.in_fetch = moved;
        self.has_news |= moved;
        let due = if fetch_ended { pause - Self::GATHER / 2 } else { pause + Self::GATHER / 2 };
        let sends = self.has_news && (is_full || now - self.sent >= due);
        if sends {
            self.has_news = false;
            self.sent = now;
        }
        sends
    }
}
