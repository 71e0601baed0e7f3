//! Annotated sources as a person sees them, with line numbers, shares, reasons and colour.

use super::{Options, Remark, shown, syntax::Highlighter, windows};
use crate::{
    console::printable,
    render::{
        Report,
        advice::StaleSource,
        flow::{self, Statistic},
        paint::{self, Screen},
        paths,
    },
};
use indexmap::IndexSet;
use lineheat_analysis::query::{GroupBy, Order, Query, RankedRow, Table, line_times};
use lineheat_model::{
    numbers::grouped,
    profile::{
        FileId, Role,
        flow::{LineFlow, SourceLine},
    },
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::{
    cmp::Reverse,
    collections::BTreeMap,
    io::{self, Write},
    ops::RangeInclusive,
};

/// The highlighter reads this many lines before a range, so that it knows if the range starts in a comment.
const HIGHLIGHTER_LEAD_LINES: u32 = 40;
/// The width of a share such as `100.0% `.
const SHARE_WIDTH: usize = 7;

/// The annotated sources of a whole profile. A source that is in several binaries is listed once, with their sum.
pub struct TerminalListing<'a> {
    report: &'a Report<'a>,
    options: &'a Options,
    screen: Screen,
    table: Table<'a>,
    /// The files that have a line to show, hottest first.
    files: Vec<ListedFile>,
    flows: BTreeMap<SourceLine, LineFlow>,
    /// If the margin counts runs, each line shows its share of the time, since a share of the runs says little.
    time_shares: Option<BTreeMap<SourceLine, f64>>,
    remarks: FxHashMap<SourceLine, Vec<&'a Remark>>,
}

pub struct ListedFile {
    /// The canonical copy of the file.
    pub id: FileId,
    /// The self cost of the file's lines, in the ranked metric.
    self_cost: u64,
    /// For each line that has a cost, the index of its row in the table.
    rows: BTreeMap<u32, usize>,
    /// The lines that pass the filter, in order. The other lines are shown only as their context.
    wanted: Vec<u32>,
}

impl ListedFile {
    pub fn wanted_lines(&self) -> impl Iterator<Item = u32> {
        self.wanted.iter().copied()
    }
}

/// A column of the margin, after the share.
#[derive(Clone, Copy)]
enum Column {
    /// The self cost in the metric with this index.
    SelfCost(usize),
    InclusiveShare,
    Time(Statistic),
}

/// The widths of the parts before a file's text.
struct Gutter {
    columns: Vec<(Column, usize)>,
    number_width: usize,
}

impl<'a> TerminalListing<'a> {
    pub fn new(report: &'a Report<'a>, options: &'a Options, screen: Screen) -> Self {
        let Report { profile, view, .. } = *report;
        let order = if options.is_inclusive {
            Order::ByInclusive
        } else {
            Order::BySelf
        };
        let table = report
            .engine
            .run(Query::new(view, GroupBy::Line).ordered(order));
        let flows = report.engine.flow_by_line();
        let counts_runs = view
            .margin
            .iter()
            .all(|&metric| profile.metrics[metric].role() == Role::LineCount);
        Self {
            report,
            options,
            screen,
            files: listed_files(report, options, &table),
            table,
            time_shares: if counts_runs {
                line_times::shares(&flows)
            } else {
                None
            },
            flows,
            remarks: remarks_by_canonical_line(report, options),
        }
    }

    pub fn files(&self) -> &[ListedFile] {
        &self.files
    }

    pub fn files_with_text(&self) -> impl Iterator<Item = &ListedFile> {
        self.files
            .iter()
            .filter(|file| self.report.profile.files[file.id].text.is_some())
    }

