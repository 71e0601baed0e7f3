//! Choosing the two recordings that `diff` compares when it is given no files.

use crate::{
    console,
    files::{self, marks},
    recording::Recording,
    session::{
        history::{self, LATEST},
        saved,
    },
};
use anyhow::{Context, Result, bail};
use lineheat_model::{profile::Profile, store};
use std::{
    cell::OnceCell,
    path::{Path, PathBuf},
};

/// A recording from the history. It had to be decoded in order to be chosen, and is kept so that this happens once.
pub struct Chosen {
    pub path: PathBuf,
    pub recording: Recording,
}

/// A file of the history, which is decoded when it is first needed.
struct Entry {
    path: PathBuf,
    decoded: OnceCell<Result<Profile>>,
}

impl Entry {
    /// Returns `None` if the file cannot be read.
    fn profile(&self) -> Option<&Profile> {
        self.decoded
            .get_or_init(|| decode(&self.path))
            .as_ref()
            .ok()
    }

    fn into_chosen(self) -> Result<Chosen> {
        let Self { path, decoded } = self;
        let profile = decoded.into_inner().unwrap_or_else(|| decode(&path))?;
        let recording = Recording::without_files(profile);
        Ok(Chosen { path, recording })
    }
}

/// Returns the last two recordings that measured the same thing, the earlier one first.
pub fn last_comparable(metric: Option<&str>) -> Result<[Chosen; 2]> {
    let latest = history::latest();
    saved::check_recorded(&latest)?;
    let mut newest_first = Vec::new();
    for path in history::recordings(&latest) {
        // An older file that cannot be opened is skipped, but the user must hear about the latest.
        let decoded = if newest_first.is_empty() {
            let profile =
                decode(&path).with_context(|| format!("cannot open {}", latest.display()))?;
            OnceCell::from(Ok(profile))
        } else {
            OnceCell::new()
        };
        newest_first.push(Entry { path, decoded });
    }

    let Some([before_age, after_age]) = find_pair(&newest_first, metric) else {
        bail!(
            "no earlier recording here can be compared with {LATEST}; record a second time, or name two profiles"
        );
    };
    // The older entry has the higher index, so removing it first leaves the other in its place.
    let before = newest_first.remove(before_age).into_chosen()?;
    let after = newest_first.remove(after_age).into_chosen()?;
    if before_age > 1 {
        console::note(&format!(
            "comparing {} with {}, the last two recordings that measured the same thing",
            before.path.display(),
            after.path.display()
        ));
    }
    Ok([before, after])
}

fn decode(path: &Path) -> Result<Profile> {
    let file = files::open_regular(path)?;
    let mut profile = store::read(&file)?;
    profile.is_from_elsewhere = !marks::was_recorded_here(&file);
    Ok(profile)
}

/// Returns the indices of the earlier and the later recording of the newest pair that can be compared.
fn find_pair(newest_first: &[Entry], metric: Option<&str>) -> Option<[usize; 2]> {
    for (after_age, after) in newest_first.iter().enumerate() {
        for (before_age, before) in newest_first.iter().enumerate().skip(after_age + 1) {
            if let Some(after) = after.profile()
                && let Some(before) = before.profile()
                && are_comparable(before, after, metric)
            {
                return Some([before_age, after_age]);
            }
        }
    }
    None
}

/// Whether both profiles have the metric to compare, and share a timed function if the later one has any.
fn are_comparable(before: &Profile, after: &Profile, metric: Option<&str>) -> bool {
    let default_metric = after
        .margin
        .first()
        .map(|&index| after.metrics[index].name.as_str());
    let Some(metric) = metric.or(default_metric) else {
        return false;
    };
    if before.metric_named(metric).is_none() || after.metric_named(metric).is_none() {
        return false;
    }
    let timed_before = timed_functions(before);
    let timed_after = timed_functions(after);
    timed_after.is_empty()
        || timed_after
            .iter()
            .any(|function| timed_before.contains(function))
}

fn timed_functions(profile: &Profile) -> Vec<&str> {
    let timed = profile.flow.iter().flat_map(|flow| &flow.functions);
    timed.map(|calls| calls.function.as_str()).collect()
}
