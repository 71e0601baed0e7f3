//! From a recording to a profile with lines and sources, and the view of it that was asked for.

use crate::{
    console,
    locate::SearchPaths,
    ownership,
    recording::Recording,
    render::{Report, advice},
    status::Failure,
    symbolize::{Symbolizer, name_overloads},
};
use anyhow::{Result, bail};
use indexmap::IndexSet;
use lineheat_analysis::query::{Cost, Focus, Selection, View, costs_by, own_code};
use lineheat_model::profile::{FileId, FocusRules, Profile, names_function};
use std::path::PathBuf;

/// How a profile is to be read.
#[derive(Clone, Default)]
pub struct Reading {
    /// What the margin shows and rankings go by, in place of the profile's own choice.
    pub metric: Option<String>,
    /// On top of those that the profile remembers.
    pub rules: FocusRules,
    /// Whether the profile's rules are dropped.
    pub is_unfocused: bool,
    /// Where the user's own code is looked for, if not around the working directory.
    pub project: Option<PathBuf>,
    /// Whether titles leave out the arguments that could be secrets, for an output that is made to be passed on.
    pub hides_arguments: bool,
    pub selection: Selection,
    pub search: SearchPaths,
}

impl Reading {
    /// Which of the metrics called `names` was asked for, if any was.
    pub fn metric_among(&self, names: &[&str]) -> Result<Option<usize>> {
        let Some(wanted) = &self.metric else {
            return Ok(None);
        };
        match names.iter().position(|name| name == wanted) {
            None => bail!(Failure::usage(format!(
                "there is no metric {wanted}; choose from {}",
                names.join(", ")
            ))),
            found => Ok(found),
        }
    }

    /// Gives the profile the metric and the rules that were asked for.
    pub fn apply(&self, profile: &mut Profile) -> Result<()> {
        let names: Vec<&str> = profile
            .metrics
            .iter()
            .map(|metric| metric.name.as_str())
            .collect();
        if let Some(chosen) = self.metric_among(&names)? {
            profile.margin = vec![chosen];
            profile.ranked = None;
        }
        profile.focus = if self.is_unfocused {
            self.rules.clone()
        } else {
            self.rules.over(&profile.focus)
        };
        Ok(())
    }

    /// For the commands that focus on the user's own code unless they are told otherwise.
    pub fn default_to_own(&mut self) {
        self.rules.own |= !self.is_unfocused && !self.rules.has_files();
    }
}

/// Which sources are needed.
#[derive(Clone, Copy, PartialEq)]
pub enum Wanted {
    /// Only where they lie on this machine.
    Paths,
    /// The text of the user's own, if they are in focus. Otherwise as below.
    Own,
    /// The text of those with lines that are charged.
    Attributed,
    /// The text of callers' too.
    Callers,
    /// The text of all that any later reading may show.
    All,
}

/// Resolves what has no line yet, and charges it.
pub fn resolve(
    recording: &mut Recording,
    symbolizer: &Symbolizer,
    reading: &Reading,
    wanted: Wanted,
) -> Result<View> {
    reading.apply(&mut recording.profile)?;
    symbolize(recording, symbolizer);
    Ok(charge(recording, symbolizer, reading, wanted))
}

pub fn symbolize(recording: &mut Recording, symbolizer: &Symbolizer) {
    console::show_progress();
    symbolizer
        .resolve(recording)
        .iter()
        .for_each(|warning| log::warn!("{warning}"));
}

