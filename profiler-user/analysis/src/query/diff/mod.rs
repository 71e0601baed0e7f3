//! How each line's cost changed between two profiles.

mod align;
mod calls;
mod load;
mod measure;
mod noise;
mod side;
#[cfg(test)]
mod tests;

pub use align::align;
pub use calls::{Call, calls};

use super::{View, percent};
use bstr::BStr;
use lineheat_model::profile::{
    Accuracy, Combine, Period, Profile, SourceFile, Unit, flow, library, path, wall,
};
use load::RunqueueNormalisation;
use measure::{Measure, Sum};
use noise::SignificanceTest;
use side::{Side, Version};
use std::{cmp::Reverse, collections::BTreeMap};

/// Each side is the mean of its runs.
#[derive(Clone, Copy)]
pub struct Change {
    pub before: u64,
    pub after: u64,
    /// The largest difference that chance would explain.
    pub noise: f64,
}

impl Change {
    pub fn size(self) -> u64 {
        self.before.abs_diff(self.after)
    }

    pub fn is_significant(self) -> bool {
        self.size() as f64 > self.noise
    }

    /// Whether it may well have grown by over `percent`. Half the noise covers about nine cases in ten.
    pub fn may_exceed(self, percent: f64) -> bool {
        self.after as f64 + self.noise / 2.0 > self.before as f64 * (1.0 + percent / 100.0)
    }

    /// Infinite for a cost that is new.
    pub fn percent(self) -> f64 {
        if self.size() == 0 {
            0.0
        } else {
            100.0 * (self.after as f64 - self.before as f64) / self.before as f64
        }
    }
}

/// Each pair is before, then after.
pub struct LineChange<'a> {
    pub numbers: [Option<u32>; 2],
    pub texts: [Option<&'a [u8]>; 2],
    pub change: Change,
}

pub struct FileChange<'a> {
    pub path: &'a BStr,
    /// The later version, if its text is known.
    pub source: Option<&'a SourceFile>,
    pub earlier_path: Option<&'a BStr>,
    pub earlier_source: Option<&'a SourceFile>,
    /// Every line where both versions have text; else only those with cost.
    pub lines: Vec<LineChange<'a>>,
    /// Whether lines had to be matched by number, for want of a version's text.
    pub by_number: bool,
}

pub struct Diff<'a> {
    pub metric: &'a str,
    pub unit: &'a str,
    /// How many runs each side is the mean of.
    pub runs: [u64; 2],
    /// What the noise was worked out from. `None` where there is none.
    pub noise_from: Option<NoiseSource>,
    /// How much of a run's waiting for a CPU was put down to other load, and left out.
    pub levelled: [u64; 2],
    /// Why the two commands may not have done the same work.
    pub unlike_endings: Option<String>,
    /// What else the figures should be read with.
    pub warnings: Vec<String>,
    pub total: Change,
    /// Largest change first.
    pub files: Vec<FileChange<'a>>,
    /// Cost without a line, by module name and function. Largest change first.
    pub unresolved: Vec<((&'a BStr, &'a str), Change)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NoiseSource {
    /// With one run a side, nothing is known of how runs differ.
    Sampling,
    /// Too few to be sure of.
    FewRuns,
    Runs,
}

/// What the total is of.
#[derive(Clone, Copy, PartialEq)]
pub enum Total {
    Metric,
    /// For commands. The time of their active threads would miss one that only sleeps.
    ElapsedOverActive,
}

