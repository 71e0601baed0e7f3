//! What is missing from a result, and how to get it.

use super::{Report, amount};
use crate::{
    console::{self, NOTE, WARNING},
    locate::Finder,
};
use bstr::ByteSlice;
use indexmap::IndexMap;
use lineheat_analysis::query::{Coverage, View, percent};
use lineheat_model::{
    numbers::grouped,
    profile::{
        Accuracy, Frame, Miss, ModuleId, ModuleKind, Origin, Period, Place, Profile, Run,
        SourceFile, Truncation, function, library, path, wall,
    },
};

/// Lacks below this share, in percent, are mentioned only under `-v`.
const WORTH_MENTIONING: f64 = 1.0;
const MAX_OF_A_KIND: usize = 5;

/// What a saved profile was recorded with, and what every reader of it must be told.
pub fn saved_warnings(profile: &Profile) -> Vec<String> {
    let all = profile.warnings();
    let mut warnings: Vec<String> = all
        .iter()
        .take(MAX_OF_A_KIND)
        .map(|&warning| warning.to_owned())
        .collect();
    if all.len() > MAX_OF_A_KIND {
        warnings.push(format!(
            "its runs have {} more warnings; `annotate --json` lists them",
            all.len() - MAX_OF_A_KIND
        ));
    }
    warnings
}

/// Says which figures are estimates, if any is.
pub fn estimates(profile: &Profile) -> Option<String> {
    let estimated = profile
        .metrics
        .iter()
        .filter_map(|metric| match metric.accuracy {
            Accuracy::Estimated { sample_bytes } => Some((metric.name.as_str(), sample_bytes)),
            _ => None,
        });
    let (names, bytes): (Vec<&str>, Vec<u64>) = estimated.unzip();
    let which = if names.len() == profile.metrics.len() {
        String::new()
    } else {
        format!(" of {}", names.join(", "))
    };
    Some(format!(
        "every figure{which} is estimated from one sample in {} bytes",
        grouped(bytes.into_iter().max()?)
    ))
}

/// Says so if more than a fifth of a plain run's time is on no line, since it was in the kernel or spent waiting.
pub fn unseen_time(profile: &Profile) -> Option<String> {
    /// A shorter run has too few samples to tell.
    const FEWEST_PERIODS: u64 = 50;
    let (metric, period) = profile
        .metrics
        .iter()
        .enumerate()
        .find_map(|(index, metric)| match metric.accuracy {
            Accuracy::Sampled(Period::Nanoseconds(period)) => Some((index, period)),
            _ => None,
        })?;
    let run = profile
        .runs
        .first()
        .filter(|_| profile.metric_named(wall::METRICS[wall::WALL]).is_none())?;
    let in_kernel = run
        .samples
        .iter()
        .filter(|sample| sample.key.place == Place::Kernel)
        .map(|sample| sample.values[metric]);
    let ran = run.total(metric);
    let kernel = in_kernel.sum::<u64>();
    let elapsed = Some(run.elapsed?.as_nanos() as u64 / period)
        .filter(|&periods| periods >= FEWEST_PERIODS)?;
    // Threads that run side by side hide each other's waits, so this is the least that was spent waiting.
    let [user, kernel, waiting] = [ran - kernel, kernel, elapsed.saturating_sub(ran)]
        .map(|part| percent(part, elapsed.max(ran)));
    let rest = match run.sees_kernel {
        true => format!("{kernel:.0}% in the kernel and {waiting:.0}% spent waiting"),
        false => format!(
            "and {:.0}% in the kernel or spent waiting",
            kernel + waiting
        ),
    };
    (user < 80.0).then(|| {
        format!("{user:.0}% of the time was in user code, {rest}; --wall puts all of it on lines")
    })
}

