//! Publishers of one topic, with the ZooKeeper that `ZOOKEEPER_CONNECT` names.

use std::process::Command;

use millrace_editlog::testing::DirectoryWriter;
use serde_json::Value;
use zookeeper_client::Client;

use crate::support::kafka::{Topic, bootstrap};
use crate::support::{Ended, Process, Sandbox, variable, wait_until};

pub struct Workers {
    pub sandbox: Sandbox,
    pub topic: Topic,
    pub session_ms: &'static str,
}

impl Workers {
    pub fn new() -> Self {
        let workers = Self { sandbox: Sandbox::new(), topic: Topic::new(1), session_ms: "1500" };
        workers.link("tools", &bootstrap());
        workers
    }

    /// The JournalNode of the worker `name`.
    pub fn journal(&self, name: &str) -> DirectoryWriter {
        self.link(name, &bootstrap());
        DirectoryWriter::journal_node(&self.sandbox.path(name), 1)
    }

    /// Sets where the worker `name` finds Kafka.
    pub fn link(&self, name: &str, address: &str) {
        self.sandbox.write(&format!("{name}.properties"), format!("bootstrap.servers={address}\n"));
    }

    fn command(&self, verb: &str, name: &str) -> Command {
        let mut command = self.sandbox.command(&["edits", verb, "--topic", &self.topic.name]);
        command.args(["--zk.connect", &variable("ZOOKEEPER_CONNECT")]);
        command.args(["--producer.properties.file", &format!("{name}.properties")]);
        command
    }

    /// The worker `name` reads the folder `name`, and keeps its state in `name.state`.
    pub fn publisher(&self, name: &str, flags: &[&str]) -> Command {
        let mut command = self.command("publish", name);
        command.args(["--dfs.edits.dir", name, "--state-dir", &format!("{name}.state")]);
        command.args(["--session-timeout-ms", self.session_ms]).args(flags);
        command
    }

    pub fn start(&self, name: &str, flags: &[&str]) -> Process {
        self.sandbox.spawn(&mut self.publisher(name, flags))
    }

    #[track_caller]
    pub fn drain(&self, name: &str, flags: &[&str]) -> Ended {
        self.start(name, &[flags, &["--drain"]].concat()).wait()
    }

    #[track_caller]
    pub fn tool(&self, verb: &str, flags: &[&str]) -> Ended {
        self.sandbox.spawn(self.command(verb, "tools").args(flags)).wait()
    }

    /// The workers that `edits status` lists, if ZooKeeper answers.
    pub fn members(&self) -> Vec<Value> {
        let status: Value = serde_json::from_str(&self.tool("status", &["--json"]).stdout).unwrap_or_default();
        status["workers"].as_array().cloned().unwrap_or_default()
    }

    /// Waits until `edits status` gives `worker` that role, and returns what it says of it.
    #[track_caller]
    pub fn wait_for_role(&self, worker: &Process, role: &str) -> Value {
        let is_it = |member: &Value| member["pid"] == worker.id() && member["role"] == role;
        wait_until(&format!("a worker to be {role}"), || self.members().into_iter().find(is_it))
    }

    pub fn lose_store(&self, name: &str) {
        std::fs::remove_dir_all(self.sandbox.path(&format!("{name}.state"))).unwrap();
    }

    pub fn lose_mirror(&self) {
        let zookeeper = ZooKeeper::connect();
        let path = format!("/millrace/edits/{}/position", self.topic.name);
        zookeeper.runtime.block_on(zookeeper.client.delete(&path, None)).unwrap();
    }
}

pub struct ZooKeeper {
    pub client: Client,
    pub runtime: tokio::runtime::Runtime,
}

impl ZooKeeper {
    pub fn connect() -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).build().unwrap();
        Self { client: runtime.block_on(Client::connect(&variable("ZOOKEEPER_CONNECT"))).unwrap(), runtime }
    }
}
