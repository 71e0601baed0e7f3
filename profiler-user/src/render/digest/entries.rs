//! Laying out the entries of the screen, with their source lines and their explanations.

use super::words;
use crate::{
    console::printable,
    render::{
        Report,
        listing::shown,
        paint::{self, Screen},
        screen::ScreenKind,
        table,
    },
};
use lineheat_analysis::query::{
    RankedRow, Subject, Unplaced,
    hotspots::{Entry, Hotspots, LineGroup, Members, StepGroup},
    percent,
};
use lineheat_model::{
    numbers::grouped,
    profile::{
        FileId, Frame, ModuleId, Role, flow::SourceLine, function::is_stand_in, wall::ThreadState,
    },
};
use std::collections::BTreeSet;

/// An entry with this share, in percent, is large. A large entry gets context, and blank rows around it.
const LARGE_SHARE: f64 = 10.0;
/// The entries that are not shown are summed up if they have this share together, in percent.
const MIN_REST_SHARE: f64 = 1.0;
/// A profile is flat if the usual number of entries leaves out this share, in percent. It then gets more of them.
const FLAT_REST_SHARE: f64 = 30.0;
const EXTRA_ENTRIES_IF_FLAT: usize = 3;
/// A line of a large entry is quoted if it has this percentage of the entry.
const MIN_QUOTED_SHARE: f64 = 15.0;
const MAX_STEPS_BESIDE_LINES: usize = 4;
/// The column at which an entry's place starts, after its share and its amount.
const INDENT: usize = 19;

/// How much the screen shows besides the hot call path.
#[derive(Clone, Copy)]
pub struct Detail {
    max_entries: usize,
    /// The number of source lines that the first large entries show before and after their own.
    context: &'static [u32],
    /// The entries that have their source line and their explanation. The others take a single row.
    quoted: Quoted,
    /// The number of lines in the table of each metric that the entries are not ranked by.
    pub table_rows: usize,
    /// A hot call path that wants more rows than this is shortened, and less detail is not tried for its sake.
    pub max_rows_for_path: usize,
}

#[derive(Clone, Copy)]
enum Quoted {
    All,
    /// This many of the first entries, as far as they are large.
    Large(usize),
}

impl Detail {
    /// The levels of detail, from the most to the least.
    #[rustfmt::skip]
    pub const LEVELS: [Self; 7] = [
        Self { max_entries: 7, context: &[2, 1, 1], quoted: Quoted::All, table_rows: 3, max_rows_for_path: 40 },
        Self { max_entries: 7, context: &[1, 1], quoted: Quoted::All, table_rows: 2, max_rows_for_path: 40 },
        Self { max_entries: 7, context: &[1], quoted: Quoted::Large(7), table_rows: 2, max_rows_for_path: 40 },
        Self { max_entries: 7, context: &[], quoted: Quoted::Large(2), table_rows: 2, max_rows_for_path: 20 },
        Self { max_entries: 5, context: &[], quoted: Quoted::Large(1), table_rows: 1, max_rows_for_path: 12 },
        Self { max_entries: 3, context: &[], quoted: Quoted::Large(1), table_rows: 1, max_rows_for_path: 0 },
        Self { max_entries: 1, context: &[], quoted: Quoted::Large(1), table_rows: 1, max_rows_for_path: 0 },
    ];

    /// Returns the maximum number of entries.
    pub fn entry_count(self, hotspots: &Hotspots) -> usize {
        let rest = hotspots.entries.iter().skip(self.max_entries);
        let is_flat = hotspots.share_of(rest.map(Entry::amount).sum()) >= FLAT_REST_SHARE;
        if is_flat && self.max_rows_for_path != 0 {
            self.max_entries + EXTRA_ENTRIES_IF_FLAT
        } else {
            self.max_entries
        }
    }
}

pub struct EntryLayout<'a> {
    screen: Screen,
    report: &'a Report<'a>,
    hotspots: &'a Hotspots<'a>,
    detail: Detail,
    rows: Vec<String>,
    /// The source lines that are on the screen already.
    quoted: BTreeSet<SourceLine>,
    /// Whether the last rows are the heading or a large entry, which a blank row follows.
    needs_blank_row: bool,
}

