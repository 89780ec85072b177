//! Drives the rules from a seed, through crashes, lost parcels, expiry and logs that are cut back.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use hexwake_kafka::LogId;
use hexwake_model::{EventRef, LastRecord, Offsets, Partition, Point, Position};
use hexwake_store::{Batch, Origin, Positions};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;

use super::*;
use crate::command::{Command, OffsetRange, Records};
use crate::fault::{Cause, Fault};
use crate::parcel;

const TABLETS: usize = 3;
const SEEDS: u64 = 300;

fn policy(on_missing: OnMissing) -> Policy {
    Policy { topics: vec!["t".into()], on_missing }
}

/// One partition. Each event is a number that no other has.
struct Log {
    id: LogId,
    start: i64,
    /// By offset. An empty one is a gap, as a transaction's marker leaves.
    records: Vec<Vec<i64>>,
    events: i64,
}

impl Log {
    fn new() -> Self {
        Self { id: LogId::new("t", "kafka", 1), start: 0, records: Vec::new(), events: 0 }
    }

    fn end(&self) -> i64 {
        self.records.len() as i64
    }

    fn partition(&self) -> Partition {
        Partition { log: self.id.0, index: 0 }
    }

    fn info(&self) -> TopicInfo {
        TopicInfo { name: "t".into(), log: self.id, bounds: std::iter::once(self.start..self.end()).collect() }
    }

    fn append(&mut self, events: i64) {
        self.records.push((self.events..self.events + events).collect());
        self.events += events;
    }

    fn grow(&mut self, random: &mut Pcg64) {
        for _ in 0..random.random_range(0..8) {
            self.append([0, 1, 1, 3, 40][random.random_range(0..5)]);
        }
    }

    /// Reads up to `count` records into a command for each tablet. Every record has an invalid event too.
    fn read(&self, cursor: &mut Cursor, count: i64) -> Result<Vec<Records>, Truncated> {
        let mut batches = [(); TABLETS].map(|()| Batch::default());
        let mut offsets = (cursor.fetching()..self.end()).filter(|offset| !self.records[*offset as usize].is_empty());
        let end = offsets.nth(count as usize).unwrap_or(self.end());
        for offset in cursor.fetching()..end {
            let events = &self.records[offset as usize];
            if !events.is_empty() && cursor.on_record(LastRecord { offset, checksum: events[0] as u32 })? {
                let origin = Origin { partition: self.partition(), offset, ts_ms: 1 };
                for &ts_ms in events {
                    let event = EventRef { kind: "k", id: "1", ts_ms, point: Point::default(), attrs: "" };
                    batches[ts_ms as usize % TABLETS].push(event, 0, origin);
                }
                batches[0].reject(origin, 1);
            }
        }
        if end == self.end() {
            cursor.on_end(end);
        }
        let ranges = Vec::from_iter(cursor.take_range());
        Ok(batches.into_iter().map(|batch| Records { ranges: ranges.clone(), batch, first_record_ms: None }).collect())
    }

    fn events_from(&self, offset: i64) -> Vec<i64> {
        self.records[offset as usize..].concat()
    }
}

/// What a real tablet does with a batch, in memory.
#[derive(Clone, Default)]
struct Tablet {
    positions: Positions,
    /// How often each was applied.
    events: BTreeMap<i64, u32>,
    rejected: u32,
}

impl Tablet {
    fn apply(&mut self, mut records: Records, sequencer: &mut Sequencer, now: Instant) -> Result<bool, Fault> {
        let admitted = sequencer.admit(&mut records, &self.positions.applied, now)?;
        for OffsetRange { partition, .. } in records.ranges {
            let next = self.positions.applied.get(partition).unwrap_or(0);
            for event in records.batch.events_of(partition).filter(|event| event.origin.offset >= next) {
                *self.events.entry(event.bare.ts_ms).or_default() += 1;
            }
            self.rejected +=
                records.batch.rejected_of(partition).filter(|(origin, _)| origin.offset >= next).count() as u32;
        }
        self.positions.advance(&records.batch.positions);
        Ok(admitted.begins)
    }
}

fn stored(tablets: &[Tablet]) -> BTreeMap<i64, u32> {
    tablets.iter().flat_map(|tablet| tablet.events.clone()).collect()
}

