//! Collects heap events from a library that is preloaded into the command.
//!
//! The library's source is in `profiler-user/preload`, where `protocol.rs` describes the shared
//! memory. lineheat embeds the compiled library, writes it to its cache directory, and puts it in
//! front of any `LD_PRELOAD` of the user's.
//!
//! `segment` holds the shared memory and puts its records in order. `reader` follows the images
//! that write them, finds each call's stack with `stacks`, and enters the call in the ledger.
//! `maps_relay` reads the mappings of an image that cannot. `execs` finds the programs that ran
//! without the library, and `unseen` explains why allocations are missing.

#[cfg(test)]
mod cfi_tests;
mod execs;
mod maps_relay;
mod reader;
mod segment;
mod stacks;
mod unseen;

#[allow(dead_code, reason = "only the library uses most of this module")]
#[path = "../../../../preload/calls.rs"]
mod calls;
#[cfg(test)]
#[path = "../../../../preload/cfi.rs"]
mod cfi;
#[path = "../../../../preload/program.rs"]
mod program;
#[allow(dead_code, reason = "only the library uses a part of this module")]
#[path = "../../../../preload/protocol.rs"]
mod protocol;
#[cfg(test)]
#[allow(dead_code, reason = "only the library uses a part of this module")]
#[path = "../../../../preload/rule.rs"]
mod rule;
#[allow(dead_code, reason = "only the library uses most of this module")]
#[path = "../../../../preload/system.rs"]
mod system;

pub use unseen::explain;

use super::{Settings, add_losses, ledger::Ledger};
use crate::{
    elf, files,
    kernel::{clock, inheritance},
    process::Command,
    sources::{Collected, Collector, Next, Source},
    stacks::Recorder,
};
use anyhow::{Context, Result};
use execs::ExecWatch;
use lineheat_model::profile::{Ending, Profile};
use protocol::{Obstacle, VARIABLE};
use reader::RecordReader;
use rustix::fs::{StatVfsMountFlags, statvfs};
use segment::Segment;
use std::{
    ffi::{CString, OsString},
    fs,
    io::Write,
    os::{
        fd::BorrowedFd,
        unix::{ffi::OsStrExt, fs::PermissionsExt},
    },
    path::{Path, PathBuf},
    time::Duration,
};

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/preload.so"));
const PRELOAD: &str = "LD_PRELOAD";

/// The library cannot see a seccomp filter that is installed by inline assembly.
const KILLED_BY_FILTER: &str = "a seccomp filter killed the command; if that does not happen without lineheat, \
    the filter forbids a call of the preloaded library, so use --collector uprobe as root";

/// The reader's pause after a round with records. Nothing wakes the reader, so this pause and the
/// next are shorter than a busy target needs to fill the backlog.
const WHILE_BUSY: Duration = Duration::from_millis(2);
const WHILE_IDLE: Duration = Duration::from_millis(10);

/// Returns the reason why the library cannot be preloaded into this program, if there is one.
pub fn obstacle(program: &Path) -> Option<Obstacle> {
    let is_sanitized =
        || user_preload().is_some_and(|libraries| program::names_sanitizer(libraries.as_bytes()));
    let path = CString::new(program.as_os_str().as_bytes()).ok()?;
    program::obstacle(system::CURRENT_DIRECTORY, Some(path.as_ptr()))
        .or(is_sanitized().then_some(Obstacle::Sanitized))
}

/// Returns the `LD_PRELOAD` that the command would inherit.
fn user_preload() -> Option<OsString> {
    inheritance::environment()
        .into_iter()
        .rev()
        .find_map(|(name, value)| (name == PRELOAD).then_some(value))
}

