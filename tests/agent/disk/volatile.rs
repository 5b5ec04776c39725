//! A file system in memory that keeps, through a power cut, no more than POSIX promises.
//!
//! A file's sync makes its bytes durable, and not its name. A folder's sync makes the names in it durable, and not its
//! own. A sync that fails loses its bytes for the disk while they can still be read, as on Linux.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use rustix::io::Errno;

pub const ROOT: u64 = 1;
pub const FOLDER_MODE: u32 = 0o40_000;
const TYPE_BITS: u32 = 0o170_000;
const PAGE_BYTES: usize = 4096;

/// What a power cut leaves of the work that was not synced.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Remains {
    Nothing,
    /// Of each file and each folder, the changes up to a random one. A write may stop at any byte.
    Prefixes,
    /// Any of the changes to unrelated names, and any of the pages of a file. The other pages are zeros.
    Patches,
}

#[derive(Default)]
pub struct Node {
    pub mode: u32,
    pub is_linked: bool,
    pub modified_seconds: u64,
    pub bytes: Vec<u8>,
    durable_bytes: Vec<u8>,
    unsynced_writes: Vec<Write>,
    pub names: BTreeMap<String, u64>,
    durable_names: BTreeMap<String, u64>,
    unsynced_names: Vec<Naming>,
}

enum Write {
    At(usize, Vec<u8>),
    Resize(usize),
}

/// Names that get an inode or lose it, all in one step.
type Naming = Vec<(String, Option<u64>)>;

pub struct Disk {
    nodes: BTreeMap<u64, Node>,
    /// Gives inode numbers, and the times of files: all are long at rest.
    serial: u64,
    random: Rng,
    /// Counts the calls that change something. Only some writes count, since they are many and alike.
    pub steps: u64,
    /// At this step one call fails.
    pub glitch_at: Option<u64>,
    /// From this step on every call fails.
    pub halt_at: Option<u64>,
    /// It halts once it has made this many more folders and renames.
    pub namings_left: Option<u64>,
    /// Every name that was removed.
    pub removed: Vec<String>,
}

impl Write {
    fn apply(&self, file: &mut Vec<u8>) {
        let (offset, bytes) = match self {
            Self::At(offset, bytes) => (*offset, &bytes[..]),
            Self::Resize(length) => {
                file.truncate(*length);
                (*length, &[][..])
            }
        };
        file.extend_from_slice(&vec![0; (offset + bytes.len()).saturating_sub(file.len())]);
        file[offset..][..bytes.len()].copy_from_slice(bytes);
    }
}

fn apply(naming: &Naming, names: &mut BTreeMap<String, u64>) {
    for (name, inode) in naming {
        match inode {
            Some(inode) => names.insert(name.clone(), *inode),
            None => names.remove(name),
        };
    }
}

impl Node {
    fn sync(&mut self) {
        self.unsynced_writes.drain(..).for_each(|write| write.apply(&mut self.durable_bytes));
        self.unsynced_names.drain(..).for_each(|naming| apply(&naming, &mut self.durable_names));
    }

    fn keep_prefixes(&mut self, random: &mut Rng) {
        self.unsynced_names.truncate(random.usize(..=self.unsynced_names.len()));
        self.unsynced_writes.truncate(random.usize(..=self.unsynced_writes.len()));
        if let Some(Write::At(_, bytes)) = self.unsynced_writes.last_mut().filter(|_| random.bool()) {
            bytes.truncate(random.usize(..=bytes.len()));
        }
    }

    fn keep_patches(&mut self, random: &mut Rng) {
        let mut stuck = BTreeSet::new();
        self.unsynced_names.retain(|naming| {
            let is_kept = random.bool() && naming.iter().all(|(name, _)| !stuck.contains(name));
            stuck.extend(naming.iter().filter(|_| !is_kept).map(|(name, _)| name.clone()));
            is_kept
        });
        let before = self.durable_bytes.clone();
        self.sync();
        for (index, page) in self.durable_bytes.chunks_mut(PAGE_BYTES).enumerate().filter(|_| random.bool()) {
            let old = before.chunks(PAGE_BYTES).nth(index).unwrap_or_default();
            page.copy_from_slice(&[old, &[0; PAGE_BYTES]].concat()[..page.len()]);
        }
    }
}

impl Disk {
    pub fn new(seed: u64) -> Self {
        let nodes = BTreeMap::from([(ROOT, Node { mode: FOLDER_MODE | 0o755, is_linked: true, ..Node::default() })]);
        let (steps, glitch_at, halt_at, namings_left, removed) = Default::default();
        Self { nodes, serial: ROOT, random: Rng::with_seed(seed), steps, glitch_at, halt_at, namings_left, removed }
    }

    pub fn is_halted(&self) -> bool {
        self.halt_at.is_some_and(|step| self.steps >= step)
    }

    fn step(&mut self, counts: bool) -> Result<(), Errno> {
        self.steps += u64::from(counts);
        let is_glitch = self.glitch_at.take_if(|step| self.steps >= *step).is_some();
        if is_glitch || self.is_halted() { Err(Errno::IO) } else { Ok(()) }
    }

