//! Writing records. A thread that is ahead of lineheat waits for it, so a slow reader loses nothing.

use crate::{
    image, machine,
    protocol::{CHUNK_WORDS, CLOSED, Chunk, Head, MAX_BACKLOG, Shared, kind},
    stack::Stack,
    system,
};
use core::sync::atomic::{
    AtomicBool,
    Ordering::{AcqRel, Acquire, Relaxed, Release},
};

/// After so many pauses without a sign of life, lineheat is taken to be stopped.
const MAX_PAUSES: u32 = 100;
const PAUSE_MICROSECONDS: usize = 20_000;
/// A long list is sent in parts, so that little of a chunk is left empty.
pub const PART_WORDS: usize = 250;

/// Valid as zeroes.
pub struct LaneState {
    chunk: Option<&'static Chunk>,
    filled: usize,
    /// That of its latest record.
    sequence: u64,
    tid: u32,
    pub stack: Stack,
}

/// One thread's hold on a lane.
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
        // The reader's CPU had these lines last.
        machine::prepare_to_write(head.as_ptr().wrapping_add(32));
        let (first, later) = body.split_first_chunk::<N>()?;
        for index in 0..N {
            first[index].store(numbers[index], Relaxed);
        }
        for place in later {
            place.store(rest.next()?, Relaxed);
        }
        // What concerns only its lane needs no number of its own, unless it has to order two chunks.
        if self.state.filled == 0 || !matches!(kind, kind::THREAD | kind::FRAMES | kind::COPIED) {
            self.state.sequence = self.shared.sequence.0.fetch_add(1, AcqRel);
        }
        head.store(Head::new(self.state.sequence, kind, count).0, Relaxed);
        self.state.filled += 1 + count;
        chunk.filled.store(self.state.filled as u64, Release);
        Some(())
    }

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

    /// Has the reader keep the start of its list, and go on with the rest of `list`.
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

    /// Returns whether it had a chunk.
    pub fn close(&mut self) -> bool {
        let close = |chunk: &&Chunk| {
            self.shared.traffic.0.backlog.fetch_add(1, Relaxed);
            chunk
                .filled
                .store(self.state.filled as u64 | CLOSED, Release);
        };
        self.state.chunk.take().inspect(close).is_some()
    }

    #[cold]
    fn next_chunk(&mut self) -> Option<&'static Chunk> {
        self.close();
        let traffic = &self.shared.traffic.0;
        let mut pauses = 0;
        let chunk = loop {
            image::recording()?;
            let beat = traffic.beat.load(Acquire);
            let backlog = traffic.backlog.load(Relaxed);
            let is_stalled = traffic.is_stalled.load(Relaxed) != 0;
            match (is_stalled || backlog <= MAX_BACKLOG)
                .then(|| take_chunk(self.shared))
                .flatten()
            {
                Some(chunk) => break chunk,
                None if is_stalled || backlog == 0 => return None,
                // Frequent signals would keep a whole pause from ever passing.
                None => {
                    pauses += if system::wait(&traffic.beat, beat, PAUSE_MICROSECONDS) {
                        100
                    } else {
                        1
                    }
                }
            }
            if traffic.beat.load(Relaxed) != beat {
                pauses = 0;
            } else if pauses >= 100 * MAX_PAUSES {
                traffic.is_stalled.store(1, Relaxed);
            }
        };
        chunk.image.store(self.image, Relaxed);
        chunk.lane.store(self.index.into(), Relaxed);
        self.state.chunk = Some(chunk);
        self.state.filled = 0;
        Some(chunk)
    }
}

/// The lowest that is free, so that few pages are ever touched.
fn take_chunk(shared: &'static Shared) -> Option<&'static Chunk> {
    shared.taken.iter().enumerate().find_map(|(index, bits)| {
        let before = bits
            .fetch_update(AcqRel, Relaxed, |bits| Some(bits | bits.checked_add(1)?))
            .ok()?;
        shared
            .chunks
            .get(64 * index + before.trailing_ones() as usize)
    })
}
