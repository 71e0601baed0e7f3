//! Tells whether the loader will preload the library into a program.
//!
//! The loader does not if the program is static, is for another architecture or gains privileges. A
//! program with a sanitizer would load the library and then fail. lineheat compiles this file too.

use super::{
    protocol::Obstacle,
    system::{self, CURRENT_DIRECTORY, File, FileStatus, Id},
};
use core::ffi::c_char;

/// The start of a little-endian file with 64 bits.
const IDENTITY: &[u8] = b"\x7fELF\x02\x01";
const MACHINE: usize = if cfg!(target_arch = "x86_64") {
    62
} else {
    183
};
const SHARED_OBJECT: usize = 3;
const HEADER_BYTES: usize = 56;
const LOAD: usize = 1;
const DYNAMIC: usize = 2;
const INTERPRETER: usize = 3;
const NEEDED: usize = 1;
const STRINGS: usize = 5;
pub const GNU_HASH: usize = 0x6fff_fef5;
const FLAGS_1: usize = 0x6fff_fffb;
const IS_EXECUTABLE: usize = 0x800_0000;
/// The kernel's limit on scripts whose interpreter is another script.
const MAX_SCRIPTS: usize = 5;

/// Offsets of the fields that are read from ELF structures.
mod offset {
    pub const E_TYPE: usize = 16;
    pub const E_MACHINE: usize = 18;
    pub const E_PHOFF: usize = 32;
    pub const E_PHNUM: usize = 56;
    pub const P_TYPE: usize = 0;
    pub const P_OFFSET: usize = 8;
    pub const P_VADDR: usize = 16;
    pub const P_FILESZ: usize = 32;
}

/// The sanitizer runtimes that have their own allocator, and insist on being loaded first.
const SANITIZERS: [&str; 8] = [
    "libasan",
    "libhwasan",
    "liblsan",
    "libtsan",
    "rt.asan",
    "rt.hwasan",
    "rt.msan",
    "rt.tsan",
];

pub fn names_sanitizer(libraries: &[u8]) -> bool {
    SANITIZERS.iter().any(|name| {
        libraries
            .windows(name.len())
            .any(|part| part == name.as_bytes())
    })
}

/// Returns the reason why the program at `path`, or its interpreter, cannot get the library. With
/// no path, the descriptor `directory` is the program.
pub fn obstacle(directory: i32, path: Option<*const c_char>) -> Option<Obstacle> {
    let (mut file, mut status) = open(directory, path)?;
    // The caller may be on a small stack, as a crash handler is.
    let mut buffer = [0; 256];
    for _ in 0..MAX_SCRIPTS {
        let start = file.read_at(0, &mut buffer);
        let Some(line) = start.strip_prefix(b"#!") else {
            if !start.starts_with(&IDENTITY[..4]) {
                return None;
            }
            return elf_obstacle(&file, start)
                .or(is_privileged(&file, &status).then_some(Obstacle::Privileged));
        };
        let name = line
            .trim_ascii_start()
            .split(u8::is_ascii_whitespace)
            .next()?;
        let mut path = [0u8; 256];
        path[..255].get_mut(..name.len())?.copy_from_slice(name);
        (file, status) = open(CURRENT_DIRECTORY, Some(path.as_ptr().cast()))?;
    }
    None
}

fn open(directory: i32, path: Option<*const c_char>) -> Option<(File, FileStatus)> {
    // Opening a FIFO or a device could block.
    let status =
        FileStatus::of(directory, path.unwrap_or(c"".as_ptr())).filter(FileStatus::is_file)?;
    let file = match path {
        Some(path) => File::open(directory, path)?,
        None => File::duplicate(directory)?,
    };
    Some((file, status))
}

/// Whether the loader will run in its secure mode, in which it ignores preloaded paths.
fn is_privileged(file: &File, status: &FileStatus) -> bool {
    const S_ISUID: u16 = 0o4000;
    const S_ISGID: u16 = 0o2000;
    let user = system::id(Id::User);
    let new_user = if status.mode & S_ISUID != 0 {
        Some(status.user)
    } else {
        system::id(Id::EffectiveUser)
    };
    let new_group = if status.mode & S_ISGID != 0 {
        Some(status.group)
    } else {
        system::id(Id::EffectiveGroup)
    };
    new_user != user
        || new_group != system::id(Id::Group)
        || (user != Some(0) && file.has_capabilities())
}

