//! What the kernel reports of tasks and their mappings, whichever way the report comes.

use crate::elf::{FileOffset, RuntimeAddr};
use std::ops::Range;

/// A thread, as lineheat's PID namespace numbers it. Both are 0 for one outside that.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Task {
    pub pid: u32,
    pub tid: u32,
}

pub enum Change<'a> {
    Fork { child: Task, parent: Task },
    Exec(Task, &'a [u8]),
    Rename(Task, &'a [u8]),
    Map(Task, MappingRecord<'a>),
    Exit(Task),
}

#[derive(Clone)]
pub struct MappingRecord<'a> {
    pub addresses: Range<RuntimeAddr>,
    pub offset: FileOffset,
    pub identity: FileIdentity,
    pub path: &'a [u8],
}

impl<'a> MappingRecord<'a> {
    /// The path of the file or kernel region; `None` for anonymous memory.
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
        (!path.is_empty()
            && !ANONYMOUS
                .iter()
                .any(|name| path.starts_with(name.as_bytes())))
        .then_some(path)
    }
}

/// How the kernel tells a mapped file from another at the same path.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum FileIdentity {
    BuildId(Vec<u8>),
    Inode { number: u64, generation: u64 },
}
