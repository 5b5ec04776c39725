use rustix::process::Signal;

use super::{channel_keys, kills, sink_keys};
use crate::support::kafka::{Topic, bootstrap};
use crate::support::kafka_proxy::{END_TRANSACTION, KafkaProxy, OFFSET_COMMIT};
use crate::support::{KEY_HEADER, Sandbox, assert_exact, numbered, wait_for};

const SPREAD: [&str; 2] = ["-X", "sticky.partitioning.linger.ms=0"];
const NO_SOURCE: &str = "sources\nchannels.c1.parseAsFlumeEvent = false\n";

/// Its group has the topic's name.
fn flow_through(topic: &Topic, changes: &str) -> Sandbox {
    Sandbox::with_flow(&(channel_keys(&bootstrap(), &topic.name, &topic.name) + changes))
}

fn folder_of(sandbox: &Sandbox) -> String {
    format!("sinks.k1.hdfs.path = file://{}", sandbox.path("out").display())
}

#[test]
#[ignore = "needs KAFKA_BOOTSTRAP"]
fn three_agents_write_each_event_once_through_kills_and_lost_replies() {
    const FAILPOINTS: [&str; 7] = [
        "shared.after_commit",
        "shared.before_commit",
        "files.after_rename",
        "shared.after_intent",
        "files.before_sync",
        "sink.before_commit",
        "shared.after_take_over",
    ];
    let (topic, proxy, shared) = (Topic::new(6), KafkaProxy::start(), Sandbox::new());
    let keys = format!(
        "{}{KEY_HEADER}{}/%{{key}}
         sources.r1.interceptors.key.regex = ^.*(.),.*$
         sinks.k1.hdfs.rollCount = 200
         sinks.k1.hdfs.rollInterval = 1",
        channel_keys(&proxy.address, &topic.name, &topic.name),
        folder_of(&shared)
    );
    let sandboxes = [(); 3].map(|()| Sandbox::with_flow(&keys));
    let mut agents = Vec::from_iter(sandboxes.iter().map(|sandbox| sandbox.start(&[])));
    let (mut lines, mut consumed) = (0, Vec::new());
    proxy.lose_replies(&[OFFSET_COMMIT, END_TRANSACTION], 40);
    for round in 0..kills() as usize {
        // The agents take turns: each is killed wherever it happens to be, and then at a step of the protocol.
        let (index, sandbox) = (round % 3, &sandboxes[round % 3]);
        agents.remove(index).kill();
        let mut doomed = sandbox.start_doomed(FAILPOINTS[round % FAILPOINTS.len()], 1 + u64::from(round % 7 < 5));
        wait_for("the agent to die", || {
            sandbox.write(&format!("in/{lines}"), numbered(lines..lines + 100));
            lines += 100;
            consumed.extend(shared.consume("out"));
            !doomed.is_running()
        });
        assert!(doomed.wait().was_killed());
        agents.insert(index, sandbox.start(&[]));
    }
    wait_for("all to be in the topic", || topic.read("%o", "read_committed").len() >= lines as usize);
    // Two of them never come back.
    agents.into_iter().for_each(|agent| _ = agent.kill());
    // A member that was killed after it had joined still gets a share, and a drain reads only its own.
    wait_for("a drain of every partition", || sandboxes[0].drain().log.contains("has 6 partitions"));
    assert!(proxy.replies_lost() > 0);
    assert_exact([consumed, shared.consume("out")].concat(), 0..lines);
    assert_eq!(shared.files("out"), Vec::<std::path::PathBuf>::new());
}

#[test]
#[ignore = "needs KAFKA_BOOTSTRAP"]
fn agents_that_join_while_files_are_open_settle_down_and_share_the_work() {
    let (topic, shared) = (Topic::new(6), Sandbox::new());
    let sandboxes = [(); 3].map(|()| flow_through(&topic, &format!("{NO_SOURCE}{}", folder_of(&shared))));
    let (mut agents, mut lines) = (Vec::new(), 0);
    for (sandbox, share) in sandboxes.iter().zip([6, 3, 2]) {
        agents.push(sandbox.start(&[]));
        topic.produce(numbered(lines..lines + 1000), &SPREAD);
        lines += 1000;
        agents.iter_mut().for_each(|agent| _ = agent.wait_for_log(&format!("has {share} partitions")));
        wait_for("all to be written", || shared.lines_written("out") == lines as usize);
    }
    for agent in agents {
        assert!(!agent.stop().log.contains("ERROR"));
    }
    sandboxes[0].drain();
    assert_exact(shared.published("out"), 0..lines);
    assert!(shared.in_use_files("out").is_empty());
}

#[test]
#[ignore = "needs KAFKA_BOOTSTRAP"]
fn an_agent_that_was_frozen_past_its_session_publishes_nothing_twice() {
    let topic = Topic::new(2);
    let first = flow_through(&topic, NO_SOURCE);
    let second = flow_through(&topic, &format!("{NO_SOURCE}{}", folder_of(&first)));
    topic.produce(numbered(0..1000), &SPREAD);
    let mut frozen = first.start(&[]);
    wait_for("open files", || first.lines_written("out") == 1000);
    frozen.signal(Signal::STOP);
    let mut heir = second.start(&[]);
    heir.wait_for_log("has 2 partitions");
    frozen.signal(Signal::TERM);
    frozen.signal(Signal::CONT);
    frozen.wait();
    heir.stop();
    second.drain();
    assert_exact(first.published("out"), 0..1000);
    assert!(first.in_use_files("out").is_empty());
}

