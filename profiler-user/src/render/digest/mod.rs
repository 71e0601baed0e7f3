//! `record`'s one screen: how long it took, where the time went, and the lines that it went to.

mod notes;
mod words;

use super::{
    Report,
    listing::shown,
    paint::{self, Screen},
    table,
};
use crate::{console::printable, locate::Finder};
use lineheat_analysis::query::{
    hotspots::{Doing, Hotspot, Hotspots, Spot},
    percent,
};
use lineheat_model::{
    numbers::grouped,
    profile::{FileId, Frame, ModuleId, function::is_stand_in, wall},
};
use std::ops::RangeInclusive;

const MAX_ROWS: usize = 40;
const MAX_ROWS_OF_NOTES: usize = 8;
/// What the screen is laid out for when it goes to a file or a pipe, unless `COLUMNS` is set.
const USUAL_WIDTH: usize = 100;
/// For each entry, the lines of source before and after its own.
const CONTEXTS: [u32; 7] = [2, 1, 1, 0, 0, 0, 0];
/// In percent. Where the first entry is small, a tenth of its share will do.
const WORTH_AN_ENTRY: f64 = 2.0;
const WORTH_CONTEXT: f64 = 10.0;
/// In percent of the elapsed time.
const WORTH_A_LOCK: f64 = 10.0;
const MAX_LOCKS: usize = 2;
/// Where an entry's place starts, after its share and amount.
const INDENT: usize = 19;

/// What is known beside the profile.
pub struct Circumstances<'a> {
    pub finder: &'a Finder,
    /// The messages of the run so far, each with its kind.
    pub messages: Vec<(&'static str, String)>,
    /// How a command names the saved profile: nothing, or a space and its path. `None` if it cannot be opened.
    pub saved_as: Option<String>,
}

/// Rows that are ready for the terminal.
pub struct Digest {
    pub answer: Vec<String>,
    pub notes: Vec<String>,
}

struct Layout<'a> {
    screen: Screen,
    report: &'a Report<'a>,
    rows: Vec<String>,
    /// The source that is on the screen already.
    shown: Vec<(FileId, RangeInclusive<u32>)>,
    /// Whether the last rows want a blank one after them.
    is_after_large: bool,
}

pub fn digest(screen: Screen, report: &Report, circumstances: Circumstances) -> Digest {
    let columns = || {
        std::env::var("COLUMNS")
            .ok()?
            .parse()
            .ok()
            .filter(|&columns| columns > 0)
    };
    let screen = Screen {
        width: screen.width.or_else(columns).or(Some(USUAL_WIDTH)),
        ..screen
    };
    let hotspots = Hotspots::new(report.profile, report.view);
    let ranked = hotspots.ranked();
    let whole = report.view.total(report.view.ranked);
    let least =
        (percent(ranked.first().map_or(0, |first| first.amount), whole) / 10.0).min(WORTH_AN_ENTRY);
    let worthy = ranked
        .iter()
        .take_while(|entry| percent(entry.amount, whole) >= least)
        .count();
    let entries = &ranked[..worthy.clamp(1, CONTEXTS.len()).min(ranked.len())];
    let split = words::split(report, &hotspots);
    let locks = worthy_locks(report, &hotspots, entries);
    let hint = circumstances
        .saved_as
        .as_ref()
        .filter(|_| !entries.is_empty())
        .map(|path| hint(report, entries, path));
    let notes = notes::rows(
        screen,
        notes::of(report, entries, circumstances),
        MAX_ROWS_OF_NOTES,
    );

    let lay_out = |count: usize| {
        let mut layout = Layout {
            screen,
            report,
            rows: Vec::new(),
            shown: Vec::new(),
            is_after_large: true,
        };
        layout.headline(&split);
        entries
            .iter()
            .zip(CONTEXTS)
            .take(count)
            .for_each(|(entry, context)| layout.entry(entry, context));
        layout.rest(&ranked[count..]);
        layout.locks(&locks);
        if let Some(hint) = &hint {
            layout.rows.extend([
                String::new(),
                format!("{} {hint}", screen.paint(paint::DIM, "More:")),
            ]);
        }
        layout.rows
    };
    let room = MAX_ROWS - notes.len();
    let mut answer = (2..=entries.len())
        .rev()
        .map(lay_out)
        .find(|rows| rows.len() <= room)
        .unwrap_or_else(|| lay_out(entries.len().min(1)));
    answer.truncate(room);
    let clipped = |rows: Vec<String>| {
        rows.iter()
            .map(|row| screen.clip(row).into_owned())
            .collect()
    };
    Digest {
        answer: clipped(answer),
        notes: clipped(notes),
    }
}

