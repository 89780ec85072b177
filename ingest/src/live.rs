//! Tells live streams of the moves that concern them.
//!
//! Workers only copy their moves here. A thread of low priority tests them against the filters, and keeps only those
//! that are dated ahead. Whoever cannot keep up is cut off, and its query process then reads the newest state again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ::metrics::counter;
use fixedbitset::FixedBitSet;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use hexwake_fence::selector::{Index, Selector};
use hexwake_model::attrs::only;
use hexwake_model::time::now_ms;
use hexwake_model::wire::{self, Names, WatchRequest};
use hexwake_model::{Event, EventRef};
use hexwake_store::{MAX_AHEAD_MS, Move, Moves, Retention, Tablet, Watching};
use parking_lot::{Condvar, Mutex};
use tokio::sync::mpsc;
use tonic::Status;

use crate::{metrics, pool};

/// Under load, a stream gets the moves of this long in one message.
const ROUND_INTERVAL: Duration = Duration::from_millis(50);
const IDLE_WAIT: Duration = Duration::from_secs(1);
/// Of the moves that wait for the thread, and of what one round sends to all streams.
const MAX_BYTES: usize = 64 << 20;
const MAX_MESSAGE_BYTES: usize = 8 << 20;
const MAX_AHEAD_BYTES: usize = 16 << 20;
const QUEUED_MESSAGES: usize = 4;
const MAX_SUBSCRIPTIONS: usize = 65_536;

#[derive(Default)]
pub struct Live {
    inbox: Mutex<Inbox>,
    filled: Condvar,
    /// Each subscription holds a copy.
    count: Arc<()>,
}

#[derive(Default)]
struct Inbox {
    subscriptions: Vec<Subscription>,
    /// Each with its shard.
    moves: Vec<(u32, Moves)>,
    bytes: usize,
    /// Some moves were not kept, or a tablet has gone.
    is_broken: bool,
}

struct Subscription {
    selector: Selector,
    shards: FixedBitSet,
    attrs: Option<Names>,
    visible_attrs: Option<Names>,
    present: bool,
    /// This round's, with their size.
    moves: Mutex<(Vec<wire::Move>, usize)>,
    out: mpsc::Sender<wire::Moves>,
    _watching: Vec<Watching>,
    _counted: Arc<()>,
}

impl AsRef<Selector> for Subscription {
    fn as_ref(&self) -> &Selector {
        &self.selector
    }
}

impl Live {
    /// The stream has every move that a read which starts after this call does not see.
    pub fn subscribe(
        &self,
        request: WatchRequest,
        tablets: &[Arc<Tablet>],
    ) -> Result<BoxStream<'static, Result<wire::Moves, Status>>, Status> {
        if Arc::strong_count(&self.count) > MAX_SUBSCRIPTIONS {
            return Err(Status::aborted(format!(
                "ingest is serving {MAX_SUBSCRIPTIONS} streams, which is all that it can"
            )));
        }
        let filter = request.filter.unwrap_or_default();
        let (out, mut moves) = mpsc::channel(QUEUED_MESSAGES);
        let subscription = Subscription {
            selector: Selector::new(&filter).map_err(Status::invalid_argument)?,
            shards: tablets.iter().map(|tablet| tablet.shard() as usize).collect(),
            attrs: request.attrs,
            visible_attrs: filter.visible_attrs,
            present: request.present,
            moves: Mutex::default(),
            out,
            _watching: tablets.iter().map(|tablet| tablet.watch()).collect(),
            _counted: self.count.clone(),
        };
        self.inbox.lock().subscriptions.push(subscription);
        Ok(stream::poll_fn(move |context| moves.poll_recv(context)).map(Ok).boxed())
    }

    /// It never waits for a stream.
    pub fn offer(&self, shard: u32, moves: Moves) {
        if moves.is_empty() {
            return;
        }
        let mut inbox = self.inbox.lock();
        inbox.bytes += moves.bytes();
        if inbox.bytes > MAX_BYTES {
            inbox.is_broken = true;
        } else {
            inbox.moves.push((shard, moves));
        }
        self.filled.notify_one();
    }

    pub fn end_all(&self) {
        self.inbox.lock().is_broken = true;
        self.filled.notify_one();
    }

    /// Runs for as long as the process does.
    pub fn run(&self, retention: &Retention) -> ! {
        pool::lower_priority();
        let mut subscriptions = Vec::<Arc<Subscription>>::new();
        let mut index = Index::default();
        let mut ahead = Ahead::default();
        loop {
            let inbox = self.take_inbox();
            let started = Instant::now();
            for subscription in inbox.subscriptions.into_iter().map(Arc::new) {
                index.insert(&subscription);
                subscriptions.push(subscription);
            }
            let present = subscriptions.iter().filter(|subscription| subscription.present).map(|it| &**it).collect();
            let mut round = Round { index: &index, present, retention, ahead: &mut ahead, now_ms: now_ms(), bytes: 0 };
            round.take_due();
            for (shard, moves) in inbox.moves.iter().filter(|_| !inbox.is_broken) {
                moves.iter().for_each(|change| round.take(*shard, change));
            }
            let are_incomplete = inbox.moves.iter().any(|(_, moves)| moves.are_incomplete);
            subscriptions.retain(|subscription| {
                let goes_on = !inbox.is_broken && subscription.send() && !(are_incomplete && subscription.present);
                if !goes_on {
                    counter!(metrics::STREAMS_CUT).increment((!subscription.out.is_closed()).into());
                    index.remove(subscription);
                }
                goes_on
            });
            std::thread::sleep(ROUND_INTERVAL.saturating_sub(started.elapsed()));
        }
    }

    fn take_inbox(&self) -> Inbox {
        let mut inbox = self.inbox.lock();
        self.filled.wait_while_for(&mut inbox, |inbox| inbox.moves.is_empty() && !inbox.is_broken, IDLE_WAIT);
        std::mem::take(&mut inbox)
    }
}

