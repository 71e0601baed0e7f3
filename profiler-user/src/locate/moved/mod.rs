//! Finds the user's sources when their recorded paths do not lead to them, as after a prefix map,
//! Go's `-trimpath`, a build on another machine, or a move of the checkout.
//!
//! [`places`] lists the files around the binary and the user whose paths end like a recorded path.
//! [`evidence`] compares their text with the debuginfo, and [`choice`] picks the ones that agree.

mod choice;
mod evidence;
mod places;
#[cfg(test)]
mod tests;

pub use places::{Places, ProjectIndexes};

use super::{
    snapshots::{Snapshots, SourceText},
    source_search::BAZEL_BUILD_DIRECTORY,
    trust::TrustedDirectories,
};
use bstr::BString;
use choice::{Mapping, Match, MissingSource};
use evidence::{Expectations, Verdict};
use indexmap::IndexMap;
use lineheat_analysis::query::own_code::{self, GoLibraries};
use lineheat_model::profile::{
    FileId, Module, ModuleId, Profile, SourceFile, library,
    path::{self, as_path},
};
use rustc_hash::FxHashMap;
use std::path::{Path, PathBuf};

/// The local file that a source's recorded path stands for.
#[derive(Debug, PartialEq)]
pub struct MovedSource {
    pub path: PathBuf,
    /// Whether the file is where its relative path leads from the working directory.
    pub is_in_working_directory: bool,
    /// The path that the profile should show, if the recorded one has a build directory in front by mistake.
    pub corrected_path: Option<BString>,
}

/// The search for the moved sources of one profile.
pub struct MovedSources<'a> {
    pub profile: &'a Profile,
    pub snapshots: &'a Snapshots,
    pub indexes: &'a ProjectIndexes,
    pub working_directory: &'a Path,
    /// The directory whose project is the user's. It is usually the working directory.
    pub project: &'a Path,
    /// The limits on what may be read, if the profile was recorded elsewhere.
    pub trusted: Option<&'a TrustedDirectories>,
}

impl MovedSources<'_> {
    /// Looks for each of `missing`, which are the files that are not at their recorded paths.
    pub fn find(&self, missing: &[FileId]) -> IndexMap<FileId, MovedSource> {
        let mut found = IndexMap::new();
        if missing.is_empty() {
            return found;
        }
        let go_libraries = GoLibraries::of(self.profile);
        let expectations = evidence::expectations(self.profile, missing.iter().copied());
        let mut by_module = IndexMap::<ModuleId, Vec<FileId>>::new();
        for &id in missing {
            let module = self.profile.files[id].module;
            by_module.entry(module).or_default().push(id);
        }
        for (module, files) in by_module {
            let module = &self.profile.modules[module];
            let search = ModuleSearch {
                all: self,
                module,
                places: Places::around(&self.starting_directories(module)),
                go_libraries: &go_libraries,
                expectations: &expectations,
            };
            found.extend(search.run(&files));
        }
        found
    }

    fn starting_directories(&self, module: &Module) -> Vec<PathBuf> {
        let mut directories = Vec::new();
        // A profile from elsewhere can claim any path for its binary.
        if self.trusted.is_none() || as_path(&module.path).starts_with(self.working_directory) {
            directories.extend(as_path(&module.path).parent().map(Path::to_owned));
        }
        directories.push(self.working_directory.to_owned());
        directories.push(self.project.to_owned());
        directories
    }

    fn may_read(&self, path: &Path) -> bool {
        self.trusted.is_none_or(|trusted| trusted.allow(path))
    }
}

/// Whether a source is worth looking for, if it is not at its recorded path.
pub fn may_have_moved(module: &Module, recorded: &[u8], working_directory: &Path) -> bool {
    is_searched_for(module, recorded)
        || path_in_working_directory(module, recorded, working_directory).is_some()
}

fn is_searched_for(module: &Module, recorded: &[u8]) -> bool {
    // The C library's start-up code is linked into every program, and some systems give it debuginfo.
    let is_from_glibc = path::components(recorded).any(|name| matches!(name, b"sysdeps" | b"csu"));
    (own_code::may_have_own_sources(module) || is_installed_program(module))
        && own_code::may_be_remapped_own_path(recorded)
        && !is_from_glibc
}

/// A container image or a package may put the user's own program among the system's.
fn is_installed_program(module: &Module) -> bool {
    let directory = as_path(&module.path).parent();
    directory.is_some_and(|directory| directory.ends_with("bin") || directory.ends_with("sbin"))
        && !library::is_toolchain(&module.path)
}

/// Returns where a relative path leads from the working directory, if it can be meant that way.
pub fn path_in_working_directory(
    module: &Module,
    recorded: &[u8],
    working_directory: &Path,
) -> Option<PathBuf> {
    if let Some(relative) = recorded.strip_prefix(BAZEL_BUILD_DIRECTORY) {
        return Some(working_directory.join(as_path(relative)));
    }
    // A relative path can mean the working directory only for a program that was built here.
    let was_built_here = working_directory.parent().is_some()
        && as_path(&module.path).starts_with(working_directory);
    (was_built_here && !recorded.starts_with(b"/"))
        .then(|| working_directory.join(as_path(recorded)))
}

