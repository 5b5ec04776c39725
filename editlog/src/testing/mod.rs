//! Writes segments and edits directories, for tests and benchmarks. Everything here panics when I/O fails.

mod directory;
mod edit;

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

pub use directory::DirectoryWriter;
pub use edit::Edit;

use crate::decode::frame;
use crate::quorum::rpc;
use crate::segment::Segment;
use crate::{Chunk, Layout};

/// The header of layout -63, which [`Edit`]s are encoded for.
pub const HEADER: [u8; 8] = [0xFF, 0xFF, 0xFF, 0xC1, 0, 0, 0, 0];

/// Writes a finalized segment of exactly these edits into `directory`, and returns its path.
pub fn write_segment(directory: &Path, first_txid: u64, edits: impl IntoIterator<Item = Edit>) -> PathBuf {
    let draft = directory.join("edits.draft");
    let mut file = BufWriter::new(File::create(&draft).expect("create a segment"));
    file.write_all(&HEADER).expect("write a header");
    let mut last = None;
    for (txid, edit) in (first_txid..).zip(edits) {
        file.write_all(&edit.record(txid)).expect("write a record");
        last = Some(txid);
    }
    file.flush().expect("write a segment");
    let path = directory.join(Segment { first: first_txid, last }.file_name());
    std::fs::rename(draft, &path).expect("name a segment");
    path
}

/// Frames the records at the start of `bytes` without a file, and treats their checksums as right.
pub fn chunk_ignoring_checksums(layout: Layout, bytes: &[u8]) -> Option<Chunk> {
    let run = frame::scan(bytes, layout, None, u64::MAX, false).0?;
    let bytes = bytes[..run.size].to_vec();
    Some(Chunk { path: Path::new("memory").into(), layout, offset: 0, run, bytes, verified: true })
}

/// Whether `reply`, as a JournalNode's answer to the first call, says that the first segment reaches txid 2.
pub fn read_journal_reply(reply: &[u8]) -> bool {
    rpc::result_of(reply, 1).and_then(|manifest| rpc::manifest_holds(&manifest, 1, 2)).unwrap_or(false)
}
