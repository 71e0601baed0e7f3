//! Predicting the effect of the changes that a user names, as with `report --what-if`.

use super::{FIXED_MARGIN, Gain, Limit, Obstacle, Options, Predictor, RELATIVE_MARGIN};
use crate::query::{AttributedSample, Focus, QueryEngine, Site, Suffix, Tally};
use lineheat_model::profile::{FileId, FunctionId, Profile, Role, Table, names_function, path};
use rustc_hash::FxHashSet;
use std::{fmt, str::FromStr};

/// A mistaken line gets this many suggestions.
const MAX_NEAR_LINES: usize = 3;

/// Some code, and how much of its time is to go.
#[derive(Clone, Debug, PartialEq)]
pub struct Cut {
    /// The code.
    pub code: Code,
    /// The percentage of the code's time that goes, from 0 to 100.
    pub percent: f64,
}

/// The code that a [`Cut`] is of.
#[derive(Clone, Debug, PartialEq)]
pub enum Code {
    /// A line with the library code that it calls. The file is given by the end of its path.
    Line(String, u32),
    /// The functions that match a pattern, with everything that they call.
    Function(String),
}

impl fmt::Display for Code {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Line(file, line) => write!(formatter, "{file}:{line}"),
            Self::Function(pattern) => formatter.write_str(pattern),
        }
    }
}

impl FromStr for Cut {
    type Err = String;

    /// Reads `FILE:LINE[=PERCENT]` or `FUNCTION[=PERCENT]`.
    fn from_str(text: &str) -> Result<Self, String> {
        // The name of an operator can end with an equals sign, or have its parameters after one.
        let names_operator = |name: &str, rest: &str| {
            name.contains("operator") && (rest.is_empty() || rest.starts_with(['(', '@']))
        };
        let (name, percent) = match text.rsplit_once('=') {
            Some((name, rest)) if !names_operator(name, rest) => {
                (name.trim(), parse_percent(rest)?)
            }
            _ => (text.trim(), 100.0),
        };
        if name.is_empty() {
            return Err("give FILE:LINE or a function's name, as in main.c:12=50".to_owned());
        }
        // `FUNCTION@FILE:LINE` is a pattern that picks one of several functions with the same name.
        let line = name
            .rsplit_once(':')
            .filter(|(file, _)| !names_function_in_file(file));
        let code = match line.and_then(|(file, line)| Some((file, line.parse().ok()?))) {
            Some((file, line)) => Code::Line(file.to_owned(), line),
            None => Code::Function(name.to_owned()),
        };
        Ok(Self { code, percent })
    }
}

/// Whether text such as `run@src/a.c` starts with a function's name. A directory of a Go module has `@v1` or the like.
fn names_function_in_file(text: &str) -> bool {
    let is_version = |rest: &str| {
        rest.strip_prefix('v')
            .is_some_and(|rest| rest.starts_with(|digit: char| digit.is_ascii_digit()))
    };
    text.split_once('@')
        .is_some_and(|(name, rest)| !name.contains('/') && !is_version(rest))
}

fn parse_percent(text: &str) -> Result<f64, String> {
    let percent = text.trim().trim_end_matches('%').parse().ok();
    percent
        .filter(|percent| (0.0..=100.0).contains(percent))
        .ok_or_else(|| {
            "the percentage must be a number from 0 to 100, as in main.c:12=50".to_owned()
        })
}

/// Why a question has no answer.
#[derive(Debug, PartialEq)]
pub enum Refusal {
    /// The profile has no run that could be replayed or bounded.
    Profile(Obstacle),
    /// No function on any stack matches the pattern.
    NoFunction(String),
    /// No file of the profile has a path that ends so.
    NoFile(String),
    /// Several files that have time on the line have a path that ends so.
    AmbiguousFile(String, Vec<FileId>),
    /// The line has no time. The list has the nearest lines of its file that have some.
    NoTime(Code, Vec<u32>),
    /// All the line's time is in the user's own functions, of which this is the costliest.
    OnlyCalls(Code, Option<FunctionId>),
}

