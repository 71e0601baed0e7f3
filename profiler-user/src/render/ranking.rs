//! `report`'s table.

use super::{
    Report,
    paint::{self, Screen},
    resolution::{self, Resolutions},
    table::{self, Cell},
    wall,
};
use crate::{
    analysis::{Amounts, Charged, Cost, Site, causes_by, costs_by, percent},
    console::printable,
    profile::{Accuracy, FileId, Frame, FunctionId, ModuleId, ThreadId},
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
    fn subject(self, sample: &Charged, Site { module, frame, .. }: Site) -> Subject {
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

pub fn write(out: &mut dyn Write, screen: Screen, report: &Report, options: &Options) -> io::Result<()> {
    let Report { profile, view, .. } = *report;
    let shown = |cost: &Cost| -> Amounts { if options.by_total { cost.total.clone() } else { cost.own.clone() } };
    let mut ranked = costs_by(profile, view, &view.focus, |sample, site| Some(options.by.subject(sample, site)));
    ranked.retain(|(_, cost)| shown(cost)[view.ranked] != 0);
    ranked.sort_by_cached_key(|(_, cost)| std::cmp::Reverse(shown(cost)[view.ranked]));
    let shows_total = options.by != By::Thread && (profile.has_callers() || options.by_total);
    let share = |amounts: &Amounts| percent(amounts[view.ranked], report.whole(view.ranked));
    let resolutions = Resolutions::by(report, |sample, site| options.by.subject(sample, site));
    let (metrics, has_causes) = (report.shown_metrics(), report.is_by_wall_time() && !options.by_total);
    let causes = causes_by(profile, (view, &view.focus), view.ranked, |sample, site| options.by.subject(sample, site));

    let shares = ["self"].into_iter().chain(shows_total.then_some("total")).map(Cell::number);
    let heading = shares.chain(metrics.iter().map(|&metric| Cell::number(printable(&profile.metrics[metric].name))));
    let mut headings = options.by.headings().to_vec();
    if has_causes {
        headings.insert(1, "in");
    }
    let heading = heading.chain(headings.into_iter().map(Cell::text));
    let mut rows = vec![heading.map(|cell| cell.styled(paint::DIM)).collect()];
    let mut has_bounds = false;
    for (subject, cost) in ranked.iter().take(options.top) {
        let mut row = vec![Cell::heat(share(&cost.own))];
        row.extend(shows_total.then(|| Cell::percent(share(&cost.total))));
        for (metric, value) in metrics.iter().map(|&metric| (metric, shown(cost)[metric])) {
            has_bounds |= resolutions.bound(subject, metric, value).is_some();
            row.push(Cell::number(resolutions.amount(report, subject, metric, value)));
        }
        let styles = [paint::CYAN].into_iter().chain(std::iter::repeat(paint::PLAIN));
        let mut texts = describe(report, subject);
        if has_causes {
            texts.insert(1, causes.get(subject).map(|causes| report.explain(causes)).unwrap_or_default());
        }
        row.extend(texts.into_iter().zip(styles).map(|(text, style)| Cell::text(text).styled(style)));
        rows.push(row);
    }
    write_heading(out, screen, report, options)?;
    table::write(out, screen, &rows)?;
    if has_bounds { writeln!(out, "\n{}", resolution::LEGEND) } else { Ok(()) }
}

fn write_heading(out: &mut dyn Write, screen: Screen, report: &Report, options: &Options) -> io::Result<()> {
    let Report { profile, view, .. } = *report;
    let runs = if profile.runs.len() > 1 { format!(" ({} runs)", profile.runs.len()) } else { String::new() };
    writeln!(out, "{}{runs}", screen.paint(paint::BOLD, printable(profile.title())))?;
    for (metric, facts) in profile.metrics.iter().enumerate() {
        let (located, kernel) = match facts.accuracy {
            Accuracy::Apportioned => ("at a stack", "in the kernel at none"),
            _ => ("in user code", "in the kernel"),
        };
        let others = [(&view.kernel, kernel), (&view.unknown, "unknown"), (&view.lost, "lost")];
        let parts =
            [(&view.located, located)].into_iter().chain(others.into_iter().filter(|(all, _)| all[metric] != 0));
        let parts: Vec<String> =
            parts.map(|(all, place)| format!("{} {place}", report.amount(metric, all[metric]))).collect();
        writeln!(out, "{}: {}", printable(&facts.name), parts.join(", "))?;
    }
    if report.is_by_wall_time() {
        wall::overview(report).iter().try_for_each(|line| writeln!(out, "{line}"))?;
    }
    let name = printable(&profile.metrics[view.ranked].name);
    let choice = if profile.metrics.len() > 1 { "; --metric chooses another" } else { "" };
    match options.by_total {
        true => writeln!(out, "Ranked by {name}, with all that each row inlines or calls{choice}.\n"),
        false if choice.is_empty() => writeln!(out),
        false => writeln!(out, "Ranked by {name}{choice}.\n"),
    }
}
