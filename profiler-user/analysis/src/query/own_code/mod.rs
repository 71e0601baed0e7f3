//! The rule that tells the user's own source files from all others.
//!
//! A *project* is the repository or workspace around a directory. The user's code is the code of the project around
//! the working directory, and of the project around each program's `main`. The path dependencies of those projects
//! count too. Libraries that were copied into a project, test harnesses and the output of builds do not.
//!
//! [`OwnCode::find`] applies the rule once for a profile, and its caller stores the result in each file's `is_own`.
//! Everything else reads that mark, usually through a [`Focus`]. While a recording is still going on, there are no
//! marks yet. Code that runs then asks the `may_…` functions here, which do not look at the disk.

mod absent;
mod go;
mod owners;
mod projects;
mod search;
#[cfg(test)]
mod tests;

pub use go::GoLibraries;
pub use projects::{marked_project_around, possible_roots_above, project_around};

use super::{Focus, Tally, View, percent};
use lineheat_model::profile::{
    FileId, Module, ModuleKind, Profile, SourceFile, Table, library, path,
};
use std::path::{Path, PathBuf};

/// The guessed libraries are worth a message if this share of the ranked metric, in percent, passes through them.
const SIGNIFICANT_GUESS_SHARE: f64 = 20.0;

/// The questions that the rule asks of the machine.
pub trait FileSystem {
    /// Whether a file or a directory exists.
    fn exists(&self, path: &Path) -> bool;
    /// Returns the absolute path without symbolic links, or `None` if nothing is there.
    fn real_path(&self, path: &Path) -> Option<PathBuf>;
    /// Returns the real path of the user's home directory.
    fn home(&self) -> Option<PathBuf>;
    /// Returns the text of a small file that describes a project, such as `CMakeLists.txt`.
    fn read_manifest(&self, path: &Path) -> Option<String>;
}

/// The user's own files, and the guesses that were made in finding them.
pub struct OwnCode {
    /// Whether each file is the user's.
    pub files: Table<FileId, bool>,
    /// All the projects that count as the user's, for a note. The list is empty if the only one is the project around
    /// the working directory, which needs no note.
    pub guessed_projects: Vec<PathBuf>,
    /// The files that count as library code only because of their names, or because they lie in a nested repository.
    pub guessed_libraries: Vec<FileId>,
}

impl OwnCode {
    /// Applies the rule to every file of a profile.
    pub fn find(profile: &Profile, working_directory: &Path, disk: &dyn FileSystem) -> Self {
        search::Search::new(profile, disk).run(working_directory)
    }

    /// Returns the costliest of the guessed libraries, if enough cost passes through them for a wrong guess to matter.
    pub fn significant_guessed_library(&self, profile: &Profile, view: &View) -> Option<FileId> {
        if self.guessed_libraries.is_empty() {
            return None;
        }
        let focus = Focus::of(profile, &profile.focus);
        let mut costs = Tally::default();
        for sample in &view.samples {
            // The frames come innermost first, so these are the ones that the user's code called.
            let callees = sample
                .frames
                .sites(profile)
                .take_while(|&site| !focus.holds_site(site));
            let mut files = callees.filter_map(|site| site.frame.file);
            if let Some(file) = files.find(|file| self.guessed_libraries.contains(file)) {
                costs.add(file, sample.amounts[view.ranked]);
            }
        }
        let costs = costs.ranked();
        let sum = costs.iter().map(|(_, cost)| cost).sum();
        let &(costliest, _) = costs.first()?;
        (percent(sum, view.total(view.ranked)) >= SIGNIFICANT_GUESS_SHARE).then_some(costliest)
    }
}

/// Whether a source could be the user's, judging by its path.
pub fn may_be_own_path(source: &[u8]) -> bool {
    !is_made_up(source) && !library::is_third_party(source)
}

/// Like [`may_be_own_path`], for a path that does not exist here. A prefix map can turn a project's `lib/a.c` into
/// `/lib/a.c`, so such a path does not have to be the system's.
pub fn may_be_remapped_own_path(source: &[u8]) -> bool {
    !is_made_up(source) && !library::is_packaged_source(source)
}

/// Whether a source could be the user's, judging by its path and by the module that it was built into.
pub fn may_be_own_file(profile: &Profile, file: &SourceFile) -> bool {
    // A distribution's libraries have relative source paths, so only the module's path gives them away.
    may_be_own_binary(&profile.modules[file.module]) && may_be_own_path(&file.path)
}

/// Whether the user may have built a module, and run it from where it was built.
pub fn may_be_own_binary(module: &Module) -> bool {
    module.kind == ModuleKind::File
        && !library::is_third_party(&module.path)
        && !library::is_runtime(module)
}

/// Like [`may_be_own_binary`], but also true of a module that `make install` put under `/usr/local`.
pub fn may_have_own_sources(module: &Module) -> bool {
    may_be_own_binary(module) || module.path.starts_with(b"/usr/local/")
}

/// Whether the toolchain made up the file, as Go does `<autogenerated>`, the `main` of a test and cgo's glue.
fn is_made_up(source: &[u8]) -> bool {
    let name = path::file_name(source);
    name.starts_with(b"<") || name == b"_testmain.go" || name.starts_with(b"_cgo_")
}
