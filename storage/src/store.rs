use std::ops::ControlFlow;
use std::sync::{Arc, OnceLock};

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::layout::{self, BLOCK, MARK};
use crate::reserve::{RESERVE_BYTES, Reserve};
use crate::writer::{Writer, visit_blocks};
use crate::{Backend, BlockInfo, Commit, Error, Ranges, Result};

/// Less than this is not worth a compaction, unless it is more than this share of the free space.
const RECLAIM_AFTER_BYTES: u64 = 64 << 20;
const RECLAIM_AFTER_SHARE: u64 = 64;

type Outcome = Arc<OnceLock<Result<Vec<u64>>>>;

/// Queues and marks, changed by atomic, synced commits from any number of threads.
pub struct Store {
    backend: Box<dyn Backend>,
    writer: Mutex<Writer>,
    lobby: Mutex<Lobby>,
    group_written: Condvar,
    failure: OnceLock<Error>,
    reserve: Option<Reserve>,
}

/// Commits that arrived while a group was being written. One of their threads writes them all next.
#[derive(Default)]
struct Lobby {
    waiting: Vec<(Commit, Outcome)>,
    writing: bool,
}

impl Store {
    /// The store that `backend` holds. Reads one record per queue, however long the backlog.
    pub fn new(backend: Box<dyn Backend>) -> Result<Self> {
        let writer = Mutex::new(Writer::load(&*backend)?);
        let (lobby, group_written, failure, reserve) = Default::default();
        Ok(Self { backend, writer, lobby, group_written, failure, reserve })
    }

    /// What its `file_bytes` hold beyond its blocks, an earlier run dropped and did not reclaim.
    pub(crate) fn on_disk(mut self, reserve: Reserve, file_bytes: u64) -> Self {
        let writer = self.writer.get_mut();
        writer.dropped_bytes = file_bytes.saturating_sub(writer.queues.values().map(|queue| queue.kept_bytes).sum());
        reserve.restore_if_affordable();
        Self { reserve: Some(reserve), ..self }
    }

    /// Makes `commit` durable, sharing a sync with other threads' commits. Returns the first event number of each
    /// appended block.
    ///
    /// After one failure every later commit is refused, since what the disk holds is unknown.
    pub fn commit(&self, commit: Commit) -> Result<Vec<u64>> {
        if commit.is_empty() {
            return Ok(Vec::new());
        }
        let outcome = Outcome::default();
        let mut lobby = self.lobby.lock();
        lobby.waiting.push((commit, outcome.clone()));
        loop {
            if let Some(result) = outcome.get() {
                return result.clone();
            }
            if lobby.writing {
                self.group_written.wait(&mut lobby);
                continue;
            }
            lobby.writing = true;
            let group = std::mem::take(&mut lobby.waiting);
            MutexGuard::unlocked(&mut lobby, || self.write_group(group));
            lobby.writing = false;
            self.group_written.notify_all();
        }
    }

    fn write_group(&self, group: Vec<(Commit, Outcome)>) {
        let (commits, outcomes): (Vec<_>, Vec<_>) = group.into_iter().unzip();
        let written = self.ensure_sound().and_then(|()| self.writer.lock().write(&*self.backend, commits));
        match written {
            Ok(starts) => outcomes.iter().zip(starts).for_each(|(outcome, starts)| _ = outcome.set(Ok(starts))),
            Err(error) => {
                _ = self.failure.set(error.clone());
                outcomes.iter().for_each(|outcome| _ = outcome.set(Err(error.clone())));
            }
        }
    }

    fn ensure_sound(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |cause| Err(Error::Poisoned(cause.to_string())))
    }

    /// The failed write, if any, because of which this store must be reopened.
    pub fn failure(&self) -> Option<&Error> {
        self.failure.get()
    }

    /// Every queue that was ever written, with the numbers of its undelivered events.
    pub fn queues(&self) -> Vec<(Arc<str>, Ranges)> {
        let writer = self.writer.lock();
        writer.queues.iter().map(|(name, progress)| (name.clone(), progress.undelivered.clone())).collect()
    }

    /// The size of the blocks that `queue` keeps, delivered or not.
    pub fn kept_bytes(&self, queue: &str) -> u64 {
        self.writer.lock().queues.get(queue).map_or(0, |progress| progress.kept_bytes)
    }

    /// The first block of `queue` that holds event `number` or a later one.
    pub fn block_from(&self, queue: &str, number: u64) -> Result<Option<BlockInfo>> {
        let mut found = None;
        visit_blocks(&*self.backend, queue, number, u64::MAX, |info| {
            found = Some(info);
            ControlFlow::Break(())
        })?;
        Ok(found)
    }

    /// The bytes of a block that [`Store::block_from`] found.
    pub fn read_block(&self, queue: &str, block: &BlockInfo) -> Result<Vec<u8>> {
        let missing = || Error::Damaged(format!("channel {queue} lacks the block of events {:?}", block.events));
        self.backend.get(&layout::block_key(BLOCK, queue, block.events.end))?.ok_or_else(missing)
    }

    /// The value of one mark.
    ///
    /// After a failed write no mark can be read. The next opening may find that write, so a recovery by the marks
    /// before it could undo what it has committed.
    pub fn mark(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.ensure_sound()?;
        self.backend.get(&layout::named_key(MARK, key))
    }

    /// The marks whose keys start with `prefix`, each as the rest of its key and its value.
    pub fn marks(&self, prefix: &[u8]) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
        self.ensure_sound()?;
        let from = layout::named_key(MARK, prefix);
        let mut marks = Vec::new();
        self.backend.scan(&from, &[MARK + 1], &mut |key, value| {
            let Some(rest) = key.strip_prefix(from.as_slice()) else { return ControlFlow::Break(()) };
            marks.push((rest.to_vec(), value.to_vec()));
            ControlFlow::Continue(())
        })?;
        Ok(marks)
    }

    /// Bytes free on the store's disk.
    pub fn free_bytes(&self) -> Result<u64> {
        self.backend.free_bytes()
    }

    /// Whether its disk has less free than `floor`, or than the store needs to deliver what it holds.
    pub fn is_short_of_space(&self, floor: u64) -> Result<bool> {
        Ok(self.free_bytes()? < floor.max(if self.reserve.is_some() { RESERVE_BYTES } else { 0 }))
    }

    /// Gives back the space of dropped blocks, if there is much of it. Commits go on meanwhile.
    pub fn reclaim(&self) {
        let enough = RECLAIM_AFTER_BYTES.min(self.free_bytes().unwrap_or(u64::MAX) / RECLAIM_AFTER_SHARE);
        let mut writer = self.writer.lock();
        let is_due = writer.dropped_bytes > enough;
        if is_due {
            writer.dropped_bytes = 0;
        }
        drop(writer);
        if is_due {
            self.backend.reclaim();
        }
        self.reserve.iter().for_each(Reserve::restore_if_affordable);
    }
}

#[cfg(test)]
mod tests;
