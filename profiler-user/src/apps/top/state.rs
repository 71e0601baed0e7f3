//! The choices that the user of `top` has made, and the keys that change them.

use crate::session::{OutputFile, history};
use anyhow::Result;
use bstr::{BStr, BString};
use crossterm::event::KeyCode;
use lineheat_analysis::query::Table;
use lineheat_model::profile::{Profile, flow::SourceLine, path};
use std::{collections::VecDeque, fs::Metadata, path::Path};

/// One run of `top` takes at most this many places in the history, so that holding `s` down pushes out nothing more.
const MAX_SAVED_FILES: usize = 2;

#[derive(Default)]
pub struct TopState {
    /// The index of the ranked metric.
    pub metric: usize,
    /// The index of the chosen row.
    pub chosen_row: usize,
    /// The source that is shown in place of the ranking.
    pub open_source: Option<OpenSource>,
    pub is_paused: bool,
    /// The answer to the last key.
    pub message: Option<String>,
    /// The files that this run of `top` has saved, oldest first.
    saved_files: VecDeque<Metadata>,
}

pub struct OpenSource {
    /// The file is known by its path, since its id changes from one profile to the next.
    path: BString,
    /// The line in the middle of the screen.
    line: u32,
}

impl OpenSource {
    /// Returns `None` if the file has left the profile.
    pub fn find_in(&self, profile: &Profile, lines: &Table) -> Option<SourceLine> {
        let mut files = lines
            .rows
            .iter()
            .filter_map(|row| row.source_line())
            .map(|(file, _)| file);
        let file = files.find(|&file| profile.files[file].path == self.path)?;
        Some((file, self.line))
    }

    fn scroll(&mut self, profile: &Profile, rows: isize) {
        let copies = profile.files.iter().filter(|file| file.path == self.path);
        let length = copies
            .map(|file| file.lines().len() as u32)
            .max()
            .unwrap_or(0);
        self.line = self
            .line
            .saturating_add_signed(rows as i32)
            .min(length)
            .max(1);
    }
}

impl TopState {
    /// Handles the keys that change the ranking. They must be handled before the ranking is made.
    pub fn press_before_ranking(&mut self, key: KeyCode, profile: &Profile) {
        if matches!(key, KeyCode::Char('m') | KeyCode::Tab) {
            self.metric = (self.metric + 1) % profile.metrics.len();
        }
    }

    /// Handles all other keys. `height` is the number of rows of the terminal.
    pub fn press(&mut self, key: KeyCode, profile: &Profile, lines: &Table, height: u16) {
        self.message = None;
        let half_screen = height as isize / 2;
        let has_source_open = self.open_source.is_some();
        match key {
            KeyCode::Char('p' | ' ') => self.is_paused = !self.is_paused,
            KeyCode::Char('s') => {
                self.message = Some(match self.save(profile) {
                    Ok(()) => format!("Saved as {}.", history::LATEST),
                    Err(error) => format!("{error:#}"),
                });
            }
            KeyCode::Enter | KeyCode::Esc | KeyCode::Left if has_source_open => {
                self.open_source = None
            }
            KeyCode::Enter | KeyCode::Right if !has_source_open => {
                self.open_chosen_row(profile, lines)
            }
            KeyCode::Up | KeyCode::Char('k') => self.move_by(-1, profile),
            KeyCode::Down | KeyCode::Char('j') => self.move_by(1, profile),
            KeyCode::PageUp => self.move_by(-half_screen, profile),
            KeyCode::PageDown => self.move_by(half_screen, profile),
            _ => {}
        }
    }

    fn move_by(&mut self, rows: isize, profile: &Profile) {
        match &mut self.open_source {
            Some(source) => source.scroll(profile, rows),
            None => self.chosen_row = self.chosen_row.saturating_add_signed(rows),
        }
    }

    fn save(&mut self, profile: &Profile) -> Result<()> {
        let path = Path::new(history::LATEST);
        let to_replace = if self.saved_files.len() == MAX_SAVED_FILES {
            self.saved_files.pop_front()
        } else {
            None
        };
        OutputFile::in_history(path, to_replace)?.save(profile)?;
        if let Ok(metadata) = path.metadata() {
            self.saved_files.push_back(metadata);
        }
        Ok(())
    }

    fn open_chosen_row(&mut self, profile: &Profile, lines: &Table) {
        let Some(row) = lines.ranked().get(self.chosen_row) else {
            return;
        };
        let Some((file, line)) = row.source_line() else {
            self.message = Some("This code has no line.".to_owned());
            return;
        };
        let file = &profile.files[file];
        if file.text.is_some() {
            self.open_source = Some(OpenSource {
                path: file.path.clone(),
                line,
            });
        } else {
            let name = BStr::new(path::file_name(&file.path));
            self.message = Some(format!(
                "{name} was not found; --source-dir says where it is."
            ));
        }
    }
}