/// One machine, from its start until it crashes.
fn run_machine(log: &mut Log, disk: &mut [Tablet], start: Start, random: &mut Pcg64) -> Result<(), Fault> {
    let positions: Vec<_> = disk.iter().map(|tablet| tablet.positions.clone()).collect();
    let mut cursor = resume_store(&policy(OnMissing::Stop), &log.info(), 0, &positions, start)?.cursor;
    let mut sequencer = Sequencer::new(policy(OnMissing::Stop), Offsets::default());
    let mut memory = disk.to_vec();
    for round in 0..random.random_range(1..6) {
        let commands = log.read(&mut cursor, if round == 0 { 0 } else { random.random_range(0..9) });
        for (shard, records) in commands.map_err(|truncated| truncated.in_input("t", 0))?.into_iter().enumerate() {
            memory[shard].apply(records, &mut sequencer, Instant::now())?;
            // Any seal may be lost, the first too.
            if random.random_ratio(1, 3) {
                disk[shard] = memory[shard].clone();
            }
        }
        log.grow(random);
    }
    Ok(())
}

/// Restarts it until all is on disk.
fn drain(log: &mut Log, disk: &mut [Tablet], start: Start) -> Result<(), Fault> {
    let positions: Vec<_> = disk.iter().map(|tablet| tablet.positions.clone()).collect();
    let mut cursor = resume_store(&policy(OnMissing::Stop), &log.info(), 0, &positions, start)?.cursor;
    let commands = log.read(&mut cursor, log.end()).map_err(|truncated| truncated.in_input("t", 0))?;
    let mut sequencer = Sequencer::new(policy(OnMissing::Stop), Offsets::default());
    for (tablet, records) in disk.iter_mut().zip(commands) {
        tablet.apply(records, &mut sequencer, Instant::now())?;
    }
    Ok(())
}

fn furthest(disk: &[Tablet], log: &Log) -> Option<Position> {
    let positions = disk.iter().filter_map(|tablet| tablet.positions.applied.position(log.partition()));
    positions.max_by_key(|position| position.next)
}

#[test]
fn through_any_crashes_every_tablet_of_a_machine_has_each_record_once_from_the_same_beginning() {
    for seed in 0..SEEDS {
        let (mut random, mut log, mut disk) =
            (Pcg64::seed_from_u64(seed), Log::new(), vec![Tablet::default(); TABLETS]);
        let start = if seed % 2 == 0 { Start::Latest } else { Start::Earliest };
        let mut begin = 0;
        for _ in 0..12 {
            log.grow(&mut random);
            if start == Start::Latest && furthest(&disk, &log).is_none() {
                begin = log.end();
            }
            run_machine(&mut log, &mut disk, start, &mut random).unwrap();
            // Retention that is long enough.
            let slowest = Positions::slowest(&Vec::from_iter(disk.iter().map(|tablet| tablet.positions.clone())));
            log.start = random.random_range(log.start..=slowest.applied.get(log.partition()).unwrap_or(log.start));
        }
        drain(&mut log, &mut disk, start).unwrap();
        assert_eq!(stored(&disk), log.events_from(begin).into_iter().map(|event| (event, 1)).collect(), "seed {seed}");
    }
}

#[test]
fn a_machine_stops_if_its_log_has_lost_anything_that_it_needed_or_had_read() {
    let mut faults = BTreeMap::new();
    for seed in 0..SEEDS {
        let (mut random, mut log, mut disk) =
            (Pcg64::seed_from_u64(seed), Log::new(), vec![Tablet::default(); TABLETS]);
        drain(&mut log, &mut disk, Start::Earliest).unwrap();
        for _ in 0..5 {
            run_machine(&mut log, &mut disk, Start::Earliest, &mut random).unwrap();
        }
        let at = random.random_range(0..=log.end());
        let expected = match seed % 3 {
            0 => {
                log.start = at;
                let is_behind = |tablet: &Tablet| tablet.positions.applied.get(log.partition()) < Some(at);
                disk.iter().any(is_behind).then_some(Cause::Expired)
            }
            1 => {
                log.records.truncate(at as usize);
                (0..200).for_each(|_| log.append(1));
                let last = furthest(&disk, &log).unwrap();
                // A cut that took only gaps cannot be seen.
                if last.last.map_or(0, |last| last.offset + 1) <= at && at < last.next {
                    continue;
                }
                (at < last.next).then_some(Cause::Truncated)
            }
            _ => {
                log.id = LogId::new("t", "kafka", 2);
                Some(Cause::TopicReplaced)
            }
        };
        // A restart does not clear it.
        for _ in 0..2 {
            let outcome = drain(&mut log, &mut disk, Start::Earliest);
            assert_eq!(outcome.err().map(|fault| fault.cause), expected, "seed {seed}");
        }
        if expected.is_none() {
            assert_eq!(Vec::from_iter(stored(&disk).into_keys()), log.events_from(0), "seed {seed}");
        }
        *faults.entry(expected.map(Cause::name)).or_insert(0) += 1;
    }
    assert!(faults.len() == 4 && faults.values().all(|count| *count > 20), "{faults:?}");
}

