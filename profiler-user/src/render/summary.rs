//! The closing summary: the hottest lines, the user's own, and each binary's share.

use super::{
    Report, heap,
    paint::{self, Screen},
    resolution::{self, Resolutions},
    table::{self, Cell},
    wall,
};
use crate::console::printable;
use lineheat_analysis::query::{Cost, Focus, causes_by, costs_by, percent};
use lineheat_model::profile::{Frame, ModuleId};
use std::io::{self, Write};

const LINES: usize = 10;
const LINES_FOR_EACH_METRIC: usize = 5;
const MODULES: usize = 8;

type Ranking = Vec<((ModuleId, Frame), Cost)>;

pub fn write(out: &mut dyn Write, screen: Screen, report: &Report) -> io::Result<()> {
    let Report { profile, view, .. } = *report;
    let summary = Summary {
        screen,
        report,
        resolutions: Resolutions::by(report, |_, site| site.line()),
    };
    let hottest = costs_by(profile, view, &view.focus, |_, site| Some(site.line()));
    let overview = wall::overview(report);
    if !overview.is_empty() {
        writeln!(out)?;
        overview
            .iter()
            .try_for_each(|line| screen.prose(out, line))?;
    }
    if profile.metrics.len() == 1 || report.is_by_wall_time() {
        let by = summary
            .ranked_name()
            .map(|name| format!(" by {name}"))
            .unwrap_or_default();
        summary.lines(
            out,
            &format!("Hottest lines{by}{}", profile.incomplete_mark()),
            (&hottest, &view.focus),
            view.ranked,
            LINES,
        )?;
    } else {
        for (index, metric) in profile.metrics.iter().enumerate() {
            let mark = if profile.is_incomplete(index) {
                profile.incomplete_mark()
            } else {
                ""
            };
            let title = format!(
                "{}: {}{mark}",
                heap::title(profile, metric),
                report.amount(index, view.total(index))
            );
            let count = if profile.metrics.len() > 2 {
                LINES_FOR_EACH_METRIC
            } else {
                LINES
            };
            summary.lines(out, &title, (&hottest, &view.focus), index, count)?;
        }
    }

    let own_code = Focus::on_own_code(profile);
    let is_own = |frame: Frame| {
        frame
            .source_line()
            .is_some_and(|(file, _)| own_code.holds(file))
    };
    let yours = costs_by(profile, view, &own_code, |_, site| {
        is_own(site.frame).then(|| site.line())
    });
    let metric = view.ranked;
    let own_in = |ranking: &Ranking| -> u64 {
        ranking
            .iter()
            .filter(|((_, frame), _)| is_own(*frame))
            .map(|(_, cost)| cost.own[metric])
            .sum()
    };
    // It is worth a table only if it says something new.
    if view.focus.is_empty()
        && percent(
            own_in(&yours).saturating_sub(own_in(&hottest)),
            report.whole(metric),
        ) >= 1.0
    {
        let by = summary
            .ranked_name()
            .map(|name| format!(" by {name}"))
            .unwrap_or_default();
        let verb = if profile.has_callers() {
            "call"
        } else {
            "inline"
        };
        let title = format!("Your lines{by}, with the library code they {verb}");
        summary.lines(out, &title, (&yours, &own_code), metric, LINES)?;
    }
    for heap::Section {
        title,
        rows,
        remark,
    } in heap::sections(report)
    {
        summary.table(out, &title, &rows)?;
        remark
            .iter()
            .try_for_each(|remark| writeln!(out, "  {}", screen.paint(paint::DIM, remark)))?;
    }
    summary.modules(out)
}

struct Summary<'a> {
    screen: Screen,
    report: &'a Report<'a>,
    resolutions: Resolutions<(ModuleId, Frame)>,
}

impl Summary<'_> {
    /// The metric that is ranked by, where there is a choice.
    fn ranked_name(&self) -> Option<String> {
        let Report { profile, view, .. } = *self.report;
        (profile.metrics.len() > 1).then(|| printable(&profile.metrics[view.ranked].name))
    }

    fn table(&self, out: &mut dyn Write, title: &str, rows: &[Vec<Cell>]) -> io::Result<()> {
        writeln!(out, "\n{}", self.screen.paint(paint::BOLD, title))?;
        table::write(out, self.screen, rows)
    }

    fn lines(
        &self,
        out: &mut dyn Write,
        title: &str,
        (ranking, focus): (&Ranking, &Focus),
        metric: usize,
        count: usize,
    ) -> io::Result<()> {
        let report = self.report;
        let profile = self.report.profile;
        let whole = report.whole(metric);
        let causes = causes_by(profile, (report.view, focus), metric, |_, site| site.line());
        let mut ranking: Vec<_> = ranking
            .iter()
            .filter(|(_, cost)| cost.own[metric] != 0)
            .collect();
        ranking.sort_by_key(|(_, cost)| std::cmp::Reverse(cost.own[metric]));
        let row = |&&((module, frame), ref cost): &&((ModuleId, Frame), Cost)| {
            let function = || {
                let named = report.lines.rows.iter().find(|row| {
                    Frame {
                        function: None,
                        ..row.frame
                    } == frame
                        && frame.line != 0
                });
                Cell::text(format!(
                    "in {}",
                    report.function(named.map_or(frame, |row| row.frame))
                ))
                .styled(paint::DIM)
            };
            let mut row = vec![
                Cell::heat(percent(cost.own[metric], whole)),
                Cell::number(self.resolutions.amount(
                    report,
                    &(module, frame),
                    metric,
                    cost.own[metric],
                ))
                .styled(paint::DIM),
                Cell::place(report.place(module, frame)),
            ];
            row.extend(
                causes
                    .get(&(module, frame))
                    .map(|causes| Cell::prose(report.explain(causes))),
            );
            row.push(report.text(frame).map_or_else(function, Cell::prose));
            row
        };
        let rows: Vec<_> = ranking.iter().take(count).map(row).collect();
        if !rows.is_empty() || profile.metrics.len() > 1 {
            self.table(out, title, &rows)?;
        }
        let is_bound = |(line, cost): &&(_, Cost)| {
            self.resolutions
                .bound(line, metric, cost.own[metric])
                .is_some()
        };
        if ranking.iter().take(count).any(is_bound) {
            writeln!(out, "  {}", resolution::LEGEND)
        } else {
            Ok(())
        }
    }

    fn modules(&self, out: &mut dyn Write) -> io::Result<()> {
        let report = self.report;
        let metric = self.report.view.ranked;
        let modules = report.lines.modules_by(report.profile, metric);
        let heading =
            ["all", "with line", "with source"].map(|name| Cell::number(name).styled(paint::DIM));
        let mut rows = vec![Vec::from(heading)];
        for (module, coverage) in modules
            .iter()
            .filter(|(_, coverage)| coverage.all != 0)
            .take(MODULES)
        {
            let shares = [coverage.all, coverage.with_line, coverage.with_text]
                .map(|part| Cell::percent(percent(part, report.whole(metric))));
            rows.push(
                shares
                    .into_iter()
                    .chain([Cell::text(printable(&report.profile.modules[*module].path))])
                    .collect(),
            );
        }
        if rows.len() == 1 {
            Ok(())
        } else {
            self.table(
                out,
                &format!(
                    "Binaries, by share of all {}",
                    self.ranked_name().unwrap_or_else(|| report.noun())
                ),
                &rows,
            )
        }
    }
}
