//! Runs a file sink of a Kafka channel as a member of its consumer group. The protocol is [`PartitionFiles`]'s.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};

use super::plan::PlannedSink;
use super::rejects::RejectLog;
use super::task::{Next, Order, Site};
use crate::channel::Channel;
use crate::event::{Reject, Slice};
use crate::kafka::{ChannelTopic, Deposed, Gathered, IDLE_POLL, Membership, Owned, Reading, Turn};
use crate::monitor::Count;
use crate::sink::{Parcel, PartitionFiles, Recovery, Sink, SinkContext};
use crate::system::{Waker, failpoint};

const TAKE_BYTES: usize = 8 << 20;
/// A rebalance and a stop wait for a step, so takes shrink until a step is about this short.
const STEP_TIME: Duration = Duration::from_secs(1);
const FIRST_TAKE_RECORDS: usize = 1024;

pub struct SharedFiles {
    planned: Arc<PlannedSink>,
    /// What this agent has yet to send to the topic.
    unsent: Arc<Channel>,
    topic: Arc<ChannelTopic>,
    site: Site,
    context: SinkContext,
    waker: Waker,
    open: Option<Open>,
}

struct Open {
    sink: Box<dyn Sink>,
    rejects: RejectLog,
    /// One for each of the member's partitions.
    shares: Vec<Share>,
    member: Box<dyn Membership>,
    take_records: usize,
}

struct Share {
    files: PartitionFiles,
    /// In its files.
    events: u64,
}

/// Events of one partition, with the offset of each.
#[derive(Default)]
struct Polled {
    gathered: Gathered,
    offsets: Vec<i64>,
}

impl SharedFiles {
    /// `None` unless `planned` writes files and `channel` is a Kafka channel.
    pub fn new(
        planned: &Arc<PlannedSink>,
        channel: &Arc<Channel>,
        site: &Site,
        context: &SinkContext,
        waker: &Waker,
    ) -> Option<Self> {
        let topic = channel.plan().topic.clone().filter(|_| planned.plan.recovery == Recovery::Cut)?;
        let (planned, unsent, site) = (planned.clone(), channel.clone(), site.clone());
        Some(Self { planned, unsent, topic, site, context: context.clone(), waker: waker.clone(), open: None })
    }

    /// A failure leaves the group, so that the next owner, if only this sink again, starts from what is committed.
    pub fn step(&mut self, order: Order) -> Result<Next> {
        let mut open = match self.open.take() {
            Some(open) => open,
            None if order >= Order::Stop => return Ok(Next::End),
            None => self.join()?,
        };
        let mut next = self.advance(&mut open, order);
        if let Err(error) = &next {
            // The next owner does this too, but cannot remove a file that is created after it has looked.
            open.shares.iter_mut().for_each(|share| _ = share.files.abandon());
            if error.is::<Deposed>() {
                self.context.reporter.info(format_args!("{error}. Their next owners write the open files again"));
                open.shares.clear();
                next = open.member.release().map(|()| Next::Step);
            }
        }
        self.open = Some(open).filter(|_| matches!(next, Ok(Next::Step | Next::Sleep(_))));
        next
    }

    fn join(&self) -> Result<Open> {
        let (ledger, reporter) = (&self.site.ledger, &self.context.reporter);
        let (rejects, mut sink) = (self.site.reject_log(reporter)?, (self.planned.plan.open)(&self.context)?);
        // Files from when the sink had a local channel.
        ledger.record(sink.persist(&Parcel { events: &[], claim: None })?)?;
        ledger.record(sink.publish()?)?;
        let member = (self.topic.join)(&self.topic.subscription, reporter, self.waker.clone())?;
        Ok(Open { sink, rejects, shares: Vec::new(), member, take_records: FIRST_TAKE_RECORDS })
    }

    fn advance(&self, open: &mut Open, order: Order) -> Result<Next> {
        if order >= Order::Stop {
            return self.tend(open, true).map(|_| Next::End);
        } else if order == Order::Drain && self.unsent.size() == 0 {
            open.member.drain()?;
        }
        let (began, (turn, polled)) = (self.site.system.clock.uptime(), self.poll(open)?);
        for (index, polled) in polled.into_iter().enumerate() {
            self.write(open, index, polled)?;
        }
        let is_last = turn == Turn::Empty && open.member.is_drained();
        let pause = self.tend(open, is_last || turn == Turn::Revoked)?;
        match turn {
            Turn::Empty => return Ok(if is_last { Next::End } else { Next::Sleep(pause) }),
            Turn::Full if self.site.system.clock.since(began) > STEP_TIME => {
                open.take_records = open.take_records.div_ceil(2)
            }
            Turn::Full => open.take_records = TAKE_BYTES.min(2 * open.take_records),
            Turn::Assigned => self.take_over(open)?,
            Turn::Revoked => {
                open.shares.clear();
                open.member.release()?;
            }
        }
        Ok(Next::Step)
    }

