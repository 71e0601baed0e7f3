//! Laying out the rows of `record`'s screen.

use super::{code_of, words};
use crate::{
    console::printable,
    render::{
        Report,
        listing::shown,
        paint::{self, Screen},
        table,
    },
};
use lineheat_analysis::query::{RankedRow, Subject, Table, Unplaced};
use lineheat_model::{
    numbers::grouped,
    profile::{
        FileId, Frame, ModuleId, Role, flow::SourceLine, function::is_stand_in, wall::ThreadState,
    },
};
use std::ops::RangeInclusive;

pub const MAX_ENTRIES: usize = 7;
/// The number of source lines that each entry shows before and after its own, if the entry is large.
const CONTEXT_LINES: [u32; MAX_ENTRIES] = [2, 1, 1, 0, 0, 0, 0];
/// An entry with this share, in percent, is large. A large entry gets context, and blank rows around it.
const LARGE_SHARE: f64 = 10.0;
/// The rows that are not shown are summed up if they have this share together, in percent.
const MIN_REST_SHARE: f64 = 1.0;
/// The column at which an entry's place starts, after its share and its amount.
const INDENT: usize = 19;

/// The parts of the screen, before it is known how many entries fit.
pub struct Content<'a> {
    pub table: &'a Table<'a>,
    /// The sentence under the title, which may be empty.
    pub division: String,
    pub lock_waits: Vec<RankedRow<'a>>,
    pub next_command: Option<String>,
}

/// Lays out the screen with the first `entry_count` rows of the table.
pub fn rows(screen: Screen, report: &Report, content: &Content, entry_count: usize) -> Vec<String> {
    let mut layout = Layout {
        screen,
        report,
        table: content.table,
        rows: Vec::new(),
        shown_source: Vec::new(),
        needs_blank_row: true,
    };
    let (entries, rest) = content.table.ranked().split_at(entry_count);
    layout.add_headline(&content.division);
    for (entry, context) in entries.iter().zip(CONTEXT_LINES) {
        layout.add_entry(entry, context);
    }
    layout.add_rest(rest);
    layout.add_lock_waits(&content.lock_waits);
    if let Some(command) = &content.next_command {
        layout.rows.push(String::new());
        layout
            .rows
            .push(format!("{} {command}", screen.paint(paint::DIM, "More:")));
    }
    layout.rows
}

struct Layout<'a> {
    screen: Screen,
    report: &'a Report<'a>,
    table: &'a Table<'a>,
    rows: Vec<String>,
    /// The ranges of source lines that are on the screen already.
    shown_source: Vec<(FileId, RangeInclusive<u32>)>,
    /// Whether the last rows are the headline or a large entry, which a blank row follows.
    needs_blank_row: bool,
}

