//! `report`'s table.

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
    Amounts, AttributedSample, Causes, Cost, Site, causes_by, costs_by, percent,
};
use lineheat_model::profile::{Accuracy, FileId, Frame, FunctionId, ModuleId, Place, ThreadId};
use rustc_hash::FxHashMap;
use std::{
    cmp::Reverse,
    io::{self, Write},
};

mod json;

/// In columns.
const WIDE: usize = 160;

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

#[derive(Clone, Copy, Hash, PartialEq, Eq, PartialOrd, Ord)]
enum Subject {
    Line(ModuleId, Frame),
    Function(ModuleId, Option<FunctionId>),
    File(ModuleId, Option<FileId>),
    Module(ModuleId),
    Thread(ThreadId),
}

impl By {
    fn subject(self, sample: &AttributedSample, Site { module, frame, .. }: Site) -> Subject {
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
            vec![
                report.place(module, frame),
                report.function_beside(module, frame),
                report.text(frame).unwrap_or_default(),
            ]
        }
        Subject::Function(module, function) => {
            vec![
                report.function(Frame {
                    function,
                    ..Frame::default()
                }),
                name(module),
            ]
        }
        Subject::File(module, None) => vec!["(no debuginfo)".to_owned(), name(module)],
        Subject::File(module, Some(file)) => {
            let file = &profile.files[file];
            let moved =
                paths::openable(file).filter(|_| file.found_at.as_ref() != Some(&file.path));
            vec![moved.unwrap_or_else(|| printable(&file.path)), name(module)]
        }
        Subject::Module(module) => vec![
            printable(&profile.modules[module].path),
            profile.modules[module].id.clone(),
        ],
        Subject::Thread(id) => {
            let thread = &profile.threads[id];
            vec![
                printable(&thread.name),
                thread.pid.to_string(),
                thread.tid.to_string(),
            ]
        }
    }
}

pub struct Ranking<'a> {
    report: &'a Report<'a>,
    options: &'a Options,
    /// The top ones.
    rows: Vec<(Subject, Cost)>,
    resolutions: Resolutions<Subject>,
    /// Empty where they would not be of the figure that is shown.
    causes: FxHashMap<Subject, Causes<'a>>,
}

impl Options {
    fn shown<'a>(&self, cost: &'a Cost) -> &'a Amounts {
        if self.by_total {
            &cost.total
        } else {
            &cost.own
        }
    }
}

impl<'a> Ranking<'a> {
    pub fn new(report: &'a Report<'a>, options: &'a Options) -> Self {
        let Report { profile, view, .. } = *report;
        let subject = |sample: &AttributedSample, site| options.by.subject(sample, site);
        let mut rows = costs_by(profile, view, &view.focus, |sample, site| {
            Some(subject(sample, site))
        });
        rows.retain(|(_, cost)| options.shown(cost)[view.ranked] != 0);
        rows.sort_by_key(|(_, cost)| Reverse(options.shown(cost)[view.ranked]));
        rows.truncate(options.top);
        let causes = (!options.by_total)
            .then(|| causes_by(profile, (view, &view.focus), view.ranked, subject));
        Self {
            report,
            options,
            rows,
            resolutions: Resolutions::by(report, subject),
            causes: causes.unwrap_or_default(),
        }
    }

    pub fn write(&self, out: &mut dyn Write, screen: Screen, format: Format) -> io::Result<()> {
        // Wall time's many metrics would leave no room for the source.
        let is_terse = self.report.is_by_wall_time()
            && (format == Format::Markdown || screen.width.is_some_and(|width| width < WIDE));
        let (title, facts) = self.heading(is_terse);
        let legend = self.has_bounds().then_some(resolution::LEGEND);
        match format {
            Format::Text => {
                writeln!(out, "{}{}", screen.paint(paint::BOLD, title), self.runs())?;
                facts.iter().try_for_each(|fact| screen.prose(out, fact))?;
                writeln!(out)?;
                table::write(out, screen, &self.cells(is_terse))?;
                legend.map_or(Ok(()), |legend| {
                    writeln!(out).and(screen.prose(out, legend))
                })
            }
            Format::Markdown => {
                writeln!(out, "{}{}\n", markdown::code(&title), self.runs())?;
                let warnings = self
                    .report
                    .profile
                    .warnings()
                    .into_iter()
                    .map(|text| format!("Warning: {}", printable(text)));
                let facts = facts
                    .into_iter()
                    .chain(legend.map(str::to_owned))
                    .chain(warnings);
                facts
                    .into_iter()
                    .try_for_each(|fact| writeln!(out, "- {}", markdown::prose(&fact)))?;
                writeln!(out)?;
                table::write_markdown(out, &self.cells(is_terse))
            }
            Format::Quickfix => self.write_quickfix(out),
            Format::Json => json::write(out, self),
        }
    }

    fn share(&self, amounts: &Amounts) -> f64 {
        percent(
            amounts[self.report.view.ranked],
            self.report.whole(self.report.view.ranked),
        )
    }

    fn amount(&self, (subject, cost): &(Subject, Cost), metric: usize) -> String {
        self.resolutions.amount(
            self.report,
            subject,
            metric,
            self.options.shown(cost)[metric],
        )
    }

    fn is_bound(&self, (subject, cost): &(Subject, Cost)) -> bool {
        let mut metrics = self.report.shown_metrics().into_iter();
        metrics.any(|metric| {
            self.resolutions
                .bound(subject, metric, self.options.shown(cost)[metric])
                .is_some()
        })
    }

