//! A member of a consumer group, whose owner decides when a rebalance goes on.
//!
//! librdkafka commits under its current generation, and joins the next only once a revocation is answered. So an
//! owner that forgets its partitions before [`Member::release`] can only commit under the generation in which it
//! read their offsets, and the broker refuses that once another member has them.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail, ensure};
use millrace_compat::regex::Regex;
use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::BorrowedMessage;
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, Message, Offset, TopicPartitionList};

use super::{ClientSettings, Connection, Context, partition_count, zookeeper};
use crate::event::NeedsOperator;
use crate::monitor::Reporter;
use crate::system::Waker;

const PATTERN_REFRESH: Duration = Duration::from_secs(30);
/// A member that is not polled for `max.poll.interval.ms` is expelled.
pub const IDLE_POLL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub enum Topics {
    Listed(Vec<String>),
    Matching(Regex),
}

impl Topics {
    pub fn includes(&self, topic: &str) -> bool {
        match self {
            Self::Listed(topics) => topics.iter().any(|listed| listed == topic),
            Self::Matching(pattern) => {
                !topic.starts_with("__") && pattern.matcher().is_match(topic.as_bytes()).unwrap_or(false)
            }
        }
    }
}

#[derive(Clone)]
pub struct Subscription {
    pub client: ClientSettings,
    pub group: String,
    pub topics: Topics,
    /// Where to look for offsets that the group lacks.
    pub zookeeper: Option<String>,
    /// A broker has refused an offset. Until then, one beyond the end may just be ahead of an open transaction.
    pub(super) was_out_of_range: Arc<AtomicBool>,
}

/// A partition that this member has.
pub struct Owned {
    pub topic: String,
    pub number: i32,
    /// The group's offset, and the text that was committed with it.
    pub committed: Option<i64>,
    pub note: String,
    /// The offset to read next; negative while it is unknown.
    pub next: i64,
    /// The end of the partition when it was assigned, or when the drain began.
    pub end: i64,
}

#[derive(PartialEq, Eq)]
pub enum Turn {
    /// The taker of records had enough.
    Full,
    Empty,
    /// [`Member::owned`] is new. Call [`Member::start`].
    Assigned,
    /// Commit what there is to commit, and call [`Member::release`].
    Revoked,
}

impl Turn {
    fn of(change: Option<TopicPartitionList>) -> Self {
        if change.is_some() { Self::Assigned } else { Self::Revoked }
    }
}

/// The error of a commit that came too late. Call [`Member::release`]: to leave would start one more rebalance, which
/// could depose another member in turn.
#[derive(Debug)]
pub struct Deposed;

impl fmt::Display for Deposed {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("the group has moved on, and its offsets stay where they were")
    }
}

impl std::error::Error for Deposed {}

struct Events {
    context: Context,
    /// A rebalance that waits for its answer: the new partitions, or none for a revocation.
    change: Mutex<Option<Option<TopicPartitionList>>>,
    /// A poll that serves the log returns nothing, as if the queue were empty.
    was_served: AtomicBool,
    is_closing: AtomicBool,
}

impl ClientContext for Events {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.was_served.store(true, SeqCst);
        self.context.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.context.error(error, reason);
    }
}

impl ConsumerContext for Events {
    fn rebalance(&self, consumer: &BaseConsumer<Self>, kind: RDKafkaRespErr, partitions: &mut TopicPartitionList) {
        if self.is_closing.load(SeqCst) {
            _ = consumer.unassign();
        } else {
            let is_assignment = kind == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS;
            *self.change.lock() = Some(is_assignment.then(|| partitions.clone()));
        }
    }
}

pub struct Member {
    consumer: Connection<BaseConsumer<Events>>,
    subscription: Subscription,
    subscribed: Option<(Vec<String>, Instant)>,
    is_draining: bool,
    is_started: bool,
    /// The rebalance that librdkafka waits to hear of.
    unanswered: Option<Turn>,
    /// Sorted by topic and number.
    pub owned: Vec<Owned>,
}

