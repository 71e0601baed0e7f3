//! Opening and merging saved profiles, and the files of other profilers.

use super::{
    Context,
    history::LATEST,
    resolve::{Reading, WantedSources, attribute, resolve, symbolize},
    unsampled_sources,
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

/// Fails with advice if `path` is the default file and nothing has been recorded yet.
pub fn check_recorded(path: &Path) -> Result<()> {
    ensure!(
        path != LATEST || path.exists(),
        "there is no {LATEST} here; run `lineheat record -- PROG` first, or name a profile"
    );
    Ok(())
}

/// Returns a run's title without the arguments that could be secrets. An old or imported run has no
/// such title saved, so the files that exist now decide which of its arguments are kept.
fn shareable_title(run: &Run) -> String {
    match &run.shareable_title {
        Some(title) => title.clone(),
        None if run.collector == Run::BY_PPROF || title::names_processes(&run.title) => {
            run.title.clone()
        }
        None => title::shareable(&run.title, Path::new(".")),
    }
}

/// Reads a profile, and repeats the warnings of its recording.
pub fn load(context: &Context, path: &Path, reading: &Reading) -> Result<Recording> {
    accept(read(context, path, &reading.search)?, path, reading)
}

/// The part of [`load`] that follows decoding, for a recording that was read from `path` already.
pub fn accept(mut recording: Recording, path: &Path, reading: &Reading) -> Result<Recording> {
    let selection = &reading.selection;
    check_selectable(&recording, path, selection)?;
    if reading.hides_arguments {
        for run in &mut recording.profile.runs {
            run.title = shareable_title(run);
        }
        for process in recording.profile.processes.iter_mut() {
            process.arguments.clear();
        }
    }
    let profile = &recording.profile;
    if let Some(missing) = selection.missing(profile) {
        bail!("cannot select from {}: {missing}", path.display());
    }
    for warning in advice::saved_warnings(profile) {
        log::warn!("{}: {warning}", path.display());
    }
    if let Some(note) = advice::estimates(profile) {
        console::note(&format!("{}: {note}", path.display()));
    }
    Ok(recording)
}

/// Fails if a run did not keep the times or the threads that `selection` goes by.
fn check_selectable(recording: &Recording, path: &Path, selection: &Selection) -> Result<()> {
    for run in &recording.profile.runs {
        if let Err(fault) = selection.check(run) {
            bail!("cannot select from {}: {fault}", path.display());
        }
    }
    Ok(())
}

/// Whether the file is another profiler's. Such a file has more in it than lineheat keeps.
pub fn is_foreign(path: &Path) -> bool {
    files::open_regular(path).is_ok_and(|file| {
        BufReader::new(file)
            .fill_buf()
            .is_ok_and(import::is_foreign)
    })
}

fn read(context: &Context, path: &Path, search: &SearchPaths) -> Result<Recording> {
    check_recorded(path)?;
    read_any_format(context, path, search)
        .with_context(|| format!("cannot open {}", path.display()))
}

/// Recognises the format by the file's contents. The path `-` stands for standard input.
fn read_any_format(context: &Context, path: &Path, search: &SearchPaths) -> Result<Recording> {
    let file = if path == "-" {
        File::open("/dev/stdin")?
    } else {
        File::open(path)?
    };
    let metadata = file.metadata()?;
    ensure!(
        !metadata.is_dir(),
        "it is a directory; name a file, and record with perf without --threads"
    );
    let is_from_elsewhere = !marks::was_recorded_here(&file);
    let mut input = BufReader::new(file);
    let start = input.fill_buf()?.to_vec();

    let mut recording = if import::is_foreign(&start) {
        let source = import::Source {
            finder: Arc::new(Finder::new(search.clone(), context.signals.clone())),
            name: path.display().to_string(),
            written: metadata.modified().ok().filter(|_| metadata.is_file()),
        };
        match import::read(&start, input, &source)? {
            Some(recording) => recording,
            // The file only looked like a pprof file. The store has the right words to refuse it.
            None => Recording::without_files(store::read(&start[..])?),
        }
    } else {
        Recording::without_files(store::read(input)?)
    };
    recording.profile.is_from_elsewhere = is_from_elsewhere;
    Ok(recording)
}

/// Loads and resolves a profile. Debuginfo that was missing during the recording is used if it is
/// there now.
pub fn open(
    context: &Context,
    path: &Path,
    reading: &Reading,
    wanted: WantedSources,
) -> Result<(Profile, View)> {
    let mut recording = load(context, path, reading)?;
    let symbolizer = context.symbolizer(reading.search.clone());
    let view = resolve(&mut recording, &symbolizer, reading, wanted)?;
    Ok((recording.profile, view))
}

/// Opens two profiles, and attributes both by all the rules that either has.
pub fn open_pair(
    context: &Context,
    paths: [&Path; 2],
    reading: &Reading,
    wanted: WantedSources,
) -> Result<[(Profile, View); 2]> {
    // The later profile is often the default one, and its absence needs no wait for the earlier.
    check_recorded(paths[1])?;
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
    wanted: WantedSources,
) -> Result<[(Profile, View); 2]> {
    let mut rules = FocusRules::default();
    for recording in &mut recordings {
        reading.apply(&mut recording.profile)?;
        rules.add(&recording.profile.focus);
    }
    let mut sides = recordings.map(|mut recording| {
        let symbolizer = context.symbolizer(reading.search.clone());
        recording.profile.focus = rules.clone();
        symbolize(&mut recording, &symbolizer);
        let view = attribute(&mut recording, &symbolizer, reading, wanted);
        (recording.profile, view)
    });
    unsampled_sources::add_to_later(&mut sides);
    Ok(sides)
}

/// Merges the selected parts of the profiles. Only one input is in memory at a time.
pub fn merge(
    context: &Context,
    paths: &[PathBuf],
    selection: &Selection,
    search: &SearchPaths,
) -> Result<Profile> {
    let mut merger = Merger::default();
    for path in paths {
        let mut recording = read(context, path, search)?;
        check_selectable(&recording, path, selection)?;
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
                WantedSources::All,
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
    if let Some(missing) = selection.missing(&merged) {
        bail!("cannot merge: {missing}");
    }
    Ok(merged)
}
