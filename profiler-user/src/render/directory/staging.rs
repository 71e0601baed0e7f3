//! Writing `profile-BUILDID/` directories aside and then swapping them in, so that none is ever seen half written.

use super::users_files;
use crate::files;
use lineheat_model::profile::path;
use rustix::fs::{CWD, FlockOperation, RenameFlags, flock, renameat_with};
use std::{
    fs::{self, DirBuilder, File},
    io::{self, BufWriter, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
};
use tempfile::TempDir;

const STAGING_PREFIX: &str = ".lineheat-staging-";

/// A hidden directory within the output directory, which holds the new files until they are complete.
pub struct Staging {
    output: PathBuf,
    directory: TempDir,
    /// The lock tells other lineheat processes that the directory is in use.
    _lock: File,
}

impl Staging {
    pub fn new(output: &Path) -> io::Result<Self> {
        fs::create_dir_all(output)?;
        remove_abandoned(output);
        let directory = tempfile::Builder::new()
            .prefix(STAGING_PREFIX)
            .tempdir_in(output)
            .map_err(|error| error.kind())?;
        let lock = File::open(directory.path())?;
        let _ = flock(&lock, FlockOperation::NonBlockingLockExclusive);
        Ok(Self {
            output: output.to_owned(),
            directory,
            _lock: lock,
        })
    }

    /// Appends to the file at `relative`, which [`super::OutputPaths`] or [`super::name_of`] made.
    pub fn write(
        &self,
        relative: &[u8],
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        let relative = path::as_path(relative);
        let path = self.directory.path().join(relative);
        create_parents(&path)?;
        let file = File::options()
            .append(true)
            .create(true)
            .mode(files::PRIVATE_FILE)
            .open(path)?;
        let mut out = BufWriter::with_capacity(1 << 16, &file);
        write(&mut out)?;
        out.flush()?;
        let within_profile_directory: PathBuf = relative.iter().skip(1).collect();
        users_files::mark_file(&file, &within_profile_directory)
    }

    /// Moves each staged directory into the output directory. An earlier result ends up in the staging directory, and is
    /// deleted with it.
    pub fn commit(self) -> io::Result<()> {
        // The entries are listed first, because the loop changes the directory.
        let entries: Vec<fs::DirEntry> =
            fs::read_dir(self.directory.path())?.collect::<io::Result<_>>()?;
        for entry in entries {
            let staged = entry.path();
            let destination = self.output.join(entry.file_name());
            users_files::carry_over(&destination, &staged)?;
            files::inherit_access(&File::open(&staged)?, &destination)?;
            swap_in(&staged, &destination)?;
        }
        Ok(())
    }
}

fn swap_in(staged: &Path, destination: &Path) -> io::Result<()> {
    if renameat_with(CWD, staged, CWD, destination, RenameFlags::EXCHANGE).is_ok() {
        return Ok(());
    }
    // There is no earlier result, or the file system cannot exchange two names in one step.
    let aside = staged.with_extension("old");
    let was_moved_aside = fs::rename(destination, &aside).is_ok();
    let result = fs::rename(staged, destination);
    if result.is_err() && was_moved_aside {
        let _ = fs::rename(&aside, destination);
    }
    result
}

pub(super) fn create_parents(file: &Path) -> io::Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(files::PRIVATE_DIRECTORY)
        .create(files::directory_of(file))
}

/// Removes the staging directories that killed lineheat processes left behind.
fn remove_abandoned(output: &Path) {
    let Ok(entries) = fs::read_dir(output) else {
        return;
    };
    for entry in entries.flatten() {
        let has_prefix = entry
            .file_name()
            .as_encoded_bytes()
            .starts_with(STAGING_PREFIX.as_bytes());
        let is_directory = || entry.file_type().is_ok_and(|kind| kind.is_dir());
        if has_prefix && is_directory() && is_abandoned(&entry.path()) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

fn is_abandoned(staging: &Path) -> bool {
    // An empty directory may belong to a process that has yet to lock it.
    let has_entries = fs::read_dir(staging).is_ok_and(|mut entries| entries.next().is_some());
    let can_lock = |directory| flock(directory, FlockOperation::NonBlockingLockExclusive).is_ok();
    has_entries && File::open(staging).is_ok_and(can_lock)
}
