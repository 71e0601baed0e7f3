//! The files that an editor has open, and where the profile's hints belong in them after any edits.

use crate::render::{
    hints::{FileHints, Hint},
    without_byte_order_mark,
};
use lineheat_analysis::query::diff::align;
use lineheat_model::profile::path;
use std::path::PathBuf;

pub struct Document {
    /// The file's path, with symbolic links resolved.
    path: PathBuf,
    /// The text in the editor, which may not have been saved.
    pub text: String,
}

/// A hint on a line of a document.
pub struct PlacedHint<'a> {
    /// The line's index, counted from 0 as in the protocol.
    pub line: usize,
    /// The line's text in the editor.
    pub text: &'a str,
    pub hint: &'a Hint,
    /// Whether the line's text differs from the text that ran.
    pub is_edited: bool,
}

/// A line of the profiled text, and the line of the document that it has become. Both are indices.
struct LineMatch {
    profiled: usize,
    current: usize,
    is_edited: bool,
}

/// Returns the path of a `file:` URI.
pub fn path_of_uri(uri: &str) -> Option<PathBuf> {
    url::Url::parse(uri).ok()?.to_file_path().ok()
}

impl Document {
    /// Returns `None` if the URI is not that of a file.
    pub fn new(uri: &str, text: String) -> Option<Self> {
        let path = path_of_uri(uri)?;
        Some(Self {
            path: path.canonicalize().unwrap_or(path),
            text,
        })
    }

    /// Splits the text as the protocol does, for which a lone carriage return ends a line too.
    fn lines(&self) -> Vec<&str> {
        self.text
            .lines()
            .flat_map(|line| line.split('\r'))
            .collect()
    }

    fn is_at(&self, candidate: &[u8]) -> bool {
        let candidate = path::as_path(candidate);
        // Comparing the names first spares most files a system call.
        candidate == self.path
            || (candidate.file_name() == self.path.file_name()
                && candidate.canonicalize().is_ok_and(|real| real == self.path))
    }

    fn is_file_of(&self, hints: &FileHints) -> bool {
        hints
            .file
            .found_at
            .as_ref()
            .is_some_and(|found| self.is_at(found))
            || self.is_at(&hints.file.path)
    }

    /// Finds the document in a profile from another machine or checkout. Among the files that do not exist here, that
    /// is the first one whose path shares the longest ending with the document's.
    fn find_moved<'a>(&self, all: &'a [FileHints]) -> Option<&'a FileHints> {
        let own_path = path::from_path(&self.path);
        let mut best = None;
        let mut longest_shared = 0;
        for hints in all {
            let shared = path::shared_suffix(&hints.file.path, &own_path);
            if shared > longest_shared && !path::as_path(&hints.file.path).exists() {
                best = Some(hints);
                longest_shared = shared;
            }
        }
        best
    }

    /// Returns the document's hints in the order of their lines.
    pub fn place<'a>(&'a self, all: &'a [FileHints]) -> Vec<PlacedHint<'a>> {
        let lines = self.lines();
        let mut files: Vec<&FileHints> =
            all.iter().filter(|hints| self.is_file_of(hints)).collect();
        let is_moved = files.is_empty();
        if is_moved {
            files.extend(self.find_moved(all));
        }
        let mut placed = Vec::new();
        for hints in files {
            let profiled_lines = hints.file.lines();
            let matches = match_lines(&profiled_lines, &lines);
            let unchanged = matches.iter().filter(|line| !line.is_edited).count();
            // If most lines differ, the file only has the same name.
            if is_moved && 2 * unchanged < profiled_lines.len() {
                continue;
            }
            for LineMatch {
                profiled,
                current,
                is_edited,
            } in matches
            {
                if let Some(hint) = hints.lines.get(&(profiled as u32 + 1)) {
                    placed.push(PlacedHint {
                        line: current,
                        text: lines[current],
                        hint,
                        is_edited,
                    });
                }
            }
        }
        // A profile can hold several versions of a file. The costliest comes first, and its hint stays.
        placed.sort_by_key(|placed| placed.line);
        placed.dedup_by_key(|placed| placed.line);
        placed
    }
}

/// Pairs the lines of two versions of a text. Indentation and line endings do not count.
fn match_lines(profiled: &[&[u8]], current: &[&str]) -> Vec<LineMatch> {
    let profiled: Vec<&[u8]> = profiled.iter().map(|line| trimmed(line)).collect();
    let current: Vec<&[u8]> = current
        .iter()
        .map(|line| trimmed(line.as_bytes()))
        .collect();
    let mut matches = Vec::new();
    for pair in align(&profiled, &current).pairs {
        if let (Some(old), Some(new)) = pair {
            matches.push(LineMatch {
                profiled: old,
                current: new,
                is_edited: profiled[old] != current[new],
            });
        }
    }
    matches
}

fn trimmed(line: &[u8]) -> &[u8] {
    without_byte_order_mark(line).trim_ascii()
}
