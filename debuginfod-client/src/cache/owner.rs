//! Keeps root from leaving its own files in a user's cache, as under `sudo -E`.

use std::marker::PhantomData;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// While it lives, this thread uses the file system as the owner of the cache.
///
/// Unlike a `chown` afterwards, this also keeps a symlink in the cache from
/// steering root's writes elsewhere.
pub(super) struct AsOwner {
    previous: FileSystemIds,
    /// The IDs belong to the thread, so the guard must not cross an `await`.
    not_send: PhantomData<*const ()>,
}

impl AsOwner {
    /// Returns `None` unless this process is root and another user owns the cache. A cache that
    /// does not exist yet belongs to the owner of its nearest ancestor.
    pub(super) fn of(cache: &Path) -> Option<Self> {
        if !rustix::process::geteuid().is_root() {
            return None;
        }
        let cache = std::path::absolute(cache).ok()?;
        let owner = cache.ancestors().find_map(|dir| dir.metadata().ok())?;
        if owner.uid() == 0 {
            return None;
        }
        let ids = FileSystemIds {
            uid: owner.uid(),
            gid: owner.gid(),
        };
        Some(Self {
            previous: ids.apply(),
            not_send: PhantomData,
        })
    }
}

impl Drop for AsOwner {
    fn drop(&mut self) {
        self.previous.apply();
    }
}

/// The user and the group with which a thread accesses files.
struct FileSystemIds {
    uid: libc::uid_t,
    gid: libc::gid_t,
}

impl FileSystemIds {
    /// Gives these IDs to the calling thread, and returns its previous ones.
    fn apply(&self) -> Self {
        // SAFETY: both calls take plain integers and change only this thread's credentials.
        unsafe {
            Self {
                uid: libc::setfsuid(self.uid).cast_unsigned(),
                gid: libc::setfsgid(self.gid).cast_unsigned(),
            }
        }
    }
}
