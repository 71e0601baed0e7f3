//! A diff of two profiles, for people, editors and scripts.

use super::{
    Format, amount,
    listing::{shown, windows},
    markdown,
    paint::{self, Screen},
    paths,
    table::{self, Cell},
};
use crate::console::printable;
use anstyle::Style;
use bstr::ByteSlice;
use lineheat_analysis::query::{
    diff::{Change, Diff, FileChange, LineChange, NoiseSource},
    percent,
};
use lineheat_model::profile::{SourceFile, function::brief, path};
use serde_json::json;
use std::{
    cmp::Reverse,
    io::{self, Write},
};

const LARGEST: usize = 10;

/// The lines that have cost on either side, largest change first.
fn ranked<'a>(diff: &'a Diff) -> Vec<(&'a FileChange<'a>, &'a LineChange<'a>)> {
    let lines = diff
        .files
        .iter()
        .flat_map(|file| file.lines.iter().map(move |line| (file, line)));
    let mut lines: Vec<_> = lines
        .filter(|(_, line)| line.change.before != 0 || line.change.after != 0)
        .collect();
    lines.sort_by_key(|(_, line)| Reverse(line.change.size()));
    lines
}

pub fn write_json(out: &mut dyn Write, diff: &Diff) -> io::Result<()> {
    let with = |change: Change, mut object: serde_json::Value| {
        (object["before"], object["after"]) = (change.before.into(), change.after.into());
        (object["noise"], object["significant"]) =
            ((change.noise as u64).into(), change.is_significant().into());
        object
    };
    let line = |(file, line): (&FileChange, &LineChange)| {
        with(
            line.change,
            json!({"file": file.path.to_str_lossy(), "line_before": line.numbers[0], "line_after": line.numbers[1]}),
        )
    };
    let unresolved = diff.unresolved.iter().map(|((module, function), change)| {
        with(
            *change,
            json!({"module": module.to_str_lossy(), "function": function}),
        )
    });
    let mut document = json!({
        "schema": 1,
        "metric": diff.metric,
        "unit": diff.unit,
        "total": with(diff.total, json!({})),
        "lines": ranked(diff).into_iter().map(line).collect::<Vec<_>>(),
        "unresolved": unresolved.collect::<Vec<_>>(),
    });
    if let Some(source) = diff.noise_from {
        document["noise_from"] = if source == NoiseSource::Sampling {
            "sampling"
        } else {
            "runs"
        }
        .into();
    }
    if diff.levelled != [0, 0] {
        document["load"] = json!({"before": diff.levelled[0], "after": diff.levelled[1]});
    }
    if diff.runs != [1, 1] {
        document["runs"] = json!({"before": diff.runs[0], "after": diff.runs[1]});
    }
    if diff.unlike_endings.is_some() || !diff.warnings.is_empty() {
        document["warnings"] = diff
            .unlike_endings
            .iter()
            .chain(&diff.warnings)
            .map(String::as_str)
            .collect();
    }
    writeln!(out, "{document}")
}

pub struct Text<'a> {
    pub diff: &'a Diff<'a>,
    pub screen: Screen,
    pub context: u32,
}

/// One of the largest changes.
struct Largest<'a> {
    change: Change,
    place: String,
    text: String,
    /// In the later version.
    line: Option<(&'a SourceFile, u32)>,
}

