//! The commit protocol of the Kafka sink.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::Destination;
use super::route::{Address, Topics};
use super::tokens::{Fate, Tokens, identity};
use crate::event::{Batch, Mark, NeedsOperator, Reject, Slice};
use crate::kafka::{Delivery, Producer, Refused};
use crate::sink::{Parcel, Sink, SinkContext, Staged};
use crate::system::failpoint;

/// Bounds what a take stores of its rejects.
const MAX_REJECTS: usize = 1000;
const MAX_KNOWN_TOPICS: usize = 10_000;
/// The shortest default of `offsets.retention.minutes`, that of Kafka before 2.0.
const TOKEN_RETENTION_MS: u64 = 24 * 3600 * 1000;
const IDLE_POLL: Duration = Duration::from_secs(60);

pub struct Writer {
    destination: Arc<Destination>,
    context: SinkContext,
    /// Taken only on the way to an error.
    producer: Option<Box<dyn Producer>>,
    tokens: Option<Tokens>,
    /// Of the attempt before this opening. It is there until the first `persist` or `resolve`, so a `stage` that
    /// finds it is that of a claim.
    fate: Option<Fate>,
    partition_counts: HashMap<String, i32>,
    topics: Topics,
    /// For each staged event; `None` if it is set aside.
    addresses: Vec<Option<Address>>,
}

fn each(events: &[Slice]) -> impl Iterator<Item = (&Batch, usize)> {
    events.iter().flat_map(|slice| slice.events.clone().map(|event| (&*slice.batch, event)))
}

fn rejects(events: &[Slice], rejected: &[(u32, String)]) -> Vec<Reject> {
    let (mut events, mut passed) = (each(events), 0);
    let reject = |(index, reason): &(u32, String)| {
        let (batch, event) = events.nth((index - std::mem::replace(&mut passed, index + 1)) as usize)?;
        Some(Reject::new(batch, event, reason.clone()))
    };
    rejected.iter().map_while(reject).collect()
}

fn connect(destination: &Destination, context: &SinkContext) -> Result<Box<dyn Producer>> {
    let client = destination.client.clone().with("batch.size", destination.limits.lock().batch_bytes);
    if !destination.is_transactional {
        return (destination.open_producer)(&client, Delivery::Idempotent, &context.reporter);
    }
    (destination.open_producer)(&client, Delivery::Transactional(&identity(context)), &context.reporter).map_err(
        |error| {
            let Some(refusal) = error.downcast_ref::<NeedsOperator>() else { return error };
            NeedsOperator(format!("{refusal}. With `transactions = false` it needs none, and sends at least once"))
                .into()
        },
    )
}

impl Writer {
    /// Fences the sink's earlier producers, and finds out what became of their last transaction.
    pub fn open(destination: Arc<Destination>, context: &SinkContext) -> Result<Self> {
        // Connecting again would fence the agent that runs on the other copy.
        if let Some(reason) = &*destination.disowned.lock() {
            bail!(NeedsOperator(reason.clone()));
        }
        let mut producer = connect(&destination, context)?;
        let tokens = destination.is_transactional.then(|| Tokens::load(context)).transpose()?;
        let disown =
            |tokens: &Tokens| NeedsOperator(destination.disowned.lock().insert(tokens.stranger_message()).clone());
        let fate = tokens
            .as_ref()
            .map(|tokens| anyhow::Ok(tokens.fate(&mut *producer)?.ok_or_else(|| disown(tokens))?))
            .transpose()?;
        let (producer, (partition_counts, topics, addresses)) = (Some(producer), Default::default());
        Ok(Self { destination, context: context.clone(), producer, tokens, fate, partition_counts, topics, addresses })
    }

    /// Fails if the topic does not exist. A count that `wanted` is beyond is looked up again.
    fn partition_count(&mut self, topic: u16, wanted: Option<i32>, looked_up: &mut Vec<u16>) -> Result<i32> {
        let name = &self.topics.0[usize::from(topic)];
        match self.partition_counts.get(name) {
            Some(&count) if wanted < Some(count) || looked_up.contains(&topic) => Ok(count),
            _ => {
                let count = self.producer.as_ref().context("the producer is closed")?.partition_count(name)?;
                looked_up.push(topic);
                self.partition_counts.insert(name.clone(), count);
                Ok(count)
            }
        }
    }

    /// Addresses the first of `events`. Returns those that can never be sent.
    fn address(&mut self, events: &[Slice]) -> Result<Vec<(u32, String)>> {
        let (destination, mut rejected, mut looked_up) = (self.destination.clone(), Vec::new(), Vec::new());
        // For each topic: its partitions, and its limit.
        let mut bounds = Vec::new();
        for slice in events {
            let mut route = destination.route.bind(&slice.batch);
            for event in slice.events.clone() {
                if self.topics.is_full() || rejected.len() == MAX_REJECTS {
                    return Ok(rejected);
                }
                let mut address = route.address(event, &mut self.topics);
                for topic in bounds.len()..self.topics.0.len() {
                    let count = self.partition_count(topic as u16, None, &mut looked_up)?;
                    bounds.push((count, destination.limits.lock().of(&self.topics.0[topic])));
                }
                if let Ok(Address { topic, partition, bytes }) = address {
                    let (count, (max_bytes, setting)) = bounds[usize::from(topic)];
                    if bytes > max_bytes {
                        address = Err(format!("its record of about {bytes} bytes is larger than {setting} allows"));
                    } else if let Some(wanted) = partition.filter(|&wanted| wanted >= count)
                        && wanted >= self.partition_count(topic, partition, &mut looked_up)?
                    {
                        let lack = format!("the topic {} has no partition {wanted}", self.topics.0[usize::from(topic)]);
                        if partition == destination.route.partition {
                            bail!(NeedsOperator(format!("{lack}. Correct `defaultPartitionId`")));
                        }
                        address = Err(lack);
                    }
                }
                let index = self.addresses.len() as u32;
                self.addresses.push(address.map_err(|reason| rejected.push((index, reason))).ok());
            }
        }
        Ok(rejected)
    }

