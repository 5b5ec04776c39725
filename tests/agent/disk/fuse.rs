//! Serves a [`Disk`] to the kernel, in version 7.31 of the protocol of `linux/fuse.h`.
//!
//! The FUSE crates switch on a feature of `libc`, with which the tests would compile most dependencies a second time.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::io::Errno;

use super::Mount;
use super::volatile::{Disk, FOLDER_MODE};

const LOOKUP: u32 = 1;
const FORGET: u32 = 2;
const GETATTR: u32 = 3;
const SETATTR: u32 = 4;
const MKNOD: u32 = 8;
const MKDIR: u32 = 9;
const UNLINK: u32 = 10;
const RMDIR: u32 = 11;
const RENAME: u32 = 12;
const OPEN: u32 = 14;
const READ: u32 = 15;
const WRITE: u32 = 16;
const STATFS: u32 = 17;
const RELEASE: u32 = 18;
const FSYNC: u32 = 20;
const INIT: u32 = 26;
const OPENDIR: u32 = 27;
const READDIR: u32 = 28;
const RELEASEDIR: u32 = 29;
const FSYNCDIR: u32 = 30;
const INTERRUPT: u32 = 36;
const BATCH_FORGET: u32 = 42;
const RENAME2: u32 = 45;

const REQUEST_HEADER_BYTES: usize = 40;
const MAX_WRITE_BYTES: u32 = 128 << 10;
const BIG_WRITES: u32 = 1 << 5;
const SETS_SIZE: u32 = 1 << 3;
/// The kernel may cache what it likes, since a disk changes under it only between mounts. It holds no write back.
const CACHE_SECONDS: u64 = 3600;

pub fn mount(disk: &Arc<Mutex<Disk>>, folder: &Path) -> Mount {
    let device = File::options().read(true).write(true).open("/dev/fuse").expect("this needs root and /dev/fuse");
    let arguments = ["-t", "fuse", "-o", "fd=0,rootmode=40000,user_id=0,group_id=0", "volatile"];
    let (mount, disk) = (Mount::new(&arguments, device.try_clone().unwrap(), folder), disk.clone());
    std::thread::spawn(move || serve(device, &disk));
    mount
}

/// Ends when the file system is unmounted.
fn serve(mut device: File, disk: &Mutex<Disk>) {
    let mut buffer = vec![0; 2 * MAX_WRITE_BYTES as usize];
    while let Ok(size) = device.read(&mut buffer) {
        let (header, body) = buffer[..size].split_at(REQUEST_HEADER_BYTES);
        let (opcode, request_id, inode) = (u32_at(header, 4), u64_at(header, 8), u64_at(header, 16));
        if ![FORGET, BATCH_FORGET, INTERRUPT].contains(&opcode) {
            let answer = answer(&mut disk.lock(), opcode, inode, body);
            let (error, body) = answer.map_or_else(|error| (-error.raw_os_error(), Vec::new()), |body| (0, body));
            let header = [words32(&[16 + body.len() as u32, error.cast_unsigned()]), words64(&[request_id])].concat();
            // It fails if the caller was killed meanwhile.
            _ = device.write(&[header, body].concat());
        }
    }
}

fn answer(disk: &mut Disk, opcode: u32, inode: u64, body: &[u8]) -> Result<Vec<u8>, Errno> {
    let names_at = |offset: usize| str::from_utf8(&body[offset..]).unwrap().split('\0').collect::<Vec<_>>();
    let span = || (u64_at(body, 8) as usize, u32_at(body, 16) as usize);
    let nothing = |()| Vec::new();
    match opcode {
        INIT => Ok([words32(&[7, 31, MAX_WRITE_BYTES, BIG_WRITES, 0, MAX_WRITE_BYTES]), vec![0; 40]].concat()),
        LOOKUP => disk.find(inode, names_at(0)[0]).map(|found| entry(disk, found)),
        MKNOD => disk.create(inode, names_at(16)[0], u32_at(body, 0)).map(|made| entry(disk, made)),
        MKDIR => disk.create(inode, names_at(8)[0], u32_at(body, 0) | FOLDER_MODE).map(|made| entry(disk, made)),
        UNLINK | RMDIR => disk.remove(inode, names_at(0)[0]).map(nothing),
        RENAME | RENAME2 if u64_at(body, 0) != inode => Err(Errno::XDEV),
        // The kernel itself refuses a taken name, if it was asked to.
        RENAME | RENAME2 => {
            let names = names_at(if opcode == RENAME { 8 } else { 16 });
            disk.rename(inode, names[0], names[1]).map(nothing)
        }
        GETATTR | SETATTR => {
            if opcode == SETATTR && u32_at(body, 0) & SETS_SIZE != 0 {
                disk.resize(inode, u64_at(body, 16) as usize)?;
            }
            Ok([words64(&[CACHE_SECONDS, 0]), attributes(disk, inode)].concat())
        }
        OPEN | OPENDIR => Ok(vec![0; 16]),
        RELEASE | RELEASEDIR => Ok(Vec::new()),
        READ => {
            let ((offset, size), bytes) = (span(), &disk.node(inode).bytes);
            Ok(bytes[offset.min(bytes.len())..(offset + size).min(bytes.len())].to_vec())
        }
        WRITE => disk.write(inode, span().0, &body[40..]).map(|()| words32(&[span().1 as u32, 0])),
        READDIR => Ok(listing(disk, inode, span())),
        FSYNC | FSYNCDIR => disk.sync(inode).map(nothing),
        STATFS => Ok([words64(&[1 << 30; 5]), words32(&[4096, 255, 4096]), vec![0; 28]].concat()),
        _ => Err(Errno::NOSYS),
    }
}

fn entry(disk: &mut Disk, inode: u64) -> Vec<u8> {
    [words64(&[inode, 0, CACHE_SECONDS, CACHE_SECONDS, 0]), attributes(disk, inode)].concat()
}

fn attributes(disk: &mut Disk, inode: u64) -> Vec<u8> {
    let node = disk.node(inode);
    let (size, time) = (node.bytes.len() as u64, node.modified_seconds);
    let rest = words32(&[0, 0, 0, node.mode, node.is_linked.into(), 0, 0, 0, 4096, 0]);
    [words64(&[inode, size, size.div_ceil(512), time, time, time]), rest].concat()
}

/// An entry's place is its inode, so that a listing misses nothing when names come and go.
fn listing(disk: &mut Disk, folder: u64, (after, size): (usize, usize)) -> Vec<u8> {
    let mut entries = Vec::from_iter(disk.node(folder).names.iter().map(|(name, &inode)| (inode, name.clone())));
    entries.sort();
    let mut bytes = Vec::new();
    for (inode, name) in entries.into_iter().filter(|(inode, _)| *inode > after as u64) {
        let head = [words64(&[inode, inode]), words32(&[name.len() as u32, disk.node(inode).mode >> 12])].concat();
        let end = (bytes.len() + head.len() + name.len()).next_multiple_of(8);
        if end > size {
            break;
        }
        bytes.extend([head, name.into_bytes()].concat());
        bytes.resize(end, 0);
    }
    bytes
}

fn u32_at(bytes: &[u8], offset: usize) -> u32 {
    u32::from_ne_bytes(*bytes[offset..].first_chunk().unwrap())
}

fn u64_at(bytes: &[u8], offset: usize) -> u64 {
    u64::from_ne_bytes(*bytes[offset..].first_chunk().unwrap())
}

fn words32(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_ne_bytes()).collect()
}

fn words64(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_ne_bytes()).collect()
}
