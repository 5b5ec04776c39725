//! The hdfs and file_roll sinks, on local disk.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::{KEY_HEADER, Sandbox, assert_exact, bound_by_permissions, numbered, wait_for};

fn by_key(changes: &str) -> Sandbox {
    Sandbox::with_flow(&format!("{KEY_HEADER} sinks.k1.hdfs.path = @ROOT@/out/%{{key}}\n{changes}"))
}

#[test]
fn a_take_that_spans_an_unwritable_folder_is_exact_once_that_is_mended() {
    let sandbox = by_key("");
    fs::create_dir_all(sandbox.path("out/k7")).unwrap();
    fs::set_permissions(sandbox.path("out/k7"), Permissions::from_mode(0o555)).unwrap();
    sandbox.write("in/a", numbered(0..1000));
    let agent = sandbox.spawn(&mut bound_by_permissions(sandbox.agent(&["--drain"])));
    wait_for("two tries", || agent.log().matches("Permission denied").count() >= 2);

    fs::set_permissions(sandbox.path("out/k7"), Permissions::from_mode(0o755)).unwrap();
    agent.wait().succeeded().says("out/k7/FlumeData.");
    assert_exact(sandbox.published("out"), 0..1000);
    assert!(sandbox.in_use_files("out").is_empty());
}

#[test]
fn an_event_with_no_time_for_its_path_is_rejected_and_the_rest_flows() {
    let sandbox = Sandbox::with_flow(&format!(
        "{KEY_HEADER} sources.r1.interceptors.key.serializers.s.name = timestamp
         sinks.k1.hdfs.path = @ROOT@/out/%Y"
    ));
    sandbox.write("in/a", "a,1609459200000\nnone\nb,soon\nc,1640995200000\n");
    sandbox.drain().says("read 4, delivered 2, dropped 0, rejected 2").says("no `timestamp` header");
    assert_eq!(
        [sandbox.published("out/2021"), sandbox.published("out/2022")],
        [["a,1609459200000"], ["c,1640995200000"]]
    );
    let kept: Vec<_> = sandbox.rejects().iter().map(|reject| json!([reject["body"], reject["headers"]])).collect();
    assert_eq!(kept, [json!(["none", {}]), json!(["b,soon", {"timestamp": "soon"}])]);
}

#[test]
fn a_header_never_leads_outside_the_sinks_folder() {
    let (long, deep) = ("n".repeat(300), "d/".repeat(3000));
    for place in ["path = @ROOT@/out/sink/%{key}", "filePrefix = %{key}"] {
        let sandbox = by_key(&format!("sinks.k1.hdfs.path = @ROOT@/out/sink\n sinks.k1.hdfs.{place}"));
        sandbox.write("in/a", format!("1,../up\n2,a/../../up\n3,nul\0\n4,{long}\n5,{deep}\n6,/root\n7,a..b\n"));
        sandbox.drain().says("delivered 2, dropped 0, rejected 5");
        assert_eq!(sandbox.files("out"), sandbox.files("out/sink"));
        assert_eq!(sandbox.rejects().len(), 5);
    }
}

#[test]
fn each_timer_publishes_a_file_while_the_agent_runs() {
    let file_roll =
        "sinks.k1.hdfs\n sinks.k1.type = file_roll\n sinks.k1.sink.directory = out\n sinks.k1.sink.rollInterval";
    for timer in ["sinks.k1.hdfs.rollInterval", "sinks.k1.hdfs.idleTimeout", file_roll] {
        let sandbox = Sandbox::with_flow(&format!("{timer} = 1"));
        sandbox.write("in/a", numbered(0..10));
        let _agent = sandbox.start(&[]);
        wait_for(timer, || !sandbox.published_files("out").is_empty());
        assert_exact(sandbox.published("out"), 0..10);
    }
}

#[test]
fn a_full_file_is_published_at_once() {
    let sandbox = Sandbox::with_flow("sinks.k1.hdfs.rollCount = 10");
    sandbox.write("in/a", numbered(0..10));
    let _agent = sandbox.start(&[]);
    wait_for("the file", || sandbox.published("out").len() == 10);
}

