//! The page of two profiles. It shows what `diff` finds, and works out nothing itself.

use super::sources::Sources;
use crate::{
    console::printable,
    render::{diff::Text, paint::Screen},
};
use bstr::ByteSlice;
use lineheat_analysis::query::{
    View,
    diff::{self, Call, Diff, FileChange, Total},
};
use lineheat_model::profile::{Profile, function::brief, path};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::io::{self, Write};

#[derive(Serialize)]
pub struct Comparison {
    titles: [String; 2],
    opens_on_everything: bool,
    has_callers: bool,
    /// With everything shown, and then under the focus if there is one.
    scopes: Vec<Scope>,
    texts: Sources,
}

#[derive(Serialize)]
struct Scope {
    heading: String,
    unit: String,
    verdict: String,
    warnings: Vec<String>,
    notes: Vec<String>,
    files: Vec<File>,
    /// By module and function.
    unresolved: Vec<(String, String, Change)>,
    calls: Vec<Frame>,
}

#[derive(Serialize)]
struct Change {
    before: u64,
    after: u64,
    is_significant: bool,
}

/// Each pair is before, then after. A line's number is 0 on a side that lacks it.
#[derive(Serialize)]
struct File {
    path: String,
    short: String,
    texts: [Option<usize>; 2],
    is_by_number: bool,
    /// Where both texts are known: runs of rows, each with the first one's numbers and its length.
    alignment: Vec<([u32; 2], u32)>,
    changes: Vec<([u32; 2], Change)>,
}

#[derive(Serialize)]
struct Frame {
    caller: Option<usize>,
    name: String,
    brief: String,
    change: Change,
    /// A file, and the line's numbers as far as they are known.
    line: Option<(usize, [u32; 2])>,
}

impl From<diff::Change> for Change {
    fn from(change: diff::Change) -> Self {
        Self {
            before: change.before,
            after: change.after,
            is_significant: change.is_significant(),
        }
    }
}

impl Comparison {
    /// Fails with the cause and its remedy.
    pub fn of(mut sides: [(Profile, View); 2], opens_on_everything: bool) -> Result<Self, String> {
        let mut page = Self {
            titles: sides
                .each_ref()
                .map(|(profile, _)| printable(profile.title())),
            opens_on_everything,
            has_callers: sides.iter().all(|(profile, _)| profile.has_callers()),
            scopes: Vec::new(),
            texts: Sources::default(),
        };
        sides
            .iter_mut()
            .for_each(|(_, view)| view.focus = Default::default());
        page.add_scope(&sides)?;
        sides
            .iter_mut()
            .for_each(|(profile, view)| view.focus = super::own_files(profile));
        if sides.iter().all(|(_, view)| !view.focus.is_empty()) {
            page.add_scope(&sides)?;
        }
        Ok(page)
    }

    fn add_scope(&mut self, sides: &[(Profile, View); 2]) -> Result<(), String> {
        let [before, after] = sides.each_ref().map(|(profile, view)| (profile, view));
        let diff = diff::diff(before, after, Total::Metric)?;
        let screen = Screen {
            is_terminal: false,
            has_color: false,
            width: None,
            height: None,
        };
        let text = Text {
            diff: &diff,
            screen,
            context: 0,
        };
        let endings = diff
            .unlike_endings
            .iter()
            .map(|fault| format!("{fault}, so the two may not have done the same work"));
        let saved = ["before", "after"]
            .into_iter()
            .zip(sides)
            .flat_map(|(side, (profile, _))| {
                profile
                    .warnings()
                    .into_iter()
                    .map(move |warning| format!("{side}: {warning}"))
            });
        let unresolved = diff.unresolved.iter().map(|&((module, function), change)| {
            (printable(module), printable(brief(function)), change.into())
        });
        let scope = Scope {
            heading: super::metrics::heading(before.0, before.1.ranked, diff.unit),
            unit: diff.unit.to_owned(),
            verdict: text.verdict(screen),
            warnings: endings
                .chain(diff.warnings.iter().cloned())
                .chain(saved)
                .map(printable)
                .collect(),
            notes: text.caveats(),
            files: diff.files.iter().map(|file| self.file(file)).collect(),
            unresolved: unresolved.collect(),
            calls: frames(&diff, [before.0, after.0], diff::calls(before, after)?),
        };
        self.scopes.push(scope);
        Ok(())
    }

    fn file(&mut self, file: &FileChange) -> File {
        let sources = [file.earlier_source, file.source];
        let texts = sources.map(|source| self.texts.add(source?));
        let rows = file
            .lines
            .iter()
            .map(|line| (line.numbers.map(|number| number.unwrap_or(0)), line.change));
        let mut alignment = Vec::<([u32; 2], u32)>::new();
        for (numbers, _) in rows.clone().filter(|_| texts.iter().all(Option::is_some)) {
            match alignment.last_mut() {
                Some((first, length))
                    if first.map(|first| {
                        if first == 0 {
                            0
                        } else {
                            first.saturating_add(*length)
                        }
                    }) == numbers =>
                {
                    *length += 1
                }
                _ => alignment.push((numbers, 1)),
            }
        }
        let changes = rows.filter(|(_, change)| change.before != 0 || change.after != 0);
        File {
            path: printable(file.path),
            short: printable(path::file_name(file.path)),
            texts,
            is_by_number: file.by_number,
            alignment,
            changes: changes
                .map(|(numbers, change)| (numbers, change.into()))
                .collect(),
        }
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        super::write(out, super::COMPARISON, self)
    }
}

fn frames(diff: &Diff, profiles: [&Profile; 2], calls: Vec<Call>) -> Vec<Frame> {
    let files = [0, 1].map(|side| {
        let paths = diff.files.iter().map(|file| {
            if side == 0 {
                file.earlier_path
            } else {
                Some(file.path)
            }
        });
        FxHashMap::from_iter(
            paths
                .zip(0..)
                .filter_map(|(path, index)| Some((path?, index))),
        )
    });
    let frame = |Call {
                     caller,
                     name,
                     change,
                     lines,
                 }| {
        let line_on = |side: usize| {
            let (file, number) = lines[side]?;
            let index = *files[side].get(profiles[side].files[file].path.as_bstr())?;
            Some((index, [0, 1].map(|of| if of == side { number } else { 0 })))
        };
        // What shrank is best seen where it was.
        let heavier = usize::from(change.after >= change.before);
        let line = line_on(heavier).or_else(|| line_on(1 - heavier));
        Frame {
            caller,
            brief: printable(brief(&name.to_str_lossy())),
            name: printable(name),
            change: change.into(),
            line,
        }
    };
    calls.into_iter().map(frame).collect()
}