    fn has_bounds(&self) -> bool {
        self.rows.iter().any(|row| self.is_bound(row))
    }

    fn cells(&self, is_terse: bool) -> Vec<Vec<Cell>> {
        let Self {
            report, options, ..
        } = *self;
        let shows_total =
            options.by != By::Thread && (report.profile.has_callers() || options.by_total);
        let metrics = if is_terse {
            vec![report.view.ranked]
        } else {
            report.shown_metrics()
        };
        let has_causes = report.is_by_wall_time() && !options.by_total;
        let shares = ["self"]
            .into_iter()
            .chain(shows_total.then_some("total"))
            .map(Cell::number);
        let names = metrics
            .iter()
            .map(|&metric| Cell::number(printable(&report.profile.metrics[metric].name)));
        let mut headings = options.by.headings().to_vec();
        if has_causes {
            headings.insert(1, "in");
        }
        let heading = shares
            .chain(names)
            .chain(headings.into_iter().map(Cell::text));
        let row = |row @ (subject, cost): &(Subject, Cost)| {
            let mut cells = vec![Cell::heat(self.share(&cost.own))];
            let mut texts = describe(report, subject).into_iter();
            cells.extend(shows_total.then(|| Cell::percent(self.share(&cost.total))));
            cells.extend(
                metrics
                    .iter()
                    .map(|&metric| Cell::number(self.amount(row, metric))),
            );
            cells.extend(texts.next().map(Cell::place));
            let causes = has_causes.then(|| {
                self.causes
                    .get(subject)
                    .map(|causes| report.explain(causes))
            });
            cells.extend(causes.map(Option::unwrap_or_default).map(Cell::prose));
            cells.extend(
                texts
                    .zip([Cell::text, Cell::prose])
                    .map(|(text, cell)| cell(text)),
            );
            cells
        };
        [heading.map(|cell| cell.styled(paint::DIM)).collect()]
            .into_iter()
            .chain(self.rows.iter().map(row))
            .collect()
    }

    /// What is not a line stands at its hottest line.
    fn write_quickfix(&self, out: &mut dyn Write) -> io::Result<()> {
        let Self {
            report, options, ..
        } = self;
        let &Report { profile, view, .. } = self.report;
        let key = |sample: &AttributedSample, site: Site| {
            Some((options.by.subject(sample, site), site.frame.source_line()?))
        };
        let mut lines = costs_by(profile, view, &view.focus, key);
        lines.sort_by_key(|(_, cost)| options.shown(cost)[view.ranked]);
        let hottest = FxHashMap::from_iter(
            lines
                .into_iter()
                .map(|(line_of_subject, _)| line_of_subject),
        );
        let entries = self.rows.iter().map(|row @ (subject, cost)| {
            let about = describe(report, subject).swap_remove(usize::from(options.by == By::Line));
            let causes = self
                .causes
                .get(subject)
                .map(|causes| format!(": {}", report.explain(causes)));
            let share = self.share(options.shown(cost));
            let amount = self.amount(row, view.ranked);
            let place = hottest
                .get(subject)
                .map(|&(file, line)| (&profile.files[file], line));
            (
                place,
                format!(
                    "{share:.1}% ({amount}) in {about}{}",
                    causes.unwrap_or_default()
                ),
            )
        });
        paths::write_quickfix(out, entries)
    }

    fn runs(&self) -> String {
        let runs = self.report.profile.runs.len();
        if runs > 1 {
            format!(" ({runs} runs)")
        } else {
            String::new()
        }
    }

    /// The title, and what the rows are to be read with.
    fn heading(&self, is_terse: bool) -> (String, Vec<String>) {
        let report = self.report;
        let &Report { profile, view, .. } = self.report;
        let mut lines = Vec::new();
        let ranked_too =
            [Place::Kernel, Place::Unknown].map(|place| view.standing_for(profile, place));
        for (metric, facts) in profile.metrics.iter().enumerate().filter(|_| !is_terse) {
            let (located, kernel) = match facts.accuracy {
                Accuracy::Apportioned => ("at a stack", "in the kernel at none"),
                _ => ("in user code", "in the kernel"),
            };
            let [in_kernel, unknown] = ranked_too.each_ref().map(|amounts| amounts[metric]);
            let others = [
                (view.kernel[metric] + in_kernel, kernel),
                (view.unknown[metric] + unknown, "unknown"),
                (view.lost[metric], "lost"),
            ];
            let first = (view.located[metric] - in_kernel - unknown, located);
            let parts = [first]
                .into_iter()
                .chain(others.into_iter().filter(|&(amount, _)| amount != 0));
            let parts = Vec::from_iter(
                parts.map(|(amount, place)| format!("{} {place}", report.amount(metric, amount))),
            );
            lines.push(format!("{}: {}", printable(&facts.name), parts.join(", ")));
        }
        if report.is_by_wall_time() {
            lines.extend(wall::overview(report));
        }
        lines.extend(flow::remarks(profile));
        if !view.focus.is_empty() {
            lines.push(
                "Lines in focus pay for what they call; --no-focus charges it where it fell."
                    .to_owned(),
            );
        }
        let name = printable(&profile.metrics[view.ranked].name);
        let choice = if profile.metrics.len() > 1 {
            "; --metric chooses another"
        } else {
            ""
        };
        lines.extend(match self.options.by_total {
            true => Some(format!(
                "Ranked by {name}, with all that each row inlines or calls{choice}."
            )),
            false => (!choice.is_empty()).then(|| format!("Ranked by {name}{choice}.")),
        });
        (printable(profile.title()), lines)
    }
}