/// Whether more than its time says that a stale file was edited. Without a checksum, that is a line which has code but
/// holds none, or which lacks the name of the file's function that is inlined there.
pub fn was_edited(profile: &Profile, file: &SourceFile) -> bool {
    let lines = file.lines();
    let text_at = |frame: &Frame| {
        let (_, line) = frame
            .source_line()
            .filter(|&(id, _)| std::ptr::eq(&profile.files[id], file))?;
        Some(
            lines
                .get(line as usize - 1)
                .map_or(&[][..], |text| text.trim_ascii()),
        )
    };
    let lacks_code = |frame: &Frame| {
        text_at(frame).is_some_and(|text| text.is_empty() || text.starts_with(b"//"))
    };
    let lacks_call = |[callee, caller]: &[Frame; 2]| {
        let name = function::brief(profile.function_name(callee.function));
        let name = name.rsplit("::").next().filter(|name| {
            name.chars()
                .all(|part| part.is_alphanumeric() || part == '_')
        });
        text_at(caller)
            .zip(name)
            .is_some_and(|(text, name)| !text.contains_str(name))
    };
    let is_off = |frames: &[Frame]| {
        frames.iter().any(lacks_code)
            || frames
                .array_windows()
                .filter(|[callee, _]| text_at(callee).is_some())
                .any(lacks_call)
    };
    file.md5.is_some()
        || profile
            .locations
            .iter()
            .any(|location| is_off(&location.frames))
}

/// With the kind of message that it is.
pub fn stale_source(profile: &Profile, file: &SourceFile) -> (&'static str, String) {
    let path = file.found_at.as_ref().unwrap_or(&file.path);
    match was_edited(profile, file) {
        true => (
            WARNING,
            format!(
                "{path} is stale: it changed after the build, so counts may be beside the wrong lines; rebuild"
            ),
        ),
        false => (
            NOTE,
            format!("{path} may be stale: it is newer than the build; if you edited it, rebuild"),
        ),
    }
}

/// Tells of the sources whose lines may be wrong.
pub fn say_stale_sources(report: &Report) {
    let files = report
        .lines
        .files
        .iter()
        .filter(|costs| costs.own != 0)
        .map(|costs| &report.profile.files[costs.file]);
    let stale = IndexMap::<_, _>::from_iter(
        files
            .filter(|file| file.origin == Origin::Stale)
            .map(|file| (&file.path, file)),
    );
    for (kind, message) in stale
        .values()
        .take(MAX_OF_A_KIND)
        .map(|file| stale_source(report.profile, file))
    {
        if kind == WARNING {
            log::warn!("{message}")
        } else {
            console::note(&message)
        }
    }
    if stale.len() > MAX_OF_A_KIND {
        log::warn!(
            "{} more sources are stale; --json lists them",
            stale.len() - MAX_OF_A_KIND
        );
    }
}

pub fn notes(report: &Report, finder: &Finder) -> Vec<String> {
    let profile = report.profile;
    let noun = report.noun();
    let matters = |hits| {
        hits != 0
            && (report.percent(hits) >= WORTH_MENTIONING || log::log_enabled!(log::Level::Info))
    };
    let mut notes = Vec::from_iter(
        cut_stacks(profile, report.view)
            .into_iter()
            .chain(super::heap::unseen(report)),
    );
    notes.extend(through_cargo(profile));
    if report.view.samples.is_empty() && profile.metrics.iter().all(|metric| metric.is_sampled()) {
        notes
            .push("no sample fell in user code; run the target for longer, or choose a higher rate with -e".to_owned());
    }
    for &(
        id,
        Coverage {
            all,
            with_debuginfo,
            ..
        },
    ) in &report.lines.modules
    {
        let hits = all - with_debuginfo;
        // With debuginfo for most of it, the rest is stubs and assembly.
        if matters(hits) && hits > with_debuginfo {
            notes.extend(lacking_debuginfo(
                profile,
                finder,
                id,
                &format!("{:.1}% of {noun}", report.percent(hits)),
            ));
        }
    }
    // By module, and by whether it is Rust's standard library, which has a remedy of its own.
    let mut missing = IndexMap::<_, (u64, usize, &[u8])>::new();
    for costs in report.lines.files.iter().filter(|costs| costs.own != 0) {
        let file = &profile.files[costs.file];
        if file.text.is_none() {
            let (hits, files, _) = missing
                .entry((file.module, file.path.starts_with(b"/rustc/")))
                .or_insert((0, 0, &file.path));
            *hits = *hits + costs.own;
            *files = *files + 1;
        }
    }
    for ((module, _), (hits, files, hottest)) in
        missing.into_iter().filter(|(_, (hits, ..))| matters(*hits))
    {
        let others = if files > 1 {
            format!(" and {} more", files - 1)
        } else {
            String::new()
        };
        notes.push(format!(
            "{} has no source for {:.1}% of {noun}, in {}{others}; {}",
            profile.modules[module].name(),
            report.percent(hits),
            bstr::BStr::new(hottest),
            finder.source_advice(hottest)
        ));
    }
    notes
}

