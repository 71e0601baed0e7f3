//! From a recording to a profile with lines and sources, and the view of it that was asked for.

use crate::{
    analysis::{Focus, Selection, View, costs_by},
    console,
    locate::SearchPaths,
    profile::{FileId, Profile, names_function},
    recording::Recording,
    render::{Report, advice},
    status::Failure,
    symbolize::Symbolizer,
};
use anyhow::{Result, bail};
use bstr::BString;

/// How a profile is to be read.
pub struct Reading {
    /// What the margin shows and rankings go by, in place of the profile's own choice.
    pub metric: Option<String>,
    /// Normalized directories.
    pub focus: Vec<BString>,
    /// Patterns for the functions whose cost goes to their callers.
    pub skip: Vec<String>,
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
            None => bail!(Failure::usage(format!("there is no metric {wanted}; choose from {}", names.join(", ")))),
            found => Ok(found),
        }
    }
}

/// Which sources are needed.
#[derive(Clone, Copy, PartialEq)]
pub enum Wanted {
    /// Only where they lie on this machine.
    Paths,
    /// The text of those with lines that are charged.
    Charged,
    /// The text of callers' too.
    Callers,
    /// The text of all that any later reading may show.
    All,
}

/// Resolves what has no line yet, charges the selected samples, and then finds the sources that they need.
pub fn resolve(recording: &mut Recording, symbolizer: &Symbolizer, reading: &Reading, wanted: Wanted) -> Result<View> {
    let names: Vec<&str> = recording.profile.metrics.iter().map(|metric| metric.name.as_str()).collect();
    if let Some(chosen) = reading.metric_among(&names)? {
        (recording.profile.margin, recording.profile.ranked) = (vec![chosen], None);
    }
    console::show_progress();
    let mut warnings = symbolizer.resolve(recording);
    symbolizer.release();

    let (profile, selection) = (&recording.profile, &reading.selection);
    let mut view = View::skipping(profile, selection, &reading.skip);
    warnings.extend(skip_warning(profile, &view, &reading.skip));
    warnings.extend(selection.lack(profile));
    selection.note(profile).inspect(|note| console::note(note));
    let files = match wanted {
        Wanted::All if selection.has_times() || selection.has_tasks() => {
            files_by_heat(profile, &View::of(profile, &Selection::default()), false)
        }
        // A file may be in focus by where it is found.
        _ => files_by_heat(profile, &view, wanted == Wanted::Charged && reading.focus.is_empty()),
    };
    warnings.extend(symbolizer.finder.sources(recording, &files, wanted != Wanted::Paths));
    warnings.extend(symbolizer.finder.take_warnings());
    view.focus = Focus::under(&recording.profile, &reading.focus);
    if view.focus.is_empty() && !reading.focus.is_empty() && recording.profile.files.len() != 0 {
        warnings.push("no hit has a frame under --focus; compare it with the paths that --json gives".to_owned());
    }
    warnings.iter().for_each(|warning| log::warn!("{warning}"));
    Ok(view)
}

fn skip_warning(profile: &Profile, view: &View, patterns: &[String]) -> Option<String> {
    let is_idle = |pattern: &&String| !profile.functions.iter().any(|name| names_function(pattern, name));
    match patterns.iter().all(|pattern| is_idle(&pattern)).then(|| patterns.first()).flatten() {
        Some(pattern) => {
            Some(format!("--skip {pattern} matches no function; `report --by function` gives their names"))
        }
        None => {
            view.lacks_callers.then(|| "some of what --skip matches has no known caller; record with -g".to_owned())
        }
    }
}

fn files_by_heat(profile: &Profile, view: &View, only_charged: bool) -> Vec<(FileId, u64)> {
    // The summary shows the user's own lines, even where all their cost is inlined.
    let own_code = Focus::on_own_code(profile);
    let files = costs_by(profile, view, &Focus::default(), |_, site| site.frame.source_line().map(|(file, _)| file));
    let files = files.into_iter().filter(|(file, cost)| !only_charged || cost.has_own() || own_code.holds(*file));
    files.map(|(file, cost)| (file, cost.own.margin)).collect()
}

/// Says on stderr what the result lacks.
pub fn advise(report: &Report, symbolizer: &Symbolizer) {
    let finder = &symbolizer.finder;
    advice::stale_sources(report).iter().for_each(|warning| log::warn!("{warning}"));
    advice::notes(report, finder.server_advice(), |path| finder.source_advice(path))
        .iter()
        .for_each(|note| console::note(note));
}
