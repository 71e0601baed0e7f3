//! Choosing the user's projects for one profile, and sorting its files into them.

use super::{
    FileSystem, OwnCode, is_made_up, may_be_own_binary, may_be_own_file,
    projects::{Owner, Owners, project_around},
};
use bstr::ByteSlice;
use indexmap::IndexSet;
use lineheat_model::profile::{
    FileId, Profile, SourceFile, Table,
    path::{self, as_path},
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::path::{Path, PathBuf};

/// The owner of each file. It is `None` for a file that is in none of the user's projects.
type FileOwners = Table<FileId, Option<Owner>>;

pub struct Search<'a> {
    profile: &'a Profile,
    disk: &'a dyn FileSystem,
    owners: Owners<'a>,
    /// The absolute path of each file that has one, with no symbolic link in its directory.
    real_paths: Table<FileId, Option<PathBuf>>,
    /// The directories in which Go's standard library is installed. A build with `-trimpath` gives the empty path.
    go_roots: FxHashSet<&'a [u8]>,
    /// The files that have the `main` of a program that may be the user's.
    main_files: Vec<FileId>,
}

impl<'a> Search<'a> {
    pub fn new(profile: &'a Profile, disk: &'a dyn FileSystem) -> Self {
        Self {
            profile,
            disk,
            owners: Owners::new(disk),
            real_paths: real_paths(profile, disk),
            go_roots: profile.files.iter().filter_map(go_root_of).collect(),
            main_files: main_files(profile),
        }
    }

    pub fn run(mut self, working_directory: &Path) -> OwnCode {
        let current_project = project_around(self.disk, working_directory);
        let main_files: Vec<FileId> = self
            .main_files
            .iter()
            .copied()
            .filter(|&file| !self.is_go_library(file))
            .collect();
        let mut projects = self.projects_on_this_machine(current_project.clone(), &main_files);
        let mut owners = self.owners_in(&projects);
        if !owners.iter().any(|&owner| owner == Some(Owner::User)) {
            // The sources are in neither project, or are not on this machine, so their paths alone must decide.
            let candidates = self.candidates();
            let known_files = if main_files.is_empty() {
                &candidates
            } else {
                &main_files
            };
            projects = self.projects_or_directories_of(known_files);
            owners = self.owners_in(&projects);
            self.add_owners_of_relative_paths(&mut owners, &candidates);
        }

        let files = owners.map(|&owner| owner == Some(Owner::User));
        projects.retain(|project| self.holds_any_of(project, &files));
        if projects
            .iter()
            .all(|project| Some(project) == current_project.as_ref())
        {
            projects.clear();
        }
        let guessed_libraries = owners
            .entries()
            .filter(|&(_, &owner)| owner == Some(Owner::LikelyLibrary));
        OwnCode {
            files,
            guessed_projects: projects.into_iter().collect(),
            guessed_libraries: guessed_libraries.map(|(file, _)| file).collect(),
        }
    }

    /// Returns the working directory's project, and the project of each `main` that exists outside it.
    fn projects_on_this_machine(
        &self,
        current: Option<PathBuf>,
        main_files: &[FileId],
    ) -> IndexSet<PathBuf> {
        let mut projects: IndexSet<PathBuf> = current.into_iter().collect();
        for &file in main_files {
            if let Some(path) = &self.real_paths[file]
                && self.disk.exists(path)
                && !projects.iter().any(|project| path.starts_with(project))
                && let Some(directory) = path.parent()
            {
                projects.extend(project_around(self.disk, directory));
            }
        }
        projects
    }

    /// Returns the files whose paths allow them to be the user's.
    fn candidates(&self) -> Vec<FileId> {
        let files = self.profile.files.entries();
        files
            .filter(|&(id, file)| may_be_own_file(self.profile, file) && !self.is_go_library(id))
            .map(|(id, _)| id)
            .collect()
    }

    /// Returns the project around each file, or the file's directory if that is not on this machine.
    fn projects_or_directories_of(&self, files: &[FileId]) -> IndexSet<PathBuf> {
        let directories = files
            .iter()
            .filter_map(|&file| self.real_paths[file].as_ref()?.parent());
        directories
            .map(|directory| {
                project_around(self.disk, directory).unwrap_or_else(|| directory.to_owned())
            })
            .collect()
    }

