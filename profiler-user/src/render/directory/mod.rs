//! `profile-BUILDID/` directories: where each source goes in one, and putting
//! them in place whole.

mod users_files;

use crate::{elf::content_hash, files};
use bstr::{BString, ByteSlice};
use lineheat_model::profile::{Module, ModuleKind, path};
use rustc_hash::FxHashSet;
use rustix::fs::{CWD, FlockOperation, RenameFlags, flock, renameat_with};
use std::{
    fs::{self, DirBuilder, File},
    io::{self, BufWriter, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
};
use tempfile::TempDir;

/// The file in each directory that lists the hits without source text.
pub const UNKNOWN_SOURCE: &str = "unknown-source.txt";
const STAGING_PREFIX: &str = ".lineheat-staging-";
/// Under the 255 and 4,096 bytes that Linux allows, with room for suffixes and prefixes.
const LONGEST_NAME: usize = 240;
const LONGEST_PATH: usize = 2048;

pub fn name_of(module: &Module) -> BString {
    // Each process's generated code is a module, and a directory for each would pile up.
    let id = if module.kind == ModuleKind::Generated {
        "jit"
    } else {
        &module.id
    };
    shortened(format!("profile-{id}").as_bytes())
}

fn shortened(name: &[u8]) -> BString {
    if name.len() <= LONGEST_NAME {
        return name.into();
    }
    [
        &name[..100],
        b"-",
        content_hash(name).as_bytes(),
        b"-",
        &name[name.len() - 100..],
    ]
    .concat()
    .into()
}

/// Gives each source a relative path of its own.
#[derive(Default)]
pub struct Places {
    files: FxHashSet<BString>,
    directories: FxHashSet<BString>,
}

impl Places {
    pub fn place(&mut self, module: &Module, source: &[u8]) -> BString {
        let part = |part: &[u8]| {
            if part == b".." {
                "dotdot".into()
            } else {
                shortened(&part.replace("\0", "_"))
            }
        };
        let mut parts: Vec<BString> = path::components(source).map(part).collect();
        if parts.is_empty() || source.len() > LONGEST_PATH {
            parts = vec![
                content_hash(source).into(),
                parts.pop().unwrap_or("unnamed".into()),
            ];
        }
        let mut placed = path::join(&name_of(module), b"source");
        for (index, part) in parts.iter().enumerate() {
            let is_file = index + 1 == parts.len();
            let wanted = path::join(&placed, part);
            let mut candidates = (2..).map(|number| {
                BString::from([&wanted[..], format!("~{number}").as_bytes()].concat())
            });
            placed = wanted.clone();
            while self.files.contains(&placed) || (is_file && self.directories.contains(&placed)) {
                placed = candidates.next().unwrap_or_default();
            }
            if is_file {
                &mut self.files
            } else {
                &mut self.directories
            }
            .insert(placed.clone());
        }
        placed
    }
}

/// Files that appear in the output directory together, or not at all.
pub struct Staging {
    output: PathBuf,
    directory: TempDir,
    /// Tells other runs that this directory is not a dead run's.
    _lock: File,
}

impl Staging {
    pub fn new(output: &Path) -> io::Result<Self> {
        fs::create_dir_all(output)?;
        sweep(output);
        let directory = tempfile::Builder::new()
            .prefix(STAGING_PREFIX)
            .tempdir_in(output)
            .map_err(|error| error.kind())?;
        let lock = File::open(directory.path())?;
        let _ = flock(&lock, FlockOperation::NonBlockingLockExclusive);
        Ok(Self {
            output: output.to_owned(),
            directory,
            _lock: lock,
        })
    }

    /// Appends to the file at `relative`, which [`Places`] or [`name_of`] made.
    pub fn write(
        &self,
        relative: &[u8],
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        let relative = path::as_path(relative);
        let path = self.directory.path().join(relative);
        create_parents(&path)?;
        let file = File::options()
            .append(true)
            .create(true)
            .mode(files::PRIVATE_FILE)
            .open(path)?;
        let mut out = BufWriter::with_capacity(1 << 16, &file);
        write(&mut out)?;
        out.flush()?;
        users_files::mark_file(&file, &relative.iter().skip(1).collect::<PathBuf>())
    }

    /// The earlier results end up in the staging directory, and go with it.
    pub fn commit(self) -> io::Result<()> {
        for entry in fs::read_dir(self.directory.path())?.collect::<io::Result<Vec<_>>>()? {
            let new = entry.path();
            let place = self.output.join(entry.file_name());
            users_files::carry_over(&place, &new)?;
            files::inherit_access(&File::open(&new)?, &place)?;
            if renameat_with(CWD, &new, CWD, &place, RenameFlags::EXCHANGE).is_err() {
                // There is no earlier result, or the file system cannot swap.
                let aside = new.with_extension("old");
                let moved = fs::rename(&place, &aside).is_ok();
                fs::rename(&new, &place)
                    .inspect_err(|_| drop(moved.then(|| fs::rename(&aside, &place))))?;
            }
        }
        Ok(())
    }
}

fn create_parents(file: &Path) -> io::Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(files::PRIVATE_DIRECTORY)
        .create(files::directory_of(file))
}

/// Removes what runs that were killed left behind.
fn sweep(output: &Path) {
    for entry in fs::read_dir(output).into_iter().flatten().flatten() {
        let is_staging = entry
            .file_name()
            .as_encoded_bytes()
            .starts_with(STAGING_PREFIX.as_bytes())
            && entry.file_type().is_ok_and(|kind| kind.is_dir());
        // An empty one may be another run's, which has yet to lock it.
        let is_abandoned = || {
            fs::read_dir(entry.path()).is_ok_and(|mut entries| entries.next().is_some())
                && File::open(entry.path())
                    .is_ok_and(|open| flock(open, FlockOperation::NonBlockingLockExclusive).is_ok())
        };
        if is_staging && is_abandoned() {
            let _ = fs::remove_dir_all(entry.path());
        }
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
            let mut taken = Places::default();
            let places: Vec<BString> = sources.iter().map(|source| taken.place(&module, source)).collect();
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
