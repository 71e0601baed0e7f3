//! Telling the user's files in a project from the libraries and the generated code that lie in it too.

use super::{
    FileSystem,
    projects::{REPOSITORY_MARKS, has_any, is_build_tree, is_marked, name_stem, project_names},
};
use lineheat_model::profile::{library, path, wildcard};
use rustc_hash::FxHashMap;
use std::path::{Path, PathBuf};

/// The names of directories that hold copied libraries, in lower case and without dashes and underscores.
const VENDOR_DIRECTORIES: [&str; 11] = [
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
];
/// The names of directories that hold one well-known library's headers.
const HEADER_DIRECTORIES: [&str; 2] = ["nlohmann", "catch2"];
/// Cargo and other tools put `CACHEDIR.TAG` in the directories that they build in. Cargo does so only if it made the
/// directory, but it always keeps `.fingerprint` beside the output of build scripts.
const CACHE_MARKS: [&str; 2] = ["CACHEDIR.TAG", ".fingerprint"];
/// Files by which a copy of GoogleTest, Google Benchmark or Catch2 is known, whatever its directory is called.
const HARNESS_MARKS: [&str; 4] = [
    "src/gtest.cc",
    "src/gmock.cc",
    "src/benchmark_runner.cc",
    "src/catch2/catch_session.cpp",
];
/// The single-file editions of test and benchmark harnesses. `*` is a wildcard.
const HARNESS_FILES: [&str; 7] = [
    "doctest.h",
    "catch.hpp",
    "catch_amalgamated.?pp",
    "gtest.h",
    "gtest-all.cc",
    "gtest_main.cc",
    "nanobench.h",
];
/// Libraries that come as a file or two, to be dropped among a project's own. `*` is a wildcard.
const DROP_IN_LIBRARIES: [&str; 16] = [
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
];

/// Whose a file in a project is.
#[derive(Clone, Copy, PartialEq)]
pub enum Owner {
    User,
    /// The file is a library's, or a build generated it.
    Library,
    /// The file is taken for a library's only because of its name, or because it lies in a nested repository.
    LikelyLibrary,
}

/// Decides whose the files in a project are. It asks the file system about each directory only once.
pub struct Owners<'a> {
    disk: &'a dyn FileSystem,
    directories: FxHashMap<PathBuf, Owner>,
    /// Whether each project's root is a build tree that lies outside the sources.
    build_trees: FxHashMap<PathBuf, bool>,
    names: FxHashMap<PathBuf, Vec<String>>,
}

impl<'a> Owners<'a> {
    pub fn new(disk: &'a dyn FileSystem) -> Self {
        Self {
            disk,
            directories: FxHashMap::default(),
            build_trees: FxHashMap::default(),
            names: FxHashMap::default(),
        }
    }

    /// `relative` is the file's path within the project at `root`.
    pub fn of_file(&mut self, root: &Path, relative: &Path) -> Owner {
        if library::is_in_package(&path::from_path(&Path::new("/").join(relative)))
            || self.is_only_a_build_tree(root)
        {
            return Owner::Library;
        }
        let mut directory = root.to_owned();
        for name in relative.parent().into_iter().flatten() {
            directory.push(name);
            let name = name.to_string_lossy();
            if HEADER_DIRECTORIES.contains(&&*name) && !self.is_project_of(root, &name) {
                return Owner::Library;
            }
            let owner = self.of_directory(&directory);
            if owner != Owner::User {
                return owner;
            }
        }
        let name = relative.file_name().unwrap_or_default().to_string_lossy();
        if matches_any(&HARNESS_FILES, &name) && !self.is_project_of(root, &name) {
            Owner::Library
        } else if matches_any(&DROP_IN_LIBRARIES, &name) && !self.is_at_home(root, relative, &name)
        {
            Owner::LikelyLibrary
        } else {
            Owner::User
        }
    }

    /// Returns the innermost directory of libraries or of generated code that is around `directory` and beneath `root`.
    pub fn library_directory_around<'p>(
        &mut self,
        root: &Path,
        directory: &'p Path,
    ) -> Option<&'p Path> {
        directory
            .ancestors()
            .take_while(|&ancestor| ancestor != root && ancestor.starts_with(root))
            .find(|ancestor| self.of_directory(ancestor) == Owner::Library)
    }

    /// Whether a file is part of a test or benchmark harness, inside a project or not.
    pub fn is_harness(&self, file: &Path) -> bool {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let mut directories = file.ancestors().skip(1);
        matches_any(&HARNESS_FILES, &name)
            || directories.any(|directory| has_any(self.disk, directory, &HARNESS_MARKS))
    }

    fn of_directory(&mut self, directory: &Path) -> Owner {
        *self
            .directories
            .entry(directory.to_owned())
            .or_insert_with(|| owner_of_directory(self.disk, directory))
    }

    fn is_only_a_build_tree(&mut self, root: &Path) -> bool {
        *self.build_trees.entry(root.to_owned()).or_insert_with(|| {
            root.is_absolute() && is_build_tree(self.disk, root) && !is_marked(self.disk, root)
        })
    }

    /// Whether a drop-in library's file lies in that library's own source tree, and not in a project that uses it.
    fn is_at_home(&mut self, root: &Path, relative: &Path, file_name: &str) -> bool {
        if self.is_project_of(root, file_name) {
            return true;
        }
        let Some(top_directory) = relative.parent().and_then(|parent| parent.iter().next()) else {
            return false;
        };
        // The root may be a mere directory, into which the library was unpacked beside a small driver.
        let top_directory = root.join(top_directory);
        !is_marked(self.disk, root)
            && is_marked(self.disk, &top_directory)
            && self.is_project_of(&top_directory, file_name)
    }

    /// Whether the project at `root` is named after a library, as `xxHash-0.8` is after `xxhash.h`.
    fn is_project_of(&mut self, root: &Path, library: &str) -> bool {
        let names = self
            .names
            .entry(root.to_owned())
            .or_insert_with(|| project_names(self.disk, root));
        // The project of `json.hpp` calls itself `nlohmann_json`.
        let is_nlohmann = library == "json.hpp" && names.iter().any(|name| name == "nlohmann");
        is_nlohmann || names.contains(&name_stem(library))
    }
}

fn matches_any(patterns: &[&str], name: &str) -> bool {
    patterns.iter().any(|pattern| wildcard(pattern, name))
}

fn owner_of_directory(disk: &dyn FileSystem, directory: &Path) -> Owner {
    let name = directory.file_name().unwrap_or_default().to_string_lossy();
    let plain_name = name.to_lowercase().replace(['-', '_'], "");
    if name.starts_with('.')
        || VENDOR_DIRECTORIES.contains(&plain_name.as_str())
        || is_made_by_a_build(disk, directory, &name)
        || has_any(disk, directory, &HARNESS_MARKS)
    {
        Owner::Library
    } else if has_any(disk, directory, &REPOSITORY_MARKS) {
        Owner::LikelyLibrary
    } else {
        Owner::User
    }
}

fn is_made_by_a_build(disk: &dyn FileSystem, directory: &Path, name: &str) -> bool {
    if matches!(name, "CMakeFiles" | "bazel-out") {
        return true;
    }
    if !directory.is_absolute() {
        return false;
    }
    // CMake's ExternalProject keeps `NAME-stamp` beside the sources that it fetched, even in an in-source build.
    let is_external_project = disk.exists(&directory.with_file_name(format!("{name}-stamp")));
    is_external_project || is_build_tree(disk, directory) || has_any(disk, directory, &CACHE_MARKS)
}
