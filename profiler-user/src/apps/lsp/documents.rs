//! The files that an editor has open, and which line of the profile each of their lines is.

use crate::render::{
    BYTE_ORDER_MARK,
    hints::{FileHints, Hint},
};
use lineheat_analysis::query::diff::align;
use lineheat_model::profile::path;
use std::path::{Path, PathBuf};

pub struct Document {
    /// Without links.
    path: PathBuf,
    pub text: String,
}

/// A hint on a line of a document, which counts from 0.
pub struct Placed<'a> {
    pub line: usize,
    pub text: &'a str,
    pub hint: &'a Hint,
    /// Whether the line has another text than the one that ran.
    pub is_edited: bool,
}

impl Document {
    /// `None` for what is no file.
    pub fn new(uri: &str, text: String) -> Option<Self> {
        let path = url::Url::parse(uri).ok()?.to_file_path().ok()?;
        Some(Self {
            path: path.canonicalize().unwrap_or(path),
            text,
        })
    }

    /// As the protocol counts them.
    fn lines(&self) -> Vec<&str> {
        self.text
            .lines()
            .flat_map(|line| line.split('\r'))
            .collect()
    }

    fn is_at(&self, hints: &FileHints) -> bool {
        let mut paths = hints
            .file
            .found_at
            .iter()
            .chain([&hints.file.path])
            .map(|at| path::as_path(at));
        paths.any(|at: &Path| {
            at == self.path
                || (at.file_name() == self.path.file_name()
                    && at.canonicalize().is_ok_and(|real| real == self.path))
        })
    }

    /// In order of line. A header can be in several modules, and then has the hints of the costliest on each line.
    pub fn place<'a>(&'a self, all: &'a [FileHints]) -> Vec<Placed<'a>> {
        let lines = self.lines();
        let own = path::from_path(&self.path);
        let mut files = Vec::from_iter(all.iter().filter(|hints| self.is_at(hints)));
        // A profile from another machine or checkout has other paths.
        let shared = |hints: &&FileHints| path::shared_suffix(&hints.file.path, &own);
        let is_moved = files.is_empty();
        files.extend(
            all.iter()
                .filter(|hints| {
                    is_moved && shared(hints) != 0 && !path::as_path(&hints.file.path).exists()
                })
                .rev()
                .max_by_key(shared),
        );
        let now = Vec::from_iter(lines.iter().map(|line| bare(line.as_bytes())));
        let mut placed = Vec::new();
        for hints in files {
            let then = Vec::from_iter(hints.file.lines().into_iter().map(bare));
            let pairs = Vec::from_iter(
                align(&then, &now)
                    .into_iter()
                    .filter_map(|(old, new)| old.zip(new)),
            );
            // With most of its lines different, a namesake is another file.
            if is_moved
                && 2 * pairs
                    .iter()
                    .filter(|&&(old, new)| then[old] == now[new])
                    .count()
                    < then.len()
            {
                continue;
            }
            placed.extend(pairs.into_iter().filter_map(|(old, line)| {
                Some(Placed {
                    line,
                    text: lines[line],
                    hint: hints.lines.get(&(old as u32 + 1))?,
                    is_edited: then[old] != now[line],
                })
            }));
        }
        placed.sort_by_key(|placed| placed.line);
        placed.dedup_by_key(|placed| placed.line);
        placed
    }
}

fn bare(line: &[u8]) -> &[u8] {
    line.strip_prefix(BYTE_ORDER_MARK)
        .unwrap_or(line)
        .trim_ascii()
}
