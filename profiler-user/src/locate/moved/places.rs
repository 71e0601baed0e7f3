//! Lists the local files that may be a source whose recorded path leads nowhere.
//!
//! A few directories around the binary and the user are probed first, which takes no walk. Only if
//! that fails are the projects around them walked, and then only so far.

use crate::{
    locate::lock,
    ownership::{self, read_manifest},
};
use bstr::{BString, ByteSlice};
use indexmap::IndexSet;
use lineheat_model::profile::path::{self, as_path};
use rustc_hash::FxHashMap;
use std::{
    cmp::Reverse,
    collections::VecDeque,
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

/// A walk of a project ends after this many directory entries. It takes the shallowest first.
const MAX_WALKED_ENTRIES: usize = 50_000;
/// Of a project's files with the right name, only this many are read.
const MAX_NAMESAKES: usize = 32;
/// No more than this many of a path's last components are probed for.
const MAX_SUFFIX_LENGTH: usize = 32;

/// The directories in which one binary's sources are looked for.
#[derive(Default)]
pub struct Places {
    /// The starting directories and their ancestors within their projects, likeliest first.
    roots: IndexSet<PathBuf>,
    /// The repositories and workspaces around the starting directories.
    projects: IndexSet<PathBuf>,
    /// The projects around the starting directories, with or without marks.
    tops: IndexSet<PathBuf>,
    go_modules: Vec<GoModule>,
}

struct GoModule {
    import_path: BString,
    directory: PathBuf,
}

impl Places {
    /// `starts` are the directories of the binary and of the user, likeliest first.
    pub fn around(starts: &[PathBuf]) -> Self {
        let mut places = Self::default();
        for start in starts {
            places.add(start);
        }
        // A build tree may lie outside the project, but CMake notes where its sources are.
        for root in places.roots.clone() {
            if let Some(sources) = cmake_source_directory(&root) {
                places.add(&sources);
            }
        }
        for root in places.roots.clone() {
            places.add_go_modules(&root);
        }
        places
    }

    fn add(&mut self, start: &Path) {
        let Ok(start) = start.canonicalize() else {
            return;
        };
        let marked = ownership::marked_project_around(&start);
        let Some(top) = marked.clone().or_else(|| ownership::project_around(&start)) else {
            return;
        };
        for ancestor in start.ancestors() {
            if ancestor.starts_with(&top) {
                self.roots.insert(ancestor.to_owned());
            }
        }
        self.tops.insert(top);
        match marked {
            Some(project) => {
                self.projects.insert(project);
            }
            None => {
                let above = ownership::possible_roots_above(&start);
                self.roots.extend(above.into_iter().map(Path::to_owned));
            }
        }
    }

    /// Adds the module in `root`, and the local ones that its `go.mod` or `go.work` refers to.
    fn add_go_modules(&mut self, root: &Path) {
        let mut directories = vec![root.to_owned()];
        for manifest in ["go.mod", "go.work"] {
            let text = read_manifest(&root.join(manifest)).unwrap_or_default();
            directories.extend(local_directories(&text).map(|local| root.join(as_path(local))));
        }
        for directory in directories {
            if let Some(import_path) = go_import_path(&directory)
                && let Ok(directory) = directory.canonicalize()
            {
                self.go_modules.push(GoModule {
                    import_path,
                    directory,
                });
            }
        }
    }

    /// Whether the directory of `recorded` is still in one of the projects. Then nothing has moved:
    /// the source was deleted, and any file of its name is another.
    pub fn have_directory_of(&self, recorded: &[u8]) -> bool {
        let Some(directory) = as_path(recorded).parent() else {
            return false;
        };
        self.tops.iter().any(|top| directory.starts_with(top)) && directory.is_dir()
    }

    /// Returns the file that a path from Go's `-trimpath` names in each local module that it fits.
    pub fn in_go_modules(&self, recorded: &[u8]) -> Vec<PathBuf> {
        let mut found = Vec::new();
        for module in &self.go_modules {
            let rest = match recorded.strip_prefix(module.import_path.as_slice()) {
                Some([b'/', rest @ ..]) => rest,
                // A replaced module keeps the version that was required.
                Some([b'@', rest @ ..]) => rest.split_once_str("/").unwrap_or_default().1,
                _ => continue,
            };
            found.push(module.directory.join(as_path(rest)));
        }
        found.retain(|file| file.is_file());
        found
    }

    /// Returns the files that some end of `recorded` names, relative to one of the roots.
    pub fn probe(&self, recorded: &[u8]) -> Vec<PathBuf> {
        let mut suffixes = Vec::new();
        let mut suffix = PathBuf::new();
        for component in path::components(recorded).rev().take(MAX_SUFFIX_LENGTH) {
            if component == b".." {
                break;
            }
            suffix = as_path(component).iter().chain(&suffix).collect();
            suffixes.push(suffix.clone());
        }
        let mut roots: Vec<&Path> = self.roots.iter().map(PathBuf::as_path).collect();
        // A path dependency is often checked out beside its project, and moves with it.
        if recorded.ends_with(b".rs") || recorded.ends_with(b".go") {
            roots.extend(self.projects.iter().filter_map(|project| project.parent()));
        }
        let mut found = Vec::new();
        for root in roots {
            found.extend(suffixes.iter().rev().map(|suffix| root.join(suffix)));
        }
        found.retain(|file| file.is_file());
        found
    }

    /// Returns the files anywhere in the projects that have the file name of `recorded`.
    pub fn search(&self, recorded: &[u8], indexes: &ProjectIndexes) -> Vec<PathBuf> {
        let name = as_path(path::file_name(recorded)).as_os_str();
        let mut found = Vec::new();
        for project in &self.projects {
            found.extend(indexes.of(project).get(name).into_iter().flatten().cloned());
        }
        found.sort_by_cached_key(|file| {
            Reverse(path::shared_suffix(recorded, &path::from_path(file)))
        });
        found.truncate(MAX_NAMESAKES);
        found
    }
}

fn cmake_source_directory(build_tree: &Path) -> Option<PathBuf> {
    let cache = read_manifest(&build_tree.join("CMakeCache.txt"))?;
    let directory = cache
        .lines()
        .find_map(|line| line.strip_prefix(b"CMAKE_HOME_DIRECTORY:INTERNAL="))?;
    Some(as_path(directory).to_owned())
}

fn go_import_path(directory: &Path) -> Option<BString> {
    let text = read_manifest(&directory.join("go.mod"))?;
    let mut words = go_words(&text).skip_while(|&word| word != b"module");
    words.nth(1).map(BString::from)
}

/// Go requires a directory in `replace` to start with a dot or a slash, and `go work use` writes it so.
fn local_directories(manifest: &[u8]) -> impl Iterator<Item = &[u8]> {
    go_words(manifest).filter(|word| word.starts_with(b".") || word.starts_with(b"/"))
}

/// Returns the words of a `go.mod` or `go.work`, without comments and quotes.
fn go_words(manifest: &[u8]) -> impl Iterator<Item = &[u8]> {
    manifest
        .lines()
        .map(|line| line.split_once_str("//").map_or(line, |(code, _)| code))
        .flat_map(|code| code.fields_with(char::is_whitespace))
        .map(|word| word.trim_with(|character| character == '"'))
}

/// The files of a project, by name.
type Index = FxHashMap<OsString, Vec<PathBuf>>;

/// Keeps the index of each project, so that no project is walked twice.
#[derive(Default)]
pub struct ProjectIndexes(Mutex<FxHashMap<PathBuf, Arc<Index>>>);

impl ProjectIndexes {
    fn of(&self, project: &Path) -> Arc<Index> {
        let mut indexes = lock(&self.0);
        let index = indexes
            .entry(project.to_owned())
            .or_insert_with(|| Arc::new(walk(project, MAX_WALKED_ENTRIES)));
        Arc::clone(index)
    }
}

/// Indexes the `max_entries` shallowest entries under `root`. It follows no link to a directory.
fn walk(root: &Path, max_entries: usize) -> Index {
    let mut index = Index::default();
    let mut directories = VecDeque::from([root.to_owned()]);
    let mut remaining = max_entries;
    while remaining > 0
        && let Some(directory) = directories.pop_front()
    {
        let entries = fs::read_dir(directory).into_iter().flatten().flatten();
        for entry in entries.take(remaining) {
            remaining -= 1;
            let path = entry.path();
            if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                index.entry(entry.file_name()).or_default().push(path);
            } else if is_worth_walking(&path) {
                directories.push_back(path);
            }
        }
    }
    index
}

/// False for hidden directories, caches such as cargo's `target`, and lineheat's annotated copies.
fn is_worth_walking(directory: &Path) -> bool {
    let name = directory.file_name().unwrap_or_default().as_encoded_bytes();
    let is_earlier_output = name.starts_with(b"profile-") && directory.join("source").is_dir();
    !name.starts_with(b".")
        && name != b"node_modules"
        && !is_earlier_output
        && !directory.join("CACHEDIR.TAG").exists()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_walk_ends_at_its_limit_and_takes_shallow_files_first() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("a/b")).unwrap();
        for file in ["top.c", "a/middle.c", "a/b/deep.c"] {
            fs::write(root.path().join(file), "").unwrap();
        }
        let names = |max_entries| {
            let mut names: Vec<_> = walk(root.path(), max_entries).into_keys().collect();
            names.sort();
            names
        };
        assert_eq!(names(2), ["top.c"]);
        assert_eq!(names(4), ["middle.c", "top.c"]);
        assert_eq!(names(5), ["deep.c", "middle.c", "top.c"]);
    }
}