impl Member {
    /// `waker` is woken when there is something to poll.
    pub fn join(subscription: &Subscription, reporter: &Reporter, waker: Waker) -> Result<Self> {
        let client = subscription.client.clone().with_default("session.timeout.ms", 10_000);
        let client =
            client.with_default("queued.max.messages.kbytes", 16 << 10).with_default("fetch.queue.backoff.ms", 10);
        // This is how soon a topic that was missing is found.
        let client = client.with_default("topic.metadata.refresh.interval.ms", 10_000);
        let (mut config, context) = (client.native()?, Context::new(&client, reporter));
        config.set("group.id", &subscription.group).set("enable.auto.commit", "false");
        // A jump over records is this module's to make, and to report.
        config.set("auto.offset.reset", "error");
        let (change, was_served, is_closing) = Default::default();
        let events = Events { context: context.clone(), change, was_served, is_closing };
        let consumer = config.create_with_context(events).map(|mut consumer: BaseConsumer<_>| {
            consumer.set_nonempty_callback(move || waker.wake());
            consumer
        });
        let (consumer, subscription) = (Connection::new(consumer, context)?, subscription.clone());
        Ok(Self {
            consumer,
            subscription,
            subscribed: None,
            is_draining: false,
            is_started: false,
            unanswered: None,
            owned: Vec::new(),
        })
    }

    /// Tells this cluster from others that have topics of the same names.
    pub fn cluster_id(&self) -> Result<String> {
        let unknown = KafkaError::MetadataFetch(Code::OperationTimedOut);
        self.consumer.guarded("find the cluster's id", |consumer, patience| {
            consumer.client().fetch_cluster_id(patience).ok_or(unknown)
        })
    }

    pub fn partition_count(&self, topic: &str) -> Result<i32> {
        let (doing, topic) = (format!("find the topic {topic}"), topic.to_owned());
        self.consumer.guarded(&doing, move |consumer, patience| partition_count(consumer.client(), &topic, patience))
    }

    fn subscribe(&mut self) -> Result<()> {
        let topics = match (&self.subscription.topics, &self.subscribed) {
            (Topics::Listed(_), Some(_)) => return Ok(()),
            (_, Some((_, when))) if when.elapsed() < PATTERN_REFRESH => return Ok(()),
            (Topics::Listed(topics), _) => topics.clone(),
            (pattern, _) => {
                let mut topics: Vec<String> = self.consumer.guarded("list the topics", |consumer, patience| {
                    Ok(consumer
                        .fetch_metadata(None, patience)?
                        .topics()
                        .iter()
                        .map(|topic| topic.name().into())
                        .collect())
                })?;
                topics.retain(|topic| pattern.includes(topic));
                topics.sort();
                topics
            }
        };
        if topics.is_empty() {
            self.consumer.context.reporter.warn("topics", "no topic matches `kafka.topics.regex`");
        } else if self.subscribed.as_ref().is_none_or(|(before, _)| *before != topics) {
            self.consumer.subscribe(&Vec::from_iter(topics.iter().map(String::as_str)))?;
        }
        self.subscribed = Some((topics, Instant::now()));
        Ok(())
    }

    /// Gives `take` the records that have arrived, each with the index of its partition, while it returns true.
    pub fn poll(&mut self, mut take: impl FnMut(usize, &Owned, &BorrowedMessage) -> bool) -> Result<Turn> {
        self.subscribe()?;
        loop {
            match self.consumer.poll(Duration::ZERO) {
                Some(Ok(record)) => {
                    let place = (record.topic(), record.partition());
                    let Ok(index) = self.owned.binary_search_by_key(&place, |owned| (&owned.topic, owned.number))
                    else {
                        continue;
                    };
                    let owned = &mut self.owned[index];
                    if record.offset() >= owned.next {
                        owned.next = record.offset() + 1;
                        if !take(index, owned, &record) {
                            return Ok(Turn::Full);
                        }
                    }
                }
                Some(Err(error)) => self.bear(&error)?,
                None if self.consumer.context().was_served.swap(false, SeqCst) => {}
                None => break,
            }
        }
        let change = self.consumer.context().change.lock().take();
        self.unanswered = change.clone().map(Turn::of);
        match change {
            Some(Some(partitions)) => self.load(partitions).map(|()| Turn::Assigned),
            Some(None) => Ok(Turn::Revoked),
            None => self.pass_markers().map(|()| Turn::Empty),
        }
    }

    pub fn ensure_not_expelled(&self) -> Result<()> {
        ensure!(!self.consumer.assignment_lost(), Deposed);
        Ok(())
    }

    /// librdkafka logs most errors and mends them itself.
    fn bear(&self, error: &KafkaError) -> Result<()> {
        let topics = self.subscribed.as_ref().map(|(topics, _)| topics.join(", ")).unwrap_or_default();
        let failure =
            self.consumer.context.explain(&format!("read {topics} as the group {}", self.subscription.group), error);
        match error.rdkafka_error_code() {
            Some(Code::AutoOffsetReset) => {
                self.subscription.was_out_of_range.store(true, SeqCst);
                Err(failure)
            }
            // Other topics of the subscription still flow.
            Some(Code::UnknownTopicOrPartition | Code::TopicAuthorizationFailed) => {
                self.consumer.context.reporter.error("topics", failure);
                Ok(())
            }
            // librdkafka would go on after records that it cannot decode.
            Some(Code::BadCompression | Code::BadMessage | Code::NotImplemented) => Err(failure),
            _ if failure.is::<NeedsOperator>() || matches!(error, KafkaError::MessageConsumptionFatal(_)) => {
                Err(failure)
            }
            _ => Ok(()),
        }
    }

