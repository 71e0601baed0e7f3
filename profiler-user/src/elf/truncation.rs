//! Keeps lineheat alive when a mapped file shrinks.
//!
//! Reading past the new end of such a file raises SIGBUS, and a target may overwrite its own
//! libraries while lineheat reads them. The handler maps a page of zeroes in place of the lost
//! page, but only within a guarded map. A SIGBUS anywhere else is a bug in lineheat, and ends the
//! process as usual.

use rustix::mm::{self, MapFlags, ProtFlags};
use std::{
    ffi::{c_int, c_void},
    sync::{
        Mutex, Once, OnceLock, PoisonError,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

const SLOTS_IN_BLOCK: usize = 256;

/// The addresses of one guarded map. A free slot has an `end` of 0.
struct Slot {
    start: AtomicUsize,
    end: AtomicUsize,
}

/// A node in the list of slots. The list only grows, so the handler can walk it without a lock.
struct Block {
    slots: [Slot; SLOTS_IN_BLOCK],
    next: OnceLock<Box<Block>>,
}

impl Block {
    const fn new() -> Self {
        let slots = [const {
            Slot {
                start: AtomicUsize::new(0),
                end: AtomicUsize::new(0),
            }
        }; SLOTS_IN_BLOCK];
        Self {
            slots,
            next: OnceLock::new(),
        }
    }
}

static FIRST_BLOCK: Block = Block::new();

/// Makes the lost pages of one map read as zeroes, until the guard is dropped.
pub struct TruncationGuard(&'static Slot);

impl TruncationGuard {
    /// `map` must be a whole read-only mapping of a file, and must outlive the guard.
    pub(super) fn new(map: &memmap2::Mmap) -> Self {
        static HANDLER: Once = Once::new();
        /// Keeps two threads from claiming the same free slot.
        static CLAIMING: Mutex<()> = Mutex::new(());
        HANDLER.call_once(install_handler);
        let _claiming = CLAIMING.lock().unwrap_or_else(PoisonError::into_inner);
        let mut block = &FIRST_BLOCK;
        loop {
            if let Some(slot) = block.slots.iter().find(|slot| slot.end.load(SeqCst) == 0) {
                slot.start.store(map.as_ptr().addr(), SeqCst);
                slot.end.store(map.as_ptr().addr() + map.len(), SeqCst);
                return Self(slot);
            }
            block = block.next.get_or_init(|| Box::new(Block::new()));
        }
    }
}

impl Drop for TruncationGuard {
    fn drop(&mut self) {
        self.0.end.store(0, SeqCst);
    }
}

impl Slot {
    fn contains(&self, address: usize) -> bool {
        let end = self.end.load(SeqCst);
        let start = self.start.load(SeqCst);
        // Reading `end` again rules out a slot that another map claimed between the two loads.
        (start..end).contains(&address) && self.end.load(SeqCst) == end
    }
}

fn is_guarded(address: usize) -> bool {
    let mut block = &FIRST_BLOCK;
    loop {
        if block.slots.iter().any(|slot| slot.contains(address)) {
            return true;
        }
        match block.next.get() {
            Some(next) => block = next,
            None => return false,
        }
    }
}

/// Handles SIGBUS. Every function that it calls is async-signal-safe.
extern "C" fn handle_sigbus(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes a valid `siginfo_t` to an `SA_SIGINFO` handler.
    let info = unsafe { &*info };
    // SAFETY: the field is plain data, and the kernel sets it for `BUS_ADRERR`.
    let address = unsafe { info.si_addr() };
    if info.si_code == libc::BUS_ADRERR && is_guarded(address.addr()) {
        let page_size = rustix::param::page_size();
        let page = address.map_addr(|address| address & !(page_size - 1));
        let flags = MapFlags::PRIVATE | MapFlags::FIXED;
        // SAFETY: the replaced page lies in a guarded map, and has lost its contents already.
        let zeroes = unsafe { mm::mmap_anonymous(page, page_size, ProtFlags::READ, flags) };
        if zeroes.is_ok() {
            return;
        }
    }
    // SAFETY: restoring the default action and raising the signal touch no memory of the process.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}

fn install_handler() {
    // SAFETY: zeroes are a valid `sigaction`, and the handler has the signature that
    // `SA_SIGINFO` asks for.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = handle_sigbus as *const () as libc::sighandler_t;
        action.sa_flags = libc::SA_SIGINFO;
        libc::sigaction(libc::SIGBUS, &action, std::ptr::null_mut());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::Write;

    #[test]
    fn only_the_pages_of_a_guarded_map_are_replaced() {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&[7; 10_000]).unwrap();
        // SAFETY: nothing else has the file, and the maps are never read.
        let map = || unsafe { memmap2::Mmap::map(&file) }.unwrap();
        let unguarded = map();
        let maps = Vec::from_iter((0..SLOTS_IN_BLOCK + 1).map(|_| map()));
        let guards = Vec::from_iter(maps.iter().map(TruncationGuard::new));
        assert!(
            maps.iter()
                .all(|map| is_guarded(map.as_ptr().addr() + 9_999))
        );
        assert!(!is_guarded(unguarded.as_ptr().addr()));
        drop(guards);
        assert!(!maps.iter().any(|map| is_guarded(map.as_ptr().addr())));
    }
}
