//! The shared memory, and the order of its records. The target can write anything there, so all of it is checked.

use super::{
    super::Settings,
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

/// Waiting writers are woken here, and not for each chunk.
const LOW_BACKLOG: u32 = MAX_BACKLOG * 3 / 4;

/// The kernel's `robust_list_head`.
#[repr(C)]
struct RobustList {
    first: *const AtomicU64,
    futex_offset: isize,
    pending: usize,
}

/// It must stay on the thread that made it, whose death tells the target to stop.
pub struct Segment {
    id: i32,
    shared: NonNull<Shared>,
    _robust_list: Box<RobustList>,
    /// The C library's.
    earlier_list: *const RobustList,
    /// By chunk, how many words have been read.
    cursors: Vec<usize>,
    /// The first number that the last round left out, and when that round started.
    horizon: (u64, u64),
}

/// The records that can be read in order now.
pub struct Round {
    /// The number of each chunk's next record, the chunk, and its published words.
    queue: BinaryHeap<Reverse<(u64, usize, u64)>>,
    /// By image, the chunks that have records.
    unread: FxHashMap<u32, u32>,
    start: (u64, u64),
    end: u64,
    nanoseconds_apart: f64,
}

/// Records of one lane that no other lane's come between.
pub struct Batch<'a> {
    pub image: u32,
    pub lane: u32,
    words: &'a [AtomicU64],
    cursor: usize,
    until: u64,
}

impl Segment {
    pub fn new(settings: &Settings) -> io::Result<Self> {
        // SAFETY: the segment has the size of a `Shared`, which is valid as zeroes. It goes with its last user.
        let (id, start) = unsafe {
            let id = libc::shmget(
                libc::IPC_PRIVATE,
                size_of::<Shared>(),
                libc::SHM_NORESERVE | 0o600,
            );
            let start = if id < 0 {
                usize::MAX as _
            } else {
                libc::shmat(id, ptr::null(), 0)
            };
            let start = NonNull::new(start)
                .filter(|start| start.addr().get() != usize::MAX)
                .ok_or(io::Error::last_os_error());
            libc::shmctl(id, libc::IPC_RMID, ptr::null_mut());
            (id, start?.cast::<Shared>())
        };
        // SAFETY: as above.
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
        // SAFETY: lineheat has no robust mutex of the C library's, and `drop` takes this list away again.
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
        let horizon = (0, clock::now());
        Ok(Self {
            id,
            shared: start,
            _robust_list: list,
            earlier_list,
            cursors,
            horizon,
        })
    }

    /// The lifetime is the segment's own, as long as the result does not leave this file.
    fn shared<'a>(&self) -> &'a Shared {
        // SAFETY: it is attached until `drop`, and consists of atomics.
        unsafe { self.shared.as_ref() }
    }

    /// How the library finds it.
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

    pub fn is_filling(&self) -> bool {
        (MAX_BACKLOG / 4..=CHUNKS as u32).contains(&self.shared().traffic.0.backlog.load(Relaxed))
    }

    /// Allocations, their bytes, and frees.
    pub fn losses(&self) -> [u64; 3] {
        let traffic = &self.shared().traffic.0;
        [
            &traffic.lost_allocations,
            &traffic.lost_bytes,
            &traffic.lost_frees,
        ]
        .map(|count| count.load(Relaxed).min(1 << 56))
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
        self.shared().traffic.0.is_stalled.store(0, Relaxed);
    }

    fn taken(&self) -> impl Iterator<Item = usize> + use<> {
        self.shared()
            .taken
            .iter()
            .enumerate()
            .flat_map(|(index, bits)| {
                let all = std::iter::successors(Some(bits.load(Acquire)), |bits| {
                    Some(bits & bits.wrapping_sub(1))
                });
                all.take_while(|&bits| bits != 0)
                    .map(move |bits| 64 * index + bits.trailing_zeros() as usize)
            })
    }

    /// The published words of a chunk.
    fn words<'a>(&self, chunk: usize, filled: u64) -> &'a [AtomicU64] {
        &self.shared().chunks[chunk].words[..((filled & !CLOSED) as usize).min(CHUNK_WORDS)]
    }

