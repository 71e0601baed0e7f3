//! Finding the project around a directory, and what it is called.

use super::FileSystem;
use lineheat_model::profile::{library, path};
use std::path::{Path, PathBuf};

pub const REPOSITORY_MARKS: [&str; 4] = [".git", ".hg", ".jj", ".svn"];
const WORKSPACE_MARKS: [&str; 11] = [
    "Cargo.toml",
    "go.work",
    "go.mod",
    "CMakeLists.txt",
    "meson.build",
    "MODULE.bazel",
    "WORKSPACE.bazel",
    "configure.ac",
    "configure.in",
    "build.zig",
    "debian/changelog",
];
const MAKEFILES: [&str; 3] = ["Makefile", "makefile", "GNUmakefile"];
/// Everyone leaves files in these directories, so a stray manifest there makes no project.
const TEMPORARY_DIRECTORIES: [&str; 2] = ["/tmp", "/var/tmp"];
/// In a project with no marks, `main` and the binary are taken to lie no deeper than this, as in `build/bin`.
const MAX_UNMARKED_DEPTH: usize = 2;

/// A file that a build system leaves at the top of its build tree.
struct BuildTreeMark {
    output: &'static str,
    /// A directory that has this file too was built in place, and so holds the user's sources.
    input: &'static str,
}

const BUILD_TREE_MARKS: [BuildTreeMark; 3] = [
    BuildTreeMark {
        output: "CMakeCache.txt",
        input: "CMakeLists.txt",
    },
    BuildTreeMark {
        output: "meson-private",
        input: "meson.build",
    },
    BuildTreeMark {
        output: "config.status",
        input: "configure",
    },
];

/// A file that states a project's name, and the text in lower case that comes before the name.
struct NameDeclaration {
    file: &'static str,
    introduction: &'static str,
}

const NAME_DECLARATIONS: [NameDeclaration; 5] = [
    NameDeclaration {
        file: "CMakeLists.txt",
        introduction: "project",
    },
    NameDeclaration {
        file: "meson.build",
        introduction: "project",
    },
    NameDeclaration {
        file: "configure.ac",
        introduction: "ac_init",
    },
    NameDeclaration {
        file: "debian/control",
        introduction: "source:",
    },
    NameDeclaration {
        file: "README.md",
        introduction: "# ",
    },
];

/// Returns the [marked project](marked_project_around) around a directory, or else the directory itself. The root and
/// the system's directories are no projects.
pub fn project_around(disk: &dyn FileSystem, directory: &Path) -> Option<PathBuf> {
    project_beneath(disk, directory, Path::new("/"))
}

/// Returns the nearest repository around a directory, or else the outermost workspace, or else the top of a tree of
/// makefiles. Unlike a mere directory, such a project is known to hold source code.
pub fn marked_project_around(disk: &dyn FileSystem, directory: &Path) -> Option<PathBuf> {
    marked_project_beneath(disk, &disk.real_path(directory)?, Path::new("/"))
}

/// Returns the directories above `directory` that may be the root of a project with no marks, nearest first.
pub fn possible_roots_above<'a>(disk: &dyn FileSystem, directory: &'a Path) -> Vec<&'a Path> {
    let home = disk.home();
    let is_shared = |ancestor: &Path| {
        ancestor.parent().is_none()
            || home.as_ref().is_some_and(|home| home.starts_with(ancestor))
            || is_temporary(ancestor)
            || library::is_third_party(&path::from_path(&ancestor.join("")))
    };
    let ancestors = directory.ancestors().skip(1).take(MAX_UNMARKED_DEPTH);
    ancestors
        .take_while(|ancestor| !is_shared(ancestor))
        .collect()
}

/// Like [`project_around`], but the project must lie strictly beneath `limit`.
pub fn project_beneath(disk: &dyn FileSystem, directory: &Path, limit: &Path) -> Option<PathBuf> {
    let directory = disk.real_path(directory)?;
    if let Some(root) = marked_project_beneath(disk, &directory, limit) {
        return Some(root);
    }
    let with_final_slash = path::from_path(&directory.join(""));
    let is_shared = directory == limit || library::is_third_party(&with_final_slash);
    (!is_shared).then_some(directory)
}

