//! From a recording to a profile with lines and sources.

use super::options::ChargeOptions;
use crate::{
    analysis::{Focus, costs_by},
    console,
    profile::{FileId, Profile},
    recording::Recording,
    render::{Report, advice},
    symbolize::Symbolizer,
};
use anyhow::Result;

/// Which sources are needed.
#[derive(Clone, Copy, PartialEq)]
pub enum Wanted {
    /// Only where they lie on this machine.
    Paths,
    /// The text of those with lines that are charged.
    Charged,
    /// The text of callers' too.
    All,
}

/// Resolves what has no line yet, finds sources, and applies `--metric` and `--focus`.
pub fn resolve(
    recording: &mut Recording,
    symbolizer: &Symbolizer,
    charge: &ChargeOptions,
    wanted: Wanted,
) -> Result<Focus> {
    let metrics = &mut recording.profile.metrics;
    let names: Vec<&str> = metrics.iter().map(|metric| metric.name.as_str()).collect();
    if let Some(chosen) = charge.metric_among(&names)? {
        metrics.iter_mut().enumerate().for_each(|(index, metric)| metric.in_margin = index == chosen);
    }
    console::show_progress();
    let mut warnings = symbolizer.resolve(recording);
    symbolizer.release();
    let directories = charge.focus_directories();
    // A file may be in focus by where it is found.
    let files = files_by_heat(&recording.profile, wanted == Wanted::Charged && directories.is_empty());
    warnings.extend(symbolizer.finder.sources(recording, &files, wanted != Wanted::Paths));
    warnings.extend(symbolizer.finder.take_warnings());
    let focus = Focus::under(&recording.profile, &directories);
    if focus.is_empty() && !directories.is_empty() && recording.profile.files.len() != 0 {
        warnings.push("no hit has a frame under --focus; compare it with the paths that --json gives".to_owned());
    }
    warnings.iter().for_each(|warning| log::warn!("{warning}"));
    Ok(focus)
}

fn files_by_heat(profile: &Profile, only_charged: bool) -> Vec<FileId> {
    // The summary shows the user's own lines, even where all their cost is inlined.
    let own_code = Focus::on_own_code(profile);
    let files = costs_by(profile, &Focus::default(), |_, site| site.frame.source_line().map(|(file, _)| file));
    let files = files.into_iter().filter(|(file, cost)| !only_charged || cost.has_own() || own_code.holds(*file));
    files.map(|(file, _)| file).collect()
}

/// Says on stderr what the result lacks.
pub fn advise(report: &Report, symbolizer: &Symbolizer) {
    let finder = &symbolizer.finder;
    advice::warnings(report).iter().for_each(|warning| log::warn!("{warning}"));
    advice::notes(report, finder.server_advice(), |path| finder.source_advice(path))
        .iter()
        .for_each(|note| console::note(note));
}
