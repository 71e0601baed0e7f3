//! The running kernel's types, as far as the BPF programs need the offsets of some fields.

use anyhow::{Context, Result};
use bstr::ByteSlice;
use std::fs;

const PATH: &str = "/sys/kernel/btf/vmlinux";
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const TYPEDEF: u32 = 8;

pub struct Btf {
    bytes: Vec<u8>,
    strings: usize,
    /// Where each type's record starts. The first has the id 1.
    types: Vec<usize>,
}

impl Btf {
    pub fn of_kernel() -> Result<Self> {
        let bytes = fs::read(PATH).with_context(|| format!("cannot read {PATH}"))?;
        Self::parse(bytes).with_context(|| format!("{PATH} is not understood"))
    }

    fn parse(bytes: Vec<u8>) -> Option<Self> {
        let mut btf = Self {
            bytes,
            strings: 0,
            types: Vec::new(),
        };
        let [header, start, length, strings] =
            [4, 8, 12, 16].map(|at| btf.word(at).map(|word| word as usize));
        let mut at = header? + start?;
        let end = header? + start? + length?;
        btf.strings = header? + strings?;
        while at < end {
            btf.types.push(at);
            let (kind, count) = btf.kind_and_count(at)?;
            at += 12
                + match kind {
                    1 | 14 | 17 => 4,
                    3 => 12,
                    6 | 13 => 8 * count,
                    STRUCT | UNION | 15 | 19 => 12 * count,
                    2 | 7..=12 | 16 | 18 => 0,
                    // A later kind has an unknown length. What is needed here comes early.
                    _ => break,
                };
        }
        Some(btf)
    }

    fn word(&self, at: usize) -> Option<u32> {
        self.bytes
            .get(at..)?
            .first_chunk()
            .map(|bytes| u32::from_ne_bytes(*bytes))
    }

    fn kind_and_count(&self, record: usize) -> Option<(u32, usize)> {
        self.word(record + 4)
            .map(|info| (info >> 24 & 0x1f, info as usize & 0xffff))
    }

    /// Of a type or a member, whose records both start with it.
    fn name(&self, record: usize) -> Option<&[u8]> {
        self.bytes
            .get(self.strings + self.word(record)? as usize..)?
            .split_str("\0")
            .next()
    }

    fn find(&self, kind: u32, name: &str) -> Option<usize> {
        let is_wanted = |&at: &usize| {
            self.kind_and_count(at)
                .is_some_and(|(found, _)| found == kind)
                && self.name(at) == Some(name.as_bytes())
        };
        self.types.iter().position(is_wanted)
    }

    /// The id by which a typed program names a tracepoint.
    pub fn tracepoint(&self, name: &str) -> Result<u32> {
        let index = self.find(TYPEDEF, &format!("btf_trace_{name}"));
        index
            .map(|index| index as u32 + 1)
            .with_context(|| format!("the kernel's BTF lacks {name}"))
    }

    /// `path` is a structure and the fields that lead from it, as in `task_struct.thread.fsbase`.
    pub fn bit_offset(&self, path: &str) -> Result<u32> {
        let mut names = path.split('.');
        let root = names
            .next()
            .and_then(|name| self.find(STRUCT, name))
            .map(|index| (index, 0));
        let found = names.fold(root, |outer, name| self.member(outer?, name));
        found
            .map(|(_, bits)| bits)
            .with_context(|| format!("the kernel's BTF lacks {path}"))
    }

    /// From a structure's index and offset to those of its member, which may lie in one without a name.
    fn member(&self, (index, bits): (usize, u32), name: &str) -> Option<(usize, u32)> {
        let record = *self.types.get(index)?;
        let (STRUCT | UNION, count) = self.kind_and_count(record)? else {
            return None;
        };
        (0..count)
            .map(|member| record + 12 + 12 * member)
            .find_map(|at| {
                // The top byte holds the width of a bit field.
                let member = (
                    (self.word(at + 4)? as usize).checked_sub(1)?,
                    bits + (self.word(at + 8)? & 0xff_ffff),
                );
                match self.name(at)? {
                    b"" => self.member(member, name),
                    found => (found == name.as_bytes()).then_some(member),
                }
            })
    }
}