    /// Writes each file that has text, with the context that the options ask for.
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        for file in self.files_with_text() {
            let length = self.report.profile.files[file.id].lines().len() as u32;
            self.write_ranges(
                out,
                file,
                windows(file.wanted_lines(), self.options.context, length),
            )?;
        }
        Ok(())
    }

    /// Writes a file's heading and some ranges of its lines, which must be sorted.
    pub fn write_ranges(
        &self,
        out: &mut dyn Write,
        file: &ListedFile,
        ranges: Vec<RangeInclusive<u32>>,
    ) -> io::Result<()> {
        let source = &self.report.profile.files[file.id];
        let lines = source.lines();
        let text_of = |line: u32| lines.get(line as usize - 1).map(|text| shown(text));
        let missing_text = if source.text.is_some() {
            "(beyond the end of this file)"
        } else {
            "(no source)"
        };
        let gutter = Gutter {
            columns: self
                .columns()
                .into_iter()
                .map(|column| (column, self.width_of(column, file)))
                .collect(),
            number_width: ranges
                .last()
                .map_or(0, |range| range.end().to_string().len()),
        };
        self.write_file_heading(out, file)?;
        self.write_column_headings(out, &gutter)?;

        let mut highlighter = if self.screen.has_color {
            Highlighter::for_file(&source.path)
        } else {
            None
        };
        let mut last_shown = 0;
        for range in ranges {
            if last_shown != 0 {
                let gap = format!(
                    "{} {:width$} ┊",
                    blank_margin(&gutter),
                    "",
                    width = gutter.number_width
                );
                writeln!(out, "{}", self.screen.paint(paint::DIM, gap))?;
            }
            if let Some(highlighter) = &mut highlighter {
                let lead_start = range
                    .start()
                    .saturating_sub(HIGHLIGHTER_LEAD_LINES)
                    .max(last_shown + 1);
                if lead_start > last_shown + 1 {
                    highlighter.restart();
                }
                for text in (lead_start..*range.start()).filter_map(text_of) {
                    highlighter.paint(&text);
                }
            }
            last_shown = *range.end();
            for line in range {
                let mut text = text_of(line).unwrap_or_else(|| missing_text.to_owned());
                if let Some(highlighter) = &mut highlighter {
                    text = highlighter.paint(&text);
                }
                let number = self.screen.paint(
                    paint::DIM,
                    format!("{line:width$} │", width = gutter.number_width),
                );
                writeln!(out, "{} {number} {text}", self.margin(&gutter, file, line))?;
                self.write_rows_under(out, &gutter, file, line)?;
            }
        }
        Ok(())
    }

    fn row(&self, file: &ListedFile, line: u32) -> Option<&RankedRow<'a>> {
        file.rows.get(&line).map(|&index| &self.table.rows[index])
    }

    /// Writes a line's successors, its reason and its instructions.
    fn write_rows_under(
        &self,
        out: &mut dyn Write,
        gutter: &Gutter,
        file: &ListedFile,
        line: u32,
    ) -> io::Result<()> {
        let screen = self.screen;
        let here = (file.id, line);
        let prefix = || {
            let bar = screen.paint(
                paint::DIM,
                format!("{:width$} │", "", width = gutter.number_width),
            );
            format!("{} {bar}", blank_margin(gutter))
        };
        let mut notes = Vec::new();
        if let Some(flow) = self.flows.get(&here) {
            notes.extend(flow::successors(self.report, here, flow));
        }
        if let Some(reason) = self
            .row(file, line)
            .and_then(|row| self.report.reason(&row.breakdown))
        {
            notes.push(format!("↳ {reason}"));
        }
        for note in notes {
            writeln!(out, "{}     {}", prefix(), screen.paint(paint::CYAN, note))?;
        }
        for remark in self.remarks.get(&here).into_iter().flatten() {
            let count = if remark.count == 0 {
                String::new()
            } else {
                grouped(remark.count)
            };
            let count = screen.paint(
                paint::heat(self.report.percent(remark.count)),
                format!("{count:>7}"),
            );
            writeln!(
                out,
                "{} {count} {}",
                prefix(),
                screen.paint(paint::DIM, &remark.text)
            )?;
        }
        Ok(())
    }

    fn write_file_heading(&self, out: &mut dyn Write, file: &ListedFile) -> io::Result<()> {
        let report = self.report;
        let screen = self.screen;
        let source = &report.profile.files[file.id];
        let margin_is_ranked = report.view.margin == [self.table.metric];
        let noun = if margin_is_ranked {
            report.noun()
        } else {
            report.metric_name(self.table.metric)
        };
        let share = self.table.share_of(file.self_cost);
        let mut facts = screen.paint(
            paint::DIM,
            format!("{share:.1}% of {noun}, in {}", self.module_names(file)),
        );
        match StaleSource::of(report.profile, source) {
            Some(stale) if stale.is_certain => {
                facts += &screen.paint(paint::RED, "  changed since the build")
            }
            Some(_) => facts += "  newer than the build",
            None => {}
        }
        let path = screen.paint(
            paint::BOLD,
            paths::openable(source).unwrap_or_else(|| printable(&source.path)),
        );
        let fits = screen
            .width
            .is_none_or(|width| paint::width(&path) + 2 + paint::width(&facts) <= width);
        let separator = if fits { "  " } else { "\n" };
        writeln!(out, "\n{path}{separator}{facts}")
    }

    /// Lists the binaries that have some cost in the file, costliest first.
    fn module_names(&self, file: &ListedFile) -> String {
        let report = self.report;
        let mut names = IndexSet::new();
        for costs in &report.lines().files {
            if report.engine.sources.canonical(costs.file) == file.id {
                let module = report.profile.files[costs.file].module;
                names.insert(printable(report.profile.modules[module].name()));
            }
        }
        Vec::from_iter(names).join(", ")
    }

    fn write_column_headings(&self, out: &mut dyn Write, gutter: &Gutter) -> io::Result<()> {
        let share = if self.time_shares.is_some() {
            "time"
        } else if self.options.is_inclusive {
            "incl."
        } else {
            "self"
        };
        let mut headings = format!("{share:>6} ");
        for &(column, width) in &gutter.columns {
            headings += &format!(" {:>width$}", self.heading(column));
        }
        writeln!(out, "{}", self.screen.paint(paint::DIM, headings))
    }

    fn columns(&self) -> Vec<Column> {
        let profile = self.report.profile;
        let mut columns = Vec::new();
        for metric in self.report.shown_metrics() {
            // A sum of line times would hide the probes' resolution, which the statistics below show.
            let has_statistics =
                profile.metrics[metric].role() == Role::LineTime && !self.flows.is_empty();
            if !has_statistics {
                columns.push(Column::SelfCost(metric));
            }
        }
        if profile.has_callers() && !self.options.is_inclusive {
            columns.push(Column::InclusiveShare);
        }
        for statistic in Statistic::ALL {
            if self
                .flows
                .values()
                .any(|flow| statistic.spell(flow).is_some())
            {
                columns.push(Column::Time(statistic));
            }
        }
        columns
    }

    fn heading(&self, column: Column) -> String {
        let metrics = &self.report.profile.metrics;
        match column {
            Column::SelfCost(metric)
                if metrics.len() == 1 && !metrics[metric].accuracy.has_variances() =>
            {
                self.report.noun()
            }
            Column::SelfCost(metric) => self.report.metric_name(metric),
            Column::InclusiveShare => "inclusive".to_owned(),
            Column::Time(statistic) => statistic.name().to_owned(),
        }
    }

    fn cell(&self, column: Column, file: &ListedFile, line: u32) -> Option<String> {
        let row = self.row(file, line)?;
        let flow = self.flows.get(&(file.id, line));
        match column {
            Column::SelfCost(metric) if row.cost.self_cost[metric] == 0 => None,
            Column::SelfCost(metric) => match flow {
                // The flow knows whether the count is in doubt.
                Some(flow) if self.report.profile.metrics[metric].role() == Role::LineCount => {
                    Some(flow::count(flow))
                }
                _ => Some(self.report.amount(metric, row.cost.self_cost[metric])),
            },
            Column::InclusiveShare => Some(format!("{:.1}%", self.table.inclusive_share(row))),
            Column::Time(statistic) => statistic.spell(flow?),
        }
    }

    fn width_of(&self, column: Column, file: &ListedFile) -> usize {
        let cells = file
            .rows
            .keys()
            .filter_map(|&line| self.cell(column, file, line));
        let texts = cells.chain([self.heading(column)]);
        texts.map(|text| text.chars().count()).max().unwrap_or(0)
    }

    fn share(&self, file: &ListedFile, line: u32) -> Option<f64> {
        if let Some(time_shares) = &self.time_shares {
            return time_shares.get(&(file.id, line)).copied();
        }
        let row = self.row(file, line)?;
        (self.table.value(row, self.table.metric) != 0).then(|| self.table.share(row))
    }

    fn margin(&self, gutter: &Gutter, file: &ListedFile, line: u32) -> String {
        let mut margin = match self.share(file, line) {
            Some(share) => self
                .screen
                .paint(paint::heat(share), format!("{share:5.1}% ")),
            None => " ".repeat(SHARE_WIDTH),
        };
        for &(column, width) in &gutter.columns {
            margin += &format!(
                " {:>width$}",
                self.cell(column, file, line).unwrap_or_default()
            );
        }
        margin
    }
}

