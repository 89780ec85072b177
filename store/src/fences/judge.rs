//! Runs a tablet's new events past its fences, and applies changes of the fences.

use std::sync::Arc;

use foldhash::HashSet;
use hexwake_fence::{Fence, MAX_GAP_MS};
use hexwake_geo::GreatArc;
use hexwake_model::stored::{
    self, Alert, AlertType, FenceChange, FenceState, Fix, JudgedRange, Judgement, ObjectVisits, OutboxEntry,
    StreamPosition, Visit, VisitsRow,
};
use hexwake_model::{EventFilter, EventRef, Layout, Offsets, object_hash};
use prost::Message;
use rocksdb::WriteBatch;
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_128;

use super::catalog::{Catalog, Entry};
use super::stream_of;
use super::visits::{Visitor, Visitors, drop_events};
use crate::format::keys::Meta;
use crate::objects::MAX_AHEAD_MS;
use crate::seal::MetaRow;
use crate::{Incoming, Origin, Result, Tablet};

/// Judging an event is mostly waiting for memory, one read after another. So the reads of this many are first made side by
/// side, which the processor can overlap.
const PREFETCHED_EVENTS: usize = 64;

/// What storing an event has shown.
#[derive(Debug, Clone, Copy)]
pub struct Arrival {
    /// Its object's newest event until then.
    pub newest: Option<Fix>,
    pub is_repeat: bool,
}

/// Counts for the metrics.
#[derive(Debug, Clone, Copy, Default)]
pub struct Verdicts {
    /// By the number of the alert's type.
    pub alerts: [u64; 4],
    /// The events that were not judged, for each of the two reasons.
    pub late: u64,
    pub ahead: u64,
}

pub struct Judge {
    pub(super) tablet: Arc<Tablet>,
    pub(super) visitors: Visitors,
    /// Of the last command.
    pub(super) number: u64,
    /// As [`super::Outbox::has_secured`] needs it.
    pub(super) fences_version: (u64, u64),
    pub(super) judged: Vec<JudgedRange>,
    /// The entries that the outbox has yet to get.
    pub(super) raised: Vec<OutboxEntry>,
    pub verdicts: Verdicts,
    /// The ids of the fences whose rows the next seal must write or delete, and about how large those rows are.
    unsealed_fences: HashSet<u64>,
    pub unsealed_bytes: usize,
    has_unsealed_change: bool,
}

/// What the events of one command add up to.
struct Outcome<'a> {
    catalog: &'a Catalog,
    shard: u32,
    /// An event after this time is dated ahead.
    horizon_ms: i64,
    judgement: Judgement,
    alerts: Vec<Alert>,
    verdicts: &'a mut Verdicts,
}

impl Judge {
    pub fn open(tablet: Arc<Tablet>) -> Result<Self> {
        let state = tablet.view().sealed.fences.clone();
        let mut judge = Self {
            tablet: tablet.clone(),
            visitors: Visitors::default(),
            number: 0,
            fences_version: (0, 0),
            judged: Vec::new(),
            raised: Vec::new(),
            verdicts: Verdicts::default(),
            unsealed_fences: HashSet::default(),
            unsealed_bytes: 0,
            has_unsealed_change: false,
        };
        let Some(FenceState { store_id, version, position, ancestors, judged }) = state else { return Ok(judge) };
        let position = position.unwrap_or_default();
        judge.number = position.number;
        judge.fences_version = (version, 0);
        judge.judged = judged;

        let mut summary = super::Summary { store_id: Some(store_id), version, ancestors, ..Default::default() };
        tablet.each_meta(Meta::Fence, |_, fence: stored::Fence| {
            summary.bytes += tablet.fences.catalog.write().add(&fence, tablet.shard())?.encoded.len() as u64;
            summary.count += 1;
            Ok(())
        })?;
        tablet.each_meta(Meta::LastEdit, |_, change: FenceChange| {
            summary.last_change = Some(change.into());
            Ok(())
        })?;
        *tablet.fences.summary.lock() = summary;
        tablet.each_meta(Meta::Visits, |_, row: VisitsRow| {
            row.objects.iter().for_each(|object| judge.visitors.load(object));
            Ok(())
        })?;
        tablet.outbox.start(position);
        tablet.each_meta(Meta::Outbox, |_, entry| {
            tablet.outbox.load(entry);
            Ok(())
        })?;
        tablet.each_meta(Meta::Delivered, |_, delivered: StreamPosition| {
            tablet.outbox.note_published(delivered.number, None);
            Ok(())
        })?;
        tablet.outbox.add(Vec::new(), judge.number, judge.fences_version);
        Ok(judge)
    }

