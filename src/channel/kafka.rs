//! The keys of the Kafka channel. `agent::kafka_channel` builds it out of a local queue, a sink and a source.

use std::sync::Arc;

use super::ChannelPlan;
use crate::config::{Kind, Section, settings};
use crate::kafka::{ChannelTopic, Cluster, Join, Receiving, Sending, TopicName, Topics, join};

/// Of events that wait in the store on their way to the topic.
const UNSENT_CAPACITY: u64 = 1_000_000;

pub const KIND: Kind<ChannelPlan> = Kind {
    names: &["kafka", "org.apache.flume.channel.kafka.KafkaChannel"],
    summary: "Keeps events in a Kafka topic, which agents can share. It needs no source, or no sink.",
    keys: &[("", Cluster::KEYS), ("", Settings::KEYS), ("", Sending::KEYS), ("", Receiving::KEYS)],
    plan: |section| plan(section, join),
};

settings! {
    struct Settings {
        /// The topic that is the queue.
        topic: TopicName = "kafka.topic" or "flume-channel" was ["topic"],
        /// Whether a record holds headers and body in Flume's Avro encoding, and not just the body.
        is_avro: bool = "parseAsFlumeEvent" or "true",
        /// Whether a group with no offset starts at the first record, unless `kafka.consumer.auto.offset.reset` is set.
        starts_at_first: bool = "readSmallestOffset" or "true",
    }
    unneeded { "kafka.pollTimeout" => "A record that arrives wakes the sinks." }
}

pub fn plan(section: &Section, join: Join) -> Option<ChannelPlan> {
    let (settings, sending) = (Settings::read(section), Sending::read(section));
    let producer = Cluster::client(section, Sending::PROPERTIES);
    let topics = settings.as_ref().map(|settings| Topics::Listed(vec![settings.topic.0.clone()]));
    let mut subscription = Receiving::subscription(section, topics)?;
    let Settings { topic, is_avro, starts_at_first } = settings?;
    let start = if starts_at_first { "earliest" } else { "latest" };
    subscription.client = subscription.client.with_default("auto.offset.reset", start);
    let topic = ChannelTopic {
        topic: topic.0,
        is_avro,
        producer: producer?,
        sending: sending?,
        subscription,
        join,
        is_fed: Default::default(),
    };
    Some(ChannelPlan { topic: Some(Arc::new(topic)), ..ChannelPlan::durable(UNSENT_CAPACITY) })
}
