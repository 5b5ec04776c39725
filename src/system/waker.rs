use std::sync::{Arc, Weak};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, bounded};

use super::Clock;

/// Ends one thread's sleep. A wake that comes before the sleep is not lost.
#[derive(Clone)]
pub struct Waker(Arc<(Sender<()>, Receiver<()>)>);

/// Several wakers. Those that nobody else holds any more drop out.
#[derive(Default)]
pub struct Wakers(Vec<Weak<(Sender<()>, Receiver<()>)>>);

impl Default for Waker {
    fn default() -> Self {
        Self(Arc::new(bounded(1)))
    }
}

impl Waker {
    pub fn wake(&self) {
        _ = self.0.0.try_send(());
    }

    /// Sleeps until woken, for at most `limit`. `Duration::MAX` is no limit. Returns whether it was woken.
    pub fn sleep(&self, clock: &dyn Clock, limit: Duration) -> bool {
        clock.wait(&self.0.1, limit).is_ok()
    }
}

impl Wakers {
    pub fn add(&mut self, waker: &Waker) {
        self.0.retain(|other| other.strong_count() > 0);
        self.0.push(Arc::downgrade(&waker.0));
    }

    pub fn wake(&self) {
        self.0.iter().filter_map(Weak::upgrade).for_each(|waker| Waker(waker).wake());
    }
}
