//! `--source-dir`: finding a file by the longest suffix of its path.

use bstr::BString;
use lineheat_model::{
    limits::SOURCE_DIR_ENTRIES,
    profile::path::{self, as_path},
};
use rustc_hash::FxHashMap;
use std::{cell::OnceCell, path::PathBuf};

pub struct SourceDirs<'a> {
    roots: &'a [PathBuf],
    /// By file name: the index of a root and a path under it.
    index: OnceCell<FxHashMap<BString, Vec<(usize, BString)>>>,
}

pub struct Match {
    pub path: PathBuf,
    /// Trailing components shared with the path that was sought.
    pub length: usize,
}

impl<'a> SourceDirs<'a> {
    pub fn new(roots: &'a [PathBuf]) -> Self {
        Self {
            roots,
            index: OnceCell::new(),
        }
    }

    pub fn find(&self, sought: &[u8]) -> Option<Match> {
        let parts: Vec<&[u8]> = path::components(sought)
            .filter(|part| *part != b"..")
            .collect();
        let direct = (0..parts.len()).find_map(|skipped| {
            let suffix = bstr::join("/", &parts[skipped..]);
            let path = self
                .roots
                .iter()
                .map(|root| root.join(as_path(&suffix)))
                .find(|path| path.is_file())?;
            Some(Match {
                path,
                length: parts.len() - skipped,
            })
        });
        match direct {
            Some(whole) if whole.length == parts.len() => Some(whole),
            // A name alone is too weak a match for a file that lies deeper.
            _ => self
                .find_deeper(
                    sought,
                    direct
                        .as_ref()
                        .map_or(parts.len().min(2), |found| found.length + 1),
                )
                .or(direct),
        }
    }

    /// The one best match of at least `shortest` components, anywhere under the roots.
    fn find_deeper(&self, sought: &[u8], shortest: usize) -> Option<Match> {
        let candidates = self
            .index
            .get_or_init(|| self.walk())
            .get(path::file_name(sought))?;
        let length_of = |(_, candidate): &(usize, BString)| path::shared_suffix(sought, candidate);
        let length = candidates
            .iter()
            .map(length_of)
            .max()
            .filter(|&length| length >= shortest)?;
        let mut best = candidates
            .iter()
            .filter(|candidate| length_of(candidate) == length);
        let (root, relative) = best.next()?;
        let ambiguous = best.any(|(other_root, _)| other_root == root);
        (!ambiguous).then(|| Match {
            path: self.roots[*root].join(as_path(relative)),
            length,
        })
    }

    fn walk(&self) -> FxHashMap<BString, Vec<(usize, BString)>> {
        let mut index = FxHashMap::<BString, Vec<_>>::default();
        for (number, root) in self.roots.iter().enumerate() {
            let entries = walkdir::WalkDir::new(root)
                .min_depth(1)
                .same_file_system(true)
                .into_iter();
            // Hidden directories hold no sources, and earlier results hold annotated ones.
            let entries = entries.filter_entry(|entry| {
                let name = entry.file_name().as_encoded_bytes();
                !(name.starts_with(b".")
                    || (name.starts_with(b"profile-") && entry.path().join("source").is_dir()))
            });
            for entry in entries
                .flatten()
                .take(SOURCE_DIR_ENTRIES)
                .filter(|entry| !entry.file_type().is_dir())
            {
                let relative =
                    path::from_path(entry.path().strip_prefix(root).unwrap_or(entry.path()));
                index
                    .entry(path::file_name(&relative).into())
                    .or_default()
                    .push((number, relative));
            }
        }
        index
    }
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
        for (sought, expected) in [
            ("/gone/a/mod.rs", Some("a/mod.rs")),
            ("/gone/b/mod.rs", Some("tree/b/mod.rs")),
            ("/gone/z/mod.rs", Some("mod.rs")),
            ("/gone/c/lib.rs", None),
            ("/gone/other/only.c", None),
            ("only.c", Some("deep/only.c")),
        ] {
            let found = directories.find(sought.as_bytes()).map(|found| found.path);
            assert_eq!(
                found,
                expected.map(|file| root.path().join(file)),
                "{sought}"
            );
        }
    }
}
