//! A file system that promises no more than POSIX does: bytes are durable once their file is synced, and names once
//! their folder is. A power cut keeps any part of the rest.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::ops::Range;

use super::tally::Path;

pub type Inode = usize;
const ROOT: Inode = 0;

pub struct Disk {
    nodes: Vec<Node>,
    /// Each node that was given a name or lost it, in order.
    unsynced_names: Vec<(Inode, Option<String>)>,
}

#[derive(Default)]
pub struct Node {
    folder: Inode,
    synced_name: Option<String>,
    /// `None` for a file.
    pub entries: Option<BTreeMap<String, Inode>>,
    pub bytes: Vec<u8>,
    pub synced: Vec<u8>,
    /// What a failed sync left clean and unwritten, as Linux does. No later sync saves it.
    lost: Vec<Range<usize>>,
    pub modified_ms: u64,
}

impl Default for Disk {
    fn default() -> Self {
        Self { nodes: vec![Node { entries: Some(BTreeMap::new()), ..Node::default() }], unsynced_names: Vec::new() }
    }
}

impl std::ops::Index<Inode> for Disk {
    type Output = Node;

    fn index(&self, inode: Inode) -> &Node {
        &self.nodes[inode]
    }
}

impl std::ops::IndexMut<Inode> for Disk {
    fn index_mut(&mut self, inode: Inode) -> &mut Node {
        &mut self.nodes[inode]
    }
}

impl Node {
    /// What the platter holds once all is written that still can be.
    fn writable(&self) -> Vec<u8> {
        let mut bytes = self.bytes.clone();
        self.lost.iter().for_each(|lost| bytes[lost.clone()].fill(0));
        bytes
    }

    pub fn sync(&mut self) {
        self.synced = self.writable();
    }

    pub fn fail_sync(&mut self) {
        self.lost.push(self.synced.len().min(self.bytes.len())..self.bytes.len());
    }

    pub fn truncate(&mut self, length: usize) {
        self.bytes.truncate(length);
        self.lost.iter_mut().for_each(|lost| *lost = lost.start.min(length)..lost.end.min(length));
    }

    fn cut_power(&mut self, random: &mut fastrand::Rng) -> Option<Path> {
        let (mut kept, safe) = (self.writable(), self.synced.len());
        let damage = match random.u8(..4) {
            0 => None,
            1 | 2 if kept.len() > safe => {
                let tear = random.usize(safe..kept.len());
                // The length may be written before the bytes are.
                if random.bool() {
                    kept.truncate(tear)
                } else {
                    kept[safe..=tear].fill(0)
                }
                Some(Path::WriteTorn)
            }
            _ => {
                kept.clone_from(&self.synced);
                Some(Path::WriteDropped)
            }
        };
        (self.synced, self.bytes, self.lost) = (kept.clone(), kept, Vec::new());
        damage
    }
}

impl Disk {
    pub fn find(&self, path: &str) -> io::Result<Inode> {
        path.split('/').filter(|name| !name.is_empty()).try_fold(ROOT, |folder, name| {
            let entries = self[folder].entries.as_ref().ok_or(ErrorKind::NotADirectory)?;
            Ok(*entries.get(name).ok_or(ErrorKind::NotFound)?)
        })
    }

    fn entries(&mut self, folder: Inode) -> &mut BTreeMap<String, Inode> {
        self[folder].entries.as_mut().expect("it is a folder")
    }

    /// The folder and the name of a path that is free.
    fn vacancy<'a>(&self, path: &'a str) -> io::Result<(Inode, &'a str)> {
        let (folder, name) = path.trim_end_matches('/').rsplit_once('/').ok_or(ErrorKind::AlreadyExists)?;
        let folder = self.find(folder)?;
        let entries = self[folder].entries.as_ref().ok_or(ErrorKind::NotADirectory)?;
        if entries.contains_key(name) { Err(ErrorKind::AlreadyExists.into()) } else { Ok((folder, name)) }
    }

    fn set_name(&mut self, inode: Inode, name: Option<&str>) {
        let entries = self.entries(self[inode].folder);
        entries.retain(|_, named| *named != inode);
        entries.extend(name.map(|name| (name.to_owned(), inode)));
        self.unsynced_names.push((inode, name.map(str::to_owned)));
    }

    pub fn create(&mut self, path: &str, is_folder: bool) -> io::Result<Inode> {
        let ((folder, name), inode) = (self.vacancy(path)?, self.nodes.len());
        self.nodes.push(Node { folder, entries: is_folder.then(BTreeMap::new), ..Node::default() });
        self.set_name(inode, Some(name));
        Ok(inode)
    }

    pub fn rename(&mut self, from: &str, to: &str) -> io::Result<Inode> {
        let (inode, (folder, name)) = (self.find(from)?, self.vacancy(to)?);
        assert_eq!(self[inode].folder, folder, "a move to another folder is not modelled");
        self.set_name(inode, Some(name));
        Ok(inode)
    }

    pub fn remove(&mut self, inode: Inode) {
        self.set_name(inode, None);
    }

    pub fn sync_folder(&mut self, folder: Inode) {
        self.sync_names(|_, node| node.folder == folder);
    }

    /// Makes one file and its name durable, and nothing else. So another program hides no sync that the agent omits.
    pub fn sync_alone(&mut self, inode: Inode) {
        self[inode].sync();
        self.sync_names(|named, _| named == inode);
    }

    fn sync_names(&mut self, is_chosen: impl Fn(Inode, &Node) -> bool) {
        let nodes = &mut self.nodes;
        self.unsynced_names.retain_mut(|(inode, name)| {
            let is_chosen = is_chosen(*inode, &nodes[*inode]);
            if is_chosen {
                nodes[*inode].synced_name = name.take();
            }
            !is_chosen
        });
    }

    /// Whether some path leads to it after any power cut.
    pub fn is_anchored(&self, inode: Inode) -> bool {
        inode == ROOT || (self[inode].synced_name.is_some() && self.is_anchored(self[inode].folder))
    }

    /// Every file under `folder`, with its path.
    pub fn files_under(&self, folder: &str) -> Vec<(String, Inode)> {
        let entries = self.find(folder).ok().and_then(|folder| self[folder].entries.as_ref());
        let files_of = |(name, &inode): (&String, &Inode)| match format!("{folder}/{name}") {
            path if self[inode].entries.is_some() => self.files_under(&path),
            path => vec![(path, inode)],
        };
        entries.into_iter().flatten().flat_map(files_of).collect()
    }

    /// Returns what was lost.
    pub fn cut_power(&mut self, random: &mut fastrand::Rng) -> Vec<Path> {
        let mut damage = Vec::new();
        for (inode, name) in std::mem::take(&mut self.unsynced_names) {
            let is_in_the_way = |node: &Node| node.folder == self[inode].folder && node.synced_name == name;
            if random.bool() && (name.is_none() || !self.nodes.iter().any(is_in_the_way)) {
                self[inode].synced_name = name;
            } else {
                damage.push(Path::NameDropped);
            }
        }
        self.nodes.iter_mut().filter_map(|node| node.entries.as_mut()).for_each(BTreeMap::clear);
        for inode in 0..self.nodes.len() {
            if let Some(name) = self[inode].synced_name.clone() {
                self.entries(self[inode].folder).insert(name, inode);
            }
            if self[inode].bytes != self[inode].synced {
                damage.extend(self[inode].cut_power(random));
            }
        }
        damage
    }
}