    /// Moves past the markers of transactions, which take up offsets and are never handed out.
    fn pass_markers(&mut self) -> Result<()> {
        for entry in self.consumer.position()?.elements() {
            let owned = self.owned.iter_mut().find(|owned| owned.is(entry.topic(), entry.partition()));
            if let (Some(owned), Offset::Offset(position)) = (owned, entry.offset()) {
                owned.next = owned.next.max(position);
            }
        }
        Ok(())
    }

    fn load(&mut self, partitions: TopicPartitionList) -> Result<()> {
        if partitions.count() == 0 {
            return Ok(());
        }
        let doing = format!("read the offsets of the group {}", self.subscription.group);
        self.owned = self.consumer.guarded(&doing, |consumer, patience| {
            let found = consumer.committed_offsets(partitions, patience)?;
            let owned = found.elements().into_iter().map(|entry| {
                entry.error()?;
                let (committed, note) =
                    (entry.offset().to_raw().filter(|&offset| offset >= 0), entry.metadata().into());
                Ok(Owned {
                    topic: entry.topic().into(),
                    number: entry.partition(),
                    committed,
                    note,
                    next: committed.unwrap_or(-1),
                    end: 0,
                })
            });
            owned.collect()
        })?;
        self.owned.sort_by(|a, b| (&a.topic, a.number).cmp(&(&b.topic, b.number)));
        Ok(())
    }

