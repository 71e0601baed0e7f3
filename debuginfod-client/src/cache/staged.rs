//! A file that has no name in the cache until it is complete.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use tempfile::TempPath;

use super::names::{Names, TEMPORARY_PREFIX};

const OPEN_FILES: &str = "/proc/self/fd";

/// A file that is being written. If it is dropped before it is published, it leaves nothing behind.
pub(crate) struct Staged {
    pub(crate) file: File,
    /// The file's temporary name, which it has only if `O_TMPFILE` is not available.
    temporary: Option<TempPath>,
}

impl Staged {
    pub(super) fn create(dir: &Path) -> io::Result<Self> {
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        match rustix::fs::open(dir, flags, Mode::RUSR | Mode::WUSR) {
            // Without /proc, such a file could never be given a name.
            Ok(file) if Path::new(OPEN_FILES).exists() => Ok(Self {
                file: file.into(),
                temporary: None,
            }),
            _ => Self::create_named(dir),
        }
    }

    fn create_named(dir: &Path) -> io::Result<Self> {
        let (file, path) = temporary_names().tempfile_in(dir)?.into_parts();
        Ok(Self {
            file,
            temporary: Some(path),
        })
    }

    /// Gives the file its names in `dir`, each atomically. Only the primary one must succeed.
    pub(super) fn publish(self, dir: &Path, names: &Names) -> io::Result<PathBuf> {
        // A failure is ignored, because some file systems have no modes.
        let _ = self.file.set_permissions(Permissions::from_mode(0o400));
        let primary = dir.join(&names.primary);
        let link_aliases = |from: &Path| {
            for alias in &names.aliases {
                let _ = link_over(from, dir, &dir.join(alias));
            }
        };
        match self.temporary {
            Some(temporary) => {
                link_aliases(&temporary);
                temporary.persist(&primary)?;
            }
            None => {
                let open_file = Path::new(OPEN_FILES).join(self.file.as_raw_fd().to_string());
                link_over(&open_file, dir, &primary)?;
                link_aliases(&open_file);
            }
        }
        Ok(primary)
    }
}

/// Hard-links `from` as `to`, in `dir`. A reader of an existing `to` never finds it absent.
fn link_over(from: &Path, dir: &Path, to: &Path) -> io::Result<()> {
    let link = |to: &Path| {
        rustix::fs::linkat(CWD, from, CWD, to, AtFlags::SYMLINK_FOLLOW).map_err(io::Error::from)
    };
    match link(to) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            fs::rename(temporary_names().make_in(dir, link)?.path(), to)
        }
        result => result,
    }
}

fn temporary_names() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(TEMPORARY_PREFIX);
    builder
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn the_named_fallback_replaces_entries_and_cleans_up() {
        let dir = tempfile::tempdir().unwrap();
        let names = Names {
            primary: "a".to_owned(),
            aliases: vec!["b".into()],
        };
        drop(Staged::create_named(dir.path()).unwrap());
        for text in ["old", "new"] {
            let mut staged = Staged::create_named(dir.path()).unwrap();
            staged.file.write_all(text.as_bytes()).unwrap();
            staged.publish(dir.path(), &names).unwrap();
        }
        let files = fs::read_dir(dir.path()).unwrap();
        let texts: Vec<_> = files
            .map(|file| fs::read_to_string(file.unwrap().path()).unwrap())
            .collect();
        assert_eq!(texts, ["new", "new"]);
    }
}
