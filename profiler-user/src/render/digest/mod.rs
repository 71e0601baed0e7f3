//! The one screen that a recording ends with: what ran, the places that its cost went to, and the calls that lead there.
//!
//! The screen has a fixed number of rows, and its parts share them. The entries give up detail, step by step, until the
//! hot call path has the room that it needs.

mod entries;
mod heading;
pub mod line_times;
mod next_step;
mod notes;
mod path;
mod words;

use super::{
    Report,
    paint::{self, Screen},
    screen::ScreenKind,
    summary,
};
use crate::locate::Finder;
use entries::{Detail, EntryLayout};
use lineheat_analysis::query::{
    Focus, RankedRow,
    gains::ranking::rank_by_gain,
    hotspots::{self, Hotspots},
    load::DiscountedView,
};
use path::PathLayout;

const MAX_ROWS: usize = 40;
const MAX_ROWS_OF_NOTES: usize = 8;
/// The screens of `heap`, `times` and `memtrace` leave this many rows for the notes that are printed after them.
const ROWS_FOR_LATER_NOTES: usize = 2;
/// The width of the screen in a file or a pipe, unless `COLUMNS` is set.
const DEFAULT_WIDTH: usize = 100;

/// The facts that the screen needs besides the profile.
pub struct Circumstances<'a> {
    pub finder: &'a Finder,
    /// The messages of the run so far, each after its kind.
    pub messages: Vec<(&'static str, String)>,
    /// How a command line names the saved profile: with nothing, or with a space and the path. It is `None` if the
    /// profile cannot be opened again.
    pub saved_as: Option<String>,
}

/// The rows of the screen, ready for the terminal.
pub struct Digest {
    pub answer: Vec<String>,
    pub notes: Vec<String>,
}

/// The parts of the screen, before it is known how much of each fits.
struct Parts<'a> {
    screen: Screen,
    report: &'a Report<'a>,
    /// The focus under which the entries are ranked.
    focus: &'a Focus,
    heading: Vec<String>,
    hotspots: &'a Hotspots<'a>,
    lock_waits: Vec<RankedRow<'a>>,
    path: PathLayout<'a>,
    footer: Vec<String>,
}

pub fn digest(screen: Screen, report: &Report, circumstances: Circumstances) -> Digest {
    let screen = with_known_width(screen);
    match DiscountedView::of(report.profile, report.view) {
        Some(DiscountedView { view, discounted }) => lay_out(
            screen,
            &Report::new(report.profile, &view),
            discounted,
            circumstances,
        ),
        None => lay_out(screen, report, 0, circumstances),
    }
}

/// `discounted` is the waiting for a CPU that other programs caused, which the report's view no longer has.
fn lay_out(
    screen: Screen,
    report: &Report,
    discounted: u64,
    circumstances: Circumstances,
) -> Digest {
    let has_own_notes = ScreenKind::of(report) == ScreenKind::Hotspots;
    let own_code;
    let mut focus = &report.view.focus;
    let mut path_focus = focus;
    if focus.is_empty() {
        own_code = Focus::on_own_code(report.profile);
        path_focus = &own_code;
        // `heap` and `memtrace` have no focus by default, but their answer too must be code that the user can change.
        if !has_own_notes {
            focus = &own_code;
        }
    }
    let mut hotspots = Hotspots::of(&report.engine, focus);
    let obstacle = rank_by_gain(&report.engine, focus, &mut hotspots, discounted != 0);
    let entries = hotspots.significant(Detail::LEVELS[0].entry_count(&hotspots));
    let path = PathLayout::new(screen, report, path_focus, &hotspots);
    let next_command = circumstances
        .saved_as
        .as_deref()
        .and_then(|saved_as| next_step::command(report, &hotspots, &path, saved_as));
    let mut notes = Vec::new();
    let mut room = MAX_ROWS - ROWS_FOR_LATER_NOTES;
    if has_own_notes {
        notes = notes::rows(
            screen,
            notes::of(report, entries, obstacle, circumstances),
            MAX_ROWS_OF_NOTES,
        );
        room = MAX_ROWS - notes.len();
    }
    let mut heading = heading::rows(screen, report, discounted);
    if entries.iter().any(|entry| entry.forecast.is_some()) {
        heading.extend(
            screen.wrap("Ranked by predicted gain, after ⇒. The shares are of the critical path"),
        );
    }
    let parts = Parts {
        screen,
        report,
        focus,
        heading,
        hotspots: &hotspots,
        lock_waits: hotspots::hidden_lock_waits(&report.engine, entries),
        path,
        footer: footer(screen, next_command),
    };
    Digest {
        answer: clipped(screen, &parts.fit(room)),
        notes: clipped(screen, &notes),
    }
}

impl Parts<'_> {
    /// Returns the most detailed layout that has at most `room` rows.
    fn fit(&self, room: usize) -> Vec<String> {
        let fixed_rows = self.heading.len() + self.footer.len();
        let mut before_path = Vec::new();
        let mut after_path = Vec::new();
        let mut room_for_path = 0;
        for detail in Detail::LEVELS {
            let layout = || EntryLayout::new(self.screen, self.report, self.hotspots, detail);
            before_path = layout().entries();
            after_path = layout().lock_waits(&self.lock_waits);
            if ScreenKind::of(self.report) == ScreenKind::Counts {
                after_path.extend(summary::other_metrics(
                    self.screen,
                    self.report,
                    self.focus,
                    detail.table_rows,
                ));
            }
            let used = fixed_rows + before_path.len() + after_path.len();
            room_for_path = room.saturating_sub(used);
            if used <= room
                && room_for_path >= self.path.wanted_rows().min(detail.max_rows_for_path)
            {
                break;
            }
        }
        let mut rows = [
            self.heading.clone(),
            before_path,
            self.path.rows(room_for_path),
            after_path,
        ]
        .concat();
        rows.truncate(room.saturating_sub(self.footer.len()));
        rows.extend_from_slice(&self.footer);
        rows
    }
}

/// Returns the rows that suggest the next command.
fn footer(screen: Screen, command: Option<String>) -> Vec<String> {
    let label = screen.paint(paint::DIM, "More:");
    command.map_or_else(Vec::new, |command| {
        vec![String::new(), format!("{label} {command}")]
    })
}

fn clipped(screen: Screen, rows: &[String]) -> Vec<String> {
    rows.iter()
        .map(|row| screen.clip(row).into_owned())
        .collect()
}

fn with_known_width(screen: Screen) -> Screen {
    let width = screen.width.or_else(width_from_environment);
    Screen {
        width: Some(width.unwrap_or(DEFAULT_WIDTH)),
        ..screen
    }
}

fn width_from_environment() -> Option<usize> {
    let columns: usize = std::env::var("COLUMNS").ok()?.parse().ok()?;
    (columns > 0).then_some(columns)
}
