//! Choosing the user's projects for one profile, and sorting its files into them.

use super::{
    FileSystem, GoLibraries, OwnCode,
    absent::root_of_absent_tree,
    is_made_up, may_be_own_binary, may_be_own_file,
    owners::{Owner, Owners},
    projects::{
        has_any, marked_project_around, possible_roots_above, project_around, project_beneath,
    },
};
use bstr::ByteSlice;
use indexmap::IndexSet;
use lineheat_model::profile::{
    FileId, ModuleId, Profile, Table, library,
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
    go_libraries: GoLibraries<'a>,
}

impl<'a> Search<'a> {
    pub fn new(profile: &'a Profile, disk: &'a dyn FileSystem) -> Self {
        Self {
            profile,
            disk,
            owners: Owners::new(disk),
            real_paths: real_paths(profile, disk),
            go_libraries: GoLibraries::of(profile),
        }
    }

    pub fn run(mut self, working_directory: &Path) -> OwnCode {
        let current_project = project_around(self.disk, working_directory);
        let candidates = self.candidates();
        let main_files = self.main_files(&candidates);
        let mut projects = self.projects_on_this_machine(current_project.clone(), &main_files);
        for &file in &main_files {
            projects.extend(self.unmarked_tree(file, &projects, &candidates));
        }
        let mut owners = self.owners_in(&projects);
        // If the sources are in neither project, or are not on this machine, their paths alone must decide.
        if !has_own_file(&owners) {
            let all_files = self.without_harnesses(&candidates);
            for known_files in [&main_files, &all_files] {
                if !known_files.is_empty() && !has_own_file(&owners) {
                    projects = self.projects_by_path(known_files, &all_files);
                    owners = self.owners_by_path(&projects, &all_files);
                }
            }
        }
        if !has_own_file(&owners) {
            projects = self.inner_projects(&main_files, working_directory);
            owners = self.owners_in(&projects);
        }
        self.add_path_dependencies(&mut owners, &candidates);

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

    /// Returns the files whose paths allow them to be the user's.
    fn candidates(&self) -> Vec<FileId> {
        let files = self.profile.files.entries();
        files
            .filter(|&(id, file)| may_be_own_file(self.profile, file) && !self.is_go_library(id))
            .map(|(id, _)| id)
            .collect()
    }

    /// Returns the files that have the `main` of a program, unless a harness supplied it.
    fn main_files(&self, candidates: &[FileId]) -> Vec<FileId> {
        let module_of = |file: FileId| self.profile.files[file].module;
        let has_candidates: FxHashSet<ModuleId> =
            candidates.iter().copied().map(module_of).collect();
        let mut files = files_with_main(self.profile);
        files.retain(|&id| {
            let file = &self.profile.files[id];
            // `cargo install` builds a program where its sources were downloaded to. If the program has code from
            // anywhere else, that is the user's, and the downloaded `main` is a harness's.
            let is_from_cargo_install = may_be_own_binary(&self.profile.modules[file.module])
                && file.path.contains_str("/.cargo/")
                && !has_candidates.contains(&file.module);
            candidates.contains(&id) || is_from_cargo_install
        });
        self.without_harnesses(&files)
    }

    fn without_harnesses(&self, files: &[FileId]) -> Vec<FileId> {
        let is_harness = |&id: &FileId| {
            let recorded = as_path(&self.profile.files[id].path);
            let path = self.real_paths[id].as_deref().unwrap_or(recorded);
            self.owners.is_harness(path)
        };
        files.iter().copied().filter(|id| !is_harness(id)).collect()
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

    /// Returns the directory that holds both a `main` and its binary, if no mark shows where their project starts and
    /// the binary has sources there that are in none of `projects`.
    fn unmarked_tree(
        &self,
        main_file: FileId,
        projects: &IndexSet<PathBuf>,
        candidates: &[FileId],
    ) -> Option<PathBuf> {
        let directory = self.real_paths[main_file].as_ref()?.parent()?;
        if !self.disk.exists(directory) || marked_project_around(self.disk, directory).is_some() {
            return None;
        }
        let module = self.profile.files[main_file].module;
        let binary_directory = as_path(&self.profile.modules[module].path).parent()?;
        let above_binary = possible_roots_above(self.disk, binary_directory);
        let root = possible_roots_above(self.disk, directory)
            .into_iter()
            .find(|root| *root == binary_directory || above_binary.contains(root))?;
        let is_left_out = |path: &PathBuf| {
            path.starts_with(root) && !projects.iter().any(|project| path.starts_with(project))
        };
        // A binary beside its `main`, or beneath it, says nothing about the directories above.
        let adds_sources = !binary_directory.starts_with(directory)
            && candidates
                .iter()
                .any(|&file| self.real_paths[file].as_ref().is_some_and(is_left_out));
        adds_sources.then(|| root.to_owned())
    }

    /// Returns the project of each of `files`, whether or not the file is on this machine.
    fn projects_by_path(&self, files: &[FileId], candidates: &[FileId]) -> IndexSet<PathBuf> {
        let all_directories = self.directories_of(candidates);
        let mut projects = IndexSet::new();
        for directory in self.directories_of(files) {
            if self.disk.exists(&directory) {
                projects.insert(project_around(self.disk, &directory).unwrap_or(directory));
            } else if !directory
                .ancestors()
                .any(|ancestor| projects.contains(ancestor))
            {
                projects.insert(root_of_absent_tree(&directory, &all_directories));
            }
        }
        projects
    }

    fn directories_of(&self, files: &[FileId]) -> IndexSet<PathBuf> {
        let paths = files
            .iter()
            .filter_map(|&file| self.real_paths[file].as_deref());
        paths.filter_map(Path::parent).map(Path::to_owned).collect()
    }

    /// Returns the projects that hold `main_files` within another project's libraries or generated code.
    ///
    /// A source tree may have been unpacked anywhere, even in the `target` or `third_party` of a repository that has no
    /// code in the profile.
    fn inner_projects(
        &mut self,
        main_files: &[FileId],
        working_directory: &Path,
    ) -> IndexSet<PathBuf> {
        let mut projects = IndexSet::new();
        for directory in self.directories_of(main_files) {
            projects.extend(self.inner_project(&directory, working_directory));
        }
        projects
    }

    fn inner_project(&mut self, directory: &Path, working_directory: &Path) -> Option<PathBuf> {
        let outer = project_around(self.disk, directory)?;
        let limit = self.owners.library_directory_around(&outer, directory)?;
        let inner = project_beneath(self.disk, directory, limit)?;
        let around_user = self
            .disk
            .real_path(working_directory)
            .filter(|here| here.starts_with(limit))
            .and_then(|here| project_beneath(self.disk, &here, limit))
            .filter(|around_user| inner.starts_with(around_user));
        Some(around_user.unwrap_or(inner))
    }

    /// Like [`Self::owners_in`], but also takes each relative path for a path within the user's project.
    fn owners_by_path(
        &mut self,
        projects: &IndexSet<PathBuf>,
        candidates: &[FileId],
    ) -> FileOwners {
        let mut owners = self.owners_in(projects);
        for &file in candidates {
            if self.real_paths[file].is_none() {
                let relative = as_path(&self.profile.files[file].path);
                owners[file] = Some(self.owners.of_file(Path::new(""), relative));
            }
        }
        owners
    }

    /// Gives the user the Rust crates and Go modules that were built from local directories into the user's binaries.
    ///
    /// No manifest has to be read for that. Cargo and Go keep all that they fetch in places that are known, so a package
    /// in any other place is a path dependency, a `replace`ment or a member of a workspace.
    fn add_path_dependencies(&mut self, owners: &mut FileOwners, candidates: &[FileId]) {
        let mut own_file_of = FxHashMap::<ModuleId, PathBuf>::default();
        for (id, file) in self.profile.files.entries() {
            if owners[id] == Some(Owner::User)
                && let Some(path) = &self.real_paths[id]
            {
                own_file_of
                    .entry(file.module)
                    .or_insert_with(|| path.clone());
            }
        }
        for &id in candidates {
            if !matches!(owners[id], Some(Owner::User | Owner::Library))
                && let Some(own_file) = own_file_of.get(&self.profile.files[id].module)
                && let Some(path) = self.real_paths[id].clone()
                && self.is_in_path_dependency(&path, own_file)
            {
                owners[id] = Some(Owner::User);
            }
        }
    }

    /// `own_file` is any file of the user's in the same binary.
    fn is_in_path_dependency(&mut self, file: &Path, own_file: &Path) -> bool {
        let manifest = match file.extension().and_then(|extension| extension.to_str()) {
            Some("rs") => "Cargo.toml",
            Some("go" | "s") => "go.mod",
            _ => return false,
        };
        let mut directories = file.ancestors().skip(1);
        let Some(package) =
            directories.find(|directory| has_any(self.disk, directory, &[manifest]))
        else {
            return false;
        };
        // `cargo vendor` leaves the first of these files, and the second is in Go's standard library.
        let is_fetched = has_any(
            self.disk,
            package,
            &[".cargo-checksum.json", "runtime/proc.go"],
        );
        if is_fetched || library::is_third_party(&path::from_path(file)) {
            return false;
        }
        let shared = own_file
            .ancestors()
            .find(|ancestor| file.starts_with(ancestor));
        shared
            .zip(file.parent())
            .is_some_and(|(shared, directory)| {
                self.owners
                    .library_directory_around(shared, directory)
                    .is_none()
            })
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
    fn is_go_library(&self, id: FileId) -> bool {
        let file = &self.profile.files[id];
        // A trimmed path says less than the place in which the file was found.
        let is_found = self.go_libraries.is_trimmed(file) && file.found_at.is_some();
        !is_found && self.go_libraries.holds(file)
    }
}

fn has_own_file(owners: &FileOwners) -> bool {
    owners.iter().any(|&owner| owner == Some(Owner::User))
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

fn files_with_main(profile: &Profile) -> Vec<FileId> {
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
    files.into_iter().collect()
}

/// Knows the names that C, Go, Fortran and Rust give to `main`.
fn is_main_function(name: &str) -> bool {
    matches!(name, "main" | "main.main" | "MAIN__")
        || matches!(name.split_once("::"), Some((_, "main")))
}