#[test]
#[ignore = "needs KAFKA_BOOTSTRAP"]
fn an_open_file_that_another_program_removes_is_written_again() {
    let topic = Topic::new(1);
    let sandbox = flow_through(&topic, &format!("{NO_SOURCE}sinks.k1.hdfs.rollCount = 200"));
    topic.produce(numbered(0..100), &[]);
    let mut agent = sandbox.start(&[]);
    wait_for("an open file", || sandbox.lines_written("out") == 100);
    std::fs::remove_file(&sandbox.in_use_files("out")[0]).unwrap();
    topic.produce(numbered(100..200), &[]);
    agent.wait_for_log("cannot find");
    wait_for("a published file", || !sandbox.published_files("out").is_empty());
    agent.stop();
    assert_exact(sandbox.published("out"), 0..200);
}

#[test]
#[ignore = "needs KAFKA_BOOTSTRAP"]
fn a_drain_goes_through_the_topic_in_order_and_rolls_by_count() {
    let topic = Topic::new(1);
    let sandbox = flow_through(&topic, "sinks.k1.hdfs.rollCount = 4000");
    sandbox.write("in/a", numbered(0..10_000));
    sandbox.drain();
    let sizes = sandbox.files("out").into_iter().map(|path| std::fs::read_to_string(path).unwrap().lines().count());
    assert_eq!(Vec::from_iter(sizes), [4000, 4000, 2000]);
    assert_eq!(sandbox.published("out").join("\n") + "\n", numbered(0..10_000));
}

#[test]
#[ignore = "needs KAFKA_BOOTSTRAP"]
fn more_buckets_than_an_offset_can_list_roll_early() {
    let topic = Topic::new(1);
    let sandbox = flow_through(&topic, &format!("{NO_SOURCE}sinks.k1.hdfs.path = file://@ROOT@/out/%{{key}}"));
    let keyed = numbered(0..400).lines().enumerate().map(|(key, line)| format!("{key}:{line}\n")).collect::<String>();
    topic.produce(keyed, &["-K:"]);
    let rolls = sandbox.drain().says("rolls early").log.matches("rolls early").count();
    assert!(rolls < 4, "over 100 files fit");
    assert_exact(sandbox.published("out"), 0..400);
}

#[test]
#[ignore = "needs KAFKA_BOOTSTRAP"]
fn it_works_with_no_sink_and_with_a_sink_that_writes_no_files() {
    let (topic, output) = (Topic::new(2), Topic::new(1));
    let sender = flow_through(&topic, "sinks\nchannels.c1.parseAsFlumeEvent = false");
    sender.write("in/a", numbered(0..1000));
    sender.drain();
    assert_exact(topic.wait_for_lines(1000), 0..1000);
    let relay =
        flow_through(&topic, &(sink_keys(&bootstrap(), &output.name) + "channels.c1.parseAsFlumeEvent = false"));
    relay.write("in/a", numbered(1000..2000));
    relay.drain();
    assert_exact(output.wait_for_lines(2000), 0..2000);
    relay.drain().says("read 0, delivered 0");
}

#[test]
#[ignore = "needs KAFKA_BOOTSTRAP"]
fn reloads_of_its_keys_and_its_type_lose_and_repeat_nothing() {
    let topic = Topic::new(2);
    let keys = channel_keys(&bootstrap(), &topic.name, &topic.name);
    let sandbox = Sandbox::with_flow("");
    let mut agent = sandbox.start(&[]);
    let changes = ["", "channels.c1.kafka.consumer.client.id = other", "sinks.k1.hdfs.filePrefix = other"];
    for (round, change) in (0..).zip(changes) {
        sandbox.write(&format!("in/{round}"), numbered(5000 * round..5000 * (round + 1)));
        sandbox.configure_flow(&format!("{keys}{change}"));
        agent.reload();
        wait_for("the events", || sandbox.lines_written("out") as u64 >= 5000 * (round + 1));
    }
    agent.stop();
    sandbox.drain();
    assert_exact(sandbox.published("out"), 0..15_000);
}

#[test]
#[ignore = "needs KAFKA_BOOTSTRAP"]
fn what_is_not_yet_in_the_topic_goes_there_also_with_no_source() {
    let topic = Topic::new(1);
    let sandbox = flow_through(&topic, &format!("{NO_SOURCE}sinks.k1.hdfs.path = file://@ROOT@/out/%{{key}}"));
    topic.produce("..:0,k0\n", &["-K:"]);
    sandbox.drain().says("rejected 1");
    sandbox.configure_flow(&(channel_keys(&bootstrap(), &topic.name, &topic.name) + NO_SOURCE));
    sandbox.run(&["rejects", "resend", "-n", "a1", "-f", "agent.conf"]).succeeded().says("sent 1 events again");
    sandbox.drain();
    assert_exact(sandbox.published("out"), 0..1);
}