/// The search for the moved sources of one binary.
struct ModuleSearch<'a> {
    all: &'a MovedSources<'a>,
    module: &'a Module,
    places: Places,
    go_libraries: &'a GoLibraries<'a>,
    expectations: &'a FxHashMap<FileId, Expectations>,
}

impl ModuleSearch<'_> {
    fn run(&self, files: &[FileId]) -> Vec<(FileId, MovedSource)> {
        let mut sources: Vec<MissingSource> =
            files.iter().filter_map(|&id| self.probe(id)).collect();
        let mut chosen = choice::choose(&sources);
        let is_incomplete = sources
            .iter()
            .any(|source| !chosen.contains_key(&source.id));
        // Most of the system's programs are not the user's, so they are worth a walk only after a first success.
        if is_incomplete && (own_code::may_have_own_sources(self.module) || !chosen.is_empty()) {
            for source in &mut sources {
                self.add_matches_from_walk(source);
            }
            chosen = choice::choose(&sources);
        }
        let mut found = Vec::new();
        for &id in files {
            let recorded = &self.file(id).path;
            let here = path_in_working_directory(self.module, recorded, self.all.working_directory);
            let path = chosen
                .remove(&id)
                .or_else(|| here.clone().filter(|here| self.is_plausible(id, here)));
            if let Some(path) = path {
                let source = MovedSource {
                    is_in_working_directory: here.as_ref() == Some(&path),
                    corrected_path: without_build_directory(self.file(id), &path),
                    path,
                };
                found.push((id, source));
            }
        }
        found
    }

    fn file(&self, id: FileId) -> &SourceFile {
        &self.all.profile.files[id]
    }

    /// Returns `None` for a file that is known to be a library's, or to have been deleted.
    fn probe(&self, id: FileId) -> Option<MissingSource> {
        let file = self.file(id);
        if !is_searched_for(self.module, &file.path) || self.places.have_directory_of(&file.path) {
            return None;
        }
        let mut paths = Vec::new();
        if self.go_libraries.is_trimmed(file) {
            paths = self.places.in_go_modules(&file.path);
        }
        if paths.is_empty() {
            if self.go_libraries.holds(file) {
                return None;
            }
            paths = self.places.probe(&file.path);
        }
        let mut source = MissingSource {
            id,
            recorded: file.path.clone(),
            matches: Vec::new(),
        };
        self.add_matches(&mut source, paths, false);
        Some(source)
    }

    fn add_matches_from_walk(&self, source: &mut MissingSource) {
        let paths = self.places.search(&source.recorded, self.all.indexes);
        self.add_matches(source, paths, true);
    }

    fn add_matches(&self, source: &mut MissingSource, paths: Vec<PathBuf>, is_from_walk: bool) {
        for path in paths {
            let is_new = source.matches.iter().all(|known| known.path != path);
            if is_new && self.all.may_read(&path) {
                source.matches.push(Match {
                    verdict: self.judge(source.id, &path),
                    path,
                    is_from_walk,
                });
            }
        }
    }

    /// Whether nothing speaks against the file at which a relative path points.
    fn is_plausible(&self, id: FileId, path: &Path) -> bool {
        if !path.exists() || self.go_libraries.holds(self.file(id)) {
            return false;
        }
        // The caller refuses a file that may not be read, and says so.
        !self.all.may_read(path) || self.judge(id, path) != Verdict::Namesake
    }

    fn judge(&self, id: FileId, path: &Path) -> Verdict {
        let snapshot = self.all.snapshots.get(&self.module.id, path);
        let Some(text) = snapshot.or_else(|| SourceText::read(path).ok()) else {
            return Verdict::Unknown;
        };
        let verdict = self.expectations[&id].judge(self.file(id), &text.bytes);
        log::info!(
            "source {}: {} is {verdict}",
            self.file(id).path,
            path.display()
        );
        verdict
    }
}

/// Returns the path within the project, if the recorded path is that with a build directory in front.
///
/// A prefix map to `.` makes both the compiler's directory and the source's path relative to the
/// project's root, and DWARF joins the two. One header would then have a path for each directory.
fn without_build_directory(file: &SourceFile, local: &Path) -> Option<BString> {
    let mapping = Mapping::between(&file.path, local);
    let has_build_directory = mapping.from.is_relative()
        && !mapping.from.as_os_str().is_empty()
        && !mapping.from.starts_with("..")
        && mapping.to.join(mapping.from).is_dir();
    let within_project = local.strip_prefix(mapping.to).ok()?;
    has_build_directory.then(|| path::from_path(within_project))
}
