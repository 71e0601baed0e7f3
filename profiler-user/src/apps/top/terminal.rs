//! The keys of `top`, and what is on its screen.

use crate::{
    render::{
        Report,
        paint::Screen,
        top::{Page, ranked},
    },
    session::{OutputFile, history, resolve::Reading},
};
use anyhow::Result;
use bstr::BString;
use crossterm::{
    cursor,
    event::{self, Event, KeyCode, KeyModifiers},
    execute, queue,
    style::Print,
    terminal::{self, Clear, ClearType},
};
use lineheat_analysis::query::{Focus, View};
use lineheat_model::profile::{Profile, path};
use std::{
    collections::VecDeque,
    fs::Metadata,
    io::{self, Write},
    path::Path,
    sync::mpsc::Receiver,
    time::Duration,
};

const BETWEEN_LOOKS: Duration = Duration::from_millis(100);

/// The terminal is as it was once this is dropped.
struct WholeScreen;

impl WholeScreen {
    fn take() -> io::Result<Self> {
        let taken = terminal::enable_raw_mode().map(|()| Self)?;
        execute!(
            io::stdout(),
            terminal::EnterAlternateScreen,
            cursor::Hide,
            cursor::MoveTo(0, 0),
            Print("Sampling…")
        )
        .map(|()| taken)
    }
}

impl Drop for WholeScreen {
    fn drop(&mut self) {
        let _ = execute!(io::stdout(), cursor::Show, terminal::LeaveAlternateScreen);
        let _ = terminal::disable_raw_mode();
    }
}

#[derive(Default)]
struct State {
    metric: usize,
    chosen: usize,
    /// The file that is open, and the line in its middle. Ids would not last from one profile to the next.
    source: Option<(BString, u32)>,
    is_paused: bool,
    message: Option<String>,
    /// The last two files that this session saved, oldest first.
    saved: VecDeque<Metadata>,
}

/// Shows each profile that comes, until `None` does or the user quits. Returns the last table.
pub fn show(
    screen: Screen,
    updates: &Receiver<Option<Profile>>,
    reading: &Reading,
) -> Result<Vec<u8>> {
    let _whole = WholeScreen::take()?;
    let mut state = State::default();
    let mut shown = None::<Profile>;
    let mut last_table = Vec::new();
    loop {
        let mut is_stale = false;
        for update in updates.try_iter() {
            let Some(profile) = update else {
                return Ok(last_table);
            };
            if shown.is_none() {
                state.metric = reading
                    .metric
                    .as_deref()
                    .and_then(|name| profile.metric_named(name))
                    .unwrap_or(0);
            }
            if !state.is_paused || shown.is_none() {
                shown = Some(profile);
                is_stale = true;
            }
        }
        let event = if is_stale || !event::poll(BETWEEN_LOOKS)? {
            None
        } else {
            Some(event::read()?)
        };
        let key = event.as_ref().and_then(Event::as_key_press_event);
        if key.is_some_and(|key| {
            key.code == KeyCode::Char('q')
                || (key.code, key.modifiers) == (KeyCode::Char('c'), KeyModifiers::CONTROL)
        }) {
            return Ok(last_table);
        }
        let Some(profile) = shown.as_mut().filter(|_| is_stale || event.is_some()) else {
            continue;
        };
        let key = key.map(|key| key.code);
        state.metric = (state.metric
            + usize::from(matches!(key, Some(KeyCode::Char('m') | KeyCode::Tab))))
            % profile.metrics.len();
        profile.margin = vec![state.metric];
        let mut view = View::skipping(profile, &reading.selection, &profile.focus.skip);
        view.focus = Focus::of(profile, &profile.focus);
        let report = Report::new(profile, &view);
        let (width, height) = terminal::size()?;
        key.inspect(|&key| state.press(key, &report, height as isize));
        let screen = Screen {
            width: Some(width.into()),
            ..screen
        };
        let page = Page {
            report: &report,
            screen,
            height: height.into(),
            is_paused: state.is_paused,
            message: state.message.as_deref(),
        };
        state.chosen = state.chosen.min(ranked(&report).len().saturating_sub(1));
        let open = state.source.as_ref().map(|(path, line)| {
            report
                .lines
                .files
                .iter()
                .map(|costs| costs.file)
                .find(|&file| profile.files[file].path == *path)
                .map(|file| (file, *line))
        });
        draw(&match open {
            Some(line) => page.source(line)?,
            None => page.ranking(state.chosen)?,
        })?;
        last_table = page.table(None)?;
    }
}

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
    out.write_all(&frame).and_then(|()| out.flush())
}

impl State {
    fn press(&mut self, key: KeyCode, report: &Report, height: isize) {
        self.message = None;
        let step = match key {
            KeyCode::Up | KeyCode::Char('k') => -1,
            KeyCode::Down | KeyCode::Char('j') => 1,
            KeyCode::PageUp => -height / 2,
            KeyCode::PageDown => height / 2,
            _ => 0,
        };
        match (key, &mut self.source) {
            (KeyCode::Char('p' | ' '), _) => self.is_paused ^= true,
            (KeyCode::Char('s'), _) => {
                let saved = self
                    .save(report.profile)
                    .map(|()| format!("Saved as {}.", history::LATEST));
                self.message = Some(saved.unwrap_or_else(|error| format!("{error:#}")));
            }
            (KeyCode::Enter | KeyCode::Esc | KeyCode::Left, Some(_)) => self.source = None,
            (KeyCode::Enter | KeyCode::Right, None) => self.open(report),
            (_, Some((path, line))) => {
                let length = report
                    .profile
                    .files
                    .iter()
                    .filter(|file| file.path == *path)
                    .map(|file| file.lines().len())
                    .max();
                *line = line
                    .saturating_add_signed(step as i32)
                    .min(length.unwrap_or(0) as u32)
                    .max(1);
            }
            (_, None) => self.chosen = self.chosen.saturating_add_signed(step),
        }
    }

    /// One session takes at most two places in the history, so a key that is held down pushes out nothing more.
    fn save(&mut self, profile: &Profile) -> Result<()> {
        let path = Path::new(history::LATEST);
        let expendable = if self.saved.len() == 2 {
            self.saved.pop_front()
        } else {
            None
        };
        OutputFile::in_history(path, expendable)?.save(profile)?;
        self.saved.extend(path.metadata());
        Ok(())
    }

    fn open(&mut self, report: &Report) {
        let Some(row) = ranked(report).get(self.chosen).copied() else {
            return;
        };
        match row
            .frame
            .source_line()
            .map(|(file, line)| (&report.profile.files[file], line))
        {
            Some((file, line)) if file.text.is_some() => {
                self.source = Some((file.path.clone(), line))
            }
            Some((file, _)) => {
                let name = bstr::BStr::new(path::file_name(&file.path));
                self.message = Some(format!(
                    "{name} was not found; --source-dir says where it is."
                ));
            }
            None => self.message = Some("This code has no line.".to_owned()),
        }
    }
}
