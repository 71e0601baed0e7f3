//! Comparing the two versions of each source file, line by line.

use super::{
    AFTER, BEFORE, Change, SIDES,
    align::align,
    paths,
    side::{FileCosts, FileVersion},
    significance::SignificanceTest,
};
use bstr::BStr;
use lineheat_model::profile::SourceFile;
use rustc_hash::FxHashMap;
use std::{cmp::Reverse, collections::BTreeSet};

/// One line in both versions of its file.
pub struct LineChange<'a> {
    /// The line's number on each side that has the line.
    pub numbers: [Option<u32>; 2],
    /// The line's text on each side where that is known.
    pub texts: [Option<&'a [u8]>; 2],
    /// Whether the line is in another place among its neighbours.
    pub is_moved: bool,
    /// The line's self cost.
    pub change: Change,
}

impl LineChange<'_> {
    /// Whether the line was added, removed, or changed in more than its indentation.
    pub fn is_edited(&self) -> bool {
        let [before, after] = self.texts.map(|text| text.map(<[u8]>::trim_ascii));
        before != after
    }
}

/// One source file in both profiles.
pub struct FileChange<'a> {
    /// The later path, or the earlier one if only the earlier profile has the file.
    pub path: &'a BStr,
    /// The later version, if its text is known.
    pub source: Option<&'a SourceFile>,
    /// The earlier path, if the earlier profile has the file.
    pub earlier_path: Option<&'a BStr>,
    /// The earlier version, if its text is known.
    pub earlier_source: Option<&'a SourceFile>,
    /// Every line if both versions have text, and otherwise only the lines that are on a stack.
    pub lines: Vec<LineChange<'a>>,
    /// Whether lines had to be matched by number, because the text of a version is missing.
    pub by_number: bool,
}

impl FileChange<'_> {
    /// Whether the lines were matched by their text, so that edits are known.
    pub fn is_aligned(&self) -> bool {
        let has_text = |side: usize| self.lines.iter().any(|line| line.texts[side].is_some());
        !self.by_number && has_text(BEFORE) && has_text(AFTER)
    }
}

/// Returns, for each side, the index in `files` of each path.
pub fn indices_by_path<'a>(files: &[FileChange<'a>]) -> [FxHashMap<&'a BStr, usize>; 2] {
    let mut indices: [FxHashMap<&BStr, usize>; 2] = Default::default();
    for (index, file) in files.iter().enumerate() {
        if let Some(path) = file.earlier_path {
            indices[BEFORE].insert(path, index);
        }
        indices[AFTER].insert(file.path, index);
    }
    indices
}

/// Compares all files, and returns the file with the largest change first.
pub fn compare_all<'a>(
    mut costs: [FileCosts<'a>; 2],
    test: &SignificanceTest,
) -> Vec<FileChange<'a>> {
    let [before, after] = costs
        .each_ref()
        .map(|files| Vec::from_iter(files.keys().copied()));
    let mut files = Vec::new();
    for paths in paths::pair(&before, &after) {
        let versions = SIDES.map(|side| {
            let version = paths[side].and_then(|path| costs[side].remove(path));
            version.unwrap_or_default()
        });
        files.push(compare(paths, versions, test));
    }
    files
        .sort_by_cached_key(|file| Reverse(file.lines.iter().map(|line| line.change.size()).max()));
    files
}

/// Compares the versions of one file. A side that does not have the file has no path and an empty version.
fn compare<'a>(
    paths: [Option<&'a BStr>; 2],
    mut versions: [FileVersion<'a>; 2],
    test: &SignificanceTest,
) -> FileChange<'a> {
    let sources = versions.each_ref().map(|version| version.source);
    let texts = sources.map(|source| source.map(SourceFile::lines).unwrap_or_default());
    // This takes the line's costs out of `versions`, so that the costs that remain there belong to no line yet.
    let take_line = |versions: &mut [FileVersion; 2], numbers: [Option<u32>; 2]| {
        let sums = SIDES.map(|side| {
            let sum = numbers[side].and_then(|number| versions[side].lines.remove(&number));
            sum.unwrap_or_default()
        });
        LineChange {
            numbers,
            texts: SIDES.map(|side| texts[side].get(numbers[side]? as usize - 1).copied()),
            is_moved: false,
            change: test.change(sums.each_ref()),
        }
    };

    let mut lines = Vec::new();
    let has_both_texts = sources.iter().all(Option::is_some);
    if has_both_texts {
        let alignment = align(&texts[BEFORE], &texts[AFTER]);
        for (old, new) in alignment.pairs {
            let numbers = [old, new].map(|index| index.map(|index| index as u32 + 1));
            lines.push(LineChange {
                is_moved: new.is_some_and(|new| alignment.is_moved[new]),
                ..take_line(&mut versions, numbers)
            });
        }
    }
    // A cost remains if a text is missing, or if its line is past the end of the text. These are matched by number.
    let remaining: BTreeSet<u32> = versions
        .iter()
        .flat_map(|version| version.lines.keys().copied())
        .collect();
    for number in remaining {
        let numbers = paths.map(|path| path.and(Some(number)));
        lines.push(take_line(&mut versions, numbers));
    }
    FileChange {
        path: paths[AFTER].or(paths[BEFORE]).unwrap_or_default(),
        source: sources[AFTER],
        earlier_path: paths[BEFORE],
        earlier_source: sources[BEFORE],
        lines,
        by_number: paths.iter().all(Option::is_some) && !has_both_texts,
    }
}
