//! Writes records to the shared memory.
//!
//! A thread that is ahead of lineheat waits for it, so a slow reader loses nothing. If lineheat
//! makes no progress for two seconds, it is taken to be stopped. The target then runs on, and the
//! calls that find no free chunk are counted as lost.

use crate::{
    image, machine,
    protocol::{CHUNK_WORDS, CLOSED, Chunk, Head, MAX_BACKLOG, Shared, kind},
    stack::SentStack,
    system,
};
use core::sync::atomic::{
    AtomicBool,
    Ordering::{AcqRel, Acquire, Relaxed, Release},
};

/// After this many pauses in which the reader releases no chunk, lineheat is taken to be stopped.
const MAX_PAUSES: u32 = 100;
const PAUSE_MICROSECONDS: usize = 20_000;
/// A pause that ran to its end counts as this many interrupted ones. Interrupted pauses must count
/// too, because frequent signals could keep any pause from ending.
const FULL_PAUSE_WEIGHT: u32 = 100;
/// A long list is sent in parts, so that little of a chunk is left empty.
pub const PART_WORDS: usize = 250;

/// The state that a lane keeps between calls. It is valid as zeroes.
pub struct LaneState {
    chunk: Option<&'static Chunk>,
    /// The number of words written to `chunk`.
    filled: usize,
    /// The sequence number of the lane's latest record.
    sequence: u64,
    /// The thread to which the reader attributes the lane's records.
    tid: u32,
    pub stack: SentStack,
}

/// A lane that one thread holds. Dropping the value releases the lane.
pub struct Lane {
    pub shared: &'static Shared,
    image: u32,
    pub index: u8,
    is_held: &'static AtomicBool,
    pub state: &'static mut LaneState,
}

impl Drop for Lane {
    #[inline(always)]
    fn drop(&mut self) {
        self.is_held.store(false, Release);
    }
}

impl Lane {
    #[inline(always)]
    pub fn new(
        shared: &'static Shared,
        image: u32,
        index: u8,
        is_held: &'static AtomicBool,
        state: &'static mut LaneState,
    ) -> Self {
        Self {
            shared,
            image,
            index,
            is_held,
            state,
        }
    }

    /// Tells the reader which thread's calls follow, if that has changed.
    #[inline(always)]
    pub fn switch_to(&mut self, tid: u32) -> Option<()> {
        if self.state.tid != tid {
            self.send(kind::THREAD, [tid.into()])?;
            self.state.tid = tid;
        }
        Some(())
    }

    #[inline(always)]
    pub fn send<const N: usize>(&mut self, kind: u8, numbers: [u64; N]) -> Option<()> {
        self.send_with(kind, numbers, core::iter::empty())
    }

    /// Sends one record, whose body is `numbers` followed by `rest`. Returns `None` if no chunk is
    /// available.
    #[inline(always)]
    pub fn send_with<const N: usize>(
        &mut self,
        kind: u8,
        numbers: [u64; N],
        mut rest: impl ExactSizeIterator<Item = u64>,
    ) -> Option<()> {
        let count = N + rest.len();
        let chunk = self
            .state
            .chunk
            .filter(|_| self.state.filled + count < CHUNK_WORDS)
            .or_else(|| self.next_chunk())?;
        let (head, body) = chunk
            .words
            .get(self.state.filled..=self.state.filled + count)?
            .split_first()?;
        // The reader's CPU was the last to use the cache lines ahead, so they are prefetched.
        machine::prepare_to_write(head.as_ptr().wrapping_add(32));
        let (first, later) = body.split_first_chunk::<N>()?;
        for index in 0..N {
            first[index].store(numbers[index], Relaxed);
        }
        for place in later {
            place.store(rest.next()?, Relaxed);
        }
        // A record that concerns only its own lane needs no new sequence number. The first record
        // of a chunk always gets one, because it orders the lane's chunks.
        if self.state.filled == 0 || !matches!(kind, kind::THREAD | kind::FRAMES | kind::COPIED) {
            self.state.sequence = self.shared.sequence.0.fetch_add(1, AcqRel);
        }
        head.store(Head::new(self.state.sequence, kind, count).0, Relaxed);
        self.state.filled += 1 + count;
        chunk.filled.store(self.state.filled as u64, Release);
        Some(())
    }