/// Reads a little-endian number of `size` bytes. Bytes past the end count as zeroes.
fn field(bytes: &[u8], at: usize, size: usize) -> usize {
    bytes
        .iter()
        .skip(at)
        .take(size)
        .rev()
        .fold(0, |value, &byte| value << 8 | usize::from(byte))
}

/// Returns the obstacle that an ELF file's contents show. `start` is the beginning of the file.
fn elf_obstacle(file: &File, start: &[u8]) -> Option<Obstacle> {
    if !start.starts_with(IDENTITY) || field(start, offset::E_MACHINE, 2) != MACHINE {
        return Some(Obstacle::Foreign);
    }
    let mut header_buffer = [0; 16 * HEADER_BYTES];
    let mut dynamic_buffer = [0; 1024];
    let mut name_buffer = [0; 64];
    let headers = file.read_at(field(start, offset::E_PHOFF, 8), &mut header_buffer);
    let of_type = |kind| {
        headers
            .chunks_exact(HEADER_BYTES)
            .take(field(start, offset::E_PHNUM, 2))
            .filter(move |header| field(header, offset::P_TYPE, 4) == kind)
    };
    let Some(dynamic) = of_type(DYNAMIC).next() else {
        return Some(Obstacle::Static);
    };
    let entries = file
        .read_at(field(dynamic, offset::P_OFFSET, 8), &mut dynamic_buffer)
        .chunks_exact(16);
    let entries = entries
        .map(|entry| (field(entry, 0, 8), field(entry, 8, 8)))
        .take_while(|&(tag, _)| tag != 0);
    let tagged = |wanted| {
        entries
            .clone()
            .filter(move |&(tag, _)| tag == wanted)
            .map(|(_, value)| value)
    };
    if of_type(INTERPRETER).next().is_none() {
        // The loader itself has no interpreter, and honours `LD_PRELOAD` when it is run by hand.
        let is_loader = field(start, offset::E_TYPE, 2) == SHARED_OBJECT
            && !tagged(FLAGS_1).any(|flags| flags & IS_EXECUTABLE != 0);
        return (!is_loader).then_some(Obstacle::Static);
    }
    let table_offset = |tag| {
        let address = tagged(tag).next()?;
        let distance_into = |load| address.wrapping_sub(field(load, offset::P_VADDR, 8));
        let segment =
            of_type(LOAD).find(|load| distance_into(load) < field(load, offset::P_FILESZ, 8))?;
        Some(distance_into(segment).wrapping_add(field(segment, offset::P_OFFSET, 8)))
    };
    // A sanitizer that is linked in intercepts `dl_iterate_phdr`, which the library calls before
    // the sanitizer is ready.
    if table_offset(GNU_HASH).is_some_and(|table| defines(file, table, "dl_iterate_phdr")) {
        return Some(Obstacle::Sanitized);
    }
    // A shared sanitizer runtime has to be the first library that the program needs.
    let name_offset = table_offset(STRINGS)?.wrapping_add(tagged(NEEDED).next()?);
    let first = file.read_at(name_offset, &mut name_buffer);
    names_sanitizer(first.split(|&byte| byte == 0).next()?).then_some(Obstacle::Sanitized)
}

pub fn gnu_hash(name: impl Iterator<Item = u8>) -> u32 {
    name.fold(5381, |hash, byte| {
        hash.wrapping_mul(33).wrapping_add(byte.into())
    })
}

/// Whether the `.gnu.hash` at this offset has the name's hash.
fn defines(file: &File, table: usize, name: &str) -> bool {
    let hash = gnu_hash(name.bytes()) as usize;
    let mut buffer = [0; 128];
    let head = file.read_at(table, &mut buffer);
    let count = field(head, 0, 4);
    let first = field(head, 4, 4);
    let buckets = table.wrapping_add(16 + 8 * field(head, 8, 4));
    let bucket_offset = buckets.wrapping_add(4 * (hash % count.max(1)));
    let start = field(file.read_at(bucket_offset, &mut buffer), 0, 4);
    let chain_offset = buckets.wrapping_add(4 * (count + start.saturating_sub(first)));
    let chain = file.read_at(chain_offset, &mut buffer);
    start != 0
        && chain
            .chunks_exact(4)
            .any(|entry| field(entry, 0, 4) | 1 == hash | 1)
}
