//! How each line's cost changed between two profiles.

mod align;

use super::{Focus, Lines};
use crate::profile::{Metric, Origin, Period, Profile, SourceFile, path};
use bstr::{BStr, ByteSlice};
use std::{cmp::Reverse, collections::BTreeMap};

/// Standard deviations of sampling noise. There are many lines, so chance gets many tries at those.
const LINE_DEVIATIONS: f64 = 4.0;
const TOTAL_DEVIATIONS: f64 = 3.0;

#[derive(Clone, Copy)]
pub struct Change {
    pub before: u64,
    pub after: u64,
    /// The largest difference that sampling alone would explain.
    pub noise: f64,
}

impl Change {
    pub fn size(self) -> u64 {
        self.before.abs_diff(self.after)
    }

    pub fn is_significant(self) -> bool {
        self.size() as f64 > self.noise
    }

    /// Infinite for a cost that is new.
    pub fn percent(self) -> f64 {
        if self.size() == 0 { 0.0 } else { 100.0 * (self.after as f64 - self.before as f64) / self.before as f64 }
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
    /// Every line where both versions have text; else only those with cost.
    pub lines: Vec<LineChange<'a>>,
    /// Whether lines had to be matched by number, for want of a version's text.
    pub by_number: bool,
}

pub struct Diff<'a> {
    pub metric: &'a str,
    pub unit: &'a str,
    pub total: Change,
    /// Largest change first.
    pub files: Vec<FileChange<'a>>,
    /// Cost without a line, by module name and function. Largest change first.
    pub unresolved: Vec<((&'a BStr, &'a str), Change)>,
}

/// One version of one file. Modules that share it are summed.
#[derive(Default)]
struct Version<'a> {
    source: Option<&'a SourceFile>,
    counts: BTreeMap<u32, u64>,
}

struct Side<'a> {
    metric: &'a Metric,
    total: u64,
    files: BTreeMap<&'a BStr, Version<'a>>,
    unresolved: BTreeMap<(&'a BStr, &'a str), u64>,
}

impl<'a> Side<'a> {
    fn of(profile: &'a Profile, focus: &Focus, index: usize, with_kernel: bool) -> Self {
        let metric = &profile.metrics[index];
        let total = profile.total(index) - if with_kernel { 0 } else { metric.kernel };
        let mut side = Self { metric, total, files: BTreeMap::new(), unresolved: BTreeMap::new() };
        for row in Lines::of(profile, focus).rows {
            let count = row.cost.own[index];
            if let Some((file, line)) = row.frame.source_line() {
                let file = &profile.files[file];
                let version = side.files.entry(file.path.as_bstr()).or_default();
                version.source =
                    version.source.or(Some(file).filter(|file| file.text.is_some() && file.origin != Origin::Stale));
                *version.counts.entry(line).or_default() += count;
            } else if count != 0 {
                *side
                    .unresolved
                    .entry((profile.modules[row.module].name(), profile.function_name(row.frame.function)))
                    .or_default() += count;
            }
        }
        side
    }
}

/// What one count stands for, and in which unit.
fn weight(metric: &Metric) -> (u64, &str) {
    match metric.period {
        Some(Period::Nanoseconds(period)) => (period, "nanoseconds"),
        Some(Period::Events(period)) => (period, "events"),
        Some(Period::Hertz(_)) | None => (1, &metric.unit),
    }
}

/// The first metric in `before`'s margin, and its counterpart in `after`.
fn metrics(before: &Profile, after: &Profile) -> Result<[usize; 2], String> {
    let first = before.metrics.iter().position(|metric| metric.in_margin).unwrap_or(0);
    let wanted = &before.metrics[first];
    // One event may be sampled at two rates, as in `cycles.sample(N)` or `timer.hz(N)`.
    let is_alike = |other: &Metric| match (wanted.period, other.period) {
        (Some(Period::Nanoseconds(_)), Some(Period::Nanoseconds(_))) => true,
        (Some(Period::Events(_)), Some(Period::Events(_))) => {
            wanted.name.split(".sample(").next() == other.name.split(".sample(").next()
        }
        _ => false,
    };
    let named = after.metrics.iter().position(|other| other.name == wanted.name && weight(other).1 == weight(wanted).1);
    let second = named.or_else(|| after.metrics.iter().position(is_alike));
    second
        .map(|second| [first, second])
        .ok_or(format!("only the first has {}; record both alike, or choose with --metric", wanted.name))
}

