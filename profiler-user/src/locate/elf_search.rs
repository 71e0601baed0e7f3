//! Tries the paths at which an ELF file may be, and logs the result of each attempt.

use crate::elf::ElfFile;
use lineheat_model::profile::Module;
use std::{
    env, io,
    path::{Path, PathBuf},
};

/// The search for one of a module's files.
pub struct ElfSearch {
    /// The name of the file in messages, such as `debuginfo of libc.so.6`.
    pub label: String,
    /// A message for each file that exists but could not be used.
    pub rejections: Vec<String>,
}

impl ElfSearch {
    pub fn new(kind_of_file: &str, module: &Module) -> Self {
        Self {
            label: format!("{kind_of_file} of {}", module.name()),
            rejections: Vec::new(),
        }
    }

    /// Returns the file at `path`, if there is one and it passes `is_right_build`.
    pub fn open(
        &mut self,
        path: &Path,
        is_right_build: impl Fn(&ElfFile) -> bool,
    ) -> Option<ElfFile> {
        let reason = match ElfFile::open(path) {
            Ok(file) if is_right_build(&file) => {
                log::info!("{}: found {}", self.label, path.display());
                return Some(file);
            }
            Ok(_) => "it belongs to another build".to_owned(),
            Err(error) if error.downcast_ref::<io::Error>().is_some_and(is_absent) => {
                log::info!("{}: not at {}", self.label, path.display());
                return None;
            }
            Err(error) => format!("{error:#}"),
        };
        let rejection = format!("{}: ignored {}: {reason}", self.label, path.display());
        log::info!("{rejection}");
        self.rejections.push(rejection);
        None
    }

    /// Returns the first of the files at `paths` that passes `is_right_build`.
    pub fn open_first(
        &mut self,
        paths: &[PathBuf],
        is_right_build: impl Fn(&ElfFile) -> bool,
    ) -> Option<ElfFile> {
        paths
            .iter()
            .find_map(|path| self.open(path, &is_right_build))
    }
}

fn is_absent(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory | io::ErrorKind::InvalidFilename
    )
}

/// Returns a path of the form `DIRECTORY/.build-id/ab/cdef.EXTENSION`.
pub fn build_id_path(directory: &Path, build_id: &[u8], extension: &str) -> PathBuf {
    let digits = hex::encode(build_id);
    let (first_byte, rest) = digits.split_at(digits.len().min(2));
    directory
        .join(".build-id")
        .join(first_byte)
        .join(format!("{rest}{extension}"))
}

/// Returns the path of a file in perf's build-id cache, if it exists.
/// `name` is one of perf's names for the files of a build, such as `elf` or `debug`.
pub fn perf_cache_path(build_id: &[u8], name: &str) -> Option<PathBuf> {
    let cache = match env::var_os("PERF_BUILDID_DIR") {
        Some(directory) => PathBuf::from(directory),
        None => env::home_dir()?.join(".debug"),
    };
    let path = build_id_path(&cache, build_id, "").join(name);
    path.exists().then_some(path)
}
