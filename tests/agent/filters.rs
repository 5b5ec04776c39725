//! Config filters, and the spillable memory channel.

use crate::support::{Sandbox, assert_exact, numbered};

const FILTERS: &str = "configfilters = e x
    configfilters.e.type = env
    configfilters.x.type = external
    configfilters.x.command = /bin/sh vault\n";

fn filtered(keys: &str, vault: &str) -> Sandbox {
    let sandbox = Sandbox::with_flow(&format!("{FILTERS}{keys}"));
    sandbox.write("vault", vault);
    sandbox
}

#[test]
fn values_come_from_the_environment_and_a_command_and_stay_out_of_the_log() {
    let sandbox = filtered(
        "channels.c1.dataDirs = @ROOT@/${e['PLACE']}/${x[one]}
         sinks.k1.hdfs.path = file://@ROOT@/out/${x[\"one\"]}
         sinks.k1.hdfs.rollCount = ${x['count']}",
        "echo $1 >> asked; if [ $1 = count ]; then echo 5; else echo hunter-$1; echo second line; fi",
    );
    sandbox.write("in/a", numbered(0..10));
    let checked =
        sandbox.spawn(sandbox.command(&["check", "-f", "agent.conf", "--strict"]).env("PLACE", "s3cret")).wait();
    assert!(!checked.succeeded().says("exactly-once").stdout.contains("s3cret") && !sandbox.path("asked").exists());

    let ended =
        sandbox.spawn(sandbox.agent(&["--drain"]).env("PLACE", "s3cret")).wait().succeeded().says("/****/****/");
    assert!(!ended.log.contains("s3cret") && !ended.log.contains("hunter"), "{}", ended.log);
    assert_eq!(sandbox.read("asked"), "one\ncount\n");
    assert_eq!(sandbox.published_files("out/hunter-one").len(), 2);
    assert!(sandbox.path("s3cret/hunter-one/millrace").is_dir());
}

#[test]
fn a_filter_that_gives_nothing_is_reported() {
    let keys = "sinks.k1.hdfs.filePrefix = ${x['key']}";
    for (vault, message) in [("echo a; exit 2", "exit status: 2"), ("true", "wrote nothing"), ("yes", "over 64 KiB")] {
        filtered(keys, vault).try_drain(&[]).exited_with(1).says(message);
    }
    filtered("sinks.k1.hdfs.filePrefix = ${e['NOT_SET']}", "").check(&[]).succeeded().says("set the variable NOT_SET");
    filtered("sinks.k1.hdfs.filePrefix = ${y['A']}", "").check(&[]).succeeded().says("declare `y`");
    filtered("sinks.k1.hdfs.fileType = ${x['A']}", "").check(&[]).succeeded().says("checked only at the start");
    let blank = "sources.r1.\nsources.r1.channels = c1\nsources.r1.type = exec\nsources.r1.command = ${x['A']}";
    filtered(blank, "echo ' '").try_drain(&[]).exited_with(1).says("only white space");
    let refused = filtered("sinks.k1.channel = ${x['A']}", "echo hunter2").try_drain(&[]).exited_with(1);
    assert!(!refused.says("has no channel `****`").log.contains("hunter2"));
}

#[test]
fn a_spillable_channel_loses_nothing_in_a_crash() {
    let sandbox = Sandbox::with_flow("channels.c1.type = SPILLABLEMEMORY\nchannels.c1.memoryCapacity = 5000");
    sandbox.check(&["--strict"]).succeeded().says("exactly-once");
    sandbox.write("in/a", numbered(0..1_000));
    assert!(sandbox.crash_at("sink.before_commit", 1));
    sandbox.drain();
    assert_exact(sandbox.published("out"), 0..1_000);
}
