//! `report`'s table, in each of its formats.

mod json;

use super::{
    Format, Report, flow, markdown,
    paint::{self, Screen},
    paths,
    resolution::{self, Resolutions},
    table::{self, Cell},
    wall,
};
use crate::console::printable;
use lineheat_analysis::query::{
    GroupBy, Order, Query, RankedRow, Subject, Table, Tally, Unplaced, steps,
};
use lineheat_model::profile::{FunctionId, Process, SourceFile, path};
use rustc_hash::FxHashSet;
use std::io::{self, Write};

/// A narrower screen has no room for the source beside all of wall time's columns.
const WIDE_COLUMNS: usize = 160;

pub struct Options {
    pub group_by: GroupBy,
    pub max_rows: usize,
    /// Whether the rows are ranked by their inclusive costs, and show those.
    pub is_inclusive: bool,
}

pub struct Ranking<'a> {
    report: &'a Report<'a>,
    options: &'a Options,
    table: Table<'a>,
    resolutions: Resolutions<Subject<'a>>,
    /// The brief labels that several functions of the table have.
    shared_labels: FxHashSet<String>,
}

impl<'a> Ranking<'a> {
    pub fn new(report: &'a Report<'a>, options: &'a Options) -> Self {
        let order = if options.is_inclusive {
            Order::ByInclusive
        } else {
            Order::BySelf
        };
        let query = Query::new(report.view, options.group_by).ordered(order);
        let table = match options.group_by {
            GroupBy::Process => report
                .engine
                .processes(query)
                .costliest_in_order(options.max_rows),
            _ => report.engine.run(query),
        };
        Self {
            report,
            options,
            resolutions: Resolutions::by(report, |sample, site| {
                report.engine.subject(query, sample, site)
            }),
            shared_labels: shared_labels(report, table.top(options.max_rows)),
            table,
        }
    }

    fn rows(&self) -> &[RankedRow<'a>] {
        match self.options.group_by {
            GroupBy::Process => &self.table.rows,
            _ => self.table.top(self.options.max_rows),
        }
    }

    pub fn write(&self, out: &mut dyn Write, screen: Screen, format: Format) -> io::Result<()> {
        match format {
            Format::Text => self.write_text(out, screen),
            Format::Markdown => self.write_markdown(out),
            Format::Quickfix => self.write_quickfix(out),
            Format::Json => json::write(out, self),
        }
    }

    fn write_text(&self, out: &mut dyn Write, screen: Screen) -> io::Result<()> {
        let is_narrow = screen.width.is_some_and(|width| width < WIDE_COLUMNS);
        let is_terse = is_narrow && self.report.is_by_wall_time();
        let title = screen.paint(paint::BOLD, printable(self.report.profile.title()));
        writeln!(out, "{title}{}", self.run_count())?;
        for fact in self.facts(is_terse) {
            screen.write_wrapped(out, &fact)?;
        }
        writeln!(out)?;
        table::write(out, screen, &self.cells(is_terse))?;
        if self.needs_legend() {
            writeln!(out)?;
            screen.write_wrapped(out, resolution::LEGEND)?;
        }
        Ok(())
    }

    fn write_markdown(&self, out: &mut dyn Write) -> io::Result<()> {
        let profile = self.report.profile;
        let is_terse = self.report.is_by_wall_time();
        writeln!(
            out,
            "{}{}\n",
            markdown::code(&printable(profile.title())),
            self.run_count()
        )?;
        let mut facts = self.facts(is_terse);
        if self.needs_legend() {
            facts.push(resolution::LEGEND.to_owned());
        }
        for warning in profile.warnings() {
            facts.push(format!("Warning: {}", printable(warning)));
        }
        for fact in facts {
            writeln!(out, "- {}", markdown::prose(&fact))?;
        }
        writeln!(out)?;
        table::write_markdown(out, &self.cells(is_terse))
    }

    /// A row that is not about a line, such as a function's, is placed at its hottest line.
    fn write_quickfix(&self, out: &mut dyn Write) -> io::Result<()> {
        let report = self.report;
        let entries = self.rows().iter().map(|row| {
            let mut description = self.describe(row);
            // The entry starts with the line already, so the text names the line's function.
            let about =
                description.swap_remove(usize::from(self.options.group_by == GroupBy::Line));
            let amount = self.amount(row, self.table.metric);
            let mut text = format!("{:.1}% ({amount}) in {about}", self.table.share(row));
            if !self.options.is_inclusive
                && let Some(reason) = report.reason_or_user_code(&row.breakdown)
            {
                text += &format!(": {reason}");
            }
            let place = row
                .hottest_line
                .map(|(file, line)| (&report.profile.files[file], line));
            (place, text)
        });
        paths::write_quickfix(out, entries)
    }

