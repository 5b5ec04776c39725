use std::io;
use std::thread;

/// Starts the threads that take part in commits. They wait only through their [`Clock`](super::Clock).
pub trait Threads: Send + Sync {
    fn spawn(&self, name: &str, work: Box<dyn FnOnce() + Send>) -> io::Result<()>;
}

pub(super) struct SystemThreads;

impl Threads for SystemThreads {
    fn spawn(&self, name: &str, work: Box<dyn FnOnce() + Send>) -> io::Result<()> {
        thread::Builder::new().name(name.replace('\0', "")).spawn(work).map(drop)
    }
}