impl Layout<'_> {
    fn width(&self) -> usize {
        self.screen.width.unwrap_or(usize::MAX)
    }

    fn add_headline(&mut self, division: &str) {
        let profile = self.report.profile;
        let title = printable(profile.title_without_mark()).replace('\t', " ");
        // The mark of an incomplete run goes with the duration, so that it stays when a long title is shortened.
        let duration = format!(
            "{} {}",
            profile.incomplete_mark(),
            words::duration_of_runs(self.report)
        );
        let duration = duration.trim();
        let beside_duration = self.width().saturating_sub(paint::width(duration) + 1);
        let title_width = beside_duration.max(self.width() / 3).max(2);
        let title = self
            .screen
            .paint(paint::BOLD, table::elide_middle(&title, title_width));
        self.rows
            .extend(self.screen.wrap(&format!("{title} {duration}")));
        if !division.is_empty() {
            self.rows.extend(self.screen.wrap(division));
        }
    }

    /// Spells the mean amount of one run.
    fn mean_amount(&self, metric: usize, sum: u64) -> String {
        self.report
            .amount(metric, sum / self.report.profile.runs.len() as u64)
    }

    fn add_entry(&mut self, entry: &RankedRow, context: u32) {
        let share = self.table.share(entry);
        let is_large = share >= LARGE_SHARE;
        if self.needs_blank_row || is_large {
            self.rows.push(String::new());
        }
        self.needs_blank_row = is_large;
        let painted_share = self
            .screen
            .paint(paint::heat(share), format!("{share:5.1}%"));
        let amount = self.mean_amount(self.table.metric, entry.cost.self_cost[self.table.metric]);
        self.rows.push(format!(
            "{painted_share} {amount:>10}  {}",
            self.describe(entry)
        ));
        if let Some(line) = entry.source_line() {
            self.add_source(line, if is_large { context } else { 0 });
        }
        self.add_remark(&words::explain_entry(self.report, entry));
    }

    fn describe(&self, entry: &RankedRow) -> String {
        if let Some((module, frame)) = code_of(entry) {
            return self.describe_code(module, frame);
        }
        match entry.subject {
            Subject::OutsideFocus {
                process,
                is_truncated: false,
            } => {
                format!("{}, under no line of yours", printable(process))
            }
            Subject::OutsideFocus {
                process,
                is_truncated: true,
            } => {
                format!(
                    "{}, in truncated stacks that show no line of yours",
                    printable(process)
                )
            }
            Subject::Unplaced(Unplaced::Kernel) => "the kernel, on no known line".to_owned(),
            Subject::Unplaced(kind) => kind.words().to_owned(),
            _ => Unplaced::Unknown.words().to_owned(),
        }
    }

    /// Returns `FILE:LINE in FUNCTION`, or `FUNCTION in MODULE` for code that has no file.
    fn describe_code(&self, module: ModuleId, frame: Frame) -> String {
        let report = self.report;
        let place = report.place(module, frame);
        if frame.file.is_none()
            && let Some(function) = frame.function
        {
            let name = self.screen.paint(paint::CYAN, report.function(frame));
            let names_its_module = is_stand_in(
                &report.profile.modules[module],
                &report.profile.functions[function].name,
            );
            return if names_its_module {
                name
            } else {
                format!("{name} in {place}")
            };
        }
        let room = self.width().saturating_sub(INDENT).max(2);
        let place = self
            .screen
            .paint(paint::CYAN, table::elide_middle(&place, room));
        let has_room_for_function = paint::width(&place) + " in …".len() < room;
        if frame.function.is_some() && has_room_for_function {
            format!("{place} in {}", report.function(frame))
        } else {
            place
        }
    }

    /// Adds a source line with its context. A line that is on the screen already gets no context.
    fn add_source(&mut self, (file, hot_line): SourceLine, context: u32) {
        let lines = self.report.quotable_lines(file);
        if hot_line as usize > lines.len() {
            return;
        }
        let is_shown = self
            .shown_source
            .iter()
            .any(|(other, range)| *other == file && range.contains(&hot_line));
        let context = if is_shown { 0 } else { context };
        let first = hot_line.saturating_sub(context).max(1);
        let last = hot_line.saturating_add(context).min(lines.len() as u32);
        self.shown_source.push((file, first..=last));

        let mut texts: Vec<(u32, String)> = (first..=last)
            .map(|number| (number, shown(lines[number as usize - 1])))
            .collect();
        texts.retain(|(number, text)| *number == hot_line || !text.is_empty());
        let indents = texts
            .iter()
            .map(|(_, text)| text.len() - text.trim_start_matches(' ').len());
        let common_indent = indents.min().unwrap_or(0);
        for (number, text) in &texts {
            let (mark, style) = if *number == hot_line {
                ('>', paint::BOLD)
            } else {
                (' ', paint::DIM)
            };
            let marked_number = format!("{mark} {number}");
            let gutter = self.screen.paint(
                paint::DIM,
                format!("{marked_number:>width$} │", width = INDENT - 3),
            );
            self.rows.push(format!(
                "{gutter} {}",
                self.screen.paint(style, &text[common_indent..])
            ));
        }
    }

    /// Adds phrases after an arrow. A row breaks only between phrases.
    fn add_remark(&mut self, phrases: &[String]) {
        let Some((first, others)) = phrases.split_first() else {
            return;
        };
        let mut row = format!("{:INDENT$}↳ {first}", "");
        for phrase in others {
            if paint::width(&row) + paint::width(phrase) < self.width() {
                row += &format!(" {phrase}");
            } else {
                self.rows.push(row);
                row = format!("{:INDENT$}  {phrase}", "");
            }
        }
        self.rows.push(row);
    }

    fn add_rest(&mut self, rest: &[RankedRow]) {
        let metric = self.table.metric;
        let sum = rest.iter().map(|row| row.cost.self_cost[metric]).sum();
        let share = self.table.share_of(sum);
        if share < MIN_REST_SHARE {
            return;
        }
        if self.needs_blank_row {
            self.rows.push(String::new());
        }
        let places = match rest.len() {
            1 => "one more place".to_owned(),
            count => format!("{} more places", grouped(count as u64)),
        };
        let amount = self.mean_amount(metric, sum);
        self.rows.push(
            self.screen
                .paint(paint::DIM, format!("{share:5.1}% {amount:>10}  {places}")),
        );
    }

    fn add_lock_waits(&mut self, lock_waits: &[RankedRow]) {
        let Some(blocked) = self
            .report
            .profile
            .metric_with_role(Role::StateTime(ThreadState::Blocked))
        else {
            return;
        };
        if !lock_waits.is_empty() {
            self.rows.push(String::new());
            self.rows.push(
                self.screen
                    .paint(paint::BOLD, "Meanwhile, threads waited for a lock"),
            );
        }
        for wait in lock_waits {
            let amount = self.mean_amount(blocked, wait.breakdown.amount);
            self.rows.push(format!(
                "{amount:>width$}  {}",
                self.describe(wait),
                width = INDENT - 2
            ));
            if let Some(line) = wait.source_line() {
                self.add_source(line, 0);
            }
            self.add_remark(&words::explain_lock_wait(self.report, wait));
        }
    }
}