    fn amount(&self, row: &RankedRow<'a>, metric: usize) -> String {
        self.resolutions.amount(
            self.report,
            &row.subject,
            metric,
            self.table.value(row, metric),
        )
    }

    /// Whether a time of the row is too short to tell from the probes' own cost.
    fn is_below_resolution(&self, row: &RankedRow<'a>) -> bool {
        let mut metrics = self.report.shown_metrics().into_iter();
        metrics.any(|metric| {
            self.resolutions
                .bound(&row.subject, metric, self.table.value(row, metric))
                .is_some()
        })
    }

    fn needs_legend(&self) -> bool {
        self.rows().iter().any(|row| self.is_below_resolution(row))
    }

    fn has_inclusive_column(&self) -> bool {
        !matches!(self.options.group_by, GroupBy::Thread | GroupBy::Process)
            && (self.report.profile.has_callers() || self.options.is_inclusive)
    }

    /// A reason explains a row's self cost, so it would mislead beside an inclusive one.
    fn has_reason_column(&self) -> bool {
        self.report.is_by_wall_time() && !self.options.is_inclusive
    }

    /// Returns the headings, and then the cells of each row. A terse table has an amount only for the ranked metric.
    fn cells(&self, is_terse: bool) -> Vec<Vec<Cell>> {
        let metrics = if is_terse {
            vec![self.table.metric]
        } else {
            self.report.shown_metrics()
        };
        let mut rows = vec![self.heading_cells(&metrics)];
        rows.extend(self.rows().iter().map(|row| self.row_cells(row, &metrics)));
        rows
    }

    fn heading_cells(&self, metrics: &[usize]) -> Vec<Cell> {
        let mut cells = vec![Cell::number("self")];
        if self.has_inclusive_column() {
            cells.push(Cell::number("inclusive"));
        }
        cells.extend(
            metrics
                .iter()
                .map(|&metric| Cell::number(self.report.metric_name(metric))),
        );
        let mut headings = description_headings(self.options.group_by).to_vec();
        if self.has_reason_column() {
            headings.insert(1, "reason");
        }
        cells.extend(headings.into_iter().map(Cell::text));
        cells
            .into_iter()
            .map(|cell| cell.styled(paint::DIM))
            .collect()
    }

    fn row_cells(&self, row: &RankedRow<'a>, metrics: &[usize]) -> Vec<Cell> {
        let mut cells = vec![Cell::heat(self.table.self_share(row))];
        if self.has_inclusive_column() {
            cells.push(Cell::percent(self.table.inclusive_share(row)));
        }
        cells.extend(
            metrics
                .iter()
                .map(|&metric| Cell::number(self.amount(row, metric))),
        );
        let mut description = self.describe(row).into_iter();
        cells.extend(description.next().map(Cell::place));
        if self.has_reason_column() {
            cells.push(Cell::prose(
                self.report
                    .reason_or_user_code(&row.breakdown)
                    .unwrap_or_default(),
            ));
        }
        cells.extend(description.next().map(Cell::text));
        cells.extend(description.next().map(Cell::prose));
        cells
    }

    /// Returns a text for each of the [`description_headings`].
    fn describe(&self, row: &RankedRow) -> Vec<String> {
        let report = self.report;
        let profile = report.profile;
        if let Subject::Process(id) = row.subject {
            return describe_process(&profile.processes[id]);
        }
        let Some((module_id, frame)) = row.frame else {
            return vec![String::new(); description_headings(self.options.group_by).len()];
        };
        let module = &profile.modules[module_id];
        match row.subject {
            Subject::Function(_, function) => {
                vec![self.distinct_label(function), printable(module.name())]
            }
            Subject::File(file) => vec![file_label(&profile.files[file]), printable(module.name())],
            Subject::NoFile(_) => vec!["(no debuginfo)".to_owned(), printable(module.name())],
            Subject::Module(_) => vec![printable(&module.path), module.id.clone()],
            Subject::Thread(id) => {
                let thread = &profile.threads[id];
                vec![
                    printable(&thread.name),
                    thread.pid.to_string(),
                    thread.tid.to_string(),
                ]
            }
            _ => vec![
                report.place(module_id, frame),
                report.function_beside(module_id, frame),
                report.text(frame).unwrap_or_default(),
            ],
        }
    }

    /// Returns a function's brief label. Its declaration follows if another function of the table has that label.
    fn distinct_label(&self, id: Option<FunctionId>) -> String {
        let label = self.report.brief_label(id);
        if self.shared_labels.contains(&label)
            && let Some(id) = id
            && let Some(file) = &self.report.profile.functions[id].file
        {
            let line = self.report.profile.functions[id].start_line;
            return format!("{label} ({}:{line})", printable(path::file_name(file)));
        }
        label
    }

