//! Reading a BPF ring buffer. Unlike aya's reader, this one stops at a chosen
//! position and says whether it got there, which merging with perf's records needs.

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
const BUSY: u32 = 1 << 31;
const DISCARDED: u32 = 1 << 30;
/// Each writer reads the tail, so moving it for every record would slow them all.
const TAIL_STEP: u64 = 64 << 10;

pub struct Ring {
    /// A page that starts with the position of the oldest record.
    tail: MmapRaw,
    /// A page that starts with the position after the newest, then the data twice over.
    head_and_data: MmapRaw,
    page: usize,
    size: usize,
    /// The ring itself is readable from its first byte on; this only when a writer asks.
    wakeups: OwnedFd,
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
        let head_and_data = MmapOptions::new()
            .offset(page as u64)
            .len(page + 2 * size)
            .map_raw_read_only(map.as_raw_fd())?;
        Ok(Self {
            tail,
            head_and_data,
            page,
            size,
            wakeups,
        })
    }

    /// The position after all events so far. Only later ones make this readable again.
    pub fn head(&self) -> u64 {
        let _ = epoll::wait(
            &self.wakeups,
            &mut [MaybeUninit::uninit()],
            Some(&Timespec::default()),
        );
        self.latest()
    }

    /// As `head`, but it leaves a wakeup pending.
    pub fn latest(&self) -> u64 {
        position_in(&self.head_and_data).load(Ordering::Acquire)
    }

    /// Whether it is past the mark, one part in `fraction`, at which a writer wakes the reader.
    /// No wakeup comes until it is emptier again.
    pub fn is_past_wakeup(&self, fraction: u64) -> bool {
        let [head, tail] =
            [&self.head_and_data, &self.tail].map(|map| position_in(map).load(Ordering::Acquire));
        head.saturating_sub(tail) >= self.size as u64 / fraction
    }

    /// Hands over each record before `head`, until `handle` leaves one for later by returning false.
    /// Returns false if it met one that is still being written.
    pub fn read_to(&mut self, head: u64, mut handle: impl FnMut(&[u8]) -> bool) -> bool {
        let tail = position_in(&self.tail);
        let mut position = tail.load(Ordering::Relaxed);
        let mut is_written = true;
        while position < head {
            let Some((record, is_discarded)) = self.record_at(position) else {
                is_written = false;
                break;
            };
            if !is_discarded && !handle(record) {
                break;
            }
            position += (HEADER_BYTES + record.len().next_multiple_of(HEADER_BYTES)) as u64;
            if position - tail.load(Ordering::Relaxed) >= TAIL_STEP {
                tail.store(position, Ordering::Release);
            }
        }
        tail.store(position, Ordering::Release);
        is_written
    }

    fn record_at(&self, position: u64) -> Option<(&[u8], bool)> {
        // SAFETY: a record starts with an aligned word in the first copy of the data and ends in
        // the second at the latest. Once it is not busy, nothing writes it until the tail has passed.
        unsafe {
            let start = self
                .head_and_data
                .as_mut_ptr()
                .add(self.page + position as usize % self.size);
            let header = AtomicU32::from_ptr(start.cast()).load(Ordering::Acquire);
            let length = ((header & !(BUSY | DISCARDED)) as usize).min(self.size - HEADER_BYTES);
            (header & BUSY == 0).then(|| {
                (
                    slice::from_raw_parts(start.add(HEADER_BYTES), length),
                    header & DISCARDED != 0,
                )
            })
        }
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
