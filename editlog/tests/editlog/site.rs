//! Finding the directory and the JournalNodes.

use std::path::Path;

use millrace_editlog::testing::DirectoryWriter;
use millrace_editlog::{EditsDir, HdfsSite};
use tempfile::TempDir;

fn site(root: &Path, name_service: Option<&str>, properties: &[(&str, &str)]) -> HdfsSite {
    let own = |&(name, value): &(&str, &str)| (name.to_owned(), value.replace("${base}", root.to_str().unwrap()));
    HdfsSite::new(&root.join("hdfs-site.xml"), properties.iter().map(own).collect(), name_service)
}

#[test]
fn a_journal_node_is_preferred_to_a_name_node() {
    let root = TempDir::new().unwrap();
    let properties = [
        ("dfs.journalnode.edits.dir", "${base}/jn"),
        ("dfs.namenode.name.dir", "file://${base}/absent, file://${base}/nn"),
        ("dfs.namenode.name.dir.restore", "true"),
    ];
    let site = site(root.path(), None, &properties);
    assert_eq!(site.quorum().unwrap(), None);
    assert!(site.edits_dir().unwrap_err().to_string().contains("names no edits directory on this host"));
    let name_node = DirectoryWriter::name_node(&root.path().join("nn"), 7);
    assert_eq!(site.edits_dir().unwrap().path(), name_node.path());
    let journal_node = DirectoryWriter::journal_node(&root.path().join("jn/prod"), 7);
    assert_eq!(site.edits_dir().unwrap().path(), journal_node.path());
}

#[test]
fn several_name_services_need_a_choice() {
    let root = TempDir::new().unwrap();
    DirectoryWriter::journal_node(&root.path().join("one"), 1);
    let two = DirectoryWriter::journal_node(&root.path().join("two"), 2);
    let properties = [
        ("dfs.journalnode.edits.dir", "${base}"),
        ("dfs.namenode.shared.edits.dir.east", "qjournal://a;b;c/one"),
        ("dfs.namenode.shared.edits.dir.west.nn1", "qjournal://a;b;c/two"),
        ("dfs.namenode.shared.edits.dir.west.nn2", "qjournal://a;b;c/two"),
    ];
    let unchosen = site(root.path(), None, &properties).edits_dir();
    assert!(unchosen.unwrap_err().to_string().contains("choose a name service"));
    assert!(EditsDir::open(root.path()).unwrap_err().to_string().contains("holds several journals"));
    assert_eq!(site(root.path(), Some("west"), &properties).edits_dir().unwrap().path(), two.path());
}

#[test]
fn bad_settings_are_errors_that_name_the_file() {
    let root = TempDir::new().unwrap();
    let error = site(root.path(), None, &[("dfs.namenode.edits.dir", "qjournal://a")]).quorum().unwrap_err();
    assert!(error.to_string().contains("hdfs-site.xml: qjournal://a is not"));
}
