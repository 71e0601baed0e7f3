//! The layout of the memory that the library shares with lineheat. Both compile this file.
//!
//! An *image* is one address space, from a fork or an exec on. It writes through *lanes*, each of
//! which one thread holds for the length of one call. A lane fills a *chunk* with records, closes
//! the chunk and takes another. The *reader* is lineheat.
//!
//! Records take their sequence numbers from one counter, and each record is published before its
//! call continues. So once a number has been given out, every record that it depends on can be
//! read. The reader never waits for a writer, which may die at any point.

use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

/// The environment variable that names the shared memory. Its value is the id of a System V
/// segment, a colon and the cookie, so attaching needs no descriptor and no path. The library
/// appends another colon, and the set of its calls that the inherited seccomp filters forbid.
pub const VARIABLE: &str = "LINEHEAT_HEAP";
/// Every live image holds at least one chunk, so calls are lost when more processes than this are
/// alive.
pub const CHUNKS: usize = 4096;
pub const CHUNK_WORDS: usize = 1022;
/// With more closed chunks than this, writers wait.
pub const MAX_BACKLOG: u32 = 1024;
pub const LANES: usize = 256;
/// A stack with more frames than this is truncated.
pub const MAX_FRAMES: usize = 1 << 14;
/// The maximum size of the copy of a stack that the library cannot unwind, including the
/// `COPY_HEAD_WORDS`.
pub const MAX_COPY_WORDS: usize = 2048;
/// A copy starts with the frame's pc, sp and fp, and a word that is 1 if the copy reaches the top
/// of the stack.
pub const COPY_HEAD_WORDS: usize = 4;
/// The bit that the kernel sets in a robust futex when its owner dies.
pub const OWNER_DIED: u32 = 1 << 30;
/// The bit in [`Chunk::filled`] which says that no more records will be added.
pub const CLOSED: u64 = 1 << 63;
pub const REPLIES: usize = 16;
pub const REPLY_BYTES: usize = 32 << 10;

/// The whole shared segment. It is valid as zeroes.
#[repr(C)]
pub struct Shared {
    pub control: Control,
    /// The next sequence number.
    pub sequence: CacheLine<AtomicU64>,
    pub counters: CacheLine<Counters>,
    /// One bit for each chunk that is in use. Writers set the bit, and the reader clears it.
    pub taken: [AtomicU64; CHUNKS / 64],
    pub chunks: [Chunk; CHUNKS],
    pub replies: [Reply; REPLIES],
}

/// The settings and state that only the reader writes, and rarely.
#[repr(C)]
pub struct Control {
    /// Tells this segment from a later one with the same id.
    pub cookie: AtomicU64,
    /// The entry of the reader's robust list, by which the kernel finds the futex `reader`.
    pub robust_link: AtomicU64,
    /// A robust futex, which has `OWNER_DIED` set once the recording is over, however it ended.
    pub reader: AtomicU32,
    pub is_counting: AtomicU32,
    /// A call for fewer bytes than this is sampled with a probability in proportion to its size. 0
    /// turns sampling off.
    pub sample_bytes: AtomicU32,
    /// The maximum number of stack bytes to unwind, or 0 for no limit.
    pub stack_bytes: AtomicU32,
}

/// The counters that both sides write.
#[repr(C)]
pub struct Counters {
    /// The number of closed chunks that have yet to be read.
    pub backlog: AtomicU32,
    /// A futex that changes whenever the reader gives a chunk back.
    pub releases: AtomicU32,
    /// Not 0 from when a wait for the reader times out until the reader makes progress again.
    pub is_stalled: AtomicU32,
    /// The latest id that an image has taken.
    pub images: AtomicU32,
    /// The latest ticket that a [`Request`] has taken.
    pub tickets: AtomicU32,
    pub lost_allocations: AtomicU64,
    pub lost_bytes: AtomicU64,
    pub lost_frees: AtomicU64,
}

/// Gives a frequently written value its own cache lines, to avoid false sharing.
#[repr(C, align(128))]
pub struct CacheLine<T>(pub T);

#[repr(C, align(4096))]
pub struct Chunk {
    /// The number of published words, and the `CLOSED` bit.
    pub filled: AtomicU64,
    pub image: AtomicU32,
    pub lane: AtomicU32,
    pub words: [AtomicU64; CHUNK_WORDS],
}

/// An image's request for a part of the text of its `/proc/PID/maps`.
#[derive(Clone, Copy)]
pub struct Request {
    /// All parts with one ticket come from one reading of the file.
    pub ticket: u32,
    /// The offset into the text, in units of `REPLY_BYTES`.
    pub part: u32,
}

impl Request {
    pub const fn from_word(word: u64) -> Self {
        Self {
            ticket: (word >> 32) as u32,
            part: word as u32,
        }
    }

    pub const fn word(self) -> u64 {
        (self.ticket as u64) << 32 | self.part as u64
    }

