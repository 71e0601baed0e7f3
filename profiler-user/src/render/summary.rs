//! The closing summary: the hottest lines, the user's own lines, and each binary's share.

use super::{
    Report, heap,
    paint::{self, Screen},
    resolution::{self, Resolutions},
    rows_of,
    table::{self, Cell},
    wall,
};
use crate::console::printable;
use lineheat_analysis::query::{Focus, GroupBy, Query, RankedRow, Subject, Table, percent};
use lineheat_model::profile::Frame;
use std::io::{self, Write};

const MAX_LINES: usize = 10;
/// With more than two metrics, each gets a shorter table.
const MAX_LINES_OF_MANY_METRICS: usize = 5;
const MAX_MODULES: usize = 8;
/// The user's lines get a table if they gain this share, in percent, from the library code that they call.
const MIN_LIBRARY_SHARE: f64 = 1.0;

pub fn write(out: &mut dyn Write, screen: Screen, report: &Report) -> io::Result<()> {
    let query = Query::new(report.view, GroupBy::Line);
    let summary = Summary::new(screen, report, query);
    let overview = wall::overview(report);
    if !overview.is_empty() {
        writeln!(out)?;
    }
    for line in overview {
        screen.write_wrapped(out, &line)?;
    }
    let hottest = report.engine.run(query);
    if report.profile.metrics.len() == 1 || report.is_by_wall_time() {
        let title = format!(
            "Hottest lines{}{}",
            summary.by_ranked_metric(),
            report.profile.incomplete_mark()
        );
        summary.write_lines(out, &title, &hottest, MAX_LINES)?;
    } else {
        summary.write_each_metric(out)?;
    }
    if report.view.focus.is_empty() {
        summary.write_own_lines(out, &hottest)?;
    }
    for section in heap::sections(report) {
        summary.write_section(out, &section, usize::MAX)?;
    }
    summary.write_modules(out)
}

/// Whether a metric that the screen's entries are not ranked by gets a short table under them.
pub(super) fn has_table_on_screen(report: &Report, metric: usize) -> bool {
    let is_shown_by_default = report.profile.metrics[metric].words().precedence.is_some();
    metric != report.view.ranked && is_shown_by_default && report.view.located[metric] != 0
}

/// Returns the rows that follow the entries on the screen of a heap or a cache simulation. Each table has at most
/// `max_lines` lines, attributed under `focus`.
pub(super) fn other_metrics(
    screen: Screen,
    report: &Report,
    focus: &Focus,
    max_lines: usize,
) -> Vec<String> {
    let query = Query {
        focus,
        ..Query::new(report.view, GroupBy::Line)
    };
    let summary = Summary::new(screen, report, query);
    rows_of(|out| {
        for section in heap::sections_on_screen(report) {
            summary.write_section(out, &section, max_lines + 2)?;
        }
        for metric in
            (0..report.profile.metrics.len()).filter(|&metric| has_table_on_screen(report, metric))
        {
            summary.write_metric(out, metric, max_lines)?;
        }
        Ok(())
    })
}

/// Returns a cell with the source text of a frame's line, or with its function if the text is not known.
pub(super) fn text_or_function(report: &Report, frame: Frame) -> Cell {
    match report.text(frame) {
        Some(text) => Cell::prose(text),
        None => Cell::text(format!("in {}", report.function(frame))).styled(paint::DIM),
    }
}

struct Summary<'a> {
    screen: Screen,
    report: &'a Report<'a>,
    /// The query for the hottest lines, of which the other tables are variations.
    query: Query<'a>,
    resolutions: Resolutions<Subject<'a>>,
}

impl<'a> Summary<'a> {
    fn new(screen: Screen, report: &'a Report<'a>, query: Query<'a>) -> Self {
        Self {
            screen,
            report,
            query,
            resolutions: Resolutions::by(report, |sample, site| {
                report.engine.subject(query, sample, site)
            }),
        }
    }

    fn write_section(
        &self,
        out: &mut dyn Write,
        section: &heap::Section,
        max_rows: usize,
    ) -> io::Result<()> {
        self.write_table(
            out,
            &section.title,
            &section.rows[..max_rows.min(section.rows.len())],
        )?;
        if let Some(remark) = &section.remark {
            writeln!(out, "  {}", self.screen.paint(paint::DIM, remark))?;
        }
        Ok(())
    }

    fn has_several_metrics(&self) -> bool {
        self.report.profile.metrics.len() > 1
    }

    /// Returns words for a title that name the ranked metric, if there are others.
    fn by_ranked_metric(&self) -> String {
        if self.has_several_metrics() {
            format!(" by {}", self.report.metric_name(self.query.metric))
        } else {
            String::new()
        }
    }

