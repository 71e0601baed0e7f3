//! Other profilers' files, made into recordings.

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

/// The file that is read, and how to find those that it names.
#[derive(Clone)]
pub struct Source {
    pub finder: Arc<Finder>,
    pub name: String,
    /// When it was last written, unless it is a pipe.
    pub written: Option<SystemTime>,
}

/// Whether a file that starts so may be perf's or pprof's.
pub fn is_foreign(start: &[u8]) -> bool {
    perf_data::starts(start) || pprof::may_start(start)
}

/// `start` has the first bytes of `input`. Returns `None` if that is no file of perf's or pprof's.
pub fn read(start: &[u8], input: impl Read + Seek, source: &Source) -> Result<Option<Recording>> {
    let recording = if perf_data::starts(start) {
        Some(perf_data::read(input, source)?)
    } else {
        pprof::read(start, input, source)?
    };
    recording
        .iter()
        .try_for_each(|recording| recording.profile.validate())
        .map_err(damaged)?;
    Ok(recording)
}

/// A binary that a recording names without a build-id.
enum Unidentified {
    Absent,
    /// It was made after the recording, so it is another.
    Newer,
    Found(Arc<ElfFile>),
}

impl Source {
    fn by_path(&self, path: &[u8]) -> Unidentified {
        // This machine's own file of that name is not the other's.
        let view = self
            .finder
            .views_of(&Binary::default(), path)
            .next()
            .filter(|_| path.starts_with(b"/"));
        match view.and_then(|view| ElfFile::open(&view).ok()) {
            None => Unidentified::Absent,
            Some(elf)
                if !self.finder.has_sysroot()
                    && self
                        .written
                        .is_some_and(|written| elf.modified() > Some(written)) =>
            {
                Unidentified::Newer
            }
            Some(elf) => Unidentified::Found(Arc::new(elf)),
        }
    }
}

impl Unidentified {
    /// For when the file's contents matter, and nothing else vouches for them.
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

/// Makes `name` differ from those that are taken.
fn distinct(name: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let numbered = (2..).map(|number| format!("{name}#{number}"));
    std::iter::once(name.to_owned())
        .chain(numbered)
        .find(|name| !is_taken(name))
        .unwrap_or_default()
}
