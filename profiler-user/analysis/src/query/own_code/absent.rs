//! Guessing from paths alone where a project starts, when its sources are not on this machine.

use indexmap::IndexSet;
use std::path::{Path, PathBuf};

/// The directories in which projects commonly keep a `main`.
const PROGRAM_DIRECTORIES: [&str; 9] = [
    "src", "cmd", "apps", "tools", "examples", "benches", "bench", "tests", "test",
];

/// Returns the root of the project that holds `directory`. It is the highest ancestor that `directory` shares with one
/// of the other source directories, as long as that ancestor may be one project.
pub fn root_of_absent_tree(directory: &Path, all_directories: &IndexSet<PathBuf>) -> PathBuf {
    let mut root = conventional_root(directory).unwrap_or(directory);
    for other in all_directories {
        if let Some(shared) = root
            .ancestors()
            .find(|ancestor| other.starts_with(ancestor))
            && may_be_one_project(shared)
        {
            root = shared;
        }
    }
    root.to_owned()
}

/// Returns the directory above `src`, `cmd` or the like.
fn conventional_root(directory: &Path) -> Option<&Path> {
    let program_directory = directory.ancestors().find(|ancestor| {
        PROGRAM_DIRECTORIES
            .iter()
            .any(|name| ancestor.ends_with(name))
    })?;
    let root = program_directory.parent()?;
    let is_shared =
        root == "/" || holds_many_projects(root) || holds_many_projects(program_directory);
    (!is_shared).then_some(root)
}

/// A directory directly under the root, such as `/build`, often holds a project's libraries too.
fn may_be_one_project(directory: &Path) -> bool {
    directory.ancestors().nth(2).is_some() && !holds_many_projects(directory)
}

/// Whether a directory is a user's home, or the `src` of a user, of the system or of a GOPATH.
fn holds_many_projects(directory: &Path) -> bool {
    let is_home =
        |path: &Path| path == "/root" || path.parent().is_some_and(|parent| parent == "/home");
    let is_shared = |path: &Path| is_home(path) || path == "/usr" || path.ends_with("go");
    is_home(directory) || (directory.ends_with("src") && directory.parent().is_some_and(is_shared))
}
