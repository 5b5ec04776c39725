//! The rules of the source tree.

use std::fs;
use std::path::{Path, PathBuf};

/// The modules of `src`, lowest first. Each may use only those of earlier rows.
const LAYERS: &[&[&str]] = &[
    &["config", "event", "system"],
    &["avro", "election", "monitor", "tls"],
    &["checkpoint", "net"],
    &["kafka", "telemetry"],
    &["channel", "interceptor", "selector", "sink", "source"],
    &["agent"],
    &["cli", "embed"],
    &["internals", "lib", "main", "native"],
];
/// It exists only in unit tests, so it may use any module, and any module's test code may use it.
const SIMULATOR: &str = "simulation";
const MAX_LINES: usize = 600;

/// Each Rust file at or under `path`, with its text.
fn rust_files(path: &Path) -> Vec<(PathBuf, String)> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| rust_files(&entry.unwrap().path())).collect(),
        Err(_) if path.extension() == Some("rs".as_ref()) => vec![(path.into(), fs::read_to_string(path).unwrap())],
        Err(_) => Vec::new(),
    }
}

fn layer_of(module: &str) -> usize {
    let layer = LAYERS.iter().position(|modules| modules.contains(&module));
    layer.unwrap_or_else(|| panic!("give the module `{module}` a row in LAYERS"))
}

/// The module after each `crate::`, or each of a list such as `crate::{sink, source::Start}`.
fn modules_used(text: &str) -> Vec<&str> {
    let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
    let paths = code.flat_map(|line| line.split("crate::").skip(1));
    let paths = paths.flat_map(|path| path.strip_prefix('{').map_or(vec![path], |list| list.split(',').collect()));
    paths.filter_map(|path| path.trim_start().split(|c: char| !c.is_ascii_lowercase() && c != '_').next()).collect()
}

#[test]
fn dependencies_point_one_way() {
    assert_eq!(modules_used("use crate::net::{A, b};\nuse crate::{sink, source::C};"), ["net", "sink", "source"]);
    for entry in fs::read_dir("src").unwrap() {
        let path = entry.unwrap().path();
        let module = path.file_stem().unwrap().to_str().unwrap();
        if module == SIMULATOR {
            continue;
        }
        for (file, text) in rust_files(&path) {
            for used in modules_used(&text).into_iter().filter(|used| ![module, SIMULATOR, ""].contains(used)) {
                assert!(layer_of(used) < layer_of(module), "{file:?} uses `{used}`, which is not below `{module}`");
            }
        }
    }
}

#[test]
fn no_file_is_too_long() {
    let folders = ["benches", "compat", "editlog", "examples", "fuzz", "src", "storage", "tests"];
    for folder in folders {
        let files = rust_files(folder.as_ref());
        assert!(!files.is_empty(), "{folder} holds no Rust");
        for (file, text) in files {
            assert!(text.lines().count() <= MAX_LINES, "{file:?} has over {MAX_LINES} lines: split it by job");
        }
    }
}
