//! Owns the memory that is shared with the preloaded library, and reads its records in order.
//!
//! Reading happens in *rounds*. A round covers the sequence numbers that were given out before it
//! started, and merges the chunks by those numbers. The target can write anything to the segment,
//! so every value from it is checked.
//!
//! The reading thread holds a robust futex in the segment. If lineheat dies, the kernel marks the
//! futex, and the library stops recording.

use super::{
    super::{LostCalls, Settings},
    protocol::{CHUNK_WORDS, CHUNKS, CLOSED, Head, MAX_BACKLOG, OWNER_DIED, Request, Shared},
};
use crate::kernel::clock;
use rustc_hash::FxHashMap;
use rustix::thread::futex;
use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    hash::{BuildHasher, RandomState},
    io,
    ptr::{self, NonNull},
    sync::atomic::{
        AtomicU64,
        Ordering::{Acquire, Relaxed, Release},
        fence,
    },
};

/// Waiting writers are woken when the backlog falls to this level, and not for every chunk.
const LOW_BACKLOG: u32 = MAX_BACKLOG * 3 / 4;

/// The kernel's `robust_list_head`.
#[repr(C)]
struct RobustList {
    first: *const AtomicU64,
    futex_offset: isize,
    pending: usize,
}

/// The shared memory. It must stay on the thread that created it, whose death tells the target to
/// stop.
pub struct Segment {
    id: i32,
    shared: NonNull<Shared>,
    _robust_list: Box<RobustList>,
    /// The C library's robust list, which is restored on drop.
    earlier_list: *const RobustList,
    /// The number of words that have been read from each chunk.
    cursors: Vec<usize>,
    /// The point at which the latest round ends.
    horizon: Horizon,
}

/// The next sequence number at some moment.
#[derive(Clone, Copy)]
struct Horizon {
    sequence: u64,
    time: u64,
}

/// A chunk that has records for this round. Values are ordered by their first field.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct QueuedChunk {
    /// The sequence number of the chunk's next record.
    next: u64,
    chunk: usize,
    /// The chunk's `filled` word at the start of the round.
    filled: u64,
}

/// The records that can be read in order now.
pub struct Round {
    queue: BinaryHeap<Reverse<QueuedChunk>>,
    /// The number of chunks with unread records, by image.
    unread: FxHashMap<u32, u32>,
    /// The end of the previous round.
    start: Horizon,
    /// The first sequence number that is left for the next round.
    end: u64,
    /// The mean time between two records of this round.
    nanoseconds_apart: f64,
}

/// A run of records from one lane, with no record of another lane between them.
pub struct Batch<'a> {
    pub image: u32,
    pub lane: u32,
    words: &'a [AtomicU64],
    cursor: usize,
    /// The first sequence number that is not part of the batch.
    until: u64,
}

/// Creates and attaches a zeroed segment, which the kernel removes when its last user detaches.
/// Returns its id and address.
fn create_shared_memory() -> io::Result<(i32, NonNull<Shared>)> {
    // SAFETY: `shmget` takes no pointer.
    let id = unsafe {
        libc::shmget(
            libc::IPC_PRIVATE,
            size_of::<Shared>(),
            libc::SHM_NORESERVE | 0o600,
        )
    };
    if id < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the kernel chooses an unused address.
    let start = unsafe { libc::shmat(id, ptr::null(), 0) };
    let error = io::Error::last_os_error();
    // SAFETY: `IPC_RMID` takes no buffer. Linux still lets processes attach a segment that is
    // marked for removal.
    unsafe { libc::shmctl(id, libc::IPC_RMID, ptr::null_mut()) };
    match NonNull::new(start) {
        Some(start) if start.addr().get() != usize::MAX => Ok((id, start.cast())),
        _ => Err(error),
    }
}

impl Segment {
    pub fn new(settings: &Settings) -> io::Result<Self> {
        let (id, start) = create_shared_memory()?;
        // SAFETY: the segment has the size of a `Shared`, which is valid as zeroes.
        let control = unsafe { &start.as_ref().control };
        control
            .cookie
            .store(RandomState::new().hash_one(id) | 1, Relaxed);
        control.sample_bytes.store(settings.sample_bytes, Relaxed);
        control
            .stack_bytes
            .store(settings.stack_bytes.unwrap_or(0), Relaxed);
        control
            .reader
            .store(rustix::thread::gettid().as_raw_pid() as u32, Relaxed);
        let list = Box::new(RobustList {
            first: &control.robust_link,
            futex_offset: size_of::<u64>() as isize,
            pending: 0,
        });
        control
            .robust_link
            .store(ptr::from_ref(&*list).addr() as u64, Relaxed);
        let mut earlier_list = ptr::null();
        let mut length = 0usize;
        // SAFETY: lineheat uses none of the C library's robust mutexes, and `drop` removes this
        // list before it is freed.
        unsafe {
            libc::syscall(
                libc::SYS_get_robust_list,
                0,
                &raw mut earlier_list,
                &raw mut length,
            );
            libc::syscall(
                libc::SYS_set_robust_list,
                &raw const *list,
                size_of::<RobustList>(),
            );
        }
        let cursors = vec![0; CHUNKS];
        let horizon = Horizon {
            sequence: 0,
            time: clock::now(),
        };
        Ok(Self {
            id,
            shared: start,
            _robust_list: list,
            earlier_list,
            cursors,
            horizon,
        })
    }

