//! Encodes, writes and syncs the files of one take.
//!
//! The workers encode, since that takes CPU and never waits. Threads that last for one take write and sync.

use std::io::{self, BufWriter, ErrorKind, Write};
use std::ops::Range;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::Mutex;

use super::record::FileRecord;
use crate::event::Slice;
use crate::sink::serializer::Encoder;
use crate::system::workers::{Outcome, Workers};
use crate::system::{FileSystem, OutputFile, create_folders, failpoint, is_absent};

const BUFFER_BYTES: usize = 64 << 10;
/// Of one file's events, what one worker encodes. Smaller parts would compress worse.
const PART_BYTES: usize = 400 << 10;

/// The index of a slice, and events of that slice's batch.
type Run = (u32, Range<u32>);
/// What a worker gives back.
type Encoded = (Box<dyn Encoder>, Vec<u8>);

/// A file that this run has begun and not yet published.
pub struct OpenFile {
    pub record: FileRecord,
    pub events: u64,
    pub body_bytes: u64,
    pub opened_at: Duration,
    pub written_at: Duration,
    /// The staged events that it is to get.
    pub runs: Vec<Run>,
    /// Whether it holds events that only closing it makes durable.
    pub is_unsynced: bool,
    /// Its encoder is here, unless a worker has it.
    encoder: Option<Box<dyn Encoder>>,
    /// The parts that workers have, in order. The first has its encoder, and the others have forks.
    encoding: Vec<Outcome<io::Result<Encoded>>>,
    output: Option<Box<dyn OutputFile>>,
}

struct Appender<'a> {
    output: &'a mut dyn OutputFile,
    length: &'a mut u64,
}

impl Write for Appender<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.output.append(bytes)?;
        *self.length += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn encode(encoder: &mut dyn Encoder, runs: &[Run], events: &[Slice], out: &mut dyn Write) -> io::Result<()> {
    for (slice, run) in runs {
        encoder.encode(&events[*slice as usize].batch, run.start as usize..run.end as usize, out)?;
    }
    encoder.checkpoint(out)
}

fn parts_of<'a>(runs: &'a [Run], events: &[Slice]) -> Vec<&'a [Run]> {
    let (mut parts, mut start, mut bytes) = (Vec::new(), 0, 0);
    for (index, (slice, run)) in runs.iter().enumerate() {
        bytes += events[*slice as usize].batch.lines(run.start as usize..run.end as usize).len();
        if bytes >= PART_BYTES || index + 1 == runs.len() {
            parts.push(&runs[start..=index]);
            (start, bytes) = (index + 1, 0);
        }
    }
    parts
}

impl OpenFile {
    pub fn new(record: FileRecord, encoder: Box<dyn Encoder>, now: Duration) -> Self {
        Self {
            record,
            events: 0,
            body_bytes: 0,
            opened_at: now,
            written_at: now,
            runs: Vec::new(),
            is_unsynced: false,
            encoder: Some(encoder),
            encoding: Vec::new(),
            output: None,
        }
    }

    pub fn is_created(&self) -> bool {
        self.output.is_some() || self.record.length > 0
    }

    /// Has the workers encode its runs of `events`, for the next [`OpenFile::write`].
    pub fn encode_on(&mut self, workers: &Workers, events: &Arc<[Slice]>) {
        let Some(own) = self.encoder.take_if(|_| !self.runs.is_empty()) else { return };
        let runs = std::mem::take(&mut self.runs);
        let parts = parts_of(&runs, events);
        let forks: Option<Vec<_>> = parts[1..].iter().map(|_| own.fork()).collect();
        let (parts, forks) = forks.map_or((vec![&runs[..]], Vec::new()), |forks| (parts, forks));
        for (part, mut encoder) in parts.into_iter().zip(std::iter::once(own).chain(forks)) {
            let (runs, events, mut bytes) = (part.to_vec(), events.clone(), Vec::new());
            let job = move || encode(&mut *encoder, &runs, &events, &mut bytes).map(|()| (encoder, bytes));
            self.encoding.push(workers.run(job));
        }
    }

    /// Appends its runs of `events` and syncs. A file that is due is closed.
    pub fn write(&mut self, files: &dyn FileSystem, events: &[Slice]) -> Result<()> {
        self.try_write(files, events).with_context(|| format!("cannot write {}", self.record.in_use_url()))
    }

    fn try_write(&mut self, files: &dyn FileSystem, events: &[Slice]) -> Result<()> {
        let mut output = match self.output.take() {
            Some(output) => output,
            None => self.create(files)?,
        };
        let appender = Appender { output: &mut *output, length: &mut self.record.length };
        let mut out = BufWriter::with_capacity(BUFFER_BYTES, appender);
        for outcome in self.encoding.drain(..) {
            let (encoder, bytes) = outcome.wait()??;
            self.encoder.get_or_insert(encoder);
            out.write_all(&bytes)?;
        }
        let encoder = self.encoder.as_mut().context("an earlier write to it failed")?;
        if !self.runs.is_empty() {
            encode(&mut **encoder, &std::mem::take(&mut self.runs), events, &mut out)?;
        }
        self.record.ending = encoder.ending();
        if self.record.is_due {
            out.write_all(&std::mem::take(&mut self.record.ending))?;
        }
        out.into_inner().map_err(io::IntoInnerError::into_error)?;
        failpoint("files.before_sync");
        if self.record.is_due {
            return Ok(output.close()?);
        }
        match output.sync() {
            Err(error) if error.kind() == ErrorKind::Unsupported => self.is_unsynced = true,
            synced => synced?,
        }
        self.output = Some(output);
        Ok(())
    }

    fn create(&self, files: &dyn FileSystem) -> io::Result<Box<dyn OutputFile>> {
        let path = self.record.in_use_path();
        let created = match files.create(&path) {
            Err(error) if is_absent(&error) => {
                create_folders(files, self.record.folder()).and_then(|()| files.create(&path))
            }
            created => created,
        };
        failpoint("files.after_create");
        created
    }
}

/// Does `work` on every item, on up to `threads` threads. Returns an error if there was any.
pub fn for_each<T: Send>(items: Vec<T>, threads: usize, work: impl Fn(T) -> Result<()> + Sync) -> Result<()> {
    let helpers = items.len().min(threads).saturating_sub(1);
    let queue = Mutex::new(items.into_iter());
    let drain = || {
        let outcome = std::iter::from_fn(|| queue.lock().next()).try_for_each(&work);
        // After a failure the rest is wasted, and each item might wait out a deadline.
        queue.lock().by_ref().for_each(drop);
        outcome
    };
    thread::scope(|scope| {
        // A thread that cannot be had only leaves more for the others.
        let threads: Vec<_> =
            (0..helpers).filter_map(|_| thread::Builder::new().spawn_scoped(scope, drain).ok()).collect();
        let own = drain();
        let outcomes =
            threads.into_iter().map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        outcomes.fold(own, Result::and)
    })
}
