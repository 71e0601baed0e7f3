//! Judges by its text whether a local file is the source that was compiled, or only a namesake.
//!
//! gcc, rustc and Go record no checksum. But the debuginfo says on which line each function is
//! declared, and another file is unlikely to have the same names on the same lines.

use crate::locate::source_search::matches_checksum;
use bstr::ByteSlice;
use lineheat_model::profile::{FileId, FunctionId, Profile, SourceFile, function::brief, text};
use rustc_hash::{FxHashMap, FxHashSet};
use std::{cell::LazyCell, fmt};

/// A checksum counts for as much as this many functions on their lines.
const CHECKSUM_WEIGHT: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    /// The text is that of the source. The weight counts the facts that show it, except `main`,
    /// which every program has.
    Confirmed { weight: usize },
    /// The file may be an edited copy of the source, or there is nothing to judge it by.
    Unknown,
    /// The file has none of the source's functions.
    Namesake,
}

impl fmt::Display for Verdict {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Confirmed { .. } => "confirmed by its text",
            Self::Unknown => "not confirmed by its text",
            Self::Namesake => "another file",
        })
    }
}

/// The facts that a profile has about the text of one file.
#[derive(Default)]
pub struct Expectations {
    functions: Vec<ExpectedFunction>,
    lines_with_code: FxHashSet<u32>,
}

struct ExpectedFunction {
    /// The function's name as the source would spell it.
    identifier: String,
    /// The line of the declaration, or 0 if it is not known.
    start_line: u32,
    /// Some line of the body.
    body_line: u32,
}

/// Counts the expected functions by where a text has their names.
#[derive(Default)]
struct Tally {
    in_place: usize,
    /// The functions in place, without `main`.
    weight: usize,
    /// A macro stands at the declaration of these, and may have made their names.
    behind_macro: usize,
    moved: usize,
    absent: usize,
}

impl Tally {
    /// Compilers make up some names and lines, so a majority is enough.
    fn agrees(&self) -> bool {
        let misplaced = self.moved + self.absent;
        self.in_place > misplaced || (self.behind_macro > 0 && misplaced == 0)
    }
}

/// Collects the expectations for each of `files`.
pub fn expectations(
    profile: &Profile,
    files: impl Iterator<Item = FileId>,
) -> FxHashMap<FileId, Expectations> {
    let mut all: FxHashMap<_, _> = files.map(|id| (id, Expectations::default())).collect();
    let mut seen = FxHashSet::<(FileId, FunctionId)>::default();
    for frame in profile
        .locations
        .iter()
        .flat_map(|location| &location.frames)
    {
        let Some((file, line)) = frame.source_line() else {
            continue;
        };
        let Some(expected) = all.get_mut(&file) else {
            continue;
        };
        expected.lines_with_code.insert(line);
        let Some(id) = frame.function.filter(|&id| seen.insert((file, id))) else {
            continue;
        };
        let function = &profile.functions[id];
        let path = &profile.files[file].path;
        // A function's body may come from another file than its declaration, through `#include`.
        let is_declared_here = function.file.as_ref().is_none_or(|file| file == path);
        if is_declared_here && let Some(identifier) = identifier(&function.name, is_go(path)) {
            expected.functions.push(ExpectedFunction {
                identifier,
                start_line: function.start_line,
                body_line: line,
            });
        }
    }
    all
}

fn is_go(path: &[u8]) -> bool {
    path.ends_with(b".go")
}

/// Returns the last part of a function's name, unless the compiler made that up.
fn identifier(name: &str, is_go: bool) -> Option<String> {
    let name = brief(name);
    let last = name.rsplit([':', '.']).next()?.trim_start_matches('~');
    let is_numbered = |prefix| {
        last.strip_prefix(prefix)
            .is_some_and(|number| number.bytes().all(|byte| byte.is_ascii_digit()))
    };
    let is_made_up = if is_go {
        last == "init"
            || ["", "func", "gowrap", "deferwrap"]
                .into_iter()
                .any(is_numbered)
    } else {
        last.is_empty() || last == "MAIN__" || last.starts_with("_GLOBAL_")
    };
    (!is_made_up && last.bytes().all(is_in_word)).then(|| last.to_owned())
}

impl Expectations {
    pub fn judge(&self, file: &SourceFile, text: &[u8]) -> Verdict {
        let checksum = matches_checksum(file, text);
        if checksum == Some(true) {
            return Verdict::Confirmed {
                weight: CHECKSUM_WEIGHT,
            };
        }
        let lines = text::lines(&file.path, text);
        let all_words = LazyCell::new(|| words(text).collect::<FxHashSet<_>>());
        let mut tally = Tally::default();
        for function in &self.functions {
            let declaration = function.declaration(&lines, is_go(&file.path));
            if declaration.is_some_and(|line| function.is_named_in(line)) {
                tally.in_place += 1;
                tally.weight += usize::from(function.identifier != "main");
            } else if declaration.is_some_and(|line| function.may_be_made_by_macro(line)) {
                tally.behind_macro += 1;
            } else if all_words.contains(function.identifier.as_bytes()) {
                tally.moved += 1;
            } else {
                tally.absent += 1;
            }
        }
        if tally.agrees() && checksum.is_none() && self.has_code_on_each_line(&lines) {
            Verdict::Confirmed {
                weight: tally.weight,
            }
        } else if tally.absent > 0 && tally.in_place + tally.moved == 0 {
            Verdict::Namesake
        } else {
            Verdict::Unknown
        }
    }

    fn has_code_on_each_line(&self, lines: &[&[u8]]) -> bool {
        self.lines_with_code
            .iter()
            .all(|&number| line_at(lines, number).is_some_and(|line| !line.trim_ascii().is_empty()))
    }
}

impl ExpectedFunction {
    /// Returns the line that should declare the function. Without a start line, it is found from the body.
    fn declaration<'a>(&self, lines: &[&'a [u8]], is_go: bool) -> Option<&'a [u8]> {
        let mut above_body = lines.iter().take(self.body_line as usize).copied();
        match self.start_line {
            0 if is_go => above_body.rfind(|line| line.starts_with(b"func ")),
            0 => above_body.rfind(|line| self.is_named_in(line)),
            number => line_at(lines, number),
        }
    }

    /// Fortran ignores case, and its compilers add an underscore.
    fn is_named_in(&self, line: &[u8]) -> bool {
        let name = self.identifier.as_bytes();
        let in_fortran = name.strip_suffix(b"_").unwrap_or(name);
        words(line).any(|word| word == name || word.eq_ignore_ascii_case(in_fortran))
    }

    /// Whether the line calls a macro, as in `TEST(` and `make!(`, or declares a name to which a
    /// macro added a prefix.
    fn may_be_made_by_macro(&self, line: &[u8]) -> bool {
        let Some((before_arguments, _)) = line.split_once_str("(") else {
            return false;
        };
        let Some(callee) = words(before_arguments).last() else {
            return false;
        };
        let is_upper_case = callee.len() > 2 && !callee.iter().any(u8::is_ascii_lowercase);
        let has_prefix = self
            .identifier
            .as_bytes()
            .strip_suffix(callee)
            .is_some_and(|prefix| prefix.ends_with(b"_"));
        is_upper_case || has_prefix || before_arguments.ends_with(b"!")
    }
}

fn line_at<'a>(lines: &[&'a [u8]], number: u32) -> Option<&'a [u8]> {
    lines.get((number as usize).checked_sub(1)?).copied()
}

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii()
}

fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(|&byte| !is_in_word(byte))
        .filter(|word| !word.is_empty())
}
