//! The rows that are too costly to drive past, or that need a server. Each figure is checked against the code.

use std::fs;
use std::path::Path;

/// A row, the file or folder that holds its figure, and the text that stands before the figure on its line.
pub const FIGURES: &[(&str, &str, &str)] = &[
    ("A config filter's time", "src/config", "const COMMAND_LIMIT"),
    ("Steps from each starting position", "compat/src/regex", "const QUICK"),
    ("The linear engine's automaton", "compat/src/regex", "const MAX_AUTOMATON_BYTES"),
    ("Steps of a search that must backtrack", "compat/src/regex", "const THOROUGH"),
    ("Stack of such a search", "compat/src/regex", "const MAX_STACK_BYTES"),
    ("Depth of a script's expressions", "src/interceptor", "const MAX_NESTING:"),
    ("Depth of expressions in a function", "src/interceptor", "const MAX_NESTING_IN_FUNCTIONS"),
    ("Steps of a script for one event, `maxOperations`", "src/interceptor", "\"maxOperations\" or"),
    ("Files in one listing of a spool folder", "src/source/spooldir", "const MAX_LISTED"),
    ("Files that one taildir source keeps open", "src/source/taildir", "const MAX_OPEN_FILES"),
    ("A line that exec logs of a command's errors", "src/source/exec", "const MAX_LOGGED_BYTES"),
    ("A tracker file", "src/source/spooldir", "const MAX_TRACKER_BYTES"),
    ("Events in a file channel, `capacity`", "src/channel/settings.rs", "\"capacity\" or"),
    ("Bytes that a memory channel takes, whatever its `capacity`", "src/channel", "const MEMORY_FLOOR_BYTES"),
    ("Free disk, `minimumRequiredSpace`", "src/channel", "\"minimumRequiredSpace\" or"),
    ("Events that wait on disk for a Kafka channel's topic", "src/channel", "const UNSENT_CAPACITY"),
    ("Open files of one sink, `hdfs.maxOpenFiles`", "src/sink/hdfs", "\"maxOpenFiles\" or"),
    ("Events held for files that cannot be synced", "src/agent", "const MAX_HELD_BYTES"),
    ("Clients of one port, `maxConnections`", "src/net", "\"maxConnections\" or"),
    ("A handshake, request or answer, `requestTimeout`", "src/net", "RPC: Self = Self { request: Duration::from_mins"),
    (
        "The same for netcat and syslog, and a pause inside a line",
        "src/net",
        "LINES: Self = Self { request: Duration::from_mins",
    ),
    ("Silence of an http client, `idleTimeout`", "src/net", "idle: Some(Duration::from_mins"),
    ("Silence of an avro or thrift client", "src/net", "idle: Some(Duration::from_hours"),
    ("Requests of that size under way on one port", "src/net", "const SHARED_REQUEST_BYTES"),
    ("The body of an answer to the http sink", "src/net/http", "const MAX_BODY_BYTES"),
    ("A record that is sent, `max.request.size`", "src/sink/kafka", "with_default(\"message.max.bytes\""),
    ("Headers of a record that is read", "src/kafka", "const MAX_HEADER_NAMES"),
    ("The packed list of a partition's open files", "src/sink/files", "const NOTE_BYTES"),
    ("The same, before layout -56", "editlog/src", "const MAX_UNFRAMED_SIZE"),
    ("A JournalNode's reply", "editlog/src", "const MAX_REPLY_SIZE"),
    ("Marks", "src/cli", "const MAX_MARKS"),
    ("Rows of the checkpoints' history", "storage/src", "const MAX_HISTORY_ROWS"),
    ("An error on the status page", "src/monitor", "const MAX_MESSAGE_CHARS"),
    ("Events of one call", "src/embed", "const MAX_PUT_BYTES"),
];

fn code_under(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| code_under(&entry.unwrap().path())).collect(),
        Err(_) => fs::read_to_string(path).unwrap(),
    }
}

/// The first number of `code`, which may be shifted.
fn figure_in(code: &str) -> Option<usize> {
    let mut words = code.split(|c: char| !c.is_alphanumeric() && !"_<".contains(c)).filter(|word| !word.is_empty());
    let number: usize = words.find_map(|word| word.replace('_', "").parse().ok())?;
    Some(if words.next() == Some("<<") { number << words.next()?.parse::<u32>().ok()? } else { number })
}

#[test]
fn each_is_what_the_code_says() {
    for (row, place, before) in FIGURES {
        let code = code_under(&Path::new(env!("CARGO_MANIFEST_DIR")).join(place));
        let figure = code.split_once(before).and_then(|(_, rest)| figure_in(rest.lines().next()?));
        assert_eq!(figure, Some(super::limit_of(&format!("{row} †"))), "{row}: `{before}` in {place}");
    }
}
