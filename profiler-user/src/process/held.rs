//! Releasing the target's files before holding them open does harm.
//!
//! An open file keeps its disk space after it is deleted, and keeps its file system mounted. But
//! lineheat reads debuginfo only at the end of a recording, so it cannot simply close the file. A
//! file that may be in the way is therefore replaced with a copy in memory.

use crate::{
    elf::{ElfFile, MappedFile},
    recording::Binary,
};
use rustix::fs::{AtFlags, CWD, Statx, StatxFlags, statx};
use std::{
    os::unix::fs::MetadataExt,
    sync::{
        Arc, LazyLock, Mutex, MutexGuard, PoisonError, Weak,
        mpsc::{self, Receiver, RecvTimeoutError, Sender},
    },
    thread,
    time::{Duration, Instant, SystemTime},
};

/// The largest file that is copied early, before it is in the way.
const MAX_EARLY_COPY_BYTES: usize = 32 << 20;
/// Files are copied early only while all copies together stay below this size.
const EARLY_COPY_BUDGET_BYTES: usize = 256 << 20;
/// A larger file is never copied, because the memory would be missed more than the disk space.
const MAX_COPY_BYTES: usize = 1 << 30;
/// How often the files that are likely to be deleted or unmounted are checked.
const FAST_POLL_INTERVAL: Duration = Duration::from_millis(50);
/// How often all other files are checked.
const SLOW_POLL_INTERVAL: Duration = Duration::from_secs(2);

/// The files that were opened since the last [`FileHolder::take_over`]. This is `None` while there
/// is no [`FileHolder`].
static NEWLY_OPENED: Mutex<Option<Vec<HeldFile>>> = Mutex::new(None);

fn newly_opened() -> MutexGuard<'static, Option<Vec<HeldFile>>> {
    NEWLY_OPENED.lock().unwrap_or_else(PoisonError::into_inner)
}

struct HeldFile {
    elf: Weak<ElfFile>,
    pins_mount: bool,
}

/// Tells the [`FileHolder`], if there is one, that a file was opened.
pub(super) fn announce(binary: &Binary) {
    if let Some(elf) = &binary.elf
        && let Some(opened) = newly_opened().as_mut()
    {
        opened.push(HeldFile {
            elf: Arc::downgrade(elf),
            pins_mount: binary.pins_mount,
        });
    }
}

/// Whether holding the file open blocks an unmount that lineheat would not block anyway.
pub(super) fn pins_mount(elf: &ElfFile, is_in_container: bool) -> bool {
    static BUSY_MOUNTS: LazyLock<Vec<Statx>> = LazyLock::new(|| {
        ["/", "/usr", ".", "/proc/self/exe"]
            .into_iter()
            .filter_map(|path| statx(CWD, path, AtFlags::empty(), StatxFlags::MNT_ID).ok())
            .collect()
    });
    let Some(file) = elf.mapped().and_then(MappedFile::file) else {
        return false;
    };
    let Ok(own) = statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID) else {
        return false;
    };
    let is_same_mount = |busy: &Statx| {
        // A container has its own mounts of the same file systems, so the device counts there.
        let is_same_device =
            busy.stx_dev_major == own.stx_dev_major && busy.stx_dev_minor == own.stx_dev_minor;
        busy.stx_mnt_id == own.stx_mnt_id || (is_in_container && is_same_device)
    };
    !BUSY_MOUNTS.iter().any(is_same_mount)
}

/// Watches the files that are opened during its lifetime, and releases those that get in the way.
pub struct FileHolder {
    policy: Policy,
    /// The channel to the thread that does the work, so that copying never delays the reading of
    /// samples. The thread starts when the first file comes.
    to_thread: Option<Sender<Vec<HeldFile>>>,
}

#[derive(Clone, Copy)]
struct Policy {
    /// Whether files that are likely to be deleted or unmounted are copied early.
    copies_early: bool,
    /// The start of the recording.
    started: SystemTime,
}

