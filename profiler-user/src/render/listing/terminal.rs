//! The annotated text as a person sees it: line numbers, shares and colour.

use super::{Listing, syntax::Highlighter};
use crate::{
    console::printable,
    render::{
        BYTE_ORDER_MARK, advice, flow,
        paint::{self, Screen},
        paths,
    },
};
use lineheat_analysis::query::Cost;
use lineheat_model::{
    numbers::grouped,
    profile::{
        Origin,
        flow::{COUNT, LineFlow, METRICS, SourceLine, TIME},
    },
};
use std::{
    collections::BTreeMap,
    io::{self, Write},
    ops::RangeInclusive,
    rc::Rc,
};

const TAB_WIDTH: usize = 8;
/// A comment that began this many lines before a run is still seen as one.
const LINES_OF_LEAD: u32 = 40;

/// Of a line, by its number and its cost.
type Value<'a> = Box<dyn Fn(u32, &Cost) -> Option<String> + 'a>;

/// A column of the margin, after the shares.
struct Column<'a> {
    heading: String,
    value: Value<'a>,
    width: usize,
}

pub struct Terminal<'a> {
    listing: &'a Listing<'a>,
    screen: Screen,
    columns: Vec<Column<'a>>,
    flows: Rc<BTreeMap<SourceLine, LineFlow>>,
    /// They stand in for the shares of runs, which tell little.
    time_shares: Option<BTreeMap<SourceLine, f64>>,
}

impl<'a> Terminal<'a> {
    pub fn new(listing: &'a Listing<'a>, screen: Screen) -> Self {
        let report = listing.report;
        let profile = listing.report.profile;
        let mut columns = Vec::<(String, Value)>::new();
        let flows = Rc::new(profile.flow_by_line());
        for (index, metric) in report
            .shown_metrics()
            .into_iter()
            .map(|index| (index, &profile.metrics[index]))
        {
            let counts = (metric.name == METRICS[COUNT]).then(|| Rc::clone(&flows));
            let value = move |line, cost: &Cost| {
                let flow = counts
                    .as_ref()
                    .and_then(|flows| flows.get(&(listing.costs.file, line)));
                (cost.own[index] != 0).then(|| {
                    flow.map_or_else(|| report.amount(index, cost.own[index]), flow::count)
                })
            };
            columns.push((
                if profile.metrics.len() == 1 && !metric.accuracy.has_variances() {
                    report.noun()
                } else {
                    printable(&metric.name)
                },
                Box::new(value),
            ));
        }
        if profile.has_callers() && !listing.options.totals {
            let value = |_, cost: &Cost| Some(format!("{:.1}%", report.percent(cost.total.margin)));
            columns.push(("total".to_owned(), Box::new(value)));
        }
        if !flows.is_empty() {
            // A sum of times says little without their resolution, which these two show.
            columns.retain(|(heading, _)| heading != METRICS[TIME]);
            for (heading, spell) in flow::TIME_COLUMNS {
                if flows.values().all(|flow| spell(flow).is_empty()) {
                    continue;
                }
                let flows = Rc::clone(&flows);
                let value = move |line, _: &Cost| flows.get(&(listing.costs.file, line)).map(spell);
                columns.push((heading.to_owned(), Box::new(value)));
            }
        }
        let column = |(heading, value): (String, Value<'a>)| {
            let texts = listing
                .costs
                .lines
                .iter()
                .filter_map(|(&line, cost)| value(line, cost))
                .chain([heading.clone()]);
            Column {
                width: texts.map(|text| text.chars().count()).max().unwrap_or(0),
                heading,
                value,
            }
        };
        let is_of_runs = report
            .view
            .margin
            .iter()
            .all(|&metric| profile.metrics[metric].name == METRICS[COUNT]);
        let time_shares = flow::time_shares(&flows).filter(|_| is_of_runs);
        Self {
            listing,
            screen,
            columns: columns.into_iter().map(column).collect(),
            flows,
            time_shares,
        }
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        self.write_runs(out, self.listing.runs())
    }

