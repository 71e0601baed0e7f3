//! Marking the user's own files in a profile.
//!
//! The rule is in [`lineheat_analysis::query::own_code`]. This module gives it this machine's file system, and tells
//! the user where it had to guess.

use bstr::BStr;
use lineheat_analysis::query::{
    View,
    own_code::{self, FileSystem, OwnCode},
};
use lineheat_model::profile::{Profile, path};
use std::{
    env, fs,
    path::{Path, PathBuf},
};

const MAX_PROJECTS_NAMED: usize = 3;
const MAX_MANIFEST_BYTES: u64 = 4 << 20;

struct LocalFileSystem;

impl FileSystem for LocalFileSystem {
    fn exists(&self, path: &Path) -> bool {
        path.exists()
    }

    fn real_path(&self, path: &Path) -> Option<PathBuf> {
        path.canonicalize().ok()
    }

    fn home(&self) -> Option<PathBuf> {
        self.real_path(&env::home_dir()?)
    }

    fn read_manifest(&self, path: &Path) -> Option<String> {
        let text = read_manifest(path)?;
        Some(String::from_utf8_lossy(&text).into_owned())
    }
}

/// Returns the repository or workspace around a directory of this machine.
pub fn project_around(directory: &Path) -> Option<PathBuf> {
    own_code::project_around(&LocalFileSystem, directory)
}

/// Like [`project_around`], but gives `None` for a mere directory, which may hold anything.
pub fn marked_project_around(directory: &Path) -> Option<PathBuf> {
    own_code::marked_project_around(&LocalFileSystem, directory)
}

/// Returns the directories above `directory` that may be the root of a project with no marks, nearest first.
pub fn possible_roots_above(directory: &Path) -> Vec<&Path> {
    own_code::possible_roots_above(&LocalFileSystem, directory)
}

/// Reads a file that describes a project, such as `go.mod`. One that is missing or huge gives `None`.
pub fn read_manifest(path: &Path) -> Option<Vec<u8>> {
    // Opening a FIFO would block.
    let metadata = fs::metadata(path).ok()?;
    if !metadata.is_file() || metadata.len() > MAX_MANIFEST_BYTES {
        return None;
    }
    fs::read(path).ok()
}

/// Sets `is_own` in each file that has no mark yet, and returns notes about the guesses that were made.
///
/// The marks of a saved profile stay, since its project may be on another machine. `start` stands in for the working
/// directory.
pub fn mark(profile: &mut Profile, view: &View, start: Option<&Path>) -> Vec<String> {
    if profile.files.iter().all(|file| file.is_own.is_some()) {
        return Vec::new();
    }
    let is_first_time = profile.files.iter().all(|file| file.is_own.is_none());
    let found = OwnCode::find(profile, start.unwrap_or(Path::new(".")), &LocalFileSystem);
    for (file, &is_own) in profile.files.iter_mut().zip(found.files.iter()) {
        file.is_own.get_or_insert(is_own);
    }
    let mut notes = Vec::new();
    if is_first_time && profile.focus.own {
        notes.extend(guessed_projects_note(&found.guessed_projects));
        if let Some(file) = found.significant_guessed_library(profile, view) {
            let name = BStr::new(path::file_name(&profile.files[file].path));
            notes.push(format!(
                "{name} was taken for a library's; `--focus DIR` counts all in DIR as yours"
            ));
        }
    }
    notes
}

fn guessed_projects_note(projects: &[PathBuf]) -> Option<String> {
    if projects.is_empty() {
        return None;
    }
    let named: Vec<_> = projects
        .iter()
        .take(MAX_PROJECTS_NAMED)
        .map(|root| root.to_string_lossy())
        .collect();
    let mut list = named.join(", ");
    if projects.len() > named.len() {
        list += &format!(" and {} more", projects.len() - named.len());
    }
    Some(format!(
        "the code in {list} was taken for yours; --focus DIR chooses other code"
    ))
}
