//! Parsing the records that the Valgrind tool writes. `valgrind/tool.h` defines their layout.

use crate::{
    elf::{FileOffset, RuntimeAddr},
    process::{FileIdentity, MappingRecord},
    sources::memtrace::event::{Op, unpack},
};
use bstr::ByteSlice;
use std::ops::Range;
use zerocopy::IntoBytes;

const STEP_BITS: u32 = 12;

// The top byte of each kind of note.
const NOTE_PROGRAM: u64 = 0x80;
const NOTE_THREAD: u64 = 0x81;
const NOTE_CODE: u64 = 0x82;
const NOTE_BLOCK: u64 = 0x83;
const NOTE_STEP: u64 = 0x84;
const NOTE_STALE: u64 = 0x85;

/// The first word of a run.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RunHead(u64);

impl RunHead {
    /// A value that differs from every parsed head.
    pub const NONE: Self = Self(u64::MAX);

    /// Returns `None` if the word starts a note.
    pub fn parse(word: u64) -> Option<Self> {
        (word >> 63 == 0).then_some(Self(word))
    }

    /// Returns a hash with the given number of bits.
    pub fn digest(self, bits: u32) -> usize {
        (self.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - bits)) as usize
    }

    fn field(self, index: u32) -> usize {
        (self.0 >> (index * STEP_BITS)) as usize & ((1 << STEP_BITS) - 1)
    }

    /// Returns the number of addresses that follow the head.
    pub fn addresses(self) -> usize {
        self.field(0)
    }

    /// Returns the steps that ran, counted from the start of their block.
    pub fn steps(self) -> Range<usize> {
        self.field(2)..self.field(1)
    }

    pub fn block(self) -> usize {
        (self.0 >> (3 * STEP_BITS)) as usize
    }
}

/// A record that is not a run. See `NoteKind` in `tool.h`.
pub enum Note<'a> {
    Program(&'a [u8]),
    Thread(u32),
    Code(MappingRecord<'a>),
    Block,
    Step { op: Op, size: u16, pc: u64 },
    Stale { start: u64, length: u64 },
}

impl<'a> Note<'a> {
    /// Returns the note at the start of `words`, and the number of words that it takes.
    pub fn parse(words: &'a [u64]) -> Option<(Self, usize)> {
        let (&head, rest) = words.split_first()?;
        let kind = head >> 56;
        let value = (head >> 16) & ((1 << 40) - 1);
        let body = rest.get(..usize::from(head as u16))?;
        let note = match (kind, body) {
            (NOTE_PROGRAM, name) => Self::Program(text(name)),
            (NOTE_THREAD, []) => Self::Thread(value as u32),
            (NOTE_CODE, &[start, end, offset, inode, ref path @ ..]) => Self::Code(MappingRecord {
                addresses: RuntimeAddr(start)..RuntimeAddr(end),
                offset: FileOffset(offset),
                identity: FileIdentity::Inode {
                    number: inode,
                    generation: 0,
                },
                path: text(path),
            }),
            (NOTE_BLOCK, []) => Self::Block,
            (NOTE_STEP, &[pc]) => unpack(value).map(|(op, size)| Self::Step { op, size, pc })?,
            (NOTE_STALE, &[start, length]) => Self::Stale { start, length },
            _ => return None,
        };
        Some((note, 1 + body.len()))
    }
}

fn text(words: &[u64]) -> &[u8] {
    words.as_bytes().split_str("\0").next().unwrap_or_default()
}