fn blank_margin(gutter: &Gutter) -> String {
    let columns_width: usize = gutter.columns.iter().map(|(_, width)| width + 1).sum();
    " ".repeat(SHARE_WIDTH + columns_width)
}

fn listed_files(report: &Report, options: &Options, table: &Table) -> Vec<ListedFile> {
    let sources = &report.engine.sources;
    let lines_of_functions: Option<FxHashSet<SourceLine>> =
        options.filter.lines_of_functions(report).map(|lines| {
            lines
                .into_iter()
                .map(|line| sources.canonical_line(line))
                .collect()
        });
    let mut files = FxHashMap::default();
    for (index, row) in table.rows.iter().enumerate() {
        let Some((id, line)) = row.source_line() else {
            continue;
        };
        let file = files.entry(id).or_insert_with(|| ListedFile {
            id,
            self_cost: 0,
            rows: BTreeMap::new(),
            wanted: Vec::new(),
        });
        file.self_cost += row.cost.self_cost[table.metric];
        file.rows.insert(line, index);
        let is_hit = options.margin(&row.cost) != 0 || table.value(row, table.metric) != 0;
        let is_in_function = lines_of_functions
            .as_ref()
            .is_none_or(|lines| lines.contains(&(id, line)));
        if is_hit && is_in_function && table.share(row) >= options.filter.threshold {
            file.wanted.push(line);
        }
    }
    let mut files: Vec<ListedFile> = files
        .into_values()
        .filter(|file| !file.wanted.is_empty())
        .collect();
    for file in &mut files {
        file.wanted.sort_unstable();
    }
    files.sort_by_key(|file| {
        (
            Reverse(file.self_cost),
            &report.profile.files[file.id].path,
            file.id,
        )
    });
    files
}

/// A line that is in several binaries gets the instructions of each, one binary after another.
fn remarks_by_canonical_line<'a>(
    report: &Report,
    options: &'a Options,
) -> FxHashMap<SourceLine, Vec<&'a Remark>> {
    let in_order: BTreeMap<_, _> = options.remarks.iter().collect();
    let mut by_line = FxHashMap::<_, Vec<_>>::default();
    for (&line, remarks) in in_order {
        by_line
            .entry(report.engine.sources.canonical_line(line))
            .or_default()
            .extend(remarks);
    }
    by_line
}
