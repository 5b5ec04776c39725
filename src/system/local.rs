//! The local disk.

use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use rustix::buffer::spare_capacity;
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

use super::{FileStamp, FileSystem, FolderIdentity, InputFile, InputFiles, OutputFile};

pub struct LocalDisk;

impl FileSystem for LocalDisk {
    fn create_folder(&self, path: &Path) -> io::Result<()> {
        match fs::create_dir(path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists && path.is_file() => Err(Errno::NOTDIR.into()),
            created => created,
        }
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn OutputFile>> {
        Ok(Box::new(File::create_new(path)?))
    }

    fn cut(&self, path: &Path, length: u64) -> io::Result<u64> {
        let file = File::options().write(true).open(path)?;
        let found = file.metadata()?.len();
        if found > length {
            file.set_len(length)?;
        }
        // Also when the length is right: a run that cut the file may have died before its sync.
        file.sync_data()?;
        Ok(found)
    }

    fn cut_and_end(&self, path: &Path, length: u64, ending: &[u8]) -> io::Result<u64> {
        let found = self.cut(path, length)?;
        if found >= length && !ending.is_empty() {
            let mut file = self.open_to_append(path)?;
            file.append(ending).and_then(|()| file.close())?;
        }
        Ok(found)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        match renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
            // NFS lacks the flag. A link and an unlink would refuse a taken name too, but a crash between the two
            // would leave the file under both names, and recovery would publish it twice.
            Err(Errno::INVAL | Errno::NOSYS | Errno::OPNOTSUPP) => match fs::symlink_metadata(to) {
                Ok(_) => Err(ErrorKind::AlreadyExists.into()),
                Err(error) if error.kind() == ErrorKind::NotFound => fs::rename(from, to),
                Err(error) => Err(error),
            },
            renamed => Ok(renamed?),
        }
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn sync_folder(&self, path: &Path) -> io::Result<()> {
        File::open(path)?.sync_all()
    }

    fn identify_folder(&self, path: &Path) -> Option<FolderIdentity> {
        let stamp = self.stamp(path).ok()?;
        Some(FolderIdentity { inode: stamp.inode, born_ns: stamp.born_ns? })
    }
}

impl OutputFile for File {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.write_all(bytes)
    }

    fn sync(&mut self) -> io::Result<()> {
        self.sync_data()
    }
}

impl InputFiles for LocalDisk {
    fn list(&self, folder: &Path) -> io::Result<Box<dyn Iterator<Item = io::Result<OsString>>>> {
        Ok(Box::new(fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name()))))
    }

    fn stamp(&self, path: &Path) -> io::Result<FileStamp> {
        fs::metadata(path).map(stamp_of)
    }

    fn canonical(&self, path: &Path) -> io::Result<PathBuf> {
        fs::canonicalize(path)
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn InputFile>> {
        Ok(Box::new(File::open(path)?))
    }

    fn open_to_append(&self, path: &Path) -> io::Result<Box<dyn OutputFile>> {
        Ok(Box::new(File::options().append(true).create(true).open(path)?))
    }
}

impl InputFile for File {
    fn read_at(&self, offset: u64, size: usize, buffer: &mut Vec<u8>) -> io::Result<()> {
        let start = buffer.len();
        buffer.reserve_exact(size);
        while buffer.len() < start + size {
            let at = offset + (buffer.len() - start) as u64;
            match rustix::io::pread(self, spare_capacity(buffer), at) {
                Ok(0) => break,
                Ok(_) | Err(Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
        }
        buffer.truncate(start + size);
        Ok(())
    }

    fn stamp(&self) -> io::Result<FileStamp> {
        self.metadata().map(stamp_of)
    }

    fn sync_contents(&self) -> io::Result<()> {
        match rustix::fs::fdatasync(self) {
            // Its file system has nothing to sync.
            Err(Errno::INVAL | Errno::ROFS | Errno::NOSYS | Errno::OPNOTSUPP) => Ok(()),
            synced => Ok(synced?),
        }
    }

    fn is_deleted(&self) -> bool {
        self.metadata().is_ok_and(|metadata| metadata.nlink() == 0)
    }
}

fn stamp_of(metadata: Metadata) -> FileStamp {
    let nanoseconds = |seconds: i64, rest: i64| seconds.saturating_mul(1_000_000_000).saturating_add(rest);
    let born = metadata.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    FileStamp {
        is_file: metadata.is_file(),
        is_folder: metadata.is_dir(),
        inode: metadata.ino(),
        born_ns: born.map(|since| since.as_nanos() as i64),
        size: metadata.len(),
        modified_ns: nanoseconds(metadata.mtime(), metadata.mtime_nsec()),
        changed_ns: nanoseconds(metadata.ctime(), metadata.ctime_nsec()),
    }
}
