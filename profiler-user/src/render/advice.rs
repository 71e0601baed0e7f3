//! Notes and warnings about what is missing from a result, each with its fix.

use super::{Report, amount};
use crate::{
    console::{self, NOTE, WARNING},
    locate::Finder,
};
use bstr::{BStr, ByteSlice};
use indexmap::IndexMap;
use lineheat_analysis::query::{View, percent};
use lineheat_model::{
    numbers::grouped,
    profile::{
        Accuracy, Frame, Miss, ModuleId, ModuleKind, Origin, Period, Profile, Role, Run,
        SourceFile, Truncation, function, library, path,
    },
};

/// Missing debuginfo or source is mentioned from this share on, in percent. Under `-v` it always is.
const MIN_MISSING_SHARE: f64 = 1.0;
const MAX_MESSAGES_OF_A_KIND: usize = 5;

/// Returns the warnings of a saved profile's recording, which every reader repeats.
pub fn saved_warnings(profile: &Profile) -> Vec<String> {
    let all = profile.warnings();
    let mut warnings: Vec<String> = all
        .iter()
        .take(MAX_MESSAGES_OF_A_KIND)
        .map(|&warning| warning.to_owned())
        .collect();
    let left_out = all.len() - warnings.len();
    if left_out != 0 {
        warnings.push(format!(
            "its runs have {left_out} more warnings; `annotate --json` lists them"
        ));
    }
    warnings
}

/// Says which figures are estimated from sampled allocations, if any is.
pub fn estimates(profile: &Profile) -> Option<String> {
    let mut names = Vec::new();
    let mut max_sample_bytes = None;
    for metric in &profile.metrics {
        if let Accuracy::Estimated { sample_bytes } = metric.accuracy {
            names.push(metric.name.as_str());
            max_sample_bytes = max_sample_bytes.max(Some(sample_bytes));
        }
    }
    let sample_bytes = grouped(max_sample_bytes?);
    let which = if names.len() == profile.metrics.len() {
        String::new()
    } else {
        format!(" of {}", names.join(", "))
    };
    Some(format!(
        "every figure{which} is estimated from one sample in {sample_bytes} bytes"
    ))
}

/// Suggests `--wall` if much of a plain run's time is on no line, because it was spent in the kernel or off-CPU.
pub fn unseen_time(profile: &Profile) -> Option<String> {
    /// A run that is shorter than this many sampling periods has too few samples to tell.
    const MIN_PERIODS: u64 = 50;
    /// With this share of the time in user code, in percent, the lines say enough.
    const ENOUGH_USER_SHARE: f64 = 80.0;

    if profile.metric_with_role(Role::WallTime).is_some() {
        return None;
    }
    let timer = profile.metric_with_role(Role::TimerSamples)?;
    let Accuracy::Sampled(Period::Nanoseconds(period)) = profile.metrics[timer].accuracy else {
        return None;
    };
    let run = profile.runs.first()?;
    let column = run.column_of(timer)?;
    let elapsed_periods = run.elapsed?.as_nanos() as u64 / period;
    if elapsed_periods < MIN_PERIODS {
        return None;
    }
    let on_cpu = run.total(timer);
    let kernel_samples = run
        .samples
        .iter()
        .filter(|sample| profile.is_in_kernel(sample.key.place));
    let in_kernel: u64 = kernel_samples.map(|sample| sample.values[column]).sum();
    let whole = elapsed_periods.max(on_cpu);
    let user = percent(on_cpu - in_kernel, whole);
    let kernel = percent(in_kernel, whole);
    // Threads that run side by side hide each other's waits, so this is a lower bound.
    let off_cpu = percent(whole - on_cpu, whole);
    if user >= ENOUGH_USER_SHARE {
        return None;
    }
    let rest = if run.sees_kernel {
        format!("{kernel:.0}% in the kernel and {off_cpu:.0}% off-CPU")
    } else {
        format!("and {:.0}% in the kernel or off-CPU", kernel + off_cpu)
    };
    Some(format!(
        "{user:.0}% of the time was in user code, {rest}; --wall puts all of it on lines"
    ))
}

