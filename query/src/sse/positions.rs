//! `/v1/stream`: the objects that pass a filter, and then their moves.
//!
//! It subscribes to the moves first and reads a snapshot second, so nothing falls between them. When moves are lost,
//! because the client is slow or a tablet has moved, it does both again and sends only what differs.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use ::metrics::counter;
use axum::extract::{Request, State};
use axum::response::Response;
use backon::{ConstantBuilder, Retryable};
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use hexwake_model::Event;
use hexwake_model::time::now_ms;
use hexwake_model::wire::{Move, Moves};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::{MissedTickBehavior, interval, sleep};

use super::members::{Members, Name};
use crate::app::App;
use crate::filter::milliseconds;
use crate::metrics;
use crate::params::Route;
use crate::plan::Plan;
use crate::problem::Result;
use crate::reads::{Asked, ask};
use crate::streams::Sender;
use crate::tablets::{Snapshot, Sources};

/// From each tablet.
const PAGE_ROWS: u32 = 4000;
/// A client that is further behind skips ahead.
const MAX_BACKLOG_BYTES: usize = 16 << 20;
const TICK: Duration = Duration::from_secs(1);
const RESYNC_PAUSE: Duration = Duration::from_millis(500);
/// How long a stream waits for ingest to come back.
const RESYNC_PATIENCE: Duration = Duration::from_secs(60);

/// Data, with the room that it takes.
type Held<T> = (T, OwnedSemaphorePermit);

struct Subscription {
    snapshot: Snapshot,
    /// Read ahead, so that a stream which cannot start is refused with a status.
    page: Option<Held<Vec<Event>>>,
    /// Closed once moves have been lost.
    backlog: mpsc::UnboundedReceiver<Held<Held<Moves>>>,
}

struct Feed {
    app: Arc<App>,
    plan: Plan,
    max_age_ms: Option<i64>,
    members: Members,
    members_room: OwnedSemaphorePermit,
    sender: Sender,
}

pub async fn positions(State(app): State<Arc<App>>, request: Request) -> Result<Response> {
    let Asked { head, params, mut plan, .. } = ask(Route::Stream, &app, None, request).await?;
    plan.limit = PAGE_ROWS;
    let max_age_ms = milliseconds(&params, "max_age")?;
    let permit = app.streams.admit()?;
    let members_room = app.streams.reserve(0)?;
    // The filter is kept here and beside the tablets.
    let filter_room = app.streams.reserve(4 * prost::Message::encoded_len(&plan.filter))?;
    let subscription = subscribe(&app, &plan).await?;
    let shared = app.clone();
    Ok(app.streams.respond(Route::Stream, &head, permit, |sender| async move {
        let _filter_room = filter_room;
        Feed { app: shared, plan, max_age_ms, members: Members::default(), members_room, sender }
            .run(subscription)
            .await
    }))
}

fn bytes_of(event: &Event) -> usize {
    size_of::<Move>() + event.id.len() + event.attrs.len()
}

async fn subscribe(app: &Arc<App>, plan: &Plan) -> Result<Subscription> {
    let sources = app.tablets.sources(plan).await?;
    sources.catch_up(plan).await?;
    let moves = sources.watch(plan).await?;
    let mut snapshot = sources.snapshot(plan);
    let (out, backlog) = mpsc::unbounded_channel();
    tokio::spawn(fill_backlog(app.clone(), sources, moves, out));
    Ok(Subscription { page: read_page(app, &mut snapshot).await?, snapshot, backlog })
}

async fn read_page(app: &App, snapshot: &mut Snapshot) -> Result<Option<Held<Vec<Event>>>> {
    let _reading = app.streams.snapshot_reads.acquire().await;
    let Some(events) = snapshot.next_page().await? else { return Ok(None) };
    let room = app.streams.reserve(events.iter().map(bytes_of).sum())?;
    Ok(Some((events, room)))
}

