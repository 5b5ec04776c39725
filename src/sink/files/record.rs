//! What the store knows of a file that is not yet published, and how that brings the file to an end.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use millrace_storage::Store;
use serde::{Deserialize, Serialize};

use crate::event::{Mark, Record, can_grow};
use crate::monitor::{Count, Reporter};
use crate::system::{FileSystem, failpoint, is_absent};

const PREFIX: &[u8] = b"file/";

#[derive(Clone, Serialize, Deserialize)]
pub struct FileRecord {
    /// The URL of the file system, with no path.
    pub url: String,
    pub folder: String,
    pub in_use_name: String,
    /// The published name is the stem, the counter and the suffix.
    pub stem: String,
    pub counter: u64,
    pub suffix: String,
    /// How many bytes hold committed events.
    pub length: u64,
    /// What must follow those bytes for the file to be valid.
    pub ending: Vec<u8>,
    pub is_due: bool,
}

impl Record for FileRecord {
    const NAME: &str = "record of a file";
    const VERSION: u8 = 1;

    fn is_sound(&self) -> bool {
        can_grow(&[self.counter, self.length])
    }
}

#[test]
fn a_record_keeps_its_bytes() {
    let [url, folder, in_use_name, stem, suffix] = ["u", "f", "i", "s", "x"].map(String::from);
    FileRecord { url, folder, in_use_name, stem, counter: 300, suffix, length: 2, ending: vec![3], is_due: true }
        .assert_stored_as(b"\x01\x01u\x01f\x01i\x01s\xac\x02\x01x\x02\x01\x03\x01");
}

/// The highest counter that a sink has given out. Readers move published files away, so the folder cannot tell.
#[derive(Serialize, Deserialize)]
pub struct LastCounter(pub u64);

impl Record for LastCounter {
    const NAME: &str = "file counter";
    const VERSION: u8 = 1;

    fn is_sound(&self) -> bool {
        can_grow(&[self.0])
    }
}

#[test]
fn a_counter_keeps_its_bytes() {
    LastCounter(300).assert_stored_as(b"\x01\xac\x02");
}

impl LastCounter {
    pub fn key(sink: &str) -> Vec<u8> {
        format!("file-counter/{sink}").into_bytes()
    }
}

fn prefix_of(sink: &str) -> Vec<u8> {
    [PREFIX, sink.as_bytes(), b" "].concat()
}

/// The name of the sink of each record.
pub fn owners(store: &Store) -> Result<Vec<String>> {
    let owner =
        |key: &[u8]| String::from_utf8_lossy(key.split(|&byte| byte == b' ').next().unwrap_or(key)).into_owned();
    Ok(store.marks(PREFIX)?.iter().map(|(key, _)| owner(key)).collect())
}

impl FileRecord {
    /// The records of `sink`, oldest first.
    pub fn load_all(store: &Store, sink: &str) -> Result<Vec<Self>> {
        let stored = store.marks(&prefix_of(sink))?;
        let mut records = stored.iter().map(|(_, value)| Self::decode(value)).collect::<Result<Vec<_>>>()?;
        records.sort_by_key(|record| record.counter);
        Ok(records)
    }

    /// Component names hold no space, and the tag in an in-use name is unique.
    fn key(&self, sink: &str) -> Vec<u8> {
        [prefix_of(sink), self.in_use_name.clone().into_bytes()].concat()
    }

    pub fn stored(&self, sink: &str) -> Mark {
        self.mark(self.key(sink))
    }

    pub fn removed(&self, sink: &str) -> Mark {
        Mark { key: self.key(sink), value: None }
    }

    pub fn folder(&self) -> &Path {
        Path::new(&self.folder)
    }

    pub fn in_use_path(&self) -> PathBuf {
        self.folder().join(&self.in_use_name)
    }

    pub fn in_use_url(&self) -> String {
        format!("{}{:?}", self.url, self.in_use_path()).replacen('"', "", 1).trim_end_matches('"').to_owned()
    }

    /// Whether no committed event is in the file.
    pub fn is_blank(&self) -> bool {
        self.length == 0 && !self.is_due
    }

    /// Takes from the file whatever was never committed. Returns whether something is left to publish.
    pub fn recover(&mut self, files: &dyn FileSystem, reporter: &Reporter) -> Result<bool> {
        let (path, url) = (self.in_use_path(), self.in_use_url());
        let report_loss = |state: String| {
            reporter.count(Count::DamagedFiles, 1);
            reporter
                .error("loss", format_args!("{url} {state}: another program took events that were delivered to it"));
        };
        if self.is_due {
            return Ok(true);
        }
        if self.is_blank() {
            return match files.remove(&path) {
                Err(error) if !is_absent(&error) => Err(error).with_context(|| format!("cannot remove {url}")),
                _ => Ok(false),
            };
        }
        match files.cut_and_end(&path, self.length, &self.ending) {
            Err(error) if is_absent(&error) => {
                report_loss("is gone".into());
                return Ok(false);
            }
            Err(error) => return Err(error).with_context(|| format!("cannot cut {url} back to {} bytes", self.length)),
            Ok(found) if found < self.length => {
                // It may end inside an event, so it is not published.
                report_loss(format!("has {found} of its {} bytes, and is left as it is", self.length));
                return Ok(false);
            }
            Ok(_) => failpoint("files.after_cut"),
        }
        self.length += std::mem::take(&mut self.ending).len() as u64;
        self.is_due = true;
        Ok(true)
    }

    /// Gives the file its published name, or the next one that is free. Returns false if the file is gone.
    pub fn publish(&mut self, files: &dyn FileSystem) -> Result<bool> {
        loop {
            let name = format!("{}{}{}", self.stem, self.counter, self.suffix);
            return match files.rename(&self.in_use_path(), &self.folder().join(name)) {
                Ok(()) => Ok(true),
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                    self.counter += 1;
                    continue;
                }
                Err(error) if is_absent(&error) => Ok(false),
                Err(error) => Err(error).with_context(|| format!("cannot publish {}", self.in_use_url())),
            };
        }
    }
}
