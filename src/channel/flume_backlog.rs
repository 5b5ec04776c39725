//! Notices, and takes over, the events that Flume left in its own file channel. Flume's files are only read.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use millrace_storage::{Commit, Store};
use serde::{Deserialize, Serialize};

use super::ChannelPlan;
use super::flume_log::{FlumeLogs, Rank, log_number, numbers, take_sized};
use crate::config::read_small_file;
use crate::event::{Batch, Record};
use crate::system::failpoint;

const EVENTS_PER_BLOCK: usize = 1000;
const BYTES_PER_BLOCK: usize = 1 << 20;
const BLOCKS_PER_COMMIT: usize = 16;

/// The last event that was taken over from some folders.
#[derive(Serialize, Deserialize)]
struct Imported {
    last: Rank,
    is_whole: bool,
}

impl Record for Imported {
    const NAME: &str = "record of an import";
    const VERSION: u8 = 1;
}

#[test]
fn an_import_keeps_its_bytes() {
    Imported { last: (300, 2), is_whole: true }.assert_stored_as(b"\x01\xac\x02\x02\x01");
}

fn key(data_dirs: &[PathBuf]) -> Vec<u8> {
    let first = data_dirs.iter().filter_map(|folder| fs::canonicalize(folder).ok()).min().unwrap_or_default();
    [b"flume-import/", first.as_os_str().as_bytes()].concat()
}

/// Appends Flume's undelivered events to `channel`, each once however often this is run. Returns how many.
pub fn import_backlog(store: &Store, channel: &str, data_dirs: &[PathBuf], now_ms: u64) -> Result<usize> {
    let (logs, key, channel) = (FlumeLogs::open(data_dirs)?, key(data_dirs), Arc::from(channel));
    let done = Imported::load(store, &key)?.map(|imported| imported.last);
    let mut backlog = logs.backlog()?;
    backlog.retain(|(rank, _)| Some(*rank) > done);
    let (mut commit, mut blocks, mut batch) = (Commit::at(now_ms), 0, Batch::default());
    for (index, &(last, pointer)) in backlog.iter().enumerate() {
        logs.read_event(pointer, &mut batch)?;
        let is_whole = index + 1 == backlog.len();
        if is_whole || batch.len() == EVENTS_PER_BLOCK || batch.memory() > BYTES_PER_BLOCK {
            commit.append(&channel, batch.len() as u64, Arc::new(std::mem::take(&mut batch).encode(false)));
            blocks += 1;
            if is_whole || blocks % BLOCKS_PER_COMMIT == 0 {
                commit.mark(key.clone(), Some(Imported { last, is_whole }.encode()));
                store.commit(std::mem::replace(&mut commit, Commit::at(now_ms)))?;
                failpoint("import.after_commit");
            }
        }
    }
    Ok(backlog.len())
}

/// A warning, if Flume's files for this channel hold, or may hold, undelivered events.
pub fn flume_backlog(plan: &ChannelPlan, store: &Store) -> Option<String> {
    let entries = plan.data_dirs.iter().filter_map(|folder| fs::read_dir(folder).ok()).flatten().flatten();
    let logs = entries.filter(|entry| log_number(&entry.path()).is_some());
    let last_write = logs.filter_map(|log| log.metadata().ok().filter(|log| log.len() > 0)?.modified().ok()).max()?;
    if Imported::load(store, &key(&plan.data_dirs)).ok().flatten().is_some_and(|imported| imported.is_whole) {
        return None;
    }

    let summary = plan.checkpoint_dir.as_ref()?.join("checkpoint.meta");
    let is_current = fs::metadata(&summary).and_then(|file| file.modified()).is_ok_and(|time| time >= last_write);
    let amount = match queue_size(&summary) {
        Some(0) if is_current => return None,
        Some(events @ 1..) => format!("held {events} undelivered events at their last checkpoint"),
        _ => "may hold undelivered events".to_owned(),
    };
    let remedy = "Take those over with `millrace channel import`, or remove the files";
    Some(format!("Flume's own files in {} {amount}. {remedy}", plan.data_dirs[0].display()))
}

fn queue_size(summary: &Path) -> Option<u64> {
    let [_version, _order, size] = numbers(take_sized(&mut read_small_file(summary).ok()?.as_slice())?)?;
    Some(size)
}
