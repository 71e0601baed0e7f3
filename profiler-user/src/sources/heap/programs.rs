//! Finds the files that the kernel will map when a process execs a path.

use crate::{elf::ElfFile, files, kernel::privileged::ProcEntry, process::procfs};
use bstr::ByteSlice;
use lineheat_model::profile::path::as_path;
use rustix::fs::{Mode, OFlags, ResolveFlags};
use std::{fs::File, os::unix::fs::FileExt};

/// The number of bytes of a script that the kernel searches for the interpreter.
const FIRST_LINE_BYTES: usize = 256;
/// The kernel's limit on scripts whose interpreter is another script.
const MAX_SCRIPTS: usize = 5;

pub struct Program {
    pub executable: ElfFile,
    /// The dynamic loader, or `None` for a static program.
    pub loader: Option<ElfFile>,
}

impl Program {
    /// Opens `path` as the thread `tid` sees it, or as lineheat does. For a script, opens its
    /// interpreter.
    pub fn at(tid: Option<u32>, path: &[u8]) -> Option<Self> {
        let mut file = open(tid, path)?;
        for _ in 0..MAX_SCRIPTS {
            let mut start = [0; FIRST_LINE_BYTES];
            let length = file.read_at(&mut start, 0).ok()?;
            let Some(line) = start[..length].strip_prefix(b"#!") else {
                break;
            };
            let interpreter = line
                .trim_ascii_start()
                .split(u8::is_ascii_whitespace)
                .next()?;
            file = open(tid, interpreter)?;
        }
        let executable = ElfFile::from_file(file).ok()?;
        let loader = match executable.section_data(".interp").ok()? {
            [] => None,
            section => {
                let path = section.split_str("\0").next()?;
                Some(ElfFile::from_file(open(tid, path)?).ok()?)
            }
        };
        Some(Self { executable, loader })
    }
}

fn open(tid: Option<u32>, path: &[u8]) -> Option<File> {
    let path = as_path(path);
    let Some(tid) = tid else {
        return files::open_regular(path).ok();
    };
    // Links to absolute paths must stay inside the thread's container.
    let (base, resolve) = if path.is_absolute() {
        (ProcEntry::RootDirectory, ResolveFlags::IN_ROOT)
    } else {
        (ProcEntry::WorkingDirectory, ResolveFlags::empty())
    };
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let base = procfs::open(tid, base).ok()?;
    let found = rustix::fs::openat2(base, path, flags, Mode::empty(), resolve).ok()?;
    files::open_regular(&files::path_of(&found)).ok()
}