    pub fn reply_in(self, shared: &Shared) -> &Reply {
        &shared.replies[self.ticket as usize % REPLIES]
    }
}

/// The reader's answer to a [`Request`]. Several requests share one reply, so it is read like a
/// sequence lock.
#[repr(C)]
pub struct Reply {
    /// The word of the request that is answered, or 0 while the reply is being written.
    pub request: AtomicU64,
    /// The length of the text is 0 past the end of the file, and if the reader cannot read the file
    /// either.
    pub length: AtomicU32,
    pub text: [AtomicU8; REPLY_BYTES],
}

/// A record's first word, which packs its sequence number, its length and its kind.
#[derive(Clone, Copy)]
pub struct Head(pub u64);

impl Head {
    pub const fn new(sequence: u64, kind: u8, words: usize) -> Self {
        Self(sequence << 14 | (words as u64) << 4 | kind as u64)
    }

    pub const fn sequence(self) -> u64 {
        self.0 >> 14
    }

    /// Returns the number of words that follow the head.
    pub const fn words(self) -> usize {
        (self.0 >> 4 & 0x3ff) as usize
    }

    pub const fn kind(self) -> u8 {
        (self.0 & 0xf) as u8
    }
}

/// The kinds of record. Each comment starts with the words that follow the head. Text is padded
/// with NULs.
pub mod kind {
    /// `pid, namespace, name`: an image starts. The pid, and the inode of its namespace, are 0 if
    /// not known.
    pub const STARTED: u8 = 0;
    /// The image is about to exit.
    pub const EXITING: u8 = 1;
    /// `line`: one executable mapping, as `/proc/PID/maps` shows it.
    pub const MAPPED: u8 = 2;
    /// Code was unloaded, so addresses may now belong to other code.
    pub const UNLOADED: u8 = 3;
    /// `obstacle, path`: a program is run without the library, or a library is loaded out of its
    /// reach.
    pub const UNSEEN: u8 = 4;
    /// `tid`: the thread whose calls follow in this lane.
    pub const THREAD: u8 = 5;
    /// `kept, addresses`: the lane's return addresses, outermost first, are now the first `kept`
    /// old ones followed by these. The record is sent only when the addresses do not fit in the
    /// next record.
    pub const FRAMES: u8 = 6;
    /// `kept, words`: updates the lane's copy of the stack beyond its frames, in the same way.
    pub const COPIED: u8 = 7;
    /// `address, size, end, kept, addresses`: a call returned a block. The last two are as in
    /// `FRAMES`.
    pub const ALLOCATED: u8 = 8;
    /// `address, size`: a call is not in the sample, or failed if the address is 0.
    pub const SKIPPED: u8 = 9;
    /// `address`: the block is about to be freed.
    pub const FREEING: u8 = 10;
    /// `address`: the block is about to be resized. Another thread may get its address before the
    /// call returns.
    pub const RESIZING: u8 = 11;
    /// As `ALLOCATED`: the program mapped anonymous memory.
    pub const MMAPPED: u8 = 12;
    /// `addresses`: one address in each allocator that the library hooks.
    pub const COVERED: u8 = 13;
    /// `request`: the image cannot open its own list of mappings, and waits for the reader's
    /// `Reply`.
    pub const MAPS_WANTED: u8 = 14;
    /// `path`: a program is run without the library on purpose, and none of the target's
    /// allocations are in it.
    pub const EXEMPTED: u8 = 15;
}

/// The ways in which a stack can continue beyond a lane's outermost frame.
pub mod end {
    /// The stack is complete.
    pub const NOTHING: u64 = 0;
    /// The stack is truncated, because a limit on frames or bytes was reached.
    pub const LIMIT: u64 = 1;
    /// The stack continues in the lane's copy, which lineheat unwinds.
    pub const COPY: u64 = 2;
}

/// Why the library cannot go into a program, or cannot see the calls of another library.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Obstacle {
    Static,
    Foreign,
    Privileged,
    Sanitized,
    /// The program has another user, root or IPC namespace, or a sandbox forbids what the library
    /// needs.
    Isolated,
    /// The program's address space is too small, or its environment or command line could not be
    /// extended.
    NoRoom,
    /// The program reports to another lineheat.
    Profiled,
    /// A library gets a link-map namespace, and so a C library, of its own.
    Namespace,
    /// A library is loaded with `RTLD_DEEPBIND`, and the allocator's symbols could not be patched.
    DeepBound,
}

impl Obstacle {
    /// Every obstacle, indexed by the number that a record carries.
    pub const ALL: [Self; 9] = [
        Self::Static,
        Self::Foreign,
        Self::Privileged,
        Self::Sanitized,
        Self::Isolated,
        Self::NoRoom,
        Self::Profiled,
        Self::Namespace,
        Self::DeepBound,
    ];
}
