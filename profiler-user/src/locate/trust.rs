//! Decides which files a profile that was recorded elsewhere may make lineheat read.
//!
//! Such a profile can name any path as a source, and `view` embeds sources in a page that is meant
//! to be shared. So the file must be named like source code, and be where the user keeps source
//! code.

use super::SearchPaths;
use crate::ownership;
use lineheat_model::profile::{library, path};
use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

/// The extensions of languages whose compilers and runtimes write debuginfo or profiles.
const SOURCE_EXTENSIONS: &str = "ada adb ads asm c c++ cc cjs clj cob cp cpp cppm cr cs cu cuh \
    cxx d dart def el erl ex exs f f03 f08 f77 f90 f95 for go groovy h h++ hh hip hpp hs hxx ii \
    inc inl ipp ispc ixx java jl js jsx kt l lisp ll lua m mjs ml mm mojo nim odin pas php pl pm \
    pp pxd pxi py pyx r rb re rl rs s scala scm sx swift tcc tpp ts tsx txx v vala y yy zig";

/// The directories in which sources may be read for a profile from elsewhere.
pub struct TrustedDirectories(Vec<PathBuf>);

impl TrustedDirectories {
    /// Trusts each directory that a search flag names, and the project around `start`.
    /// `start` defaults to the working directory.
    pub fn new(search: &SearchPaths, start: Option<&Path>) -> Self {
        let mut directories = search.source_dirs.clone();
        directories.extend(search.sysroot.clone());
        for map in &search.path_maps {
            directories.push(path::as_path(&map.to).to_owned());
        }
        directories.extend(ownership::project_around(start.unwrap_or(Path::new("."))));
        let real_directories = directories
            .iter()
            .filter_map(|directory| directory.canonicalize().ok())
            .collect();
        Self(real_directories)
    }

    /// Whether the file may be read. Its real path decides, so that a symbolic link cannot lead out
    /// of a trusted directory.
    pub fn allow(&self, file: &Path) -> bool {
        let Ok(real) = file.canonicalize() else {
            return false;
        };
        let is_inside = |directory: &PathBuf| {
            real.strip_prefix(directory)
                .is_ok_and(|rest| !has_hidden_part(rest))
        };
        is_named_like_source(&real) && (self.0.iter().any(is_inside) || is_installed_library(&real))
    }
}

fn has_hidden_part(relative: &Path) -> bool {
    relative
        .iter()
        .any(|part| part.as_encoded_bytes().starts_with(b"."))
}

fn is_named_like_source(file: &Path) -> bool {
    match file.extension().and_then(|extension| extension.to_str()) {
        Some(extension) => SOURCE_EXTENSIONS
            .split(' ')
            .any(|known| known.eq_ignore_ascii_case(extension)),
        // The headers of C++'s standard library have no extension.
        None => file.iter().any(|part| part == "include"),
    }
}

/// Whether the file came with the system, a toolchain or a package, and every user may read it.
fn is_installed_library(file: &Path) -> bool {
    let is_public = file
        .metadata()
        .is_ok_and(|metadata| metadata.mode() & libc::S_IROTH != 0);
    is_public && library::is_third_party(&path::from_path(file))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::{fs, os::unix::fs::symlink};

    #[test]
    fn only_source_code_in_trusted_directories_is_read() {
        let top = tempfile::Builder::new().prefix("trust").tempdir().unwrap();
        let top = top.path();
        let cases = [
            ("project/src/main.go", true),
            ("project/include/vector", true),
            ("named/lib.CPP", true),
            ("project/secrets.yaml", false),
            ("project/id_rsa", false),
            ("project/.git/hook.py", false),
            ("project/../other/private.c", false),
        ];
        for (file, _) in cases {
            fs::create_dir_all(top.join(file).parent().unwrap()).unwrap();
            fs::write(top.join(file), "").unwrap();
        }
        symlink(top.join("other/private.c"), top.join("project/link.c")).unwrap();
        let search = SearchPaths {
            source_dirs: vec![top.join("named")],
            ..SearchPaths::default()
        };
        let trusted = TrustedDirectories::new(&search, Some(&top.join("project/src")));
        for (file, is_allowed) in cases.into_iter().chain([("project/link.c", false)]) {
            assert_eq!(trusted.allow(&top.join(file)), is_allowed, "{file}");
        }
    }
}