    fn run_count(&self) -> String {
        match self.report.profile.runs.len() {
            1 => String::new(),
            count => format!(" ({count} runs)"),
        }
    }

    /// Returns the sentences between the title and the table.
    fn facts(&self, is_terse: bool) -> Vec<String> {
        let report = self.report;
        let mut facts = Vec::new();
        if !is_terse {
            facts.extend(metric_totals(report));
        }
        if report.is_by_wall_time() {
            facts.extend(wall::overview(report));
        }
        facts.extend(flow::remarks(report.profile));
        if !report.view.focus.is_empty() {
            facts.push("Lines in focus include the library code that they call; --no-focus shows that code.".to_owned());
        }
        let name = report.metric_name(self.table.metric);
        let has_other_metrics = report.profile.metrics.len() > 1;
        let choice = if has_other_metrics {
            "; --metric chooses another"
        } else {
            ""
        };
        if self.options.is_inclusive {
            facts.push(format!(
                "Ranked by {name}, inclusive of all that each row inlines or calls{choice}."
            ));
        } else if has_other_metrics {
            facts.push(format!("Ranked by {name}{choice}."));
        }
        facts
    }
}

fn description_headings(group_by: GroupBy) -> &'static [&'static str] {
    match group_by {
        GroupBy::Line | GroupBy::Frame | GroupBy::Hotspot => &["line", "function", "source"],
        GroupBy::Function => &["function", "module"],
        GroupBy::File => &["file", "module"],
        GroupBy::Module => &["module", "build-id"],
        GroupBy::Thread => &["thread", "pid", "tid"],
        GroupBy::Process => &["process", "pid, start and length", "command line"],
    }
}

fn describe_process(process: &Process) -> Vec<String> {
    let mut facts = process.pid.to_string();
    if let Some(start) = process.start {
        facts += &format!(", at {}", wall::time(start));
        if let Some(end) = process.end {
            facts += &format!(" for {}", wall::time(end.saturating_sub(start)));
        }
    }
    let arguments = process
        .arguments
        .iter()
        .map(|argument| printable(argument).replace('\t', " "));
    vec![
        printable(steps::label(process)).replace('\t', " "),
        facts,
        shell_words::join(arguments),
    ]
}

/// Returns the labels that belong to several declarations, as two `static run()`s do. The instances of a template
/// share one declaration, which would not tell them apart.
fn shared_labels(report: &Report, rows: &[RankedRow]) -> FxHashSet<String> {
    let mut declarations = FxHashSet::default();
    for row in rows {
        if let Subject::Function(_, Some(id)) = row.subject {
            let function = &report.profile.functions[id];
            declarations.insert((
                report.brief_label(Some(id)),
                &function.file,
                function.start_line,
            ));
        }
    }
    let counts: Tally<String> = declarations
        .into_iter()
        .map(|(label, ..)| (label, 1))
        .collect();
    let shared = counts.ranked().into_iter().filter(|&(_, count)| count > 1);
    shared.map(|(label, _)| label).collect()
}

/// Returns the path that the debuginfo gives, or the path that opens the file if it was found elsewhere.
fn file_label(file: &SourceFile) -> String {
    let was_moved = file.found_at.as_ref() != Some(&file.path);
    match paths::openable(file) {
        Some(path) if was_moved => path,
        _ => printable(&file.path),
    }
}

/// Returns a sentence for each metric that says how much of it is in user code, and where the rest is.
fn metric_totals(report: &Report) -> Vec<String> {
    let Report { profile, view, .. } = *report;
    let unplaced = Unplaced::ALL.map(|kind| (kind, view.unplaced(profile, kind)));
    let mut sentences = Vec::new();
    for metric in 0..profile.metrics.len() {
        // Wall time has stacks in the kernel too, so the division is between a stack and none.
        let has_kernel_stacks = view.shares_include_unplaced(profile, metric);
        let placed = view.total(metric)
            - unplaced
                .iter()
                .map(|(_, amounts)| amounts[metric])
                .sum::<u64>();
        let placed_words = if has_kernel_stacks {
            "with a stack"
        } else {
            "in user code"
        };
        let mut parts = vec![format!("{} {placed_words}", report.amount(metric, placed))];
        for (kind, amounts) in &unplaced {
            let words = match kind {
                Unplaced::Kernel if has_kernel_stacks => "in the kernel with no stack",
                Unplaced::Unknown => "unknown",
                _ => kind.words(),
            };
            if amounts[metric] != 0 {
                parts.push(format!(
                    "{} {words}",
                    report.amount(metric, amounts[metric])
                ));
            }
        }
        sentences.push(format!(
            "{}: {}",
            report.metric_name(metric),
            parts.join(", ")
        ));
    }
    sentences
}
