//! Opening and joining saved profiles, and other profilers' files.

use super::{
    Context,
    history::LATEST,
    resolve::{Reading, Wanted, charge, resolve, symbolize},
};
use crate::{
    console,
    files::{self, marks},
    locate::{Finder, SearchPaths},
    process::title,
    recording::Recording,
    render::advice,
    sources::import,
};
use anyhow::{Context as _, Result, anyhow, bail, ensure};
use lineheat_analysis::query::{Merger, Selection, View};
use lineheat_model::{
    profile::{FocusRules, Profile, Run},
    store,
};
use std::{
    borrow::Cow,
    fs::File,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    sync::Arc,
};

/// Fails if `record` has not left its file here.
pub fn check_recorded(path: &Path) -> Result<()> {
    ensure!(
        path != LATEST || path.exists(),
        "there is no {LATEST} here; run `lineheat record -- PROG` first, or name a profile"
    );
    Ok(())
}

/// The title of a run that was saved or imported without a shareable one is cut down by what exists here and now.
fn shareable_title(run: &Run) -> String {
    match &run.shareable_title {
        Some(title) => title.clone(),
        None if run.collector == Run::BY_PPROF || title::names_processes(&run.title) => {
            run.title.clone()
        }
        None => title::shareable(&run.title, Path::new(".")),
    }
}

/// Loads a profile, and repeats what its recording warned of.
pub fn load(context: &Context, path: &Path, reading: &Reading) -> Result<Recording> {
    check_recorded(path)?;
    let recording = read(context, path, &reading.search)
        .with_context(|| format!("cannot open {}", path.display()))?;
    accept(recording, path, reading)
}

/// The part of [`load`] that follows decoding, for a recording that was read from `path` already.
pub fn accept(mut recording: Recording, path: &Path, reading: &Reading) -> Result<Recording> {
    let selection = &reading.selection;
    check_selectable(&recording, path, selection)?;
    if reading.hides_arguments {
        for run in &mut recording.profile.runs {
            run.title = shareable_title(run);
        }
    }
    let profile = &recording.profile;
    if let Some(lack) = selection.lack(profile) {
        bail!("cannot select from {}: {lack}", path.display());
    }
    advice::saved_warnings(profile)
        .iter()
        .for_each(|warning| log::warn!("{}: {warning}", path.display()));
    advice::estimates(profile)
        .inspect(|note| console::note(&format!("{}: {note}", path.display())));
    Ok(recording)
}

fn load_selectable(
    context: &Context,
    path: &Path,
    selection: &Selection,
    search: &SearchPaths,
) -> Result<Recording> {
    check_recorded(path)?;
    let recording =
        read(context, path, search).with_context(|| format!("cannot open {}", path.display()))?;
    check_selectable(&recording, path, selection)?;
    Ok(recording)
}

fn check_selectable(recording: &Recording, path: &Path, selection: &Selection) -> Result<()> {
    let checked = recording
        .profile
        .runs
        .iter()
        .try_for_each(|run| selection.check(run));
    checked.map_err(|fault| anyhow!("cannot select from {}: {fault}", path.display()))
}

/// Whether it is another profiler's file, which has more than lineheat keeps of it.
pub fn is_foreign(path: &Path) -> bool {
    files::open_regular(path).is_ok_and(|file| {
        BufReader::new(file)
            .fill_buf()
            .is_ok_and(import::is_foreign)
    })
}

fn read(context: &Context, path: &Path, search: &SearchPaths) -> Result<Recording> {
    let file = File::open(if path == "-" {
        Path::new("/dev/stdin")
    } else {
        path
    })?;
    ensure!(
        !file.metadata()?.is_dir(),
        "it is a directory; name a file, and record with perf without --threads"
    );
    let is_from_elsewhere = !marks::was_recorded_here(&file);
    let mut recording = read_any_format(context, path, file, search)?;
    recording.profile.is_from_elsewhere = is_from_elsewhere;
    Ok(recording)
}

/// A file is known by its contents.
fn read_any_format(
    context: &Context,
    path: &Path,
    file: File,
    search: &SearchPaths,
) -> Result<Recording> {
    let metadata = file.metadata()?;
    let mut input = BufReader::new(file);
    let start = input.fill_buf()?.to_vec();
    if !import::is_foreign(&start) {
        return store::read(input).map(Recording::without_files);
    }
    let finder = Arc::new(Finder::new(search.clone(), context.signals.clone()));
    let written = metadata.modified().ok().filter(|_| metadata.is_file());
    let source = import::Source {
        finder,
        name: path.display().to_string(),
        written,
    };
    // What turns out to be no profile is refused by its start.
    import::read(&start, input, &source)?
        .map_or_else(|| store::read(&start[..]).map(Recording::without_files), Ok)
}

/// Also resolves what could not be when the profile was recorded.
pub fn open(
    context: &Context,
    path: &Path,
    reading: &Reading,
    wanted: Wanted,
) -> Result<(Profile, View)> {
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
    let recordings = [
        load(context, paths[0], reading)?,
        load(context, paths[1], reading)?,
    ];
    resolve_pair(context, recordings, reading, wanted)
}

/// The part of [`open_pair`] that follows loading.
pub fn resolve_pair(
    context: &Context,
    mut recordings: [Recording; 2],
    reading: &Reading,
    wanted: Wanted,
) -> Result<[(Profile, View); 2]> {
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
pub fn merge(
    context: &Context,
    paths: &[PathBuf],
    selection: &Selection,
    search: &SearchPaths,
) -> Result<Profile> {
    let mut merger = Merger::default();
    for path in paths {
        let mut recording = load_selectable(context, path, selection, search)?;
        // An imported file has no sources yet, and they or its binaries may be gone when the result is read.
        if is_foreign(path) || recording.binaries.iter().any(|binary| binary.elf.is_some()) {
            let reading = Reading {
                search: search.clone(),
                ..Reading::default()
            };
            resolve(
                &mut recording,
                &context.symbolizer(search.clone()),
                &reading,
                Wanted::All,
            )?;
        }
        let mut profile = recording.profile;
        for index in 0..profile.runs.len() {
            if let Cow::Owned(selected) = selection.apply(&profile, &profile.runs[index]) {
                profile.runs[index] = selected;
            }
        }
        merger
            .add(profile)
            .map_err(|fault| anyhow!("cannot merge {}: {fault}", path.display()))?;
    }
    let merged = merger.finish();
    selection
        .lack(&merged)
        .map_or(Ok(merged), |lack| Err(anyhow!("cannot merge: {lack}")))
}
