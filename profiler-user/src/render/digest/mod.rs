//! `record`'s one screen: how long the run took, how its time divides, and the lines that the time went to.

mod layout;
mod notes;
mod words;

use super::{Report, paint::Screen};
use crate::locate::Finder;
use layout::{Content, MAX_ENTRIES};
use lineheat_analysis::query::{RankedRow, Subject, hotspots};
use lineheat_model::profile::{Frame, ModuleId};

const MAX_ROWS: usize = 40;
const MAX_ROWS_OF_NOTES: usize = 8;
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

pub fn digest(screen: Screen, report: &Report, circumstances: Circumstances) -> Digest {
    let width = screen
        .width
        .or_else(width_from_environment)
        .unwrap_or(DEFAULT_WIDTH);
    let screen = Screen {
        width: Some(width),
        ..screen
    };
    let table = hotspots::table(&report.engine);
    let entries = hotspots::significant(&table, MAX_ENTRIES);
    let content = Content {
        table: &table,
        division: words::division_of_time(report),
        lock_waits: hotspots::hidden_lock_waits(&report.engine, entries),
        next_command: circumstances
            .saved_as
            .as_deref()
            .and_then(|path| next_command(report, entries, path)),
    };
    let notes = notes::rows(
        screen,
        notes::of(report, entries, circumstances),
        MAX_ROWS_OF_NOTES,
    );

    let room = MAX_ROWS - notes.len();
    let mut entry_count = entries.len();
    let mut answer = layout::rows(screen, report, &content, entry_count);
    while answer.len() > room && entry_count > 1 {
        entry_count -= 1;
        answer = layout::rows(screen, report, &content, entry_count);
    }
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

fn width_from_environment() -> Option<usize> {
    let columns: usize = std::env::var("COLUMNS").ok()?.parse().ok()?;
    (columns > 0).then_some(columns)
}

/// Returns the code that an entry is about. An entry for a whole process, or for time without a stack, has none.
fn code_of(entry: &RankedRow) -> Option<(ModuleId, Frame)> {
    match entry.subject {
        Subject::Line(_) => entry.frame,
        Subject::Function(module, function) => Some((
            module,
            Frame {
                function,
                ..Frame::default()
            },
        )),
        _ => None,
    }
}

/// Suggests the command that shows more. `path` is as in [`Circumstances::saved_as`].
fn next_command(report: &Report, entries: &[RankedRow], path: &str) -> Option<String> {
    let has_source = |entry: &RankedRow| {
        entry
            .source_line()
            .and_then(|line| report.text_at(line))
            .is_some()
    };
    if entries.is_empty() {
        None
    } else if entries.iter().any(has_source) {
        Some(format!("lineheat annotate{path} -p -w 3"))
    } else {
        Some(format!("lineheat report{path} --by function --total"))
    }
}
