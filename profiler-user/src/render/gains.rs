//! The words for a predicted gain, and the output of `report --what-if`.

use super::{
    Format, Report, full_label, json, markdown,
    paint::{self, Screen},
    paths,
    table::{self, Cell},
    wall::time,
};
use crate::console::printable;
use lineheat_analysis::query::{
    Subject,
    gains::{
        Gain, Limit, Obstacle,
        what_if::{Answer, Cut},
    },
    steps,
};
use lineheat_model::profile::Frame;
use serde_json::{Value, json};
use std::io::{self, Write};

/// Code with a smaller fraction of the run is not listed as a limit.
const MIN_LIMIT: f64 = 0.005;

/// Returns words such as `~42% (38 to 47%)`.
pub fn spell(gain: Gain) -> String {
    format!("~{:.0}% ({})", 100.0 * gain.estimate, spell_range(gain))
}

fn spell_range(gain: Gain) -> String {
    format!(
        "{:.0} to {:.0}%",
        (100.0 * gain.low).floor(),
        (100.0 * gain.high).ceil()
    )
}

/// Returns why a profile cannot be replayed, as a clause.
pub fn spell_obstacle(obstacle: Obstacle) -> String {
    match obstacle {
        Obstacle::NoEventLog => "the profile has no event log".to_owned(),
        Obstacle::NoEnd => "the recording does not end with a command's exit".to_owned(),
        Obstacle::NoWakers => "without BPF it is not known which thread woke which".to_owned(),
        Obstacle::MissingEvents => "the event log does not have all the waits and exits".to_owned(),
        Obstacle::UnknownTasks => "it is not known which goroutine or task woke which".to_owned(),
        Obstacle::Deadlock => "the recorded waits form circles".to_owned(),
        Obstacle::Mismatch(ratio) => format!(
            "a replay of the unchanged run takes {:.0}% of its recorded time",
            100.0 * ratio
        ),
    }
}

/// Returns the shortest name of a limit, such as `a.c:5` or `cc1 a.c`.
pub fn name_of(report: &Report, limit: &Limit) -> String {
    let profile = report.profile;
    match limit.subject {
        Subject::Line(line) => report.place_of(line),
        Subject::Function(_, function) => report.brief_label(function),
        Subject::Module(module) => printable(profile.modules[module].name()),
        Subject::Process(step) => {
            printable(steps::label(&profile.processes[step])).replace('\t', " ")
        }
        Subject::OutsideFocus { process, .. } => format!("other code in {}", printable(process)),
        _ => "unknown code".to_owned(),
    }
}

/// The output of `report --what-if`.
pub struct WhatIf<'a> {
    pub report: &'a Report<'a>,
    pub cuts: &'a [Cut],
    pub answer: &'a Answer<'a>,
    pub max_rows: usize,
}

