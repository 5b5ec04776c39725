//! Records to and from librdkafka's imitation of a broker, which listens on loopback.

use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};

use super::files::{avro_bytes, varint};
use super::{DISCARDS, drain};
use crate::support::Sandbox;

/// What the sink allows for a record's framing.
const FRAMING_BYTES: usize = 100;

edges! {
    a_record: "A record that is sent, `max.request.size`", 15, "max.request.size", |size| {
        let cluster = cluster();
        let sandbox = Sandbox::with_flow(&format!(
            "sinks.k1.hdfs
             sinks.k1.type = org.apache.flume.sink.kafka.KafkaSink
             sinks.k1.kafka.bootstrap.servers = {}
             sinks.k1.kafka.topic = t
             sinks.k1.transactions = false",
            cluster.bootstrap_servers()
        ));
        sandbox.write("in/a", "x".repeat(size - FRAMING_BYTES));
        drain(&sandbox, 1)
    };
    headers: "Headers of a record that is read", 200, "more than 256 headers", |count| {
        let cluster = cluster();
        let header = |name: usize| [avro_bytes(name.to_string().as_bytes()), avro_bytes(b"")].concat();
        let event = [varint(2 * count), (0..count).flat_map(header).collect(), vec![0], avro_bytes(b"body")].concat();
        let producer: BaseProducer =
            ClientConfig::new().set("bootstrap.servers", cluster.bootstrap_servers()).create().unwrap();
        producer.send(BaseRecord::<(), _>::to("t").payload(&event)).unwrap();
        producer.flush(Duration::from_secs(120)).unwrap();
        let keys = format!(
            "{DISCARDS} sources.r1
             sources.r1.type = org.apache.flume.source.kafka.KafkaSource
             sources.r1.channels = c1
             sources.r1.kafka.bootstrap.servers = {}
             sources.r1.kafka.topics = t
             sources.r1.kafka.consumer.auto.offset.reset = earliest
             sources.r1.useFlumeEventFormat = true",
            cluster.bootstrap_servers()
        );
        drain(&Sandbox::with_flow(&keys), 1)
    };
}

fn cluster() -> MockCluster<'static, DefaultProducerContext> {
    let cluster = MockCluster::new(1).unwrap();
    cluster.create_topic("t", 1, 1).unwrap();
    cluster
}