/// Charges the selected samples by the profile's rules, and finds the sources that they need.
pub fn charge(
    recording: &mut Recording,
    symbolizer: &Symbolizer,
    reading: &Reading,
    wanted: Wanted,
) -> View {
    symbolizer.release();
    name_overloads(&mut recording.profile);
    let profile = &recording.profile;
    let selection = &reading.selection;
    let mut view = View::skipping(profile, selection, &profile.focus.skip);
    let mut warnings = Vec::from_iter(skip_warning(profile, &view, &reading.rules.skip));
    warnings.extend(selection.lack(profile));
    selection.note(profile).inspect(|note| console::note(note));
    // Under a focus on own code, no other file is known to be charged until that code is told apart.
    let is_own_first = matches!(wanted, Wanted::Own | Wanted::Attributed)
        && profile.focus.own
        && profile.focus.directories.is_empty();
    let may_be_own = |file: FileId| own_code::may_be_own_file(profile, &profile.files[file]);
    let files = match wanted {
        _ if is_own_first => profile
            .files
            .entries()
            .filter(|&(id, _)| may_be_own(id))
            .map(|(id, _)| (id, 0))
            .collect(),
        Wanted::All
            if selection.has_times() || selection.has_tasks() || !profile.focus.skip.is_empty() =>
        {
            files_by_heat(
                profile,
                &View::of(profile, &Selection::default()),
                |_, _| true,
            )
        }
        // The summary shows the user's own lines, even where all their cost is inlined.
        Wanted::Own | Wanted::Attributed if !profile.focus.has_files() => {
            files_by_heat(profile, &view, |file, cost| {
                cost.has_own() || may_be_own(file)
            })
        }
        // A file may be in focus by where it is found.
        _ => files_by_heat(profile, &view, |_, _| true),
    };
    let project = reading.project.as_deref();
    let ask_servers = wanted != Wanted::Paths && !is_own_first;
    warnings.extend(
        symbolizer
            .finder
            .sources(recording, &files, ask_servers, project),
    );
    let doubts = ownership::mark(&mut recording.profile, &view, project);
    view.focus = Focus::of(&recording.profile, &recording.profile.focus);
    if is_own_first {
        let with_others = wanted == Wanted::Attributed || view.focus.is_empty();
        let is_wanted =
            |file, cost: &Cost| view.focus.holds(file) || (with_others && cost.has_own());
        let files = files_by_heat(&recording.profile, &view, is_wanted);
        warnings.extend(symbolizer.finder.sources(recording, &files, true, project));
    }
    warnings.extend(symbolizer.finder.take_warnings());
    let profile = &recording.profile;
    if view.focus.is_empty() && !reading.rules.directories.is_empty() && profile.files.len() != 0 {
        warnings.push(
            "no hit has a frame under --focus; compare it with the paths that --json gives"
                .to_owned(),
        );
    }
    IndexSet::<String>::from_iter(warnings)
        .iter()
        .for_each(|warning| log::warn!("{warning}"));
    doubts.iter().for_each(|doubt| console::note(doubt));
    view
}

fn skip_warning(profile: &Profile, view: &View, patterns: &[String]) -> Option<String> {
    let is_idle = |pattern: &&String| {
        !profile
            .functions
            .iter()
            .any(|function| names_function(pattern, function))
    };
    match patterns
        .iter()
        .all(|pattern| is_idle(&pattern))
        .then(|| patterns.first())
        .flatten()
    {
        Some(pattern) => Some(format!(
            "--skip {pattern} matches no function; `report --by function` gives their names"
        )),
        None => view
            .lacks_callers
            .then(|| "some of what --skip matches has no known caller; record with -g".to_owned()),
    }
}

fn files_by_heat(
    profile: &Profile,
    view: &View,
    is_wanted: impl Fn(FileId, &Cost) -> bool,
) -> Vec<(FileId, u64)> {
    let files = costs_by(profile, view, &view.focus, |_, site| {
        site.frame.source_line().map(|(file, _)| file)
    });
    files
        .into_iter()
        .filter(|(file, cost)| is_wanted(*file, cost))
        .map(|(file, cost)| (file, cost.own.margin))
        .collect()
}

/// Says on stderr what the result lacks.
pub fn advise(report: &Report, symbolizer: &Symbolizer) {
    advice::say_stale_sources(report);
    advice::notes(report, &symbolizer.finder)
        .iter()
        .for_each(|note| console::note(note));
}
