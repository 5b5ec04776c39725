//! Follows files as they grow.
//!
//! A file is known by its inode and time of birth, never by its name, and is checked against what was read from it
//! at each read. The source works in rounds: it lists the folders, and then reads each file that has grown, oldest
//! first, up to the size that the listing showed.

mod copies;
mod cursor;
mod cut;
mod first_start;
mod listing;
mod settings;
mod tailed;
mod tracker;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::{PIECE_BYTES, Piece, Reading, Source, SourceContext};
use crate::event::{Draft, Mark};
use cut::{Cut, Flush, cut};
use listing::Listing;
pub use settings::KIND;
use settings::Tail;
use tracker::Tracker;

/// The pause between rounds starts here, and doubles while nothing is read.
const BUSY_PAUSE: Duration = Duration::from_millis(25);
const IDLE_PAUSE: Duration = Duration::from_millis(250);
/// So that listing a large folder never takes much of the time.
const PAUSE_PER_NAME: Duration = Duration::from_micros(100);
/// A round that lasts longer lists the folders again, so that files which come and go meanwhile are opened.
const LONGEST_ROUND: Duration = Duration::from_secs(1);

struct TailSource {
    tracker: Tracker,
    /// The files that this round has yet to read, each with the size at which its turn ends.
    round: VecDeque<(u64, u64)>,
    round_bytes: usize,
    /// A file changed under a read of this round.
    is_stale: bool,
    started_at: Duration,
    scanned_at: Duration,
    back_off: Duration,
    least_pause: Duration,
}

impl TailSource {
    fn open(tail: &Arc<Tail>, context: &SourceContext) -> Result<Box<dyn Source>> {
        let (mut tracker, mut listing) = (Tracker::load(tail, context)?, Listing::of(tail, &*context.system.disk));
        if let Some(failure) = listing.failures.pop() {
            return Err(failure);
        }
        tracker.start_once(&listing)?;
        let now = tracker.now();
        let mut source = Self {
            tracker,
            round: VecDeque::new(),
            round_bytes: 0,
            is_stale: false,
            started_at: now,
            scanned_at: now,
            back_off: BUSY_PAUSE,
            least_pause: Duration::ZERO,
        };
        source.begin_round(listing);
        Ok(Box::new(source))
    }

    fn begin_round(&mut self, listing: Listing) {
        let tracker = &mut self.tracker;
        listing.failures.iter().for_each(|error| tracker.context.reporter.error("listing", format_args!("{error:#}")));
        self.least_pause = PAUSE_PER_NAME * (listing.taken.len() + listing.others.len()) as u32;
        self.back_off = if self.round_bytes > 0 { BUSY_PAUSE } else { IDLE_PAUSE.min(2 * self.back_off) };
        self.scanned_at = tracker.now();
        tracker.scan(listing);
        let due = tracker.files.iter().filter(|(_, tailed)| {
            let is_reachable = tailed.missed.is_none() || tailed.open_file().is_some();
            is_reachable && tailed.has_unread() && tailed.stalled < Some(tailed.flush(&tracker.tail, &tracker.context))
        });
        let mut due: Vec<_> =
            due.map(|(number, tailed)| (tailed.stamp.map(|stamp| stamp.modified_ns), *number, tailed.size())).collect();
        due.sort_unstable();
        self.round = due.into_iter().map(|(_, number, size)| (number, size)).collect();
        (self.round_bytes, self.is_stale) = (0, false);
    }

