//! The status lines that lineheat shares with stap-profile-annotate. Scripts read them, so their wording is fixed.

use super::Report;
use crate::console::printable;
use lineheat_analysis::query::{
    Selection, View,
    hit_counts::{self, HitSpread},
};
use lineheat_model::profile::Profile;
use std::io::{self, Write};

/// Whether lineheat was started under the name `stap-profile-annotate`, as through a symbolic link.
pub fn is_invoked_as_stap() -> bool {
    let name = std::env::args_os().next().unwrap_or_default();
    std::path::Path::new(&name)
        .file_name()
        .is_some_and(|name| name == "stap-profile-annotate")
}

/// The name of the sampler in status lines. Under stap-profile-annotate's name, lineheat uses that tool's words.
pub fn collector() -> &'static str {
    if is_invoked_as_stap() {
        "stap data collector"
    } else {
        "data collector"
    }
}

/// Writes how many samples were taken. Nothing is written for a profile of exact counts.
pub fn counted(out: &mut dyn Write, profile: &Profile) -> io::Result<()> {
    let is_sampled = profile
        .margin
        .iter()
        .all(|&metric| profile.metrics[metric].is_sampled());
    if !is_sampled {
        return Ok(());
    }
    let view = View::of(profile, &Selection::default());
    writeln!(out, "Counted {} known userspace hits.", view.located.margin)?;
    for (count, kind) in [
        (view.kernel.margin, "kernel"),
        (view.unknown.margin, "unknown userspace"),
    ] {
        if count != 0 {
            writeln!(out, "Ignored {count} {kind} hits.")?;
        }
    }
    Ok(())
}

/// Writes how many addresses and binaries the hits are in.
pub fn consumed(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    let HitSpread { locations, modules } = HitSpread::of(report.profile, report.view);
    let hits = report.view.located.margin;
    let noun = report.noun();
    writeln!(
        out,
        "Consumed {locations} profile records of {hits} {noun} across {modules} buildids."
    )
}

/// Writes the line for one annotated source file, in which `lines` lines have `hits` in all.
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

/// Writes a line for each binary that has hits without source text.
pub fn unknown_sources(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    let noun = report.noun();
    for (module, hits) in hit_counts::without_source(report.lines()) {
        let percent = report.percent(hits);
        let id = &report.profile.modules[module].id;
        writeln!(
            out,
            "{hits:08} ({percent:.2}%) {noun} in buildid {id} with unknown source"
        )?;
    }
    Ok(())
}
