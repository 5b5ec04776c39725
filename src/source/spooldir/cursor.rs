//! How far each spooled file has been read, and whether it is still the same file.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::deserializer::Place;
use super::set_aside;
use super::settings::{Completion, Spool};
use crate::event::{Mark, Record, can_grow};
use crate::source::SourceContext;
use crate::system::{FileStamp, InputFile, is_absent};

const HASHED_BYTES: u64 = 1024;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Cursor {
    inode: u64,
    born_ns: Option<i64>,
    pub place: Place,
    /// Of the first and the last kilobyte that were read.
    hash: u32,
    pub is_finished: bool,
}

impl Record for Cursor {
    const NAME: &str = "spooldir cursor";
    const VERSION: u8 = 1;

    fn is_sound(&self) -> bool {
        can_grow(&[self.place.offset, self.place.records])
    }
}

#[test]
fn a_cursor_keeps_its_bytes() {
    let place = Place { offset: 3, records: 4, note: 5 };
    Cursor { inode: 2, born_ns: Some(300), place, hash: 300, is_finished: true }
        .assert_stored_as(b"\x01\x02\x01\xd8\x04\x03\x04\x05\xac\x02\x01");
}

impl Cursor {
    /// Brings the rest up to date with `place`.
    pub fn advance(&mut self, file: &dyn InputFile, stamp: &FileStamp) -> io::Result<()> {
        (self.inode, self.born_ns) = (stamp.inode, stamp.born_ns);
        self.hash = hash_before(file, self.place.offset)?;
        self.is_finished = self.place.offset >= stamp.size;
        Ok(())
    }

    fn has_inode_of(&self, stamp: &FileStamp) -> bool {
        (self.inode, self.born_ns) == (stamp.inode, stamp.born_ns)
    }

    fn fits(&self, file: &dyn InputFile, stamp: &FileStamp) -> io::Result<bool> {
        // An editor that mends a file gives it a new inode. But a copy of a finished file is new input.
        let may_be_same = (self.has_inode_of(stamp) || !self.is_finished) && stamp.size >= self.place.offset;
        Ok(may_be_same && hash_before(file, self.place.offset)? == self.hash)
    }
}

fn hash_before(file: &dyn InputFile, offset: u64) -> io::Result<u32> {
    let (size, mut bytes) = (offset.min(HASHED_BYTES), Vec::new());
    file.read_at(0, size as usize, &mut bytes)?;
    file.read_at(offset - size, size as usize, &mut bytes)?;
    Ok(crc32fast::hash(&bytes))
}

/// The cursors of one spool folder, as they stand after the pieces that were handed out.
pub struct Cursors {
    prefix: Vec<u8>,
    by_name: HashMap<PathBuf, Cursor>,
    changes: Vec<Mark>,
    /// Those from the store whose files have not yet been looked for with success.
    unchecked: Vec<PathBuf>,
    /// Those that the store lists as set aside, by their whole paths.
    set_aside: HashSet<PathBuf>,
    root: PathBuf,
    context: SourceContext,
}

impl Cursors {
    pub fn load(spool: &Spool, root: &Path, context: &SourceContext) -> Result<Self> {
        // Sources that leave their input alone may read the same files, each with a tracker folder of its own.
        let tracker = if spool.completion == Completion::Track { spool.tracker.as_os_str().as_bytes() } else { b"" };
        let prefix = [b"spooldir/", root.as_os_str().as_bytes(), b"\0", tracker, b"\0"].concat();
        let stored = context.store.marks(&prefix)?;
        let (by_name, changes, unchecked, set_aside) = Default::default();
        let mut cursors =
            Self { prefix, by_name, changes, unchecked, set_aside, root: root.to_owned(), context: context.clone() };
        for (name, value) in stored {
            let (name, cursor) = (PathBuf::from(OsString::from_vec(name)), Cursor::decode(&value)?);
            cursors.unchecked.push(name.clone());
            cursors.by_name.insert(name, cursor);
        }
        for (path, _) in set_aside::recorded(&context.store)?.into_iter().filter(|(path, _)| path.starts_with(root)) {
            match context.system.disk.stamp(&path) {
                Ok(_) => _ = cursors.set_aside.insert(path),
                Err(_) => cursors.note(set_aside::mark(&path, None)),
            }
        }
        Ok(cursors)
    }

