//! A change of layout.

use super::brute::Brute;
use super::reads::{PARTITION, all_pages, batch, erase, everything, open_one};
use super::world::World;
use crate::{Counts, Options, reshard, verify};

#[test]
fn resharding_keeps_the_events_the_counts_and_the_offsets_and_not_what_was_erased() {
    let (root, mut world, mut log) = (tempfile::tempdir().unwrap(), World::new(2), Vec::new());
    let dirs = ["one", "five", "two"].map(|name| root.path().join(name));
    (0..50_000).for_each(|_| log.push(world.event(&log)));
    let mut writer = open_one(&dirs[0], 7);
    writer.apply(&batch(&log, 0)).unwrap();
    erase(&mut writer, &log[0].kind, &log[0].id);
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
        assert!(own.iter().all(|event| tablet.layout().shard_of(&event.kind, &event.id) == tablet.shard()));
        assert_eq!((writer.applied().get(PARTITION), tablet.layout().resolution), (Some(50_000), 3));
        found.extend(own);
    }
    assert!(writers.len() == 2 && Brute::new(&found).0 == events && found.len() == events.len());
    assert_eq!(Counts { events: counts.events, ..writers[0].tablet().counts() }, counts);
}