    fn list(&self, offset: impl Fn(&Owned) -> Offset) -> Result<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        for owned in &self.owned {
            list.add_partition(&owned.topic, owned.number).set_offset(offset(owned))?;
        }
        Ok(list)
    }

    /// The first offset or the end of each partition.
    fn edges<C>(&self, consumer: &Connection<BaseConsumer<C>>, edge: Offset) -> Result<Vec<i64>>
    where
        C: ConsumerContext + 'static,
    {
        let wanted = self.list(|_| edge)?;
        consumer.guarded("find the ends of the partitions", |consumer, patience| {
            let found = consumer.offsets_for_times(wanted, patience)?;
            let unknown = || KafkaError::MetadataFetch(Code::LeaderNotAvailable);
            let known = |offset: Offset| offset.to_raw().filter(|&offset| offset >= 0).ok_or_else(unknown);
            found.elements().iter().map(|entry| entry.error().and_then(|()| known(entry.offset()))).collect()
        })
    }

    /// Starts to read each partition from its `next`, or from the best offset that exists, and commits that.
    pub fn start(&mut self) -> Result<()> {
        if !self.owned.is_empty() {
            self.take_offsets_from_zookeeper()?;
            let (firsts, ends) =
                (self.edges(&self.consumer, Offset::Beginning)?, self.edges(&self.consumer, Offset::End)?);
            for (index, (first, end)) in firsts.into_iter().zip(ends).enumerate() {
                self.owned[index].end = end;
                self.owned[index].next = self.place(&self.owned[index], first)?;
            }
            let moved = self.owned.iter().enumerate().filter(|(_, owned)| owned.committed != Some(owned.next));
            for (index, next, note) in
                Vec::from_iter(moved.map(|(index, owned)| (index, owned.next, owned.note.clone())))
            {
                self.commit(&[(index, next)], &note)?;
            }
        }
        self.subscription.was_out_of_range.store(false, SeqCst);
        self.find_ends_of_drain()?;
        self.consumer.assign(&self.list(|owned| Offset::Offset(owned.next))?)?;
        (self.is_started, self.unanswered) = (true, None);
        let names = Vec::from_iter(self.owned.iter().map(|owned| format!("{}/{}", owned.topic, owned.number)));
        self.consumer.context.reporter.info(format_args!("has {} partitions: {}", names.len(), names.join(" ")));
        Ok(())
    }

    fn take_offsets_from_zookeeper(&mut self) -> Result<()> {
        let Subscription { zookeeper: Some(connect), group, client, .. } = &self.subscription else { return Ok(()) };
        for partitions in self.owned.chunk_by_mut(|a, b| a.topic == b.topic) {
            if partitions.iter().any(|owned| owned.next < 0) {
                for (number, offset) in zookeeper::offsets(connect, group, &partitions[0].topic, client.patience)? {
                    let unplaced = partitions.iter_mut().filter(|owned| owned.number == number && owned.next < 0);
                    unplaced.for_each(|owned| owned.next = offset);
                }
            }
        }
        Ok(())
    }

    fn place(&self, Owned { topic, number, next, end, .. }: &Owned, first: i64) -> Result<i64> {
        let policy = self.subscription.client.get("auto.offset.reset").unwrap_or("latest");
        let fault = match *next {
            ..0 if policy == "earliest" => return Ok(first),
            ..0 if policy == "latest" => return Ok(*end),
            ..0 => "has no offset in the group".to_owned(),
            next if next < first => format!("lost offsets {next} to {} before they were read", first - 1),
            next if next > *end && self.subscription.was_out_of_range.load(SeqCst) => {
                format!("ends at offset {end}, before the {next} that is next: it was cut short or created anew")
            }
            next => return Ok(next),
        };
        let fault = format!("partition {number} of {topic} {fault}");
        if policy == "error" {
            bail!(NeedsOperator(format!("{fault}. Set the group's offset, or `auto.offset.reset = earliest`")));
        }
        self.consumer
            .context
            .reporter
            .error("loss", format_args!("{fault}. Reading goes on from its first offset, {first}"));
        Ok(first)
    }

    /// Commits an offset for each of some partitions, with `note`. Of several, some may fail in silence.
    pub fn commit(&mut self, offsets: &[(usize, i64)], note: &str) -> Result<()> {
        self.ensure_not_expelled()?;
        let mut list = TopicPartitionList::new();
        for &(index, offset) in offsets {
            let owned = self.owned.get(index).context("the partition is no longer this member's")?;
            let mut entry = list.add_partition(&owned.topic, owned.number);
            entry.set_offset(Offset::Offset(offset))?;
            if !note.is_empty() {
                entry.set_metadata(note);
            }
        }
        let doing = format!("commit offsets of the group {}", self.subscription.group);
        let is_accepted =
            self.consumer.guarded(&doing, move |consumer, _| match consumer.commit(&list, CommitMode::Sync) {
                Err(KafkaError::ConsumerCommit(Code::IllegalGeneration | Code::UnknownMemberId)) => Ok(false),
                outcome => outcome.map(|()| true),
            })?;
        ensure!(is_accepted, Deposed);
        for &(index, offset) in offsets {
            (self.owned[index].committed, self.owned[index].note) = (Some(offset), note.to_owned());
        }
        Ok(())
    }

    /// Gives its partitions up, and lets the rebalance go on.
    pub fn release(&mut self) -> Result<()> {
        self.owned.clear();
        self.is_started = false;
        match self.unanswered.take() {
            Some(Turn::Assigned) => Ok(self.consumer.assign(&TopicPartitionList::new())?),
            Some(_) => Ok(self.consumer.unassign()?),
            None => Ok(()),
        }
    }

    /// From the first call on, [`Self::is_drained`] tells when all that is there now has been polled.
    pub fn drain(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.is_draining, true) {
            return Ok(());
        }
        if let Topics::Listed(topics) = &self.subscription.topics {
            topics.iter().try_for_each(|topic| self.partition_count(topic).map(drop))?;
        }
        self.find_ends_of_drain()
    }

    /// The end that a reader of committed records is told can still lie before a transaction that has just committed.
    fn find_ends_of_drain(&mut self) -> Result<()> {
        if self.is_draining && !self.owned.is_empty() {
            let client = self.subscription.client.clone().with("isolation.level", "read_uncommitted");
            let ends =
                self.edges(&client.consumer(&self.subscription.group, &self.consumer.context.reporter)?, Offset::End)?;
            self.owned.iter_mut().zip(ends).for_each(|(owned, end)| owned.end = end);
            if let Some(Owned { topic, number, .. }) = self.owned.iter().find(|owned| owned.next > owned.end) {
                self.subscription.was_out_of_range.store(true, SeqCst);
                bail!("partition {number} of {topic} ends before the offset that is next");
            }
        }
        Ok(())
    }

    pub fn is_drained(&self) -> bool {
        let has_no_topic = self.subscribed.as_ref().is_some_and(|(topics, _)| topics.is_empty());
        self.is_draining
            && (has_no_topic || (self.is_started && self.owned.iter().all(|owned| owned.next >= owned.end)))
    }
}

impl Owned {
    fn is(&self, topic: &str, number: i32) -> bool {
        self.number == number && self.topic == topic
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        let events = self.consumer.context();
        events.is_closing.store(true, SeqCst);
        let change = events.change.lock().take();
        self.unanswered = self.unanswered.take().or(change.map(Turn::of));
        _ = self.release();
    }
}