#[test]
fn an_offset_out_of_range_has_expired_or_was_cut_off_however_the_log_has_grown() {
    let resume = || Cursor::resume(Log::new().partition(), 50.into(), &[], 0..60).unwrap().0;
    assert_eq!(resume().recover(70..90), Ok(50..70));
    assert_eq!(resume().recover(0..40), Err(Truncated(50)));
    assert_eq!(resume().recover(0..90), Err(Truncated(50)));
}

#[test]
fn a_machine_goes_back_for_dead_letters_but_not_past_the_start_of_the_log() {
    let mut log = Log::new();
    (0..30).for_each(|_| log.append(1));
    let at = |next: i64| Offsets::from_iter([(Log::new().partition(), next)]);
    let tablets = [Positions { applied: at(20), unreported: at(5), ..Positions::default() }];
    for (start, expected) in [(0, 5), (9, 9), (20, 20)] {
        log.start = start;
        let resumed = resume_store(&policy(OnMissing::Stop), &log.info(), 0, &tablets, Start::Earliest).unwrap();
        assert_eq!((resumed.cursor.position().next, resumed.lost), (expected, 0));
    }
}

/// A forwarder that may have been replaced without knowing it.
struct Forwarder {
    cursor: Cursor,
    /// Whether each round arrived whole.
    rounds: Rounds<bool>,
    /// The parcels of a large command that it has yet to send, each with its shard.
    unsent: Vec<(usize, Vec<u8>)>,
}

struct Cluster {
    log: Log,
    committed: Option<Position>,
    feed: [Vec<Vec<u8>>; TABLETS],
    split_commands: u32,
}

impl Cluster {
    fn forwarder(&self) -> Forwarder {
        let resumed =
            resume_forwarding(&policy(OnMissing::Stop), &self.log.info(), 0, self.committed, &Offsets::default(), &[]);
        Forwarder { cursor: resumed.unwrap().cursor, rounds: Rounds::default(), unsent: Vec::new() }
    }

    /// An error means that the forwarder must go back to the commit.
    fn step(
        &mut self,
        forwarder: &mut Forwarder,
        max_bytes: usize,
        mut arrives: impl FnMut() -> bool,
    ) -> Result<(), ()> {
        let settle = |rounds: &mut Rounds<bool>| rounds.settle(|arrived| Some(if *arrived { Ok(()) } else { Err(()) }));
        if let Some((shard, parcel)) = forwarder.unsent.pop() {
            arrives().then(|| self.feed[shard].push(parcel)).ok_or(())?;
            return Ok(());
        }
        // A forwarder may learn of a failure only after it has sent more.
        if arrives() && arrives() {
            settle(&mut forwarder.rounds)?;
            let commit = forwarder.rounds.committable(&Offsets::default()).position(self.log.partition());
            self.committed = commit.into_iter().chain(self.committed).max_by_key(|commit| commit.next);
        }
        let mut whole = true;
        for (shard, records) in self.log.read(&mut forwarder.cursor, 5).unwrap().into_iter().enumerate() {
            let mut parcels = parcel::pack(&Command::Write(records), max_bytes);
            assert!(parcels.iter().all(|parcel| parcel.len() <= max_bytes));
            if parcels.len() > 1 {
                settle(&mut forwarder.rounds)?;
                self.split_commands += 1;
                forwarder.unsent.extend(parcels.into_iter().rev().map(|parcel| (shard, parcel)));
            } else if arrives() {
                self.feed[shard].append(&mut parcels);
            } else {
                whole = false;
            }
        }
        forwarder.rounds.push(Offsets::from_iter([(self.log.partition(), forwarder.cursor.position())]), whole);
        Ok(())
    }
}

fn replay(feed: &[Vec<u8>], begin: Offsets) -> Result<Tablet, Fault> {
    let (mut tablet, mut sequencer) = (Tablet::default(), Sequencer::new(policy(OnMissing::Stop), begin));
    for bytes in feed {
        let Some(Command::Write(records)) = parcel::unpack(bytes) else { panic!("not a parcel of records") };
        tablet.apply(records, &mut sequencer, Instant::now())?;
    }
    Ok(tablet)
}

