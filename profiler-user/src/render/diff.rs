//! A diff of two profiles, for people and as JSON.

use super::{
    amount,
    listing::{shown, windows},
    paint::{self, Screen},
    table::{self, Cell},
};
use crate::{
    analysis::diff::{Change, Diff, FileChange, LineChange},
    console::printable,
    profile::path,
};
use anstyle::Style;
use bstr::ByteSlice;
use serde_json::json;
use std::{
    cmp::Reverse,
    io::{self, Write},
};

const LARGEST: usize = 10;

/// The lines that have cost on either side, largest change first.
fn ranked<'a>(diff: &'a Diff) -> Vec<(&'a FileChange<'a>, &'a LineChange<'a>)> {
    let lines = diff.files.iter().flat_map(|file| file.lines.iter().map(move |line| (file, line)));
    let mut lines: Vec<_> = lines.filter(|(_, line)| line.change.before != 0 || line.change.after != 0).collect();
    lines.sort_by_key(|(_, line)| Reverse(line.change.size()));
    lines
}

pub fn write_json(out: &mut dyn Write, diff: &Diff) -> io::Result<()> {
    let with = |change: Change, mut object: serde_json::Value| {
        (object["before"], object["after"]) = (change.before.into(), change.after.into());
        (object["noise"], object["significant"]) = ((change.noise as u64).into(), change.is_significant().into());
        object
    };
    let line = |(file, line): (&FileChange, &LineChange)| {
        with(
            line.change,
            json!({"file": file.path.to_str_lossy(), "line_before": line.numbers[0], "line_after": line.numbers[1]}),
        )
    };
    let unresolved = diff.unresolved.iter().map(|((module, function), change)| {
        with(*change, json!({"module": module.to_str_lossy(), "function": function}))
    });
    let mut document = json!({
        "schema": 1,
        "metric": diff.metric,
        "unit": diff.unit,
        "total": with(diff.total, json!({})),
        "lines": ranked(diff).into_iter().map(line).collect::<Vec<_>>(),
        "unresolved": unresolved.collect::<Vec<_>>(),
    });
    if diff.runs != [1, 1] {
        document["runs"] = json!({"before": diff.runs[0], "after": diff.runs[1]});
    }
    if diff.unlike_endings.is_some() || !diff.warnings.is_empty() {
        document["warnings"] = diff.unlike_endings.iter().chain(&diff.warnings).map(String::as_str).collect();
    }
    writeln!(out, "{document}")
}

pub struct Text<'a> {
    pub diff: &'a Diff<'a>,
    pub screen: Screen,
    pub context: u32,
}

