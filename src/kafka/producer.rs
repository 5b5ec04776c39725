//! Sends records, and makes sure of them.

use std::fmt;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::DeliveryResult;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer as _, ProducerContext};
use rdkafka::{ClientContext, Message};

use super::checkpoint::Checkpoints;
use super::{ClientSettings, Connection, Context, partition_count};
use crate::monitor::Reporter;

/// rdkafka's own flush polls in steps of 100 ms, which never end early.
const POLL_STEP: Duration = Duration::from_millis(1);
/// The next producer aborts it anyway.
const ABORT_LIMIT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub enum Delivery<'a> {
    /// Opening fences every earlier producer with this id, and ends its transaction.
    Transactional(&'a str),
    /// Retries neither repeat nor reorder, unless `enable.idempotence` is false.
    Idempotent,
}

/// The error for records that are too large, alone or in their batch, for the client or for the broker.
#[derive(Debug)]
pub struct Refused {
    pub topic: String,
}

impl fmt::Display for Refused {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            out,
            "a record or its batch is too large for the topic {} (see its `max.message.bytes`, and `max.request.size`)",
            self.topic
        )
    }
}

impl std::error::Error for Refused {}

struct Reports {
    context: Context,
    /// The topic and the error of the first record that failed, or of the one that made the others fail.
    failure: Mutex<Option<(String, KafkaError)>>,
    last_offset: AtomicI64,
}

impl ClientContext for Reports {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.context.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.context.error(error, reason);
    }
}

impl ProducerContext for Reports {
    type DeliveryOpaque = ();

    fn delivery(&self, outcome: &DeliveryResult<'_>, (): ()) {
        match outcome {
            Ok(record) => self.last_offset.store(record.offset(), Ordering::Relaxed),
            Err((error, record)) => {
                let mut failure = self.failure.lock();
                if failure.as_ref().is_none_or(|(_, first)| is_purge(first) && !is_purge(error)) {
                    *failure = Some((record.topic().to_owned(), error.clone()));
                }
            }
        }
    }
}

fn is_purge(error: &KafkaError) -> bool {
    matches!(error.rdkafka_error_code(), Some(Code::PurgeQueue | Code::PurgeInflight))
}

/// [`send`](Self::send) any number of records, then [`commit`](Self::commit) them. After an error, drop it: only the
/// next producer with its id can tell what became of a commit that failed.
pub trait Producer: Send {
    /// Fails, with the remedy, if `topic` does not exist. See [`partition_count`].
    fn partition_count(&self, topic: &str) -> Result<i32>;