/// Fails with the cause and its remedy.
pub fn diff<'a>(before: (&'a Profile, &Focus), after: (&'a Profile, &Focus)) -> Result<Diff<'a>, String> {
    let [first, second] = metrics(before.0, after.0)?;
    // Without root, kernel time is not seen.
    let with_kernel = before.0.collector == after.0.collector;
    let (mut old, mut new) =
        (Side::of(before.0, before.1, first, with_kernel), Side::of(after.0, after.1, second, with_kernel));
    let metrics = [old.metric, new.metric];
    let change = |counts: [u64; 2], deviations: f64| {
        let [(before, a), (after, b)] = [0, 1].map(|side| {
            let (count, weight) = (counts[side], weight(metrics[side]).0);
            (
                count.saturating_mul(weight),
                if metrics[side].period.is_some() { count as f64 * (weight as f64).powi(2) } else { 0.0 },
            )
        });
        Change { before, after, noise: deviations * (a + b).sqrt() }
    };

    let mut files = Vec::new();
    for (old_path, new_path) in
        pair_paths(&Vec::from_iter(old.files.keys().copied()), &Vec::from_iter(new.files.keys().copied()))
    {
        let versions =
            [old_path.and_then(|path| old.files.remove(path)), new_path.and_then(|path| new.files.remove(path))];
        files.extend(
            new_path.or(old_path).map(|path| compare(path, versions, |counts| change(counts, LINE_DEVIATIONS))),
        );
    }
    files.sort_by_cached_key(|file| Reverse(file.lines.iter().map(|line| line.change.size()).max()));
    let places: std::collections::BTreeSet<_> = old.unresolved.keys().chain(new.unresolved.keys()).copied().collect();
    let counts_at = |place| [&old, &new].map(|side| side.unresolved.get(&place).copied().unwrap_or(0));
    let mut unresolved: Vec<_> =
        places.into_iter().map(|place| (place, change(counts_at(place), LINE_DEVIATIONS))).collect();
    unresolved.sort_by_key(|(_, change)| Reverse(change.size()));
    let total = change([old.total, new.total], TOTAL_DEVIATIONS);
    Ok(Diff { metric: &new.metric.name, unit: weight(new.metric).1, total, files, unresolved })
}

/// Builds may be made in different directories, so paths pair up by their longest common end.
fn pair_paths<'a>(before: &[&'a BStr], after: &[&'a BStr]) -> Vec<(Option<&'a BStr>, Option<&'a BStr>)> {
    let mut matches = Vec::new();
    for &old in before {
        let namesakes = after.iter().filter(|new| path::file_name(old) == path::file_name(new));
        matches.extend(namesakes.map(|&new| (Reverse((old == new, path::shared_suffix(old, new))), old, new)));
    }
    matches.sort();
    let (mut before, mut after, mut pairs) = (before.to_vec(), after.to_vec(), Vec::new());
    for (Reverse((_, shared)), old, new) in matches {
        // Two libraries' `mod.rs` are not one file.
        let is_plausible = old == new || shared > 2 || !(path::is_third_party(old) || path::is_third_party(new));
        if is_plausible && before.contains(&old) && after.contains(&new) {
            before.retain(|&path| path != old);
            after.retain(|&path| path != new);
            pairs.push((Some(old), Some(new)));
        }
    }
    pairs.extend(before.into_iter().map(|old| (Some(old), None)).chain(after.into_iter().map(|new| (None, Some(new)))));
    pairs
}

fn compare<'a>(
    path: &'a BStr,
    versions: [Option<Version<'a>>; 2],
    change: impl Fn([u64; 2]) -> Change,
) -> FileChange<'a> {
    let in_both = versions.iter().all(Option::is_some);
    let exists = versions.each_ref().map(Option::is_some);
    let mut versions = versions.map(Option::unwrap_or_default);
    let texts = versions.each_ref().map(|version| version.source.map(SourceFile::lines).unwrap_or_default());
    let has_texts = versions.iter().all(|version| version.source.is_some());
    let number = |index: Option<usize>| index.map(|index| index as u32 + 1);
    let aligned = if has_texts { align::align(&texts[0], &texts[1]) } else { Vec::new() };
    let mut line = |numbers: [Option<u32>; 2]| LineChange {
        numbers,
        texts: [0, 1].map(|side| texts[side].get(numbers[side]? as usize - 1).copied()),
        change: change(
            [0, 1].map(|side| numbers[side].and_then(|number| versions[side].counts.remove(&number)).unwrap_or(0)),
        ),
    };
    let mut lines: Vec<LineChange> = aligned.into_iter().map(|(old, new)| line([number(old), number(new)])).collect();
    let unaligned: std::collections::BTreeSet<u32> =
        versions.iter().flat_map(|version| version.counts.keys().copied()).collect();
    lines.extend(unaligned.into_iter().map(|number| LineChange {
        numbers: exists.map(|exists| exists.then_some(number)),
        texts: [0, 1].map(|side| texts[side].get(number as usize - 1).copied()),
        change: change([0, 1].map(|side| versions[side].counts.get(&number).copied().unwrap_or(0))),
    }));
    FileChange { path, lines, by_number: in_both && !has_texts }
}
