//! The entries that a tablet has raised and that Kafka may not have yet. The writer adds them, and a publisher
//! takes them away.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use hexwake_model::stored::{Offset, OutboxEntry, StreamPosition};
use parking_lot::{Condvar, Mutex};
use prost::Message;

use crate::format::keys::Meta;
use crate::seal::MetaRow;

#[derive(Default)]
pub struct Outbox {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// In the order of their numbers, each with its size.
    entries: VecDeque<(Arc<OutboxEntry>, usize)>,
    bytes: usize,
    alerts: u64,
    /// How far the tablet has judged. `None` until the store's first fence.
    position: Option<StreamPosition>,
    /// On a replica that is behind, it is past the position.
    published: u64,
    /// The version of the fences, and the number of the entry that brought it.
    fences_version: (u64, u64),
    /// The numbers of the entries that have rows.
    sealed: BTreeSet<u64>,
}

impl State {
    fn push(&mut self, entry: OutboxEntry) {
        if entry.number > self.published {
            let bytes = entry.encoded_len();
            self.bytes += bytes;
            self.alerts += entry.alerts.len() as u64;
            self.entries.push_back((Arc::new(entry), bytes));
        }
    }

    fn forget(&mut self, (entry, bytes): (Arc<OutboxEntry>, usize)) {
        self.bytes -= bytes;
        self.alerts -= entry.alerts.len() as u64;
    }
}

impl Outbox {
    pub fn position(&self) -> Option<StreamPosition> {
        self.state.lock().position
    }

    pub fn bytes(&self) -> usize {
        self.state.lock().bytes
    }

    pub fn alerts(&self) -> u64 {
        self.state.lock().alerts
    }

    /// The highest number that is known to be in Kafka.
    pub fn published(&self) -> u64 {
        self.state.lock().published
    }

    /// Whether the tablet has this version of the fences or a later one, and would still have it after a crash.
    pub fn has_secured(&self, version: u64) -> bool {
        let state = self.state.lock();
        let (own_version, number) = state.fences_version;
        own_version >= version && state.published >= number
    }

    /// Waits until it has entries, or the time is up. Returns whether it has any.
    pub fn wait(&self, timeout: Duration) -> bool {
        let mut state = self.state.lock();
        self.changed.wait_while_for(&mut state, |state| state.entries.is_empty(), timeout);
        !state.entries.is_empty()
    }

    /// Waits until the entries that it has now are published, or the time is up. Returns whether they are.
    pub fn wait_until_published(&self, timeout: Duration) -> bool {
        let mut state = self.state.lock();
        let last = state.entries.back().map_or(0, |(entry, _)| entry.number);
        !self.changed.wait_while_for(&mut state, |state| state.published < last, timeout).timed_out()
    }

    /// The first entries, until they reach `bytes`. They stay until they are noted as published.
    pub fn first(&self, bytes: usize) -> Vec<Arc<OutboxEntry>> {
        let state = self.state.lock();
        let mut taken = 0;
        let has_room = |(_, size): &&(_, usize)| {
            taken += size;
            taken - size < bytes
        };
        state.entries.iter().take_while(has_room).map(|(entry, _)| entry.clone()).collect()
    }

    /// The entries up to `number` are in Kafka, and no later one is before `offset` in the state topic.
    pub fn note_published(&self, number: u64, offset: Option<Offset>) {
        let mut state = self.state.lock();
        state.published = state.published.max(number);
        while let Some(done) = state.entries.pop_front_if(|(entry, _)| entry.number <= number) {
            state.forget(done);
        }
        self.changed.notify_all();
        // A backup of a replica that is behind must still find the judgements that it lacks.
        if let Some(position) = state.position.as_mut().filter(|position| number <= position.number) {
            position.offset = offset.or(position.offset);
        }
    }

    pub(super) fn start(&self, position: StreamPosition) {
        self.state.lock().position = Some(position);
    }

    pub(super) fn load(&self, entry: OutboxEntry) {
        let mut state = self.state.lock();
        state.sealed.insert(entry.number);
        state.push(entry);
    }

    /// The tablet has now judged up to `number`.
    pub(super) fn add(&self, entries: Vec<OutboxEntry>, number: u64, fences_version: (u64, u64)) {
        let mut state = self.state.lock();
        state.fences_version = fences_version;
        if let Some(position) = &mut state.position {
            position.number = number;
        }
        if !entries.is_empty() {
            entries.into_iter().for_each(|entry| state.push(entry));
            self.changed.notify_all();
        }
    }

    /// Drops the inherited entries that their own tablet has published.
    pub(super) fn drop_inherited(&self, stream: u64, number: u64) {
        let mut state = self.state.lock();
        for waiting in std::mem::take(&mut state.entries) {
            if waiting.0.inherited.is_some_and(|origin| origin.stream == stream && origin.number <= number) {
                state.forget(waiting);
            } else {
                state.entries.push_back(waiting);
            }
        }
    }

    /// What a seal must write and delete, with the position that goes with those rows.
    pub(super) fn take_rows(&self) -> (Vec<MetaRow>, Option<StreamPosition>) {
        let mut state = self.state.lock();
        let waiting: BTreeSet<_> = state.entries.iter().map(|(entry, _)| entry.number).collect();
        let mut rows = Vec::from_iter(state.sealed.difference(&waiting).map(|number| (Meta::Outbox, *number, None)));
        let unsealed = state.entries.iter().filter(|(entry, _)| !state.sealed.contains(&entry.number));
        rows.extend(unsealed.map(|(entry, _)| (Meta::Outbox, entry.number, Some(entry.encode_to_vec()))));
        state.sealed = waiting;
        (rows, state.position)
    }
}
