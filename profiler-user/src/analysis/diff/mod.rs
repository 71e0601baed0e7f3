//! How each line's cost changed between two profiles.

mod align;
mod measure;
#[cfg(test)]
mod tests;

use super::{Lines, View};
use crate::profile::{Accuracy, Origin, Period, Profile, SourceFile, library, path};
use bstr::{BStr, ByteSlice};
use measure::{Measure, Sum};
use std::{cmp::Reverse, collections::BTreeMap};

/// Standard deviations of sampling noise. There are many lines, so chance gets many tries at those.
const LINE_DEVIATIONS: f64 = 4.0;
const TOTAL_DEVIATIONS: f64 = 3.0;

/// Each side is the mean of its runs.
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
    /// How many runs each side is the mean of.
    pub runs: [u64; 2],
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

/// One version of one file. Modules that share it are summed.
#[derive(Default)]
struct Version<'a> {
    source: Option<&'a SourceFile>,
    counts: BTreeMap<u32, Sum>,
}

struct Side<'a> {
    total: Sum,
    files: BTreeMap<&'a BStr, Version<'a>>,
    unresolved: BTreeMap<(&'a BStr, &'a str), Sum>,
}

impl<'a> Side<'a> {
    fn of((profile, view): (&'a Profile, &View), metric: usize, with_kernel: bool) -> Self {
        let mut total = Sum { value: view.total(metric) - view.kernel[metric], variance: view.other_variances[metric] };
        if with_kernel {
            total += Sum { value: view.kernel[metric], variance: view.kernel_variances[metric] };
        }
        let mut variances = BTreeMap::<_, f64>::new();
        for sample in &view.samples {
            if let Some((variance, site)) = sample.variances.get(metric).zip(view.sites(profile, sample).next()) {
                *variances.entry((site.module, site.frame)).or_default() += variance;
            }
        }
        let mut side = Self { total, files: BTreeMap::new(), unresolved: BTreeMap::new() };
        for row in Lines::of(profile, view).rows {
            let variance = variances.get(&(row.module, row.frame)).copied().unwrap_or(0.0);
            let sum = Sum { value: row.cost.own[metric], variance };
            if let Some((file, line)) = row.frame.source_line() {
                let file = &profile.files[file];
                let version = side.files.entry(file.path.as_bstr()).or_default();
                version.source =
                    version.source.or(Some(file).filter(|file| file.text.is_some() && file.origin != Origin::Stale));
                *version.counts.entry(line).or_default() += sum;
            } else if sum.value != 0 {
                let place = (profile.modules[row.module].name(), profile.function_name(row.frame.function));
                *side.unresolved.entry(place).or_default() += sum;
            }
        }
        side
    }
}

/// Compares the metric that `before` is ranked by. Fails with the cause and its remedy.
pub fn diff<'a>(before: (&'a Profile, &View), after: (&'a Profile, &View)) -> Result<Diff<'a>, String> {
    let measures = Measure::pair(before.0, before.1.ranked, after.0)?;
    let with_kernel = measures.iter().all(|measure| measure.sees_kernel());
    let (mut old, mut new) =
        (Side::of(before, measures[0].index, with_kernel), Side::of(after, measures[1].index, with_kernel));
    let change = |sums, deviations| measure::change(measures, sums, deviations);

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
    let counts_at = |place| [&old, &new].map(|side| side.unresolved.get(&place).copied().unwrap_or_default());
    let mut unresolved: Vec<_> =
        places.into_iter().map(|place| (place, change(counts_at(place), LINE_DEVIATIONS))).collect();
    unresolved.sort_by_key(|(_, change)| Reverse(change.size()));
    let total = change([old.total, new.total], TOTAL_DEVIATIONS);

    let (metric, mut warnings) = (&measures[1].metric().name, Vec::new());
    if !with_kernel && before.1.kernel[measures[0].index] + after.1.kernel[measures[1].index] != 0 {
        warnings.push("not every run could see the kernel, so only user code is compared".to_owned());
    }
    if matches!(measures[1].metric().accuracy, Accuracy::Sampled(Period::Hertz(_))) {
        warnings.push(format!(
            "{metric} was saved without its samples' weights, so its counts follow time; record it again"
        ));
    }
    let (unit, runs) = (measures[1].unit(), measures.map(|measure| measure.runs));
    Ok(Diff {
        metric,
        unit,
        runs,
        unlike_endings: measure::unlike_endings(measures),
        warnings,
        total,
        files,
        unresolved,
    })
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
        let is_plausible = old == new || shared > 2 || !(library::is_third_party(old) || library::is_third_party(new));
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
    change: impl Fn([Sum; 2]) -> Change,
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
            [0, 1]
                .map(|side| numbers[side].and_then(|number| versions[side].counts.remove(&number)).unwrap_or_default()),
        ),
    };
    let mut lines: Vec<LineChange> = aligned.into_iter().map(|(old, new)| line([number(old), number(new)])).collect();
    let unaligned: std::collections::BTreeSet<u32> =
        versions.iter().flat_map(|version| version.counts.keys().copied()).collect();
    lines.extend(unaligned.into_iter().map(|number| LineChange {
        numbers: exists.map(|exists| exists.then_some(number)),
        texts: [0, 1].map(|side| texts[side].get(number as usize - 1).copied()),
        change: change([0, 1].map(|side| versions[side].counts.get(&number).copied().unwrap_or_default())),
    }));
    FileChange { path, lines, by_number: in_both && !has_texts }
}