/// The answer to a question.
pub struct Answer<'a> {
    /// The mean elapsed time of a run, in nanoseconds.
    pub elapsed: u64,
    /// The gain. If there is an obstacle, only its `low` and `high` mean anything.
    pub gain: Gain,
    /// Why the profile gives only bounds, if it does.
    pub obstacle: Option<Obstacle>,
    /// The code that would limit the run after the change, costliest first.
    pub limits: Vec<Limit<'a>>,
}

/// A cut, made ready for one profile.
struct Matcher {
    code: Matched,
    factor: f64,
}

enum Matched {
    Line(Table<FileId, bool>, u32),
    Functions(Table<FunctionId, bool>),
}

impl Matched {
    fn has_site(&self, site: Site) -> bool {
        match self {
            Self::Line(files, wanted) => site
                .frame
                .source_line()
                .is_some_and(|(file, line)| files[file] && line == *wanted),
            Self::Functions(functions) => site
                .frame
                .function
                .is_some_and(|function| functions[function]),
        }
    }

    /// Whether time at these frames is part of the code.
    fn holds(&self, profile: &Profile, focus: &Focus, frames: Suffix) -> bool {
        let depth = match self {
            Self::Line(..) => focus
                .attribute(profile, frames)
                .map_or(0, |attributed| attributed.frames_beneath + 1),
            Self::Functions(_) => usize::MAX,
        };
        frames
            .sites(profile)
            .take(depth)
            .any(|site| self.has_site(site))
    }
}

/// Predicts the effect of making all the `cuts` together.
pub fn answer<'a>(engine: &QueryEngine<'a>, cuts: &[Cut]) -> Result<Answer<'a>, Refusal> {
    let QueryEngine { profile, view, .. } = *engine;
    let predictor = Predictor::new(
        engine,
        &view.focus,
        Options {
            max_runs: usize::MAX,
            leaves_out_load: false,
        },
    );
    if let Err(obstacle @ (Obstacle::NoEventLog | Obstacle::NoEnd)) = predictor {
        return Err(Refusal::Profile(obstacle));
    }
    let wall = profile
        .metric_with_role(Role::WallTime)
        .ok_or(Refusal::Profile(Obstacle::NoEventLog))?;
    let matchers: Vec<Matcher> = cuts
        .iter()
        .map(|cut| matcher_of(engine, cut))
        .collect::<Result<_, _>>()?;
    let factor_of = |frames: Option<Suffix>| {
        let matching = matchers.iter().filter(|matcher| {
            frames.is_some_and(|frames| matcher.code.holds(profile, &view.focus, frames))
        });
        matching.map(|matcher| matcher.factor).fold(1.0, f64::min)
    };
    let all_elapsed = profile.total_elapsed_ns();
    let elapsed = all_elapsed / profile.runs.len() as u64;
    let obstacle = match predictor {
        Ok(predictor) => {
            let prediction = predictor
                .predict(|activity| factor_of(activity.frames).min(factor_of(activity.waiter)));
            return Ok(Answer {
                elapsed,
                gain: prediction.gain,
                obstacle: None,
                limits: prediction.limits,
            });
        }
        Err(obstacle) => obstacle,
    };
    let cut_of = |sample: &AttributedSample| {
        sample.amounts[wall] as f64 * (1.0 - factor_of(Some(sample.frames)))
    };
    let removed = view.samples.iter().map(cut_of).sum::<f64>() / all_elapsed.max(1) as f64;
    // Without BPF, kernel time and brief waits have no stack, and may belong to the code too.
    let unplaced = (view.total(wall) - view.located[wall]) as f64 / all_elapsed.max(1) as f64;
    let margin = FIXED_MARGIN + removed * RELATIVE_MARGIN;
    let gain = Gain {
        estimate: 0.0,
        low: if has_one_thread_in_each_run(engine) {
            (removed - margin).clamp(0.0, 1.0)
        } else {
            0.0
        },
        high: (removed + unplaced + margin).min(1.0),
        doubt: 1.0,
    };
    Ok(Answer {
        elapsed,
        gain,
        obstacle: Some(obstacle),
        limits: Vec::new(),
    })
}

