//! The table of `docs/limits.md`. Each figure is read from there, so the table and the binary cannot part.

use std::collections::BTreeSet;
use std::process::Command;

use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::support::{Ended, Process, Sandbox};

/// For each row: a test's name, the row, how many times its limit is far past it, the refusal, and a [`Probe`].
macro_rules! edges {
    ($($test:ident: $row:literal, $far:literal, $refusal:literal, $probe:expr;)*) => {
        pub const ROWS: &[&str] = &[$($row),*];
        $(
            #[test]
            fn $test() {
                super::assert_edge($row, $far, $refusal, $probe);
            }
        )*
    };
}

mod config;
mod events;
mod figures;
mod files;
mod network;

const TABLE: &str = include_str!("../../../docs/limits.md");
const MEMORY_CAP_BYTES: u64 = 2 << 30;
const CPU_CAP_SECONDS: u64 = 60;
/// Events go nowhere, and never touch the disk.
const DISCARDS: &str = "channels.c1\n channels.c1.type = memory\n sinks.k1.hdfs\n sinks.k1.type = null\n";

/// Gives the binary input of one size. If that is not taken whole, the error is all that the binary said.
type Probe = fn(usize) -> Fate;
type Fate = Result<(), String>;

/// What each row is about, and its limit as a plain number.
fn rows() -> impl Iterator<Item = (&'static str, usize)> {
    TABLE.lines().filter(|line| line.starts_with('|')).skip(2).map(|line| {
        let cells: Vec<_> = line.split('|').map(str::trim).collect();
        let (number, unit) = cells[3].split_once(' ').unwrap_or((cells[3], ""));
        let shift = ["KiB", "MiB"].iter().position(|&known| known == unit).map_or(0, |place| 10 * (place + 1));
        (cells[2], number.replace(',', "").parse::<usize>().unwrap() << shift)
    })
}

fn limit_of(row: &str) -> usize {
    rows().find(|(what, _)| *what == row).unwrap_or_else(|| panic!("the table has no row {row:?}")).1
}

fn assert_edge(row: &str, far: usize, refusal: &str, probe: Probe) {
    let limit = limit_of(row);
    probe(limit).unwrap_or_else(|said| panic!("{limit} is refused: {said:.3000}"));
    for size in [limit + 1, limit * far] {
        let said = probe(size).err().unwrap_or_else(|| panic!("{size} is taken"));
        assert!(said.contains(refusal), "{size} is refused with no {refusal:?}: {said:.3000}");
    }
}

fn spawn(sandbox: &Sandbox, command: &mut Command) -> Process {
    let process = sandbox.spawn(command);
    for (resource, cap) in [(Resource::Data, MEMORY_CAP_BYTES), (Resource::Cpu, CPU_CAP_SECONDS)] {
        let cap = Rlimit { current: Some(cap), maximum: Some(cap) };
        prlimit(Pid::from_raw(process.id() as i32), resource, cap).unwrap();
    }
    process
}

/// The input was taken if the binary ended well and said `sign`. Passing a cap, which ends it by a signal, is no refusal.
fn judge(ended: Ended, sign: &str) -> Fate {
    let said = ended.stdout + ended.log.as_str();
    assert!(matches!(ended.status.code(), Some(0..=2)) && !said.contains("panicked"), "{}: {said:.3000}", ended.status);
    if ended.status.success() && said.contains(sign) { Ok(()) } else { Err(said) }
}

fn run(sandbox: &Sandbox, words: &str, sign: &str) -> Fate {
    judge(spawn(sandbox, &mut sandbox.command(&words.split(' ').collect::<Vec<_>>())).wait(), sign)
}

fn check(sandbox: &Sandbox) -> Fate {
    run(sandbox, "check -f agent.conf", "ok, with")
}

/// Whether the first line of `text` gets to say `sign` in `check --sample`.
fn sample(changes: &str, text: &str, sign: &str) -> Fate {
    let sandbox = Sandbox::with_flow(changes);
    sandbox.write("sample", text);
    run(&sandbox, "check -f agent.conf --sample sample", sign)
}

/// Whether exactly `events` are delivered.
fn drain(sandbox: &Sandbox, events: usize) -> Fate {
    run(sandbox, "agent -n a1 -f agent.conf --drain", &format!("delivered {events},"))
}

/// `text`, and as many of `filler` as make it `size` bytes long.
fn padded(text: &str, filler: &str, size: usize) -> String {
    [text, &filler.repeat(size - text.len())].concat()
}

#[test]
fn every_row_has_a_test_and_only_those_that_are_not_driven_are_marked() {
    let driven = [config::ROWS, events::ROWS, files::ROWS, network::ROWS].concat();
    let marked = figures::FIGURES.iter().map(|(row, ..)| format!("{row} †"));
    let tested: BTreeSet<_> = driven.into_iter().map(str::to_owned).chain(marked).collect();
    let listed: BTreeSet<_> = rows().map(|(what, _)| what.to_owned()).collect();
    assert_eq!(listed.len(), rows().count(), "two rows have one name");
    assert_eq!(Vec::from_iter(listed.symmetric_difference(&tested)), [""; 0]);
}