impl Text<'_> {
    pub fn write(&self, out: &mut dyn Write, format: Format) -> io::Result<()> {
        let Self { diff, screen, .. } = *self;
        let metric = printable(diff.metric);
        let largest = self.largest();
        match format {
            Format::Text => {
                screen.prose(
                    out,
                    &format!(
                        "{} {}",
                        screen.paint(paint::BOLD, metric),
                        self.verdict(screen)
                    ),
                )?;
                self.caveats()
                    .iter()
                    .try_for_each(|caveat| screen.prose(out, caveat))?;
                if !largest.is_empty() {
                    writeln!(
                        out,
                        "\n{} (~ is within the noise)",
                        screen.paint(paint::BOLD, "Largest changes")
                    )?;
                    table::write(out, screen, &self.cells(largest))?;
                }
                diff.files
                    .iter()
                    .try_for_each(|file| self.write_file(out, file))
            }
            Format::Markdown => {
                let verdict = self.verdict(Screen {
                    has_color: false,
                    ..screen
                });
                writeln!(
                    out,
                    "{} **{}**\n",
                    markdown::code(&metric),
                    markdown::prose(&verdict)
                )?;
                let warnings = diff
                    .unlike_endings
                    .iter()
                    .chain(&diff.warnings)
                    .map(|text| format!("Warning: {text}."));
                let remarks = warnings.chain(["~ is within the noise.".to_owned()]);
                let remarks = remarks.map(|text| markdown::prose(&printable(text)));
                self.caveats()
                    .into_iter()
                    .chain(remarks)
                    .try_for_each(|text| writeln!(out, "- {text}"))?;
                writeln!(out)?;
                table::write_markdown(out, &self.cells(largest))
            }
            Format::Quickfix => {
                let entry = |&Largest { change, line, .. }| {
                    let [before, after] = self.amounts(change);
                    let (difference, _) = self.difference(change);
                    let caveat = if change.is_significant() {
                        ""
                    } else {
                        ", within the noise"
                    };
                    (
                        line,
                        format!("{difference}, from {before} to {after}{caveat}"),
                    )
                };
                paths::write_quickfix(out, largest.iter().map(entry))
            }
            Format::Json => write_json(out, diff),
        }
    }

    pub fn verdict(&self, screen: Screen) -> String {
        let Diff { total, unit, .. } = *self.diff;
        let [before, after] = self.amounts(total);
        let (difference, style) = self.difference(total);
        let side = if total.is_significant() {
            "beyond"
        } else {
            "within"
        };
        let change = screen.paint(style, format!("{difference} ({:+.1}%)", total.percent()));
        let source = if self.diff.noise_from == Some(NoiseSource::Sampling) {
            " from sampling"
        } else {
            ""
        };
        match total.noise as u64 {
            0 => format!("{before} to {after}: {change}"),
            noise => format!(
                "{before} to {after}: {change}, {side} the noise of ±{}{source}",
                amount(noise, unit)
            ),
        }
    }

    /// What the figures rest on.
    pub fn caveats(&self) -> Vec<String> {
        let Diff {
            runs: [before, after],
            levelled,
            total,
            unit,
            ..
        } = *self.diff;
        let mean =
            format!("Each figure is the mean of a run, from {before} before and {after} after.");
        let doubt = match self.diff.noise_from {
            Some(NoiseSource::Sampling) => Some(
                "With one run a side, only sampling noise is known. Runs differ by more; `lineheat compare` or \
                 `record --repeat 5` measures that.",
            ),
            Some(NoiseSource::FewRuns) => {
                Some("That is too few to know well how runs differ; five a side are enough.")
            }
            _ => None,
        };
        let load = (percent(levelled[0].max(levelled[1]), total.before) >= 1.0).then(|| {
            let [before, after] = levelled.map(|time| amount(time, unit));
            format!("Waits for a CPU that came and went are left out: {before} before and {after} after.")
        });
        ((before, after) != (1, 1))
            .then_some(mean)
            .into_iter()
            .chain(doubt.map(str::to_owned))
            .chain(load)
            .collect()
    }

    fn amounts(&self, change: Change) -> [String; 2] {
        [change.before, change.after].map(|value| amount(value, self.diff.unit))
    }

    /// A tilde marks a change within the noise.
    fn difference(&self, change: Change) -> (String, Style) {
        let (sign, style) = if change.after >= change.before {
            ('+', paint::RED)
        } else {
            ('-', paint::GREEN)
        };
        let text = format!("{sign}{}", amount(change.size(), self.diff.unit));
        if change.is_significant() {
            (text, style.bold())
        } else {
            (format!("~{text}"), paint::DIM)
        }
    }

    fn largest(&self) -> Vec<Largest<'_>> {
        let lines = ranked(self.diff)
            .into_iter()
            .take(LARGEST)
            .map(|(file, line)| {
                let path = file
                    .source
                    .and_then(paths::for_row)
                    .unwrap_or_else(|| printable(path::file_name(file.path)));
                Largest {
                    change: line.change,
                    place: format!(
                        "{path}:{}",
                        line.numbers[1].or(line.numbers[0]).unwrap_or(0)
                    ),
                    text: line.texts[1]
                        .or(line.texts[0])
                        .map(|text| shown(text).trim().to_owned())
                        .unwrap_or_default(),
                    line: file.source.zip(line.numbers[1]),
                }
            });
        let unresolved =
            self.diff
                .unresolved
                .iter()
                .take(LARGEST)
                .map(|&((module, function), change)| Largest {
                    change,
                    place: printable(module),
                    text: format!("in {}", printable(brief(function))),
                    line: None,
                });
        let mut largest: Vec<_> = lines
            .chain(unresolved)
            .filter(|one| one.change.size() != 0)
            .collect();
        largest.sort_by_key(|one| Reverse(one.change.size()));
        largest.truncate(LARGEST);
        largest
    }

    fn cells(&self, largest: Vec<Largest>) -> Vec<Vec<Cell>> {
        let heading =
            ["change", "before", "after"].map(|name| Cell::number(name).styled(paint::DIM));
        let row = |Largest {
                       change,
                       place,
                       text,
                       ..
                   }| {
            let [before, after] = self.amounts(change).map(Cell::number);
            let (difference, style) = self.difference(change);
            vec![
                Cell::number(difference).styled(style),
                before,
                after,
                Cell::place(place),
                Cell::prose(text),
            ]
        };
        [heading.into()]
            .into_iter()
            .chain(largest.into_iter().map(row))
            .collect()
    }

    /// Hunks around the significant changes, and around edits to lines with cost.
    fn write_file(&self, out: &mut dyn Write, file: &FileChange) -> io::Result<()> {
        let is_edit = |line: &LineChange| {
            line.texts
                .map(|text| text.map(<[u8]>::trim_ascii))
                .windows(2)
                .any(|pair| pair[0] != pair[1])
        };
        let has_text = |side: usize| file.lines.iter().any(|line| line.texts[side].is_some());
        let is_aligned = !file.by_number && has_text(0) && has_text(1);
        let matters = |line: &LineChange| {
            line.change.is_significant() || (is_aligned && is_edit(line) && line.change.size() != 0)
        };
        let shown_rows = (1..)
            .zip(&file.lines)
            .filter(|(_, line)| matters(line))
            .map(|(row, _)| row);
        let hunks = windows(
            shown_rows,
            Some(if is_aligned { self.context } else { 0 }),
            file.lines.len() as u32,
        );
        if !hunks.is_empty() {
            let caveat = if file.by_number {
                " (matched by line number, for want of source)"
            } else {
                ""
            };
            let path = file
                .source
                .and_then(paths::openable)
                .unwrap_or_else(|| printable(file.path));
            writeln!(out, "\n{}{caveat}", self.screen.paint(paint::BOLD, path))?;
        }
        for hunk in hunks {
            let lines = &file.lines[*hunk.start() as usize - 1..*hunk.end() as usize];
            let [old, new] = [0, 1].map(|side| {
                let mut numbers = lines
                    .iter()
                    .filter_map(|line| line.numbers[side])
                    .peekable();
                format!(
                    "{},{}",
                    numbers.peek().copied().unwrap_or(0),
                    numbers.count()
                )
            });
            writeln!(
                out,
                "{}",
                self.screen
                    .paint(paint::CYAN, format!("@@ -{old} +{new} @@"))
            )?;
            lines
                .iter()
                .try_for_each(|line| self.write_line(out, line, is_aligned && is_edit(line)))?;
        }
        Ok(())
    }

    fn write_line(&self, out: &mut dyn Write, line: &LineChange, is_edit: bool) -> io::Result<()> {
        let [old, new] = line
            .numbers
            .map(|number| number.map(|number| number.to_string()).unwrap_or_default());
        let has_cost = line.change.before != 0 || line.change.after != 0;
        let [before, after] = if has_cost {
            self.amounts(line.change)
        } else {
            Default::default()
        };
        let (difference, style) = if line.change.size() != 0 {
            self.difference(line.change)
        } else {
            Default::default()
        };
        let difference = self.screen.paint(style, format!("{difference:>11}"));
        let mut write = |margin: [&str; 3],
                         numbers: [&str; 2],
                         (mark, style): (char, Style),
                         text: Option<&[u8]>| {
            let numbers = self
                .screen
                .paint(paint::DIM, format!("{:>5} {:>5} │", numbers[0], numbers[1]));
            let text = self
                .screen
                .paint(style, format!("{mark}{}", shown(text.unwrap_or_default())));
            writeln!(
                out,
                "{:>10} {:>10} {:>11} {numbers}{text}",
                margin[0], margin[1], margin[2]
            )
        };
        let removed = ('-', paint::RED);
        let added = ('+', paint::GREEN);
        match line.texts {
            [Some(_), Some(_)] if is_edit => {
                write([&before, "", ""], [&old, ""], removed, line.texts[0])?;
                write(["", &after, &difference], ["", &new], added, line.texts[1])
            }
            [Some(_), None] if is_edit => write(
                [&before, "", &difference],
                [&old, ""],
                removed,
                line.texts[0],
            ),
            [None, Some(_)] if is_edit => {
                write(["", &after, &difference], ["", &new], added, line.texts[1])
            }
            _ => write(
                [&before, &after, &difference],
                [&old, &new],
                (' ', paint::PLAIN),
                line.texts[1].or(line.texts[0]),
            ),
        }
    }
}
