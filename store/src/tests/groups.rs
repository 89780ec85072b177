//! Reads of a store that is sharded by group, while batches are applied.

use hexwake_model::Event;
use hexwake_model::wire::read_request::Question;
use hexwake_model::wire::{EventsQuestion, Filter, LatestQuestion, NearestQuestion};

use super::brute::Brute;
use super::reads::{batch, events_of, everything, rows};
use super::world::World;
use crate::{Cancel, Options, Read};

/// Whenever a read is made to wait, one more batch is applied. It must still show the tablet as it was when it began.
#[test]
fn a_read_of_whole_records_shows_none_of_the_batches_that_come_while_it_runs() {
    for seed in 0..super::seeds() {
        let (dir, mut world) = (tempfile::tempdir().unwrap(), World::new(seed));
        let options = Options { shards: Some(1), by_group: Some(true), ..Options::default() };
        let writer = crate::open(dir.path(), &options).unwrap().remove(0);
        let tablet = writer.tablet().clone();
        let (origin, kinds) = (world.point(), vec!["taxi".into(), "bus".into()]);
        let state = std::sync::Arc::new(parking_lot::Mutex::new((writer, Vec::<Event>::new(), world, 0)));
        for round in 0..30 {
            let before = {
                let (writer, log, _, batches_left) = &mut *state.lock();
                *batches_left = 4;
                if round % 7 == 6 {
                    writer.freeze(None).unwrap().write().unwrap();
                }
                Brute::new(log)
            };
            let shared = state.clone();
            let interfering = Cancel::default().with_hook(move || {
                let (writer, log, world, batches_left) = &mut *shared.lock();
                if let Some(left) = u32::checked_sub(*batches_left, 1) {
                    let known = log.len();
                    (0..10).for_each(|_| log.push(world.event(log)));
                    writer.apply(&batch(log, known)).unwrap();
                    *batches_left = left;
                }
            });
            let (question, id_prefix) = match round % 4 {
                0 => (Question::Events(EventsQuestion::default()), "a"),
                1 => (Question::Latest(LatestQuestion::default()), "a"),
                2 => (Question::Nearest(NearestQuestion { lat: origin.lat(), lon: origin.lon(), at_ms: None }), ""),
                _ => (Question::Events(EventsQuestion::default()), ""),
            };
            let filter = Filter { id_prefix: id_prefix.into(), kinds: Vec::clone(&kinds), ..everything() };
            let is_history = matches!(question, Question::Events(_));
            let expected = if is_history { before.events(&filter) } else { before.latest(&filter, None) };
            let read = Read::new(filter, question, rows(100_000), 0).unwrap().of_whole_records(true);
            let found = events_of(&tablet.read(&read, &interfering).unwrap());
            assert_eq!(Brute::new(&found).0, Brute::new(&expected).0, "seed {seed}, round {round}");
        }
        assert!(state.lock().1.len() > 300);
    }
}
