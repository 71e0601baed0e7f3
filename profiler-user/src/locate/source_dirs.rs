//! Finds a source under `--source-dir` by the longest suffix of its recorded path.

use bstr::BString;
use lineheat_model::{
    limits::SOURCE_DIR_ENTRIES,
    profile::path::{self, as_path},
};
use rustc_hash::FxHashMap;
use std::{cell::OnceCell, path::PathBuf};
use walkdir::{DirEntry, WalkDir};

/// A file name alone is too weak a match for a file that is not directly under a root.
const MIN_INDEXED_MATCH: usize = 2;

pub struct SourceDirs<'a> {
    roots: &'a [PathBuf],
    /// The files under the roots, by file name. The roots are walked only when the index is needed.
    index: OnceCell<FxHashMap<BString, Vec<IndexedFile>>>,
}

struct IndexedFile {
    /// An index into `roots`.
    root: usize,
    relative_path: BString,
}

pub struct SuffixMatch {
    pub path: PathBuf,
    /// The number of trailing components that `path` shares with the recorded path.
    pub length: usize,
}

impl<'a> SourceDirs<'a> {
    pub fn new(roots: &'a [PathBuf]) -> Self {
        Self {
            roots,
            index: OnceCell::new(),
        }
    }

    pub fn find(&self, recorded: &[u8]) -> Option<SuffixMatch> {
        let components: Vec<&[u8]> = path::components(recorded)
            .filter(|component| *component != b"..")
            .collect();
        match self.find_directly_under_root(&components) {
            Some(direct) if direct.length == components.len() => Some(direct),
            Some(direct) => self
                .find_in_index(recorded, direct.length + 1)
                .or(Some(direct)),
            None => self.find_in_index(recorded, components.len().min(MIN_INDEXED_MATCH)),
        }
    }

    /// Finds the longest suffix of `components` that names a file relative to some root.
    fn find_directly_under_root(&self, components: &[&[u8]]) -> Option<SuffixMatch> {
        for skipped in 0..components.len() {
            let suffix = bstr::join("/", &components[skipped..]);
            for root in self.roots {
                let path = root.join(as_path(&suffix));
                if path.is_file() {
                    let length = components.len() - skipped;
                    return Some(SuffixMatch { path, length });
                }
            }
        }
        None
    }

    /// Finds the best match of at least `min_length` components, at any depth under the roots.
    /// An earlier root wins a tie, but a tie within one root gives `None`.
    fn find_in_index(&self, recorded: &[u8], min_length: usize) -> Option<SuffixMatch> {
        let index = self.index.get_or_init(|| self.build_index());
        let candidates = index.get(path::file_name(recorded))?;
        let match_length = |file: &IndexedFile| path::shared_suffix(recorded, &file.relative_path);
        let length = candidates.iter().map(match_length).max()?;
        if length < min_length {
            return None;
        }
        let mut longest = candidates
            .iter()
            .filter(|file| match_length(file) == length);
        let best = longest.next()?;
        if longest.any(|other| other.root == best.root) {
            return None;
        }
        Some(SuffixMatch {
            path: self.roots[best.root].join(as_path(&best.relative_path)),
            length,
        })
    }

    fn build_index(&self) -> FxHashMap<BString, Vec<IndexedFile>> {
        let mut index = FxHashMap::<BString, Vec<IndexedFile>>::default();
        for (root_index, root) in self.roots.iter().enumerate() {
            let entries = WalkDir::new(root)
                .min_depth(1)
                .same_file_system(true)
                .into_iter()
                .filter_entry(may_hold_sources);
            for entry in entries.flatten().take(SOURCE_DIR_ENTRIES) {
                if entry.file_type().is_dir() {
                    continue;
                }
                let relative_path = entry.path().strip_prefix(root).unwrap_or(entry.path());
                let file = IndexedFile {
                    root: root_index,
                    relative_path: path::from_path(relative_path),
                };
                let name = path::file_name(&file.relative_path).into();
                index.entry(name).or_default().push(file);
            }
        }
        index
    }
}

/// False for hidden entries, and for lineheat's own output, which holds annotated copies of
/// sources.
fn may_hold_sources(entry: &DirEntry) -> bool {
    let name = entry.file_name().as_encoded_bytes();
    let is_earlier_output = name.starts_with(b"profile-") && entry.path().join("source").is_dir();
    !name.starts_with(b".") && !is_earlier_output
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_unambiguous_suffix_wins() {
        let root = tempfile::tempdir().unwrap();
        for file in [
            "mod.rs",
            "a/mod.rs",
            "tree/b/mod.rs",
            "x/c/lib.rs",
            "y/c/lib.rs",
            "deep/only.c",
        ] {
            let path = root.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, "").unwrap();
        }
        let roots = [root.path().to_owned()];
        let directories = SourceDirs::new(&roots);
        for (recorded, expected) in [
            ("/gone/a/mod.rs", Some("a/mod.rs")),
            ("/gone/b/mod.rs", Some("tree/b/mod.rs")),
            ("/gone/z/mod.rs", Some("mod.rs")),
            ("/gone/c/lib.rs", None),
            ("/gone/other/only.c", None),
            ("only.c", Some("deep/only.c")),
        ] {
            let found = directories
                .find(recorded.as_bytes())
                .map(|found| found.path);
            assert_eq!(
                found,
                expected.map(|file| root.path().join(file)),
                "{recorded}"
            );
        }
    }
}
