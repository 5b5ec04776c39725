//! One libFuzzer program for all targets, since each program costs a link with RocksDB. `FUZZ_TARGET` picks one.

#![no_main]

mod blocks;
mod config;
mod edits;
mod fields;
mod input;
mod memory;
mod network;
mod paths;
mod positions;
mod regex;
mod side_files;
mod spooled_files;
mod world;

use std::sync::LazyLock;

/// Panics only on a fault of the product. Returns whether the input was understood, and not just refused.
type Target = fn(&[u8]) -> bool;

const TARGETS: [(&str, Target); 10] = [
    ("blocks", blocks::run),
    ("config", config::run),
    ("edits", edits::run),
    ("fields", fields::run),
    ("network", network::run),
    ("paths", paths::run),
    ("positions", positions::run),
    ("regex", regex::run),
    ("side_files", side_files::run),
    ("spooled_files", spooled_files::run),
];

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    millrace::internals::host::stay_offline();
    let wanted = std::env::var("FUZZ_TARGET").unwrap_or_default();
    let found = TARGETS.iter().find(|(name, _)| *name == wanted);
    found.unwrap_or_else(|| panic!("FUZZ_TARGET must be one of {:?}", TARGETS.map(|(name, _)| name))).1
});

/// For seeds, which are of no use once a change of format has made them garbage.
static MUST_UNDERSTAND: LazyLock<bool> = LazyLock::new(|| std::env::var_os("FUZZ_MUST_UNDERSTAND").is_some());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    assert!(TARGET(bytes) || !*MUST_UNDERSTAND, "the input was refused");
});