impl WhatIf<'_> {
    pub fn write(&self, out: &mut dyn Write, screen: Screen, format: Format) -> io::Result<()> {
        let has_rows = self.limits().next().is_some();
        match format {
            Format::Json => return writeln!(out, "{}", self.to_json()),
            Format::Quickfix => return self.write_quickfix(out),
            Format::Text => {
                for row in self
                    .sentences()
                    .iter()
                    .flat_map(|sentence| screen.wrap(sentence))
                {
                    writeln!(out, "{row}")?;
                }
            }
            Format::Markdown => writeln!(out, "{}", markdown::prose(&self.sentences().join(" ")))?,
        }
        if !has_rows {
            return Ok(());
        }
        writeln!(out, "\nThe critical path would then be:")?;
        if format == Format::Markdown {
            writeln!(out)?;
            return table::write_markdown(out, &self.cells());
        }
        table::write(out, screen, &self.cells())
    }

    fn limits(&self) -> impl Iterator<Item = &Limit<'_>> {
        self.answer
            .limits
            .iter()
            .take_while(|limit| limit.fraction >= MIN_LIMIT)
            .take(self.max_rows)
    }

    /// Converts a fraction of the elapsed time to nanoseconds.
    fn nanoseconds(&self, fraction: f64) -> u64 {
        (fraction * self.answer.elapsed as f64) as u64
    }

    /// Returns a limit's percentage of the time that the run would take.
    fn percent_of(&self, limit: &Limit) -> f64 {
        100.0 * limit.fraction / (1.0 - self.answer.gain.estimate).max(f64::EPSILON)
    }

    fn sentences(&self) -> Vec<String> {
        let Answer {
            elapsed,
            gain,
            obstacle,
            ..
        } = *self.answer;
        let clause = |cut: &Cut| {
            let code = printable(cut.code.to_string());
            if cut.percent == 100.0 {
                format!("{code} took no time")
            } else {
                format!("{code} took {}% less time", cut.percent)
            }
        };
        let condition = Vec::from_iter(self.cuts.iter().map(clause)).join(" and ");
        let range = format!(
            "{} to {}",
            time(self.nanoseconds(gain.low)),
            time(self.nanoseconds(gain.high))
        );
        let first = format!(
            "{} took {}.",
            printable(self.report.profile.title()),
            time(elapsed)
        );
        match obstacle {
            None => vec![
                first,
                format!(
                    "If {condition}, it would end ~{} sooner, or ~{:.0}%.",
                    time(self.nanoseconds(gain.estimate)),
                    100.0 * gain.estimate
                ),
                format!("The gain should be {range}, or {}.", spell_range(gain)),
            ],
            Some(obstacle) => vec![
                first,
                format!(
                    "If {condition}, it would end {range} sooner, or {}.",
                    spell_range(gain)
                ),
                format!(
                    "These are only bounds, because {}.",
                    spell_obstacle(obstacle)
                ),
            ],
        }
    }

    fn cells(&self) -> Vec<Vec<Cell>> {
        let heading = [
            Cell::number("share"),
            Cell::number("time"),
            Cell::text("place"),
            Cell::text("function"),
            Cell::text("source"),
        ];
        let mut cells = vec![heading.map(|cell| cell.styled(paint::DIM)).into()];
        for limit in self.limits() {
            let frame = frame_of(limit);
            cells.push(vec![
                Cell::heat(self.percent_of(limit)),
                Cell::number(format!("~{}", time(self.nanoseconds(limit.fraction)))),
                Cell::place(name_of(self.report, limit)),
                Cell::text(
                    frame
                        .map(|frame| self.report.function(frame))
                        .unwrap_or_default(),
                ),
                Cell::prose(
                    frame
                        .and_then(|frame| self.report.text(frame))
                        .unwrap_or_default(),
                ),
            ]);
        }
        cells
    }

    fn write_quickfix(&self, out: &mut dyn Write) -> io::Result<()> {
        let entries = self.limits().map(|limit| {
            let place = frame_of(limit)
                .and_then(|frame| frame.source_line())
                .map(|(file, line)| (&self.report.profile.files[file], line));
            (
                place,
                format!(
                    "~{:.1}% of the critical path after the change",
                    self.percent_of(limit)
                ),
            )
        });
        paths::write_quickfix(out, entries)
    }

    fn to_json(&self) -> Value {
        let profile = self.report.profile;
        let Answer {
            elapsed,
            gain,
            obstacle,
            ..
        } = *self.answer;
        let row = |limit: &Limit| {
            let frame = frame_of(limit).unwrap_or_default();
            json!({
                "name": name_of(self.report, limit),
                "file": frame.file.map(|file| profile.files[file].path.to_string()),
                "line": frame.source_line().map(|(_, line)| line),
                "function": full_label(profile, frame.function),
                "critical_ns": self.nanoseconds(limit.fraction),
                "percent": self.percent_of(limit),
            })
        };
        let mut document = json::heading(self.report);
        document["elapsed_ns"] = elapsed.into();
        document["gain_ns"] = obstacle
            .is_none()
            .then(|| self.nanoseconds(gain.estimate))
            .into();
        document["low_ns"] = self.nanoseconds(gain.low).into();
        document["high_ns"] = self.nanoseconds(gain.high).into();
        document["only_bounds"] = obstacle.map(spell_obstacle).into();
        document["rows"] = self.limits().map(row).collect();
        document
    }
}

/// Returns the frame of a limit that is a line.
fn frame_of(limit: &Limit) -> Option<Frame> {
    limit
        .site
        .filter(|_| matches!(limit.subject, Subject::Line(_)))
        .map(|site| site.frame)
}