    /// The next piece of file `number`, unless it has reached `goal`.
    fn piece_of(&mut self, number: u64, goal: u64) -> Option<Piece> {
        let Tracker { files, tail, context, open_files, .. } = &mut self.tracker;
        let tailed = files.get_mut(&number).filter(|tailed| tailed.has_unread() && tailed.cursor.offset < goal)?;
        let (size, flush) = (tailed.size(), tailed.flush(tail, context));
        if tailed.synced < size {
            // A cursor beyond what a power cut leaves of the file would pass for a truncation, and repeat all of it.
            tailed.synced = tailed.with_file(context, open_files, |file, _| file.sync_contents().map(|()| size))?;
        }
        let read = tailed.with_file(context, open_files, |file, cursor| {
            // A file that has grown since the listing has not come to rest.
            let flush = if flush == Flush::Nothing || file.stamp()?.size == size { flush } else { Flush::Nothing };
            cut(file, cursor, tail, size, flush, context.max_events)
        });
        let place = &tailed.place;
        let text = match read? {
            Cut::Text(text) => Some(text),
            Cut::Hole => {
                let remedy = "Have its writer open it to append, or rotate by renaming";
                context.reporter.warn("hole", format_args!("{place:?} starts with NULs, which are skipped. {remedy}"));
                None
            }
            Cut::Stalled => {
                tailed.stalled = Some(flush);
                return None;
            }
            Cut::Truncated => {
                (tailed.stamp, self.is_stale) = (None, true);
                return None;
            }
        };
        if text.as_ref().is_some_and(|text| text.is_split) {
            context.reporter.warn("split", format_args!("{place:?} has an event over 16 MiB, which is cut there"));
        }
        let (path, tail) = (tailed.cursor.path(), tail.clone());
        let mut headers = tail.group_of(path).map_or_else(Vec::new, |group| group.headers.clone());
        headers.extend(tail.file_header.clone().map(|name| (name, path.to_string_lossy().into_owned())));
        let bytes = text.as_ref().map_or(0, |text| text.bytes.len());
        self.round_bytes += bytes;
        self.tracker.save(number);
        let decode = move || Ok(text.map_or_else(Draft::default, |text| text.decode(&tail, &headers)));
        Some(Piece { decode: Box::new(decode), bytes, cursors: std::mem::take(&mut self.tracker.changes) })
    }

    /// Whether a drain needs another round.
    fn is_unfinished(&self) -> bool {
        let (files, tail) = (&self.tracker.files, &self.tracker.tail);
        let awaits_timeout = tail.multiline.is_some()
            && self.scanned_at <= self.started_at + tail.multiline_timeout + IDLE_PAUSE
            && files.values().any(|tailed| tailed.stalled == Some(Flush::Nothing));
        self.is_stale || awaits_timeout || self.tracker.is_undecided()
    }

    fn list(&self) -> Listing {
        Listing::of(&self.tracker.tail, &*self.tracker.context.system.disk)
    }
}

impl Source for TailSource {
    fn read(&mut self) -> Result<Reading> {
        let is_draining = self.tracker.context.is_draining;
        let since_scan = self.tracker.now() - self.scanned_at;
        if !self.round.is_empty() && !is_draining && since_scan > LONGEST_ROUND.max(self.least_pause) {
            self.tracker.scan(self.list());
            self.scanned_at = self.tracker.now();
        }
        while let Some(&(number, goal)) = self.round.front() {
            match self.piece_of(number, goal) {
                Some(piece) => return Ok(Reading::Piece(piece)),
                None => _ = self.round.pop_front(),
            }
        }
        if !self.tracker.changes.is_empty() {
            let cursors = std::mem::take(&mut self.tracker.changes);
            return Ok(Reading::Piece(Piece { decode: Box::new(|| Ok(Draft::default())), bytes: 0, cursors }));
        }
        if is_draining && !self.is_unfinished() {
            return Ok(Reading::CaughtUp(Duration::MAX));
        }
        let pause = if self.round_bytes >= PIECE_BYTES { Duration::ZERO } else { self.back_off.max(self.least_pause) };
        if since_scan < pause {
            let wait = if is_draining { Reading::Pending } else { Reading::CaughtUp };
            return Ok(wait(pause - since_scan));
        }
        self.begin_round(self.list());
        Ok(Reading::Pending(Duration::ZERO))
    }

    fn settle(&mut self, _: usize) -> Result<Vec<Mark>> {
        Ok(std::mem::take(&mut self.tracker.changes))
    }
}