/// The source lines to show under an entry.
struct Quotation<'a> {
    file: FileId,
    /// The line that the entry is named after.
    hot_line: u32,
    /// The number of lines to show before and after `hot_line`.
    context: u32,
    /// The lines that the entry stands for, if there are several.
    group: Option<&'a LineGroup>,
    /// Whether the group's other costly lines are shown too.
    shows_group: bool,
}

impl<'a> EntryLayout<'a> {
    pub fn new(
        screen: Screen,
        report: &'a Report<'a>,
        hotspots: &'a Hotspots<'a>,
        detail: Detail,
    ) -> Self {
        Self {
            screen,
            report,
            hotspots,
            detail,
            rows: Vec::new(),
            quoted: BTreeSet::new(),
            needs_blank_row: false,
        }
    }

    /// Returns the rows of the entries, of their remainder, and of the steps that go with them.
    pub fn entries(mut self) -> Vec<String> {
        let hotspots = self.hotspots;
        let entries = hotspots.significant(self.detail.entry_count(hotspots));
        // The heading of a count ends with the title of the entries, which belongs right above them.
        if !entries.is_empty() && ScreenKind::of(self.report) != ScreenKind::Counts {
            self.rows.push(String::new());
        }
        for (index, entry) in entries.iter().enumerate() {
            let is_large = hotspots.importance(entry) >= LARGE_SHARE;
            let is_spacious =
                is_large && entry.row.source_line().is_some() && !self.detail.context.is_empty();
            if index != 0 && (self.needs_blank_row || is_spacious) {
                self.rows.push(String::new());
            }
            self.needs_blank_row = is_spacious;
            let is_quoted = match self.detail.quoted {
                Quoted::All => true,
                Quoted::Large(count) => is_large && index < count,
            };
            if is_quoted {
                let context = self.detail.context.get(index).copied().filter(|_| is_large);
                self.add_entry(entry, is_large, context.unwrap_or(0));
            } else {
                self.add_entry_on_one_row(entry);
            }
            for sentence in entry
                .forecast
                .iter()
                .flat_map(|forecast| words::explain_forecast(self.report, forecast))
            {
                self.add_phrases('⇒', &sentence);
            }
        }
        self.add_rest(&hotspots.entries[entries.len()..]);
        if !hotspots.steps.is_empty() {
            self.add_title("Steps");
            for step in hotspots.steps.iter().take(MAX_STEPS_BESIDE_LINES) {
                self.rows.push(self.first_row(step));
            }
        }
        self.rows
    }

    fn width(&self) -> usize {
        self.screen.width.unwrap_or(usize::MAX)
    }

    fn add_title(&mut self, title: &str) {
        self.rows.push(String::new());
        self.rows.push(self.screen.paint(paint::BOLD, title));
    }

    /// Spells an amount. A time is the mean of a run, as the elapsed time in the heading is.
    fn amount(&self, metric: usize, sum: u64) -> String {
        let runs = match ScreenKind::of(self.report) {
            ScreenKind::Counts => 1,
            _ => self.report.profile.runs.len() as u64,
        };
        self.report.amount(metric, sum / runs)
    }

    /// Returns `SHARE AMOUNT PLACE`.
    fn first_row(&self, entry: &Entry) -> String {
        let place = match &entry.members {
            Members::Steps(group) => self.describe_steps(group),
            _ => self.describe(&entry.row),
        };
        let amount = self.amount(self.report.view.ranked, entry.amount());
        ranked_row(
            self.screen,
            self.hotspots.share_of(entry.amount()),
            &amount,
            &place,
        )
    }

    fn add_entry(&mut self, entry: &Entry, is_large: bool, context: u32) {
        self.rows.push(self.first_row(entry));
        let group = match &entry.members {
            Members::Lines(group) => Some(group),
            _ => None,
        };
        let row_count = self.rows.len();
        if let Some((file, hot_line)) = entry.row.source_line() {
            self.add_source(Quotation {
                file,
                hot_line,
                context,
                group,
                shows_group: is_large,
            });
        }
        // A quoted line has its own share beside it, which shows that the entry has more lines.
        let is_quoted = self.rows.len() > row_count;
        let members = match &entry.members {
            Members::Lines(group) if is_large || !is_quoted => {
                Some(format!("in {}", words::extent_of(group)))
            }
            Members::Steps(group) => self.costliest_step(group),
            _ => None,
        };
        self.add_remark(&words::explain_entry(self.report, entry, members));
    }

