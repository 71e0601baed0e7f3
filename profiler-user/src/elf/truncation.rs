//! Surviving a mapped file that shrinks.
//!
//! Reading past the new end of such a file raises SIGBUS, and a target may overwrite its own libraries while lineheat
//! reads them. The handler puts a page of zeroes in place of the lost one, but only within a guarded map. A SIGBUS
//! anywhere else is a fault of lineheat's, and ends it as usual.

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

/// The slots form a list of blocks that only ever grows, so that the handler can walk it without a lock.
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

/// While it lives, a lost page of its map reads as zeroes.
pub struct TruncationGuard(&'static Slot);

impl TruncationGuard {
    /// `map` must be a whole read-only mapping of a file, and must outlive the guard.
    pub(super) fn new(map: &memmap2::Mmap) -> Self {
        static HANDLER: Once = Once::new();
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

fn is_guarded(address: usize) -> bool {
    let blocks = std::iter::successors(Some(&FIRST_BLOCK), |block| {
        block.next.get().map(|next| &**next)
    });
    blocks.flat_map(|block| &block.slots).any(|slot| {
        let end = slot.end.load(SeqCst);
        // The second reading rules out a slot that went to another map in between.
        (slot.start.load(SeqCst)..end).contains(&address) && slot.end.load(SeqCst) == end
    })
}

extern "C" fn handle_sigbus(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    let page_size = rustix::param::page_size();
    // SAFETY: the kernel passes a valid `info`, and all calls are async-signal-safe. The page that is replaced lies in
    // a guarded map, and has lost its contents already.
    unsafe {
        let address = (*info).si_addr();
        if (*info).si_code == libc::BUS_ADRERR && is_guarded(address.addr()) {
            let page = address.map_addr(|address| address & !(page_size - 1));
            if mm::mmap_anonymous(
                page,
                page_size,
                ProtFlags::READ,
                MapFlags::PRIVATE | MapFlags::FIXED,
            )
            .is_ok()
            {
                return;
            }
        }
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}

fn install_handler() {
    // SAFETY: zeroes are a valid `sigaction`, and the handler has the signature that `SA_SIGINFO` asks for.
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
