//! Opening and joining saved profiles.

use super::{
    Context,
    resolve::{Reading, Wanted, charge, resolve, symbolize},
};
use crate::{
    analysis::{Merger, Selection, View},
    console,
    profile::{FocusRules, Profile},
    recording::Recording,
    render::advice,
    store,
};
use anyhow::{Result, anyhow, bail};
use std::{
    borrow::Cow,
    path::{Path, PathBuf},
};

/// What `record` saves, and readers open when they are given no file.
pub const LATEST: &str = "lineheat.data";
pub const PREVIOUS: &str = "lineheat.data.old";

/// Fails if `record` has not left such a file here.
pub fn check_recorded(path: &Path) -> Result<()> {
    match path.to_str().filter(|_| !path.exists()) {
        Some(LATEST) => bail!("there is no {LATEST} here; run `lineheat record -- PROG` first, or name a profile"),
        Some(PREVIOUS) => bail!("there is no {PREVIOUS} here; record a second time, or name two profiles"),
        _ => Ok(()),
    }
}

/// Loads a profile, and repeats what its recording warned of.
pub fn load(path: &Path, selection: &Selection) -> Result<Recording> {
    let profile = load_selectable(path, selection)?;
    if let Some(lack) = selection.lack(&profile) {
        bail!("cannot select from {}: {lack}", path.display());
    }
    advice::saved_warnings(&profile).iter().for_each(|warning| log::warn!("{}: {warning}", path.display()));
    advice::estimates(&profile).inspect(|note| console::note(&format!("{}: {note}", path.display())));
    Ok(Recording::without_files(profile))
}

fn load_selectable(path: &Path, selection: &Selection) -> Result<Profile> {
    check_recorded(path)?;
    let profile = store::load(path)?;
    let checked = profile.runs.iter().try_for_each(|run| selection.check(run));
    checked.map_err(|fault| anyhow!("cannot select from {}: {fault}", path.display()))?;
    Ok(profile)
}

/// Also resolves what could not be when the profile was recorded.
pub fn open(context: &Context, path: &Path, reading: &Reading, wanted: Wanted) -> Result<(Profile, View)> {
    let mut recording = load(path, &reading.selection)?;
    let symbolizer = context.symbolizer(reading.search.clone());
    let view = resolve(&mut recording, &symbolizer, reading, wanted)?;
    Ok((recording.profile, view))
}

/// Opens two profiles, and charges both by all the rules that either has.
pub fn open_pair(
    context: &Context,
    paths: [&Path; 2],
    reading: &Reading,
    wanted: Wanted,
) -> Result<[(Profile, View); 2]> {
    paths.into_iter().rev().try_for_each(check_recorded)?;
    let mut recordings = [load(paths[0], &reading.selection)?, load(paths[1], &reading.selection)?];
    let mut rules = FocusRules::default();
    for recording in &mut recordings {
        reading.apply(&mut recording.profile)?;
        rules.add(&recording.profile.focus);
    }
    Ok(recordings.map(|mut recording| {
        let symbolizer = context.symbolizer(reading.search.clone());
        recording.profile.focus = rules.clone();
        symbolize(&mut recording, &symbolizer);
        let view = charge(&mut recording, &symbolizer, reading, wanted);
        (recording.profile, view)
    }))
}

/// Joins the selected parts of the profiles, holding one of them in memory at a time.
pub fn merge(paths: &[PathBuf], selection: &Selection) -> Result<Profile> {
    let mut merger = Merger::default();
    for path in paths {
        let mut profile = load_selectable(path, selection)?;
        for index in 0..profile.runs.len() {
            if let Cow::Owned(selected) = selection.apply(&profile, &profile.runs[index]) {
                profile.runs[index] = selected;
            }
        }
        merger.add(profile).map_err(|fault| anyhow!("cannot merge {}: {fault}", path.display()))?;
    }
    let merged = merger.finish();
    selection.lack(&merged).map_or(Ok(merged), |lack| Err(anyhow!("cannot merge: {lack}")))
}