/// Whether there is evidence besides its mtime that a stale file was edited.
///
/// A wrong checksum is proof. Without a checksum, the evidence is a line that the debuginfo gives code but that is
/// blank or a comment, or a line that does not name the file's function that is inlined there.
pub fn was_edited(profile: &Profile, file: &SourceFile) -> bool {
    if file.md5.is_some() {
        return true;
    }
    let lines = file.lines();
    // Returns `None` for a frame of another file.
    let text_at = |frame: &Frame| -> Option<&[u8]> {
        let (id, line) = frame.source_line()?;
        if !std::ptr::eq(&profile.files[id], file) {
            return None;
        }
        Some(
            lines
                .get(line as usize - 1)
                .map_or(&[][..], |text| text.trim_ascii()),
        )
    };
    let is_on_line_without_code = |frame: &Frame| {
        text_at(frame).is_some_and(|text| text.is_empty() || text.starts_with(b"//"))
    };
    let is_call_missing = |[callee, caller]: &[Frame; 2]| match (text_at(callee), text_at(caller)) {
        (Some(_), Some(calling_text)) => {
            identifier_of(profile, callee).is_some_and(|name| !calling_text.contains_str(name))
        }
        _ => false,
    };
    profile.locations.iter().any(|location| {
        location.frames.iter().any(is_on_line_without_code)
            || location.frames.array_windows().any(is_call_missing)
    })
}

/// Returns the identifier by which source code calls a frame's function. Operators and closures have none.
fn identifier_of(profile: &Profile, frame: &Frame) -> Option<String> {
    let path = function::brief(profile.function_name(frame.function));
    let name = path.rsplit("::").next()?;
    let is_identifier = name
        .chars()
        .all(|character| character.is_alphanumeric() || character == '_');
    is_identifier.then(|| name.to_owned())
}

/// The message about a source file that is newer than its binary, or that fails its checksum.
pub struct StaleSource {
    /// Whether the file is [known to have been edited](was_edited).
    pub is_certain: bool,
    pub message: String,
}

impl StaleSource {
    /// Returns `None` for a file that is not stale.
    pub fn of(profile: &Profile, file: &SourceFile) -> Option<Self> {
        if file.origin != Origin::Stale {
            return None;
        }
        let path = file.found_at.as_ref().unwrap_or(&file.path);
        let is_certain = was_edited(profile, file);
        let message = if is_certain {
            format!(
                "{path} is stale: it changed after the build, so counts may be beside the wrong lines; rebuild"
            )
        } else {
            format!("{path} may be stale: it is newer than the build; if you edited it, rebuild")
        };
        Some(Self {
            is_certain,
            message,
        })
    }

    /// Returns the prefix that the console gives the message.
    pub fn kind(&self) -> &'static str {
        if self.is_certain { WARNING } else { NOTE }
    }
}

/// Prints a message for each stale source that has some cost.
pub fn say_stale_sources(report: &Report) {
    let mut stale_files = IndexMap::new();
    for costs in &report.lines().files {
        let file = &report.profile.files[costs.file];
        if costs.self_cost != 0 && file.origin == Origin::Stale {
            stale_files.insert(&file.path, file);
        }
    }
    for file in stale_files.values().take(MAX_MESSAGES_OF_A_KIND) {
        match StaleSource::of(report.profile, file) {
            Some(stale) if stale.is_certain => log::warn!("{}", stale.message),
            Some(stale) => console::note(&stale.message),
            None => {}
        }
    }
    let left_out = stale_files.len().saturating_sub(MAX_MESSAGES_OF_A_KIND);
    if left_out != 0 {
        log::warn!("{left_out} more sources are stale; --json lists them");
    }
}

/// Returns the notes that follow annotated sources or a summary.
pub fn notes(report: &Report, finder: &Finder) -> Vec<String> {
    let profile = report.profile;
    let mut notes = Vec::new();
    notes.extend(truncated_stacks(profile, report.view));
    notes.extend(super::heap::unseen_allocations(profile));
    notes.extend(through_cargo(profile));
    if report.view.samples.is_empty() && profile.metrics.iter().all(|metric| metric.is_sampled()) {
        notes.push("no sample fell in user code; run the target for longer, or choose a higher rate with -e".to_owned());
    }
    notes.extend(missing_debuginfo_notes(report, finder));
    notes.extend(missing_source_notes(report, finder));
    notes
}

fn is_worth_mentioning(report: &Report, hits: u64) -> bool {
    hits != 0 && (report.percent(hits) >= MIN_MISSING_SHARE || log::log_enabled!(log::Level::Info))
}

fn missing_debuginfo_notes(report: &Report, finder: &Finder) -> Vec<String> {
    let mut notes = Vec::new();
    for (module, coverage) in &report.lines().modules {
        let hits = coverage.all - coverage.with_debuginfo;
        // If most of a module has debuginfo, the rest is stubs and assembly, which have no fix.
        if is_worth_mentioning(report, hits) && hits > coverage.with_debuginfo {
            let share = format!("{:.1}% of {}", report.percent(hits), report.noun());
            notes.extend(missing_debuginfo(report.profile, finder, *module, &share));
        }
    }
    notes
}

