//! A running HDFS with three JournalNodes. `HDFS_TESTBED` is the script that controls it, and `HDFS_DIR` its folder.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use serde_json::Value;

use super::{lines, parsed};
use crate::support::{output_of, variable};

pub struct Cluster {
    script: String,
    folder: String,
}

impl Cluster {
    pub fn find() -> Self {
        Self { script: variable("HDFS_TESTBED"), folder: variable("HDFS_DIR") }
    }

    fn command(&self, verb: &str, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.script);
        command.args([verb, &self.folder]).args(arguments);
        command
    }

    #[track_caller]
    pub fn run(&self, verb: &str, arguments: &[&str]) {
        output_of(&mut self.command(verb, arguments));
    }

    /// A restarted NameNode refuses that until it has left safe mode.
    pub fn roll(&self) {
        crate::support::wait_for("a roll", || {
            self.command("admin", &["-rollEdits"]).output().unwrap().status.success()
        });
    }

    pub fn site(&self) -> String {
        format!("{}/conf/hdfs-site.xml", self.folder)
    }

    pub fn journal(&self, node: usize) -> String {
        format!("{}/jn{node}", self.folder)
    }

    /// Runs `faults` while clients change the namespace in every way. A fault may well fail a client.
    pub fn under_load(&self, faults: impl FnOnce()) {
        struct SetOnDrop<'a>(&'a AtomicBool);
        impl Drop for SetOnDrop<'_> {
            fn drop(&mut self) {
                self.0.store(true, Ordering::Relaxed);
            }
        }
        let is_over = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| {
                while !is_over.load(Ordering::Relaxed) {
                    self.command("workload", &["10", &fastrand::u32(..1 << 30).to_string()]).output().unwrap();
                }
            });
            let _end = SetOnDrop(&is_over);
            faults();
        });
    }

    /// Rolls, and gives Hadoop's own reading of all finalized segments.
    pub fn final_events(&self) -> Vec<Value> {
        self.roll();
        let mut segments = BTreeMap::<String, PathBuf>::new();
        for entry in (1..=3).flat_map(|node| fs::read_dir(self.journal(node) + "/millrace/current").unwrap().flatten())
        {
            let name = entry.file_name().into_string().unwrap();
            if name.starts_with("edits_0") && !name.contains('.') {
                segments.insert(name, entry.path());
            }
        }
        let events = output_of(Command::new(&self.script).arg("events").args(segments.values()));
        parsed(&lines(str::from_utf8(&events).unwrap()))
    }
}
