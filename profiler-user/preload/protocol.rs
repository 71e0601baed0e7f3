//! The memory that the library shares with lineheat. Both compile this file.
//!
//! An *image* is one address space, from a fork or an exec on. It writes through *lanes*, each of which one thread
//! holds for one call. A lane fills a *chunk* with records, closes it and takes another.
//!
//! Records are numbered from one counter, and each is published before its call goes on. So whatever a record
//! depends on can be read once its number has been given out. Nobody waits for a writer, and one may die at any point.

use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

/// Its value is the id of a System V segment, a colon and the cookie. That needs no descriptor and no path.
/// The library adds another colon, and the set of its calls that the inherited seccomp filters forbid.
pub const VARIABLE: &str = "LINEHEAT_HEAP";
pub const CHUNKS: usize = 4096;
pub const CHUNK_WORDS: usize = 1022;
/// With more closed chunks than this, writers wait.
pub const MAX_BACKLOG: u32 = 1024;
pub const LANES: usize = 256;
pub const MAX_FRAMES: usize = 1 << 14;
/// What is copied of a stack that the library cannot unwind, with the `COPY_HEAD_WORDS`.
pub const MAX_COPY_WORDS: usize = 2048;
/// The pc, sp and fp of the frame, and 1 if the copy reaches the stack's top.
pub const COPY_HEAD_WORDS: usize = 4;
/// The kernel's bit in a robust futex.
pub const OWNER_DIED: u32 = 1 << 30;
pub const CLOSED: u64 = 1 << 63;
pub const REPLIES: usize = 16;
pub const REPLY_BYTES: usize = 32 << 10;

#[repr(C)]
pub struct Shared {
    pub control: Control,
    pub sequence: Line<AtomicU64>,
    pub traffic: Line<Traffic>,
    /// A bit for each chunk. Writers set it, and the reader clears it.
    pub taken: [AtomicU64; CHUNKS / 64],
    pub chunks: [Chunk; CHUNKS],
    pub replies: [Reply; REPLIES],
}

/// Written by the reader, and seldom.
#[repr(C)]
pub struct Control {
    /// Tells this segment from a later one with the same id.
    pub cookie: AtomicU64,
    /// The link by which the kernel finds `reader`.
    pub robust_link: AtomicU64,
    /// Has `OWNER_DIED` once the recording is over, however it ended.
    pub reader: AtomicU32,
    pub is_counting: AtomicU32,
    /// A call for fewer bytes is in the sample with a chance in proportion.
    pub sample_bytes: AtomicU32,
    /// The most of a stack to unwind, or 0 for all.
    pub stack_bytes: AtomicU32,
}

#[repr(C)]
pub struct Traffic {
    /// The closed chunks that have yet to be read.
    pub backlog: AtomicU32,
    /// A futex that changes whenever the reader gives a chunk back.
    pub beat: AtomicU32,
    /// Not 0 from a vain wait for the reader until it reads again.
    pub is_stalled: AtomicU32,
    pub images: AtomicU32,
    /// The latest that a [`Request`] has taken.
    pub tickets: AtomicU32,
    pub lost_allocations: AtomicU64,
    pub lost_bytes: AtomicU64,
    pub lost_frees: AtomicU64,
}

/// Keeps what is written often away from its neighbours' cache lines.
#[repr(C, align(128))]
pub struct Line<T>(pub T);

#[repr(C, align(4096))]
pub struct Chunk {
    /// How many words are published, and `CLOSED`.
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
    /// Counts in units of `REPLY_BYTES`.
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

/// Written by the reader. Several requests share one, so it is read like a sequence lock.
#[repr(C)]
pub struct Reply {
    /// The word of the request that it answers, or 0 while it is being written.
    pub request: AtomicU64,
    /// The length of the text is 0 past the end of the file, and if the reader cannot read the file either.
    pub length: AtomicU32,
    pub text: [AtomicU8; REPLY_BYTES],
}

/// A record's first word.
#[derive(Clone, Copy)]
pub struct Head(pub u64);

impl Head {
    pub const fn new(sequence: u64, kind: u8, words: usize) -> Self {
        Self(sequence << 14 | (words as u64) << 4 | kind as u64)
    }

    pub const fn sequence(self) -> u64 {
        self.0 >> 14
    }

    /// How many follow it.
    pub const fn words(self) -> usize {
        (self.0 >> 4 & 0x3ff) as usize
    }

    pub const fn kind(self) -> u8 {
        (self.0 & 0xf) as u8
    }
}

/// What a record tells, and the words after its head. A text is padded with NULs.
pub mod kind {
    /// `pid, namespace, name`: an image starts. The pid, and the inode of its namespace, are 0 if not known.
    pub const STARTED: u8 = 0;
    /// The image is about to exit.
    pub const EXITING: u8 = 1;
    /// `line`, of the image's executable mappings in `/proc`.
    pub const MAPPED: u8 = 2;
    /// Addresses may have come to mean other code.
    pub const UNLOADED: u8 = 3;
    /// `obstacle, path`: a program is run without the library, or a library is loaded out of its reach.
    pub const UNSEEN: u8 = 4;
    /// `tid`: whose calls follow in this lane.
    pub const THREAD: u8 = 5;
    /// `kept, addresses`: the lane's return addresses, outermost first, are these after that many of the old.
    /// It is sent only where they are too many for the next record.
    pub const FRAMES: u8 = 6;
    /// `kept, words`: the same for the lane's copy of the stack beyond its frames.
    pub const COPIED: u8 = 7;
    /// `address, size, end, kept, addresses`: a call gave a block. The last two are as in `FRAMES`.
    pub const ALLOCATED: u8 = 8;
    /// `address, size`: a call is not in the sample, or failed if the address is 0.
    pub const PASSED_OVER: u8 = 9;
    /// `address`: it is about to be freed.
    pub const FREEING: u8 = 10;
    /// `address`: it is about to be resized, and may be another thread's before the call returns.
    pub const RESIZING: u8 = 11;
    /// As `ALLOCATED`: the program mapped anonymous memory.
    pub const MMAPPED: u8 = 12;
    /// `addresses`: one in each allocator that the library stands in front of.
    pub const COVERED: u8 = 13;
    /// `request`: the image cannot open its own list of mappings, and waits for the reader's `Reply`.
    pub const MAPS_WANTED: u8 = 14;
    /// `path`: a program is run without the library on purpose, and none of the target's allocations are in it.
    pub const EXEMPTED: u8 = 15;
}

/// What comes after a lane's outermost frame.
pub mod end {
    pub const NOTHING: u64 = 0;
    /// Frames for which there was no room.
    pub const LIMIT: u64 = 1;
    /// The lane's copy.
    pub const COPY: u64 = 2;
}

/// Why the library cannot go into a program, or cannot see the calls of another library.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Obstacle {
    Static,
    Foreign,
    Privileged,
    Sanitized,
    /// The program has another user, root or IPC namespace, or a sandbox forbids what the library needs.
    Isolated,
    /// The program's address space is too small, or its environment or command line could not be extended.
    NoRoom,
    /// The program reports to another lineheat.
    Profiled,
    /// A library gets a link-map namespace, and so a C library, of its own.
    Namespace,
    /// A library is loaded with `RTLD_DEEPBIND`, and the allocator's symbols could not be patched.
    DeepBound,
}

impl Obstacle {
    /// By number.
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