    /// Takes each relative path for a path within the user's project.
    fn add_owners_of_relative_paths(&mut self, owners: &mut FileOwners, candidates: &[FileId]) {
        for &file in candidates {
            if self.real_paths[file].is_none() {
                let relative = as_path(&self.profile.files[file].path);
                owners[file] = Some(self.owners.of_file(Path::new(""), relative));
            }
        }
    }

    fn holds_any_of(&self, project: &Path, files: &Table<FileId, bool>) -> bool {
        self.real_paths.entries().any(|(file, path)| {
            files[file] && path.as_ref().is_some_and(|path| path.starts_with(project))
        })
    }

    fn owners_in(&mut self, projects: &IndexSet<PathBuf>) -> FileOwners {
        let files = &self.profile.files;
        files
            .entries()
            .map(|(file, _)| self.owner_in(projects, file))
            .collect()
    }

    fn owner_in(&mut self, projects: &IndexSet<PathBuf>, id: FileId) -> Option<Owner> {
        let file = &self.profile.files[id];
        let path = self.real_paths[id].as_ref()?;
        if is_made_up(&file.path) || self.is_go_library(id) {
            return None;
        }
        // A binary that was installed from a project is still the user's, but only if its sources are there.
        if !may_be_own_binary(&self.profile.modules[file.module]) && !self.disk.exists(path) {
            return None;
        }
        let enclosing = projects.iter().filter(|project| path.starts_with(project));
        let innermost = enclosing.max_by_key(|project| project.as_os_str().len())?;
        Some(
            self.owners
                .of_file(innermost, path.strip_prefix(innermost).ok()?),
        )
    }

    /// Whether a file belongs to Go's standard library, or to a module that Go fetched.
    fn is_go_library(&self, file: FileId) -> bool {
        let path = &self.profile.files[file].path;
        match self
            .go_roots
            .iter()
            .find(|root| path::strip_prefix(path, root).is_some())
        {
            None => false,
            Some([]) => !self.is_in_main_go_module(path),
            Some(_) => true,
        }
    }

    /// Under `-trimpath`, each path starts with the path of its Go module. A fetched module's also has its version.
    fn is_in_main_go_module(&self, path: &[u8]) -> bool {
        let first_component = path::components(path).next();
        let starts_alike = |&main: &FileId| {
            path::components(&self.profile.files[main].path).next() == first_component
        };
        !path.contains_str("@v") && self.main_files.iter().any(starts_alike)
    }
}

fn real_paths(profile: &Profile, disk: &dyn FileSystem) -> Table<FileId, Option<PathBuf>> {
    let mut real_directories = FxHashMap::<&Path, PathBuf>::default();
    profile.files.map(|file| {
        let path = as_path(file.found_at.as_ref().unwrap_or(&file.path));
        if !path.is_absolute() {
            return None;
        }
        let directory = path.parent()?;
        let real_directory = real_directories.entry(directory).or_insert_with(|| {
            disk.real_path(directory)
                .unwrap_or_else(|| directory.to_owned())
        });
        Some(real_directory.join(path.file_name()?))
    })
}

/// Returns where Go is installed, if `file` is one of the runtime's files that every Go stack passes through.
fn go_root_of(file: &SourceFile) -> Option<&[u8]> {
    let (root, name) = match file.path.rsplit_once_str("/src/runtime/") {
        Some(root_and_name) => root_and_name,
        None => (&b""[..], file.path.strip_prefix(b"runtime/")?),
    };
    (name == b"proc.go" || name.starts_with(b"asm_")).then_some(root)
}

fn main_files(profile: &Profile) -> Vec<FileId> {
    let is_main = profile
        .functions
        .map(|function| is_main_function(&function.name));
    let mut files = IndexSet::new();
    for frame in profile
        .locations
        .iter()
        .flat_map(|location| &location.frames)
    {
        if frame.function.is_some_and(|function| is_main[function]) {
            files.extend(frame.file);
        }
    }
    files.retain(|&id: &FileId| {
        let file = &profile.files[id];
        // `cargo install` builds a program in the directory that its sources were downloaded to.
        let is_from_cargo_install =
            may_be_own_binary(&profile.modules[file.module]) && file.path.contains_str("/.cargo/");
        may_be_own_file(profile, file) || is_from_cargo_install
    });
    files.into_iter().collect()
}

/// Knows the names that C, Go, Fortran and Rust give to `main`.
fn is_main_function(name: &str) -> bool {
    matches!(name, "main" | "main.main" | "MAIN__")
        || matches!(name.split_once("::"), Some((_, "main")))
}