    /// Adds an entry with as much of its explanation as fits beside it.
    fn add_entry_on_one_row(&mut self, entry: &Entry) {
        let mut row = self.first_row(entry);
        let extent = match &entry.members {
            Members::Lines(group) => Some(format!("in {}", words::extent_of(group))),
            _ => None,
        };
        let mut remark = String::from(" ↳");
        for phrase in words::explain_entry(self.report, entry, extent) {
            if paint::width(&row) + paint::width(&remark) + paint::width(&phrase) + 1
                >= self.width()
            {
                break;
            }
            remark += &format!(" {phrase}");
        }
        if !remark.ends_with('↳') {
            row += &format!(
                " {}",
                self.screen
                    .paint(paint::DIM, remark.trim_end_matches([',', ';']))
            );
        }
        self.rows.push(row);
    }

    fn describe_steps(&self, group: &StepGroup) -> String {
        let label = self
            .screen
            .paint(paint::CYAN, printable(&group.label).replace('\t', " "));
        match group.steps.len() / self.report.profile.runs.len() {
            0 | 1 => label,
            runs => format!("{label}, run {} times", grouped(runs as u64)),
        }
    }

    fn costliest_step(&self, group: &StepGroup) -> Option<String> {
        let (label, amount) = group.costliest.as_ref()?;
        let amount = self.amount(self.report.view.ranked, *amount);
        Some(format!("the most, {amount}, in {}", printable(label)))
    }

    fn describe(&self, entry: &RankedRow) -> String {
        match entry.subject {
            Subject::Line(_) if let Some((module, frame)) = entry.frame => {
                self.describe_code(module, frame)
            }
            Subject::Function(module, function) => {
                let frame = Frame {
                    function,
                    ..Frame::default()
                };
                self.describe_code(module, frame)
            }
            Subject::Module(module) => {
                let name = printable(self.report.profile.modules[module].name());
                format!(
                    "{}, in functions without names",
                    self.screen.paint(paint::CYAN, name)
                )
            }
            Subject::OutsideFocus {
                process,
                is_truncated: false,
            } => {
                format!("{}, under no line of yours", printable(process))
            }
            Subject::OutsideFocus {
                process,
                is_truncated: true,
            } => {
                format!(
                    "{}, in truncated stacks that show no line of yours",
                    printable(process)
                )
            }
            Subject::Unplaced(Unplaced::Kernel) => "the kernel, on no known line".to_owned(),
            Subject::Unplaced(kind) => kind.words().to_owned(),
            _ => Unplaced::Unknown.words().to_owned(),
        }
    }

    /// Returns `FILE:LINE in FUNCTION`, or `FUNCTION in MODULE` for code that has no file.
    fn describe_code(&self, module: ModuleId, frame: Frame) -> String {
        let report = self.report;
        let place = report.place(module, frame);
        if frame.file.is_none()
            && let Some(function) = frame.function
        {
            let name = self.screen.paint(paint::CYAN, report.function(frame));
            let names_its_module = is_stand_in(
                &report.profile.modules[module],
                &report.profile.functions[function].name,
            );
            return if names_its_module {
                name
            } else {
                format!("{name} in {place}")
            };
        }
        let room = self.width().saturating_sub(INDENT).max(2);
        let place = self
            .screen
            .paint(paint::CYAN, table::elide_middle(&place, room));
        let has_room_for_function = paint::width(&place) + " in …".len() < room;
        if frame.function.is_some() && has_room_for_function {
            format!("{place} in {}", report.function(frame))
        } else {
            place
        }
    }

    /// Adds source lines. A line that is on the screen already gets no context.
    fn add_source(&mut self, quotation: Quotation) {
        let Quotation {
            file,
            hot_line,
            group,
            ..
        } = quotation;
        let lines = self.report.quotable_lines(file);
        if hot_line as usize > lines.len() {
            return;
        }
        let mut texts = Vec::new();
        for number in self.lines_to_quote(&quotation) {
            let text = lines
                .get(number as usize - 1)
                .map(|line| shown(line))
                .unwrap_or_default();
            if number == hot_line || !text.is_empty() {
                self.quoted.insert((file, number));
                texts.push((number, text));
            }
        }
        let indents = texts
            .iter()
            .map(|(_, text)| text.len() - text.trim_start_matches(' ').len());
        let common_indent = indents.min().unwrap_or(0);
        for (number, text) in &texts {
            let (mark, style) = if *number == hot_line {
                ('>', paint::BOLD)
            } else {
                (' ', paint::DIM)
            };
            let in_group =
                group.and_then(|group| group.lines.iter().find(|(line, _)| line == number));
            let share =
                in_group.map(|&(_, amount)| format!("{:.1}%", self.hotspots.share_of(amount)));
            let marked_number = format!("{mark} {number}");
            let gutter = format!(
                "{:>8}{marked_number:>width$} │",
                share.unwrap_or_default(),
                width = INDENT - 11
            );
            self.rows.push(format!(
                "{} {}",
                self.screen.paint(paint::DIM, gutter),
                self.screen.paint(style, &text[common_indent..])
            ));
        }
    }

