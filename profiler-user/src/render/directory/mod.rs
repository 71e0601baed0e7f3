//! The `profile-BUILDID/` directories of annotated sources. This module decides where each source goes in one.

mod staging;
mod users_files;

pub use staging::Staging;

use crate::elf::content_hash;
use bstr::{BString, ByteSlice};
use lineheat_model::profile::{Module, ModuleKind, path};
use rustc_hash::FxHashSet;

/// The file in each directory that lists the hits without source text.
pub const UNKNOWN_SOURCE: &str = "unknown-source.txt";
/// Linux allows 255 bytes in a file name. This leaves room for a suffix.
const MAX_NAME_BYTES: usize = 240;
/// Linux allows 4,096 bytes in a path. This leaves room for the output directory in front.
const MAX_PATH_BYTES: usize = 2048;
/// A name that is too long keeps this many bytes of its start and of its end.
const KEPT_BYTES: usize = 100;

/// The name of a module's directory.
pub fn name_of(module: &Module) -> BString {
    // Each process's generated code is a module, and a directory for each would pile up.
    let id = if module.kind == ModuleKind::Generated {
        "jit"
    } else {
        &module.id
    };
    shortened(format!("profile-{id}").as_bytes())
}

/// Replaces the middle of a name that is too long with a hash of the whole name.
fn shortened(name: &[u8]) -> BString {
    if name.len() <= MAX_NAME_BYTES {
        return name.into();
    }
    let start = &name[..KEPT_BYTES];
    let end = &name[name.len() - KEPT_BYTES..];
    bstr::join("-", [start, content_hash(name).as_bytes(), end]).into()
}

/// Splits a path from debuginfo into names that can be created, and that cannot lead out of the directory.
fn safe_components(source: &[u8]) -> Vec<BString> {
    let mut components = Vec::new();
    for component in path::components(source) {
        components.push(match component {
            b".." => "dotdot".into(),
            _ => shortened(&component.replace("\0", "_")),
        });
    }
    if components.is_empty() || source.len() > MAX_PATH_BYTES {
        let file_name = components.pop().unwrap_or("unnamed".into());
        return vec![content_hash(source).into(), file_name];
    }
    components
}

/// Returns `wanted`, or `wanted~2`, `wanted~3` and so on if the path `is_taken`.
fn first_free(wanted: BString, is_taken: impl Fn(&BString) -> bool) -> BString {
    let mut candidate = wanted.clone();
    let mut number = 1;
    while is_taken(&candidate) {
        number += 1;
        candidate = [&wanted[..], format!("~{number}").as_bytes()]
            .concat()
            .into();
    }
    candidate
}

/// The paths that have been given to sources so far, relative to the output directory.
#[derive(Default)]
pub struct OutputPaths {
    files: FxHashSet<BString>,
    directories: FxHashSet<BString>,
}

impl OutputPaths {
    /// Returns a path for a module's source file, which clashes with no path that was given before.
    pub fn assign(&mut self, module: &Module, source: &[u8]) -> BString {
        let mut components = safe_components(source);
        let file_name = components.pop().unwrap_or_default();
        let mut directory = path::join(&name_of(module), b"source");
        for component in components {
            directory = first_free(path::join(&directory, &component), |path| {
                self.files.contains(path)
            });
            self.directories.insert(directory.clone());
        }
        let file = first_free(path::join(&directory, &file_name), |path| {
            self.files.contains(path) || self.directories.contains(path)
        });
        self.files.insert(file.clone());
        file
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_paths_get_distinct_places_inside(sources in prop::collection::vec(proptest::string::bytes_regex(r"(?-u)(/|\.|\.\.|a|dotdot|\xe9|\x00| |x{130}){0,14}").unwrap(), 1..8)) {
            let module = Module::new("ab".to_owned(), true, "/app".into());
            let mut taken = OutputPaths::default();
            let places: Vec<BString> = sources.iter().map(|source| taken.assign(&module, source)).collect();
            for (index, place) in places.iter().enumerate() {
                prop_assert!(place.starts_with(b"profile-ab/source/") && !place.contains(&0));
                prop_assert!(path::components(place).all(|part| part != b".." && part.len() < 256));
                for other in &places[..index] {
                    prop_assert!(path::strip_prefix(place, other).or(path::strip_prefix(other, place)).is_none());
                }
            }
        }
    }
}
