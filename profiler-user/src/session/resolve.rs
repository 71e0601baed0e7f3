//! Turning a recording of addresses into a view of source lines.
//!
//! [`symbolize`] gives each address its function, file and line. [`attribute`] then attributes the
//! selected samples to lines, and reads the source files that the output needs.

pub use super::reading::Reading;

use crate::{
    console, ownership,
    recording::Recording,
    render::{Report, advice},
    symbolize::{Symbolizer, name_overloads},
};
use anyhow::Result;
use indexmap::{IndexMap, IndexSet};
use lineheat_analysis::query::{
    Cost, Focus, Selection, Tally, View, costs_by, on_behalf, own_code,
};
use lineheat_model::profile::{FileId, Profile, names_function};

/// The source files that an output needs. Each may cost a download, so no output asks for more.
#[derive(Clone, Copy, PartialEq)]
pub enum WantedSources {
    /// The output needs only the paths of the files that are on this machine.
    Paths,
    /// The output needs the text of the user's own files. If those are not in focus, this is the
    /// same as `Attributed`.
    Own,
    /// The output needs the text of the files that have self cost.
    Attributed,
    /// The output needs the text of callers' files too.
    Callers,
    /// The profile is saved for any later reader, so it needs the text of every file.
    All,
}

/// A source file to look for, with its cost. The search waits longer for a costlier file.
type WantedFile = (FileId, u64);

/// Applies `reading` to the recording, and runs [`symbolize`] and [`attribute`].
pub fn resolve(
    recording: &mut Recording,
    symbolizer: &Symbolizer,
    reading: &Reading,
    wanted: WantedSources,
) -> Result<View> {
    reading.apply(&mut recording.profile)?;
    symbolize(recording, symbolizer);
    Ok(attribute(recording, symbolizer, reading, wanted))
}

/// Looks up the addresses that have no line yet, and prints any warnings.
pub fn symbolize(recording: &mut Recording, symbolizer: &Symbolizer) {
    console::show_progress();
    for warning in symbolizer.resolve(recording) {
        log::warn!("{warning}");
    }
}

/// Attributes the selected samples by the profile's rules, and reads the `wanted` sources into it.
pub fn attribute(
    recording: &mut Recording,
    symbolizer: &Symbolizer,
    reading: &Reading,
    wanted: WantedSources,
) -> View {
    symbolizer.release();
    name_overloads(&mut recording.profile);
    let profile = &recording.profile;
    let selection = &reading.selection;
    let mut view = View::skipping(profile, selection, &profile.focus.skip);
    let mut warnings = IndexSet::new();
    warnings.extend(skip_warning(profile, &view, &reading.rules.skip));
    warnings.extend(selection.missing(profile));
    if let Some(note) = selection.note(profile) {
        console::note(&note);
    }

    // A focus on the user's code decides which files have self cost, and that focus depends on
    // where files are found. So a first pass looks only at local files that may be the user's.
    let needs_two_passes = matches!(wanted, WantedSources::Own | WantedSources::Attributed)
        && profile.focus.own
        && profile.focus.directories.is_empty();
    let files = if needs_two_passes {
        possibly_own_files(profile)
    } else {
        wanted_files(profile, &view, selection, wanted)
    };
    let finder = &symbolizer.finder;
    let project = reading.project.as_deref();
    let asks_servers = wanted != WantedSources::Paths && !needs_two_passes;
    warnings.extend(finder.sources(recording, &files, asks_servers, project));

    let guesses = ownership::mark(&mut recording.profile, &view, project);
    let profile = &mut recording.profile;
    let focus = Focus::of(profile, &profile.focus);
    if on_behalf::join_stacks(profile, &focus) {
        view = View::skipping(profile, selection, &profile.focus.skip);
    }
    view.focus = focus;
    if needs_two_passes {
        let wants_libraries = wanted == WantedSources::Attributed || view.focus.is_empty();
        let files = attributed_files(&recording.profile, &view, wants_libraries);
        warnings.extend(finder.further_sources(recording, &files, project));
    }

    warnings.extend(finder.take_warnings());
    warnings.extend(focus_warning(&recording.profile, &view, reading));
    for warning in warnings {
        log::warn!("{warning}");
    }
    for guess in guesses {
        console::note(&guess);
    }
    view
}

