//! A running HDFS on loopback. `MILLRACE_SHARED` holds its script, and `MILLRACE_HDFS` is its folder.

use std::path::PathBuf;
use std::process::Command;

use hdfs_native::sync::{Client, ClientBuilder};
use parking_lot::{Mutex, RwLock, RwLockReadGuard, RwLockWriteGuard};
use rustix::process::{Pid, Signal, kill_process};

use super::decode;
use crate::support::{Sandbox, output_of, variable};

/// A test that stops a server has the cluster to itself.
static TURNS: RwLock<()> = RwLock::new(());

pub fn shared_turn() -> RwLockReadGuard<'static, ()> {
    TURNS.read()
}

pub fn sole_turn() -> RwLockWriteGuard<'static, ()> {
    TURNS.write()
}

pub fn folder_from(name: &str) -> PathBuf {
    variable(name).into()
}

pub struct Testbed {
    pub folder: PathBuf,
    pub url: String,
    /// A new folder on HDFS for one test.
    pub out: String,
}

impl Testbed {
    pub fn new() -> Self {
        Self::at(folder_from("MILLRACE_HDFS"))
    }

    pub fn at(folder: PathBuf) -> Self {
        let facts = std::fs::read_to_string(folder.join("env")).unwrap();
        let url = facts.lines().find_map(|line| line.strip_prefix("HDFS_URL=")).unwrap().to_owned();
        Self { folder, url, out: format!("/tests/{:016x}", fastrand::u64(..)) }
    }

    /// Runs a verb of the testbed's script.
    #[track_caller]
    pub fn run(&self, verb: &str, arguments: &[&str]) -> Vec<u8> {
        let script = folder_from("MILLRACE_SHARED").join("testbed/hdfs");
        output_of(Command::new(script).arg(verb).arg(&self.folder).args(arguments).env("HADOOP_USER_NAME", "hdfs"))
    }

    pub fn signal(&self, node: &str, signal: Signal) {
        let pid = std::fs::read_to_string(self.folder.join(format!("{node}.pid"))).unwrap();
        kill_process(Pid::from_raw(pid.trim().parse().unwrap()).unwrap(), signal).unwrap();
    }

    /// As the superuser.
    pub fn client(&self) -> Client {
        let conf = self.folder.join("conf");
        let builder = ClientBuilder::new().with_url(&self.url).with_config_dir(conf.to_str().unwrap());
        let keytab = self.folder.join("hdfs.keytab");
        match keytab.exists() {
            true => builder.with_kerberos_principal("hdfs/localhost").with_kerberos_keytab(keytab.to_str().unwrap()),
            false => builder.with_user("hdfs"),
        }
        .build()
        .unwrap()
    }

    /// A flow into `out`, which anyone may write.
    pub fn sandbox(&self, changes: &str) -> Sandbox {
        self.client().mkdirs(&self.out, 0o777, true).unwrap();
        Sandbox::with_flow(&format!("sinks.k1.hdfs.path = {}{}\n{changes}", self.url, self.out))
    }

    /// The path and the length of each file under `out`.
    pub fn files(&self) -> Vec<(String, usize)> {
        let listed = self.client().list_status(&self.out, true).unwrap();
        listed.into_iter().filter(|file| !file.isdir).map(|file| (file.path, file.length)).collect()
    }

    pub fn read(&self, path: &str, length: usize) -> Vec<u8> {
        // All clients of a process share their DataNode connections, and each connection dies with the client that
        // made it. So one that ended during another's read would fail that read.
        static ONE_READER: Mutex<()> = Mutex::new(());
        let _turn = ONE_READER.lock();
        let client = self.client();
        let file = client.read(path).unwrap();
        file.read_range(0, length).unwrap().to_vec()
    }

    /// Reads and removes what is published, as a downstream job would. No lease may be left on it.
    pub fn consume(&self) -> Vec<String> {
        let (client, mut lines) = (self.client(), Vec::new());
        for (path, length) in self.files() {
            if !path.ends_with(".tmp") && !path.contains("/.") {
                assert!(client.recover_lease(&path).unwrap(), "{path} is published, and still open");
                lines.extend(decode::lines(&path, &self.read(&path, length)));
                client.delete(&path, false).unwrap();
            }
        }
        lines
    }

    /// The same, when nothing may be left in use.
    #[track_caller]
    pub fn consume_all(&self) -> Vec<String> {
        let lines = self.consume();
        assert_eq!(self.files(), []);
        lines
    }
}

/// Writes a Hadoop config file into the sandbox.
pub fn write_site(sandbox: &Sandbox, file: &str, properties: &[(&str, &str)]) {
    let property =
        |(name, value): &(&str, &str)| format!("<property><name>{name}</name><value>{value}</value></property>");
    let text = format!("<configuration>{}</configuration>", properties.iter().map(property).collect::<String>());
    sandbox.write(file, text);
}