    /// Sends one record, whose body is `numbers` followed by `text` padded with NULs.
    pub fn send_text<const N: usize>(
        &mut self,
        kind: u8,
        numbers: [u64; N],
        text: &[u8],
    ) -> Option<()> {
        let word = |bytes: &[u8]| {
            bytes
                .iter()
                .rev()
                .fold(0, |word, &byte| word << 8 | u64::from(byte))
        };
        self.send_with(kind, numbers, text.chunks(8).map(word))
    }

    /// Updates the reader's copy of `list`, whose first `kept` items are unchanged.
    #[cold]
    pub fn send_list<T>(
        &mut self,
        kind: u8,
        list: &[T],
        mut kept: usize,
        word: impl Fn(&T) -> usize,
    ) -> Option<()> {
        loop {
            let part = list.get(kept..list.len().min(kept + PART_WORDS))?;
            self.send_with(
                kind,
                [kept as u64],
                part.iter().map(|item| word(item) as u64),
            )?;
            kept += part.len();
            if kept == list.len() {
                return Some(());
            }
        }
    }

    /// Hands the lane's chunk over to the reader. Returns whether the lane had a chunk.
    pub fn close(&mut self) -> bool {
        let Some(chunk) = self.state.chunk.take() else {
            return false;
        };
        self.shared.counters.0.backlog.fetch_add(1, Relaxed);
        chunk
            .filled
            .store(self.state.filled as u64 | CLOSED, Release);
        true
    }

    /// Closes the current chunk and takes a new one, waiting for the reader if it is behind.
    #[cold]
    fn next_chunk(&mut self) -> Option<&'static Chunk> {
        self.close();
        let counters = &self.shared.counters.0;
        let mut pauses = 0;
        let chunk = loop {
            image::recording()?;
            let releases = counters.releases.load(Acquire);
            let backlog = counters.backlog.load(Relaxed);
            let is_stalled = counters.is_stalled.load(Relaxed) != 0;
            let may_take = is_stalled || backlog <= MAX_BACKLOG;
            if may_take && let Some(chunk) = take_chunk(self.shared) {
                break chunk;
            }
            // With no backlog, every chunk is open in some lane, so waiting would free none.
            if is_stalled || backlog == 0 {
                return None;
            }
            let has_timed_out = system::wait(&counters.releases, releases, PAUSE_MICROSECONDS);
            pauses += if has_timed_out { FULL_PAUSE_WEIGHT } else { 1 };
            if counters.releases.load(Relaxed) != releases {
                pauses = 0;
            } else if pauses >= FULL_PAUSE_WEIGHT * MAX_PAUSES {
                counters.is_stalled.store(1, Relaxed);
            }
        };
        chunk.image.store(self.image, Relaxed);
        chunk.lane.store(self.index.into(), Relaxed);
        self.state.chunk = Some(chunk);
        self.state.filled = 0;
        Some(chunk)
    }
}

/// Takes the lowest free chunk, so that few pages are ever touched.
fn take_chunk(shared: &'static Shared) -> Option<&'static Chunk> {
    shared.taken.iter().enumerate().find_map(|(index, bits)| {
        // `bits | (bits + 1)` sets the lowest clear bit, and the addition overflows if there is
        // none.
        let before = bits
            .fetch_update(AcqRel, Relaxed, |bits| Some(bits | bits.checked_add(1)?))
            .ok()?;
        shared
            .chunks
            .get(64 * index + before.trailing_ones() as usize)
    })
}
