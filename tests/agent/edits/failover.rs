//! Three publishers on a real HDFS, under faults. `ZOOKEEPER_TESTBED` is the script that controls the ZooKeeper in
//! `ZOOKEEPER_DIR`.

use std::process::Command;

use rustix::process::Signal;

use super::cluster::Cluster;
use super::workers::Workers;
use super::{assert_same, parsed};
use crate::support::kafka_proxy::KafkaProxy;
use crate::support::{Process, output_of, setting, variable, wait_for, wait_until};

const NODES: [&str; 3] = ["jn1", "jn2", "jn3"];

struct Fleet<'a> {
    cluster: &'a Cluster,
    workers: &'a Workers,
    links: [KafkaProxy; 3],
    processes: Vec<Process>,
}

impl Fleet<'_> {
    fn start(&self, index: usize) -> Process {
        let flags = ["--from-txid", "1", "--step-down-after", "3", "--confirm-with", "hdfs-site", "--hdfs-site"];
        self.workers.start(NODES[index], &[&flags[..], &[&self.cluster.site()]].concat())
    }

    fn restart(&mut self, index: usize, signal: Signal) {
        self.processes[index].signal(signal);
        wait_for("a worker to end", || !self.processes[index].is_running());
        let new = self.start(index);
        let ended = std::mem::replace(&mut self.processes[index], new).wait();
        assert!(ended.was_killed() || (signal == Signal::TERM && ended.succeeded().status.success()));
    }

    fn leader_other_than(&self, deposed: Option<usize>) -> usize {
        wait_until("a leader", || {
            let leader = self.workers.members().into_iter().find(|member| member["role"] == "leader")?;
            let index = self.processes.iter().position(|process| leader["pid"] == process.id());
            index.filter(|_| index != deposed)
        })
    }

    fn wait_for_progress(&self) {
        let last = || self.workers.tool("peek", &[]).stdout;
        let before = last();
        wait_for("more events", || ![String::new(), before.clone()].contains(&last()));
    }

    fn suffer(&mut self, fault: usize) {
        let leader = self.leader_other_than(None);
        match fault % 6 {
            0 => self.restart(leader, Signal::KILL),
            1 => {
                self.processes[leader].signal(Signal::STOP);
                self.leader_other_than(Some(leader));
                self.wait_for_progress();
                self.processes[leader].signal(Signal::CONT);
            }
            2 => {
                self.cluster.run("down", &[NODES[leader], "KILL"]);
                self.leader_other_than(Some(leader));
                self.cluster.run("up", &[NODES[leader]]);
                self.cluster.roll();
            }
            3 => {
                self.links[leader].cut();
                self.leader_other_than(Some(leader));
                self.links[leader].mend();
            }
            4 => {
                let (script, folder) = (variable("ZOOKEEPER_TESTBED"), variable("ZOOKEEPER_DIR"));
                output_of(Command::new(&script).args(["stop", &folder]));
                let address = variable("ZOOKEEPER_CONNECT");
                output_of(Command::new(&script).args(["start", &folder, address.rsplit(':').next().unwrap()]));
            }
            _ => (0..3).for_each(|index| {
                // One that has only just been started may not handle the signal yet.
                self.processes[index].wait_for_log("is running");
                self.restart(index, Signal::TERM);
            }),
        }
        self.wait_for_progress();
    }
}

#[test]
#[ignore = "needs a running HDFS, Kafka, and a ZooKeeper of its own"]
fn three_publishers_give_exactly_hadoops_events_through_every_fault() {
    let (cluster, workers) = (Cluster::find(), Workers { session_ms: "2000", ..Workers::new() });
    let mut fleet = Fleet {
        cluster: &cluster,
        workers: &workers,
        links: [(); 3].map(|()| KafkaProxy::start()),
        processes: Vec::new(),
    };
    for (index, node) in NODES.into_iter().enumerate() {
        std::os::unix::fs::symlink(cluster.journal(index + 1), workers.sandbox.path(node)).unwrap();
        workers.link(node, &fleet.links[index].address);
        fleet.processes.push(fleet.start(index));
    }
    let faults = setting("EDITS_FAULTS", 30) as usize;
    cluster.under_load(|| (0..faults).for_each(|fault| fleet.suffer(fault)));

    let expected = cluster.final_events();
    let mut found = parsed(&workers.topic.wait_for_lines(expected.len()));
    // The NameNode may log more by itself, such as the recovery of a lease.
    found.retain(|event| event["txId"].as_u64() <= expected.last().unwrap()["txId"].as_u64());
    assert_same(&found, &expected);
    let verdict = workers.tool("validate", &["--dfs.edits.dir", &NODES.join(",")]).succeeded().stdout;
    let terms: usize = workers
        .sandbox
        .files("logs")
        .iter()
        .map(|log| std::fs::read_to_string(log).unwrap().matches("leads from").count())
        .sum();
    println!("{faults} faults, {terms} terms: {verdict}");
}