    fn send(&mut self, events: &[Slice], producer: &mut dyn Producer) -> Result<()> {
        let mut addresses = self.addresses.as_slice();
        let place = |address: &Option<Address>| address.map(|address| (address.topic, address.partition));
        for Slice { batch, events } in events {
            let (mut route, mut events) = (self.destination.route.bind(batch), events.clone());
            let own = addresses.split_off(..events.len().min(addresses.len())).unwrap_or_default();
            for run in own.chunk_by(|one, next| place(one) == place(next)) {
                let (run_events, Some(address)) = (events.start..events.start + run.len(), run[0]) else {
                    events.start += run.len();
                    continue;
                };
                events.start = run_events.end;
                if route.is_bare() && run.len() > 1 {
                    let bodies: Vec<_> = run_events.map(|event| batch.body(event)).collect();
                    producer.send_bodies(&self.topics.0[usize::from(address.topic)], address.partition, &bodies)?;
                } else {
                    run_events.into_iter().try_for_each(|event| route.send(event, address, &self.topics, producer))?;
                }
            }
        }
        failpoint("kafka.before_commit");
        match &self.tokens {
            Some(tokens) => tokens.commit(producer),
            None => producer.commit(),
        }
    }

    /// Finds the smallest staged record that `topic` refuses on its own. Each try is a transaction that is aborted.
    fn smallest_refused(&self, events: &[Slice], topic: &str) -> Result<Option<u32>> {
        let addressed = each(events).zip(&self.addresses).filter_map(|(event, address)| Some((event, (*address)?)));
        let for_topic = addressed.filter(|(_, address)| self.topics.0[usize::from(address.topic)] == topic);
        let by_size: BTreeMap<_, _> = for_topic.map(|(event, address)| (address.bytes, (event, address))).collect();
        let by_size = Vec::from_iter(by_size.into_values());
        let (mut accepted, mut refused) = (0, by_size.len());
        while accepted < refused {
            // The largest first: if it passes, only the batches were too large.
            let middle = if refused == by_size.len() { refused - 1 } else { accepted.midpoint(refused) };
            let (((batch, event), address), mut producer) =
                (by_size[middle], connect(&self.destination, &self.context)?);
            let sent = self.destination.route.bind(batch).send(event, address, &self.topics, &mut *producer);
            let outcome = sent.and_then(|()| producer.flush());
            producer.abort();
            match outcome {
                Ok(()) => accepted = middle + 1,
                Err(error) if error.is::<Refused>() => refused = middle,
                Err(error) => return Err(error),
            }
        }
        Ok(by_size.get(refused).map(|(_, address)| address.bytes))
    }

    fn receipt(&mut self) -> Vec<Mark> {
        self.fate = None;
        self.tokens.as_mut().and_then(Tokens::settle).into_iter().collect()
    }
}

impl Sink for Writer {
    fn stage(&mut self, events: &[Slice]) -> Result<Staged> {
        if let (Some(_), Some(tokens)) = (&self.fate, &self.tokens) {
            return Ok(Staged { rejects: rejects(events, &tokens.attempt.rejected), ..Staged::all(events) });
        }
        if self.partition_counts.len() > MAX_KNOWN_TOPICS {
            self.partition_counts.clear();
        }
        self.topics.0.clear();
        self.addresses.clear();
        let rejected = self.address(events)?;
        let mut staged =
            Staged { events: self.addresses.len(), rejects: rejects(events, &rejected), intent: Vec::new() };
        if let (Some(tokens), Some(first)) = (&mut self.tokens, self.addresses.iter().flatten().next()) {
            let producer = self.producer.as_deref_mut().context("the producer is closed")?;
            staged.intent.push(tokens.draw(producer, &self.topics.0[usize::from(first.topic)], rejected)?);
        }
        Ok(staged)
    }

    fn persist(&mut self, parcel: &Parcel) -> Result<Vec<Mark>> {
        let mut producer = self.producer.take().context("the producer is closed")?;
        if parcel.events.is_empty() || self.addresses.iter().all(Option::is_none) {
            producer.poll();
        } else if let Err(error) = self.send(parcel.events, &mut *producer) {
            producer.abort();
            if let Some(Refused { topic }) = error.downcast_ref() {
                let smallest = self.smallest_refused(parcel.events, topic)?;
                self.destination.limits.lock().learn(topic, smallest);
            }
            return Err(error);
        }
        self.producer = Some(producer);
        Ok(self.receipt())
    }

    fn roll(&mut self, _everything: bool) -> Duration {
        IDLE_POLL
    }

    fn resolve(&mut self, claimed: &Parcel) -> Result<Option<Vec<Mark>>> {
        let age_ms = claimed.claim.map_or(0, |tag| self.context.system.clock.now_ms().saturating_sub(tag.made_ms));
        let had_token = self.tokens.as_ref().is_some_and(|tokens| tokens.attempt.before.is_some());
        match self.fate.take() {
            Some(Fate::Committed) => return Ok(Some(self.receipt())),
            Some(Fate::NoToken) if had_token || age_ms > TOKEN_RETENTION_MS => {
                let events = Staged::all(claimed.events).events;
                let message = format!("Kafka has forgotten whether {events} events arrived. They may now arrive twice");
                self.context.reporter.error("forgotten", message);
            }
            _ => {}
        }
        Ok(None)
    }
}