/// Compares the metric that `before` is ranked by. Fails with the cause and its remedy.
pub fn diff<'a>(
    before: (&'a Profile, &View),
    after: (&'a Profile, &View),
    total: Total,
) -> Result<Diff<'a>, String> {
    let measures = Measure::pair(before.0, before.1.ranked, after.0)?;
    let views = [before.1, after.1];
    let with_kernel = measures.iter().all(|measure| measure.sees_kernel());
    let [for_total, for_lines] = [noise::FOR_TOTAL, noise::FOR_LINES]
        .map(|strictness| SignificanceTest::new(measures, strictness));
    let levelling = RunqueueNormalisation::of(measures, views, &for_total);
    let mut sides =
        [0, 1].map(|side| Side::of(measures[side], views[side], &levelling[side], with_kernel));
    let mut metric = measures[1].metric().name.as_str();
    if total == Total::ElapsedOverActive && metric == wall::ACTIVE {
        sides
            .iter_mut()
            .zip(measures)
            .for_each(|(side, measure)| side.total_by_elapsed(measure));
        metric = "elapsed_ns";
    }
    let levelled = [0, 1].map(|side| sides[side].levelled / measures[side].runs);
    let [mut old, mut new] = sides;

    let mut files = Vec::new();
    for (old_path, new_path) in pair_paths(
        &Vec::from_iter(old.files.keys().copied()),
        &Vec::from_iter(new.files.keys().copied()),
    ) {
        let versions = [
            old_path.and_then(|path| old.files.remove(path)),
            new_path.and_then(|path| new.files.remove(path)),
        ];
        files.extend(
            new_path
                .or(old_path)
                .map(|path| compare((old_path, path), versions, &for_lines)),
        );
    }
    files
        .sort_by_cached_key(|file| Reverse(file.lines.iter().map(|line| line.change.size()).max()));
    let mut places = BTreeMap::<_, [Sum; 2]>::new();
    for (side, sums) in [old.unresolved, new.unresolved].into_iter().enumerate() {
        sums.into_iter()
            .for_each(|(place, sum)| places.entry(place).or_default()[side] = sum);
    }
    let mut unresolved = Vec::from_iter(
        places
            .into_iter()
            .map(|(place, sums)| (place, for_lines.change(sums.each_ref()))),
    );
    unresolved.sort_by_key(|(_, change)| Reverse(change.size()));
    let total = for_total.total([&old.total, &new.total]);
    Ok(Diff {
        metric,
        unit: measures[1].unit(),
        runs: measures.map(|measure| measure.runs),
        noise_from: noise_source(measures),
        levelled,
        unlike_endings: measure::unlike_endings(measures),
        warnings: warnings(measures, views, total, with_kernel, levelled),
        total,
        files,
        unresolved,
    })
}

fn noise_source(measures: [Measure; 2]) -> Option<NoiseSource> {
    let varies = |side: &Measure| {
        side.metric().accuracy != Accuracy::Exact || side.metric().unit == Unit::Nanoseconds
    };
    match noise::freedom(measures) {
        0 => measures.iter().any(varies).then_some(NoiseSource::Sampling),
        _ if measures[0].metric().combine == Combine::Maximum => None,
        1..noise::ENOUGH_FREEDOM => Some(NoiseSource::FewRuns),
        _ => Some(NoiseSource::Runs),
    }
}

fn warnings(
    measures: [Measure; 2],
    views: [&View; 2],
    total: Change,
    with_kernel: bool,
    levelled: [u64; 2],
) -> Vec<String> {
    let metric = measures[1].metric();
    let mut warnings = Vec::new();
    if !with_kernel && views[0].kernel[measures[0].index] + views[1].kernel[measures[1].index] != 0
    {
        warnings
            .push("not every run could see the kernel, so only user code is compared".to_owned());
    }
    for (measure, side) in measures.iter().zip(["earlier", "later"]) {
        if measure.profile.is_incomplete(measure.index) {
            warnings.push(format!(
                "the {side} profile is incomplete, so part of the change may be what it missed"
            ));
        }
    }
    if matches!(metric.accuracy, Accuracy::Sampled(Period::Hertz(_))) {
        let name = &metric.name;
        warnings
            .push(format!("{name} was saved without its samples' weights, so its counts follow time; record it again"));
    }
    if metric.name == flow::METRICS[flow::COUNT]
        && measures
            .iter()
            .any(|side| side.profile.has_doubtful_counts())
    {
        warnings.push(flow::UNMARKED_DOUBT.to_owned());
    }
    let [before, after] =
        [0, 1].map(|side| load::queued(measures[side], views[side]).saturating_sub(levelled[side]));
    let is_same_way = (after > before) == (total.after > total.before);
    if total.is_significant() && is_same_way && percent(before.abs_diff(after), total.size()) > 50.0
    {
        warnings.push(
            "most of the change is in waiting for a CPU, which other programs' load can cause"
                .to_owned(),
        );
    }
    warnings
}