    /// Returns the shared memory. The reference is valid only while the segment exists, so it must
    /// not leave this file.
    fn shared<'a>(&self) -> &'a Shared {
        // SAFETY: the memory is attached until `drop`, and consists of atomics.
        unsafe { self.shared.as_ref() }
    }

    /// Returns the value of the environment variable by which the library finds the segment.
    pub fn name(&self) -> String {
        format!(
            "{:x}:{:x}",
            self.id,
            self.shared().control.cookie.load(Relaxed)
        )
    }

    pub fn set_counting(&self, is_counting: bool) {
        self.shared()
            .control
            .is_counting
            .store(is_counting.into(), Relaxed);
    }

    /// Whether the backlog is so large that the reader should not sleep. An impossible backlog,
    /// which the target may have written, does not count.
    pub fn is_filling(&self) -> bool {
        (MAX_BACKLOG / 4..=CHUNKS as u32).contains(&self.shared().counters.0.backlog.load(Relaxed))
    }

    pub fn losses(&self) -> LostCalls {
        // The limit keeps sums from overflowing, whatever the target has written.
        let read = |count: &AtomicU64| count.load(Relaxed).min(1 << 56);
        let counters = &self.shared().counters.0;
        LostCalls {
            allocations: read(&counters.lost_allocations),
            bytes: read(&counters.lost_bytes),
            frees: read(&counters.lost_frees),
        }
    }

    /// Answers an image that waits for a part of its mappings.
    pub fn reply(&self, request: Request, text: &[u8]) {
        let reply = request.reply_in(self.shared());
        reply.request.store(0, Relaxed);
        fence(Release);
        for (place, &byte) in reply.text.iter().zip(text) {
            place.store(byte, Relaxed);
        }
        reply.length.store(text.len() as u32, Relaxed);
        reply.request.store(request.word(), Release);
        self.shared().counters.0.is_stalled.store(0, Relaxed);
    }

    /// Returns the indices of the chunks that are in use.
    fn taken(&self) -> impl Iterator<Item = usize> + use<> {
        let words = self.shared().taken.iter().enumerate();
        words
            .flat_map(|(index, word)| set_bits(word.load(Acquire)).map(move |bit| 64 * index + bit))
    }

    /// Returns the published words of a chunk.
    fn words<'a>(&self, chunk: usize, filled: u64) -> &'a [AtomicU64] {
        &self.shared().chunks[chunk].words[..((filled & !CLOSED) as usize).min(CHUNK_WORDS)]
    }

    pub fn start_round(&mut self) -> Round {
        let shared = self.shared();
        let horizon = Horizon {
            sequence: shared.sequence.0.load(Acquire),
            time: clock::now(),
        };
        let start = std::mem::replace(&mut self.horizon, horizon);
        let nanoseconds = horizon.time.saturating_sub(start.time);
        let records = horizon.sequence.saturating_sub(start.sequence).max(1);
        let nanoseconds_apart = nanoseconds as f64 / records as f64;
        let mut round = Round {
            queue: BinaryHeap::new(),
            unread: FxHashMap::default(),
            start,
            end: horizon.sequence,
            nanoseconds_apart,
        };
        for chunk in self.taken() {
            if self.requeue(&mut round, chunk, shared.chunks[chunk].filled.load(Acquire)) {
                let image = shared.chunks[chunk].image.load(Relaxed);
                *round.unread.entry(image).or_default() += 1;
            }
        }
        round
    }

    /// Queues a chunk if its next record belongs to the round, and releases it if it is closed and
    /// fully read. Returns whether the chunk has more records.
    fn requeue(&mut self, round: &mut Round, chunk: usize, filled: u64) -> bool {
        let next = self
            .words(chunk, filled)
            .get(self.cursors[chunk])
            .map(|head| Head(head.load(Relaxed)).sequence());
        if let Some(next) = next
            && next < round.end
        {
            round.queue.push(Reverse(QueuedChunk {
                next,
                chunk,
                filled,
            }));
        }
        if next.is_none() && filled & CLOSED != 0 {
            self.release(chunk, true);
        }
        next.is_some()
    }