/// It never waits for the client, and ends instead when the backlog has no room.
async fn fill_backlog(
    app: Arc<App>,
    sources: Sources,
    mut moves: BoxStream<'static, Moves>,
    backlog: mpsc::UnboundedSender<Held<Held<Moves>>>,
) -> Option<Infallible> {
    let own_room = Arc::new(Semaphore::new(MAX_BACKLOG_BYTES));
    let mut ticks = interval(TICK);
    loop {
        tokio::select! {
            moves = moves.next() => {
                let moves = moves?;
                let bytes = moves.moves.iter().flat_map(|one| &one.event).map(bytes_of).sum();
                let own = own_room.clone().try_acquire_many_owned(bytes as u32).ok()?;
                backlog.send(((moves, own), app.streams.reserve(bytes).ok()?)).ok()?;
            }
            _ = ticks.tick() => app.tablets.are_still_best(&sources).then_some(())?,
            () = backlog.closed() => return None,
        }
    }
}

impl Feed {
    async fn run(mut self, mut subscription: Subscription) -> Result<Infallible> {
        self.send_snapshot(&mut subscription).await?;
        self.sender.push("ready", None, |data| data.extend_from_slice(b"{}"));
        self.sender.flush().await?;
        // A tablet that has restarted or moved must first catch up with what the client has seen.
        self.plan.strong = true;
        loop {
            self.send_moves(subscription).await?;
            counter!(metrics::RESYNCS).increment(1);
            sleep(RESYNC_PAUSE).await;
            let patiently = ConstantBuilder::new().with_delay(RESYNC_PAUSE).without_max_times();
            let lost = std::time::Instant::now();
            let again = (|| subscribe(&self.app, &self.plan)).retry(patiently);
            subscription = again.when(|_| lost.elapsed() < RESYNC_PATIENCE).await?;
            self.send_snapshot(&mut subscription).await?;
        }
    }

    async fn send_snapshot(&mut self, subscription: &mut Subscription) -> Result<()> {
        self.members.start_snapshot();
        let mut page = subscription.page.take();
        while let Some((events, room)) = page {
            let floor_ms = self.floor_ms();
            for event in events {
                if event.ts_ms >= floor_ms && self.members.set(&event) {
                    self.send_position(&event).await?;
                }
            }
            drop(room);
            self.fit_room()?;
            page = read_page(&self.app, &mut subscription.snapshot).await?;
        }
        let gone = self.members.end_snapshot();
        self.send_leaves(&gone).await?;
        self.sender.flush().await
    }

    /// Returns once moves have been lost.
    async fn send_moves(&mut self, Subscription { mut backlog, .. }: Subscription) -> Result<()> {
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        while !backlog.is_closed() {
            tokio::select! {
                held = backlog.recv() => {
                    let Some(((moves, _own_room), _room)) = held else { break };
                    self.send_batch(moves).await?;
                }
                _ = ticks.tick(), if self.max_age_ms.is_some() => {
                    let silent = self.members.expire_before(self.floor_ms());
                    self.send_leaves(&silent).await?;
                }
            }
            self.fit_room()?;
            self.sender.flush().await?;
        }
        Ok(())
    }

    async fn send_batch(&mut self, Moves { moves }: Moves) -> Result<()> {
        let floor_ms = self.floor_ms();
        for Move { event, leaves } in moves {
            let event = event.unwrap_or_default();
            if leaves || event.ts_ms < floor_ms {
                let name = Name::of(&event);
                if self.members.leave(&name, event.ts_ms) {
                    self.send_leaves(&[name]).await?;
                }
            } else if self.members.advance(&event) {
                self.send_position(&event).await?;
            }
        }
        Ok(())
    }

    async fn send_position(&mut self, event: &Event) -> Result<()> {
        self.sender.push("position", None, |data| self.plan.style.write_json(event.view(), data));
        self.sender.flush_if_full().await
    }

    async fn send_leaves(&mut self, names: &[Name]) -> Result<()> {
        for name in names {
            self.sender.push("leave", None, |data| serde_json::to_writer(data, name).expect("memory takes any write"));
            self.sender.flush_if_full().await?;
        }
        Ok(())
    }

    /// An event before this is too old for `max_age`.
    fn floor_ms(&self) -> i64 {
        self.max_age_ms.map_or(i64::MIN, |max_age_ms| now_ms() - max_age_ms)
    }

    fn fit_room(&mut self) -> Result<()> {
        let held = self.members_room.num_permits();
        match self.members.bytes().checked_sub(held) {
            Some(more) => self.members_room.merge(self.app.streams.reserve(more)?),
            None => drop(self.members_room.split(held - self.members.bytes())),
        }
        Ok(())
    }
}
