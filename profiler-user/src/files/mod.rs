//! Reading files that an untrusted input named, and replacing files whole.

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

/// The first place that `suits` for lineheat's own code. That is run from it, so nobody else may be able to write there.
pub fn cache_directory(suits: impl Fn(&Path) -> bool) -> Option<PathBuf> {
    let user = rustix::process::geteuid().as_raw();
    let named = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|path| path.is_absolute());
    let usual = named
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .map(|cache| cache.join("lineheat"));
    // Service accounts have no home to write to.
    let temporary = env::temp_dir().join(format!("lineheat-{user}"));
    let is_private = |path: &PathBuf| {
        let _ = fs::DirBuilder::new()
            .recursive(true)
            .mode(0o755)
            .create(path);
        fs::symlink_metadata(path)
            .is_ok_and(|found| found.is_dir() && found.uid() == user && found.mode() & 0o022 == 0)
    };
    usual
        .into_iter()
        .chain([temporary])
        .filter(is_private)
        .flat_map(|path| path.canonicalize())
        .find(|path| suits(path))
}

/// Opens a regular file. Anything else is refused unopened, since opening a
/// FIFO blocks and opening a device can act on it.
pub fn open_regular(path: &Path) -> io::Result<File> {
    let regular = |metadata: fs::Metadata| match metadata.is_file() {
        true => Ok(()),
        false => Err(io::Error::other("not a regular file")),
    };
    regular(fs::metadata(path)?)?;
    let file = File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY)
        .open(path)?;
    regular(file.metadata()?)?;
    Ok(file)
}

/// Reads as many bytes as the file claims to have, so none from `/proc`.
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

/// A path that names an open file, whatever has become of its own.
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

pub fn directory_of(path: &Path) -> &Path {
    path.parent()
        .filter(|parent| !parent.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

/// Whether `path` leads to a regular file that starts as a saved profile does.
pub fn is_saved_profile(path: &Path) -> bool {
    starts_with(path, lineheat_model::store::MAGIC)
}
