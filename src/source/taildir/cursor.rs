//! How far a file has been read, and the evidence that it still holds what was read.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::event::{Record, can_grow};
use crate::system::{FileStamp, InputFile};

pub const HEAD_BYTES: usize = 256;
const TAIL_BYTES: usize = 1024;

/// The inode, and the time of birth that tells a reused inode from its former file.
pub type Identity = (u64, Option<i64>);

pub fn identity_of(stamp: &FileStamp) -> Identity {
    (stamp.inode, stamp.born_ns)
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Cursor {
    pub identity: Identity,
    /// The last path of the file that a group took. It may since have been renamed to one that none takes.
    path: Vec<u8>,
    pub offset: u64,
    /// How many lines lie before `offset`, if all of them were read here.
    pub lines: Option<u64>,
    /// The largest size that the file was seen to have, which tells how much a truncation took.
    pub size: u64,
    /// The first bytes that were read.
    head: Vec<u8>,
    /// Of the last bytes that were read.
    tail_hash: u32,
}

impl Record for Cursor {
    const NAME: &str = "taildir cursor";
    const VERSION: u8 = 1;

    fn is_sound(&self) -> bool {
        can_grow(&[self.offset, self.lines.unwrap_or(0), self.size])
            && self.head.len() <= HEAD_BYTES
            && (self.offset > 0 || self.tail_hash == crc32fast::hash(&[]))
    }
}

#[test]
fn a_cursor_keeps_its_bytes() {
    let (path, head) = (b"/p".to_vec(), b"h".to_vec());
    Cursor { identity: (2, Some(300)), path, offset: 3, lines: Some(4), size: 5, head, tail_hash: 300 }
        .assert_stored_as(b"\x01\x02\x01\xd8\x04\x02/p\x03\x01\x04\x05\x01h\xac\x02");
}

pub fn read(file: &dyn InputFile, offset: u64, size: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.read_at(offset, size, &mut bytes)?;
    Ok(bytes)
}

pub fn bytes_before(file: &dyn InputFile, offset: u64) -> io::Result<Vec<u8>> {
    let size = offset.min(TAIL_BYTES as u64);
    read(file, offset - size, size as usize)
}

impl Cursor {
    pub fn at_start(path: &Path, identity: Identity) -> Self {
        let (path, tail_hash) = (path.as_os_str().as_bytes().to_vec(), crc32fast::hash(&[]));
        Self { identity, path, offset: 0, lines: Some(0), size: 0, head: Vec::new(), tail_hash }
    }

    pub fn path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.path))
    }

    pub fn set_path(&mut self, path: &Path) {
        self.path = path.as_os_str().as_bytes().to_vec();
    }

    /// The bytes before the offset, unless `file` no longer holds what was read.
    pub fn verify(&self, file: &dyn InputFile) -> io::Result<Option<Vec<u8>>> {
        let tail = bytes_before(file, self.offset)?;
        let is_intact = tail.len() as u64 == self.offset.min(TAIL_BYTES as u64)
            && crc32fast::hash(&tail) == self.tail_hash
            && (self.offset <= TAIL_BYTES as u64 || read(file, 0, self.head.len())? == self.head);
        Ok(is_intact.then_some(tail))
    }

    /// Whether `file` shows no sign of a truncation. While nothing is read, only its size can show one.
    pub fn fits(&self, file: &dyn InputFile) -> io::Result<bool> {
        if self.offset == 0 { Ok(file.stamp()?.size >= self.size) } else { Ok(self.verify(file)?.is_some()) }
    }

    /// Whether a file that begins with `head` begins as this one did, as far as both go.
    pub fn has_head(&self, head: &[u8]) -> bool {
        self.head.iter().zip(head).all(|(own, other)| own == other)
    }

    /// Moves past `text`, which holds `lines` lines. `tail` is what `verify` gave.
    pub fn advance(&mut self, mut tail: Vec<u8>, text: &[u8], lines: u64) {
        self.head.extend(text.iter().take(HEAD_BYTES - self.head.len()));
        tail.extend_from_slice(&text[text.len().saturating_sub(TAIL_BYTES)..]);
        self.tail_hash = crc32fast::hash(&tail[tail.len().saturating_sub(TAIL_BYTES)..]);
        self.offset += text.len() as u64;
        self.lines = self.lines.map(|before| before + lines);
    }

    /// Takes all of `file` before `offset` as read.
    pub fn skip_to(&mut self, file: &dyn InputFile, offset: u64) -> io::Result<()> {
        let head = read(file, 0, offset.min(HEAD_BYTES as u64) as usize)?;
        self.tail_hash = crc32fast::hash(&bytes_before(file, offset)?);
        (self.head, self.offset, self.lines) = (head, offset, Some(0).filter(|_| offset == 0));
        Ok(())
    }
}
