//! The status lines. Scripts read them, so their wording is fixed.

use super::Report;
use crate::console::printable;
use lineheat_analysis::query::{Selection, View};
use lineheat_model::profile::Profile;
use rustc_hash::FxHashSet;
use std::io::{self, Write};

pub fn has_name_of_stap() -> bool {
    let name = std::env::args_os().next().unwrap_or_default();
    std::path::Path::new(&name)
        .file_name()
        .is_some_and(|name| name == "stap-profile-annotate")
}

/// Under its predecessor's name, lineheat uses its predecessor's words.
pub fn collector() -> &'static str {
    if has_name_of_stap() {
        "stap data collector"
    } else {
        "data collector"
    }
}

pub fn counted(out: &mut dyn Write, profile: &Profile) -> io::Result<()> {
    if !profile
        .margin
        .iter()
        .all(|&metric| profile.metrics[metric].is_sampled())
    {
        return Ok(());
    }
    let view = View::of(profile, &Selection::default());
    writeln!(out, "Counted {} known userspace hits.", view.located.margin)?;
    let ignored = [
        (view.kernel.margin, "kernel"),
        (view.unknown.margin, "unknown userspace"),
    ];
    ignored
        .iter()
        .filter(|(count, _)| *count != 0)
        .try_for_each(|(count, kind)| writeln!(out, "Ignored {count} {kind} hits."))
}

pub fn consumed(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    let Report { profile, view, .. } = *report;
    let hit = view
        .samples
        .iter()
        .filter(|sample| sample.amounts.margin != 0);
    let records: FxHashSet<_> = hit
        .map(|sample| profile.stacks[sample.frames.stack].location)
        .collect();
    let modules: FxHashSet<_> = records
        .iter()
        .map(|&location| profile.locations[location].module)
        .collect();
    let records = records.len();
    let modules = modules.len();
    writeln!(
        out,
        "Consumed {records} profile records of {} {} across {modules} buildids.",
        view.located.margin,
        report.noun()
    )
}

pub fn file(
    out: &mut dyn Write,
    report: &Report,
    name: &[u8],
    hits: u64,
    lines: usize,
) -> io::Result<()> {
    let percent = report.percent(hits);
    let noun = report.noun();
    let name = printable(name);
    writeln!(
        out,
        "{hits:07} ({percent:.2}%) {noun} in {name} over {lines} lines."
    )
}

pub fn unknown_sources(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    let unknown = report
        .lines
        .modules
        .iter()
        .map(|(module, coverage)| (coverage.all - coverage.with_text, *module));
    let mut unknown: Vec<_> = unknown.filter(|(hits, _)| *hits != 0).collect();
    unknown.sort_by_key(|&(hits, _)| std::cmp::Reverse(hits));
    unknown.into_iter().try_for_each(|(hits, module)| {
        let percent = report.percent(hits);
        let noun = report.noun();
        let id = &report.profile.modules[module].id;
        writeln!(
            out,
            "{hits:08} ({percent:.2}%) {noun} in buildid {id} with unknown source"
        )
    })
}
