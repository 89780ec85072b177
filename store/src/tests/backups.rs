//! Backups that break off, and stores that are damaged.

use std::fs;
use std::path::Path;

use hexwake_model::Event;

use super::brute::Brute;
use super::reads::{all_pages, batch, everything, open_one};
use super::world::World;
use crate::format::keys::Series;
use crate::{Writer, backup, verify};

fn filled(dir: &Path) -> (Writer, Vec<Event>) {
    let (mut writer, mut world, mut log) = (open_one(dir, 7), World::new(3), Vec::new());
    (0..2000).for_each(|_| log.push(world.event(&log)));
    writer.apply(&batch(&log, 0)).unwrap();
    writer.freeze(None).unwrap().write().unwrap();
    (writer, Brute::new(&log).0)
}

fn flaw(dir: &Path) -> String {
    verify(dir).unwrap().next().unwrap().unwrap_err().to_string()
}

#[test]
fn a_backup_is_whole_or_is_not_there() {
    let root = tempfile::tempdir().unwrap();
    let [dir, copy, restored] = ["store", "backup", "restored"].map(|name| root.path().join(name));
    let ((writer, events), mut archive) = (filled(&dir), Vec::new());
    backup::write_archive(&dir, std::slice::from_ref(writer.tablet()), true, &mut archive).unwrap();
    // The last 1,536 bytes are the manifest's content and the archive's padding.
    for length in [0, 512, 700, archive.len() / 2, archive.len() - 2048, archive.len() - 1536 + 45] {
        assert!(backup::unpack(&archive[..length], &copy).is_err(), "{length} of {} bytes", archive.len());
        assert_eq!(fs::read_dir(&copy).unwrap().count(), 0);
    }
    backup::unpack(&archive[..], &copy).unwrap();
    let killed = tempfile::tempdir().unwrap();
    crate::manifest::write_unfinished(killed.path()).unwrap();
    assert!(crate::open(killed.path(), &crate::Options::default()).err().unwrap().to_string().contains("broke off"));
    assert!(backup::restore(&copy, &dir).unwrap_err().to_string().contains("not empty"));
    assert!(backup::restore(&dir, &restored).unwrap_err().to_string().contains("another process"));
    backup::restore(&copy, &restored).unwrap();
    assert!(all_pages(open_one(&restored, 7).tablet(), &everything(), 9999).0 == events);
}

#[test]
fn verify_finds_a_missing_row_of_each_series() {
    for (tag, words) in [(b'A', "different events"), (b'T', "different events"), (b'D', "does not list")] {
        let dir = tempfile::tempdir().unwrap();
        let (writer, _) = filled(dir.path());
        let (db, keys) = (&writer.tablet().db, writer.tablet().keys);
        let mut rows = db.iterator(rocksdb::IteratorMode::Start).map(|row| row.unwrap().0);
        db.delete(rows.find(|key| keys.parse_row(key).map(|key| Series::tag(key.series)) == Some(tag)).unwrap())
            .unwrap();
        drop(rows);
        drop(writer);
        assert!(flaw(dir.path()).contains(words), "{}", flaw(dir.path()));
    }
}

#[test]
fn verify_finds_a_flipped_bit() {
    let dir = tempfile::tempdir().unwrap();
    let (writer, events) = filled(dir.path());
    writer.close(None).unwrap();
    assert_eq!(verify(dir.path()).unwrap().next().unwrap().unwrap(), events.len() as u64);
    let mut files = fs::read_dir(dir.path().join("tablet-000")).unwrap().map(|file| file.unwrap().path());
    let table = files.find(|path| path.extension().is_some_and(|extension| extension == "sst")).unwrap();
    let mut bytes = fs::read(&table).unwrap();
    bytes[1000] ^= 1;
    fs::write(table, bytes).unwrap();
    assert!(flaw(dir.path()).contains("checksum"), "{}", flaw(dir.path()));
}

#[test]
fn verify_finds_a_damaged_log_but_takes_one_that_a_crash_has_torn() {
    for torn in [true, false] {
        let dir = tempfile::tempdir().unwrap();
        let (mut writer, mut world, mut log) = (open_one(dir.path(), 7), World::new(1), Vec::new());
        for known in [0, 100, 200] {
            (0..100).for_each(|_| log.push(world.event(&[])));
            writer.apply(&batch(&log, known)).unwrap();
            writer.freeze(None).unwrap().write().unwrap();
        }
        drop(writer);
        let files = std::fs::read_dir(dir.path().join("tablet-000")).unwrap().map(|file| file.unwrap().path());
        let path = files.filter(|path| path.extension().is_some_and(|extension| extension == "log")).max().unwrap();
        let mut bytes = std::fs::read(&path).unwrap();
        let middle = bytes.len() / 2;
        if torn {
            bytes.truncate(middle)
        } else {
            bytes[middle] ^= 1
        }
        std::fs::write(path, bytes).unwrap();
        assert_eq!(verify(dir.path()).unwrap().next().unwrap().is_ok(), torn);
    }
}