/// Those that no entry tells of.
fn worthy_locks<'a>(
    report: &Report,
    hotspots: &Hotspots<'a>,
    entries: &[Hotspot],
) -> Vec<Hotspot<'a>> {
    let elapsed = words::elapsed(report).iter().sum();
    let is_told = |lock: &Hotspot| {
        let waits = entries
            .iter()
            .filter(|entry| entry.spot == lock.spot)
            .flat_map(|entry| &entry.doings);
        waits
            .into_iter()
            .any(|&(doing, amount)| doing == Doing::Lock && amount >= lock.amount / 2)
    };
    let locks = hotspots
        .lock_waits()
        .into_iter()
        .filter(|lock| lock.frame.is_some() && !is_told(lock));
    locks
        .filter(|lock| percent(lock.amount, elapsed) >= WORTH_A_LOCK)
        .take(MAX_LOCKS)
        .collect()
}

fn hint(report: &Report, entries: &[Hotspot], path: &str) -> String {
    match entries.iter().any(|entry| {
        entry
            .frame
            .and_then(|(_, frame)| report.text(frame))
            .is_some()
    }) {
        true => format!("lineheat annotate{path} -p -w 3"),
        false => format!("lineheat report{path} --by function --total"),
    }
}

impl Layout<'_> {
    fn headline(&mut self, split: &str) {
        let profile = self.report.profile;
        let title = printable(profile.title_without_mark()).replace('\t', " ");
        // The mark stays when a long title is cut.
        let took = format!("{} {}", profile.incomplete_mark(), words::took(self.report));
        let took = took.trim();
        let room = self.screen.width.map_or(usize::MAX, |room| {
            room.saturating_sub(paint::width(took) + 1).max(room / 3)
        });
        let title = self
            .screen
            .paint(paint::BOLD, table::cut(&title, room.max(2)));
        self.rows
            .extend(self.screen.wrap(&format!("{title} {took}")));
        self.rows.extend(
            self.screen
                .wrap(split)
                .into_iter()
                .filter(|row| !row.is_empty()),
        );
    }

    /// The mean of a run.
    fn amount(&self, metric: usize, sum: u64) -> String {
        self.report
            .amount(metric, sum / self.report.profile.runs.len() as u64)
    }

    fn share(&self, amount: u64) -> f64 {
        percent(amount, self.report.view.total(self.report.view.ranked))
    }

    fn figures(&self, amount: u64) -> String {
        let share = self.screen.paint(
            paint::heat(self.share(amount)),
            format!("{:5.1}%", self.share(amount)),
        );
        format!(
            "{share} {:>10}  ",
            self.amount(self.report.view.ranked, amount)
        )
    }

    fn place(&self, (module, frame): (ModuleId, Frame)) -> String {
        if let (None, Some(function)) = (frame.file, frame.function) {
            let profile = self.report.profile;
            let name = self.screen.paint(paint::CYAN, self.report.function(frame));
            let says_where =
                is_stand_in(&profile.modules[module], &profile.functions[function].name);
            return if says_where {
                name
            } else {
                format!("{name} in {}", self.report.place(module, frame))
            };
        }
        let room = self
            .screen
            .width
            .map_or(usize::MAX, |width| width.saturating_sub(INDENT).max(2));
        let place = self.screen.paint(
            paint::CYAN,
            table::cut(&self.report.place(module, frame), room),
        );
        let function = frame
            .function
            .filter(|_| paint::width(&place) + " in …".len() < room);
        function.map_or(place.clone(), |_| {
            format!("{place} in {}", self.report.function(frame))
        })
    }

    fn entry(&mut self, entry: &Hotspot, context: u32) {
        let subject = match (entry.frame, entry.spot) {
            (Some(frame), _) => self.place(frame),
            (_, Spot::Outside(process)) => {
                format!("{}, under no line of yours", printable(process))
            }
            (_, Spot::Truncated(process)) => format!(
                "{}, in cut stacks that show no line of yours",
                printable(process)
            ),
            (_, Spot::Kernel) => "the kernel, on no known line".to_owned(),
            (_, Spot::Lost) => "lost".to_owned(),
            _ => "at no known stack".to_owned(),
        };
        let is_large = self.share(entry.amount) >= WORTH_CONTEXT;
        if std::mem::replace(&mut self.is_after_large, is_large) || is_large {
            self.rows.push(String::new());
        }
        self.rows.push(self.figures(entry.amount) + &subject);
        self.source(
            entry.frame.and_then(|(_, frame)| frame.source_line()),
            if is_large { context } else { 0 },
        );
        self.remark(words::spent(self.report, entry));
    }

    /// A line with its context, unless it is on the screen already.
    fn source(&mut self, line: Option<(FileId, u32)>, context: u32) {
        let lines = line
            .map(|(file, _)| self.report.quotable_lines(file))
            .unwrap_or_default();
        let Some((file, hot)) = line.filter(|&(_, line)| line as usize <= lines.len()) else {
            return;
        };
        let is_new = !self
            .shown
            .iter()
            .any(|(other, run)| *other == file && run.contains(&hot));
        let context = if is_new { context } else { 0 };
        let run = hot.saturating_sub(context).max(1)
            ..=hot.saturating_add(context).min(lines.len() as u32);
        let texts = run
            .clone()
            .map(|number| (number, shown(lines[number as usize - 1])));
        let texts =
            Vec::from_iter(texts.filter(|(number, text)| *number == hot || !text.is_empty()));
        let indents = texts
            .iter()
            .map(|(_, text)| text.len() - text.trim_start_matches(' ').len());
        let indent = indents.min().unwrap_or(0);
        for (number, text) in &texts {
            let (mark, style) = if *number == hot {
                ('>', paint::BOLD)
            } else {
                (' ', paint::DIM)
            };
            let gutter = format!(
                "{:>width$} │",
                format!("{mark} {number}"),
                width = INDENT - 3
            );
            self.rows.push(
                [
                    self.screen.paint(paint::DIM, gutter),
                    self.screen.paint(style, &text[indent..]),
                ]
                .join(" "),
            );
        }
        self.shown.push((file, run));
    }

    /// Rows break only between phrases.
    fn remark(&mut self, phrases: Vec<String>) {
        for (index, phrase) in phrases.iter().enumerate() {
            let fits = |row: &&mut String| {
                self.screen.width > Some(paint::width(row) + paint::width(phrase))
            };
            match self.rows.last_mut().filter(|_| index != 0).filter(fits) {
                Some(row) => *row += &format!(" {phrase}"),
                None => self.rows.push(format!(
                    "{:INDENT$}{} {phrase}",
                    "",
                    if index == 0 { '↳' } else { ' ' }
                )),
            }
        }
    }

    fn rest(&mut self, rest: &[Hotspot]) {
        let amount = rest.iter().map(|entry| entry.amount).sum();
        if self.share(amount) >= 1.0 {
            self.rows.extend(self.is_after_large.then(String::new));
            let places = if rest.len() == 1 {
                "one more place".to_owned()
            } else {
                format!("{} more places", grouped(rest.len() as u64))
            };
            let amount_text = self.amount(self.report.view.ranked, amount);
            self.rows.push(self.screen.paint(
                paint::DIM,
                format!("{:5.1}% {amount_text:>10}  {places}", self.share(amount)),
            ));
        }
    }

    fn locks(&mut self, locks: &[Hotspot]) {
        let blocked = self
            .report
            .profile
            .metric_named(wall::METRICS[wall::State::Blocked as usize]);
        let Some(blocked) = blocked.filter(|_| !locks.is_empty()) else {
            return;
        };
        self.rows.extend([
            String::new(),
            self.screen
                .paint(paint::BOLD, "Meanwhile, threads waited for a lock"),
        ]);
        for (lock, frame) in locks.iter().filter_map(|lock| Some((lock, lock.frame?))) {
            self.rows.push(format!(
                "{:>17}  {}",
                self.amount(blocked, lock.amount),
                self.place(frame)
            ));
            self.source(frame.1.source_line(), 0);
            self.remark(words::holder(self.report, lock));
        }
    }
}
