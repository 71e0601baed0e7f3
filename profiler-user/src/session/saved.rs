//! Opening and joining saved profiles, and other profilers' files.

use super::{
    Context,
    resolve::{Reading, Wanted, charge, resolve, symbolize},
};
use crate::{
    analysis::{Merger, Selection, View},
    console, files, import,
    locate::{Finder, SearchPaths},
    profile::{FocusRules, Profile},
    recording::Recording,
    render::advice,
    store,
};
use anyhow::{Context as _, Result, anyhow, bail, ensure};
use std::{
    borrow::Cow,
    fs::File,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    sync::Arc,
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
pub fn load(context: &Context, path: &Path, Reading { selection, search, .. }: &Reading) -> Result<Recording> {
    let recording = load_selectable(context, path, selection, search)?;
    let profile = &recording.profile;
    if let Some(lack) = selection.lack(profile) {
        bail!("cannot select from {}: {lack}", path.display());
    }
    advice::saved_warnings(profile).iter().for_each(|warning| log::warn!("{}: {warning}", path.display()));
    advice::estimates(profile).inspect(|note| console::note(&format!("{}: {note}", path.display())));
    Ok(recording)
}

fn load_selectable(context: &Context, path: &Path, selection: &Selection, search: &SearchPaths) -> Result<Recording> {
    check_recorded(path)?;
    let recording = read(context, path, search).with_context(|| format!("cannot open {}", path.display()))?;
    let checked = recording.profile.runs.iter().try_for_each(|run| selection.check(run));
    checked.map_err(|fault| anyhow!("cannot select from {}: {fault}", path.display()))?;
    Ok(recording)
}

/// Whether it is another profiler's file, which has more than lineheat keeps of it.
pub fn is_foreign(path: &Path) -> bool {
    files::open_regular(path).is_ok_and(|file| BufReader::new(file).fill_buf().is_ok_and(import::is_foreign))
}

/// A file is known by its contents.
fn read(context: &Context, path: &Path, search: &SearchPaths) -> Result<Recording> {
    let file = File::open(if path == "-" { Path::new("/dev/stdin") } else { path })?;
    let metadata = file.metadata()?;
    ensure!(!metadata.is_dir(), "it is a directory; name a file, and record with perf without --threads");
    let mut input = BufReader::new(file);
    let start = input.fill_buf()?.to_vec();
    if !import::is_foreign(&start) {
        return store::read(input).map(Recording::without_files);
    }
    let finder = Arc::new(Finder::new(search.clone(), context.signals.clone()));
    let written = metadata.modified().ok().filter(|_| metadata.is_file());
    let source = import::Source { finder, name: path.display().to_string(), written };
    // What turns out to be no profile is refused by its start.
    import::read(&start, input, &source)?.map_or_else(|| store::read(&start[..]).map(Recording::without_files), Ok)
}

/// Also resolves what could not be when the profile was recorded.
pub fn open(context: &Context, path: &Path, reading: &Reading, wanted: Wanted) -> Result<(Profile, View)> {
    let mut recording = load(context, path, reading)?;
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
    let mut recordings = [load(context, paths[0], reading)?, load(context, paths[1], reading)?];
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
pub fn merge(context: &Context, paths: &[PathBuf], selection: &Selection, search: &SearchPaths) -> Result<Profile> {
    let mut merger = Merger::default();
    for path in paths {
        let mut recording = load_selectable(context, path, selection, search)?;
        // An imported file has no lines yet, and its binaries may be gone by the time that the result is read.
        if recording.binaries.iter().any(|binary| binary.elf.is_some()) {
            let reading = Reading { search: search.clone(), ..Reading::default() };
            resolve(&mut recording, &context.symbolizer(search.clone()), &reading, Wanted::All)?;
        }
        let mut profile = recording.profile;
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
