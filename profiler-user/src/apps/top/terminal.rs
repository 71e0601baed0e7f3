//! The thread of `top` that owns the terminal. It draws each new profile, and acts on the keys.

use super::{Update, state::TopState};
use crate::{
    render::{Report, paint::Screen, top::TopScreen},
    session::resolve::Reading,
};
use anyhow::Result;
use crossterm::{
    cursor,
    event::{self, KeyCode, KeyEvent, KeyModifiers},
    execute, queue,
    style::Print,
    terminal::{self, Clear, ClearType},
};
use lineheat_analysis::query::{Focus, GroupBy, Query, View};
use lineheat_model::profile::Profile;
use std::{
    io::{self, Write},
    sync::mpsc::{Receiver, Sender},
    thread,
};

/// Puts the terminal in raw mode on its alternate screen, and restores it when dropped.
struct FullScreen;

impl FullScreen {
    fn enter() -> io::Result<Self> {
        terminal::enable_raw_mode()?;
        // From here on, an error drops the guard and so leaves raw mode again.
        let guard = Self;
        execute!(
            io::stdout(),
            terminal::EnterAlternateScreen,
            cursor::Hide,
            cursor::MoveTo(0, 0),
            Print("Sampling…")
        )?;
        Ok(guard)
    }
}

impl Drop for FullScreen {
    fn drop(&mut self) {
        let _ = execute!(io::stdout(), cursor::Show, terminal::LeaveAlternateScreen);
        let _ = terminal::disable_raw_mode();
    }
}

/// Shows each profile that comes, until the last has come or the user quits. Returns the last ranking, which the
/// caller prints once the terminal is restored.
///
/// `update_sender` is the other end of `updates`, through which the keys arrive too.
pub fn show(
    screen: Screen,
    update_sender: Sender<Update>,
    updates: &Receiver<Update>,
    reading: &Reading,
) -> Result<Vec<u8>> {
    let _full_screen = FullScreen::enter()?;
    // The thread that reads the keys is never joined, since crossterm's read does not return once the terminal has been closed.
    thread::Builder::new()
        .name("keys".to_owned())
        .spawn(move || send_input(&update_sender))?;

    let mut state = TopState::default();
    let mut shown: Option<Box<Profile>> = None;
    let mut last_table = Vec::new();
    for update in updates {
        let mut key = None;
        match update {
            Update::End => break,
            Update::Input(event) => key = event?.as_key_press_event(),
            Update::Profile(profile) if shown.is_none() => {
                let metric = reading.metric.as_deref();
                state.metric = metric
                    .and_then(|name| profile.metric_named(name))
                    .unwrap_or(0);
                shown = Some(profile);
            }
            Update::Profile(_) if state.is_paused => {}
            Update::Profile(profile) => shown = Some(profile),
        }
        if key.is_some_and(is_quit) {
            break;
        }
        // Input that is no key, such as a resize, needs a new frame too.
        if let Some(profile) = &mut shown {
            let code = key.map(|key| key.code);
            last_table = update_screen(screen, &mut state, profile, reading, code)?;
        }
    }
    Ok(last_table)
}

/// Sends the terminal's keys and resizes until reading fails or nobody listens.
fn send_input(updates: &Sender<Update>) {
    loop {
        let event = event::read();
        let has_failed = event.is_err();
        if updates.send(Update::Input(event)).is_err() || has_failed {
            return;
        }
    }
}

fn is_quit(key: KeyEvent) -> bool {
    key.code == KeyCode::Char('q')
        || (key.code == KeyCode::Char('c') && key.modifiers == KeyModifiers::CONTROL)
}

/// Applies the key if there is one, and draws a frame. Returns the ranking alone, without the frame.
fn update_screen(
    screen: Screen,
    state: &mut TopState,
    profile: &mut Profile,
    reading: &Reading,
    key: Option<KeyCode>,
) -> Result<Vec<u8>> {
    // The key for the metric decides how to rank, and all other keys act on the finished ranking.
    if let Some(key) = key {
        state.press_before_ranking(key, profile);
    }
    // The chosen metric is stored in the profile, so that a copy that the user saves opens with the same ranking.
    // With `ranked` unset, rankings go by the metric in the margin.
    profile.margin = vec![state.metric];
    profile.ranked = None;
    let mut view = View::skipping(profile, &reading.selection, &profile.focus.skip);
    view.focus = Focus::of(profile, &profile.focus);
    let report = Report::new(profile, &view);
    let lines = report.engine.run(Query::new(&view, GroupBy::Line));

    let (width, height) = terminal::size()?;
    if let Some(key) = key {
        state.press(key, profile, &lines, height);
    }
    state.chosen_row = state.chosen_row.min(lines.ranked().len().saturating_sub(1));
    let top = TopScreen {
        report: &report,
        lines: &lines,
        screen: Screen {
            width: Some(width.into()),
            ..screen
        },
        height: height.into(),
        is_paused: state.is_paused,
        message: state.message.as_deref(),
    };
    let rows = match &state.open_source {
        Some(source) => top.source(source.find_in(profile, &lines))?,
        None => top.ranking(state.chosen_row)?,
    };
    draw(&rows)?;
    Ok(top.table(None)?)
}

/// Writes a whole frame at once, so that the screen does not flicker.
fn draw(rows: &[String]) -> io::Result<()> {
    let mut frame = Vec::new();
    for (number, row) in (0..).zip(rows) {
        queue!(
            frame,
            cursor::MoveTo(0, number),
            Clear(ClearType::CurrentLine),
            Print(row)
        )?;
    }
    let mut out = io::stdout().lock();
    out.write_all(&frame)?;
    out.flush()
}
