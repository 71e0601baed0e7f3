//! Finding the project around a directory, and the libraries that were copied into it.

use super::FileSystem;
use lineheat_model::profile::{library, path, wildcard};
use rustc_hash::FxHashMap;
use std::path::{Path, PathBuf};

const REPOSITORY_MARKS: [&str; 4] = [".git", ".hg", ".jj", ".svn"];
const WORKSPACE_MARKS: [&str; 6] = [
    "Cargo.toml",
    "go.work",
    "go.mod",
    "CMakeLists.txt",
    "meson.build",
    "MODULE.bazel",
];
/// The names of directories that hold copied libraries, in lower case and without dashes and underscores.
const VENDOR_DIRECTORIES: [&str; 12] = [
    "vendor",
    "vendored",
    "thirdparty",
    "3rdparty",
    "external",
    "externals",
    "extern",
    "deps",
    "subprojects",
    "vcpkginstalled",
    "sysroot",
    "nlohmann",
];
/// Libraries that come as a file or two, to be dropped among a project's own. `*` is a wildcard.
const DROP_IN_LIBRARIES: [&str; 18] = [
    "sqlite3.c",
    "json.hpp",
    "simdjson.*",
    "yyjson.*",
    "cJSON.c",
    "toml.hpp",
    "pugixml.cpp",
    "tinyxml2.cpp",
    "stb_*.h",
    "lodepng.c*",
    "miniz.c",
    "xxhash.?",
    "httplib.h",
    "mongoose.c",
    "uthash.h",
    "khash.h",
    "doctest.h",
    "catch.hpp",
];

/// Returns the project around a directory: the nearest repository, or else the outermost workspace, or else the
/// directory itself. The root and the system's directories are no projects.
pub fn project_around(disk: &dyn FileSystem, directory: &Path) -> Option<PathBuf> {
    let directory = disk.real_path(directory)?;
    let home = disk.home();
    // A home directory under version control is no project, so the search stops beneath it.
    let ancestors: Vec<&Path> = directory
        .ancestors()
        .take_while(|&ancestor| ancestor.parent().is_some() && Some(ancestor) != home.as_deref())
        .collect();
    let repository = ancestors
        .iter()
        .find(|ancestor| has_any(disk, ancestor, &REPOSITORY_MARKS));
    let workspace = || {
        ancestors
            .iter()
            .rfind(|ancestor| has_any(disk, ancestor, &WORKSPACE_MARKS))
    };
    if let Some(root) = repository.or_else(workspace) {
        return Some(root.to_path_buf());
    }
    let with_final_slash = path::from_path(&directory.join(""));
    let is_shared = directory.parent().is_none() || library::is_third_party(&with_final_slash);
    (!is_shared).then_some(directory)
}

fn has_any(disk: &dyn FileSystem, directory: &Path, names: &[&str]) -> bool {
    names.iter().any(|name| disk.exists(&directory.join(name)))
}

/// Whose a file in a project is.
#[derive(Clone, Copy, PartialEq)]
pub enum Owner {
    User,
    Library,
    /// The file is taken for a library's only because of its name, or because it lies in a nested repository.
    LikelyLibrary,
}

/// Decides whose the files in a project are. It asks the file system about each directory only once.
pub struct Owners<'a> {
    disk: &'a dyn FileSystem,
    directories: FxHashMap<PathBuf, Owner>,
}

impl<'a> Owners<'a> {
    pub fn new(disk: &'a dyn FileSystem) -> Self {
        Self {
            disk,
            directories: FxHashMap::default(),
        }
    }

    /// `relative` is the file's path within the project at `root`.
    pub fn of_file(&mut self, root: &Path, relative: &Path) -> Owner {
        if library::is_in_package(&path::from_path(&Path::new("/").join(relative))) {
            return Owner::Library;
        }
        let mut directory = root.to_owned();
        for name in relative.parent().into_iter().flatten() {
            directory.push(name);
            let owner = *self
                .directories
                .entry(directory.clone())
                .or_insert_with(|| owner_of_directory(self.disk, &directory));
            if owner != Owner::User {
                return owner;
            }
        }
        let name = relative.file_name().unwrap_or_default().to_string_lossy();
        let is_drop_in = DROP_IN_LIBRARIES
            .iter()
            .any(|pattern| wildcard(pattern, &name));
        if is_drop_in && !self.is_repository_of(root, &name) {
            Owner::LikelyLibrary
        } else {
            Owner::User
        }
    }

    /// Whether `root` is the drop-in library's own repository, as `xxHash` is for `xxhash.h`.
    fn is_repository_of(&self, root: &Path, file_name: &str) -> bool {
        let library = file_name
            .split(|character: char| !character.is_alphabetic())
            .next()
            .unwrap_or_default();
        let root_name = root.file_name().unwrap_or_default().to_string_lossy();
        let without_version = root_name.split('-').next().unwrap_or_default();
        without_version.eq_ignore_ascii_case(library) && has_any(self.disk, root, &REPOSITORY_MARKS)
    }
}

fn owner_of_directory(disk: &dyn FileSystem, directory: &Path) -> Owner {
    let name = directory.file_name().unwrap_or_default().to_string_lossy();
    let name = name.to_lowercase().replace(['-', '_'], "");
    // A relative path is of another machine's build, and says nothing about the working directory.
    let holds_any = |names: &[&str]| directory.is_absolute() && has_any(disk, directory, names);
    // Cargo and other tools put CACHEDIR.TAG in the directories that they build in.
    if name.starts_with('.')
        || VENDOR_DIRECTORIES.contains(&name.as_str())
        || holds_any(&["CACHEDIR.TAG"])
    {
        Owner::Library
    } else if holds_any(&REPOSITORY_MARKS) {
        Owner::LikelyLibrary
    } else {
        Owner::User
    }
}
