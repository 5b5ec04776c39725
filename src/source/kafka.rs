//! The Kafka source. A partition's offset commits in the store with its events, and in the group after that.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{PIECE_BYTES, Piece, Reading, Source, SourceContext, SourcePlan};
use crate::config::{Family, Kind, Section, WholePattern, settings};
use crate::event::{Draft, Guarantee, Mark, Promise, Record};
use crate::kafka::{
    self, ChannelTopic, Cluster, Gathered, IDLE_POLL, Member, Owned, Receiving, Subscription, TopicName, Topics, Turn,
};

pub const KIND: Kind<SourcePlan> = Kind {
    names: &["kafka", "org.apache.flume.source.kafka.KafkaSource"],
    summary: "Reads Kafka topics as a member of a consumer group. Sets `timestamp`, `partition`, `offset` and `key`.",
    keys: &[("", Cluster::KEYS), ("", Settings::KEYS), ("", Receiving::KEYS)],
    plan,
};

const FEED_POLL: Duration = Duration::from_millis(20);
const COMMIT_RETRY: Duration = Duration::from_secs(30);

settings! {
    struct Settings {
        /// Topics, separated by commas.
        topics: Option<String> = "kafka.topics" was ["topic"],
        /// Reads every topic whose whole name matches, in place of `kafka.topics`.
        pattern: Option<WholePattern> = "kafka.topics.regex",
        /// Whether a record holds headers and body in Flume's Avro encoding, and not just the body.
        is_avro: bool = "useFlumeEventFormat" or "false",
        /// Whether events get their topic as `topicHeader`.
        sets_topic: bool = "setTopicHeader" or "true",
        /// The header for the topic.
        topic_header: String = "topicHeader" or "topic",
        /// `header.<name> = <Kafka's name>` takes a header from a record header.
        headers: Family<String> = "header.*",
    }
    unneeded {
        "batchSize" | "batchDurationMillis" => "Batches are sized by bytes and by pauses in the input.",
        "backoffSleepIncrement" | "maxBackoffSleep" => "A record that arrives wakes the source.",
    }
}

fn plan(section: &Section) -> Option<SourcePlan> {
    let settings = Settings::read(section);
    let subscription = Receiving::subscription(section, kafka_topics(section))?;
    let Settings { is_avro, sets_topic, topic_header, headers, .. } = settings?;
    let topic_header = sets_topic.then_some(topic_header);
    let reading = kafka::Reading { is_avro, adds_position: true, topic_header, headers: headers.0 };
    let promise =
        Promise(Guarantee::ExactlyOnce, "offsets commit with their events, while the partitions stay on this agent");
    Some(plan_reader(Input { subscription, reading, is_fed: None }, promise))
}

/// What the Kafka source of `section` reads.
pub fn kafka_topics(section: &Section) -> Option<Topics> {
    let settings = Settings::read(section)?;
    if let Some(pattern) = &settings.pattern {
        return Some(Topics::Matching(pattern.0.clone()));
    }
    let key = if section.is_set("topic") && !section.is_set("kafka.topics") { "topic" } else { "kafka.topics" };
    let names = settings.topics.iter().flat_map(|list| list.split(',')).map(str::trim).filter(|name| !name.is_empty());
    let names: Vec<_> = names.map(|name| Some(section.parse::<TopicName>(key, name)?.0)).collect::<Option<_>>()?;
    if names.is_empty() {
        section.missing(key, "Topics, separated by commas. Or set `kafka.topics.regex`.");
        return None;
    }
    Some(Topics::Listed(names))
}

/// The source that fetches what the sinks of a Kafka channel take.
pub fn plan_channel_reader(channel: &ChannelTopic) -> SourcePlan {
    let reading = kafka::Reading { is_avro: channel.is_avro, ..Default::default() };
    let input = Input { subscription: channel.subscription.clone(), reading, is_fed: Some(channel.is_fed.clone()) };
    plan_reader(input, Promise(Guarantee::ExactlyOnce, "the topic keeps the events"))
}

struct Input {
    subscription: Subscription,
    reading: kafka::Reading,
    /// What a drain waits for before it reads.
    is_fed: Option<Arc<AtomicBool>>,
}

