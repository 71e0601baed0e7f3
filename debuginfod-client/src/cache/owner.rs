//! Keeps root from leaving its own files in a user's cache, as under `sudo -E`.

use std::marker::PhantomData;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// While it lives, this thread uses the file system as the owner of the cache.
///
/// Unlike a `chown` afterwards, this also keeps a symlink in the cache from
/// steering root's writes elsewhere.
pub(super) struct AsOwner {
    previous_uid: libc::uid_t,
    previous_gid: libc::gid_t,
    /// The IDs belong to the thread, so the guard must not cross an `await`.
    not_send: PhantomData<*const ()>,
}

impl AsOwner {
    /// Takes effect only for root. A cache yet to be made belongs to its nearest ancestor's owner.
    pub(super) fn of(cache: &Path) -> Option<Self> {
        if !rustix::process::geteuid().is_root() {
            return None;
        }
        let cache = std::path::absolute(cache).ok()?;
        let owner = cache.ancestors().find_map(|dir| dir.metadata().ok())?;
        (owner.uid() != 0).then(|| {
            let (previous_uid, previous_gid) = set_file_system_ids(owner.uid(), owner.gid());
            Self {
                previous_uid,
                previous_gid,
                not_send: PhantomData,
            }
        })
    }
}

impl Drop for AsOwner {
    fn drop(&mut self) {
        set_file_system_ids(self.previous_uid, self.previous_gid);
    }
}

/// Returns the previous IDs.
fn set_file_system_ids(uid: libc::uid_t, gid: libc::gid_t) -> (libc::uid_t, libc::gid_t) {
    // SAFETY: both calls take plain integers and change only this thread's credentials.
    let (uid, gid) = unsafe { (libc::setfsuid(uid), libc::setfsgid(gid)) };
    (uid.cast_unsigned(), gid.cast_unsigned())
}
