//! Saving a profile so that no recording is lost: neither an earlier one to a false start, nor this one to a failed
//! write.

use super::OutputFile;
use crate::{console, files, render::Report};
use anyhow::{Result, anyhow};
use lineheat_model::profile::{Profile, Unit};
use std::{
    env,
    path::{Path, PathBuf},
    time::Duration,
};

/// A command that fails sooner than this was most likely mistyped.
const FALSE_START: Duration = Duration::from_millis(250);
/// The same limit for `memtrace`, under which Valgrind alone takes most of a second to start.
const TRACED_FALSE_START: Duration = Duration::from_secs(2);
/// A run with this many nanoseconds on the user's own lines is no false start, however soon it
/// failed.
const MIN_OWN_CODE_NS: u64 = 10_000_000;

/// Returns whether the run failed before it did any real work, as with a mistyped command or flag.
fn is_false_start(report: &Report) -> bool {
    let profile = report.profile;
    let [run] = &profile.runs[..] else {
        return false;
    };
    let elapsed = run.elapsed.unwrap_or_default();
    let limit = if run.caches.is_some() {
        TRACED_FALSE_START
    } else {
        FALSE_START
    };
    let has_failed_early = elapsed < limit && run.ending.is_some_and(|ending| ending.status() != 0);
    elapsed.is_zero() || (has_failed_early && !did_own_work(report))
}

/// Returns whether a noticeable time was spent on the user's own lines.
fn did_own_work(report: &Report) -> bool {
    let profile = report.profile;
    let own_files = report
        .lines()
        .files
        .iter()
        .filter(|costs| profile.files[costs.file].is_own == Some(true));
    let margin_is_time = profile
        .margin
        .iter()
        .all(|&metric| profile.metrics[metric].unit == Unit::Nanoseconds);
    margin_is_time && own_files.map(|costs| costs.self_cost).sum::<u64>() >= MIN_OWN_CODE_NS
}

/// Gives a false start a file of its own, if it would take the place of a recording.
pub fn divert_false_start(file: OutputFile, report: &Report) -> Result<OutputFile> {
    if !is_false_start(report) || !files::is_saved_profile(file.path()) {
        return Ok(file);
    }
    let beside = files::available_name(
        &file.path().with_added_extension("failed"),
        files::is_saved_profile,
    );
    console::note(&format!(
        "this run failed to start, so it is saved as {}, and {} is unchanged",
        beside.display(),
        file.path().display()
    ));
    OutputFile::at_default_path(&beside)
}

/// Saves the profile in the first fallback directory that has room, and adds the path to the
/// `error` of the failed write.
pub fn rescue(profile: &Profile, error: anyhow::Error) -> anyhow::Error {
    let mut places = files::cache_directory(|_| true)
        .into_iter()
        .chain([env::temp_dir(), "/var/tmp".into()]);
    match places.find_map(|directory| save_under_new_name(profile, &directory).ok()) {
        Some(path) => anyhow!("{error:#}; the recording is saved as {}", path.display()),
        None => error,
    }
}

fn save_under_new_name(profile: &Profile, directory: &Path) -> Result<PathBuf> {
    let name = tempfile::Builder::new()
        .prefix("lineheat-")
        .suffix(".data")
        .tempfile_in(directory)?
        .into_temp_path();
    OutputFile::at_default_path(&name)?.save(profile)?;
    Ok(name.keep()?)
}
