//! `--focus`: which frame of a stack is charged.

use super::{Site, sites};
use crate::profile::{FileId, Profile, SourceFile, StackId, Table, path};
use bstr::BString;

/// The files in focus. By default none is, and every hit stays where it fell.
#[derive(Default)]
pub struct Focus(Option<Table<FileId, bool>>);

impl Focus {
    /// Files that were compiled or found under any of the normalized `directories`.
    pub fn under(profile: &Profile, directories: &[BString]) -> Self {
        let is_under = |file: &[u8]| directories.iter().any(|directory| path::strip_prefix(file, directory).is_some());
        Self::on(profile, |file| {
            is_under(&file.path) || file.found_at.as_ref().is_some_and(|at| is_under(&path::normalize(at)))
        })
    }

    /// Files that belong to neither the system, a toolchain nor a package manager.
    pub fn on_own_code(profile: &Profile) -> Self {
        Self::on(profile, |file| {
            // A distribution's libraries have relative paths, so their place tells.
            let module = &profile.modules[file.module];
            !(path::is_third_party(&file.path) || path::is_third_party(&module.path) || module.path.starts_with(b"["))
        })
    }

    fn on(profile: &Profile, is_in_focus: impl Fn(&SourceFile) -> bool) -> Self {
        Self(Some(profile.files.map(is_in_focus)).filter(|files| files.iter().any(|&is_in_focus| is_in_focus)))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn holds(&self, file: FileId) -> bool {
        self.0.as_ref().is_some_and(|files| files[file])
    }

    /// The frames of a stack from the charged one outward. There is always one.
    pub fn sites<'a>(&self, profile: &'a Profile, stack: StackId) -> impl Iterator<Item = Site> + use<'a> {
        let in_focus = |site: Site| site.frame.source_line().is_some_and(|(file, _)| self.holds(file));
        let charged = if self.is_empty() { None } else { sites(profile, stack).position(in_focus) };
        sites(profile, stack).skip(charged.unwrap_or(0))
    }
}
