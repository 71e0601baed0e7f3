//! The thread of `top` that owns the terminal. It draws each new profile, and reads the keys.

use super::{Update, state::TopState};
use crate::{
    render::{Report, paint::Screen, top::TopScreen},
    session::resolve::Reading,
};
use anyhow::Result;
use crossterm::{
    cursor,
    event::{self, Event, KeyCode, KeyEvent, KeyModifiers},
    execute, queue,
    style::Print,
    terminal::{self, Clear, ClearType},
};
use lineheat_analysis::query::{Focus, GroupBy, Query, View};
use lineheat_model::profile::Profile;
use std::{
    io::{self, Write},
    sync::mpsc::Receiver,
    time::Duration,
};

/// The thread waits this long for a key before it looks for a new profile.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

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

/// Shows each profile that comes, until the last has come or the user quits. Returns the last table that was shown.
pub fn show(screen: Screen, updates: &Receiver<Update>, reading: &Reading) -> Result<Vec<u8>> {
    let _full_screen = FullScreen::enter()?;
    let mut state = TopState::default();
    let mut shown: Option<Box<Profile>> = None;
    let mut last_table = Vec::new();
    loop {
        let mut has_new_profile = false;
        for update in updates.try_iter() {
            let Update::Profile(profile) = update else {
                return Ok(last_table);
            };
            if shown.is_none() {
                state.metric = reading
                    .metric
                    .as_deref()
                    .and_then(|name| profile.metric_named(name))
                    .unwrap_or(0);
            }
            if shown.is_none() || !state.is_paused {
                shown = Some(profile);
                has_new_profile = true;
            }
        }
        let has_event = !has_new_profile && event::poll(POLL_INTERVAL)?;
        let event = if has_event {
            Some(event::read()?)
        } else {
            None
        };
        let key = event.as_ref().and_then(Event::as_key_press_event);
        if key.is_some_and(is_quit) {
            return Ok(last_table);
        }
        // An event that is no key, such as a resize, needs a new frame too.
        if let Some(profile) = &mut shown
            && (has_new_profile || has_event)
        {
            last_table = update_screen(
                screen,
                &mut state,
                profile,
                reading,
                key.map(|key| key.code),
            )?;
        }
    }
}

fn is_quit(key: KeyEvent) -> bool {
    key.code == KeyCode::Char('q')
        || (key.code == KeyCode::Char('c') && key.modifiers == KeyModifiers::CONTROL)
}

/// Applies the key if there is one, and draws a frame. Returns the ranking as it is to stay on the terminal.
fn update_screen(
    screen: Screen,
    state: &mut TopState,
    profile: &mut Profile,
    reading: &Reading,
    key: Option<KeyCode>,
) -> Result<Vec<u8>> {
    if let Some(key) = key {
        state.press_before_ranking(key, profile);
    }
    // The choice goes into the profile, so that a saved profile opens with the ranking that was on the screen.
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
