//! Maps a file into memory, and copes with other processes that rewrite the file, delete it or
//! unmount its file system.

use super::truncation::TruncationGuard;
use crate::files;
use memmap2::{Mmap, UncheckedAdvice};
use rustix::{
    mm::{self, MapFlags, MremapFlags, ProtFlags},
    process::{Resource, getrlimit},
};
use std::{
    fs::{self, File, Metadata},
    io,
    os::{fd::AsRawFd, unix::fs::MetadataExt},
    path::PathBuf,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
};

/// The total size of the maps that have been replaced by copies.
static COPIED_BYTES: AtomicUsize = AtomicUsize::new(0);

/// A read-only map of a whole file.
pub struct MappedFile {
    /// The guard is declared before the map, so it is dropped before the addresses can be reused.
    _guard: TruncationGuard,
    map: Mmap,
    /// The file's metadata at the time when it was opened.
    pub metadata: Metadata,
    path: PathBuf,
    backing: Mutex<Backing>,
    is_unused: AtomicBool,
}

/// The source of the pages of a map.
#[derive(Clone)]
enum Backing {
    /// The file itself. Its descriptor is not kept if the process is running out of descriptors.
    File(Option<Arc<File>>),
    /// A copy in anonymous memory.
    Copy,
    /// A copy that was taken after the file had been rewritten, so it holds the wrong bytes.
    CopyOfRewritten,
}

impl MappedFile {
    pub fn new(file: File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        let path = fs::read_link(files::path_of(&file)).unwrap_or_default();
        // SAFETY: the map is only read, as plain bytes with bounds checks. Linkers and package
        // managers replace a file rather than rewrite it, and code that holds a map for long
        // checks `was_rewritten`.
        let map = unsafe { Mmap::map(&file) }?;
        let guard = TruncationGuard::new(&map);
        // A new descriptor has the lowest free number, so the number tells how many are left.
        let has_spare_descriptors = getrlimit(Resource::Nofile)
            .current
            .is_none_or(|limit| (file.as_raw_fd() as u64) < limit / 2);
        let kept_file = has_spare_descriptors.then(|| Arc::new(file));
        let backing = Mutex::new(Backing::File(kept_file));
        Ok(Self {
            _guard: guard,
            map,
            metadata,
            path,
            backing,
            is_unused: AtomicBool::new(false),
        })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.map
    }

    fn backing(&self) -> MutexGuard<'_, Backing> {
        self.backing.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn device_and_inode(&self) -> (u64, u64) {
        (self.metadata.dev(), self.metadata.ino())
    }

    fn is_same_file(&self, now: &Metadata) -> bool {
        (now.dev(), now.ino()) == self.device_and_inode()
    }

    fn is_same_version(&self, now: &Metadata) -> bool {
        let version = |file: &Metadata| (file.len(), file.mtime(), file.mtime_nsec());
        version(now) == version(&self.metadata)
    }

    /// Returns `None` if the file is no longer open, and no longer at its path either.
    fn metadata_now(&self) -> Option<Metadata> {
        match self.backing().clone() {
            Backing::File(Some(file)) => file.metadata().ok(),
            _ => fs::metadata(&self.path)
                .ok()
                .filter(|now| self.is_same_file(now)),
        }
    }

    /// Returns the open file. If it has to be opened again, it must not have changed.
    pub fn file(&self) -> Option<Arc<File>> {
        if let Backing::File(Some(file)) = &*self.backing() {
            return Some(Arc::clone(file));
        }
        let file = files::open_regular(&self.path).ok()?;
        let now = file.metadata().ok()?;
        let is_unchanged = self.is_same_file(&now) && self.is_same_version(&now);
        is_unchanged.then(|| Arc::new(file))
    }

    /// Whether the map's bytes have changed since the file was opened.
    pub fn was_rewritten(&self) -> bool {
        let backing = self.backing().clone();
        match backing {
            Backing::File(_) => {
                let has_changed = self
                    .metadata_now()
                    .is_some_and(|now| !self.is_same_version(&now));
                // Another thread may have taken an intact copy just before the change.
                has_changed && !self.is_copy()
            }
            Backing::Copy => false,
            Backing::CopyOfRewritten => true,
        }
    }

