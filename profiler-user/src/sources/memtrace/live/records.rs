//! The records that the tool writes. `valgrind/tool.h` defines them.

use crate::{
    elf::{FileOffset, RuntimeAddr},
    process::{FileIdentity, MappingRecord},
    sources::memtrace::event::{Op, unpack},
};
use bstr::ByteSlice;
use std::ops::Range;
use zerocopy::IntoBytes;

const STEP_BITS: u32 = 12;

/// The first word of a run.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RunHead(u64);

impl RunHead {
    /// Equal to none that is parsed.
    pub const NONE: Self = Self(u64::MAX);

    pub fn parse(word: u64) -> Option<Self> {
        (word >> 63 == 0).then_some(Self(word))
    }

    /// A hash of so many bits.
    pub fn digest(self, bits: u32) -> usize {
        (self.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - bits)) as usize
    }

    fn field(self, index: u32) -> usize {
        (self.0 >> (index * STEP_BITS)) as usize & ((1 << STEP_BITS) - 1)
    }

    pub fn addresses(self) -> usize {
        self.field(0)
    }

    pub fn steps(self) -> Range<usize> {
        self.field(2)..self.field(1)
    }

    pub fn block(self) -> usize {
        (self.0 >> (3 * STEP_BITS)) as usize
    }
}

pub enum Note<'a> {
    Program(&'a [u8]),
    Thread(u32),
    Code(MappingRecord<'a>),
    Block,
    Step { op: Op, size: u16, pc: u64 },
    Stale { start: u64, length: u64 },
}

impl<'a> Note<'a> {
    /// The note at the start of `words`, and how many words it takes.
    pub fn parse(words: &'a [u64]) -> Option<(Self, usize)> {
        let (&head, rest) = words.split_first()?;
        let value = head << 8 >> 24;
        let body = rest.get(..usize::from(head as u16))?;
        let note = match (head >> 56, body) {
            (0x80, name) => Self::Program(text(name)),
            (0x81, []) => Self::Thread(value as u32),
            (0x82, &[start, end, offset, inode, ref path @ ..]) => Self::Code(MappingRecord {
                addresses: RuntimeAddr(start)..RuntimeAddr(end),
                offset: FileOffset(offset),
                identity: FileIdentity::Inode {
                    number: inode,
                    generation: 0,
                },
                path: text(path),
            }),
            (0x83, []) => Self::Block,
            (0x84, &[pc]) => unpack(value).map(|(op, size)| Self::Step { op, size, pc })?,
            (0x85, &[start, length]) => Self::Stale { start, length },
            _ => return None,
        };
        Some((note, 1 + body.len()))
    }
}

fn text(words: &[u64]) -> &[u8] {
    words.as_bytes().split_str("\0").next().unwrap_or_default()
}
