//! A name service of two NameNodes that share a folder of edits.

use std::process::Command;

use super::outages::Flow;
use super::testbed::{Testbed, sole_turn, write_site};
use crate::support::{Process, Sandbox, output_of};

/// Its ports follow those of the testbed.
const PORT_OFFSET: u16 = 20;

struct Pair {
    home: Sandbox,
    class_path: String,
}

impl Pair {
    fn configure(testbed: &Testbed) -> Self {
        let (home, base) =
            (Sandbox::new(), testbed.url.rsplit(':').next().unwrap().parse::<u16>().unwrap() + PORT_OFFSET);
        let folder = |name: &str| format!("file://{}", home.path(name).display());
        let addresses = [
            "dfs.namenode.rpc-address.pair.a",
            "dfs.namenode.rpc-address.pair.b",
            "dfs.namenode.http-address.pair.a",
            "dfs.namenode.http-address.pair.b",
            "dfs.datanode.address",
            "dfs.datanode.ipc.address",
            "dfs.datanode.http.address",
            "dfs.datanode.http.internal.address",
        ];
        let addresses: Vec<_> =
            addresses.into_iter().zip(base..).map(|(key, port)| (key, format!("127.0.0.1:{port}"))).collect();
        let (names, edits, data) = (folder("names-${node}"), folder("edits"), folder("data"));
        let mut site = vec![
            ("fs.defaultFS", "hdfs://pair"),
            ("dfs.nameservices", "pair"),
            ("dfs.ha.namenodes.pair", "a,b"),
            ("dfs.ha.namenode.id", "${node}"),
            ("dfs.namenode.name.dir", &names),
            ("dfs.namenode.shared.edits.dir", &edits),
            ("dfs.datanode.data.dir", &data),
            ("dfs.datanode.hostname", "127.0.0.1"),
            ("dfs.replication", "1"),
            ("dfs.heartbeat.interval", "1"),
            ("dfs.namenode.resource.du.reserved", "0"),
            ("dfs.permissions.enabled", "false"),
        ];
        site.extend(addresses.iter().map(|(key, address)| (*key, address.as_str())));
        write_site(&home, "conf/hdfs-site.xml", &site);
        home.write("env", "HDFS_URL=hdfs://pair\n");
        let class_path = Testbed::at(home.root().into()).run("classpath", &[]);
        Self { home, class_path: String::from_utf8(class_path).unwrap().trim().to_owned() }
    }

    fn java(&self, node: &str, class: &str, arguments: &[&str]) -> Command {
        let mut java = Command::new("java");
        java.args([
            "-Xmx256m",
            "-XX:TieredStopAtLevel=1",
            "-XX:+UseSerialGC",
            "-Dlog.level=INFO",
            "-cp",
            &self.class_path,
        ]);
        java.args(
            ["java.lang", "java.nio", "sun.nio.ch"].map(|name| format!("--add-opens=java.base/{name}=ALL-UNNAMED")),
        );
        java.arg(format!("-Dnode={node}")).arg(format!("org.apache.hadoop.hdfs.{class}")).args(arguments);
        java
    }

    fn serve(&self, node: &str, class: &str) -> Process {
        let class = format!("org.apache.hadoop.hdfs.server.{class}");
        self.home.spawn(&mut self.java(node, "server.namenode.Daemon", &[&class]))
    }

    fn activate(&self, node: &str) {
        output_of(&mut self.java(node, "tools.DFSHAAdmin", &["-transitionToActive", "--forceactive", node]));
    }
}

#[test]
#[ignore = "needs Hadoop"]
fn the_sink_follows_a_failover_when_the_active_namenode_is_killed() {
    let (_turn, pair) = (sole_turn(), Pair::configure(&Testbed::new()));
    output_of(&mut pair.java("a", "server.namenode.NameNode", &["-format", "-nonInteractive"]));
    output_of(Command::new("cp").arg("-r").args(["names-a", "names-b"].map(|name| pair.home.path(name))));
    let mut name_nodes = ["a", "b"].map(|node| pair.serve(node, "namenode.NameNode"));
    let _data_node = pair.serve("a", "datanode.DataNode");
    name_nodes.iter_mut().for_each(|node| _ = node.wait_for_log("processReport"));
    pair.activate("a");

    let mut flow = Flow::start(Testbed::at(pair.home.root().into()), "");
    flow.feed(100);
    flow.wait_for_all();
    flow.feed(50_000);
    flow.wait_for_open_file();
    let [active, _standby] = name_nodes;
    active.kill();
    pair.activate("b");
    flow.feed(100);
    flow.finish();
}