#[test]
fn beyond_the_bucket_limit_the_file_used_longest_ago_is_published() {
    let sandbox = by_key("sinks.k1.hdfs.maxOpenFiles = 2");
    sandbox.write("in/a", "1,a\n2,b\n3,a\n4,c\n5,a\n6,b\n");
    sandbox.drain();
    assert_eq!(["out/a", "out/b", "out/c"].map(|folder| sandbox.files(folder).len()), [1, 2, 1]);
}

#[test]
fn more_buckets_than_one_take_may_open_all_arrive() {
    let sandbox = by_key("sources.r1.interceptors.key.regex = ^(.*),\n sinks.k1.hdfs.maxOpenFiles = 20");
    sandbox.write("in/a", numbered(0..1300));
    sandbox.drain();
    assert_eq!(sandbox.files("out").len(), 1300);
    assert_exact(sandbox.published("out"), 0..1300);
}

#[test]
fn a_name_that_is_taken_is_never_overwritten() {
    let sandbox = Sandbox::with_flow("");
    sandbox.write("in/a", numbered(0..10));
    let agent = sandbox.start(&[]);
    wait_for("the file", || sandbox.lines_written("out") == 10);
    let in_use = sandbox.files("out").remove(0);
    let taken = in_use.with_extension("").with_extension("");
    fs::write(&taken, "another agent's\n").unwrap();
    agent.stop();
    assert_eq!(fs::read_to_string(&taken).unwrap(), "another agent's\n");
    fs::remove_file(taken).unwrap();
    assert_exact(sandbox.published("out"), 0..10);
}

#[test]
fn a_renamed_sink_has_its_files_published_and_strangers_are_left_alone() {
    let sandbox = Sandbox::with_flow("");
    sandbox.write("in/a", numbered(0..100));
    sandbox.write("out/FlumeData.1.tmp", "Flume's");
    assert!(sandbox.crash_at("sink.after_commit", 1));
    sandbox.configure_flow("sinks\n sinks = other\n sinks.other.type = null\n sinks.other.channel = c1");
    sandbox.drain();
    assert_exact(sandbox.published("out"), 0..100);
    assert_eq!(sandbox.in_use_files("out"), [sandbox.path("out/FlumeData.1.tmp")]);
}

#[test]
fn an_open_file_that_another_program_removed_or_cut_is_reported() {
    for (is_removed, message) in [(true, "is gone"), (false, "has 2 of its 50 bytes")] {
        let sandbox = Sandbox::with_flow("");
        sandbox.write("in/a", numbered(0..10));
        assert!(sandbox.crash_at("sink.after_commit", 1));
        let path = sandbox.in_use_files("out").remove(0);
        if is_removed { fs::remove_file(path) } else { fs::write(path, "0,") }.unwrap();
        sandbox.drain().says(message).says("files damaged: 1");
        assert!(sandbox.published_files("out").is_empty());
    }
}

#[test]
fn host_escapes_and_the_local_time_need_no_header() {
    let sandbox = Sandbox::with_flow(
        "sinks.k1.hdfs.path = out/%[localhost]/%Y
         sinks.k1.hdfs.filePrefix = %[IP]
         sinks.k1.hdfs.useLocalTimeStamp = true",
    );
    sandbox.write("in/a", "x\n");
    let year = || jiff::Timestamp::now().strftime("%Y").to_string();
    let (before, _, after) = (year(), sandbox.drain(), year());
    let file = sandbox.files("out").remove(0);
    let host = rustix::system::uname().nodename().to_str().unwrap().to_owned();
    assert!([before, after].iter().any(|year| file.parent().unwrap().ends_with(format!("{host}/{year}"))), "{file:?}");
    assert!(file.file_stem().unwrap().to_str().unwrap().parse::<std::net::IpAddr>().is_ok(), "{file:?}");
}

#[test]
fn rolltime_names_a_file_by_its_start() {
    let sandbox = Sandbox::with_flow(
        "sinks.k1.hdfs
         sinks.k1.type = file_roll
         sinks.k1.sink.directory = out/100%Y
         sinks.k1.sink.pathManager = rolltime",
    );
    sandbox.write("in/a", "x\n");
    sandbox.drain();
    let name = sandbox.files("out/100%Y").remove(0).file_name().unwrap().to_str().unwrap().to_owned();
    assert!(jiff::civil::DateTime::strptime("%Y%m%d%H%M%S-1", &name).is_ok(), "{name}");
}
