//! Escapes in the path of a file sink. The lines are a folder, a prefix, a zone, a rounding, and then events, whose
//! fields are the headers `timestamp`, `a` and `b`.

use std::path::{Component, Path};

use millrace::internals::{Batch, Preview};

use crate::input::{batch_of, component, lines, text};
use crate::memory::NOW_MS;
use crate::world::World;

/// Each event lands inside the sink's folder, where expanding its path alone puts it, or else is set aside.
pub fn run(bytes: &[u8]) -> bool {
    let [folder, prefix, zone, rounding, events] = lines(bytes);
    let (path, prefix, zone, rounding) = (format!("/out/{}", text(folder)), text(prefix), text(zone), text(rounding));
    // The config itself may lead anywhere.
    if [&path, &prefix].iter().any(|part| part.contains("..") || part.contains("${")) {
        return false;
    }
    let (value, unit) = rounding.split_once(' ').unwrap_or(("1", "second"));
    let keys = [
        ("type", "hdfs"),
        ("hdfs.path", &path),
        ("hdfs.filePrefix", &prefix),
        ("hdfs.timeZone", &zone),
        ("hdfs.round", if rounding.is_empty() { "false" } else { "true" }),
        ("hdfs.roundValue", value),
        ("hdfs.roundUnit", unit),
    ];
    let (world, mut batch) = (World::new(), batch_of(events, &["timestamp", "a", "b"]));
    let Some(mut sink) = world.file_sink(&keys) else { return false };
    let preview = Preview::of(&component(&keys).agent("x")).unwrap();
    let mut expected: Vec<_> =
        (0..batch.len() as u32).map(|event| preview.path(&batch.select(&[event]), NOW_MS).ok()).collect();
    batch.replace_bodies(Batch::from_lines((0..batch.len()).flat_map(|n| format!("{n}\n").into_bytes()).collect()));

    let rejects = world.write(&mut *sink, batch, true).expect("no event stops the sink");
    assert_eq!(rejects, expected.iter().filter(|url| url.is_none()).count());
    let files = world.disk.files();
    for (file, content) in &files {
        assert!(file.starts_with("/out") && file.components().all(|part| part != Component::ParentDir), "{file:?}");
        let stem = file.to_str().unwrap().trim_end_matches(|character: char| character.is_ascii_digit());
        for event in text(content).lines() {
            let url = expected[event.parse::<usize>().unwrap()].take().expect("each event is written once");
            assert_eq!(Path::new(&format!("{stem}*")), Path::new(url.strip_prefix("file://").unwrap()));
        }
    }
    assert!(expected.iter().all(Option::is_none), "an event is lost");
    !files.is_empty()
}
