//! This end of `valgrind/channel.c`. The other end is the target's to tamper
//! with, so chunks are copied out, and every length is checked.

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
/// Where the ring's parts start, in words.
const CURSOR_AND_BASE: u64 = 0;
const LENGTHS: u64 = 2;
const FIRST_CHUNK: u64 = 512;

const QUIETLY: SendFlags = SendFlags::DONTWAIT.union(SendFlags::NOSIGNAL);

/// Every traced process inherits one end of this socket, and sends through it a
/// socket of its own. So it needs no name, and works across namespaces.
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

    /// The next process that is waiting, if any is.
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
        received.ok().filter(|received| received.bytes != 0)?;
        let socket = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut sockets) => sockets.next(),
            _ => None,
        });
        Some(socket.ok_or(Errno::MFILE.into()).and_then(Channel::open))
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inside.as_fd()
    }
}

/// When it is dropped, however that comes about, the process runs on untraced.
pub struct Channel {
    /// As the kernel gives it, in lineheat's PID namespace.
    pub pid: u32,
    socket: OwnedFd,
    ring: MmapRaw,
    next_chunk: u64,
}

impl Channel {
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
        match net::sendmsg(&socket, &[IoSlice::new(&[0])], &mut control, QUIETLY) {
            // One that was killed while it waited has run nothing.
            Ok(_) | Err(Errno::PIPE) => Ok(Self {
                pid,
                socket,
                ring,
                next_chunk: 0,
            }),
            Err(error) => Err(error.into()),
        }
    }

    /// How many more chunks are full; `None` once the process has ended or has run another program.
    pub fn full_chunks(&self) -> Option<usize> {
        match net::recv(&self.socket, &mut [0; CHUNKS as usize], RecvFlags::DONTWAIT) {
            Err(Errno::AGAIN | Errno::INTR) => Some(0),
            Err(_) | Ok((0, _)) => None,
            Ok((count, _)) => Some(count),
        }
    }

    pub fn take_full<'a>(&mut self, buffer: &'a mut Vec<u64>) -> &'a mut [u64] {
        let mut length = [0];
        self.read(LENGTHS + self.next_chunk, &mut length);
        self.take(length[0].min(CHUNK_WORDS), buffer)
    }

    /// What there is so far of the chunk after the full ones. Its last record may be incomplete.
    pub fn take_rest<'a>(&mut self, buffer: &'a mut Vec<u64>) -> &'a mut [u64] {
        let mut pointers = [0; 2];
        self.read(CURSOR_AND_BASE, &mut pointers);
        let length = (pointers[0].wrapping_sub(pointers[1]) / WORD_BYTES)
            .checked_sub(self.next_chunk * CHUNK_WORDS);
        self.take(
            length.filter(|&length| length < CHUNK_WORDS).unwrap_or(0),
            buffer,
        )
    }

    /// Lets the process go on past the oldest chunk that was taken.
    pub fn release(&self) {
        let _ = net::send(&self.socket, &[0], QUIETLY);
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