    fn take_over(&self, open: &mut Open) -> Result<()> {
        let count = open.member.partition_count(&self.topic.topic)?;
        for index in 0..open.member.owned().len() {
            // A member that froze before it read the note may have read that of its successor, whose files it must
            // leave alone. The broker accepts this commit only if no other member has had the partition since.
            let Owned { committed, note, .. } = &open.member.owned()[index];
            if let Some((offset, note)) = committed.filter(|_| !note.is_empty()).map(|offset| (offset, note.clone())) {
                open.member.commit(&[(index, offset)], &note)?;
            }
            let owned = &open.member.owned()[index];
            let files = open.sink.for_partition(owned.number as u64, count as u64);
            let mut files = files.context("this sink cannot share a folder; this is a bug in millrace")?;
            files
                .take_over(&owned.note)
                .with_context(|| format!("cannot take over partition {} of {}", owned.number, owned.topic))?;
            open.shares.push(Share { files, events: 0 });
        }
        failpoint("shared.after_take_over");
        open.member.start()
    }

    fn poll(&self, open: &mut Open) -> Result<(Turn, Vec<Polled>)> {
        let reading = Reading { is_avro: self.topic.is_avro, ..Reading::default() };
        let mut polled = Vec::from_iter(open.shares.iter().map(|_| Polled::default()));
        let (mut bytes, mut records) = (0, 0);
        let turn = open.member.poll(&mut |index, owned, record| {
            let Polled { gathered, offsets } = &mut polled[index];
            let before = gathered.bytes;
            if record.add_to(gathered, &owned.topic, &reading) {
                offsets.push(owned.next - 1);
            }
            (bytes, records) = (bytes + gathered.bytes - before, records + 1);
            bytes < TAKE_BYTES && records < open.take_records && !gathered.is_full()
        })?;
        Ok((turn, polled))
    }

    fn write(&self, open: &mut Open, index: usize, Polled { gathered, offsets }: Polled) -> Result<()> {
        let draft = gathered.finish()?;
        self.set_aside(open, &draft.rejects)?;
        let mut rest = [Slice { events: 0..offsets.len(), batch: Arc::new(draft.batch) }];
        while !rest[0].events.is_empty() {
            let (mut staged, note) = open.shares[index].files.stage(&rest)?;
            let has_room = staged.events > 0;
            if !has_room && !open.shares[index].files.has_files() {
                let reason = "its path is too long for the list of files that commits with a Kafka offset".into();
                (staged.events, staged.rejects) = (1, vec![Reject::new(&rest[0].batch, rest[0].events.start, reason)]);
            } else if !has_room {
                self.context.reporter.count(Count::EarlyRolls, 1);
                let message = "rolls early, since a partition has more open files than its offset can list";
                self.context.reporter.warn("early roll", message);
            }
            if let Some(note) = note {
                let committed = open.member.owned()[index].committed.context("the partition has no offset")?;
                open.member.commit(&[(index, committed)], &note)?;
                failpoint("shared.after_intent");
            }
            let share = &mut open.shares[index];
            share.files.write(&rest)?;
            share.events += (staged.events - staged.rejects.len()) as u64;
            rest[0].events.start += staged.events;
            self.set_aside(open, &staged.rejects)?;
            if !has_room || open.shares[index].files.time_left()?.is_zero() {
                let next = offsets.get(rest[0].events.start).copied().unwrap_or(open.member.owned()[index].next);
                self.roll(open, index, next)?;
            }
        }
        Ok(())
    }

    /// Before the offset passes them. A crash in between repeats them in the reject file.
    fn set_aside(&self, open: &Open, rejects: &[Reject]) -> Result<()> {
        if let Some(mark) = open.rejects.append(rejects)? {
            self.site.ledger.record([mark])?;
            open.rejects.report(rejects);
        }
        Ok(())
    }

    /// Publishes a partition's files, which hold all its events before the offset `next`.
    fn roll(&self, open: &mut Open, index: usize, next: i64) -> Result<()> {
        let Share { files, events } = &mut open.shares[index];
        if files.has_files() {
            files.close()?;
            failpoint("shared.before_commit");
            open.member.ensure_not_expelled()?;
            open.member.commit(&[(index, next)], &files.due_note()?)?;
            failpoint("shared.after_commit");
            self.context.reporter.count(Count::Delivered, std::mem::take(events));
            files.publish()?;
        }
        Ok(())
    }

    /// Rolls the partitions whose time has come, or `everything`. Returns how soon to call again.
    fn tend(&self, open: &mut Open, everything: bool) -> Result<Duration> {
        let mut pause = IDLE_POLL;
        for index in 0..open.shares.len() {
            let (next, left) = (open.member.owned()[index].next, open.shares[index].files.time_left()?);
            if everything || left.is_zero() {
                self.roll(open, index, next)?;
            } else {
                pause = pause.min(left);
            }
            let owned = &open.member.owned()[index];
            if !open.shares[index].files.has_files() && (owned.committed != Some(next) || !owned.note.is_empty()) {
                open.member.commit(&[(index, next)], "")?;
            }
        }
        Ok(pause)
    }
}
