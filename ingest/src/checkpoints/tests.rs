use super::*;

struct Fixture {
    checkpoints: Checkpoints,
    dir: tempfile::TempDir,
    _runtime: tokio::runtime::Runtime,
}

impl Fixture {
    fn new() -> Self {
        let (runtime, dir) = (tokio::runtime::Runtime::new().unwrap(), tempfile::tempdir().unwrap());
        let checkpoints =
            runtime.block_on(async { Checkpoints::new(&format!("file://{}", dir.path().display()), "c").unwrap() });
        Self { checkpoints, dir, _runtime: runtime }
    }

    /// One file is always the same, and the other has the same name for any content.
    fn add(&self, next: i64, content: &str) -> Outcome<u64> {
        let stage = tempfile::tempdir().unwrap();
        fs::write(stage.path().join("1.sst"), "the same").unwrap();
        fs::write(stage.path().join("2.sst"), content).unwrap();
        let checkpoint = Checkpoint { feed: Some(Offset { next, ..Offset::default() }), ..Checkpoint::default() };
        let after = self.checkpoints.archived(0)?.number;
        Ok(self.checkpoints.add((0, after), stage.path(), checkpoint, &mut Hashes::new())?.unwrap_or(0))
    }

    fn restored(&self) -> Outcome<String> {
        let to = self.dir.path().join("restored");
        assert!(self.checkpoints.restore(0, &to)?);
        assert_eq!(fs::read_to_string(to.join("1.sst"))?, "the same");
        Ok(fs::read_to_string(to.join("2.sst"))?)
    }

    fn files(&self) -> Vec<std::path::PathBuf> {
        let mut files: Vec<_> = fs::read_dir(self.dir.path().join("c/tablet-000/files"))
            .unwrap()
            .map(|file| file.unwrap().path())
            .collect();
        files.sort();
        files
    }
}

#[test]
fn checkpoints_are_incremental_never_go_back_and_the_old_ones_are_removed() {
    let it = Fixture::new();
    assert!(!it.checkpoints.restore(0, &it.dir.path().join("none")).unwrap());
    assert_eq!((it.add(10, "a").unwrap(), it.checkpoints.prune(0).unwrap()), (9, None));
    assert_eq!(
        [(20, "bb"), (30, "ccc"), (25, "stale")].map(|(next, content)| it.add(next, content).unwrap()),
        [2, 3, 0]
    );
    assert_eq!((it.checkpoints.prune(0).unwrap().unwrap().next, it.files().len()), (20, 3));
    assert_eq!(it.restored().unwrap(), "ccc");

    fs::write(&it.files()[2], "cXc").unwrap();
    assert_eq!(it.restored().unwrap(), "ccc", "a file that is there already is not fetched");
    fs::remove_dir_all(it.dir.path().join("restored")).unwrap();
    assert_eq!(it.restored().unwrap(), "bb");
    fs::remove_file(&it.files()[1]).unwrap();
    assert!(it.restored().unwrap_err().to_string().contains("is damaged"));

    // The next checkpoint depends on nothing that is damaged or gone.
    fs::remove_file(&it.files()[0]).unwrap();
    assert_eq!(it.add(40, "ccc").unwrap(), 8);
    fs::write(it.dir.path().join("c/tablet-000/checkpoints/4"), "?").unwrap();
    assert_eq!((it.add(50, "dddd").unwrap(), it.restored().unwrap()), (12, "dddd".into()));
}

#[test]
fn writers_that_all_believe_they_own_the_tablet_leave_its_newest_checkpoint_whole() {
    let it = Fixture::new();
    let lost_races: usize = std::thread::scope(|scope| {
        let it = &it;
        let write = move |writer: i64| {
            let take =
                |next: i64| it.add(next, &((next + writer) % 3).to_string()).and_then(|_| it.checkpoints.prune(0));
            (0..40).filter(|next| take(*next).is_err()).count()
        };
        [0, 1, 2]
            .map(|writer| scope.spawn(move || write(writer)))
            .into_iter()
            .map(|writer| writer.join().unwrap())
            .sum()
    });
    assert!(lost_races < 120);
    it.checkpoints.runtime.block_on(async {
        for (_, key) in it.checkpoints.list(0, "checkpoints").await.unwrap().iter().take(KEPT) {
            it.checkpoints.download(0, key, &it.dir.path().join("restored")).await.unwrap();
        }
    });
}

#[test]
fn a_large_file_goes_up_in_parts_and_what_a_crash_left_of_one_is_removed() {
    let it = Fixture::new();
    let large = "x".repeat(CHUNK_BYTES as usize * 2 + 1);
    it.add(10, &large).unwrap();
    assert!(it.restored().unwrap() == large);
    let [broken, under_way] = ["1-ab#1", "2-cd#1"].map(|name| it.dir.path().join("c/tablet-000/files").join(name));
    [&broken, &under_way].into_iter().for_each(|path| fs::write(path, "part").unwrap());
    it.checkpoints.prune(0).unwrap();
    assert_eq!((broken.exists(), under_way.exists()), (false, true));
}