    pub fn has_fences(&self) -> bool {
        self.tablet.fences.summary.lock().count > 0
    }

    /// Judges the events of one command, which were read at `read_ms` and have taken the tablet from `before` to `after`.
    pub fn judge<'a>(
        &mut self,
        events: impl Iterator<Item = (&'a Incoming<'a>, Arrival)>,
        read_ms: Option<i64>,
        [before, after]: [&Offsets; 2],
    ) {
        let ranges = self.judged.iter().map(|range| (range, Offsets::from_stored(&range.offsets)));
        let replayed = Vec::from_iter(ranges.filter(|(_, offsets)| !before.reach(offsets)).map(|(range, offsets)| {
            (Layout { shards: range.shards, by_group: range.by_group, ..Layout::default() }, range.shard, offsets)
        }));
        let was_judged = |hash: u64, id: &str, origin: Origin| {
            replayed
                .iter()
                .any(|(layout, shard, offsets)| layout.shard_with_hash(hash, id) == *shard && origin.is_before(offsets))
        };
        let judgement = self.next_judgement(after);
        let catalog = self.tablet.fences.catalog.read();
        let mut outcome = Outcome {
            catalog: &catalog,
            shard: self.tablet.shard(),
            horizon_ms: read_ms.map_or(i64::MAX, |read_ms| read_ms + MAX_AHEAD_MS),
            judgement,
            alerts: Vec::new(),
            verdicts: &mut self.verdicts,
        };
        let is_new = |(event, arrival): &(&Incoming<'_>, Arrival)| {
            !arrival.is_repeat && !was_judged(event.object_hash, event.bare.id, event.origin)
        };
        let new = Vec::from_iter(events.filter(is_new));
        for group in new.chunks(PREFETCHED_EVENTS) {
            group.iter().for_each(|(event, _)| self.visitors.prefetch(event.object_hash));
            catalog.index.prefetch(group.iter().map(|(event, _)| event.bare.point));
            group.iter().for_each(|(event, arrival)| outcome.take(&mut self.visitors, event, arrival.newest));
        }
        let Outcome { judgement, alerts, .. } = outcome;
        if !judgement.objects.is_empty() || !alerts.is_empty() {
            self.raised.push(OutboxEntry { read_ms, ..entry_of(&judgement, alerts) });
        }
    }

    pub(super) fn next_judgement(&mut self, applied: &Offsets) -> Judgement {
        self.number += 1;
        let (Layout { shards, by_group, .. }, shard) = (self.tablet.layout, self.tablet.shard());
        let offsets = Offsets::from_iter(applied.iter()).to_stored();
        Judgement {
            stream: stream_of(self.tablet.fences.summary.lock().store_id.unwrap_or_default(), shard),
            number: self.number,
            judged: Some(JudgedRange { shards, shard, offsets, by_group }),
            ..Judgement::default()
        }
    }

    /// Applies a change if it is the next. With `journaling`, its judgement has all that it takes to apply it again.
    pub fn change(&mut self, change: Arc<FenceChange>, applied: &Offsets, journaling: bool) -> Result<()> {
        if change.version != self.fences_version.0 + 1 {
            return Ok(());
        }
        self.apply_change(&change)?;
        let mut judgement = self.next_judgement(applied);
        if self.tablet.shard() == 0 || journaling {
            judgement.change = Some(Arc::unwrap_or_clone(change));
        }
        self.fences_version.1 = self.number;
        self.raised.push(entry_of(&judgement, Vec::new()));
        Ok(())
    }

    pub(super) fn apply_change(&mut self, change: &Arc<FenceChange>) -> Result<()> {
        if change.version == 1 {
            let ends = &change.state_topic_ends;
            self.join(change.store_id, ends.get(self.tablet.shard() as usize % ends.len().max(1)).copied())?;
        }
        let kept = (self.tablet.shard() == 0).then(|| change.clone());
        self.has_unsealed_change |= kept.is_some();
        self.edit(change.delete.iter().map(String::as_str), &change.put, (change.version, kept))
    }

    /// Takes a store's id. It goes to disk at once, since after a crash it is what finds the judgements in Kafka.
    pub(super) fn join(&mut self, store_id: u64, offset: Option<stored::Offset>) -> Result<()> {
        let tablet = &self.tablet;
        if tablet.fences.summary.lock().store_id.replace(store_id) == Some(store_id) {
            return Ok(());
        }
        let position = StreamPosition { stream: stream_of(store_id, tablet.shard()), number: 0, offset };
        let fences = FenceState { store_id, position: Some(position), ..FenceState::default() };
        tablet.commit(WriteBatch::new(), |state| state.fences = Some(fences))?;
        tablet.flush()?;
        tablet.outbox.start(position);
        Ok(())
    }

    /// Readers see the new version and its change at once, since whoever passes the change on goes by both.
    pub(super) fn edit<'a>(
        &mut self,
        delete: impl Iterator<Item = &'a str>,
        put: &'a [stored::Fence],
        (version, change): (u64, Option<Arc<FenceChange>>),
    ) -> Result<()> {
        let fences = &self.tablet.fences;
        let mut catalog = fences.catalog.write();
        let mut summary = fences.summary.lock();
        for name in delete.chain(put.iter().map(|fence| fence.name.as_str())) {
            let Some(old) = catalog.named(name, fences.shard).cloned() else { continue };
            catalog.remove(&old, fences.shard);
            summary.count -= 1;
            summary.bytes -= old.encoded.len() as u64;
            self.unsealed_fences.insert(old.fence.id);
        }
        for fence in put {
            let bytes = catalog.add(fence, fences.shard)?.encoded.len();
            summary.count += 1;
            summary.bytes += bytes as u64;
            self.unsealed_bytes += bytes;
            self.unsealed_fences.insert(fence.id);
        }
        summary.version = version;
        summary.last_change = change.or(summary.last_change.take());
        self.fences_version = (version, 0);
        // A visit to a deleted fence is dropped at its object's next judged event, and now there will be none.
        if summary.count == 0 {
            self.visitors.clear();
        }
        Ok(())
    }

    /// Whether the visits are further on than the stored events, as they are after a restore.
    pub fn is_ahead_of(&self, applied: &Offsets) -> bool {
        let is_ahead = |(partition, next)| applied.get(partition).is_some_and(|applied| applied < next);
        self.judged.iter().any(|range| Offsets::from_stored(&range.offsets).iter().any(is_ahead))
    }

    /// Drops an object's visits, without an alert.
    pub fn forget(&mut self, hash: u64, is_name: impl Fn(&str, &str) -> bool) {
        self.visitors.remove(hash, is_name);
    }

    /// Drops what the visits hold of erased events.
    pub fn forget_events(&mut self, choice: &EventFilter) {
        for mut object in
            Vec::from_iter(self.visitors.iter().filter(|it| it.is_named_by(choice)).map(Visitor::to_stored))
        {
            drop_events(&mut object, choice);
            self.visitors.replace(&object);
        }
    }

    /// Drops the visits that a recovery has brought back for objects whose every event is erased.
    pub fn forget_erased_objects(&mut self) {
        let objects = self.tablet.objects.read();
        for ObjectVisits { kind, id, .. } in
            Vec::from_iter(self.visitors.iter().filter(|it| it.last.is_none()).map(Visitor::to_stored))
        {
            let hash = object_hash(&kind, &id);
            if objects.find(&kind, &id, hash).is_none() {
                self.visitors.remove(hash, |other_kind, other_id| other_kind == kind && other_id == id);
            }
        }
    }

    /// The entries since the last [`Self::release`].
    pub fn raised(&self) -> &[OutboxEntry] {
        &self.raised
    }

    /// Lets the publisher have them.
    pub fn release(&mut self) {
        if self.number > 0 || self.fences_version.0 > 0 {
            self.tablet.outbox.add(std::mem::take(&mut self.raised), self.number, self.fences_version);
        }
    }

    /// Adds what has changed since the last seal to `rows`, and returns the state that goes with them.
    pub fn freeze(&mut self, rows: &mut Vec<MetaRow>) -> Option<FenceState> {
        let fences = &self.tablet.fences;
        let super::Summary { store_id, version, last_change, ancestors, .. } = fences.summary();
        let store_id = store_id?;
        let catalog = fences.catalog.read();
        for id in std::mem::take(&mut self.unsealed_fences) {
            rows.push((Meta::Fence, id, catalog.with_id(id, fences.shard).map(|entry| entry.encoded.to_vec())));
        }
        self.unsealed_bytes = 0;
        if std::mem::take(&mut self.has_unsealed_change) {
            rows.push((Meta::LastEdit, 0, last_change.map(|change| change.encode_to_vec())));
        }
        rows.extend(self.visitors.take_rows());
        let (outbox_rows, position) = self.tablet.outbox.take_rows();
        rows.extend(outbox_rows);
        Some(FenceState { store_id, version, position, ancestors, judged: self.judged.clone() })
    }
}