/// Builds may be made in different directories, so paths pair up by their longest common end.
fn pair_paths<'a>(
    before: &[&'a BStr],
    after: &[&'a BStr],
) -> Vec<(Option<&'a BStr>, Option<&'a BStr>)> {
    let mut matches = Vec::new();
    for &old in before {
        let namesakes = after
            .iter()
            .filter(|new| path::file_name(old) == path::file_name(new));
        matches.extend(namesakes.map(|&new| {
            (
                Reverse((old == new, path::shared_suffix(old, new))),
                old,
                new,
            )
        }));
    }
    matches.sort();
    let mut before = before.to_vec();
    let mut after = after.to_vec();
    let mut pairs = Vec::new();
    for (Reverse((_, shared)), old, new) in matches {
        // Two libraries' `mod.rs` are not one file.
        let is_plausible = old == new
            || shared > 2
            || !(library::is_third_party(old) || library::is_third_party(new));
        if is_plausible && before.contains(&old) && after.contains(&new) {
            before.retain(|&path| path != old);
            after.retain(|&path| path != new);
            pairs.push((Some(old), Some(new)));
        }
    }
    pairs.extend(
        before
            .into_iter()
            .map(|old| (Some(old), None))
            .chain(after.into_iter().map(|new| (None, Some(new)))),
    );
    pairs
}

fn compare<'a>(
    (earlier_path, path): (Option<&'a BStr>, &'a BStr),
    versions: [Option<Version<'a>>; 2],
    judge: &SignificanceTest,
) -> FileChange<'a> {
    let change = |sums: [Sum; 2]| judge.change(sums.each_ref());
    let in_both = versions.iter().all(Option::is_some);
    let exists = versions.each_ref().map(Option::is_some);
    let mut versions = versions.map(Option::unwrap_or_default);
    let texts = versions
        .each_ref()
        .map(|version| version.source.map(SourceFile::lines).unwrap_or_default());
    let has_texts = versions.iter().all(|version| version.source.is_some());
    let number = |index: Option<usize>| index.map(|index| index as u32 + 1);
    let aligned = if has_texts {
        align::align(&texts[0], &texts[1])
    } else {
        Vec::new()
    };
    let mut line = |numbers: [Option<u32>; 2]| LineChange {
        numbers,
        texts: [0, 1].map(|side| texts[side].get(numbers[side]? as usize - 1).copied()),
        change: change([0, 1].map(|side| {
            numbers[side]
                .and_then(|number| versions[side].counts.remove(&number))
                .unwrap_or_default()
        })),
    };
    let mut lines: Vec<LineChange> = aligned
        .into_iter()
        .map(|(old, new)| line([number(old), number(new)]))
        .collect();
    let unaligned: std::collections::BTreeSet<u32> = versions
        .iter()
        .flat_map(|version| version.counts.keys().copied())
        .collect();
    lines.extend(unaligned.into_iter().map(|number| LineChange {
        numbers: exists.map(|exists| exists.then_some(number)),
        texts: [0, 1].map(|side| texts[side].get(number as usize - 1).copied()),
        change: change([0, 1].map(|side| {
            versions[side]
                .counts
                .get(&number)
                .cloned()
                .unwrap_or_default()
        })),
    }));
    let [earlier_source, source] = versions.map(|version| version.source);
    FileChange {
        path,
        source,
        earlier_path,
        earlier_source,
        lines,
        by_number: in_both && !has_texts,
    }
}