#[test]
fn each_record_reaches_a_replica_whatever_the_forwarders_do() {
    let mut split_commands = 0;
    for seed in 0..SEEDS {
        let mut random = Pcg64::seed_from_u64(seed);
        let max_bytes = if seed % 2 == 0 { 500 } else { 1 << 20 };
        let mut cluster = Cluster { log: Log::new(), committed: None, feed: Default::default(), split_commands: 0 };
        (0..30).for_each(|_| cluster.log.grow(&mut random));
        let mut forwarders = [(); 3].map(|()| cluster.forwarder());
        let mut steps = 0..100_000;
        while cluster.committed.is_none_or(|committed| committed.next < cluster.log.end()) {
            assert!(steps.next().is_some(), "seed {seed} is stuck at {:?}", cluster.committed);
            let forwarder = &mut forwarders[random.random_range(0..3)];
            let failed = cluster.step(forwarder, max_bytes, || random.random_ratio(19, 20)).is_err();
            if failed || random.random_ratio(1, 30) {
                *forwarder = cluster.forwarder();
            }
        }
        let tablets = cluster.feed.each_ref().map(|feed| replay(feed, Offsets::default()).unwrap());
        assert_eq!(Vec::from_iter(stored(&tablets).into_keys()), cluster.log.events_from(0), "seed {seed}");
        assert_eq!(
            tablets[0].rejected as usize,
            cluster.log.records.iter().filter(|events| !events.is_empty()).count()
        );
        // Only the events of a record that was split can come twice, and a real tablet stores those once.
        assert!(cluster.split_commands > 0 || stored(&tablets).values().all(|count| *count == 1), "seed {seed}");
        split_commands += cluster.split_commands;
    }
    assert!(split_commands > 1000, "only {split_commands} commands were split");
}

#[test]
fn after_its_commits_are_lost_or_have_expired_a_cluster_stops_only_if_a_tablet_lacks_expired_records() {
    let cases = [(10, None), (11, Some(Cause::Expired))];
    for ((expired, expected), committed) in cases.into_iter().flat_map(|case| [(case, None), (case, Some(3.into()))]) {
        let mut cluster = Cluster { log: Log::new(), committed: None, feed: Default::default(), split_commands: 0 };
        (0..10).for_each(|_| cluster.log.append(3));
        let mut forwarder = cluster.forwarder();
        (0..3).for_each(|_| cluster.step(&mut forwarder, 1 << 20, || true).unwrap());
        (0..10).for_each(|_| cluster.log.append(3));
        cluster.log.start = expired;
        cluster.committed = committed;
        cluster.step(&mut cluster.forwarder(), 1 << 20, || true).unwrap();
        let begin = Offsets::from_iter([(cluster.log.partition(), 0)]);
        assert_eq!(replay(&cluster.feed[0], begin).err().map(|fault| fault.cause), expected);
    }
}

#[test]
fn a_gap_that_nobody_fills_becomes_a_fault() {
    let (mut tablet, mut sequencer) = (Tablet::default(), Sequencer::new(policy(OnMissing::Stop), Offsets::default()));
    let started = Instant::now();
    let mut apply = |from: i64, first, seconds| {
        let ranges =
            vec![OffsetRange { partition: Log::new().partition(), from, to: (from + 1).into(), first, skips: false }];
        tablet
            .apply(Records { ranges, ..Records::default() }, &mut sequencer, started + Duration::from_secs(seconds))
            .is_ok()
    };
    assert!(apply(0, true, 0) && apply(5, false, 0) && apply(1, false, 500) && apply(6, false, 700));
    assert!(apply(7, false, 1300) && !apply(8, false, 1301));
}

#[test]
fn a_commit_waits_for_its_rounds_and_its_dead_letters() {
    let at = |next: i64| Offsets::from_iter([(Log::new().partition(), next)]);
    let mut rounds = Rounds::default();
    [(10, true), (20, false), (30, true)].into_iter().for_each(|(next, arrived)| rounds.push(at(next), arrived));
    rounds.settle(|arrived| arrived.then_some(Ok::<_, ()>(()))).unwrap();
    assert_eq!([4, 15].map(|letter| rounds.committable(&at(letter))), [at(4), at(10)]);
}

#[test]
fn rounds_leave_about_a_pause_apart_unless_they_are_full() {
    let pause = Duration::from_millis(180);
    let (mut random, mut now) = (Pcg64::seed_from_u64(1), Instant::now());
    let (mut pacer, mut sent, mut rounds) = (Pacer::new(now), now, 0);
    for step in 0..10_000 {
        let moved = step % 2 == 0 || random.random();
        now += if moved { pacer.wait(pause, now).mul_f64(random.random()) } else { pacer.wait(pause, now) };
        if pacer.is_due(moved, false, pause, now) {
            assert!((pause - Pacer::GATHER / 2..=pause + Pacer::GATHER).contains(&(now - sent)), "{:?}", now - sent);
            sent = now;
            rounds += 1;
        }
    }
    assert!(rounds > 100 && pacer.is_due(true, true, pause, now));
}