pub(super) fn entry_of(judgement: &Judgement, alerts: Vec<Alert>) -> OutboxEntry {
    OutboxEntry { number: judgement.number, judgement: judgement.encode_to_vec(), alerts, ..OutboxEntry::default() }
}

impl<'a> Outcome<'a> {
    /// `stored` is the object's newest stored event before this one.
    #[inline]
    fn take(&mut self, visitors: &mut Visitors, incoming: &Incoming<'_>, stored: Option<Fix>) {
        let (event, hash) = (incoming.bare, incoming.object_hash);
        let mut new = None;
        let visitor = match visitors.get_mut(hash, event.kind, event.id) {
            Some(known) => known,
            None => new.insert(Visitor::new(hash, event.kind, event.id)),
        };
        if !self.visit(visitor, incoming, stored) {
            return;
        }
        self.judgement.objects.push(visitor.to_stored());
        let is_empty = visitor.visits.is_empty() && !visitor.ahead;
        match new {
            None if is_empty => visitors.remove(hash, |kind, id| (kind, id) == (event.kind, event.id)),
            Some(new) if !is_empty => visitors.insert(new),
            _ => {}
        }
        visitors.note_changed(hash);
    }

    /// Returns whether the object's state has changed.
    #[inline]
    fn visit(&mut self, visitor: &mut Visitor, incoming: &Incoming<'_>, stored: Option<Fix>) -> bool {
        let event = incoming.bare;
        let time_of = |fix: Option<Fix>| fix.map(|fix| fix.ts_ms);
        let was_ahead = visitor.ahead;
        // A recovery has brought back the visits of an object whose every event is erased.
        let was_erased = stored.is_none() && visitor.last.is_none() && !visitor.visits.is_empty();
        if was_erased {
            visitor.visits.clear();
        }
        // The second holds for an event that came while there were no fences.
        let stored_is_ahead = was_ahead || time_of(stored) > Some(self.horizon_ms);
        // During a replay, the visits can be further on than the stored events.
        let previous = if stored_is_ahead || time_of(visitor.last) > time_of(stored) { visitor.last } else { stored };
        if event.ts_ms > self.horizon_ms {
            self.verdicts.ahead += 1;
            visitor.last = previous;
            visitor.ahead = true;
            return !was_ahead;
        }
        if Some(event.ts_ms) < time_of(previous) {
            self.verdicts.late += 1;
            return false;
        }
        // Only a recovery leaves such a state behind, and it has now served its purpose.
        let is_leftover = was_erased || visitor.visits.is_empty() && visitor.last.is_some();
        visitor.ahead = stored_is_ahead && time_of(stored) > Some(event.ts_ms);
        let changed = self.step_all(visitor, previous, incoming) || was_ahead || visitor.ahead || is_leftover;
        if changed {
            visitor.last = Some(Fix::new(event.ts_ms, event.point));
        }
        changed
    }

