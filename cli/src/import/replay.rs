//! Plays history as if it were live. Files are seldom in time order, so all events are read first.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use hexwake_model::time::now_ms;
use hexwake_model::{Event, EventRef};

use super::deliver::Batches;

const MAX_BYTES: usize = 2 << 30;
/// Events that fall due within one tick are sent together.
const TICK: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Backlog {
    events: Vec<Event>,
    bytes: usize,
}

impl Backlog {
    pub fn push(&mut self, event: EventRef<'_>) -> ControlFlow<()> {
        self.bytes += size_of::<Event>() + event.kind.len() + event.id.len() + event.attrs.len();
        self.events.push(event.to_event());
        if self.bytes > MAX_BYTES { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    pub fn check(&self) -> anyhow::Result<()> {
        anyhow::ensure!(
            self.bytes <= MAX_BYTES,
            "--replay sorts the events in memory, and these take over {} GiB: replay a part",
            MAX_BYTES >> 30
        );
        Ok(())
    }

    /// Sends each event when its time comes, dated then.
    pub fn play(mut self, speed: f64, batches: &mut Batches) {
        self.events.sort_by_key(|event| event.ts_ms);
        let Some((first, last)) = self.events.first().zip(self.events.last()) else { return };
        let delay_ms = |event: &Event| ((event.ts_ms - first.ts_ms) as f64 / speed) as u64;
        eprintln!(
            "Replaying {} events over {}",
            self.events.len(),
            indicatif::HumanDuration(Duration::from_millis(delay_ms(last)))
        );
        let (started, started_ms) = (Instant::now(), now_ms());
        let bar =
            indicatif::ProgressBar::new(self.events.len() as u64).with_finish(indicatif::ProgressFinish::AndClear);
        let played = bar.wrap_iter(self.events.iter()).try_for_each(|event| {
            if let Some(wait) = Duration::from_millis(delay_ms(event)).checked_sub(started.elapsed()) {
                batches.flush()?;
                std::thread::sleep(wait.max(TICK));
            }
            batches.push(EventRef { ts_ms: started_ms + delay_ms(event) as i64, ..event.view() })
        });
        // A break means that delivery has failed, and it reports why.
        let _ = (played, batches.flush());
    }
}