    /// Queues `record`, and begins a transaction if none is open. Waits while the queue is full.
    fn send(&mut self, record: BaseRecord<'_, [u8], [u8]>) -> Result<()>;

    /// The same as [`send`](Self::send) for each of `bodies`, as records with no key, time or header.
    fn send_bodies(&mut self, topic: &str, partition: Option<i32>, bodies: &[&[u8]]) -> Result<()>;

    /// Waits until the brokers have every record.
    fn flush(&self) -> Result<()>;

    /// Flushes, and commits the transaction if there is one.
    fn commit(&mut self) -> Result<()>;

    /// The text that was last committed for `topic` under this transactional id.
    fn checkpoint(&mut self, topic: &str) -> Result<Option<String>>;

    /// Commits, and makes `text` the checkpoint of `topic` in the same transaction. There need be no records.
    fn commit_with(&mut self, topic: &str, text: &str) -> Result<()>;

    /// Ends the open transaction now, so that it does not hold up readers until its time-out.
    fn abort(self: Box<Self>);

    /// The offset of the last record that the brokers acknowledged.
    fn last_offset(&self) -> Option<i64>;

    /// Serves the log of a producer that is idle.
    fn poll(&self);
}

/// [`open_producer`], or what stands in for it in a simulation.
pub type OpenProducer = fn(&ClientSettings, Delivery, &Reporter) -> Result<Box<dyn Producer>>;

pub fn open_producer(settings: &ClientSettings, delivery: Delivery, reporter: &Reporter) -> Result<Box<dyn Producer>> {
    Ok(Box::new(NativeProducer::open(settings, delivery, reporter)?))
}

struct NativeProducer {
    client: Connection<BaseProducer<Reports>>,
    settings: ClientSettings,
    transactional_id: Option<String>,
    /// Opened at the first use.
    checkpoints: Option<Checkpoints>,
    has_begun: bool,
}

impl NativeProducer {
    fn open(settings: &ClientSettings, delivery: Delivery, reporter: &Reporter) -> Result<Self> {
        let (mut config, context) = (settings.native()?, Context::new(settings, reporter));
        config.set("acks", "all").set("linger.ms", "2");
        let mut transactional_id = None;
        if let Delivery::Transactional(id) = delivery {
            transactional_id = Some(id.to_owned());
            config.set("transactional.id", id).remove("message.timeout.ms");
        }
        let is_off = settings.get("enable.idempotence").is_some_and(|on| on.eq_ignore_ascii_case("false"));
        if transactional_id.is_some() || !is_off {
            config.set("enable.idempotence", "true").remove("retries").remove("max.in.flight.requests.per.connection");
        }
        let reports = Reports { context: context.clone(), failure: Mutex::default(), last_offset: AtomicI64::new(-1) };
        let client = Connection::new(config.create_with_context(reports), context)?;
        let producer =
            Self { client, settings: settings.clone(), transactional_id, checkpoints: None, has_begun: false };
        if let Delivery::Transactional(id) = delivery {
            producer.retried(&format!("start transactions as {id}"), |client, left| client.init_transactions(left))?;
        }
        Ok(producer)
    }

    #[inline]
    fn begin(&mut self) -> Result<()> {
        if !self.has_begun && self.transactional_id.is_some() {
            self.client
                .begin_transaction()
                .map_err(|error| self.client.context.explain("begin a transaction", &error))?;
            self.has_begun = true;
        }
        Ok(())
    }

    /// Their group has the name of the transactional id.
    fn checkpoints(&mut self) -> Result<&Checkpoints> {
        let group = self.transactional_id.as_deref().context("only a transaction has a checkpoint")?;
        let open = || Checkpoints::open(&self.settings, group, &self.client.context.reporter);
        let checkpoints = self.checkpoints.take().map_or_else(open, Ok)?;
        Ok(self.checkpoints.insert(checkpoints))
    }

    /// Waits until at most `in_flight` records are under way. Its patience starts again with each that arrives.
    fn wait_for(&self, in_flight: i32) -> Result<()> {
        let (mut fewest, mut progressed) = (i32::MAX, Instant::now());
        loop {
            let count = self.client.in_flight_count();
            if count < fewest {
                (fewest, progressed) = (count, Instant::now());
            }
            if count <= in_flight || progressed.elapsed() > self.client.context.patience {
                return match self.client.context().failure.lock().as_ref() {
                    Some((topic, error)) => Err(self.explain_failure(topic, error)),
                    None if count <= in_flight => Ok(()),
                    None => {
                        Err(self.client.context.explain("deliver records", &KafkaError::Flush(Code::OperationTimedOut)))
                    }
                };
            }
            self.client.poll(POLL_STEP);
        }
    }

    fn explain_failure(&self, topic: &str, error: &KafkaError) -> anyhow::Error {
        match error.rdkafka_error_code() {
            Some(Code::MessageSizeTooLarge | Code::MessageBatchTooLarge | Code::QueueFull) => {
                Refused { topic: topic.to_owned() }.into()
            }
            _ => self.client.context.explain(&format!("send to the topic {topic}"), error),
        }
    }