impl Subscription {
    /// Returns false if the stream must end.
    fn send(&self) -> bool {
        let (moves, bytes) = std::mem::take(&mut *self.moves.lock());
        match bytes {
            0 => !self.out.is_closed(),
            _ => bytes <= MAX_MESSAGE_BYTES && self.out.try_send(wire::Moves { moves }).is_ok(),
        }
    }

    fn passes(&self, event: EventRef<'_>) -> bool {
        self.selector.passes(event)
    }
}

/// The events that are dated ahead, each with its shard. Each becomes the present when its time comes.
#[derive(Default)]
struct Ahead {
    /// By time, and then by arrival.
    events: BTreeMap<(i64, u64), (u32, Event)>,
    arrivals: u64,
    bytes: usize,
}

impl Ahead {
    fn bytes_of(event: &Event) -> usize {
        2 * size_of::<Event>() + event.id.len() + event.attrs.len()
    }

    fn hold(&mut self, shard: u32, event: Event) {
        self.arrivals += 1;
        self.bytes += Self::bytes_of(&event);
        self.events.insert((event.ts_ms, self.arrivals), (shard, event));
        while self.bytes > MAX_AHEAD_BYTES
            && let Some((_, (_, furthest))) = self.events.pop_last()
        {
            self.bytes -= Self::bytes_of(&furthest);
        }
    }

    fn pop_until(&mut self, horizon_ms: i64) -> Option<(u32, Event)> {
        let (shard, event) = self.events.first_entry().filter(|first| first.key().0 <= horizon_ms)?.remove();
        self.bytes -= Self::bytes_of(&event);
        Some((shard, event))
    }

    fn forget(&mut self, kind: &str, id: &str) {
        let gone = self.events.extract_if(.., |_, (_, event)| event.kind == kind && event.id == id);
        self.bytes -= gone.map(|(_, (_, event))| Self::bytes_of(&event)).sum::<usize>();
    }
}

struct Round<'a> {
    index: &'a Index<Subscription>,
    /// The streams of the present, for which an event that is dated ahead is not its object's latest.
    present: Vec<&'a Subscription>,
    retention: &'a Retention,
    ahead: &'a mut Ahead,
    now_ms: i64,
    bytes: usize,
}

impl Round<'_> {
    fn take_due(&mut self) {
        while let Some((shard, event)) = self.ahead.pop_until(self.now_ms + MAX_AHEAD_MS) {
            self.take(shard, Move::StandIn(event.view()));
        }
    }

    fn take(&mut self, shard: u32, change: Move<'_>) {
        let index = self.index;
        let horizon_ms = self.now_ms + MAX_AHEAD_MS;
        match change {
            Move::To { event, from } => {
                if event.ts_ms > horizon_ms {
                    self.ahead.hold(shard, event.to_event());
                }
                let counts = |to: &Subscription| !to.present || event.ts_ms <= horizon_ms;
                index.each_at(event.id, event.point, |to| {
                    if counts(to)
                        && to.passes(event)
                        && event.ts_ms >= self.retention.rule(event.kind).floor_ms(self.now_ms)
                    {
                        self.add(shard, to, event, false);
                    }
                });
                let Some(from) = from else { return };
                index.each_at(from.id, from.point, |to| {
                    if counts(to) && to.passes(from) && !to.passes(event) {
                        self.add(shard, to, event, true);
                    }
                });
            }
            Move::StandIn(event) if event.ts_ms <= horizon_ms => {
                self.tell_present(shard, event, |to| !to.passes(event))
            }
            Move::StandIn(event) => self.ahead.hold(shard, event.to_event()),
            Move::Gone(newest) => {
                let last = EventRef { ts_ms: i64::MAX, ..newest };
                index.each_at(newest.id, newest.point, |to| {
                    if to.passes(newest) {
                        self.add(shard, to, last, true);
                    }
                });
                if newest.ts_ms > horizon_ms {
                    self.ahead.forget(newest.kind, newest.id);
                    self.tell_present(shard, last, |_| true);
                }
            }
        }
    }

    /// Where the event that stood in before was is not known, so any of these streams may have the object.
    fn tell_present(&mut self, shard: u32, event: EventRef<'_>, leaves: impl Fn(&Subscription) -> bool) {
        for place in 0..self.present.len() {
            let to = self.present[place];
            if to.selector.names(event.kind, event.id) {
                self.add(shard, to, event, leaves(to));
            }
        }
    }

    fn add(&mut self, shard: u32, to: &Subscription, event: EventRef<'_>, leaves: bool) {
        let (moves, bytes) = &mut *to.moves.lock();
        if !to.shards.contains(shard as usize) || *bytes > MAX_MESSAGE_BYTES {
            return;
        }
        let event = if leaves {
            Event { kind: event.kind.into(), id: event.id.into(), ts_ms: event.ts_ms, ..Event::default() }
        } else {
            let [visible, wanted] = [&to.visible_attrs, &to.attrs].map(|names| names.as_ref().map(Names::as_strs));
            EventRef { attrs: &only(&only(event.attrs, visible.as_deref()), wanted.as_deref()), ..event }.to_event()
        };
        let size = size_of::<wire::Move>() + event.id.len() + event.attrs.len();
        self.bytes += size;
        *bytes = if self.bytes > MAX_BYTES { usize::MAX } else { *bytes + size };
        moves.push(wire::Move { event: Some(event), leaves });
    }
}