    pub fn start_round(&mut self) -> Round {
        let shared = self.shared();
        let horizon = (shared.sequence.0.load(Acquire), clock::now());
        let start = std::mem::replace(&mut self.horizon, horizon);
        let nanoseconds_apart = horizon.1.saturating_sub(start.1) as f64
            / horizon.0.saturating_sub(start.0).max(1) as f64;
        let (queue, unread) = Default::default();
        let mut round = Round {
            queue,
            unread,
            start,
            end: horizon.0,
            nanoseconds_apart,
        };
        for chunk in self.taken() {
            if self.requeue(&mut round, chunk, shared.chunks[chunk].filled.load(Acquire)) {
                *round
                    .unread
                    .entry(shared.chunks[chunk].image.load(Relaxed))
                    .or_default() += 1;
            }
        }
        round
    }

    /// Returns whether the chunk has more records.
    fn requeue(&mut self, round: &mut Round, chunk: usize, filled: u64) -> bool {
        let next = self
            .words(chunk, filled)
            .get(self.cursors[chunk])
            .map(|head| Head(head.load(Relaxed)).sequence());
        round.queue.extend(
            next.filter(|&next| next < round.end)
                .map(|next| Reverse((next, chunk, filled))),
        );
        if next.is_none() && filled & CLOSED != 0 {
            self.release(chunk, true);
        }
        next.is_some()
    }

    /// Hands the next records to `read`. Returns their image, and whether the round has more of that one.
    pub fn read_batch(
        &mut self,
        round: &mut Round,
        read: impl FnOnce(&mut Batch, &Round),
    ) -> Option<(u32, bool)> {
        let Reverse((first, chunk, filled)) = round.queue.pop()?;
        let until = round
            .queue
            .peek()
            .map_or(round.end, |Reverse((next, ..))| (*next).max(first + 1));
        let [image, lane] = [
            &self.shared().chunks[chunk].image,
            &self.shared().chunks[chunk].lane,
        ]
        .map(|id| id.load(Relaxed));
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
        while batch.next().is_some() {}
        // A head that has changed meanwhile must not hold up the round.
        self.cursors[chunk] = batch.cursor.max(cursor + 1);
        if !self.requeue(round, chunk, filled) {
            round
                .unread
                .entry(image)
                .and_modify(|count| *count = count.saturating_sub(1));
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
            round
                .queue
                .retain(|&Reverse((_, queued, _))| queued != chunk);
            self.release(
                chunk,
                self.shared().chunks[chunk].filled.load(Acquire) & CLOSED != 0,
            );
        }
    }

    fn release(&mut self, chunk: usize, is_closed: bool) {
        let shared = self.shared();
        let traffic = &self.shared().traffic.0;
        shared.chunks[chunk].filled.store(0, Relaxed);
        shared.chunks[chunk].image.store(0, Relaxed);
        self.cursors[chunk] = 0;
        shared.taken[chunk / 64].fetch_and(!(1 << (chunk % 64)), Release);
        traffic.is_stalled.store(0, Relaxed);
        traffic.beat.fetch_add(1, Release);
        if is_closed && traffic.backlog.fetch_sub(1, Relaxed) == LOW_BACKLOG {
            self.wake();
        }
    }

    fn wake(&self) {
        let _ = futex::wake(
            &self.shared().traffic.0.beat,
            futex::Flags::empty(),
            i32::MAX as u32,
        );
    }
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

    /// Reading the clock would cost the target more than a record does. So a round's are spread over its time.
    #[inline]
    pub fn time_of(&self, head: Head) -> u64 {
        self.start.1.saturating_add(
            (head.sequence().saturating_sub(self.start.0) as f64 * self.nanoseconds_apart) as u64,
        )
    }
}

impl<'a> Iterator for Batch<'a> {
    type Item = (Head, &'a [AtomicU64]);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let head = Some(Head(self.words.get(self.cursor)?.load(Relaxed)))
            .filter(|head| head.sequence() < self.until)?;
        let body = self
            .words
            .get(self.cursor + 1..self.cursor + 1 + head.words());
        self.cursor += 1 + head.words();
        Some((head, body?))
    }
}