/// The source files of one module that were not found, and that have one fix.
struct MissingSources<'a> {
    hottest: &'a SourceFile,
    hits: u64,
    file_count: usize,
}

fn missing_source_notes(report: &Report, finder: &Finder) -> Vec<String> {
    let profile = report.profile;
    let mut groups = IndexMap::new();
    for costs in &report.lines().files {
        let file = &profile.files[costs.file];
        if costs.self_cost != 0 && file.text.is_none() {
            // Rust's standard library has a fix of its own, although it is linked into the user's binary.
            let is_rust_library = file.path.starts_with(b"/rustc/");
            let group = groups
                .entry((file.module, is_rust_library))
                .or_insert(MissingSources {
                    hottest: file,
                    hits: 0,
                    file_count: 0,
                });
            group.hits += costs.self_cost;
            group.file_count += 1;
        }
    }
    let mut notes = Vec::new();
    for group in groups
        .values()
        .filter(|group| is_worth_mentioning(report, group.hits))
    {
        let others = match group.file_count - 1 {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        notes.push(format!(
            "{} has no source for {:.1}% of {}, in {}{others}; {}",
            profile.modules[group.hottest.module].name(),
            report.percent(group.hits),
            report.noun(),
            BStr::new(&group.hottest.path),
            finder.source_advice(&group.hottest.path)
        ));
    }
    notes
}

/// Says why a module has no lines, and how to get them. `share` is a phrase such as "5% of hits".
///
/// Returns `None` if the user can do nothing about it.
pub fn missing_debuginfo(
    profile: &Profile,
    finder: &Finder,
    id: ModuleId,
    share: &str,
) -> Option<String> {
    let module = &profile.modules[id];
    if module.kind != ModuleKind::File || library::is_toolchain(&module.path) {
        return None;
    }
    let locations = profile
        .locations
        .iter()
        .filter(|location| location.module == id);
    let (problem, fix) = match locations.filter_map(|location| location.miss).max() {
        Some(Miss::UnreadableBinary) => (
            "could not be opened, and has no lines",
            "pass the directory of a copy with --debug-dir, or its root with --sysroot".to_owned(),
        ),
        Some(Miss::DamagedDebuginfo) => (
            "has no usable debuginfo",
            "rebuild it, or fetch it again".to_owned(),
        ),
        Some(Miss::NoDebuginfo) | None => ("has no debuginfo", finder.debuginfo_advice(module)),
    };
    Some(format!("{} {problem} for {share}; {fix}", module.path))
}

/// Suggests `cargo lineheat` if cargo was profiled along with the program that it ran.
pub fn through_cargo(profile: &Profile) -> Option<String> {
    let title = profile.title();
    let mut words = title
        .split_whitespace()
        .filter(|word| !word.starts_with(['+', '-']));
    let program = words.next()?;
    let verb = words.next()?;
    if path::file_name(program.as_bytes()) != b"cargo" || !matches!(verb, "run" | "test" | "bench")
    {
        return None;
    }
    Some(format!(
        "cargo and its compiler were profiled too; `cargo lineheat {verb}` profiles only what cargo runs"
    ))
}

/// Says how much of the ranked metric is in truncated stacks, and why they are truncated.
pub fn truncated_stacks(profile: &Profile, view: &View) -> Option<String> {
    let is_from_perf = profile
        .runs
        .iter()
        .all(|run| run.collector == Run::BY_PERF_RECORD);
    let too_deep = if is_from_perf {
        "are deeper than what was copied of them (perf copies more with --call-graph dwarf,65528)"
    } else {
        "are deeper than what was copied of them (raise --stack-size)"
    };
    let mut clauses = Vec::new();
    for (truncation, reason) in [
        (Truncation::CopySize, too_deep),
        (
            Truncation::Unwind,
            "pass through code without unwind tables",
        ),
        (
            Truncation::Unreadable,
            "have a page that could not be copied",
        ),
        (Truncation::Switch, "go on in another stack"),
    ] {
        let value = view.truncated(truncation, view.ranked);
        if value != 0 {
            let share = percent(value, view.whole(profile, view.ranked));
            let value = amount(value, profile.metrics[view.ranked].unit.name());
            clauses.push(format!("{value} ({share:.1}%) {reason}"));
        }
    }
    (!clauses.is_empty()).then(|| format!("some stacks are truncated: {}", clauses.join(", and ")))
}