fn marked_project_beneath(
    disk: &dyn FileSystem,
    directory: &Path,
    limit: &Path,
) -> Option<PathBuf> {
    let home = disk.home();
    // A home directory under version control is no project, so the search stops beneath it.
    let ancestors: Vec<&Path> = directory
        .ancestors()
        .take_while(|&ancestor| {
            ancestor != limit && Some(ancestor) != home.as_deref() && !is_temporary(ancestor)
        })
        .collect();
    let repository = ancestors
        .iter()
        .find(|ancestor| has_any(disk, ancestor, &REPOSITORY_MARKS));
    let workspace = || {
        ancestors
            .iter()
            .rfind(|ancestor| has_any(disk, ancestor, &WORKSPACE_MARKS))
    };
    let build_tree = || {
        ancestors
            .iter()
            .find(|ancestor| is_build_tree(disk, ancestor))
    };
    let gopath_project = || {
        ancestors
            .iter()
            .find(|ancestor| is_gopath_project(ancestor))
    };
    let top_makefile = || {
        let has_makefile = |ancestor: &&&Path| has_any(disk, ancestor, &MAKEFILES);
        let from_nearest = ancestors
            .iter()
            .skip_while(|ancestor| !has_makefile(ancestor));
        from_nearest.take_while(has_makefile).last()
    };
    let root = repository
        .or_else(workspace)
        .or_else(build_tree)
        .or_else(gopath_project)
        .or_else(top_makefile)?;
    Some(root.to_path_buf())
}

fn is_temporary(directory: &Path) -> bool {
    TEMPORARY_DIRECTORIES
        .iter()
        .any(|temporary| directory == Path::new(temporary))
}

/// Whether the path ends like `src/github.com/owner/name`, which is where a GOPATH keeps a project.
fn is_gopath_project(directory: &Path) -> bool {
    let mut upwards = directory.iter().rev().skip(2);
    let has_host = upwards
        .next()
        .is_some_and(|host| host.as_encoded_bytes().contains(&b'.'));
    has_host && upwards.next().is_some_and(|name| name == "src")
}

/// Whether CMake, Meson or Autoconf builds in a directory that is apart from the sources.
pub fn is_build_tree(disk: &dyn FileSystem, directory: &Path) -> bool {
    BUILD_TREE_MARKS.iter().any(|mark| {
        disk.exists(&directory.join(mark.output)) && !disk.exists(&directory.join(mark.input))
    })
}

/// Whether a directory is the root of a repository or of a workspace.
pub fn is_marked(disk: &dyn FileSystem, directory: &Path) -> bool {
    has_any(disk, directory, &REPOSITORY_MARKS) || has_any(disk, directory, &WORKSPACE_MARKS)
}

/// Whether a directory holds any of `names`. A relative path is of another machine's build, and says nothing about
/// the working directory.
pub fn has_any(disk: &dyn FileSystem, directory: &Path, names: &[&str]) -> bool {
    directory.is_absolute() && names.iter().any(|name| disk.exists(&directory.join(name)))
}

/// Returns the [stem](name_stem) of each name that the project at `root` goes by.
pub fn project_names(disk: &dyn FileSystem, root: &Path) -> Vec<String> {
    let directory_name = root.file_name().unwrap_or_default().to_string_lossy();
    let mut names = vec![name_stem(&directory_name)];
    if !root.is_absolute() {
        return names;
    }
    for declaration in &NAME_DECLARATIONS {
        let Some(text) = disk.read_manifest(&root.join(declaration.file)) else {
            continue;
        };
        let text = text.to_lowercase();
        if let Some((_, rest)) =
            format!("\n{text}").split_once(&format!("\n{}", declaration.introduction))
        {
            names.push(name_stem(rest));
        }
    }
    names
}

/// Returns the first run of letters in lower case, without a leading `lib`. So `libcJSON-1.7` and `cJSON.c` agree.
pub fn name_stem(name: &str) -> String {
    let word = name
        .split(|character: char| !character.is_alphabetic())
        .find(|word| !word.is_empty())
        .unwrap_or_default()
        .to_lowercase();
    word.strip_prefix("lib").unwrap_or(&word).to_owned()
}
