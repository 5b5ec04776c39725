use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::symlink;
use std::process::Command;

use rustix::process::Signal;
use zookeeper_client::{Acls, Client, CreateMode};

use super::{MONITORED, get_json, monitor_of};
use crate::support::kafka::unique;
use crate::support::{Process, Sandbox, assert_exact, numbered, wait_for};

const MEMORY: &str = "channels.c1\n channels.c1.type = memory\n channels.c1.capacity = 100000\n";
/// A port that was free a moment ago goes in the place of `PORT`.
const CLOSED_PORT: &str = "
    sinks.k1.hdfs
    sinks.k1.type = avro
    sinks.k1.hostname = 127.0.0.1
    sinks.k1.port = PORT
";
const SECOND_FLOW: &str = "
    sources = r1 r2
    channels = c1 c2
    sinks = k1 k2
    sources.r2.type = netcat
    sources.r2.bind = 127.0.0.1
    sources.r2.port = 0
    sources.r2.channels = c2
    channels.c2.type = memory
    sinks.k2.type = file_roll
    sinks.k2.channel = c2
    sinks.k2.sink.directory = second
    sinks.k2.sink.rollInterval = 0
";

/// An agent, and the way in which its config reaches it.
struct Live {
    sandbox: Sandbox,
    agent: Process,
    monitor: String,
    node: Option<String>,
}

fn set_node(path: &str, bytes: &[u8]) {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        let client = Client::connect(&std::env::var("ZOOKEEPER_CONNECT").unwrap()).await.unwrap();
        client.mkdir(path, &CreateMode::Persistent.with_acls(Acls::anyone_all())).await.unwrap();
        client.set_data(path, bytes, None).await.unwrap();
    });
}

impl Live {
    fn start(sandbox: Sandbox, is_in_zookeeper: bool) -> Self {
        let base = format!("/{}", unique("flume"));
        let node = is_in_zookeeper.then(|| format!("{base}/a1"));
        let mut command = sandbox.agent(MONITORED);
        if let Some(node) = &node {
            set_node(node, sandbox.read("agent.conf").as_bytes());
            let connect = std::env::var("ZOOKEEPER_CONNECT").unwrap();
            command = sandbox.command(&["agent", "-n", "a1", "-z", &connect, "-p", &base, "--monitor", "0"]);
        }
        let mut agent = sandbox.spawn(&mut command);
        agent.wait_for_log("is running");
        Self { monitor: monitor_of(&mut agent), sandbox, agent, node }
    }

    /// Has the agent look at the new config at once.
    fn offer(&mut self, changes: &str) {
        self.sandbox.configure_flow(changes);
        match &self.node {
            Some(node) => set_node(node, self.sandbox.read("agent.conf").as_bytes()),
            None => self.agent.signal(Signal::HUP),
        }
    }

    fn verdicts(&self) -> usize {
        let log = self.agent.log();
        log.matches("reloaded the config").count() + log.matches("the new config is not used").count()
    }

    fn change(&mut self, changes: &str) {
        let before = self.verdicts();
        self.offer(changes);
        wait_for("the reload", || self.verdicts() > before);
    }

    fn channel_size(&self) -> u64 {
        get_json(&self.monitor, "/metrics")["CHANNEL.c1"]["ChannelSize"].as_str().unwrap().parse().unwrap()
    }
}

fn a_corrected_sink_gets_what_has_queued(is_in_zookeeper: bool) {
    for channel in ["", MEMORY] {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
        let sandbox = Sandbox::with_flow(&format!("{channel}{}", CLOSED_PORT.replace("PORT", &port)));
        sandbox.write("in/a", numbered(0..10_000));
        let mut live = Live::start(sandbox, is_in_zookeeper);
        wait_for("the queue", || live.channel_size() == 10_000);
        live.change(channel);
        wait_for("the delivery", || live.sandbox.lines_written("out") == 10_000);
        live.agent.stop().says("stops or restarts sink k1\n").says("read 10000, delivered 10000");
        assert_exact(live.sandbox.published("out"), 0..10_000);
    }
}