/// Writes the library to the cache, and returns its path. The file is never removed, so that a
/// program which starts as lineheat ends still finds it.
fn install() -> Result<PathBuf> {
    // The loader splits its list at spaces and colons, and expands `$`.
    let can_load = |directory: &Path| {
        let has_special_byte = directory
            .as_os_str()
            .as_bytes()
            .iter()
            .any(|byte| b" :$".contains(byte));
        !has_special_byte
            && statvfs(directory)
                .is_ok_and(|mount| !mount.f_flag.contains(StatVfsMountFlags::NOEXEC))
    };
    let directory = files::cache_directory(can_load).context(
        "there is no cache to load a library from (set XDG_CACHE_HOME to a directory of yours)",
    )?;
    let path = directory.join(format!("heap-{}.so", elf::content_hash(LIBRARY)));
    if !fs::read(&path).is_ok_and(|found| found == LIBRARY) {
        write_library(&directory, &path).with_context(|| {
            format!("{} cannot be written (set XDG_CACHE_HOME)", path.display())
        })?;
    }
    Ok(path)
}

/// Writes the library under a temporary name first, so that no loader sees a partial file.
fn write_library(directory: &Path, path: &Path) -> std::io::Result<()> {
    let mut file = tempfile::Builder::new()
        .permissions(PermissionsExt::from_mode(0o644))
        .tempfile_in(directory)?;
    file.write_all(LIBRARY)?;
    file.persist(path)?;
    Ok(())
}

/// The preloading collector.
pub struct Preloaded<'a> {
    settings: &'a Settings,
    segment: Segment,
    reader: RecordReader<'a>,
    execs: Option<ExecWatch>,
}

impl<'a> Preloaded<'a> {
    /// Creates the shared memory, and adds the library to the command's environment.
    pub fn new(settings: &'a Settings, command: &mut Command) -> Result<Self> {
        let library = install()?;
        let segment = Segment::new(settings).context("there is no System V shared memory")?;
        let mut libraries = library.clone().into_os_string();
        let mut copies = 1;
        if let Some(users) = user_preload() {
            libraries.push(":");
            libraries.push(users);
            // The library can hide the removal of exactly two variables. The user's `LD_PRELOAD`
            // has to stay, so a second copy of the other variable takes its place.
            copies = 2;
        }
        command.variables.push((PRELOAD.into(), libraries));
        for _ in 0..copies {
            command
                .variables
                .push((VARIABLE.into(), segment.name().into()));
        }
        Ok(Self {
            settings,
            segment,
            reader: RecordReader::new(settings, &library),
            execs: None,
        })
    }

    /// Starts to watch for programs that run without the library. `pids` is the command, before its
    /// exec.
    pub fn watching(self, pids: &[u32]) -> Self {
        Self {
            execs: Some(ExecWatch::start(pids, &self.reader.library_name)),
            ..self
        }
    }
}

impl Source for Preloaded<'_> {
    fn start(&mut self, now: u64) -> Result<()> {
        self.reader.ledger = Some(Ledger::new(self.settings, now));
        self.segment.set_counting(true);
        Ok(())
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        Vec::new()
    }

    fn poll(&mut self, recorder: &mut Recorder) -> Result<Next> {
        if let Some(execs) = &mut self.execs {
            execs.poll();
        }
        let is_busy = self.reader.catch_up(&mut self.segment, recorder);
        Ok(Next::PollWithin(match is_busy {
            _ if self.segment.is_filling() => Duration::ZERO,
            true => WHILE_BUSY,
            false => WHILE_IDLE,
        }))
    }
}

impl Collector for Preloaded<'_> {
    type Extra = ();

    fn empty_profile(&self) -> Profile {
        self.settings.empty_profile("preload")
    }

    fn finish(mut self, mut recorder: Recorder) -> Result<Collected<()>> {
        self.segment.set_counting(false);
        // The library announces an exec before it happens, so the records are read after the execs.
        let without_library = self.execs.take().map(ExecWatch::finish).unwrap_or_default();
        self.reader.catch_up(&mut self.segment, &mut recorder);
        if let Some(ledger) = self.reader.ledger.take() {
            ledger.close(clock::now(), &mut recorder.builder);
        }
        for reason in self.reader.missing(without_library) {
            recorder.builder.run().mark_incomplete(reason);
        }
        let mut warnings = add_losses(&mut recorder.builder, self.segment.losses());
        if recorder.builder.run().ending == Some(Ending::Killed(libc::SIGSYS as u8)) {
            warnings.push(KILLED_BY_FILTER.to_owned());
        }
        Ok(Collected {
            recording: recorder.finish(),
            warnings,
            extra: (),
            teardown: Box::new(()),
        })
    }
}
