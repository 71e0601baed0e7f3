//! Gets what the unwinder needs from a child process: a thread's registers, and the mappings.

use crate::{
    elf::{ElfFile, Member, RuntimeAddr},
    process::{Code, CodeCache, Host, Mapping, MappingRecord, Mappings, Task, procfs},
    recording::Binary,
    unwind::Registers,
};
use lineheat_model::profile::path::as_path;
use std::{fs, ops::Range, ptr, sync::Arc};

/// The general registers of either architecture fit in this many words.
const REGISTER_WORDS: usize = 34;

/// A thread that is stopped until this value is dropped.
pub struct StoppedThread(u32);

impl StoppedThread {
    pub fn new(tid: u32) -> Option<Self> {
        // SAFETY: These requests take no pointers, and `waitpid` accepts a null status.
        let is_stopped = unsafe {
            libc::ptrace(libc::PTRACE_SEIZE, tid, 0usize, 0usize) == 0
                && libc::ptrace(libc::PTRACE_INTERRUPT, tid, 0usize, 0usize) == 0
                && libc::waitpid(tid as i32, ptr::null_mut(), libc::__WALL) > 0
        };
        is_stopped.then(|| Self(tid))
    }

    pub fn registers(&self) -> Registers {
        let mut words = [0u64; REGISTER_WORDS];
        let mut buffer = libc::iovec {
            iov_base: words.as_mut_ptr().cast(),
            iov_len: size_of_val(&words),
        };
        let set = libc::NT_PRSTATUS as usize;
        // SAFETY: The kernel writes no more to `words` than the length in `buffer`.
        let result = unsafe { libc::ptrace(libc::PTRACE_GETREGSET, self.0, set, &raw mut buffer) };
        assert_eq!(result, 0);
        Registers::from_kernel(&words)
    }
}

impl Drop for StoppedThread {
    fn drop(&mut self) {
        // SAFETY: This request takes no pointers.
        unsafe { libc::ptrace(libc::PTRACE_DETACH, self.0, 0usize, 0usize) };
    }
}

/// Opens each mapped file by its path.
struct ByPath;

impl Host for ByPath {
    fn open(&mut self, code: &Code, _: Task, _: &Range<RuntimeAddr>) -> Option<Binary> {
        Some(Binary {
            elf: Some(Arc::new(ElfFile::open(as_path(&code.path)).ok()?)),
            ..Binary::default()
        })
    }

    fn open_member(&mut self, _: &Code, _: Task, _: &MappingRecord) -> Option<(Member, Binary)> {
        None
    }

    fn generated_code(&mut self, _: Task) -> Binary {
        Binary::default()
    }

    fn thread_name(&self, _: u32) -> String {
        String::new()
    }
}

pub fn mappings_of(pid: u32) -> Mappings {
    let maps = fs::read(format!("/proc/{pid}/maps")).unwrap();
    let mut cache = CodeCache::new(Box::new(ByPath));
    let mut mappings = Mappings::default();
    for record in procfs::executable_mappings(&maps) {
        if let Some(code) = cache.code_of(&record) {
            cache.open(&code, Task { pid, tid: pid }, &record.addresses);
            mappings.insert(Mapping {
                addresses: record.addresses,
                offset: record.offset,
                code,
            });
        }
    }
    mappings
}
