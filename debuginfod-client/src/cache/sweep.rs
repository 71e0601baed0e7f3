//! Removing the files that nobody has used for a while. A file that cannot be removed is skipped.

use std::fs::{self, DirEntry};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use super::control::{MAX_UNUSED_AGE, SWEEP_INTERVAL};
use super::names::{TEMPORARY_PREFIX, is_cache_file};
use super::open_regular;

/// A younger temporary or empty directory may be part of a running download.
const ABANDONED_AFTER: Duration = Duration::from_secs(86_400);

pub(super) fn sweep_if_due(root: &Path) -> io::Result<()> {
    let stamp = open_regular(&SWEEP_INTERVAL.path(root))?;
    if !is_older(stamp.metadata()?.modified(), SWEEP_INTERVAL.read(root)) {
        return Ok(());
    }
    // The time is updated before the sweep, so that other processes do not start one too.
    stamp.set_modified(SystemTime::now())?;

    let max_age = MAX_UNUSED_AGE.read(root);
    for entry in fs::read_dir(root)?.flatten() {
        if is_temporary(&entry) {
            let _ = remove_if_unused(&entry, max_age);
        } else if is_named_like_build_id(&entry) {
            let _ = sweep_build_id(&entry, max_age);
        }
    }
    Ok(())
}

fn is_temporary(entry: &DirEntry) -> bool {
    entry
        .file_name()
        .as_bytes()
        .starts_with(TEMPORARY_PREFIX.as_bytes())
}

fn is_named_like_build_id(entry: &DirEntry) -> bool {
    let is_digit = |byte: &u8| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
    entry.file_name().as_bytes().iter().all(is_digit)
}

fn sweep_build_id(dir: &DirEntry, max_age: Duration) -> io::Result<()> {
    // This does not follow a symlink, which could lead out of the cache.
    let metadata = dir.metadata()?;
    if !metadata.is_dir() {
        return Ok(());
    }
    for entry in fs::read_dir(dir.path())?.flatten() {
        if is_cache_file(&entry.file_name()) {
            let _ = remove_if_unused(&entry, max_age);
        }
    }
    if is_older(metadata.modified(), ABANDONED_AFTER) {
        // This fails unless the directory is empty.
        fs::remove_dir(dir.path())?;
    }
    Ok(())
}

fn remove_if_unused(entry: &DirEntry, max_age: Duration) -> io::Result<()> {
    let max_age = if is_temporary(entry) {
        ABANDONED_AFTER
    } else {
        max_age
    };
    if is_older(entry.metadata()?.accessed(), max_age) {
        fs::remove_file(entry.path())?;
    }
    Ok(())
}

fn is_older(time: io::Result<SystemTime>, age: Duration) -> bool {
    time.is_ok_and(|time| time.elapsed().is_ok_and(|elapsed| elapsed >= age))
}
