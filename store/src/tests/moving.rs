//! Parcels from routers that overlap and fail, and a change of layout.

use hexwake_model::wire::Offset;
use prost::Message;
use rand::Rng;

use super::brute::Brute;
use super::reads::{PARTITION, all_pages, batch, everything, open_one};
use super::world::World;
use crate::{Batch, Counts, Erasure, Options, Parcel, Span, reshard, verify};

#[test]
fn the_bytes_of_a_parcel_are_pinned() {
    let event = |ts_ms| hexwake_model::Event {
        kind: "k".into(),
        id: "é".into(),
        ts_ms,
        lat_e7: -1,
        lon_e7: 2,
        attrs: String::new(),
    };
    let mut parcel = Parcel::pack(&batch(&[event(5), event(3)], 0), vec![Span::new(PARTITION, 0, 2, true)], Some(1));
    parcel.erasure = Some(Erasure { object_hash: 1, fingerprint: vec![7], offsets: vec![Offset::default()] });
    let hex: String = parcel.encode_to_vec().iter().map(|byte| format!("{byte:02x}")).collect();
    let span = "0a3c 090100000000000000 2002 2801 32020002 3a020a03 4208ffffffffffffffff 4a080200000002000000 \
        5206010200010200 5a066bc3a96bc3a9 620100";
    assert_eq!(hex, format!("{span} 120e 090100000000000000 120107 1a00 1802").replace(' ', ""));
}

#[test]
fn each_record_is_applied_once_whatever_the_routers_do() {
    for seed in 0..super::seeds() {
        let (dir, mut world, mut log) = (tempfile::tempdir().unwrap(), World::new(seed), Vec::new());
        (0..1500).for_each(|_| log.push(world.event(&log)));
        // Each router has its place, and whether it has yet to send anything. One may go on for long after a failure.
        let (mut writer, mut routers, mut committed, mut refused) = (open_one(dir.path(), 7), [(0, true); 3], 0, 0);
        let mut whole = [true; 3];
        while committed < log.len() {
            let router = world.random.random_range(0..3);
            let ((from, first), random) = (routers[router], &mut world.random);
            let to = log.len().min(from + random.random_range(0..60));
            let span = Span::new(PARTITION, from as i64, to as i64, first);
            let bytes = Parcel::pack(&batch(&log[..to], from), vec![span], None).encode_to_vec();
            routers[router] = (to, false);
            if random.random_ratio(1, 5) {
                whole[router] = false;
            } else if let [span] = &Parcel::decode(&bytes[..]).unwrap().spans[..]
                && span.follows(writer.applied())
            {
                let mut unpacked = Batch::default();
                span.unpack(&mut unpacked).unwrap();
                writer.apply(&unpacked).unwrap();
            } else {
                assert!(!whole[router], "seed {seed}: a span was refused although none before it had failed");
                refused += 1;
            }
            committed = if whole[router] { committed.max(to) } else { committed };
            if random.random_ratio(1, 4) {
                (routers[router], whole[router]) = ((committed, committed == 0), true);
            }
        }
        let (events, sent) = (Brute::new(&log).0, log.len() as u64);
        let counts =
            Counts { events: events.len() as u64, repeats: sent - events.len() as u64, rejected: sent.div_ceil(7) };
        assert!(refused > 0 && writer.tablet().counts() == counts, "seed {seed}");
        assert!(all_pages(writer.tablet(), &everything(), 9999).0 == events, "seed {seed}");
    }
}

#[test]
fn resharding_keeps_the_events_the_counts_and_the_offsets_and_not_what_was_erased() {
    let (root, mut world, mut log) = (tempfile::tempdir().unwrap(), World::new(2), Vec::new());
    let dirs = ["one", "five", "two"].map(|name| root.path().join(name));
    (0..50_000).for_each(|_| log.push(world.event(&log)));
    let mut writer = open_one(&dirs[0], 7);
    writer.apply(&batch(&log, 0)).unwrap();
    writer.erase(&log[0].kind, &log[0].id).unwrap();
    let (events, counts) = (all_pages(writer.tablet(), &everything(), 99_999).0, writer.tablet().counts());
    writer.close(None).unwrap();

    for (pair, (shards, resolution)) in dirs.windows(2).zip([(5, None), (2, Some(3))]) {
        let options = Options { shards: Some(shards), resolution, ..Options::default() };
        assert_eq!(reshard(&pair[0], &pair[1], &options, |_, _| {}).unwrap(), events.len() as u64);
        assert_eq!(verify(&pair[1]).unwrap().map(Result::unwrap).sum::<u64>(), events.len() as u64);
    }
    let (writers, mut found) = (crate::open(&dirs[2], &Options::default()).unwrap(), Vec::new());
    for writer in &writers {
        let (tablet, (own, _)) = (writer.tablet(), all_pages(writer.tablet(), &everything(), 99_999));
        assert!(own.iter().all(
            |event| tablet.layout().shard_of(hexwake_model::object_hash(&event.kind, &event.id)) == tablet.shard()
        ));
        assert_eq!((writer.applied().get(PARTITION), tablet.layout().resolution), (Some(50_000), 3));
        found.extend(own);
    }
    assert!(writers.len() == 2 && Brute::new(&found).0 == events && found.len() == events.len());
    assert_eq!(Counts { events: counts.events, ..writers[0].tablet().counts() }, counts);
}