    /// Whether the file with this inode number may now differ from the map.
    pub fn is_outdated(&self) -> bool {
        let is_file_unchanged = || {
            self.metadata_now()
                .is_some_and(|now| self.is_same_version(&now))
        };
        self.was_rewritten() || (self.is_copy() && !is_file_unchanged())
    }

    pub fn is_deleted(&self) -> bool {
        self.metadata_now().is_none_or(|now| now.nlink() == 0)
    }

    /// Whether an intact copy has replaced the file.
    pub fn is_copy(&self) -> bool {
        matches!(*self.backing(), Backing::Copy)
    }

    /// Whether the map keeps the file's disk space and mount in use.
    pub fn holds_file(&self) -> bool {
        matches!(*self.backing(), Backing::File(_))
    }

    /// Records that no profiled process maps the file any more, so no more samples will fall in it.
    pub fn mark_unused(&self) {
        self.is_unused.store(true, Relaxed);
    }

    pub fn is_unused(&self) -> bool {
        self.is_unused.load(Relaxed)
    }

    /// Returns the memory that all copies take.
    pub fn copied_bytes() -> usize {
        COPIED_BYTES.load(Relaxed)
    }

    /// Releases the file. A copy of its current bytes replaces the map at the same address, so
    /// slices of the map stay valid.
    pub fn copy_to_memory(&self) -> io::Result<()> {
        let start = self.map.as_ptr().cast_mut().cast();
        let size = self.map.len();
        // The copy is shared memory, because `release_pages` would zero private memory.
        // SAFETY: a new map at an address of the kernel's choice touches nothing else.
        let copy = unsafe {
            mm::mmap_anonymous(
                std::ptr::null_mut(),
                size,
                ProtFlags::READ | ProtFlags::WRITE,
                MapFlags::SHARED,
            )
        }?;
        // SAFETY: both maps are `size` bytes long, and they do not overlap.
        unsafe { std::ptr::copy_nonoverlapping(self.map.as_ptr(), copy.cast(), size) };
        let is_intact = !self.was_rewritten();
        let mut backing = self.backing();
        // Another thread may have made a copy in the meantime.
        let needs_copy = matches!(*backing, Backing::File(_));
        // SAFETY: the copy replaces only this value's own map, and holds the same bytes.
        let is_replaced = needs_copy
            && unsafe { mm::mremap_fixed(copy, size, size, MremapFlags::MAYMOVE, start) }.is_ok();
        if !is_replaced {
            // SAFETY: the copy was not moved, and nothing refers to it.
            unsafe { mm::munmap(copy, size) }?;
            return Ok(());
        }
        COPIED_BYTES.fetch_add(size, Relaxed);
        *backing = if is_intact {
            Backing::Copy
        } else {
            Backing::CopyOfRewritten
        };
        Ok(())
    }

    /// Drops the map's pages from this process's resident set. A later read faults them in again.
    pub fn release_pages(&self) {
        // SAFETY: the map is never written and has a file or shared memory behind it, so its
        // pages come back the same.
        let _ = unsafe { self.map.unchecked_advise(UncheckedAdvice::DontNeed) };
    }
}

impl Drop for MappedFile {
    fn drop(&mut self) {
        if !self.holds_file() {
            COPIED_BYTES.fetch_sub(self.map.len(), Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mapped(bytes: &[u8]) -> (tempfile::NamedTempFile, MappedFile) {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, bytes).unwrap();
        let mapped = MappedFile::new(File::open(&file).unwrap()).unwrap();
        (file, mapped)
    }

    #[test]
    fn a_truncated_file_reads_as_zeroes_and_says_so() {
        let (file, mapped) = mapped(&[7; 200_000]);
        fs::write(&file, "").unwrap();
        assert!(mapped.bytes().iter().all(|&byte| byte == 0) && mapped.was_rewritten());
        mapped.copy_to_memory().unwrap();
        assert!(mapped.was_rewritten() && !mapped.holds_file());
    }

    #[test]
    fn a_copy_outlasts_its_file() {
        let (file, mapped) = mapped(&[7; 200_000]);
        mapped.copy_to_memory().unwrap();
        assert!(!mapped.is_outdated() && mapped.file().is_some());
        fs::write(&file, "other").unwrap();
        mapped.release_pages();
        assert!(mapped.bytes() == [7; 200_000] && !mapped.was_rewritten());
        assert!(mapped.is_outdated() && mapped.file().is_none());
    }
}
