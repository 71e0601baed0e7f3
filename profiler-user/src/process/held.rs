//! Letting go of the target's files before holding them does harm.
//!
//! A file that is held keeps its disk space after it is deleted, and keeps its file system mounted. But its
//! debuginfo is read only at the end. So a file that may be in the way is exchanged for a copy in memory.

use crate::{
    elf::{ElfFile, Mapped},
    recording::Binary,
};
use rustix::fs::{AtFlags, CWD, Statx, StatxFlags, statx};
use std::{
    os::unix::fs::MetadataExt,
    sync::{
        LazyLock, Mutex, PoisonError, Weak,
        mpsc::{self, Receiver, RecvTimeoutError, Sender},
    },
    thread,
    time::{Duration, Instant, SystemTime},
};

/// Up to these sizes, of one file and of all, a file is copied in case it comes to be in the way.
const IN_CASE_BYTES: usize = 32 << 20;
const ALL_IN_CASE_BYTES: usize = 256 << 20;
/// Beyond this the memory would be missed more than the disk space.
const LARGEST_COPY_BYTES: usize = 1 << 30;
const BETWEEN_LOOKS: Duration = Duration::from_millis(50);
/// For files that were there before, which seldom go.
const BETWEEN_LOOKS_AT_ALL: Duration = Duration::from_secs(2);

/// Where newly opened files are announced, while there is a keeper.
static OPENED: Mutex<Option<Vec<Held>>> = Mutex::new(None);

struct Held {
    elf: Weak<ElfFile>,
    pins_mount: bool,
}

pub(super) fn announce(binary: &Binary) {
    if let Some((opened, elf)) = OPENED
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .as_mut()
        .zip(binary.elf.as_ref())
    {
        opened.push(Held {
            elf: std::sync::Arc::downgrade(elf),
            pins_mount: binary.pins_mount,
        });
    }
}

/// Whether the file is on none of the mounts that lineheat keeps busy anyway.
pub(super) fn pins_mount(elf: &ElfFile, is_in_container: bool) -> bool {
    static BUSY: LazyLock<Vec<Statx>> = LazyLock::new(|| {
        let look = |path| statx(CWD, path, AtFlags::empty(), StatxFlags::MNT_ID).ok();
        ["/", "/usr", ".", "/proc/self/exe"]
            .into_iter()
            .filter_map(look)
            .collect()
    });
    let look = |file| statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID).ok();
    elf.mapped()
        .and_then(Mapped::file)
        .and_then(look)
        .is_some_and(|own| {
            // Another namespace has its own mounts of the same file systems.
            let device = |of: &Statx| (of.stx_dev_major, of.stx_dev_minor);
            !BUSY.iter().any(|busy| {
                busy.stx_mnt_id == own.stx_mnt_id
                    || (is_in_container && device(busy) == device(&own))
            })
        })
}

/// Watches the files that are opened while it lives.
pub struct FileHolder {
    policy: Policy,
    /// The thread is started for the first files. Copying must not hold up the reading of samples.
    to_thread: Option<Sender<Vec<Held>>>,
}

#[derive(Clone, Copy)]
struct Policy {
    copies_in_case: bool,
    started: SystemTime,
}

impl FileHolder {
    /// Only a command is expected to build, delete and unmount what it runs.
    pub fn new(is_for_command: bool) -> Self {
        *OPENED.lock().unwrap_or_else(PoisonError::into_inner) = Some(Vec::new());
        // File times come from a coarse clock.
        let started = SystemTime::now() - Duration::from_millis(10);
        Self {
            policy: Policy {
                copies_in_case: is_for_command,
                started,
            },
            to_thread: None,
        }
    }

    /// Call it once the collector has seen the new files, since it may want their descriptors.
    pub fn take_over(&mut self) {
        let opened = OPENED
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .as_mut()
            .map(std::mem::take);
        if let Some(opened) = opened.filter(|opened| !opened.is_empty()) {
            let policy = self.policy;
            let start = || {
                let (sender, receiver) = mpsc::channel();
                let _ = thread::Builder::new()
                    .name("keeper".to_owned())
                    .spawn(move || policy.watch(&receiver));
                sender
            };
            let _ = self.to_thread.get_or_insert_with(start).send(opened);
        }
    }
}

impl Drop for FileHolder {
    fn drop(&mut self) {
        *OPENED.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }
}

impl Policy {
    fn watch(self, opened: &Receiver<Vec<Held>>) {
        let mut likely = Vec::new();
        let mut others = Vec::new();
        let mut looked_at_all = Instant::now();
        loop {
            match opened.recv_timeout(if likely.is_empty() {
                BETWEEN_LOOKS_AT_ALL
            } else {
                BETWEEN_LOOKS
            }) {
                Ok(new) => new
                    .into_iter()
                    .for_each(|held| match self.is_likely_to_go(&held) {
                        true => likely.push(held),
                        false => others.push(held),
                    }),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            likely.retain(|held| !held.let_go(self.copies_in_case));
            if looked_at_all.elapsed() >= BETWEEN_LOOKS_AT_ALL {
                others.retain(|held| !held.let_go(false));
                looked_at_all = Instant::now();
            }
        }
    }

    fn is_likely_to_go(self, held: &Held) -> bool {
        let is_new = |elf: &ElfFile| {
            elf.modified()
                .is_some_and(|modified| modified >= self.started)
        };
        self.copies_in_case
            && (held.pins_mount || held.elf.upgrade().is_some_and(|elf| is_new(&elf)))
    }
}

impl Held {
    /// Lets go of the file if it is time to. Returns whether there is nothing left to watch.
    fn let_go(&self, in_case: bool) -> bool {
        let elf = self.elf.upgrade();
        let Some(file) = elf
            .as_ref()
            .and_then(|elf| elf.mapped())
            .filter(|file| file.holds_file())
        else {
            return true;
        };
        let size = file.bytes().len();
        let is_cheap =
            in_case && size <= IN_CASE_BYTES && Mapped::copied_bytes() + size <= ALL_IN_CASE_BYTES;
        // One that had no name when it was opened is held by a process that runs it.
        let is_in_the_way = match self.pins_mount || file.metadata.nlink() == 0 {
            true if file.is_unused() => true,
            _ => file.metadata.nlink() != 0 && file.is_deleted(),
        };
        let is_worth_copying = is_in_the_way || (is_cheap && !file.was_rewritten());
        if is_worth_copying && size <= LARGEST_COPY_BYTES {
            let _ = file
                .copy_to_memory()
                .inspect_err(|error| log::info!("cannot copy a file to memory: {error}"));
        }
        !file.holds_file()
    }
}
