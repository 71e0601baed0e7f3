//! The text that an editor shows: a short label at the end of each costly line, and a longer hover.

use super::{Report, advice::StaleSource, flow, markdown, resolution::Resolutions};
use crate::console::printable;
use indexmap::IndexMap;
use lineheat_analysis::query::{
    GroupBy, Order, Query, RankedRow, Subject, Table,
    neighbours::{self, Neighbours},
};
use lineheat_model::profile::{
    Frame, ModuleId, SourceFile,
    flow::{LineFlow, SourceLine},
};
use std::collections::BTreeMap;

/// A line with a smaller inclusive share, in percent, gets no hint.
const MIN_SHARE: f64 = 0.1;
const MAX_NEIGHBOURS: usize = 5;

pub struct Hint {
    pub label: String,
    /// The hover, in Markdown.
    pub hover: String,
}

pub struct FileHints {
    /// The file, with the text that the numbers of the lines refer to.
    pub file: SourceFile,
    pub lines: BTreeMap<u32, Hint>,
}

/// Returns the hints of each file that has any. The file with the costliest line comes first.
pub fn of(report: &Report) -> Vec<FileHints> {
    let query = Query::new(report.view, GroupBy::Line).ordered(Order::BySelf);
    let writer = HintWriter {
        report,
        table: report.engine.run(query),
        resolutions: Resolutions::by(report, |sample, site| {
            report.engine.subject(query, sample, site)
        }),
        flows: report.engine.flow_by_line(),
    };
    let mut rows_by_file = IndexMap::<_, Vec<_>>::new();
    for row in writer
        .table
        .rows
        .iter()
        .filter(|row| writer.is_worth_a_hint(row))
    {
        if let Some(line @ (file, _)) = row.source_line() {
            rows_by_file.entry(file).or_default().push((line, row));
        }
    }
    let all_lines = rows_by_file.values().flatten().map(|&(line, _)| line);
    let mut neighbours = neighbours::of_lines(&report.engine, all_lines);

    let mut files = Vec::new();
    for (file, rows) in rows_by_file {
        let file = &report.profile.files[file];
        let stale = StaleSource::of(report.profile, file);
        let mut lines = BTreeMap::new();
        for (line @ (_, number), row) in rows {
            let neighbours = neighbours.remove(&line).unwrap_or_default();
            let label = writer.label(row, line, stale.as_ref());
            let hover = writer.hover(row, neighbours, stale.as_ref());
            lines.insert(number, Hint { label, hover });
        }
        files.push(FileHints {
            file: file.clone(),
            lines,
        });
    }
    files
}

struct HintWriter<'a> {
    report: &'a Report<'a>,
    table: Table<'a>,
    resolutions: Resolutions<Subject<'a>>,
    flows: BTreeMap<SourceLine, LineFlow>,
}

impl<'a> HintWriter<'a> {
    /// Every line of a timed function gets a hint, since its count is exact however small it is.
    fn is_worth_a_hint(&self, row: &RankedRow) -> bool {
        self.table.inclusive_share(row) >= MIN_SHARE || !self.flows.is_empty()
    }

    fn self_amount(&self, row: &RankedRow<'a>, metric: usize) -> String {
        self.resolutions.amount(
            self.report,
            &row.subject,
            metric,
            row.cost.self_cost[metric],
        )
    }

    fn label(&self, row: &RankedRow<'a>, line: SourceLine, stale: Option<&StaleSource>) -> String {
        let metric = self.table.metric;
        let self_share = format!("{:.1}%", self.table.self_share(row));
        let inclusive_share = format!("{:.1}%", self.table.inclusive_share(row));
        let mut parts = Vec::new();
        if row.cost.self_cost[metric] != 0 {
            parts.push(format!("{self_share} {}", self.self_amount(row, metric)));
        }
        if inclusive_share != self_share {
            parts.push(format!("{inclusive_share} inclusive"));
        }
        parts.extend(self.report.reason(&row.breakdown));
        if let Some(flow) = self.flows.get(&line) {
            parts.push(format!("{} runs", flow::count(flow)));
        }
        if let Some(stale) = stale {
            parts.push(
                if stale.is_certain {
                    "stale"
                } else {
                    "may be stale"
                }
                .to_owned(),
            );
        }
        parts.join(", ")
    }

    fn hover(
        &self,
        row: &RankedRow<'a>,
        neighbours: Neighbours,
        stale: Option<&StaleSource>,
    ) -> String {
        let report = self.report;
        let name = |metric: usize| markdown::code(&report.metric_name(metric));
        let mut lines = vec![format!(
            "**{:.1}%** of {} is on this line, and **{:.1}%** inclusive of all that it calls.\n",
            self.table.self_share(row),
            name(self.table.metric),
            self.table.inclusive_share(row)
        )];
        for metric in report.shown_metrics() {
            if row.cost.self_cost[metric] != 0 {
                lines.push(format!(
                    "- {}: {}",
                    name(metric),
                    markdown::prose(&self.self_amount(row, metric))
                ));
            }
        }
        if let Some(reason) = report.reason_or_user_code(&row.breakdown) {
            lines.push(format!("- Spent: {}", markdown::prose(&reason)));
        }
        let callees = neighbours
            .callees
            .ranked()
            .into_iter()
            .map(|(callee, amount)| {
                let frame = Frame {
                    function: callee.function,
                    ..Frame::default()
                };
                ((callee.module, frame), amount)
            });
        lines.extend(self.neighbour_section("Called from", &neighbours.callers.ranked()));
        lines.extend(self.neighbour_section("Calls", &callees.collect::<Vec<_>>()));
        if let Some(stale) = stale {
            lines.push(format!("\n{}", markdown::prose(&printable(&stale.message))));
        }
        lines.join("\n")
    }

    fn neighbour_section(&self, title: &str, frames: &[((ModuleId, Frame), u64)]) -> Vec<String> {
        if frames.is_empty() {
            return Vec::new();
        }
        let mut lines = vec![format!("\n**{title}**\n")];
        for &((module, frame), amount) in frames.iter().take(MAX_NEIGHBOURS) {
            let function = markdown::code(&self.report.function(frame));
            let place = markdown::code(&self.report.place(module, frame));
            lines.push(format!(
                "- {:.1}% {function} in {place}",
                self.table.share_of(amount)
            ));
        }
        lines
    }
}
