//! Whether the loader will take the library into a program. lineheat compiles this file too.

use super::{
    protocol::Obstacle,
    system::{self, CURRENT_DIRECTORY, File, Id, Status},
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
/// As in the kernel.
const MAX_SCRIPTS: usize = 5;

/// The runtimes that bring an allocator, and want to be loaded first.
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

/// What stands in the way of the program at `path`, or of its interpreter. With no path, `directory` is the program.
pub fn obstacle(directory: i32, path: Option<*const c_char>) -> Option<Obstacle> {
    let (mut file, mut status) = open(directory, path)?;
    // The caller may be on a small stack, as a crash handler is.
    let mut buffer = [0; 256];
    for _ in 0..MAX_SCRIPTS {
        let start = file.read_at(0, &mut buffer);
        let Some(line) = start.strip_prefix(b"#!") else {
            let is_elf = start.starts_with(&IDENTITY[..4]);
            return is_elf.then(|| {
                in_elf(&file, start)
                    .or(is_privileged(&file, &status).then_some(Obstacle::Privileged))
            })?;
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

fn open(directory: i32, path: Option<*const c_char>) -> Option<(File, Status)> {
    // Opening a FIFO or a device could block.
    let status = Status::of(directory, path.unwrap_or(c"".as_ptr())).filter(Status::is_file)?;
    Some((
        path.map_or_else(
            || File::duplicate(directory),
            |path| File::open(directory, path),
        )?,
        status,
    ))
}

/// Whether the loader will run in its secure mode.
fn is_privileged(file: &File, status: &Status) -> bool {
    let user = system::id(Id::User);
    let new_user = if status.mode & 0o4000 != 0 {
        Some(status.user)
    } else {
        system::id(Id::EffectiveUser)
    };
    let new_group = if status.mode & 0o2000 != 0 {
        Some(status.group)
    } else {
        system::id(Id::EffectiveGroup)
    };
    new_user != user
        || new_group != system::id(Id::Group)
        || (user != Some(0) && file.has_capabilities())
}

fn field(bytes: &[u8], at: usize, size: usize) -> usize {
    bytes
        .iter()
        .skip(at)
        .take(size)
        .rev()
        .fold(0, |value, &byte| value << 8 | usize::from(byte))
}

fn in_elf(file: &File, start: &[u8]) -> Option<Obstacle> {
    if !start.starts_with(IDENTITY) || field(start, 18, 2) != MACHINE {
        return Some(Obstacle::Foreign);
    }
    let mut buffers = ([0; 16 * HEADER_BYTES], [0; 1024], [0; 64]);
    let headers = file.read_at(field(start, 32, 8), &mut buffers.0);
    let of_type = |kind| {
        headers
            .chunks_exact(HEADER_BYTES)
            .take(field(start, 56, 2))
            .filter(move |header| field(header, 0, 4) == kind)
    };
    let Some(dynamic) = of_type(DYNAMIC).next() else {
        return Some(Obstacle::Static);
    };
    let entries = file
        .read_at(field(dynamic, 8, 8), &mut buffers.1)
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
        let is_loader = field(start, 16, 2) == SHARED_OBJECT
            && !tagged(FLAGS_1).any(|flags| flags & IS_EXECUTABLE != 0);
        return (!is_loader).then_some(Obstacle::Static);
    }
    let table = |tag| {
        let address = tagged(tag).next()?;
        let segment = of_type(LOAD)
            .find(|load| address.wrapping_sub(field(load, 16, 8)) < field(load, 32, 8))?;
        Some(
            address
                .wrapping_sub(field(segment, 16, 8))
                .wrapping_add(field(segment, 8, 8)),
        )
    };
    // One that is linked in would take the library's first call before it is ready.
    if table(GNU_HASH).is_some_and(|table| defines(file, table, "dl_iterate_phdr")) {
        return Some(Obstacle::Sanitized);
    }
    // One that is shared has to be the first.
    let first = file.read_at(
        table(STRINGS)?.wrapping_add(tagged(NEEDED).next()?),
        &mut buffers.2,
    );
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
    let start = field(
        file.read_at(buckets.wrapping_add(4 * (hash % count.max(1))), &mut buffer),
        0,
        4,
    );
    let chain = file.read_at(
        buckets.wrapping_add(4 * (count + start.saturating_sub(first))),
        &mut buffer,
    );
    start != 0
        && chain
            .chunks_exact(4)
            .any(|entry| field(entry, 0, 4) | 1 == hash | 1)
}