impl Text<'_> {
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let Self { diff, screen, .. } = *self;
        let ([before, after], (difference, style)) = (self.amounts(diff.total), self.difference(diff.total));
        let side = if diff.total.is_significant() { "beyond" } else { "within" };
        let change = screen.paint(style, format!("{difference} ({:+.1}%)", diff.total.percent()));
        let noise = amount(diff.total.noise as u64, diff.unit);
        let noise = if diff.total.noise == 0.0 { String::new() } else { format!(", {side} the noise of ±{noise}") };
        writeln!(out, "{} {before} to {after}: {change}{noise}", screen.paint(paint::BOLD, printable(diff.metric)))?;
        if let [before, after] = diff.runs
            && (before, after) != (1, 1)
        {
            writeln!(out, "Each figure is the mean of a run, from {before} before and {after} after.")?;
        }
        self.write_largest(out)?;
        diff.files.iter().try_for_each(|file| self.write_file(out, file))
    }

    fn amounts(&self, change: Change) -> [String; 2] {
        [change.before, change.after].map(|value| amount(value, self.diff.unit))
    }

    /// A tilde marks a change within the noise.
    fn difference(&self, change: Change) -> (String, Style) {
        let (sign, style) = if change.after >= change.before { ('+', paint::RED) } else { ('-', paint::GREEN) };
        let text = format!("{sign}{}", amount(change.size(), self.diff.unit));
        if change.is_significant() { (text, style.bold()) } else { (format!("~{text}"), paint::DIM) }
    }

    fn write_largest(&self, out: &mut dyn Write) -> io::Result<()> {
        let lines = ranked(self.diff).into_iter().take(LARGEST).map(|(file, line)| {
            let place = format!(
                "{}:{}",
                printable(path::file_name(file.path)),
                line.numbers[1].or(line.numbers[0]).unwrap_or(0)
            );
            (
                line.change,
                place,
                line.texts[1].or(line.texts[0]).map(|text| shown(text).trim().to_owned()).unwrap_or_default(),
            )
        });
        let unresolved = self.diff.unresolved.iter().take(LARGEST);
        let unresolved = unresolved
            .map(|((module, function), change)| (*change, printable(module), format!("in {}", printable(function))));
        let mut largest: Vec<_> = lines.chain(unresolved).filter(|(change, ..)| change.size() != 0).collect();
        largest.sort_by_key(|(change, ..)| Reverse(change.size()));
        let mut rows = vec![Vec::from(["change", "before", "after"].map(|name| Cell::number(name).styled(paint::DIM)))];
        for (change, place, text) in largest.into_iter().take(LARGEST) {
            let ([before, after], (difference, style)) =
                (self.amounts(change).map(Cell::number), self.difference(change));
            rows.push(vec![
                Cell::number(difference).styled(style),
                before,
                after,
                Cell::text(place).styled(paint::CYAN),
                Cell::text(text),
            ]);
        }
        if rows.len() == 1 {
            return Ok(());
        }
        writeln!(out, "\n{} (~ is within the noise)", self.screen.paint(paint::BOLD, "Largest changes"))?;
        table::write(out, self.screen, &rows)
    }

    /// Hunks around the significant changes, and around edits to lines with cost.
    fn write_file(&self, out: &mut dyn Write, file: &FileChange) -> io::Result<()> {
        let is_edit = |line: &LineChange| {
            line.texts.map(|text| text.map(<[u8]>::trim_ascii)).windows(2).any(|pair| pair[0] != pair[1])
        };
        let has_text = |side: usize| file.lines.iter().any(|line| line.texts[side].is_some());
        let is_aligned = !file.by_number && has_text(0) && has_text(1);
        let matters = |line: &LineChange| {
            line.change.is_significant() || (is_aligned && is_edit(line) && line.change.size() != 0)
        };
        let shown_rows = (1..).zip(&file.lines).filter(|(_, line)| matters(line)).map(|(row, _)| row);
        let hunks = windows(shown_rows, Some(if is_aligned { self.context } else { 0 }), file.lines.len() as u32);
        if !hunks.is_empty() {
            let caveat = if file.by_number { " (matched by line number, for want of source)" } else { "" };
            writeln!(out, "\n{}{caveat}", self.screen.paint(paint::BOLD, printable(file.path)))?;
        }
        for hunk in hunks {
            let lines = &file.lines[*hunk.start() as usize - 1..*hunk.end() as usize];
            let [old, new] = [0, 1].map(|side| {
                let mut numbers = lines.iter().filter_map(|line| line.numbers[side]).peekable();
                format!("{},{}", numbers.peek().copied().unwrap_or(0), numbers.count())
            });
            writeln!(out, "{}", self.screen.paint(paint::CYAN, format!("@@ -{old} +{new} @@")))?;
            lines.iter().try_for_each(|line| self.write_line(out, line, is_aligned && is_edit(line)))?;
        }
        Ok(())
    }

    fn write_line(&self, out: &mut dyn Write, line: &LineChange, is_edit: bool) -> io::Result<()> {
        let [old, new] = line.numbers.map(|number| number.map(|number| number.to_string()).unwrap_or_default());
        let has_cost = line.change.before != 0 || line.change.after != 0;
        let [before, after] = if has_cost { self.amounts(line.change) } else { Default::default() };
        let (difference, style) =
            if line.change.size() != 0 { self.difference(line.change) } else { Default::default() };
        let difference = self.screen.paint(style, format!("{difference:>11}"));
        let mut write = |margin: [&str; 3], numbers: [&str; 2], (mark, style): (char, Style), text: Option<&[u8]>| {
            let numbers = self.screen.paint(paint::DIM, format!("{:>5} {:>5} │", numbers[0], numbers[1]));
            let text = self.screen.paint(style, format!("{mark}{}", shown(text.unwrap_or_default())));
            writeln!(out, "{:>10} {:>10} {:>11} {numbers}{text}", margin[0], margin[1], margin[2])
        };
        let (removed, added) = (('-', paint::RED), ('+', paint::GREEN));
        match line.texts {
            [Some(_), Some(_)] if is_edit => {
                write([&before, "", ""], [&old, ""], removed, line.texts[0])?;
                write(["", &after, &difference], ["", &new], added, line.texts[1])
            }
            [Some(_), None] if is_edit => write([&before, "", &difference], [&old, ""], removed, line.texts[0]),
            [None, Some(_)] if is_edit => write(["", &after, &difference], ["", &new], added, line.texts[1]),
            _ => write(
                [&before, &after, &difference],
                [&old, &new],
                (' ', paint::PLAIN),
                line.texts[1].or(line.texts[0]),
            ),
        }
    }
}