    /// Forgets the stored cursors of files that were marked. Called before each listing.
    pub fn check_stored(&mut self) -> Result<()> {
        for name in std::mem::take(&mut self.unchecked) {
            let (disk, path) = (&self.context.system.disk, self.root.join(&name));
            let (Some(cursor), Err(error)) = (self.by_name.get(&name), disk.stamp(&path)) else { continue };
            if !is_absent(&error) {
                self.unchecked.push(name);
            } else if cursor.is_finished {
                // The run that marked it may have died before its sync.
                let is_left = |folder: &&Path| !disk.stamp(folder).is_err_and(|error| is_absent(&error));
                disk.sync_folder(path.ancestors().skip(1).find(is_left).unwrap_or(&self.root))?;
                self.forget(&name);
            } else {
                let read = cursor.place.offset;
                let message =
                    format!("{path:?} is gone, with only {read} bytes read. Put it back to have the rest read");
                self.context.reporter.warn("vanished", message);
            }
        }
        Ok(())
    }

    fn key(&self, name: &Path) -> Vec<u8> {
        [&self.prefix, name.as_os_str().as_bytes()].concat()
    }

    pub fn get(&self, name: &Path) -> Option<&Cursor> {
        self.by_name.get(name)
    }

    /// Where to go on in `file`: at its start, unless part of it was read before, under this name or another.
    pub fn resume(&mut self, name: &Path, file: &dyn InputFile, stamp: &FileStamp) -> Result<Cursor> {
        if let Some(cursor) = self.by_name.get(name) {
            if cursor.fits(file, stamp)? {
                return Ok(Cursor { is_finished: cursor.is_finished && stamp.size == cursor.place.offset, ..*cursor });
            }
            if !cursor.is_finished {
                let (path, read) = (self.root.join(name), cursor.place.offset);
                let message = format!("{path:?} was replaced after {read} bytes were read. It is read as a new file");
                self.context.reporter.warn("replaced", message);
            }
            self.forget(name);
        }
        let is_gone = |name: &Path| self.context.system.disk.stamp(&self.root.join(name)).is_err();
        let renamed = self.by_name.iter().find(|(old, cursor)| cursor.has_inode_of(stamp) && is_gone(old));
        match renamed.map(|(old, cursor)| (old.clone(), cursor.clone())) {
            Some((old, cursor)) if cursor.fits(file, stamp)? => {
                self.forget(&old);
                self.adopt(name, cursor);
                self.resume(name, file, stamp)
            }
            _ => Ok(Cursor::default()),
        }
    }

    /// Moves a cursor. Returns the marks to commit with the piece that moved it.
    pub fn set(&mut self, name: &Path, cursor: Cursor) -> Vec<Mark> {
        self.adopt(name, cursor);
        if !self.set_aside.is_empty()
            && let Some(path) = self.set_aside.take(&self.root.join(name))
        {
            self.note(set_aside::mark(&path, None));
        }
        self.take_changes()
    }

    /// Lists a file as set aside, until a piece of it is read.
    pub fn set_aside(&mut self, name: &Path, reason: String) {
        let path = self.root.join(name);
        self.note(set_aside::mark(&path, Some(reason)));
        self.set_aside.insert(path);
    }

    /// Records a cursor with no piece.
    pub fn adopt(&mut self, name: &Path, cursor: Cursor) {
        self.changes.push(cursor.mark(self.key(name)));
        self.by_name.insert(name.to_owned(), cursor);
    }

    pub fn forget(&mut self, name: &Path) {
        self.by_name.remove(name);
        self.note(Mark { key: self.key(name), value: None });
    }

    pub fn note(&mut self, mark: Mark) {
        self.changes.push(mark);
    }

    pub fn take_changes(&mut self) -> Vec<Mark> {
        std::mem::take(&mut self.changes)
    }
}
