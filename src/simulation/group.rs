//! A consumer group of one topic, with generations, eager rebalances and sessions that expire.

use std::time::Duration;

use anyhow::{Result, ensure};
use rdkafka::Timestamp;
use rdkafka::message::OwnedMessage;

use super::network::{is_in_outage, request, time_out};
use super::scheduler::pause;
use super::tally::{Fault, Path};
use super::world::{self, World};
use crate::kafka::{Deposed, Membership, Owned, Subscription, Taker, Turn};
use crate::monitor::Reporter;
use crate::system::Waker;

pub const TOPIC: &str = "shared";
const SESSION_TIMEOUT: Duration = Duration::from_millis(900);

#[derive(Default)]
pub struct Group {
    pub partitions: Vec<Partition>,
    /// Whether a member that it has expelled was alive.
    pub had_zombie: bool,
    members: Vec<Member>,
    generation: u32,
    is_rebalancing: bool,
    /// Commits that their clients have given up on, each with when it reaches the broker.
    late: Vec<(Duration, Commit)>,
}

#[derive(Default)]
pub struct Partition {
    /// The id and the body of each event.
    pub records: Vec<(usize, Vec<u8>)>,
    offset: usize,
    note: String,
}

struct Member {
    /// `None` once its client is gone.
    host: Option<usize>,
    waker: Waker,
    heard_at: Duration,
    is_in_group: bool,
    /// It has given up its partitions, and waits for the next generation.
    has_joined: bool,
    /// A generation and its partitions, until the client polls them.
    assignment: Option<(u32, Vec<usize>)>,
    /// The client has heard of a rebalance, or that it was expelled.
    knows_of_revocation: bool,
}

struct Commit {
    member: usize,
    generation: u32,
    partition: usize,
    offset: usize,
    note: String,
}

impl Group {
    pub fn wake_members(&self) {
        self.members.iter().for_each(|member| member.waker.wake());
    }
}

impl World {
    /// Exchanges heartbeats, expels silent members, and ends a rebalance once all have joined.
    pub fn tend_group(&mut self) {
        let now = self.now;
        for (_, commit) in Vec::from_iter(self.group.late.extract_if(.., |(at, _)| *at <= now)) {
            self.commit_offset(commit).then(|| self.reach(Path::LateCommit));
        }
        for number in 0..self.group.members.len() {
            let Group { members, is_rebalancing, had_zombie, .. } = &mut self.group;
            let member = &mut members[number];
            let host = member.host.map(|host| &self.hosts[host]);
            if host.is_some_and(|host| now >= host.frozen_until.max(host.outage_until)) {
                member.heard_at = now;
                if member.has_joined {
                    (member.is_in_group, *is_rebalancing) = (true, true);
                } else if (*is_rebalancing || !member.is_in_group) && !member.knows_of_revocation {
                    member.knows_of_revocation = true;
                    member.waker.wake();
                }
            } else if member.is_in_group && now - member.heard_at > SESSION_TIMEOUT {
                (member.is_in_group, *is_rebalancing) = (false, true);
                *had_zombie |= host.is_some();
                host.is_some().then(|| self.reach(Path::Expelled));
            }
        }
        let (group, shift) = (&mut self.group, self.random.usize(..3));
        let mut members = Vec::from_iter(group.members.iter_mut().filter(|member| member.is_in_group));
        if group.is_rebalancing && !members.is_empty() && members.iter().all(|member| member.has_joined) {
            (group.generation, group.is_rebalancing) = (group.generation + 1, false);
            let count = members.len();
            for (place, member) in members.iter_mut().enumerate() {
                let partitions = (0..group.partitions.len()).filter(|number| (number + shift) % count == place);
                (member.has_joined, member.assignment) = (false, Some((group.generation, partitions.collect())));
                member.waker.wake();
            }
            self.reach(Path::Rebalanced);
        }
    }

    /// Returns whether the broker accepts it.
    fn commit_offset(&mut self, Commit { member, generation, partition, offset, note }: Commit) -> bool {
        if !self.group.members[member].is_in_group || generation != self.group.generation {
            self.reach(Path::StaleCommit);
            return false;
        }
        self.note(format_args!("partition {partition} is at offset {offset}, with a note of {} bytes", note.len()));
        let partition = &mut self.group.partitions[partition];
        let passed = Vec::from_iter(partition.records[partition.offset.min(offset)..offset].iter().map(|(id, _)| *id));
        (partition.offset, partition.note) = (offset, note);
        self.check(|audit, place| audit.offset_passed(place, &passed));
        true
    }
}

struct Client {
    number: usize,
    generation: u32,
    owned: Vec<Owned>,
    is_started: bool,
    /// It has polled a revocation, and not yet answered.
    is_revoked: bool,
}