    /// The fences for which this event could matter, each once.
    #[inline]
    fn fences_for(&self, visits: &[Visit], previous: Option<Fix>, event: EventRef<'_>) -> SmallVec<[&'a Fence; 8]> {
        let (catalog, shard) = (self.catalog, self.shard);
        let mut fences = SmallVec::<[&'a Fence; 8]>::new();
        let mut offer = |entry: &'a Entry| {
            if entry.is_in(shard) {
                fences.push(&entry.fence);
            }
        };
        catalog.index.each_at(event.id, event.point, &mut offer);
        if let Some(previous) = previous.filter(|previous| event.ts_ms - previous.ts_ms <= MAX_GAP_MS)
            && !catalog.crossable.is_empty()
        {
            let path = GreatArc::new(previous.point(), event.point);
            catalog.crossable.each_meeting(event.id, path.bounds(0.0), &mut offer);
        }
        fences.sort_unstable_by_key(|fence| fence.id);
        fences.dedup_by_key(|fence| fence.id);
        let near = fences.len();
        for visit in visits {
            if fences[..near].binary_search_by_key(&visit.fence, |fence| fence.id).is_err() {
                fences.extend(catalog.with_id(visit.fence, shard).map(|entry| &entry.fence));
            }
        }
        fences[..].sort_unstable_by_key(|fence| fence.id);
        fences
    }