impl FileHolder {
    /// Files are copied early only for a command, which may well build, delete and unmount the
    /// programs that it runs.
    pub fn new(is_for_command: bool) -> Self {
        *newly_opened() = Some(Vec::new());
        // File times come from a coarse clock, which lags behind this one.
        let started = SystemTime::now() - Duration::from_millis(10);
        Self {
            policy: Policy {
                copies_early: is_for_command,
                started,
            },
            to_thread: None,
        }
    }

    /// Starts to watch the newly opened files. Call this only after the collector has seen those
    /// files, because it may need their descriptors.
    pub fn take_over(&mut self) {
        let opened = newly_opened()
            .as_mut()
            .map(std::mem::take)
            .unwrap_or_default();
        if !opened.is_empty() {
            let to_thread = self.to_thread.get_or_insert_with(|| self.policy.spawn());
            let _ = to_thread.send(opened);
        }
    }
}

impl Drop for FileHolder {
    fn drop(&mut self) {
        *newly_opened() = None;
    }
}

impl Policy {
    /// Starts the thread that watches files. If the thread cannot start, the files simply stay
    /// open.
    fn spawn(self) -> Sender<Vec<HeldFile>> {
        let (sender, receiver) = mpsc::channel();
        let _ = thread::Builder::new()
            .name("file-holder".to_owned())
            .spawn(move || self.watch(&receiver));
        sender
    }

    fn watch(self, opened: &Receiver<Vec<HeldFile>>) {
        let mut short_lived = Vec::new();
        let mut long_lived = Vec::new();
        let mut last_slow_poll = Instant::now();
        loop {
            let interval = if short_lived.is_empty() {
                SLOW_POLL_INTERVAL
            } else {
                FAST_POLL_INTERVAL
            };
            let new_files = match opened.recv_timeout(interval) {
                Ok(files) => files,
                Err(RecvTimeoutError::Timeout) => Vec::new(),
                Err(RecvTimeoutError::Disconnected) => return,
            };
            for file in new_files {
                if self.is_short_lived(&file) {
                    short_lived.push(file);
                } else {
                    long_lived.push(file);
                }
            }
            short_lived.retain(|file| !file.release_if_due(self.copies_early));
            if last_slow_poll.elapsed() >= SLOW_POLL_INTERVAL {
                long_lived.retain(|file| !file.release_if_due(false));
                last_slow_poll = Instant::now();
            }
        }
    }

    /// Whether the command is likely to unmount the file, or has just built it and so may delete
    /// it.
    fn is_short_lived(self, file: &HeldFile) -> bool {
        let modified = file.elf.upgrade().and_then(|elf| elf.modified());
        let is_new = modified.is_some_and(|modified| modified >= self.started);
        self.copies_early && (file.pins_mount || is_new)
    }
}

impl HeldFile {
    /// Replaces the file with a copy if it is in the way, or if `copies_early` and the copy is
    /// cheap. Returns whether the file is no longer held.
    fn release_if_due(&self, copies_early: bool) -> bool {
        let Some(elf) = self.elf.upgrade() else {
            return true;
        };
        let Some(file) = elf.mapped().filter(|file| file.holds_file()) else {
            return true;
        };
        let size = file.bytes().len();
        let is_cheap = size <= MAX_EARLY_COPY_BYTES
            && MappedFile::copied_bytes() + size <= EARLY_COPY_BUDGET_BYTES;
        let is_due =
            self.is_in_the_way(file) || (copies_early && is_cheap && !file.was_rewritten());
        if is_due
            && size <= MAX_COPY_BYTES
            && let Err(error) = file.copy_to_memory()
        {
            log::info!("cannot copy a file to memory: {error}");
        }
        !file.holds_file()
    }

    fn is_in_the_way(&self, file: &MappedFile) -> bool {
        // A process that runs the file holds it too, so lineheat is to blame only once the file is
        // unused.
        let was_deleted_before_opening = file.metadata.nlink() == 0;
        if was_deleted_before_opening {
            return file.is_unused();
        }
        (self.pins_mount && file.is_unused()) || file.is_deleted()
    }
}