fn possibly_own_files(profile: &Profile) -> Vec<WantedFile> {
    let files = profile.files.entries();
    files
        .filter(|(_, file)| own_code::may_be_own_file(profile, file))
        .map(|(id, _)| (id, 0))
        .collect()
}

/// Lists the files in focus, and the other files with self cost if `wants_libraries`. The costliest comes first.
fn attributed_files(profile: &Profile, view: &View, wants_libraries: bool) -> Vec<WantedFile> {
    let mut costs = Tally::default();
    for sample in &view.samples {
        let attributed = view.sites(profile, sample).next();
        if let Some((file, _)) = attributed.and_then(|site| site.frame.source_line())
            && (wants_libraries || view.focus.holds(file))
        {
            costs.add(file, sample.amounts.margin);
        }
    }
    let mut files: IndexMap<FileId, u64> = costs.ranked().into_iter().collect();
    for (file, _) in profile.files.entries() {
        if view.focus.holds(file) {
            files.entry(file).or_default();
        }
    }
    files.into_iter().collect()
}

/// Lists the files that the output needs. `view` has no focus yet.
fn wanted_files(
    profile: &Profile,
    view: &View,
    selection: &Selection,
    wanted: WantedSources,
) -> Vec<WantedFile> {
    let view_is_partial =
        selection.has_times() || selection.has_tasks() || !profile.focus.skip.is_empty();
    match wanted {
        WantedSources::All if view_is_partial => {
            let whole = View::of(profile, &Selection::default());
            files_by_cost(profile, &whole, |_, _| true)
        }
        // The summary shows the user's own lines, even if all their cost is in inlined code.
        WantedSources::Own | WantedSources::Attributed if !profile.focus.has_files() => {
            files_by_cost(profile, view, |file, cost| {
                cost.has_self_cost() || own_code::may_be_own_file(profile, &profile.files[file])
            })
        }
        // Any file could turn out to be in focus, because of the directory in which it is found.
        _ => files_by_cost(profile, view, |_, _| true),
    }
}

/// Lists the files on the view's stacks that pass `is_wanted`, costliest first.
fn files_by_cost(
    profile: &Profile,
    view: &View,
    is_wanted: impl Fn(FileId, &Cost) -> bool,
) -> Vec<WantedFile> {
    let files = costs_by(profile, view, &view.focus, |_, site| {
        site.frame.source_line().map(|(file, _)| file)
    });
    files
        .into_iter()
        .filter(|(file, cost)| is_wanted(*file, cost))
        .map(|(file, cost)| (file, cost.self_cost.margin))
        .collect()
}

/// Warns if the `patterns` of `--skip` had no effect, or could not have their full effect.
fn skip_warning(profile: &Profile, view: &View, patterns: &[String]) -> Option<String> {
    let matches_a_function = |pattern: &String| {
        profile
            .functions
            .iter()
            .any(|function| names_function(pattern, function))
    };
    if let Some(first) = patterns.first()
        && !patterns.iter().any(matches_a_function)
    {
        return Some(format!(
            "--skip {first} matches no function; `report --by function` gives their names"
        ));
    }
    view.has_missing_callers
        .then(|| "some of what --skip matches has no known caller; record with -g".to_owned())
}

/// Warns if `--focus` names directories that hold none of the profile's files.
fn focus_warning(profile: &Profile, view: &View, reading: &Reading) -> Option<String> {
    let has_no_effect =
        view.focus.is_empty() && !reading.rules.directories.is_empty() && !profile.files.is_empty();
    has_no_effect.then(|| {
        "no hit has a frame under --focus; compare it with the paths that --json gives".to_owned()
    })
}

/// Prints notes on what is missing from the result, such as debuginfo or sources.
pub fn advise(report: &Report, symbolizer: &Symbolizer) {
    advice::say_stale_sources(report);
    for note in advice::notes(report, &symbolizer.finder) {
        console::note(&note);
    }
}