    /// Shows only these runs of lines, which are sorted.
    pub fn write_runs(
        &self,
        out: &mut dyn Write,
        runs: Vec<RangeInclusive<u32>>,
    ) -> io::Result<()> {
        let Self {
            listing, screen, ..
        } = *self;
        let digits = runs.last().map_or(0, |run| run.end().to_string().len());
        self.write_heading(out)?;
        let mut highlighter = screen
            .has_color
            .then(|| Highlighter::for_file(&listing.file.path))
            .flatten();
        let mut last_shown = 0;
        for run in runs {
            if last_shown != 0 {
                writeln!(
                    out,
                    "{}",
                    screen.paint(
                        paint::DIM,
                        format!("{} {:digits$} ┊", self.margin(None), "")
                    )
                )?;
            }
            if let Some(highlighter) = &mut highlighter {
                let lead = run
                    .start()
                    .saturating_sub(LINES_OF_LEAD)
                    .max(last_shown + 1);
                if lead > last_shown + 1 {
                    highlighter.restart();
                }
                (lead..*run.start())
                    .filter_map(|line| listing.text_of(line))
                    .for_each(|text| drop(highlighter.paint(&shown(text))));
            }
            last_shown = *run.end();
            for line in run {
                let lack = if listing.file.text.is_some() {
                    "(beyond the end of this file)"
                } else {
                    "(no source)"
                };
                let text = listing.text_of(line).map_or(lack.to_owned(), shown);
                let text = highlighter
                    .as_mut()
                    .map_or_else(|| text.clone(), |highlighter| highlighter.paint(&text));
                let number = screen.paint(paint::DIM, format!("{line:digits$} │"));
                writeln!(out, "{} {number} {text}", self.margin(Some(line)))?;
                let here = (listing.costs.file, line);
                for text in self
                    .flows
                    .get(&here)
                    .into_iter()
                    .flat_map(|flow| flow::successors(listing.report, here, flow))
                {
                    let bar = screen.paint(paint::DIM, format!("{:digits$} │", ""));
                    writeln!(
                        out,
                        "{} {bar}     {}",
                        self.margin(None),
                        screen.paint(paint::CYAN, text)
                    )?;
                }
                if let Some(text) = listing
                    .report
                    .causes
                    .get(&Some(here))
                    .map(|causes| listing.report.explain(causes))
                    .filter(|text| text != "user")
                {
                    let bar = screen.paint(paint::DIM, format!("{:digits$} │", ""));
                    writeln!(
                        out,
                        "{} {bar}     {}",
                        self.margin(None),
                        screen.paint(paint::CYAN, format!("↳ {text}"))
                    )?;
                }
                for remark in listing.remarks(line) {
                    let count = if remark.count == 0 {
                        String::new()
                    } else {
                        grouped(remark.count)
                    };
                    let count = screen.paint(
                        paint::heat(listing.report.percent(remark.count)),
                        format!("{count:>7}"),
                    );
                    let [bar, text] = [&format!("{:digits$} │", ""), &remark.text]
                        .map(|text| screen.paint(paint::DIM, text));
                    writeln!(out, "{} {bar} {count} {text}", self.margin(None))?;
                }
            }
        }
        Ok(())
    }

    fn write_heading(&self, out: &mut dyn Write) -> io::Result<()> {
        let Self {
            listing, screen, ..
        } = *self;
        let report = listing.report;
        let file = listing.file;
        let module = printable(report.profile.modules[file.module].name());
        let facts = format!(
            "{:.1}% of {}, in {module}",
            report.percent(listing.hits()),
            report.noun()
        );
        let stale = match file.origin {
            Origin::Stale if advice::was_edited(report.profile, file) => {
                screen.paint(paint::RED, "  changed since the build")
            }
            Origin::Stale => "  newer than the build".to_owned(),
            _ => String::new(),
        };
        let path = screen.paint(
            paint::BOLD,
            paths::openable(file).unwrap_or_else(|| printable(&file.path)),
        );
        let facts = screen.paint(paint::DIM, facts) + &stale;
        let fits = screen
            .width
            .is_none_or(|room| paint::width(&path) + 2 + paint::width(&facts) <= room);
        writeln!(out, "\n{path}{}{facts}", if fits { "  " } else { "\n" })?;
        let share = if self.time_shares.is_some() {
            "time"
        } else if listing.options.totals {
            "total"
        } else {
            "self"
        };
        let headings: String = self
            .columns
            .iter()
            .map(|Column { heading, width, .. }| format!(" {heading:>width$}"))
            .collect();
        writeln!(
            out,
            "{}",
            screen.paint(paint::DIM, format!("{share:>6} {headings}"))
        )
    }

    fn margin(&self, line: Option<u32>) -> String {
        let share = line.and_then(|line| match &self.time_shares {
            Some(shares) => shares.get(&(self.listing.costs.file, line)).copied(),
            None => self
                .listing
                .counts
                .get(&line)
                .map(|&count| self.listing.report.percent(count)),
        });
        let mut margin = share.map_or(" ".repeat(7), |share| {
            self.screen
                .paint(paint::heat(share), format!("{share:5.1}% "))
        });
        let cost = line.and_then(|line| self.listing.costs.lines.get_key_value(&line));
        for Column { value, width, .. } in &self.columns {
            margin += &format!(
                " {:>width$}",
                cost.and_then(|(&line, cost)| value(line, cost))
                    .unwrap_or_default()
            );
        }
        margin
    }
}

/// Tabs become spaces, since the margin would move their stops.
pub fn shown(line: &[u8]) -> String {
    let mut text = String::new();
    let mut since_stop = 0;
    for (index, part) in printable(
        line.strip_prefix(BYTE_ORDER_MARK)
            .unwrap_or(line)
            .trim_ascii_end(),
    )
    .split('\t')
    .enumerate()
    {
        if index > 0 {
            text += &" ".repeat(TAB_WIDTH - since_stop % TAB_WIDTH);
        }
        text += part;
        since_stop = part.chars().count();
    }
    text
}