    fn count_naming(&mut self) {
        self.namings_left = self.namings_left.map(|left| left - 1);
        if self.namings_left.take_if(|left| *left == 0).is_some() {
            self.halt_at = Some(self.steps);
        }
    }

    pub fn node(&mut self, inode: u64) -> &mut Node {
        self.nodes.get_mut(&inode).expect("the kernel knows only inodes that it was given")
    }

    pub fn find(&mut self, folder: u64, name: &str) -> Result<u64, Errno> {
        self.node(folder).names.get(name).copied().ok_or(Errno::NOENT)
    }

    fn change_names(&mut self, folder: u64, naming: Naming) {
        apply(&naming, &mut self.node(folder).names);
        self.node(folder).unsynced_names.push(naming);
    }

    fn change_bytes(&mut self, inode: u64, write: Write) {
        self.serial += 1;
        let (now, node) = (self.serial, self.node(inode));
        write.apply(&mut node.bytes);
        node.unsynced_writes.push(write);
        node.modified_seconds = now;
    }

    pub fn create(&mut self, folder: u64, name: &str, mode: u32) -> Result<u64, Errno> {
        self.step(true)?;
        self.serial += 1;
        self.nodes.insert(self.serial, Node { mode, is_linked: true, ..Node::default() });
        self.change_names(folder, vec![(name.into(), Some(self.serial))]);
        if mode & TYPE_BITS == FOLDER_MODE {
            self.count_naming();
        }
        Ok(self.serial)
    }

    pub fn remove(&mut self, folder: u64, name: &str) -> Result<(), Errno> {
        let inode = self.find(folder, name)?;
        if !self.node(inode).names.is_empty() {
            return Err(Errno::NOTEMPTY);
        }
        self.step(true)?;
        self.node(inode).is_linked = false;
        self.removed.push(name.into());
        self.change_names(folder, vec![(name.into(), None)]);
        Ok(())
    }

    pub fn rename(&mut self, folder: u64, from: &str, to: &str) -> Result<(), Errno> {
        let inode = self.find(folder, from)?;
        self.step(true)?;
        self.change_names(folder, vec![(from.into(), None), (to.into(), Some(inode))]);
        self.count_naming();
        Ok(())
    }

    pub fn write(&mut self, inode: u64, offset: usize, bytes: &[u8]) -> Result<(), Errno> {
        let counts = self.random.u8(..8) == 0;
        self.step(counts).map(|()| self.change_bytes(inode, Write::At(offset, bytes.to_vec())))
    }

    pub fn resize(&mut self, inode: u64, length: usize) -> Result<(), Errno> {
        self.step(true).map(|()| self.change_bytes(inode, Write::Resize(length)))
    }

    pub fn sync(&mut self, inode: u64) -> Result<(), Errno> {
        let outcome = self.step(true);
        match outcome {
            Ok(()) => self.node(inode).sync(),
            Err(_) if self.is_halted() => {}
            Err(_) => self.node(inode).unsynced_writes.retain(|write| matches!(write, Write::Resize(_))),
        }
        outcome
    }

    pub fn sync_everything(&mut self) {
        self.nodes.values_mut().for_each(Node::sync);
    }

    /// Nothing may have it mounted.
    pub fn cut_power(&mut self, remains: Remains) {
        let (mut before, mut reached) = (std::mem::take(&mut self.nodes), vec![ROOT]);
        while let Some(inode) = reached.pop() {
            let mut node = before.remove(&inode).expect("an inode has one name");
            match remains {
                Remains::Nothing => (node.unsynced_writes, node.unsynced_names) = Default::default(),
                Remains::Prefixes => node.keep_prefixes(&mut self.random),
                Remains::Patches => node.keep_patches(&mut self.random),
            }
            node.sync();
            (node.bytes, node.names, node.is_linked) = (node.durable_bytes.clone(), node.durable_names.clone(), true);
            reached.extend(node.names.values());
            self.nodes.insert(inode, node);
        }
    }
}

#[test]
fn a_cut_keeps_synced_bytes_under_synced_names_and_nothing_else() {
    let mut disk = Disk::new(0);
    let [kept, unnamed] = ["kept", "unnamed"].map(|name| {
        disk.sync(ROOT).unwrap();
        disk.create(ROOT, name, 0).unwrap()
    });
    for file in [kept, unnamed] {
        disk.write(file, 0, b"synced").and_then(|()| disk.sync(file)).unwrap();
        disk.write(file, 6, b" and not").unwrap();
    }
    disk.glitch_at = Some(disk.steps + 1);
    assert_eq!([disk.sync(kept), disk.sync(kept)], [Err(Errno::IO), Ok(())]);
    disk.rename(ROOT, "kept", "renamed").unwrap();
    disk.cut_power(Remains::Nothing);
    assert_eq!(disk.node(ROOT).names, BTreeMap::from([("kept".into(), kept)]));
    assert_eq!(disk.node(kept).bytes, b"synced");
}
