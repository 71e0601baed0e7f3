//! Changes to threads and their mappings, in one form for perf rings, `perf.data` files and
//! `/proc`.

use crate::elf::{FileOffset, RuntimeAddr};
use std::ops::Range;

/// A thread's ids in lineheat's PID namespace. Both are 0 for a thread outside that namespace.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Task {
    pub pid: u32,
    pub tid: u32,
}

pub enum Change<'a> {
    Fork {
        child: Task,
        parent: Task,
    },
    /// A process ran a new program, and got this name.
    Exec(Task, &'a [u8]),
    /// A thread took this name.
    Rename(Task, &'a [u8]),
    Map(Task, MappingRecord<'a>),
    Exit(Task),
}

/// A range of addresses, and the part of a file that is mapped there.
#[derive(Clone)]
pub struct MappingRecord<'a> {
    pub addresses: Range<RuntimeAddr>,
    pub offset: FileOffset,
    pub identity: FileIdentity,
    pub path: &'a [u8],
}

impl<'a> MappingRecord<'a> {
    /// Returns the path of the mapped file or kernel region, or `None` for anonymous memory.
    pub fn file(&self) -> Option<&'a [u8]> {
        const ANONYMOUS: [&str; 7] = [
            "//anon",
            "/anon_hugepage",
            "/dev/zero",
            "/SYSV",
            "[heap]",
            "[stack",
            "[anon",
        ];
        let path = self.path.strip_suffix(b" (deleted)").unwrap_or(self.path);
        let is_anonymous = path.is_empty()
            || ANONYMOUS
                .iter()
                .any(|prefix| path.starts_with(prefix.as_bytes()));
        if is_anonymous { None } else { Some(path) }
    }
}

/// How the kernel tells a mapped file from another at the same path.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum FileIdentity {
    BuildId(Vec<u8>),
    Inode { number: u64, generation: u64 },
}
