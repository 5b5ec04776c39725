//! What a sink that takes straight from a topic needs of its consumer group.

use anyhow::Result;

use super::{Member, Owned, Record, Subscription, Turn};
use crate::monitor::Reporter;
use crate::system::Waker;

/// [`join`], or what stands in for it in a simulation.
pub type Join = fn(&Subscription, &Reporter, Waker) -> Result<Box<dyn Membership>>;

/// Is given a record with the index of its partition, and says whether it wants more.
pub type Taker<'a> = dyn FnMut(usize, &Owned, &dyn Record) -> bool + 'a;

/// Each method is that of [`Member`].
pub trait Membership: Send {
    fn owned(&self) -> &[Owned];
    fn partition_count(&self, topic: &str) -> Result<i32>;
    fn poll(&mut self, take: &mut Taker) -> Result<Turn>;
    fn start(&mut self) -> Result<()>;
    fn commit(&mut self, offsets: &[(usize, i64)], note: &str) -> Result<()>;
    fn ensure_not_expelled(&self) -> Result<()>;
    fn release(&mut self) -> Result<()>;
    fn drain(&mut self) -> Result<()>;
    fn is_drained(&self) -> bool;
}

pub fn join(subscription: &Subscription, reporter: &Reporter, waker: Waker) -> Result<Box<dyn Membership>> {
    Ok(Box::new(Member::join(subscription, reporter, waker)?))
}

impl Membership for Member {
    fn owned(&self) -> &[Owned] {
        &self.owned
    }

    fn partition_count(&self, topic: &str) -> Result<i32> {
        Member::partition_count(self, topic)
    }

    fn poll(&mut self, take: &mut Taker) -> Result<Turn> {
        Member::poll(self, |index, owned, record| take(index, owned, record))
    }

    fn start(&mut self) -> Result<()> {
        Member::start(self)
    }

    fn commit(&mut self, offsets: &[(usize, i64)], note: &str) -> Result<()> {
        Member::commit(self, offsets, note)
    }

    fn ensure_not_expelled(&self) -> Result<()> {
        Member::ensure_not_expelled(self)
    }

    fn release(&mut self) -> Result<()> {
        Member::release(self)
    }

    fn drain(&mut self) -> Result<()> {
        Member::drain(self)
    }

    fn is_drained(&self) -> bool {
        Member::is_drained(self)
    }
}
