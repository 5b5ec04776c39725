//! Confirmation of the last batch, against imitation JournalNodes on loopback.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use millrace_editlog::testing::DirectoryWriter;
use millrace_editlog::{Quorum, Tailer};
use tempfile::TempDir;

use crate::support::*;

/// Numbers stay below 128, so that each is a varint of one byte.
#[derive(Clone, Copy)]
enum Answer {
    Holds {
        epoch: u8,
        segment: u8,
        last_txid: u8,
    },
    /// Agrees, in replies of this size.
    Padded(usize),
    Refusal,
    Garbage,
    Silence,
}

const AGREES: Answer = Answer::Holds { epoch: 1, segment: 1, last_txid: 2 };
const LAGS: Answer = Answer::Holds { epoch: 1, segment: 1, last_txid: 1 };

struct Node {
    address: String,
    /// The answer, and how many questions there have been.
    state: Arc<Mutex<(Answer, usize)>>,
}

impl Node {
    fn start(answer: Answer) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let node = Self { address: listener.local_addr().unwrap().to_string(), state: Arc::new((answer, 0).into()) };
        let state = node.state.clone();
        thread::spawn(move || {
            for stream in listener.incoming() {
                let state = state.clone();
                thread::spawn(move || serve(stream?, &state));
            }
        });
        node
    }

    fn questions(&self) -> usize {
        self.state.lock().unwrap().1
    }
}

fn serve(mut stream: TcpStream, state: &Mutex<(Answer, usize)>) -> io::Result<()> {
    let delimited = |bytes: &[u8]| [&[bytes.len() as u8], bytes].concat();
    stream.read_exact(&mut [0; 7])?;
    // The first packet is the connection's context, which gets no reply.
    receive(&mut stream)?;
    for call in 1..128 {
        let wants_manifest = String::from_utf8_lossy(&receive(&mut stream)?).contains("getEditLogManifest");
        let answer = {
            let mut state = state.lock().unwrap();
            state.1 += usize::from(wants_manifest);
            state.0
        };
        let success = |body: &[u8]| [delimited(&[0x08, call, 0x10, 0]), delimited(body)].concat();
        let (answer, size) = if let Answer::Padded(size) = answer { (AGREES, size) } else { (answer, 0) };
        let mut reply = match answer {
            Answer::Holds { segment, last_txid, .. } if wants_manifest => {
                success(&[0x0A, 8, 0x0A, 6, 0x08, segment, 0x10, last_txid, 0x18, 1])
            }
            Answer::Holds { epoch, .. } => success(&[0x08, epoch]),
            Answer::Refusal => delimited(&[&[0x08, call, 0x10, 2, 0x2A][..], &delimited(b"no SIMPLE\nstack")].concat()),
            Answer::Garbage => return stream.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n"),
            Answer::Silence | Answer::Padded(_) => continue,
        };
        reply.extend(vec![0; size.saturating_sub(reply.len())]);
        stream.write_all(&[&(reply.len() as u32).to_be_bytes()[..], &reply].concat())?;
    }
    Ok(())
}

fn receive(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut size = [0; 4];
    stream.read_exact(&mut size)?;
    let mut packet = vec![0; u32::from_be_bytes(size) as usize];
    stream.read_exact(&mut packet).map(|()| packet)
}

/// A journal whose last batch is `/last`, at txid 2.
fn idle_journal(nodes: [&Node; 3]) -> (TempDir, DirectoryWriter, Tailer) {
    let (root, mut writer) = journal_node();
    writer.append(&mkdirs(&["/last"]));
    let mut tailer = tail(root.path(), 1);
    let uri = format!("qjournal://{}/prod", nodes.map(|node| node.address.as_str()).join(";"));
    tailer.confirm_with(&Quorum::parse(&uri).unwrap()).unwrap();
    (root, writer, tailer)
}

#[track_caller]
fn assert_held_back_until(tailer: &mut Tailer, mut condition: impl FnMut(&Tailer) -> bool) {
    wait_for(|| {
        let is_over = condition(tailer);
        assert!(paths(tailer).is_empty());
        is_over
    });
}

#[test]
fn a_majority_confirms_the_last_batch_once() {
    let nodes = [Answer::Silence, AGREES, AGREES].map(Node::start);
    let (root, mut writer, mut tailer) = idle_journal(nodes.each_ref());
    wait_for(|| paths(&mut tailer) == ["/last"]);
    writer.append(&mkdirs(&["/next"]));
    writer.commit();
    for tailer in [&mut restart(&tailer, root.path()), &mut tailer] {
        assert_eq!(paths(tailer), ["/next"]);
    }
}

#[test]
fn only_the_same_edit_from_the_same_writer_is_a_vote() {
    let newer_writer = Answer::Holds { epoch: 2, segment: 1, last_txid: 2 };
    let other_segment = Answer::Holds { epoch: 1, segment: 2, last_txid: 9 };
    for answer in [LAGS, newer_writer, other_segment] {
        let nodes = [AGREES, answer, answer].map(Node::start);
        let (_root, _writer, mut tailer) = idle_journal(nodes.each_ref());
        assert_held_back_until(&mut tailer, |_| nodes[0].questions() > 0 && nodes[1].questions() > 2);
        nodes[1].state.lock().unwrap().0 = AGREES;
        wait_for(|| paths(&mut tailer) == ["/last"]);
    }
}

#[test]
fn a_node_that_is_listed_twice_votes_once() {
    let (twice, other) = (Node::start(AGREES), Node::start(LAGS));
    let (_root, _writer, mut tailer) = idle_journal([&twice, &twice, &other]);
    assert_held_back_until(&mut tailer, |_| twice.questions() > 1 && other.questions() > 3);
}

#[test]
fn failures_are_reported_and_the_disk_still_serves() {
    let nodes = [AGREES, Answer::Refusal, Answer::Garbage].map(Node::start);
    let (_root, mut writer, mut tailer) = idle_journal(nodes.each_ref());
    assert_held_back_until(&mut tailer, |tailer| tailer.peer_failures().len() == 2);
    let failures = tailer.peer_failures();
    assert_eq!((&failures[0].address, &*failures[0].reason), (&nodes[1].address, "it refused: no SIMPLE"));
    assert!(failures[1].reason.contains("its RPC port"), "{}", failures[1]);
    writer.commit();
    assert_eq!(paths(&mut tailer), ["/last"]);
}

#[test]
fn a_reply_over_the_limit_is_no_vote() {
    const LIMIT: usize = 256 << 10;
    let nodes = [AGREES, Answer::Padded(LIMIT + 1), Answer::Padded(16 * LIMIT)].map(Node::start);
    let (_root, _writer, mut tailer) = idle_journal(nodes.each_ref());
    assert_held_back_until(&mut tailer, |tailer| tailer.peer_failures().len() == 2);
    assert!(tailer.peer_failures().iter().all(|failure| failure.reason.contains("not a JournalNode's")));

    let nodes = [AGREES, Answer::Padded(LIMIT), LAGS].map(Node::start);
    let (_root, _writer, mut tailer) = idle_journal(nodes.each_ref());
    wait_for(|| paths(&mut tailer) == ["/last"]);
}