/// `None` where its user can do nothing about it. `share` is as in "5% of hits".
pub fn lacking_debuginfo(
    profile: &Profile,
    finder: &Finder,
    id: ModuleId,
    share: &str,
) -> Option<String> {
    let module = Some(&profile.modules[id]).filter(|module| module.kind == ModuleKind::File)?;
    let locations = profile
        .locations
        .iter()
        .filter(|location| location.module == id);
    let (lack, remedy) = match locations.filter_map(|location| location.miss).max() {
        _ if library::is_toolchain(&module.path) => return None,
        Some(Miss::UnreadableBinary) => (
            "could not be opened, and has no lines",
            "pass the directory of a copy with --debug-dir, or its root with --sysroot".to_owned(),
        ),
        Some(Miss::DamagedDebuginfo) => (
            "has no usable debuginfo",
            "rebuild it, or fetch it again".to_owned(),
        ),
        _ => ("has no debuginfo", finder.debuginfo_advice(module)),
    };
    Some(format!("{} {lack} for {share}; {remedy}", module.path))
}

/// Says so if cargo was profiled along with what it ran.
pub fn through_cargo(profile: &Profile) -> Option<String> {
    let title = profile.title();
    let mut words = title
        .split_whitespace()
        .filter(|word| !word.starts_with(['+', '-']));
    let program = words.next()?;
    let verb = words.next()?;
    (path::file_name(program.as_bytes()) == b"cargo" && matches!(verb, "run" | "test" | "bench")).then(|| {
        format!("cargo and its compiler were profiled too; `cargo lineheat {verb}` profiles only what cargo runs")
    })
}

pub fn cut_stacks(profile: &Profile, view: &View) -> Option<String> {
    let count = |truncation| -> u64 {
        view.samples
            .iter()
            .filter(|sample| sample.truncation == Some(truncation))
            .map(|sample| sample.amounts[view.ranked])
            .sum()
    };
    let too_deep = match profile
        .runs
        .iter()
        .all(|run| run.collector == Run::BY_PERF_RECORD)
    {
        true => {
            "are deeper than what was copied of them (perf copies more with --call-graph dwarf,65528)"
        }
        false => "are deeper than what was copied of them (raise --stack-size)",
    };
    let reasons = [
        (count(Truncation::CopySize), too_deep),
        (
            count(Truncation::Unwind),
            "pass through code without unwind tables",
        ),
        (
            count(Truncation::Unreadable),
            "have a page that could not be copied",
        ),
        (count(Truncation::Switch), "go on in another stack"),
    ];
    let describe = |(count, reason): &(u64, &str)| {
        let share = percent(*count, view.whole(profile, view.ranked));
        format!(
            "{} ({share:.1}%) {reason}",
            amount(*count, profile.metrics[view.ranked].unit.name())
        )
    };
    let reasons: Vec<String> = reasons
        .iter()
        .filter(|(count, _)| *count != 0)
        .map(describe)
        .collect();
    (!reasons.is_empty()).then(|| format!("some stacks are cut: {}", reasons.join(", and ")))
}
