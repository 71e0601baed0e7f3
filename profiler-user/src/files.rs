//! Reading files that an untrusted input named, and replacing files whole.

use crate::{console::Blocking, limits::mebibytes};
use rustix::fs::{Mode, OFlags};
use std::{
    env,
    fs::{self, File},
    io::{self, BufWriter, Read, Write},
    os::{
        fd::AsRawFd,
        unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt},
    },
    path::{Path, PathBuf},
};

/// The first place that `suits` for lineheat's own code. That is run from it, so nobody else may be able to write there.
pub fn cache_directory(suits: impl Fn(&Path) -> bool) -> Option<PathBuf> {
    let user = rustix::process::geteuid().as_raw();
    let named = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let usual = named.or_else(|| Some(env::home_dir()?.join(".cache"))).map(|cache| cache.join("lineheat"));
    // Service accounts have no home to write to.
    let temporary = env::temp_dir().join(format!("lineheat-{user}"));
    let is_private = |path: &PathBuf| {
        let _ = fs::DirBuilder::new().recursive(true).mode(0o755).create(path);
        fs::symlink_metadata(path).is_ok_and(|found| found.is_dir() && found.uid() == user && found.mode() & 0o022 == 0)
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
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
    regular(file.metadata()?)?;
    Ok(file)
}

/// Reads as many bytes as the file claims to have, so none from `/proc`.
pub fn read_limited(file: &File, limit: u64) -> io::Result<Vec<u8>> {
    let size = file.metadata()?.len();
    if size > limit {
        let message = format!("{} is over the limit of {}", mebibytes(size), mebibytes(limit));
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

/// A file that takes the place of `path` once it is complete. Until then it
/// has no name where the file system allows, so a crash leaves nothing.
pub struct Replacement {
    path: PathBuf,
    draft: Draft,
}

enum Draft {
    Unnamed(File),
    Named(tempfile::NamedTempFile),
    /// A pipe or device, which cannot be replaced.
    Stream(File),
}

const DRAFT_PREFIX: &str = ".lineheat-file-";

impl Replacement {
    pub fn create(path: &Path) -> io::Result<Self> {
        if let Some(stream) = open_stream(path)? {
            return Ok(Self { path: path.to_owned(), draft: Draft::Stream(stream) });
        }
        // Write through a symlink, as a shell's `>` would.
        let path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        let draft = match rustix::fs::open(directory_of(&path), flags, Mode::from(0o666)) {
            Ok(file) => Draft::Unnamed(file.into()),
            Err(_) => Draft::Named(
                tempfile::Builder::new()
                    .prefix(DRAFT_PREFIX)
                    .permissions(fs::Permissions::from_mode(0o666))
                    .tempfile_in(directory_of(&path))
                    .map_err(|error| io::Error::from(error.kind()))?,
            ),
        };
        let replacement = Self { path, draft };
        inherit_access(replacement.file(), &replacement.path)?;
        Ok(replacement)
    }

    pub fn file(&self) -> &File {
        match &self.draft {
            Draft::Unnamed(file) | Draft::Stream(file) => file,
            Draft::Named(file) => file.as_file(),
        }
    }

    pub fn fill(&self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
        let mut writer = BufWriter::new(Blocking(self.file()));
        match write(&mut writer).and_then(|()| writer.flush()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            written => written,
        }
    }

    /// Moves what it will replace, if there is anything, to `aside`.
    pub fn make_way(&self, aside: &Path) -> io::Result<()> {
        if self.path.is_file() { fs::rename(&self.path, aside) } else { Ok(()) }
    }

    pub fn commit(self) -> io::Result<()> {
        match self.draft {
            Draft::Stream(_) => Ok(()),
            Draft::Named(file) => file.persist(&self.path).map(drop).map_err(|failure| failure.error),
            Draft::Unnamed(file) => {
                use rustix::fs::{AtFlags, CWD, linkat};
                let link = |name: &Path| Ok(linkat(CWD, path_of(&file), CWD, name, AtFlags::SYMLINK_FOLLOW)?);
                let named = tempfile::Builder::new().prefix(DRAFT_PREFIX).make_in(directory_of(&self.path), link)?;
                named.persist(&self.path).map_err(|failure| failure.error)
            }
        }
    }
}

/// Makes `new` as private as what is at `old`, which it will replace.
pub fn inherit_access(new: &File, old: &Path) -> io::Result<()> {
    let is_directory = new.metadata()?.is_dir();
    let Some(old) = fs::metadata(old).ok().filter(|old| old.is_dir() == is_directory) else {
        return Ok(());
    };
    // Only root may give a file away, and some file systems have neither owners nor modes.
    let _ = std::os::unix::fs::fchown(new, Some(old.uid()), None);
    let has_group = std::os::unix::fs::fchown(new, None, Some(old.gid())).is_ok();
    let _ = new.set_permissions(fs::Permissions::from_mode(old.mode() & if has_group { 0o2777 } else { 0o707 }));
    Ok(())
}

/// Opens what must be written to in place: `-`, a pipe or a device.
fn open_stream(path: &Path) -> io::Result<Option<File>> {
    use std::os::fd::AsFd;
    // Even when redirected to a file, which others are writing to as well.
    if path == Path::new("-") || path == Path::new("/dev/stdout") {
        return Ok(Some(io::stdout().as_fd().try_clone_to_owned()?.into()));
    }
    match fs::metadata(path) {
        Ok(metadata) if !metadata.is_file() => File::options().write(true).open(path).map(Some),
        _ => Ok(None),
    }
}

pub fn directory_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
