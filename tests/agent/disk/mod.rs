//! Disks that lose power, fail and fill up. Mounting them needs root.

mod full;
mod fuse;
mod power_cut;
mod volatile;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// Dropping it unmounts.
struct Mount(PathBuf);

impl Mount {
    #[track_caller]
    fn new(arguments: &[&str], stdin: impl Into<Stdio>, folder: &Path) -> Self {
        std::fs::create_dir_all(folder).unwrap();
        let mut mount = Command::new("mount");
        mount.args(["--no-mtab", "--internal-only"]).args(arguments).arg(folder).stdin(stdin);
        assert!(mount.status().unwrap().success(), "cannot mount {folder:?}; this needs root");
        Self(folder.to_owned())
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        _ = Command::new("umount").args(["--no-mtab", "--internal-only", "--lazy"]).arg(&self.0).status();
    }
}
