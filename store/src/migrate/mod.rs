//! Brings a tablet of format 1 or 2 to format 3, when it is opened. Its segments stay as they are.
//!
//! The new pages of latest positions and the segments that take the rows' events are written beside the old rows. One synced
//! write then lists them, deletes the old rows, conceals the erasures and raises the version. After a kill before that, it all starts again.

mod old_format;

use std::fs;
use std::path::Path;

use hexwake_batch::{Block, Row};
use hexwake_model::Erasure;
use hexwake_model::stored::KeyRange;
use prost::Message;
use rocksdb::{DB, ReadOptions, WriteBatch};
use tempfile::TempDir;

use self::old_format::{CHANGES, LATEST, TRACK, TrackKey};
use crate::backup::is_immutable;
use crate::format::keys::{Keys, Meta};
use crate::format::{VERSION, block};
use crate::rewrite::Outputs;
use crate::{Error, Result, Tablet};

/// Shows `take` the rest of the key, and the value, of each row whose key starts with `prefix`.
fn each_row(db: &DB, prefix: &[u8], mut take: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()> {
    let mut options = ReadOptions::default();
    options.fill_cache(false);
    let mut rows = db.raw_iterator_opt(options);
    rows.seek(prefix);
    while let Some((rest, value)) = rows.item().and_then(|(key, value)| Some((key.strip_prefix(prefix)?, value))) {
        take(rest, value)?;
        rows.next();
    }
    // An iterator that failed looks like one that ended.
    Ok(rows.status()?)
}

/// Format 2 set the top bit of the shard in every second generation of rows.
fn prefix(keys: Keys, is_second: bool, tag: u8) -> Vec<u8> {
    [&(keys.shard | u16::from(is_second) << 15).to_be_bytes()[..], &[tag]].concat()
}

/// Writes each page of latest positions anew, with its changes folded in.
pub fn convert_latest(db: &DB, keys: Keys) -> Result<()> {
    each_row(db, &prefix(keys, false, LATEST), |page, value| {
        let page = u64::from_be_bytes(page.try_into().map_err(|_| old_format::MISFIT)?);
        let mut latest = Block::default();
        old_format::read_latest(value, &mut latest)?;
        let changes = [&prefix(keys, false, CHANGES)[..], &page.to_be_bytes()[2..]].concat();
        each_row(db, &changes, |_, changes| old_format::apply_changes(changes, &mut latest))?;
        let mut value = Vec::new();
        block::encode(&latest.rows, |row| latest.attrs.get(row.attrs), &mut value);
        Ok(db.put(keys.meta(Meta::Latest, page), value)?)
    })
}

/// Does the rest, if the tablet is of an earlier format or was killed just after it had left that.
pub fn convert_rows(tablet: &Tablet) -> Result<()> {
    if tablet.view().sealed.version < VERSION {
        tracing::info!("bringing tablet {} to format {VERSION}", tablet.shard());
        rewrite_rows(tablet)?;
    }
    let state = tablet.view().sealed;
    for KeyRange { first, last } in &state.unpurged {
        tablet.purge(tablet.default_family(), &(first.clone()..last.clone()))?;
    }
    if state.unpurged.is_empty() { Ok(()) } else { tablet.commit(WriteBatch::new(), |state| state.unpurged.clear()) }
}

fn rewrite_rows(tablet: &Tablet) -> Result<()> {
    let (state, keys, mut outputs) = (tablet.view().sealed, tablet.keys, Outputs::new(tablet));
    let (masks, objects) = (outputs.masks.clone(), tablet.objects.read());
    let frozen = state.frozen.as_ref().map_or(&[][..], |frozen| &frozen.periods);
    let mut block = Block::default();
    for (is_second, periods) in [(!state.second_prefix, frozen), (state.second_prefix, &state.periods)] {
        let mut events = 0;
        // The track rows have every event.
        each_row(&tablet.db, &prefix(keys, is_second, TRACK), |key, value| {
            let TrackKey { period, object, start_ms, seal } = TrackKey::parse(key, keys)?;
            // The rows of a period that is not listed were in segments already.
            if periods.binary_search_by_key(&period, |period| period.number).is_err() {
                return Ok(());
            }
            old_format::read_block(start_ms, value, &mut block)?;
            events += block.rows.len() as u64;
            block.rows.iter_mut().for_each(|row| *row = Row { object, ..*row });
            masks.of_seal(seal).apply(&mut block);
            // An erased object counts as of kind 0. No read shows its events.
            let kind = objects.numbers().contains(&object).then(|| objects.get(object).kind);
            let kind = kind.ok_or(Error::corrupt("an event is of an unknown object"))?;
            block.iter().try_for_each(|(row, attrs)| outputs.gather(kind, row, attrs))
        })?;
        if events != periods.iter().map(|period| period.events).sum::<u64>() {
            return Err(Error::corrupt("its rows hold another number of events than its state says"));
        }
    }
    drop(objects);

    let mut rows = WriteBatch::new();
    for (is_second, first, last) in [(false, b'A', TRACK), (true, b'A', TRACK), (false, CHANGES, LATEST)] {
        rows.delete_range(prefix(keys, is_second, first), prefix(keys, is_second, last + 1));
    }
    tablet.each_meta(Meta::Erasure, |identity, mut erasure: Erasure| {
        if erasure.conceal() {
            rows.put(keys.meta(Meta::Erasure, identity), erasure.encode_to_vec());
        }
        Ok(())
    })?;
    tablet.swap_segments_with(
        rows,
        &[],
        outputs.finish()?,
        |_| (),
        |state| {
            (state.periods, state.frozen, state.second_prefix) = Default::default();
            state.latest_through = state.seal;
            state.unpurged = vec![KeyRange { first: vec![0], last: vec![u8::MAX] }];
        },
    )
}

/// For those who must change nothing. The files that never change are only linked.
pub fn temporary_copy(tablet: &Path) -> Result<TempDir> {
    let copy = || {
        let copy = tempfile::Builder::new().prefix("hexwake-").tempdir()?;
        for file in fs::read_dir(tablet.canonicalize()?)? {
            let file = file?;
            let (from, to) = (file.path(), copy.path().join(file.file_name()));
            if is_immutable(&from) { std::os::unix::fs::symlink(from, to)? } else { fs::copy(from, to).map(drop)? }
        }
        Ok(copy)
    };
    copy().map_err(Error::at(tablet))
}
