//! The token of each transaction: in the store before the transaction begins, and in Kafka once it commits.
//!
//! The sink draws its own, and not the claim's, since a take from a memory channel stores no claim.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::event::{Mark, NeedsOperator, Record};
use crate::kafka::Producer;
use crate::sink::SinkContext;

/// The sink's latest transaction.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Attempt {
    /// The topic under whose partition 0 the group keeps the token.
    topic: String,
    /// What Kafka held there before.
    pub before: Option<String>,
    token: String,
    /// Its receipt is not yet stored.
    is_pending: bool,
    /// The events of the take that were set aside, and why: what decided that may have changed by the next start.
    pub rejected: Vec<(u32, String)>,
}

impl Record for Attempt {
    const NAME: &str = "Kafka transaction";
    const VERSION: u8 = 1;
}

#[test]
fn an_attempt_keeps_its_bytes() {
    let [topic, before, token, why] = ["t", "b", "k", "w"].map(String::from);
    Attempt { topic, before: Some(before), token, is_pending: true, rejected: vec![(300, why)] }
        .assert_stored_as(b"\x01\x01t\x01\x01b\x01k\x01\x01\xac\x02\x01w");
}

pub enum Fate {
    Committed,
    Aborted,
    /// Kafka has no token: it never had one, or has forgotten it.
    NoToken,
}

pub struct Tokens {
    group: String,
    key: Vec<u8>,
    pub attempt: Attempt,
    /// Whether this producer has made an attempt.
    is_fresh: bool,
}

/// The transactional id of a sink, and the name of its group.
pub fn identity(context: &SinkContext) -> String {
    format!("millrace-{}-{}", context.store_id, context.name)
}

impl Tokens {
    pub fn load(context: &SinkContext) -> Result<Self> {
        let (group, key) = (identity(context), format!("kafka-sink/{}", context.name).into_bytes());
        let attempt = Attempt::load(&context.store, &key)?.unwrap_or_default();
        Ok(Self { group, key, attempt, is_fresh: false })
    }

    /// What became of the pending attempt, once its producer is fenced. `None` if Kafka holds a stranger's token.
    pub fn fate(&self, producer: &mut dyn Producer) -> Result<Option<Fate>> {
        let Attempt { topic, before, token, is_pending, .. } = &self.attempt;
        if topic.is_empty() {
            return Ok(Some(Fate::NoToken));
        }
        let found = match producer.checkpoint(topic) {
            // The config may have moved on from a topic that this user can no longer read.
            Err(error) if !is_pending && error.is::<NeedsOperator>() => None,
            found => found?,
        };
        Ok(match found {
            None => Some(Fate::NoToken),
            Some(found) if found == *token => Some(if *is_pending { Fate::Committed } else { Fate::Aborted }),
            found => (found == *before).then_some(Fate::Aborted),
        })
    }

    pub fn stranger_message(&self) -> String {
        format!(
            "Kafka holds a transaction of this sink that the store does not know: the store is a copy, or was \
             restored from a backup. Stop any other agent that runs on a copy of it. Then, to send what this one \
             holds, which may repeat events, delete the consumer group {} and start the agent again",
            self.group
        )
    }

    /// Draws the token of the next transaction. The mark must be stored before that begins.
    pub fn draw(
        &mut self,
        producer: &mut dyn Producer,
        first_topic: &str,
        rejected: Vec<(u32, String)>,
    ) -> Result<Mark> {
        let (topic, before) = match self.is_fresh {
            true => (self.attempt.topic.clone(), Some(self.attempt.token.clone())),
            false => (first_topic.to_owned(), producer.checkpoint(first_topic)?),
        };
        let token = format!("millrace 1 {}", uuid::Uuid::new_v4().simple());
        (self.attempt, self.is_fresh) = (Attempt { topic, before, token, is_pending: true, rejected }, true);
        Ok(self.attempt.mark(self.key.clone()))
    }

    pub fn commit(&self, producer: &mut dyn Producer) -> Result<()> {
        producer.commit_with(&self.attempt.topic, &self.attempt.token)
    }

    /// The receipt that ends the pending attempt, if there is one.
    pub fn settle(&mut self) -> Option<Mark> {
        self.attempt.rejected.clear();
        std::mem::take(&mut self.attempt.is_pending).then(|| self.attempt.mark(self.key.clone()))
    }
}
