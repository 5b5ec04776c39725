//! The machine, as commit logic sees it. Everything here is behind a trait, so that faults can be simulated.

mod clock;
mod failpoint;
mod files;
pub mod hdfs;
pub mod host;
mod local;
mod threads;
#[cfg(debug_assertions)]
mod unsyncable;
mod waker;
pub mod workers;

use std::sync::Arc;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub use clock::{Clock, now_ms};
pub use failpoint::{failpoint, is_armed};
pub use files::{
    FileStamp, FileSystem, FolderIdentity, InputFile, InputFiles, OutputFile, create_folders, create_folders_durably,
    is_absent, safe_file_name, sync_folders_above,
};
pub use local::LocalDisk;
pub use threads::Threads;
#[cfg(debug_assertions)]
pub use unsyncable::Unsyncable;
pub use waker::{Waker, Wakers};

/// The clock, the disk and the threads of one agent.
#[derive(Clone)]
pub struct System {
    pub clock: Arc<dyn Clock>,
    pub disk: Arc<dyn InputFiles>,
    pub threads: Arc<dyn Threads>,
    /// Whether work may be spread over further threads. Without them, a run depends on nothing but its inputs.
    pub has_threads: bool,
    /// How many files one sink may hold open.
    pub max_open_files: usize,
}

impl System {
    pub fn real() -> Self {
        let (clock, disk) = (Arc::new(clock::SystemClock::new()), Arc::new(LocalDisk));
        let threads = Arc::new(threads::SystemThreads);
        // Half, so that the store and the sources always have some.
        Self { clock, disk, threads, has_threads: true, max_open_files: raise_open_file_limit() / 2 }
    }
}

/// Raises the limit on open files as far as it goes, and returns it.
fn raise_open_file_limit() -> usize {
    let limit = getrlimit(Resource::Nofile);
    _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    getrlimit(Resource::Nofile).current.map_or(usize::MAX, |files| files as usize)
}
