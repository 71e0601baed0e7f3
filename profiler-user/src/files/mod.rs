//! File system helpers: safely reading files that an untrusted input named, choosing names, and replacing files whole.

pub mod marks;
mod replacement;

pub use replacement::{PRIVATE_DIRECTORY, PRIVATE_FILE, Replacement, inherit_access};

use lineheat_model::limits::mebibytes;
use std::{
    env,
    fs::{self, File},
    io::{self, Read},
    os::{
        fd::AsRawFd,
        unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt},
    },
    path::{Path, PathBuf},
};

/// Returns lineheat's cache directory, which is the first candidate that is `suitable`, and creates it if need be.
///
/// lineheat runs code from this directory, so a candidate that anybody else can write to is skipped.
pub fn cache_directory(suitable: impl Fn(&Path) -> bool) -> Option<PathBuf> {
    let user = rustix::process::geteuid().as_raw();
    let mut candidates = Vec::new();
    if let Some(cache) = user_cache_home() {
        candidates.push(cache.join("lineheat"));
    }
    // Service accounts have no home to write to.
    candidates.push(env::temp_dir().join(format!("lineheat-{user}")));
    for candidate in candidates {
        let _ = fs::DirBuilder::new()
            .recursive(true)
            .mode(0o755)
            .create(&candidate);
        if is_writable_only_by(user, &candidate)
            && let Ok(path) = candidate.canonicalize()
            && suitable(&path)
        {
            return Some(path);
        }
    }
    None
}

fn user_cache_home() -> Option<PathBuf> {
    match env::var_os("XDG_CACHE_HOME").map(PathBuf::from) {
        Some(path) if path.is_absolute() => Some(path),
        _ => Some(env::home_dir()?.join(".cache")),
    }
}

/// Whether `directory` is a real directory that `user` owns, and that neither its group nor others may write to.
fn is_writable_only_by(user: u32, directory: &Path) -> bool {
    fs::symlink_metadata(directory)
        .is_ok_and(|found| found.is_dir() && found.uid() == user && found.mode() & 0o022 == 0)
}

/// Returns the ways in which another program may have spelt `path`: as given, absolute, with symbolic links resolved, and
/// from the shell's `$PWD`, which keeps the links that the user came through.
pub fn spellings(path: &Path) -> Vec<PathBuf> {
    let canonical = path.canonicalize().ok();
    let mut spellings = vec![path.to_owned()];
    spellings.extend(std::path::absolute(path).ok());
    spellings.extend(canonical.clone());
    if let Some(shell_directory) = env::var_os("PWD") {
        let from_shell = Path::new(&shell_directory).join(path);
        // `$PWD` is out of date if a parent process changed directory without setting it.
        if from_shell.canonicalize().ok() == canonical {
            spellings.push(from_shell);
        }
    }
    spellings
}

/// Opens a regular file. Anything else is refused unopened, since opening a
/// FIFO blocks and opening a device can act on it.
pub fn open_regular(path: &Path) -> io::Result<File> {
    check_regular(&fs::metadata(path)?)?;
    let file = File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY)
        .open(path)?;
    // The path may have been replaced between the first check and the opening.
    check_regular(&file.metadata()?)?;
    Ok(file)
}

fn check_regular(metadata: &fs::Metadata) -> io::Result<()> {
    if metadata.is_file() {
        Ok(())
    } else {
        Err(io::Error::other("not a regular file"))
    }
}

/// Reads a file of at most `limit` bytes. Only as many bytes are read as its size says, so a file in `/proc` gives none.
pub fn read_limited(file: &File, limit: u64) -> io::Result<Vec<u8>> {
    let size = file.metadata()?.len();
    if size > limit {
        let message = format!(
            "{} is over the limit of {}",
            mebibytes(size),
            mebibytes(limit)
        );
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
    }
    let mut bytes = Vec::with_capacity(size as usize);
    file.take(size).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// A path that leads to an open file, even if the file has been renamed or deleted.
pub fn path_of(file: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Whether `path` is a regular file that starts with `prefix`.
pub fn starts_with(path: &Path, prefix: &[u8]) -> bool {
    let mut start = vec![0; prefix.len()];
    open_regular(path)
        .and_then(|mut file| file.read_exact(&mut start))
        .is_ok()
        && start == prefix
}

/// `path` itself, and then `path` with 2, 3 and so on before its last extension.
pub fn numbered_names(path: &Path) -> impl Iterator<Item = PathBuf> {
    let numbered = (2u32..).map(|number| match path.extension() {
        Some(extension) => path
            .with_extension(number.to_string())
            .with_added_extension(extension),
        None => path.with_extension(number.to_string()),
    });
    std::iter::once(path.to_owned()).chain(numbered)
}

/// The first of the [numbered names](numbered_names) that is free, or that is a regular file which `may_replace`.
/// A symbolic link is never chosen.
pub fn available_name(path: &Path, may_replace: impl Fn(&Path) -> bool) -> PathBuf {
    let is_available = |name: &PathBuf| match fs::symlink_metadata(name) {
        Ok(found) => found.is_file() && may_replace(name),
        Err(_) => true,
    };
    numbered_names(path)
        .find(is_available)
        .unwrap_or_else(|| path.to_owned())
}

/// The directory that holds `path`, which is `.` for a bare file name.
pub fn directory_of(path: &Path) -> &Path {
    path.parent()
        .filter(|parent| !parent.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

/// Whether `path` leads to a regular file that starts as a saved profile does.
pub fn is_saved_profile(path: &Path) -> bool {
    starts_with(path, lineheat_model::store::MAGIC)
}