    /// Hands the next batch to `read`. Returns the batch's image, and whether the round has more
    /// records of that image.
    pub fn read_batch(
        &mut self,
        round: &mut Round,
        read: impl FnOnce(&mut Batch, &Round),
    ) -> Option<(u32, bool)> {
        let Reverse(QueuedChunk {
            next,
            chunk,
            filled,
        }) = round.queue.pop()?;
        let until = match round.queue.peek() {
            Some(Reverse(following)) => following.next.max(next + 1),
            None => round.end,
        };
        let image = self.shared().chunks[chunk].image.load(Relaxed);
        let lane = self.shared().chunks[chunk].lane.load(Relaxed);
        let words = self.words(chunk, filled);
        let cursor = self.cursors[chunk];
        let mut batch = Batch {
            image,
            lane,
            words,
            cursor,
            until,
        };
        read(&mut batch, round);
        // Any records that `read` left are skipped.
        while batch.next().is_some() {}
        // The cursor always advances, so a target that overwrites a head cannot stall the round.
        self.cursors[chunk] = batch.cursor.max(cursor + 1);
        if !self.requeue(round, chunk, filled)
            && let Some(count) = round.unread.get_mut(&image)
        {
            *count = count.saturating_sub(1);
        }
        Some((image, round.has_more(image)))
    }

    fn chunks_of(&self, image: u32) -> impl Iterator<Item = usize> + use<> {
        let chunks = &self.shared().chunks;
        self.taken()
            .filter(move |&chunk| chunks[chunk].image.load(Relaxed) == image)
    }

    pub fn has_unread(&self, image: u32) -> bool {
        let filled = |chunk: usize| self.shared().chunks[chunk].filled.load(Acquire);
        self.chunks_of(image)
            .any(|chunk| self.cursors[chunk] < self.words(chunk, filled(chunk)).len())
    }

    /// Takes back the chunks of an image that has certainly ended.
    pub fn reclaim(&mut self, image: u32, round: &mut Round) {
        for chunk in Vec::from_iter(self.chunks_of(image)) {
            round.queue.retain(|Reverse(queued)| queued.chunk != chunk);
            let is_closed = self.shared().chunks[chunk].filled.load(Acquire) & CLOSED != 0;
            self.release(chunk, is_closed);
        }
    }

    /// Makes a chunk available to writers again.
    fn release(&mut self, chunk: usize, is_closed: bool) {
        let shared = self.shared();
        let counters = &shared.counters.0;
        shared.chunks[chunk].filled.store(0, Relaxed);
        shared.chunks[chunk].image.store(0, Relaxed);
        self.cursors[chunk] = 0;
        shared.taken[chunk / 64].fetch_and(!(1 << (chunk % 64)), Release);
        counters.is_stalled.store(0, Relaxed);
        counters.releases.fetch_add(1, Release);
        if is_closed && counters.backlog.fetch_sub(1, Relaxed) == LOW_BACKLOG {
            self.wake();
        }
    }

    fn wake(&self) {
        let _ = futex::wake(
            &self.shared().counters.0.releases,
            futex::Flags::empty(),
            i32::MAX as u32,
        );
    }
}

/// Returns the positions of the bits that are set, lowest first.
fn set_bits(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        if word == 0 {
            return None;
        }
        let position = word.trailing_zeros() as usize;
        word &= word - 1;
        Some(position)
    })
}

impl Drop for Segment {
    fn drop(&mut self) {
        self.shared().control.reader.store(OWNER_DIED, Relaxed);
        self.wake();
        // SAFETY: the earlier list is the thread's own, and nothing borrows the segment any more.
        unsafe {
            libc::syscall(
                libc::SYS_set_robust_list,
                self.earlier_list,
                size_of::<RobustList>(),
            );
            libc::shmdt(self.shared.as_ptr().cast());
        }
    }
}

impl Round {
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn has_more(&self, image: u32) -> bool {
        self.unread.get(&image).is_some_and(|&count| count != 0)
    }

    /// Estimates a record's time, to about the 10 ms that a round covers. Reading the clock would
    /// cost the target more than writing the record, so a round's records are spread evenly over
    /// its time.
    #[inline]
    pub fn time_of(&self, head: Head) -> u64 {
        let position = head.sequence().saturating_sub(self.start.sequence);
        self.start
            .time
            .saturating_add((position as f64 * self.nanoseconds_apart) as u64)
    }
}

impl<'a> Iterator for Batch<'a> {
    type Item = (Head, &'a [AtomicU64]);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let head = Head(self.words.get(self.cursor)?.load(Relaxed));
        if head.sequence() >= self.until {
            return None;
        }
        let body = self
            .words
            .get(self.cursor + 1..self.cursor + 1 + head.words());
        self.cursor += 1 + head.words();
        Some((head, body?))
    }
}
