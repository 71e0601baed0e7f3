//! A file that is mapped into memory, while others may rewrite it, delete it or want its file system gone.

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

static COPIED_BYTES: AtomicUsize = AtomicUsize::new(0);

pub struct Mapped {
    /// It comes first, so that it is dropped before the addresses can be used for anything else.
    _guard: TruncationGuard,
    map: Mmap,
    /// As it was when the file was opened.
    pub metadata: Metadata,
    path: PathBuf,
    backing: Mutex<Backing>,
    is_unused: AtomicBool,
}

#[derive(Clone)]
enum Backing {
    /// Without a descriptor where those are scarce.
    File(Option<Arc<File>>),
    Copy,
    /// A copy that was taken after the file had been rewritten, so its bytes are another program's.
    CopyOfRewritten,
}

impl Mapped {
    pub fn new(file: File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        let path = fs::read_link(files::path_of(&file)).unwrap_or_default();
        // SAFETY: the map is only read, as plain bytes with bounds checks. Linkers and package managers replace a
        // file rather than rewrite it, and users of a long-held map ask `was_rewritten`.
        let map = unsafe { Mmap::map(&file) }?;
        let guard = TruncationGuard::new(&map);
        // A new descriptor has the lowest free number, so the number tells how many are left.
        let is_plentiful = getrlimit(Resource::Nofile)
            .current
            .is_none_or(|limit| (file.as_raw_fd() as u64) < limit / 2);
        let backing = Mutex::new(Backing::File(is_plentiful.then(|| Arc::new(file))));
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

    /// `None` if it is neither open nor at its path any more.
    fn metadata_now(&self) -> Option<Metadata> {
        match self.backing().clone() {
            Backing::File(Some(file)) => file.metadata().ok(),
            _ => fs::metadata(&self.path)
                .ok()
                .filter(|now| self.is_same_file(now)),
        }
    }

    /// The file, which is opened again if need be.
    pub fn file(&self) -> Option<Arc<File>> {
        if let Backing::File(Some(file)) = &*self.backing() {
            return Some(Arc::clone(file));
        }
        let file = files::open_regular(&self.path).ok()?;
        file.metadata()
            .is_ok_and(|now| self.is_same_file(&now) && self.is_same_version(&now))
            .then(|| Arc::new(file))
    }

    /// Whether the bytes are no longer those that were mapped.
    pub fn was_rewritten(&self) -> bool {
        let backing = self.backing().clone();
        match backing {
            Backing::File(_) => {
                self.metadata_now()
                    .is_some_and(|now| !self.is_same_version(&now))
                    && !self.is_copy()
            }
            Backing::Copy => false,
            Backing::CopyOfRewritten => true,
        }
    }

    /// Whether a file of the same inode may have other bytes by now.
    pub fn is_outdated(&self) -> bool {
        self.was_rewritten()
            || (self.is_copy()
                && !self
                    .metadata_now()
                    .is_some_and(|now| self.is_same_version(&now)))
    }

    pub fn is_deleted(&self) -> bool {
        self.metadata_now().is_none_or(|now| now.nlink() == 0)
    }

    pub fn is_copy(&self) -> bool {
        matches!(*self.backing(), Backing::Copy)
    }

    pub fn holds_file(&self) -> bool {
        matches!(*self.backing(), Backing::File(_))
    }

    /// Says that no process maps the file any more, and that no more hits will come through this map.
    pub fn mark_unused(&self) {
        self.is_unused.store(true, Relaxed);
    }

    pub fn is_unused(&self) -> bool {
        self.is_unused.load(Relaxed)
    }

    /// The memory that all copies take.
    pub fn copied_bytes() -> usize {
        COPIED_BYTES.load(Relaxed)
    }

    /// Lets go of the file. A copy of its present bytes takes its place at the same address, so readers notice nothing.
    pub fn copy_to_memory(&self) -> io::Result<()> {
        let start = self.map.as_ptr().cast_mut().cast();
        let size = self.map.len();
        // It is shared memory, whose pages survive `release_pages`.
        // SAFETY: a new map at an address of the kernel's choice touches nothing else.
        let copy = unsafe {
            mm::mmap_anonymous(
                std::ptr::null_mut(),
                size,
                ProtFlags::READ | ProtFlags::WRITE,
                MapFlags::SHARED,
            )
        }?;
        // SAFETY: both maps are of this size, and they are apart.
        unsafe { std::ptr::copy_nonoverlapping(self.map.as_ptr(), copy.cast(), size) };
        let is_intact = !self.was_rewritten();
        let mut backing = self.backing();
        let is_wanted = matches!(*backing, Backing::File(_));
        // SAFETY: the copy replaces this value's own map with the same bytes, or else nothing refers to it.
        unsafe {
            if !is_wanted
                || mm::mremap_fixed(copy, size, size, MremapFlags::MAYMOVE, start).is_err()
            {
                return Ok(mm::munmap(copy, size)?);
            }
        }
        COPIED_BYTES.fetch_add(size, Relaxed);
        *backing = if is_intact {
            Backing::Copy
        } else {
            Backing::CopyOfRewritten
        };
        Ok(())
    }

    /// Takes pages that were read out of this process's resident memory.
    pub fn release_pages(&self) {
        // SAFETY: the map is never written and has a file or shared memory behind it, so its pages come back the same.
        let _ = unsafe { self.map.unchecked_advise(UncheckedAdvice::DontNeed) };
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        if !self.holds_file() {
            COPIED_BYTES.fetch_sub(self.map.len(), Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mapped(bytes: &[u8]) -> (tempfile::NamedTempFile, Mapped) {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, bytes).unwrap();
        let mapped = Mapped::new(File::open(&file).unwrap()).unwrap();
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
