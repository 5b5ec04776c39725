//! Following a directory: positions, rolls, purges, and logs that are no longer the same.

use std::{fs, thread};

use millrace_editlog::testing::{DirectoryWriter, Edit};
use millrace_editlog::{EditsDir, Error, Gap, GapKind, Poll, Position};
use serde_json::json;

use crate::support::*;

#[test]
fn reading_starts_at_any_txid() {
    let directory = recorded("workload");
    let events = json_lines(&unzip("workload.jsonl.gz"));
    for txid in [1, 2, 200, 310, 311, 312, 782, 783, 900, 934, 935, 5000] {
        let expected = events.iter().filter(|event| (txid..=934).contains(&event["txId"].as_u64().unwrap()));
        assert!(drain(&mut tail(directory.path(), txid)).0.iter().eq(expected), "from {txid}");
    }
}

#[test]
fn a_busy_writer_is_followed_through_rolls_and_recoveries() {
    let (root, mut writer) = journal_node();
    let mut tailer = tail(root.path(), 1);
    let writing = thread::spawn(move || {
        for number in 0..2000 {
            writer.append(&[Edit::delete(&format!("/{number}"), 1)]);
            match number % 50 {
                9 | 29 | 49 => writer.roll(),
                17 => writer.recover(writer.next_txid() - 1),
                _ => {}
            }
        }
    });
    let mut seen = Vec::new();
    let mut is_over = false;
    while !is_over {
        is_over = writing.is_finished();
        let (events, end) = drain(&mut tailer);
        assert!(!matches!(end, Poll::Gap(_)), "{end:?}");
        seen.extend(paths_of(&events));
    }
    writing.join().unwrap();
    assert!(seen.into_iter().eq((0..2000).map(|number| format!("/{number}"))));
}

#[test]
fn purged_txids_are_reported_until_they_are_skipped() {
    let (root, mut writer) = journal_node();
    let mut tailer = tail(root.path(), 1);
    append_up_to(&mut writer, 100);
    writer.commit();
    drain(&mut tailer);
    for last_txid in [299, 499] {
        append_up_to(&mut writer, last_txid);
        writer.roll();
    }
    writer.append(&mkdirs(&["/after"]));
    writer.commit();
    writer.purge(500);

    let mut tailer = restart(&tailer, root.path());
    let purged = Gap { first_txid: 101, last_txid: 500, kind: GapKind::Purged };
    for _ in 0..2 {
        assert!(matches!(tailer.poll(), Ok(Poll::Gap(gap)) if gap == purged));
    }
    assert!(purged.to_string().starts_with("txids 101 to 500 are purged"));
    let mut event = Vec::new();
    purged.write_json(&mut event);
    let expected = json!({"txId": 500, "eventType": "GAP", "firstTxId": 101, "lastTxId": 500, "reason": "PURGED"});
    assert_eq!(json_lines(&event), [expected]);

    tailer.skip(purged);
    assert_eq!(paths(&mut tailer), ["/after"]);
    assert_eq!(tailer.directory().first_txid().unwrap(), Some(501));
}

#[test]
fn a_segment_that_is_purged_while_open_is_read_to_its_end() {
    let (root, mut writer) = journal_node();
    append_up_to(&mut writer, 10_000);
    writer.roll();
    let mut tailer = tail(root.path(), 1);
    assert!(matches!(tailer.poll(), Ok(Poll::Chunk(chunk)) if chunk.last_txid() < 10_000));
    writer.purge(10_001);
    assert_eq!(paths(&mut tailer).last().unwrap(), "/10000");
}

#[test]
fn files_that_hadoop_has_set_aside_are_not_read() {
    let (root, mut writer) = journal_node();
    writer.append(&mkdirs(&["/a"]));
    writer.commit();
    for suffix in ["empty", "corrupt", "stale", "trash", "epoch=2"] {
        fs::write(writer.path().join(format!("edits_inprogress_0000000000000000002.{suffix}")), "junk").unwrap();
    }
    assert!(matches!(drain(&mut tail(root.path(), 1)), (events, Poll::Idle) if paths_of(&events) == ["/a"]));
}

