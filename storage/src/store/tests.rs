use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::*;
use crate::{Change, Folder, Retention};

fn append(store: &Store, now_ms: u64, events: u64, bytes: &[u8]) -> u64 {
    let mut commit = Commit::at(now_ms);
    commit.append(&"c".into(), events, Arc::new(bytes.to_vec()));
    store.commit(commit).unwrap()[0]
}

fn remove(store: &Store, now_ms: u64, events: std::ops::Range<u64>, retention: Retention) {
    let mut commit = Commit::at(now_ms);
    commit.remove(&"c".into(), Ranges::from_iter([events]), retention);
    store.commit(commit).unwrap();
}

fn first_kept(store: &Store) -> Option<u64> {
    store.block_from("c", 0).unwrap().map(|block| block.events.start)
}

#[test]
fn a_block_stays_until_all_before_its_end_is_delivered() {
    let dir = tempfile::tempdir().unwrap();
    {
        let (_folder, store) = Folder::open(dir.path()).unwrap();
        assert_eq!([append(&store, 0, 10, b"one"), append(&store, 0, 5, b"two")], [0, 10]);
        remove(&store, 0, 4..15, Retention::default());
    }
    let (_folder, store) = Folder::open(dir.path()).unwrap();
    assert_eq!(store.queues(), [("c".into(), Ranges::from_iter(Some(0..4)))]);
    assert_eq!(store.read_block("c", &store.block_from("c", 9).unwrap().unwrap()).unwrap(), b"one");
    remove(&store, 0, 0..4, Retention::default());
    assert_eq!(first_kept(&store), None);
    assert_eq!(append(&store, 0, 1, b"three"), 15);
}

#[test]
fn retention_keeps_delivered_blocks_by_age_and_by_size() {
    let dir = tempfile::tempdir().unwrap();
    let (_folder, store) = Folder::open(dir.path()).unwrap();
    (0..4).for_each(|second| _ = append(&store, second * 1000, 1, &[0; 10]));
    remove(&store, 3500, 0..4, Retention { age: Some(Duration::from_secs(3)), bytes: None });
    assert_eq!(first_kept(&store), Some(1));
    remove(&store, 3500, 0..0, Retention { age: Some(Duration::from_secs(3)), bytes: Some(15) });
    assert_eq!(first_kept(&store), Some(3));
}

#[test]
fn concurrent_commits_get_numbers_of_their_own() {
    let dir = tempfile::tempdir().unwrap();
    let (_folder, store) = Folder::open(dir.path()).unwrap();
    std::thread::scope(|scope| {
        for thread in 0..4u8 {
            let store = &store;
            scope.spawn(move || {
                for round in 0..25 {
                    let start = append(store, 0, 2, &[thread, round]);
                    let block = store.block_from("c", start).unwrap().unwrap();
                    assert_eq!(store.read_block("c", &block).unwrap(), [thread, round]);
                }
            });
        }
    });
    assert_eq!(store.queues()[0].1, Ranges::from_iter(Some(0..200)));
}

#[test]
fn a_failed_write_is_never_retried_and_hides_the_marks() {
    struct FailsOnce(AtomicBool);
    impl Backend for FailsOnce {
        fn get(&self, _: &[u8]) -> Result<Option<Vec<u8>>> {
            Ok(None)
        }
        fn scan(&self, _: &[u8], _: &[u8], _: &mut crate::Visit) -> Result<()> {
            Ok(())
        }
        fn write(&self, _: &[Change]) -> Result<()> {
            if self.0.swap(true, Ordering::Relaxed) { Ok(()) } else { Err(Error::Io("sync failed".into())) }
        }
        fn reclaim(&self) {}
        fn free_bytes(&self) -> Result<u64> {
            Ok(0)
        }
    }
    let store = Store::new(Box::new(FailsOnce(AtomicBool::new(false)))).unwrap();
    let mark = || {
        let mut commit = Commit::at(0);
        commit.mark(b"k".to_vec(), None);
        store.commit(commit)
    };
    assert!(matches!(mark(), Err(Error::Io(_))));
    assert!(matches!(mark(), Err(Error::Poisoned(_))));
    assert!(matches!((store.mark(b"k"), store.marks(b"")), (Err(Error::Poisoned(_)), Err(Error::Poisoned(_)))));
}

#[test]
fn a_newer_or_gutted_store_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let id = Folder::open(dir.path()).unwrap().0.id();
    std::fs::remove_dir_all(dir.path().join("db")).unwrap();
    assert!(matches!(Folder::open(dir.path()), Err(Error::Damaged(_))));
    std::fs::write(dir.path().join("identity"), format!("format 2\nid {id}\n")).unwrap();
    assert!(matches!(Folder::open(dir.path()), Err(Error::TooNew { found: 2, .. })));
}