fn has_one_thread_in_each_run(engine: &QueryEngine) -> bool {
    let QueryEngine { profile, view, .. } = *engine;
    let threads = FxHashSet::from_iter(
        view.samples
            .iter()
            .map(|sample| (sample.run, profile.threads[sample.thread].tid)),
    );
    threads.len() <= profile.runs.len()
}

fn matcher_of(engine: &QueryEngine, cut: &Cut) -> Result<Matcher, Refusal> {
    let QueryEngine { profile, view, .. } = *engine;
    let code = match &cut.code {
        Code::Function(pattern) => Matched::Functions(
            profile
                .functions
                .map(|function| names_function(pattern, function)),
        ),
        Code::Line(name, line) => Matched::Line(files_named(profile, name), *line),
    };
    let matching = Vec::from_iter(
        view.samples
            .iter()
            .filter(|sample| code.holds(profile, &view.focus, sample.frames)),
    );
    if matching.is_empty() {
        return Err(why_nothing_matches(engine, &cut.code, &code));
    }
    if let Code::Line(name, _) = &cut.code {
        let sites = matching.iter().flat_map(|sample| {
            sample
                .frames
                .sites(profile)
                .find(|&site| code.has_site(site))
        });
        let mut files = Vec::from_iter(FxHashSet::from_iter(
            sites.filter_map(|site| site.frame.file),
        ));
        files.sort_by_key(|&file| &profile.files[file].path);
        files.dedup_by_key(|file| &profile.files[*file].path);
        if files.len() > 1 {
            return Err(Refusal::AmbiguousFile(name.clone(), files));
        }
    }
    Ok(Matcher {
        code,
        factor: 1.0 - cut.percent / 100.0,
    })
}

/// Returns whether each file's path ends with `name`, as it was recorded or as it was found.
fn files_named(profile: &Profile, name: &str) -> Table<FileId, bool> {
    let name = path::normalize(name.as_bytes());
    let wanted = Vec::from_iter(path::components(&name).filter(|&part| part != b".."));
    let ends_so = |file: &[u8]| {
        !wanted.is_empty() && Vec::from_iter(path::components(file)).ends_with(&wanted)
    };
    profile.files.map(|file| {
        ends_so(&file.path)
            || file
                .found_at
                .as_ref()
                .is_some_and(|found| ends_so(&path::normalize(found)))
    })
}

fn why_nothing_matches(engine: &QueryEngine, code: &Code, matched: &Matched) -> Refusal {
    let QueryEngine { profile, view, .. } = *engine;
    let Code::Line(name, wanted) = code else {
        return Refusal::NoFunction(code.to_string());
    };
    let Matched::Line(files, _) = matched else {
        return Refusal::NoFunction(code.to_string());
    };
    if !files.iter().any(|&is_named| is_named) {
        return Refusal::NoFile(name.clone());
    }
    let mut callees = Tally::default();
    let mut lines = FxHashSet::default();
    for sample in &view.samples {
        let sites = Vec::from_iter(view.sites(profile, sample));
        let attributed = sites.first().and_then(|site| site.frame.source_line());
        lines.extend(
            attributed
                .filter(|&(file, _)| files[file])
                .map(|(_, line)| line),
        );
        if let Some([callee, _]) = sites
            .array_windows()
            .find(|[_, caller]| matched.has_site(*caller))
        {
            callees.add(callee.frame.function, sample.amounts[view.ranked]);
        }
    }
    if let Some(&(function, _)) = callees.ranked().first() {
        return Refusal::OnlyCalls(code.clone(), function);
    }
    let mut lines = Vec::from_iter(lines);
    lines.sort_by_key(|line| (line.abs_diff(*wanted), *line));
    lines.truncate(MAX_NEAR_LINES);
    Refusal::NoTime(code.clone(), lines)
}