    fn write_each_metric(&self, out: &mut dyn Write) -> io::Result<()> {
        let profile = self.report.profile;
        let max_lines = if profile.metrics.len() > 2 {
            MAX_LINES_OF_MANY_METRICS
        } else {
            MAX_LINES
        };
        for metric in 0..profile.metrics.len() {
            self.write_metric(out, metric, max_lines)?;
        }
        Ok(())
    }

    fn write_metric(&self, out: &mut dyn Write, metric: usize, max_lines: usize) -> io::Result<()> {
        let table = self.report.engine.run(Query {
            metric,
            ..self.query
        });
        self.write_lines(out, &heap::total(self.report, metric), &table, max_lines)
    }

    /// Writes the ranking that `--own` would give, if it differs enough from the `hottest` lines.
    fn write_own_lines(&self, out: &mut dyn Write, hottest: &Table) -> io::Result<()> {
        let profile = self.report.profile;
        let own_code = Focus::on_own_code(profile);
        let is_own = |row: &RankedRow| {
            row.source_line()
                .is_some_and(|(file, _)| own_code.holds(file))
        };
        let cost_on_own_lines = |table: &Table| -> u64 {
            let own_rows = table.ranked().iter().filter(|row| is_own(row));
            own_rows.map(|row| row.cost.self_cost[table.metric]).sum()
        };
        let mut own_lines = self.report.engine.run(Query {
            focus: &own_code,
            ..self.query
        });
        own_lines.rows.retain(is_own);
        let from_libraries =
            cost_on_own_lines(&own_lines).saturating_sub(cost_on_own_lines(hottest));
        if own_lines.share_of(from_libraries) < MIN_LIBRARY_SHARE {
            return Ok(());
        }
        let verb = if profile.has_callers() {
            "call"
        } else {
            "inline"
        };
        let title = format!(
            "Your lines{}, with the library code they {verb}",
            self.by_ranked_metric()
        );
        self.write_lines(out, &title, &own_lines, MAX_LINES)
    }

    fn write_table(&self, out: &mut dyn Write, title: &str, rows: &[Vec<Cell>]) -> io::Result<()> {
        writeln!(out, "\n{}", self.screen.paint(paint::BOLD, title))?;
        table::write(out, self.screen, rows)
    }

    fn write_lines(
        &self,
        out: &mut dyn Write,
        title: &str,
        table: &Table<'a>,
        max_lines: usize,
    ) -> io::Result<()> {
        let rows = table.top(max_lines);
        // Among several metrics, the title alone tells that one of them counted nothing.
        if !rows.is_empty() || self.has_several_metrics() {
            let cells: Vec<_> = rows.iter().map(|row| self.line_cells(table, row)).collect();
            self.write_table(out, title, &cells)?;
        }
        let metric = table.metric;
        if rows.iter().any(|row| {
            self.resolutions
                .bound(&row.subject, metric, row.cost.self_cost[metric])
                .is_some()
        }) {
            writeln!(out, "  {}", resolution::LEGEND)?;
        }
        Ok(())
    }

    fn line_cells(&self, table: &Table, row: &RankedRow<'a>) -> Vec<Cell> {
        let report = self.report;
        let amount = self.resolutions.amount(
            report,
            &row.subject,
            table.metric,
            row.cost.self_cost[table.metric],
        );
        let mut cells = vec![
            Cell::heat(table.share(row)),
            Cell::number(amount).styled(paint::DIM),
        ];
        if let Some((module, frame)) = row.frame {
            cells.push(Cell::place(report.place(module, frame)));
            if !row.breakdown.states.is_empty() {
                cells.push(Cell::prose(
                    report
                        .reason_or_user_code(&row.breakdown)
                        .unwrap_or_default(),
                ));
            }
            cells.push(text_or_function(report, frame));
        }
        cells
    }

    fn write_modules(&self, out: &mut dyn Write) -> io::Result<()> {
        let report = self.report;
        let metric = self.query.metric;
        let mut modules = report.lines().modules_by(report.profile, metric);
        modules.retain(|(_, coverage)| coverage.all != 0);
        if modules.is_empty() {
            return Ok(());
        }
        let headings =
            ["all", "with line", "with source"].map(|name| Cell::number(name).styled(paint::DIM));
        let mut rows = vec![Vec::from(headings)];
        let share = |amount| Cell::percent(percent(amount, report.whole(metric)));
        for &(module, coverage) in modules.iter().take(MAX_MODULES) {
            rows.push(vec![
                share(coverage.all),
                share(coverage.with_line),
                share(coverage.with_text),
                Cell::text(printable(&report.profile.modules[module].path)),
            ]);
        }
        let noun = if self.has_several_metrics() {
            report.metric_name(metric)
        } else {
            report.noun()
        };
        self.write_table(out, &format!("Binaries, by share of all {noun}"), &rows)
    }
}
