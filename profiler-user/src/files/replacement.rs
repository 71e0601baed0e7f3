//! Replacing a file in one step, so that a crash or a full disk leaves the old one whole.

use super::{directory_of, path_of};
use crate::console::Blocking;
use rustix::{
    fs::{AtFlags, CWD, Mode, OFlags, linkat},
    process::geteuid,
};
use std::{
    fs::{self, File, Metadata},
    io::{self, BufWriter, Write},
    os::{
        fd::AsFd,
        unix::fs::{MetadataExt, PermissionsExt, fchown},
    },
    path::{Path, PathBuf},
};
use tempfile::{NamedTempFile, TempPath};

/// Outputs hold source text and command lines, so only their owner may read them.
pub const PRIVATE_FILE: u32 = 0o600;
pub const PRIVATE_DIRECTORY: u32 = 0o700;

const DRAFT_PREFIX: &str = ".lineheat-file-";
/// A disk with less room than this counts as full. A small profile has about this size.
const MIN_FREE_BYTES: usize = 16 << 10;

/// A file that takes the place of `path` once it is complete.
pub struct Replacement {
    path: PathBuf,
    draft: Draft,
}

/// The file that is written before it is put in place.
enum Draft {
    /// The file has no name until it is complete, so a crash leaves nothing behind.
    Unnamed(File),
    /// The file system has no `O_TMPFILE`.
    Named(NamedTempFile),
    /// A pipe or a device cannot be replaced, so it is written in place.
    Stream(File),
}

impl Replacement {
    /// Starts replacing a path that the user named. As with a shell's `>`, a symbolic link is followed, a pipe or a device is
    /// written in place, and an existing file keeps its mode and owner.
    pub fn of_named_path(path: &Path) -> io::Result<Self> {
        if let Some(stream) = open_stream(path)? {
            return Ok(Self {
                path: path.to_owned(),
                draft: Draft::Stream(stream),
            });
        }
        let target = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        let replacement = Self::of_default_path(&target)?;
        inherit_access(replacement.file(), &target)?;
        Ok(replacement)
    }

    /// Starts replacing a path that lineheat chose. Whatever is at the path is replaced and never opened, since a cloned
    /// repository can hold a symbolic link of that name.
    pub fn of_default_path(path: &Path) -> io::Result<Self> {
        let directory = directory_of(path);
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        let draft = match rustix::fs::open(directory, flags, Mode::from(PRIVATE_FILE)) {
            Ok(file) => Draft::Unnamed(file.into()),
            Err(_) => {
                let named = tempfile::Builder::new()
                    .prefix(DRAFT_PREFIX)
                    .tempfile_in(directory);
                // The error's own text would name the draft, which means nothing to the user.
                Draft::Named(named.map_err(|error| io::Error::from(error.kind()))?)
            }
        };
        Ok(Self {
            path: path.to_owned(),
            draft,
        })
    }

    pub fn file(&self) -> &File {
        match &self.draft {
            Draft::Unnamed(file) | Draft::Stream(file) => file,
            Draft::Named(file) => file.as_file(),
        }
    }

    pub fn is_stream(&self) -> bool {
        matches!(self.draft, Draft::Stream(_))
    }

    /// Fails if a later write to the same path is bound to fail. The draft is used up by the trial.
    pub fn check_writable(self) -> io::Result<()> {
        if let Ok(old) = fs::symlink_metadata(&self.path) {
            if old.is_dir() {
                return Err(io::ErrorKind::IsADirectory.into());
            }
            let user = geteuid();
            if !user.is_root() && is_protected_by_sticky_bit(&self.path, &old) {
                return Err(io::Error::new(
                    io::ErrorKind::PermissionDenied,
                    "it belongs to another user",
                ));
            }
        }
        self.file().write_all(&[0; MIN_FREE_BYTES])
    }

    /// Writes the contents. If the file is a pipe whose reader has left, as `head` does, that is no error.
    pub fn fill(&self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
        let mut writer = BufWriter::new(Blocking(self.file()));
        match write(&mut writer).and_then(|()| writer.flush()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            written => written,
        }
    }

    /// Puts the file in place.
    pub fn commit(self) -> io::Result<()> {
        self.commit_after(|| Ok(()))
    }

    /// Puts the file in place right after `make_way`, which may move the old one aside. `make_way` runs only once
    /// nothing but a rename is left to fail.
    pub fn commit_after(self, make_way: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        let named = match self.draft {
            Draft::Stream(_) => return Ok(()),
            Draft::Named(file) => file.into_temp_path(),
            Draft::Unnamed(file) => link_under_temporary_name(&file, directory_of(&self.path))?,
        };
        make_way()?;
        named.persist(&self.path).map_err(|failure| failure.error)
    }
}

/// Gives an unnamed file a name in `directory`. A link cannot replace an existing file, so a rename has to follow.
fn link_under_temporary_name(file: &File, directory: &Path) -> io::Result<TempPath> {
    let link = |name: &Path| {
        Ok(linkat(
            CWD,
            path_of(file),
            CWD,
            name,
            AtFlags::SYMLINK_FOLLOW,
        )?)
    };
    match tempfile::Builder::new()
        .prefix(DRAFT_PREFIX)
        .make_in(directory, link)
    {
        Ok(linked) => Ok(linked.into_temp_path()),
        // The error's own text would name the draft, which means nothing to the user.
        Err(error) => Err(error.kind().into()),
    }
}

/// Whether `file` is another user's, in a directory such as `/tmp` where users may replace only their own files.
fn is_protected_by_sticky_bit(path: &Path, file: &Metadata) -> bool {
    let user = geteuid().as_raw();
    let is_shared = fs::metadata(directory_of(path))
        .is_ok_and(|directory| directory.mode() & libc::S_ISVTX != 0);
    is_shared && file.uid() != user
}

/// Gives `new` the mode and owner of the file at `old_path`, which it will replace.
pub fn inherit_access(new: &File, old_path: &Path) -> io::Result<()> {
    let Ok(old) = fs::symlink_metadata(old_path) else {
        return Ok(());
    };
    // Another user could plant a file in /tmp, in order to become the owner of root's output.
    if old.file_type() != new.metadata()?.file_type() || is_protected_by_sticky_bit(old_path, &old)
    {
        return Ok(());
    }
    // Only root may give a file away, and some file systems have neither owners nor modes.
    let _ = fchown(new, Some(old.uid()), None);
    let has_same_group = fchown(new, None, Some(old.gid())).is_ok();
    // The old group's permissions must not pass to a different group.
    let inherited_bits = if has_same_group { 0o2777 } else { 0o707 };
    let _ = new.set_permissions(fs::Permissions::from_mode(old.mode() & inherited_bits));
    Ok(())
}

/// Opens `path` if it must be written in place, as `-`, a pipe or a device must. Returns `None` for any other path.
fn open_stream(path: &Path) -> io::Result<Option<File>> {
    // Standard output is a stream even when it is redirected to a file, since others write to that file too.
    if path == Path::new("-") || path == Path::new("/dev/stdout") {
        return Ok(Some(io::stdout().as_fd().try_clone_to_owned()?.into()));
    }
    match fs::metadata(path) {
        Ok(metadata) if !metadata.is_file() => File::options().write(true).open(path).map(Some),
        // The kernel refuses to follow another user's link in /tmp, and `canonicalize` would follow it anyway.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Err(error),
        _ => Ok(None),
    }
}
