//! A restart with many events in the channel.

use std::fs;

use crate::support::{Sandbox, wait_for};

const EVENTS: u64 = 1_000_000;
const EVENT_BYTES: u64 = 200;

/// `benches/restart.py` measures the time. What keeps that short is that the backlog is not read first.
#[test]
fn the_first_delivery_after_a_kill_waits_for_no_pass_over_a_million_events() {
    let source = format!(
        "sources.r1\n sources.r1.type = stress\n sources.r1.channels = c1\n sources.r1.size = {EVENT_BYTES}
         sources.r1.maxTotalEvents = {EVENTS}\n channels.c1.compression = none\n"
    );
    let sandbox = Sandbox::with_flow(&format!("{source} sinks"));
    let agent = sandbox.start(&[]);
    let stat = || sandbox.run(&["channel", "stat", "--json", "-n", "a1", "-f", "agent.conf"]).stdout;
    wait_for("the backlog", || stat().contains(&format!("\"events\":{EVENTS}")));
    agent.kill();

    sandbox.configure_flow("sources");
    let agent = sandbox.spawn(sandbox.agent(&[]).env("MILLRACE_FAILPOINT", "files.before_sync:1:stop"));
    let about = |file: &str| fs::read_to_string(format!("/proc/{}/{file}", agent.id())).unwrap();
    wait_for("the first write", || about("status").contains("(stopped)"));
    let read: u64 = about("io").lines().find_map(|line| line.strip_prefix("rchar: ")?.parse().ok()).unwrap();
    assert!(sandbox.lines_written("out") > 0);
    assert!(read < EVENTS * EVENT_BYTES / 2, "it read {read} bytes first");
}
