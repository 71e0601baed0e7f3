//! Recognising Go's standard library and fetched modules by the paths in a profile.
//!
//! Go can be installed anywhere, so its place is taken from the runtime's files. Under `-trimpath`, a path starts
//! with the import path of its package, and that of a required module also has the version: `example.com/a@v1.2.0/a.go`.

use super::is_made_up;
use bstr::ByteSlice;
use lineheat_model::profile::{ModuleId, Profile, SourceFile, path};
use rustc_hash::FxHashSet;

/// The top directories of Go's standard library. A main module's path may have no dot either, so only a list tells.
const STANDARD_DIRECTORIES: &str = "archive arena bufio bytes cmp compress container context crypto database \
    debug embed encoding errors expvar flag fmt go hash html image index internal io iter log maps math mime net os \
    path plugin reflect regexp runtime simd slices sort strconv strings structs sync syscall testing text time \
    unicode unique unsafe vendor weak";

/// Knows which of a profile's files came with Go, or were fetched by it.
pub struct GoLibraries<'a> {
    /// The directories in which Go's standard library is installed.
    roots: FxHashSet<&'a [u8]>,
    /// The binaries that were built with `-trimpath`.
    trimmed: FxHashSet<ModuleId>,
}

impl<'a> GoLibraries<'a> {
    /// Looks at the paths of all the profile's files.
    pub fn of(profile: &'a Profile) -> Self {
        let mut libraries = Self {
            roots: profile.files.iter().filter_map(go_root_of).collect(),
            trimmed: FxHashSet::default(),
        };
        for file in profile.files.iter() {
            let is_relative = !file.path.starts_with(b"/");
            if is_relative && file.path.ends_with(b".go") && !is_made_up(&file.path) {
                libraries.trimmed.insert(file.module);
            }
        }
        libraries
    }

    /// Whether the path of a file starts with an import path, and not with a directory.
    pub fn is_trimmed(&self, file: &SourceFile) -> bool {
        self.trimmed.contains(&file.module) && !file.path.starts_with(b"/")
    }

    /// Whether the path says that a file is in the standard library or in a required module. Under `-trimpath`, a
    /// module that was replaced by a local directory looks like any other.
    pub fn holds(&self, file: &SourceFile) -> bool {
        if !self.is_trimmed(file) {
            let is_under = |root: &&[u8]| path::strip_prefix(&file.path, root).is_some();
            return self.roots.iter().any(is_under) || is_in_module_cache(&file.path);
        }
        let first = path::components(&file.path).next().unwrap_or_default();
        let is_standard = STANDARD_DIRECTORIES
            .split(' ')
            .any(|name| name.as_bytes() == first);
        is_standard || file.path.contains_str("@v")
    }
}

fn is_in_module_cache(path: &[u8]) -> bool {
    let has_version = path
        .split_once_str("@v")
        .is_some_and(|(_, version)| version.first().is_some_and(u8::is_ascii_digit));
    has_version && path.ends_with(b".go")
}

/// Returns where Go is installed, if `file` is one of the runtime's files that every Go stack passes through.
fn go_root_of(file: &SourceFile) -> Option<&[u8]> {
    let (root, name) = file.path.rsplit_once_str("/src/runtime/")?;
    (name == b"proc.go" || name.starts_with(b"asm_")).then_some(root)
}
