//! Reading a BPF ring buffer.
//!
//! Its records are merged by time with perf's records. For that the reader must be able to stop at
//! a chosen position, and to tell whether it got there. aya's reader can do neither.

use lineheat_records::stacks;
use memmap2::{MmapOptions, MmapRaw};
use rustix::event::{
    Timespec,
    epoll::{self, CreateFlags, EventData, EventFlags},
};
use std::{
    io,
    mem::MaybeUninit,
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
    slice,
    sync::atomic::{AtomicU32, AtomicU64, Ordering},
};

const HEADER_BYTES: usize = 8;
/// This flag in a record's header means that a program is still writing the record.
const BUSY: u32 = 1 << 31;
/// This flag in a record's header means that the program gave the record up.
const DISCARDED: u32 = 1 << 30;
/// The tail is published after this many bytes. Every writer reads the tail, so moving it for each
/// record would slow them all.
const TAIL_STEP: u64 = 64 << 10;
/// The largest record that any of lineheat's programs writes is a copy of a stack. The rest of this
/// limit is room for the record's headers, and keeps the limit a whole number of pages.
const MAX_RECORD_BYTES: usize = stacks::MAX_BYTES as usize + (64 << 10);

pub struct Ring {
    /// A page that starts with the position of the oldest record.
    tail: MmapRaw,
    /// A page that starts with the position after the newest record. The data follows, and then its
    /// first `overlap` bytes once more, so that no record wraps around.
    head_and_data: MmapRaw,
    page: usize,
    size: usize,
    overlap: usize,
    /// An edge-triggered epoll, which is readable only after a writer asks for a wakeup. The ring
    /// itself would be readable as soon as it held one byte.
    wakeups: OwnedFd,
}

struct RingRecord<'a> {
    bytes: &'a [u8],
    is_discarded: bool,
}

impl Ring {
    pub fn new(map: impl AsFd, size: usize) -> io::Result<Self> {
        let map = map.as_fd();
        let page = rustix::param::page_size();
        let wakeups = epoll::create(CreateFlags::CLOEXEC)?;
        epoll::add(
            &wakeups,
            map,
            EventData::new_u64(0),
            EventFlags::IN | EventFlags::ET,
        )?;
        let tail = MmapOptions::new().len(page).map_raw(map.as_raw_fd())?;
        let overlap = size.min(MAX_RECORD_BYTES);
        let head_and_data = MmapOptions::new()
            .offset(page as u64)
            .len(page + size + overlap)
            .map_raw_read_only(map.as_raw_fd())?;
        Ok(Self {
            tail,
            head_and_data,
            page,
            size,
            overlap,
            wakeups,
        })
    }

    /// Returns the position after the newest record, and clears any pending wakeup.
    pub fn head(&self) -> u64 {
        let _ = epoll::wait(
            &self.wakeups,
            &mut [MaybeUninit::uninit()],
            Some(&Timespec::default()),
        );
        self.latest()
    }

    /// Returns the position after the newest record, and leaves any wakeup pending.
    pub fn latest(&self) -> u64 {
        position_in(&self.head_and_data).load(Ordering::Acquire)
    }

    /// Whether at least `1 / fraction` of the ring is full. A writer wakes the reader only as it
    /// crosses that mark, so no wakeup comes while the ring stays above it.
    pub fn is_past_wakeup(&self, fraction: u64) -> bool {
        let head = self.latest();
        let tail = position_in(&self.tail).load(Ordering::Acquire);
        head.saturating_sub(tail) >= self.size as u64 / fraction
    }

    /// Passes each record before `head` to `handle`. If `handle` returns false, reading stops, and
    /// the record stays in the ring.
    ///
    /// Returns false if reading stopped at a record that is still being written.
    pub fn read_to(&mut self, head: u64, mut handle: impl FnMut(&[u8]) -> bool) -> bool {
        let tail = position_in(&self.tail);
        let mut position = tail.load(Ordering::Relaxed);
        let mut is_written = true;
        while position < head {
            let Some(record) = self.record_at(position) else {
                is_written = false;
                break;
            };
            if !record.is_discarded && !handle(record.bytes) {
                break;
            }
            position += (HEADER_BYTES + record.bytes.len().next_multiple_of(HEADER_BYTES)) as u64;
            if position - tail.load(Ordering::Relaxed) >= TAIL_STEP {
                tail.store(position, Ordering::Release);
            }
        }
        tail.store(position, Ordering::Release);
        is_written
    }

    /// Returns `None` if the record is still being written.
    fn record_at(&self, position: u64) -> Option<RingRecord<'_>> {
        let offset = self.page + position as usize % self.size;
        // SAFETY: the offset lies within the data.
        let start = unsafe { self.head_and_data.as_mut_ptr().add(offset) };
        // SAFETY: a record starts with an aligned word, which the kernel writes atomically.
        let header = unsafe { AtomicU32::from_ptr(start.cast()) }.load(Ordering::Acquire);
        if header & BUSY != 0 {
            return None;
        }
        let length = ((header & !DISCARDED) as usize).min(self.overlap - HEADER_BYTES);
        // SAFETY: the record is no longer than the overlap, so it ends within the map. The record is not busy, so
        // nothing writes to it until the tail has passed it.
        let bytes = unsafe { slice::from_raw_parts(start.add(HEADER_BYTES), length) };
        Some(RingRecord {
            bytes,
            is_discarded: header & DISCARDED != 0,
        })
    }
}

fn position_in(map: &MmapRaw) -> &AtomicU64 {
    // SAFETY: both maps start with an aligned word that is made to be shared with the kernel.
    unsafe { AtomicU64::from_ptr(map.as_mut_ptr().cast()) }
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.wakeups.as_fd()
    }
}
