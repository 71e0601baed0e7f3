//! lineheat's end of the channel in `valgrind/channel.c`.
//!
//! Each traced process writes its records into a 4 MiB ring of chunks in shared memory. It sends a
//! byte on a socket when a chunk is full, and gets a byte back when the chunk is free again.
//!
//! The target can overwrite the ring at any time. So chunks are copied out before they are read,
//! and every length is checked.

use anyhow::{Context, Result};
use memmap2::{MmapOptions, MmapRaw};
use rustix::{
    fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create},
    io::{Errno, FdFlags, fcntl_setfd},
    net::{
        self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags,
        SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
    },
};
use std::{
    fs::File,
    io::{self, IoSlice, IoSliceMut},
    mem::MaybeUninit,
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd},
    ptr,
};

const CHUNKS: u64 = 16;
const CHUNK_WORDS: u64 = 1 << 15;
const WORD_BYTES: u64 = 8;
/// The offsets of the fields of `Ring` in `channel.c`, in words.
const CURSOR_AND_BASE: u64 = 0;
const LENGTHS: u64 = 2;
const FIRST_CHUNK: u64 = 512;

const SEND_FLAGS: SendFlags = SendFlags::DONTWAIT.union(SendFlags::NOSIGNAL);

/// The socket pair through which traced processes announce themselves.
///
/// Every traced process inherits the `outside` end, and sends a socket of its own through it. So
/// the listener needs no name, and works across namespaces.
pub struct Listener {
    inside: OwnedFd,
    outside: OwnedFd,
}

impl Listener {
    pub fn new() -> Result<Self> {
        let ends = net::socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        );
        let (inside, outside) = ends.context("cannot make a socket")?;
        fcntl_setfd(&outside, FdFlags::empty())?;
        Ok(Self { inside, outside })
    }

    pub fn inherited(&self) -> RawFd {
        self.outside.as_raw_fd()
    }

    /// Returns the channel of the next process that has announced itself, if there is one.
    pub fn accept(&self) -> Option<io::Result<Channel>> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
        let received = net::recvmsg(
            &self.inside,
            &mut [IoSliceMut::new(&mut [0])],
            &mut control,
            flags,
        );
        if received.ok()?.bytes == 0 {
            return None;
        }
        let socket = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut sockets) => sockets.next(),
            _ => None,
        });
        // The kernel drops the passed socket if lineheat has no descriptor left for it.
        Some(socket.ok_or(Errno::MFILE.into()).and_then(Channel::open))
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inside.as_fd()
    }
}

/// The connection to one traced process. If it closes for any reason, even lineheat's death, the
/// process runs on untraced.
pub struct Channel {
    /// The process's id in lineheat's PID namespace, as the kernel reports it.
    pub pid: u32,
    socket: OwnedFd,
    ring: MmapRaw,
    next_chunk: u64,
}

impl Channel {
    /// Makes a ring, and sends it to the process.
    fn open(socket: OwnedFd) -> io::Result<Self> {
        let pid = net::sockopt::socket_peercred(&socket)?.pid.as_raw_pid() as u32;
        let memory = File::from(memfd_create(
            "lineheat-ring",
            MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING,
        )?);
        memory.set_len((FIRST_CHUNK + CHUNKS * CHUNK_WORDS) * WORD_BYTES)?;
        fcntl_add_seals(&memory, SealFlags::SHRINK | SealFlags::SEAL)?;
        let ring = MmapOptions::new().map_raw_read_only(&memory)?;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let passed = [memory.as_fd()];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&passed));
        match net::sendmsg(&socket, &[IoSlice::new(&[0])], &mut control, SEND_FLAGS) {
            // A process that was killed while it waited for its ring has run nothing, so that is no
            // error.
            Ok(_) | Err(Errno::PIPE) => Ok(Self {
                pid,
                socket,
                ring,
                next_chunk: 0,
            }),
            Err(error) => Err(error.into()),
        }
    }

    /// Returns how many more chunks are full, or `None` once the process has ended or called exec.
    pub fn full_chunks(&self) -> Option<usize> {
        match net::recv(&self.socket, &mut [0; CHUNKS as usize], RecvFlags::DONTWAIT) {
            Err(Errno::AGAIN | Errno::INTR) => Some(0),
            Err(_) | Ok((0, _)) => None,
            Ok((count, _)) => Some(count),
        }
    }

    /// Copies the next full chunk into `buffer`.
    pub fn take_full<'a>(&mut self, buffer: &'a mut Vec<u64>) -> &'a mut [u64] {
        let mut length = [0];
        self.read(LENGTHS + self.next_chunk, &mut length);
        self.take(length[0].min(CHUNK_WORDS), buffer)
    }

    /// Copies the partly filled chunk that follows the full ones. Its last record may be
    /// incomplete.
    pub fn take_rest<'a>(&mut self, buffer: &'a mut Vec<u64>) -> &'a mut [u64] {
        let mut pointers = [0; 2];
        self.read(CURSOR_AND_BASE, &mut pointers);
        let [cursor, base] = pointers;
        let words_before_cursor = cursor.wrapping_sub(base) / WORD_BYTES;
        let length = words_before_cursor
            .checked_sub(self.next_chunk * CHUNK_WORDS)
            .filter(|&length| length < CHUNK_WORDS);
        self.take(length.unwrap_or(0), buffer)
    }

    /// Tells the process that it may reuse the oldest chunk that was taken.
    pub fn release(&self) {
        let _ = net::send(&self.socket, &[0], SEND_FLAGS);
    }

    fn take<'a>(&mut self, length: u64, buffer: &'a mut Vec<u64>) -> &'a mut [u64] {
        buffer.resize(CHUNK_WORDS as usize, 0);
        let words = &mut buffer[..length as usize];
        self.read(FIRST_CHUNK + self.next_chunk * CHUNK_WORDS, words);
        self.next_chunk = (self.next_chunk + 1) % CHUNKS;
        words
    }

    fn read(&self, at: u64, words: &mut [u64]) {
        assert!((at + words.len() as u64) * WORD_BYTES <= self.ring.len() as u64);
        // SAFETY: the range is inside the map, whose file is sealed against shrinking. No
        // reference to it is made, and whatever the other process writes is a valid u64.
        unsafe {
            ptr::copy(
                self.ring.as_ptr().cast::<u64>().add(at as usize),
                words.as_mut_ptr(),
                words.len(),
            )
        };
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