    /// Returns whether any visit has changed.
    #[inline]
    fn step_all(&mut self, visitor: &mut Visitor, previous: Option<Fix>, incoming: &Incoming<'_>) -> bool {
        let Incoming { bare: event, attrs, .. } = *incoming;
        let fences = self.fences_for(&visitor.visits, previous, event);
        // The visits are in the order of their fences' ids too.
        let mut old = std::mem::take(&mut visitor.visits).into_iter().peekable();
        let mut changed = false;
        let mut raised = Vec::new();
        for fence in fences {
            while old.next_if(|visit| visit.fence < fence.id).is_some() {
                changed = true;
            }
            let new = || Visit { fence: fence.id, ..Visit::default() };
            let mut visit = old.next_if(|visit| visit.fence == fence.id).unwrap_or_else(new);
            let passes = || fence.selector.admits_if(event, |condition| attrs.pass(condition));
            changed |= fence.step_by(
                &mut visit,
                previous,
                event,
                passes,
                || attrs.to_json(),
                |alert, carried| {
                    raised.push((alert, fence, carried.to_event()));
                },
            );
            if !visit.is_empty() {
                visitor.visits.push(visit);
            }
        }
        // An object that moves from one fence to the next leaves the first before it enters the second.
        let rank = |alert| [AlertType::Exit, AlertType::Cross, AlertType::Enter].map(|earlier| alert != earlier);
        raised.sort_by_key(|(alert, fence, carried)| (carried.ts_ms, rank(*alert), &fence.name));
        for (alert, fence, carried) in raised {
            self.raise(alert, fence, carried.view(), visitor.hash);
        }
        changed || old.next().is_some()
    }

    fn raise(&mut self, alert: AlertType, fence: &Fence, event: EventRef<'_>, object_hash: u64) {
        let Judgement { stream, number, .. } = self.judgement;
        // The first three tell it from every other alert. The rest do so even if a store has lost its state topic.
        let parts = [stream, number, self.alerts.len() as u64, fence.id, object_hash, event.ts_ms as u64];
        let alert_id = xxh3_128(parts.map(u64::to_be_bytes).as_flattened());
        let mut json = Vec::with_capacity(224 + event.attrs.len());
        fence.write_alert(alert_id, alert, event, &mut json);
        self.alerts.push(Alert { object_hash, key: [event.kind, event.id].join("/"), json, tested: fence.tested() });
        self.verdicts.alerts[alert as usize] += 1;
    }
}