    fn lines_to_quote(&self, quotation: &Quotation) -> BTreeSet<u32> {
        let hot_line = quotation.hot_line;
        let is_shown = self.quoted.contains(&(quotation.file, hot_line));
        let context = if is_shown { 0 } else { quotation.context };
        let mut numbers = BTreeSet::from_iter(
            hot_line.saturating_sub(context).max(1)..=hot_line.saturating_add(context),
        );
        if let Some(group) = quotation.group.filter(|_| quotation.shows_group) {
            let whole = group.lines.iter().map(|(_, amount)| amount).sum();
            let costly = group
                .lines
                .iter()
                .filter(|&&(_, amount)| percent(amount, whole) >= MIN_QUOTED_SHARE);
            numbers.extend(costly.map(|&(line, _)| line).take(2 + context as usize));
            numbers.extend(group.loop_start.filter(|_| context != 0));
        }
        numbers
    }

    fn add_remark(&mut self, phrases: &[String]) {
        self.add_phrases('↳', phrases);
    }

    /// Adds phrases after an arrow. A row breaks only between phrases.
    fn add_phrases(&mut self, arrow: char, phrases: &[String]) {
        let Some((first, others)) = phrases.split_first() else {
            return;
        };
        let mut row = format!("{:INDENT$}{arrow} {first}", "");
        for phrase in others {
            if paint::width(&row) + paint::width(phrase) < self.width() {
                row += &format!(" {phrase}");
            } else {
                self.rows.push(row);
                row = format!("{:INDENT$}  {phrase}", "");
            }
        }
        self.rows.push(row);
    }

    fn add_rest(&mut self, rest: &[Entry]) {
        let sum = rest.iter().map(Entry::amount).sum();
        let share = self.hotspots.share_of(sum);
        if share < MIN_REST_SHARE {
            return;
        }
        if self.needs_blank_row {
            self.rows.push(String::new());
        }
        let places = match rest.len() {
            1 => "one more place".to_owned(),
            count => format!("{} more places", grouped(count as u64)),
        };
        let amount = self.amount(self.report.view.ranked, sum);
        self.rows.push(
            self.screen
                .paint(paint::DIM, format!("{share:5.1}% {amount:>10}  {places}")),
        );
        if share >= LARGE_SHARE {
            self.add_remark(&words::explain_rest(self.report, self.hotspots, rest));
        }
    }

    /// Returns the rows of the section on locks, which has none without `lock_waits`.
    pub fn lock_waits(mut self, lock_waits: &[RankedRow]) -> Vec<String> {
        let blocked = self
            .report
            .profile
            .metric_with_role(Role::StateTime(ThreadState::Blocked));
        let Some(blocked) = blocked.filter(|_| !lock_waits.is_empty()) else {
            return Vec::new();
        };
        self.add_title("Meanwhile, threads waited for a lock");
        for wait in lock_waits {
            let amount = self.amount(blocked, wait.breakdown.amount);
            self.rows.push(format!(
                "{amount:>width$}  {}",
                self.describe(wait),
                width = INDENT - 2
            ));
            if let Some((file, hot_line)) = wait.source_line() {
                self.add_source(Quotation {
                    file,
                    hot_line,
                    context: 0,
                    group: None,
                    shows_group: false,
                });
            }
            self.add_remark(&words::explain_lock_wait(self.report, wait));
        }
        self.rows
    }
}

/// Returns the first row of an entry, which has the same form on every screen.
pub fn ranked_row(screen: Screen, share: f64, amount: &str, place: &str) -> String {
    let share = screen.paint(paint::heat(share), format!("{share:5.1}%"));
    format!("{share} {amount:>10}  {place}")
}
