//! A perf ring buffer, and reading several in order of time.

use super::{PerfEvent, records};
use crate::kernel::{
    clock,
    privileged::{self, Request},
};
use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::perf_event_mmap_page;
use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    io,
    mem::offset_of,
    os::fd::{AsFd, AsRawFd, BorrowedFd},
    slice,
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
};

const HEAD: usize = offset_of!(perf_event_mmap_page, data_head);
const TAIL: usize = offset_of!(perf_event_mmap_page, data_tail);

/// One CPU's ring. An idle event on this thread owns it, so that it outlives
/// the threads whose events write to it.
pub struct Ring {
    map: MmapRaw,
    owner: PerfEvent,
    page: usize,
    size: usize,
    /// Holds a record that wraps around the end.
    joined: Vec<u8>,
    /// Whether the ring was ever half full. No record can have failed to fit before that.
    pub was_half_full: bool,
}

impl Ring {
    /// `size` is a power of two. The ring is readable once `wake_at` bytes have come.
    pub fn new(cpu: u32, size: usize, wake_at: usize) -> io::Result<Self> {
        let mut attributes = super::dummy();
        attributes.set_watermark(1);
        attributes.wakeup_watermark = wake_at as u32;
        let owner = PerfEvent::open(attributes, Some(0), Some(cpu))?;
        let page = rustix::param::page_size();
        let size = size.max(page);
        let map = allocate_and_map(owner.as_fd(), page + size);
        // `OutOfMemory` lets the caller tell the limit on locked memory from a refusal of the
        // event.
        let map = map.map_err(|error| io::Error::new(io::ErrorKind::OutOfMemory, error))?;
        Ok(Self {
            map,
            owner,
            page,
            size,
            joined: Vec::new(),
            was_half_full: false,
        })
    }

    fn counter(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: both counters are aligned words of the first page, made to be shared with the
        // kernel.
        unsafe { AtomicU64::from_ptr(self.map.as_mut_ptr().add(offset).cast()) }
    }

    /// The oldest record, with its header.
    fn peek(&mut self) -> Option<&[u8]> {
        let tail = self.counter(TAIL).load(Ordering::Relaxed);
        let head = self.counter(HEAD).load(Ordering::Acquire);
        let available = (head.wrapping_sub(tail) as usize).min(self.size);
        self.was_half_full |= available >= self.size / 2;
        let start = tail as usize % self.size;
        let before_end = available.min(self.size - start);
        // SAFETY: the data pages follow the first page of the map.
        let data = unsafe { self.map.as_ptr().add(self.page) };
        // SAFETY: the span lies in the data pages, between the tail and the head, where the kernel
        // does not write until `pop` moves the tail.
        let first = unsafe { slice::from_raw_parts(data.add(start), before_end) };
        // SAFETY: this span is the rest of the bytes between the tail and the head.
        let second = unsafe { slice::from_raw_parts(data, available - before_end) };
        let size = records::size(first)?;
        if size <= first.len() {
            return Some(&first[..size]);
        }
        self.joined.clear();
        self.joined.extend_from_slice(first);
        self.joined
            .extend_from_slice(second.get(..size - first.len())?);
        Some(&self.joined)
    }

    fn pop(&mut self, size: usize) {
        self.counter(TAIL).fetch_add(size as u64, Ordering::Release);
    }
}

/// Lets the helper allocate the ring first, because the helper may lock more memory than the user.
fn allocate_and_map(event: BorrowedFd, bytes: usize) -> io::Result<MmapRaw> {
    if privileged::has_helper() {
        Request::AllocateRing { bytes }.call::<()>(&[event])?;
    }
    map_ring(event, bytes)
}

fn map_ring(event: BorrowedFd, bytes: usize) -> io::Result<MmapRaw> {
    MmapOptions::new().len(bytes).map_raw(event.as_raw_fd())
}

/// The first mapping of a ring allocates it, within the limit on locked memory of whoever makes it.
/// The ring is freed with its last mapping, so this one is kept until the next call.
pub fn allocate_ring(event: BorrowedFd, bytes: usize) -> io::Result<()> {
    static LATEST: Mutex<Option<MmapRaw>> = Mutex::new(None);
    let mut latest = LATEST.lock().unwrap_or_else(PoisonError::into_inner);
    *latest = None;
    *latest = Some(map_ring(event, bytes)?);
    Ok(())
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.owner.as_fd()
    }
}

/// Hands `handle` each record stamped before this call, oldest first. Whatever
/// caused such a record is then in some ring already, so none comes too early.
/// Returns whether later records are waiting.
pub fn drain_in_order<'a>(
    rings: impl Iterator<Item = &'a mut Ring>,
    mut handle: impl FnMut(&[u8]),
) -> bool {
    let horizon = clock::now();
    let mut rings: Vec<&mut Ring> = rings.collect();
    let head_of = |ring: &mut Ring, index| {
        ring.peek()
            .map(|record| Reverse((records::time(record), index)))
    };
    let mut heads: BinaryHeap<_> = rings
        .iter_mut()
        .enumerate()
        .filter_map(|(index, ring)| head_of(ring, index))
        .collect();
    while let Some(Reverse((time, index))) = heads.pop() {
        // A stamp from the future means that the clocks disagree, and must not hold the ring up.
        if time > horizon && time <= clock::now() {
            return true;
        }
        let ring = &mut *rings[index];
        if let Some(record) = ring.peek() {
            let size = record.len();
            handle(record);
            ring.pop(size);
        }
        heads.extend(head_of(ring, index));
    }
    false
}
