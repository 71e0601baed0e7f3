//! `report`'s table.

use super::{
    Report, amount,
    paint::{self, Screen},
    table::{self, Cell},
};
use crate::{
    analysis::{Cost, Focus, Site, costs_by},
    console::printable,
    profile::{FileId, Frame, FunctionId, ModuleId, Sample, ThreadId},
};
use std::io::{self, Write};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum By {
    Line,
    Function,
    File,
    Module,
    Thread,
}

pub struct Options {
    pub by: By,
    pub top: usize,
    pub by_total: bool,
}

#[derive(Hash, PartialEq, Eq, PartialOrd, Ord)]
enum Subject {
    Line(ModuleId, Frame),
    Function(ModuleId, Option<FunctionId>),
    File(ModuleId, Option<FileId>),
    Module(ModuleId),
    Thread(ThreadId),
}

impl By {
    fn subject(self, sample: &Sample, Site { module, frame, .. }: Site) -> Subject {
        match self {
            Self::Line => Subject::Line(module, frame),
            Self::Function => Subject::Function(module, frame.function),
            Self::File => Subject::File(module, frame.file),
            Self::Module => Subject::Module(module),
            Self::Thread => Subject::Thread(sample.thread),
        }
    }

    fn headings(self) -> &'static [&'static str] {
        match self {
            Self::Line => &["line", "function", "source"],
            Self::Function => &["function", "module"],
            Self::File => &["file", "module"],
            Self::Module => &["module", "build-id"],
            Self::Thread => &["thread", "pid", "tid"],
        }
    }
}

fn describe(report: &Report, subject: &Subject) -> Vec<String> {
    let profile = report.profile;
    let name = |module: ModuleId| printable(profile.modules[module].name());
    match *subject {
        Subject::Line(module, frame) => {
            vec![report.place(module, frame), report.function(frame), report.text(frame).unwrap_or_default()]
        }
        Subject::Function(module, function) => vec![printable(profile.function_name(function)), name(module)],
        Subject::File(module, None) => vec!["(no debuginfo)".to_owned(), name(module)],
        Subject::File(module, Some(file)) => vec![printable(&profile.files[file].path), name(module)],
        Subject::Module(module) => vec![printable(&profile.modules[module].path), profile.modules[module].id.clone()],
        Subject::Thread(id) => {
            let thread = &profile.threads[id];
            vec![printable(&thread.name), thread.pid.to_string(), thread.tid.to_string()]
        }
    }
}

pub fn write(out: &mut dyn Write, screen: Screen, report: &Report, focus: &Focus, options: &Options) -> io::Result<()> {
    let profile = report.profile;
    let mut ranked = costs_by(profile, focus, |sample, site| Some(options.by.subject(sample, site)));
    let rank = |cost: &Cost| profile.margin(if options.by_total { &cost.total } else { &cost.own });
    ranked.retain(|(_, cost)| rank(cost) != 0);
    ranked.sort_by_key(|(_, cost)| std::cmp::Reverse(rank(cost)));
    let shows_total = options.by != By::Thread && (profile.has_callers || options.by_total);

    let shares = ["self"].into_iter().chain(shows_total.then_some("total")).map(Cell::number);
    let heading = shares.chain(profile.metrics.iter().map(|metric| Cell::number(printable(&metric.name))));
    let heading = heading.chain(options.by.headings().iter().map(|&name| Cell::text(name)));
    let mut rows = vec![heading.map(|cell| cell.styled(paint::DIM)).collect()];
    for (subject, cost) in ranked.iter().take(options.top) {
        let mut row = vec![Cell::heat(report.percent(profile.margin(&cost.own)))];
        row.extend(shows_total.then(|| Cell::percent(report.percent(profile.margin(&cost.total)))));
        row.extend(
            profile.metrics.iter().zip(&cost.own).map(|(metric, &value)| Cell::number(amount(value, &metric.unit))),
        );
        let styles = [paint::CYAN].into_iter().chain(std::iter::repeat(paint::PLAIN));
        row.extend(
            describe(report, subject).into_iter().zip(styles).map(|(text, style)| Cell::text(text).styled(style)),
        );
        rows.push(row);
    }
    writeln!(out, "{}", screen.paint(paint::BOLD, printable(&profile.title)))?;
    for (index, metric) in profile.metrics.iter().enumerate() {
        let parts = [
            (profile.located(index), "in user code"),
            (metric.kernel, "in the kernel"),
            (metric.unknown, "unknown"),
            (metric.lost, "lost"),
        ];
        let parts = parts.iter().enumerate().filter(|(index, (value, _))| *index == 0 || *value != 0);
        let parts: Vec<String> =
            parts.map(|(_, (value, place))| format!("{} {place}", amount(*value, &metric.unit))).collect();
        writeln!(out, "{}: {}", printable(&metric.name), parts.join(", "))?;
    }
    writeln!(out)?;
    table::write(out, screen, &rows)
}