/// With `is_hasty`, most edits come while the one before is still being applied.
fn the_last_valid_of_twenty_edits_under_load_runs(is_in_zookeeper: bool, is_hasty: bool) {
    let mut live = Live::start(Sandbox::with_flow(""), is_in_zookeeper);
    live.sandbox.write("blocked", "a file is in the way");
    for edit in 0..20 {
        live.sandbox.write(&format!("in/{edit}"), numbered(edit * 10_000..(edit + 1) * 10_000));
        let channel = if edit / 3 % 2 == 1 { MEMORY } else { "channels.c1.capacity = 3000\n" };
        let source = format!("sources.r1.pollDelay = {}\n", 10 + edit / 2);
        let sink = match edit {
            7 => "sinks.k1.type = nonsense".to_owned(),
            9 | 10 => format!("sinks.k1.hdfs.path = blocked/{edit}"),
            _ => format!("sinks.k1.hdfs.path = out/{edit}"),
        };
        match is_hasty && edit != 7 {
            true => live.offer(&format!("{channel}{source}{sink}")),
            false => live.change(&format!("{channel}{source}{sink}")),
        }
        if edit == 7 {
            live.agent.wait_for_log("the new config is not used");
        }
    }
    // A sink takes events only once its predecessor has ended.
    let mut end = 200_000;
    wait_for("the last config", || {
        live.sandbox.write(&format!("in/{end}"), numbered(end..end + 1));
        end += 1;
        !live.sandbox.files("out/19").is_empty()
    });
    live.sandbox.write("in/last", numbered(end..end + 10));
    wait_for("the last file", || live.sandbox.path("in/last.COMPLETED").exists() && live.channel_size() == 0);
    live.agent.stop().says("the new config is not used, and the old one keeps running");
    assert!(live.sandbox.published("out/19").contains(&numbered(end + 9..end + 10).trim_end().to_owned()));
    assert_exact(live.sandbox.published("out"), 0..end + 10);
    assert!(live.sandbox.in_use_files("out").is_empty());
}

#[test]
fn a_sink_that_is_corrected_in_a_file_gets_what_has_queued() {
    a_corrected_sink_gets_what_has_queued(false);
}

#[test]
fn the_last_valid_of_twenty_edits_to_a_file_runs() {
    the_last_valid_of_twenty_edits_under_load_runs(false, false);
}

#[test]
fn the_last_valid_of_twenty_edits_that_wait_for_no_reload_runs() {
    the_last_valid_of_twenty_edits_under_load_runs(false, true);
}

#[test]
#[ignore = "needs ZooKeeper"]
fn a_sink_that_is_corrected_in_zookeeper_gets_what_has_queued() {
    a_corrected_sink_gets_what_has_queued(true);
}

#[test]
#[ignore = "needs ZooKeeper"]
fn the_last_valid_of_twenty_edits_in_zookeeper_runs() {
    the_last_valid_of_twenty_edits_under_load_runs(true, false);
}

#[test]
#[ignore = "needs ZooKeeper, and stops it"]
fn the_node_is_watched_through_the_loss_of_the_session() {
    let mut live = Live::start(Sandbox::with_flow(""), true);
    let [script, folder, connect] =
        ["ZOOKEEPER_TESTBED", "ZOOKEEPER_DIR", "ZOOKEEPER_CONNECT"].map(|name| std::env::var(name).unwrap());
    assert!(Command::new(&script).args(["stop", &folder]).status().unwrap().success());
    live.agent.wait_for_log("cannot watch");
    assert!(
        Command::new(&script)
            .args(["start", &folder, connect.rsplit(':').next().unwrap()])
            .output()
            .unwrap()
            .status
            .success()
    );
    live.change("sinks.k1.hdfs.path = moved");
    live.agent.wait_for_log("stops or restarts sink k1");
}

