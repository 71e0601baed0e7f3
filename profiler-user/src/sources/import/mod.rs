//! Importing the files of other profilers, perf and pprof, as recordings.

mod perf_data;
mod pprof;

use crate::{
    elf::ElfFile,
    locate::Finder,
    recording::{Binary, Recording},
};
use anyhow::Result;
use lineheat_model::store::damaged;
use std::{
    io::{Read, Seek},
    sync::Arc,
    time::SystemTime,
};

/// The file that is imported, and the means to find the binaries that it names.
#[derive(Clone)]
pub struct Source {
    pub finder: Arc<Finder>,
    pub name: String,
    /// When the file was last written. A pipe has no such time.
    pub written: Option<SystemTime>,
}

/// Whether a file with these first bytes may be perf's or pprof's.
pub fn is_foreign(start: &[u8]) -> bool {
    perf_data::starts(start) || pprof::may_start(start)
}

/// Imports `input`, whose first bytes are `start`. Returns `None` if the file is neither perf's nor
/// pprof's.
pub fn read(start: &[u8], input: impl Read + Seek, source: &Source) -> Result<Option<Recording>> {
    let recording = if perf_data::starts(start) {
        Some(perf_data::read(input, source)?)
    } else {
        pprof::read(start, input, source)?
    };
    if let Some(recording) = &recording {
        recording.profile.validate().map_err(damaged)?;
    }
    Ok(recording)
}

/// The result of looking for a binary by its path alone, because the recording has no build-id for
/// it.
enum PathLookup {
    Absent,
    /// The file was modified after the recording, so it is not the binary that ran.
    Newer,
    Found(Arc<ElfFile>),
}

impl Source {
    fn look_up_path(&self, path: &[u8]) -> PathLookup {
        if !path.starts_with(b"/") {
            return PathLookup::Absent;
        }
        // Only the first candidate counts. With a sysroot, this machine's own file at that path is
        // a different binary.
        let candidate = self.finder.local_paths_of(&Binary::default(), path).next();
        let Some(elf) = candidate.and_then(|candidate| ElfFile::open(&candidate).ok()) else {
            return PathLookup::Absent;
        };
        let is_newer = self
            .written
            .is_some_and(|written| elf.modified() > Some(written));
        // A file under a sysroot is a copy, whose time says nothing about the original.
        if is_newer && !self.finder.has_sysroot() {
            return PathLookup::Newer;
        }
        PathLookup::Found(Arc::new(elf))
    }
}

impl PathLookup {
    fn elf(&self) -> Option<Arc<ElfFile>> {
        match self {
            Self::Found(elf) => Some(Arc::clone(elf)),
            Self::Absent | Self::Newer => None,
        }
    }

    /// Returns the warning to give if the report's lines depend on this binary.
    fn warning(&self, path: &[u8]) -> Option<String> {
        let path = bstr::BStr::new(path);
        match self {
            Self::Absent => None,
            Self::Newer => Some(format!(
                "{path} is newer than the recording, which has no build-id for it, so it has no lines; record again, or pass a copy with --sysroot"
            )),
            Self::Found(_) => Some(format!(
                "the recording has no build-id for {path}, so its lines are right only if it is the file that ran"
            )),
        }
    }
}

/// Returns `name` if it is free, and otherwise the first of `name#2`, `name#3` and so on that is.
fn distinct(name: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let mut candidate = name.to_owned();
    let mut number = 1;
    while is_taken(&candidate) {
        number += 1;
        candidate = format!("{name}#{number}");
    }
    candidate
}