pub fn join(_: &Subscription, _: &Reporter, waker: Waker) -> Result<Box<dyn Membership>> {
    world::with(|world| {
        world.step()?;
        let (host, heard_at, number) = (Some(world.here), world.now, world.group.members.len());
        let (is_in_group, assignment, knows_of_revocation) = Default::default();
        let member = Member { host, waker, heard_at, is_in_group, has_joined: true, assignment, knows_of_revocation };
        world.group.members.push(member);
        Ok(Box::new(Client { number, generation: 0, owned: Vec::new(), is_started: false, is_revoked: false }) as _)
    })
}

impl Client {
    fn member<T>(&self, action: impl FnOnce(&mut Member) -> T) -> T {
        world::with(|world| action(&mut world.group.members[self.number]))
    }

    /// The broker gives offsets to anyone, whatever its generation.
    fn load(&mut self, generation: u32, partitions: &[usize]) -> Result<()> {
        self.generation = generation;
        // Of all moments, this is the worst for a freeze, and too short to be hit by chance.
        if world::with(|world| world.strikes(Fault::Freeze)) {
            world::with(|world| world.host().frozen_until = world.now + world.millis(1000..4000));
            pause(Duration::ZERO);
        }
        self.owned = request("group: read offsets", is_in_outage, |world| {
            world.audit.generations.insert(world.here, generation);
            let owned = |&number: &usize| {
                let Partition { offset, note, .. } = &world.group.partitions[number];
                let (next, note) = (*offset as i64, note.clone());
                Owned { topic: TOPIC.into(), number: number as i32, committed: Some(next), note, next, end: 0 }
            };
            Ok(partitions.iter().map(owned).collect())
        })?;
        Ok(())
    }
}

impl Membership for Client {
    fn owned(&self) -> &[Owned] {
        &self.owned
    }

    fn partition_count(&self, _: &str) -> Result<i32> {
        request("group: describe", is_in_outage, |world| Ok(world.group.partitions.len() as i32))
    }

    fn poll(&mut self, take: &mut Taker) -> Result<Turn> {
        world::with(World::step)?;
        if let Some((generation, partitions)) = self.member(|member| member.assignment.take()) {
            return self.load(generation, &partitions).map(|()| Turn::Assigned);
        } else if self.member(|member| member.knows_of_revocation) {
            self.is_revoked = true;
            return Ok(Turn::Revoked);
        }
        for (index, owned) in self.owned.iter_mut().enumerate().filter(|_| self.is_started) {
            let (number, offset) = (owned.number, owned.next as usize);
            let records = world::with(|world| world.group.partitions[number as usize].records[offset..].to_vec());
            for (_, body) in records {
                let time = Timestamp::NotAvailable;
                let record = OwnedMessage::new(Some(body), None, TOPIC.into(), time, number, owned.next, None);
                owned.next += 1;
                if !take(index, owned, &record) {
                    return Ok(Turn::Full);
                }
            }
        }
        Ok(Turn::Empty)
    }

    fn start(&mut self) -> Result<()> {
        if self.owned.iter().any(|owned| !owned.note.is_empty()) {
            world::with(|world| world.reach(Path::TakenOver));
        }
        self.is_started = true;
        Ok(())
    }

    fn commit(&mut self, offsets: &[(usize, i64)], note: &str) -> Result<()> {
        self.ensure_not_expelled()?;
        for &(index, offset) in offsets {
            let (member, generation, partition) = (self.number, self.generation, self.owned[index].number as usize);
            let commit = Commit { member, generation, partition, offset: offset as usize, note: note.into() };
            if world::with(|world| world.step().map(|()| world.strikes(Fault::LateRequest)))? {
                let arrives_at = world::with(|world| world.now + world.millis(..3000));
                world::with(|world| world.group.late.push((arrives_at, commit)));
                return Err(time_out());
            }
            ensure!(request("group: commit", is_in_outage, |world| Ok(world.commit_offset(commit)))?, Deposed);
            (self.owned[index].committed, self.owned[index].note) = (Some(offset), note.to_owned());
        }
        Ok(())
    }

    fn ensure_not_expelled(&self) -> Result<()> {
        ensure!(self.member(|member| member.is_in_group || !member.knows_of_revocation), Deposed);
        Ok(())
    }

    fn release(&mut self) -> Result<()> {
        (self.owned, self.is_started) = Default::default();
        if std::mem::take(&mut self.is_revoked) {
            self.member(|member| (member.has_joined, member.knows_of_revocation) = (true, false));
        }
        Ok(())
    }

    fn drain(&mut self) -> Result<()> {
        unreachable!("no member runs with `--drain`")
    }

    fn is_drained(&self) -> bool {
        false
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        world::with(|world| {
            let says_goodbye = world.host().process.is_alive && !is_in_outage(world);
            let member = &mut world.group.members[self.number];
            member.host = None;
            world.group.is_rebalancing |= says_goodbye && std::mem::take(&mut member.is_in_group);
        });
    }
}