#[test]
fn an_untouched_flow_keeps_its_connection_and_its_open_file() {
    let mut live = Live::start(Sandbox::with_flow(SECOND_FLOW), false);
    let mut client = TcpStream::connect(live.agent.address_of("r2")).unwrap();
    let mut replies = BufReader::new(client.try_clone().unwrap()).lines();
    let changes = [
        "sinks.k1.hdfs.rollCount = 5",
        "sources.r1.fileHeader = true",
        "channels.c2.capacity = 7",
        "channels.c2.type = file",
    ];
    for (line, change) in (0..).zip(changes) {
        client.write_all(numbered(line..line + 1).as_bytes()).unwrap();
        live.change(&format!("{SECOND_FLOW}{change}"));
        assert_eq!(replies.next().unwrap().unwrap(), "OK");
    }
    live.agent.stop();
    assert_eq!(live.sandbox.files("second").len(), 1);
    assert_eq!(live.sandbox.published("second").join("\n") + "\n", numbered(0..4));
}

#[test]
fn renamed_components_hand_over_with_no_repeat() {
    let sandbox = Sandbox::with_flow(MEMORY);
    sandbox.write("out", "a file is in the way");
    sandbox.write("in/a", numbered(0..1000));
    let mut live = Live::start(sandbox, false);
    wait_for("the queue", || live.channel_size() == 1000);
    let renamed = live.sandbox.read("agent.conf").replace("r1", "r9").replace("c1", "c9").replace("k1", "k9");
    live.sandbox.write("agent.conf", renamed);
    live.agent.wait_for_log("stops or restarts source r1, sink k1");

    live.sandbox.write("in/b", numbered(1000..2000));
    fs::remove_file(live.sandbox.path("out")).unwrap();
    wait_for("both files", || live.sandbox.path("in/b.COMPLETED").exists());
    wait_for("the old channel to go", || get_json(&live.monitor, "/metrics")["CHANNEL.c1"].is_null());
    live.agent.stop();
    assert_exact(live.sandbox.published("out"), 0..2000);
}

#[test]
fn a_swapped_link_is_followed_and_a_broken_or_missing_file_is_reported() {
    let sandbox = Sandbox::with_flow("");
    let config = sandbox.read("agent.conf");
    let swap = |version: &str, text: &str| {
        sandbox.write(&format!("{version}/agent.conf"), text);
        symlink(version, sandbox.path("next")).unwrap();
        fs::rename(sandbox.path("next"), sandbox.path("..data")).unwrap();
    };
    swap("v1", &config);
    fs::remove_file(sandbox.path("agent.conf")).unwrap();
    symlink("..data/agent.conf", sandbox.path("agent.conf")).unwrap();
    let mut agent = sandbox.start(MONITORED);
    let monitor = monitor_of(&mut agent);
    let refusal = || get_json(&monitor, "/status")["config_error"]["message"].as_str().unwrap_or_default().to_owned();

    swap("v2", &config[..config.find("a1.sinks.k1.type").unwrap()]);
    wait_for("the half of a config", || refusal().contains("is missing"));
    fs::remove_file(sandbox.path("v2/agent.conf")).unwrap();
    wait_for("no config", || refusal().contains("cannot read the config"));
    sandbox.write("in/a", numbered(0..10));
    wait_for("the old flow", || sandbox.lines_written("out") == 10);
    swap("v3", &config.replace("/out", "/moved"));
    wait_for("the old sink's file", || sandbox.published("out").len() == 10);
    assert_eq!(refusal(), "");
}

#[test]
fn no_reload_conf_turns_it_off() {
    let sandbox = Sandbox::with_flow("");
    let mut agent = sandbox.start(&["--no-reload-conf"]);
    sandbox.configure_flow("sinks.k1.hdfs.path = moved");
    agent.signal(Signal::HUP);
    agent.wait_for_log("SIGHUP does nothing");
    sandbox.write("in/a", numbered(0..10));
    wait_for("the old flow", || sandbox.lines_written("out") == 10);
}