#[test]
fn the_saved_form_of_a_position_is_stable_and_checked() {
    let (root, _) = journal_node();
    let position = tail(root.path(), 258).position().clone();
    let bytes = position.to_bytes();
    let fields = [&[1][..], &258_u64.to_be_bytes(), &[0; 5], &7_u64.to_be_bytes(), &[0; 8], b"CID-7"].concat();
    assert_eq!(bytes, [&fields[..], &crc32fast::hash(&fields).to_be_bytes()].concat());
    assert_eq!(Position::from_bytes(&bytes).unwrap(), position);
    for index in 0..bytes.len() {
        let mut flipped = bytes.clone();
        flipped[index] ^= 1;
        assert!(Position::from_bytes(&flipped).is_err() && Position::from_bytes(&bytes[..index]).is_err());
    }
}

#[test]
fn a_new_format_is_detected() {
    let (root, mut writer) = journal_node();
    append_up_to(&mut writer, 5);
    let mut tailer = tail(root.path(), 1);
    drain(&mut tailer);
    append_up_to(&mut DirectoryWriter::journal_node(root.path(), 8), 20);
    for tailer in [&mut restart(&tailer, root.path()), &mut tailer] {
        assert!(matches!(tailer.poll(), Err(Error::Reformatted { .. })));
    }
}

#[test]
fn an_upgrade_is_followed_and_its_rollback_is_detected() {
    let (root, writer) = journal_node();
    let mut tailer = tail(root.path(), 1);
    let (path, draft) = (writer.path().join("VERSION"), writer.path().join("draft"));
    let before = fs::read_to_string(&path).unwrap();
    let store = |text: &str| fs::write(&draft, text).and_then(|()| fs::rename(&draft, &path)).unwrap();
    store(&before.replace("cTime=0", "cTime=1700000000000"));
    drain(&mut tailer);
    store(&before);
    for tailer in [&mut restart(&tailer, root.path()), &mut tailer] {
        assert!(matches!(tailer.poll(), Err(Error::RolledBack { .. })));
    }
}

#[test]
fn the_rollback_of_a_rolling_upgrade_is_detected() {
    let (root, mut writer) = journal_node();
    writer.roll();
    append_up_to(&mut writer, 6);
    writer.commit();
    let mut tailer = tail(root.path(), 1);
    drain(&mut tailer);
    let discarded = writer.path().join("edits_inprogress_0000000000000000003");
    let trash = discarded.with_extension("trash");
    fs::rename(discarded, &trash).unwrap();
    writer.promise_new_epoch();
    writer.start_segment(3);
    let mut assert_detected = || {
        for tailer in [&mut restart(&tailer, root.path()), &mut tailer] {
            assert!(matches!(tailer.poll(), Err(Error::RolledBack { txid: 6, .. })));
        }
    };
    assert_detected();

    // Once the txids are used again, the trash is not needed to tell.
    fs::remove_file(trash).unwrap();
    writer.append(&mkdirs(&["/other"; 9]));
    writer.commit();
    assert_detected();
}

#[test]
fn a_time_leads_to_a_txid() {
    let (root, mut writer) = journal_node();
    let mut txids = Vec::new();
    for time in (100..=1000).step_by(100) {
        txids.push(writer.next_txid());
        writer.append(&[Edit::delete("/a", time), Edit::delete("/b", time + 10)]);
        writer.roll();
        writer.roll();
    }
    let mut directory = EditsDir::open(root.path()).unwrap();
    for (time, &txid) in (100..).step_by(100).zip(&txids) {
        assert_eq!(directory.first_txid_since(time - 50).unwrap(), Some(txid));
        assert_eq!(directory.first_txid_since(time).unwrap(), Some(txid));
        assert_eq!(directory.first_txid_since(time + 1).unwrap(), Some(txid + 1));
    }
    assert_eq!(directory.first_txid_since(2000).unwrap(), None);
    writer.purge(txids[3]);
    assert!(matches!(directory.first_txid_since(200), Err(Error::TimePurged { .. })));
}
