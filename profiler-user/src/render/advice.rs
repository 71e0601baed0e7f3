//! What is missing from a result, and how to get it.

use super::{Report, grouped};
use crate::{
    analysis::{Coverage, percent},
    profile::{Cut, Module, Origin, Profile, path},
};
use indexmap::IndexMap;

/// Lacks below this share, in percent, are mentioned only under `-v`.
const WORTH_MENTIONING: f64 = 1.0;
const MOST_STALE_FILES: usize = 5;

/// What makes the numbers or the lines less than right.
pub fn warnings(report: &Report) -> Vec<String> {
    let profile = report.profile;
    let mut warnings = Vec::new();
    for (index, metric) in
        profile.metrics.iter().enumerate().filter(|(_, metric)| metric.lost != 0 && metric.period.is_some())
    {
        let (lost, all) = (grouped(metric.lost), grouped(profile.total(index)));
        warnings.push(format!("{lost} of {all} samples of {} were lost; choose a lower rate with -e", metric.name));
    }
    if let Some(allocations) = profile.metrics.first().filter(|metric| profile.heap.is_some() && metric.lost != 0) {
        warnings.push(format!(
            "{} of {} allocations were lost while lineheat could not keep up; leave it a CPU, or use --sample-bytes",
            grouped(allocations.lost),
            grouped(profile.total(0))
        ));
    }
    let files = report.lines.files.iter().filter(|costs| costs.own != 0).map(|costs| &profile.files[costs.file]);
    let stale: Vec<_> = files.filter(|file| file.origin == Origin::Stale).collect();
    for file in stale.iter().take(MOST_STALE_FILES) {
        let path = file.found_at.as_ref().unwrap_or(&file.path);
        warnings.push(format!(
            "{path} is stale: it changed after the build, so counts may be beside the wrong lines; rebuild"
        ));
    }
    if stale.len() > MOST_STALE_FILES {
        warnings.push(format!("{} more sources are stale; --json lists them", stale.len() - MOST_STALE_FILES));
    }
    warnings
}

/// `for_servers` is what would let servers be asked; `for_source` says how to get a path.
pub fn notes(report: &Report, for_servers: Option<&str>, for_source: impl Fn(&[u8]) -> String) -> Vec<String> {
    let (profile, noun) = (report.profile, report.noun());
    let matters = |hits| hits != 0 && (report.percent(hits) >= WORTH_MENTIONING || log::log_enabled!(log::Level::Info));
    let mut notes = Vec::from_iter(cut_stacks(profile));
    if profile.samples.is_empty() && profile.metrics.iter().all(|metric| metric.period.is_some()) {
        notes
            .push("no sample fell in user code; run the target for longer, or choose a higher rate with -e".to_owned());
    }
    for &(module, Coverage { all, with_debuginfo, .. }) in &report.lines.modules {
        let (module, hits) = (&profile.modules[module], all - with_debuginfo);
        // With debuginfo for most of it, the rest is stubs and assembly.
        if matters(hits) && hits > with_debuginfo && !module.path.starts_with(b"[") {
            let (share, remedy) = (report.percent(hits), debuginfo_remedy(module, for_servers));
            notes.push(format!("{} has no debuginfo for {share:.1}% of {noun}; {remedy}", module.path));
        }
    }
    // By module, and by whether it is Rust's standard library, which has a remedy of its own.
    let mut missing = IndexMap::<_, (u64, usize, &[u8])>::new();
    for costs in report.lines.files.iter().filter(|costs| costs.own != 0) {
        let file = &profile.files[costs.file];
        if file.text.is_none() {
            let (hits, files, _) =
                missing.entry((file.module, file.path.starts_with(b"/rustc/"))).or_insert((0, 0, &file.path));
            (*hits, *files) = (*hits + costs.own, *files + 1);
        }
    }
    for ((module, _), (hits, files, hottest)) in missing.into_iter().filter(|(_, (hits, ..))| matters(*hits)) {
        let others = if files > 1 { format!(" and {} more", files - 1) } else { String::new() };
        notes.push(format!(
            "{} has no source for {:.1}% of {noun}, in {}{others}; {}",
            profile.modules[module].name(),
            report.percent(hits),
            bstr::BStr::new(hottest),
            for_source(hottest)
        ));
    }
    notes
}

fn debuginfo_remedy(module: &Module, for_servers: Option<&str>) -> String {
    let first = if path::is_third_party(&module.path) { "install its debug package" } else { "build it with -g" };
    let servers = for_servers.filter(|_| module.has_build_id);
    format!("{first}, or {}", servers.unwrap_or("pass --debug-dir"))
}

pub fn cut_stacks(profile: &Profile) -> Option<String> {
    let count = |cut| -> u64 {
        profile
            .samples
            .iter()
            .filter(|sample| sample.cut == Some(cut))
            .map(|sample| profile.margin(&sample.values))
            .sum()
    };
    let reasons = [
        (count(Cut::CopySize), "are deeper than what was copied of them (raise --stack-size)"),
        (count(Cut::Unwind), "pass through code without unwind tables"),
    ];
    let describe = |(count, reason): &(u64, &str)| {
        format!("{} ({:.1}%) {reason}", grouped(*count), percent(*count, profile.known()))
    };
    let reasons: Vec<String> = reasons.iter().filter(|(count, _)| *count != 0).map(describe).collect();
    (!reasons.is_empty()).then(|| format!("some stacks are cut: {}", reasons.join(", and ")))
}