fn plan_reader(input: Input, promise: Promise) -> SourcePlan {
    let input = Arc::new(input);
    let open = move |context: &SourceContext| -> Result<Box<dyn Source>> {
        let (input, context) = (input.clone(), context.clone());
        let (member, tracks, unsettled, commit_failed, is_revoked, is_stopping) = Default::default();
        Ok(Box::new(Reader { input, context, member, tracks, unsettled, commit_failed, is_revoked, is_stopping }))
    };
    SourcePlan { promise, can_reread: true, state_folders: Vec::new(), open: Box::new(open) }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Cursor {
    next: i64,
    /// The group had this offset when the partition was given up. So a lower one there is an operator's choice.
    is_in_group: bool,
}

impl Record for Cursor {
    const NAME: &str = "Kafka offset";
    const VERSION: u8 = 1;
}

#[test]
fn a_cursor_keeps_its_bytes() {
    Cursor { next: 300, is_in_group: true }.assert_stored_as(b"\x01\xd8\x04\x01");
}

/// Of one of the member's partitions.
struct Track {
    key: Vec<u8>,
    /// The last cursor that was stored or handed out.
    cursor: Option<Cursor>,
    /// All before this offset is safe.
    settled: i64,
}

struct Reader {
    input: Arc<Input>,
    context: SourceContext,
    /// Made at the first read, so that an agent starts while Kafka is away.
    member: Option<Member>,
    tracks: Vec<Track>,
    /// For each piece, the partitions that it moves, with their offsets.
    unsettled: VecDeque<Vec<(usize, i64)>>,
    commit_failed: Option<Instant>,
    is_revoked: bool,
    is_stopping: bool,
}

impl Reader {
    fn owned(&self) -> &[Owned] {
        self.member.as_ref().map_or(&[], |member| &member.owned)
    }

    fn resume(&mut self, member: &mut Member) -> Result<()> {
        let (cluster, group) = (member.cluster_id()?, &self.input.subscription.group);
        for owned in &mut member.owned {
            let key = format!("kafka/{cluster}/{}/{}/{group}", owned.topic, owned.number).into_bytes();
            let cursor = Cursor::load(&self.context.store, &key)?;
            if let Some(cursor) = cursor.filter(|cursor| !cursor.is_in_group || owned.committed.is_none()) {
                owned.next = owned.next.max(cursor.next);
            }
            self.tracks.push(Track { key, cursor, settled: 0 });
        }
        self.commit_failed = None;
        match member.start() {
            Err(error) if error.is::<kafka::Deposed>() => {
                self.tracks.clear();
                member.release()?;
            }
            started => started?,
        }
        self.tracks.iter_mut().zip(&member.owned).for_each(|(track, owned)| track.settled = owned.next);
        Ok(())
    }

    /// A piece, unless it would change nothing.
    fn piece(&mut self, draft: Draft, bytes: usize) -> Option<Reading> {
        let (mut cursors, mut offsets) = (Vec::new(), Vec::new());
        for (index, (track, owned)) in self.tracks.iter_mut().zip(&self.member.as_ref()?.owned).enumerate() {
            let cursor = Cursor { next: owned.next, is_in_group: false };
            if track.cursor.is_none_or(|last| last.next != cursor.next) {
                cursors.push(track.cursor.insert(cursor).mark(track.key.clone()));
                offsets.push((index, owned.next));
            }
        }
        (!cursors.is_empty()).then(|| self.hand_out(draft, bytes, cursors, offsets))
    }

    fn hand_out(&mut self, draft: Draft, bytes: usize, cursors: Vec<Mark>, offsets: Vec<(usize, i64)>) -> Reading {
        self.unsettled.push_back(offsets);
        Reading::Piece(Piece { decode: Box::new(move || Ok(draft)), bytes, cursors })
    }

    /// The store is the truth, so a failure here stops nothing.
    fn commit_to_group(&mut self) {
        let is_ahead = |(index, (track, owned)): (usize, (&Track, &Owned))| {
            (Some(track.settled) > owned.committed).then_some((index, track.settled))
        };
        let offsets: Vec<_> = self.tracks.iter().zip(self.owned()).enumerate().filter_map(is_ahead).collect();
        let is_due = self.is_revoked || self.commit_failed.is_none_or(|when| when.elapsed() > COMMIT_RETRY);
        if let Some(member) = self.member.as_mut().filter(|_| is_due && !offsets.is_empty()) {
            // One by one when it counts, since only a commit of one partition is sure to tell of its failure.
            let share = if self.is_revoked || self.is_stopping { 1 } else { offsets.len() };
            let outcome = offsets.chunks(share).try_for_each(|offsets| member.commit(offsets, ""));
            let warn = |error| self.context.reporter.warn("commit", format_args!("{error:#}"));
            self.commit_failed = outcome.map_err(warn).err().map(|()| Instant::now());
        }
    }

    /// The cursors that the group is known to have reached, and that do not yet say so.
    fn farewell(&self) -> Vec<usize> {
        let is_news = |&index: &usize| {
            let in_step = self.owned()[index].committed.map(|next| Cursor { next, is_in_group: false });
            in_step.is_some() && self.tracks[index].cursor == in_step
        };
        (0..self.tracks.len()).filter(is_news).collect()
    }

    fn farewell_marks(&mut self) -> Vec<Mark> {
        let indexes = self.farewell();
        let mark = |index: usize| {
            let Track { key, cursor, .. } = &mut self.tracks[index];
            let cursor = cursor.as_mut()?;
            cursor.is_in_group = true;
            Some(cursor.mark(key.clone()))
        };
        indexes.into_iter().filter_map(mark).collect()
    }
}

impl Source for Reader {
    fn read(&mut self) -> Result<Reading> {
        self.commit_to_group();
        if self.is_revoked || self.is_stopping {
            // The next owner starts from the group's offsets, so they must first cover all that was handed out.
            if !self.unsettled.is_empty() {
                return Ok(Reading::Pending(IDLE_POLL));
            }
            let cursors = self.farewell_marks();
            if !cursors.is_empty() || self.is_stopping {
                return Ok(self.hand_out(Draft::default(), 0, cursors, Vec::new()));
            }
            self.member.iter_mut().try_for_each(Member::release)?;
            (self.tracks, self.is_revoked) = (Vec::new(), false);
        }
        let (context, Input { subscription, reading, is_fed }) = (&self.context, &*self.input);
        if context.is_draining && is_fed.as_ref().is_some_and(|is_fed| !is_fed.load(Ordering::SeqCst)) {
            return Ok(Reading::Pending(FEED_POLL));
        }
        let mut member = match self.member.take() {
            Some(member) => member,
            None => Member::join(subscription, &context.reporter, context.waker.clone())?,
        };
        if context.is_draining {
            member.drain()?;
        }
        let mut gathered = Gathered::default();
        let turn = member.poll(|_, owned, record| {
            gathered.add(record, &owned.topic, reading);
            gathered.bytes < PIECE_BYTES && gathered.records < context.max_events && !gathered.is_full()
        })?;
        if turn == Turn::Assigned {
            self.resume(&mut member)?;
        }
        let (is_drained, bytes) = (member.is_drained(), gathered.bytes);
        (self.member, self.is_revoked) = (Some(member), turn == Turn::Revoked);
        Ok(self.piece(gathered.finish()?, bytes).unwrap_or(match turn {
            Turn::Empty if is_drained => Reading::CaughtUp(IDLE_POLL),
            Turn::Empty => Reading::Pending(IDLE_POLL),
            _ => Reading::Pending(Duration::ZERO),
        }))
    }

    fn settle(&mut self, pieces: usize) -> Result<Vec<Mark>> {
        for (index, offset) in self.unsettled.drain(..pieces).flatten() {
            self.tracks[index].settled = offset;
        }
        self.commit_to_group();
        // The agent may have gone to sleep on `Pending`.
        if self.is_revoked {
            self.context.waker.wake();
        }
        Ok(if self.is_stopping { self.farewell_marks() } else { Vec::new() })
    }

    fn stop(&mut self) -> bool {
        self.is_stopping = true;
        self.unsettled.is_empty() && !self.farewell().is_empty()
    }
}