    /// Repeats a transactional call for as long as librdkafka allows that, and patience lasts.
    fn retried(
        &self,
        doing: &str,
        call: impl Fn(&BaseProducer<Reports>, Duration) -> KafkaResult<()> + Send + 'static,
    ) -> Result<()> {
        self.client.guarded(doing, move |client, patience| {
            let began = Instant::now();
            loop {
                // In short turns, so that the log tells at once why a broker cannot be reached.
                let outcome =
                    call(client, patience.saturating_sub(began.elapsed()).clamp(POLL_STEP, Duration::from_secs(5)));
                if outcome.is_err() {
                    client.poll(10 * POLL_STEP);
                }
                match outcome {
                    Err(KafkaError::Transaction(error)) if error.is_retriable() && began.elapsed() < patience => {}
                    outcome => return outcome,
                }
            }
        })
    }
}

impl Producer for NativeProducer {
    fn partition_count(&self, topic: &str) -> Result<i32> {
        let count = partition_count(self.client.client(), topic, self.client.context.patience);
        self.client.poll(POLL_STEP);
        count.map_err(|error| self.client.context.explain(&format!("find the topic {topic}"), &error))
    }

    fn send(&mut self, mut record: BaseRecord<'_, [u8], [u8]>) -> Result<()> {
        self.begin()?;
        loop {
            record = match self.client.send(record) {
                Ok(()) => return Ok(()),
                Err((KafkaError::MessageProduction(Code::QueueFull), record)) if self.client.in_flight_count() > 0 => {
                    self.wait_for(self.client.in_flight_count() / 2)?;
                    record
                }
                Err((error, record)) => {
                    // An earlier record's failure is the cause, if there is one.
                    self.wait_for(0)?;
                    return Err(self.explain_failure(record.topic, &error));
                }
            };
        }
    }

    fn send_bodies(&mut self, topic: &str, partition: Option<i32>, mut bodies: &[&[u8]]) -> Result<()> {
        self.begin()?;
        while let Err((queued, code)) = super::bulk::queue(self.client.client(), topic, partition, bodies) {
            let (in_flight, is_full) = (self.client.in_flight_count(), code == Code::QueueFull);
            if !is_full || (queued == 0 && in_flight == 0) {
                self.wait_for(0)?;
                return Err(self.explain_failure(topic, &KafkaError::MessageProduction(code)));
            }
            self.wait_for(in_flight / 2)?;
            bodies = &bodies[queued..];
        }
        Ok(())
    }

    fn flush(&self) -> Result<()> {
        self.wait_for(0)
    }

    fn commit(&mut self) -> Result<()> {
        self.flush()?;
        if std::mem::take(&mut self.has_begun) {
            self.retried("commit a transaction", |client, left| client.commit_transaction(left))?;
        }
        Ok(())
    }

    fn checkpoint(&mut self, topic: &str) -> Result<Option<String>> {
        self.checkpoints()?.read(topic)
    }

    fn commit_with(&mut self, topic: &str, text: &str) -> Result<()> {
        self.begin()?;
        let (offsets, group) = self.checkpoints()?.prepare(topic, text)?;
        let doing = format!("add a group's offset of the topic {topic} to a transaction");
        let added =
            self.retried(&doing, move |client, left| client.send_offsets_to_transaction(&offsets, &group, left));
        // A record's failure also fails that call, and says more.
        self.flush().and(added)?;
        self.commit()
    }

    fn abort(self: Box<Self>) {
        if self.has_begun {
            self.client.purge(rdkafka::producer::PurgeConfig::default().queue().inflight());
            _ = self.wait_for(0);
            _ = self.client.guarded("abort a transaction", |client, _| client.abort_transaction(ABORT_LIMIT));
        }
    }

    fn last_offset(&self) -> Option<i64> {
        Some(self.client.context().last_offset.load(Ordering::Relaxed)).filter(|&offset| offset >= 0)
    }

    fn poll(&self) {
        self.client.poll(Duration::ZERO);
        self.checkpoints.iter().for_each(Checkpoints::poll);
    }
}
