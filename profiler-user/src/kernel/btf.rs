//! A minimal reader of the running kernel's type information (BTF).
//!
//! The BPF programs need only the ids of tracepoints and the offsets of some fields. The kernel's
//! `Documentation/bpf/btf.rst` describes the format.

use anyhow::{Context, Result};
use bstr::ByteSlice;
use std::fs;

const PATH: &str = "/sys/kernel/btf/vmlinux";

/// A type's record starts with three words: its name, its kind and member count, and its size.
const TYPE_BYTES: usize = 12;
/// A member's record has three words: its name, its type's id, and its offset.
const MEMBER_BYTES: usize = 12;

/// The kernel's `BTF_KIND_*` constants.
mod kind {
    pub const INT: u32 = 1;
    pub const PTR: u32 = 2;
    pub const ARRAY: u32 = 3;
    pub const STRUCT: u32 = 4;
    pub const UNION: u32 = 5;
    pub const ENUM: u32 = 6;
    pub const FWD: u32 = 7;
    pub const TYPEDEF: u32 = 8;
    pub const VOLATILE: u32 = 9;
    pub const CONST: u32 = 10;
    pub const RESTRICT: u32 = 11;
    pub const FUNC: u32 = 12;
    pub const FUNC_PROTO: u32 = 13;
    pub const VAR: u32 = 14;
    pub const DATASEC: u32 = 15;
    pub const FLOAT: u32 = 16;
    pub const DECL_TAG: u32 = 17;
    pub const TYPE_TAG: u32 = 18;
    pub const ENUM64: u32 = 19;
}

pub struct Btf {
    bytes: Vec<u8>,
    /// The offset of the string table in `bytes`.
    strings: usize,
    /// The types in order of their ids, which start at 1.
    types: Vec<TypeRecord>,
}

struct TypeRecord {
    /// The offset of the record in the file.
    offset: usize,
    kind: u32,
    /// The number of members, enumerators or parameters.
    count: usize,
}

impl TypeRecord {
    /// Returns the size of the record, or `None` for a kind that is newer than this code.
    fn size(&self) -> Option<usize> {
        let extra = match self.kind {
            kind::INT | kind::VAR | kind::DECL_TAG => 4,
            kind::ARRAY => 12,
            kind::ENUM | kind::FUNC_PROTO => 8 * self.count,
            kind::STRUCT | kind::UNION => MEMBER_BYTES * self.count,
            kind::DATASEC | kind::ENUM64 => 12 * self.count,
            kind::PTR
            | kind::FWD
            | kind::TYPEDEF
            | kind::VOLATILE
            | kind::CONST
            | kind::RESTRICT
            | kind::FUNC
            | kind::FLOAT
            | kind::TYPE_TAG => 0,
            _ => return None,
        };
        Some(TYPE_BYTES + extra)
    }
}

/// A value somewhere inside an outermost structure.
#[derive(Clone, Copy)]
struct Field {
    type_id: u32,
    /// The distance from the start of the outermost structure.
    bit_offset: u32,
}

impl Btf {
    pub fn of_kernel() -> Result<Self> {
        let bytes = fs::read(PATH).with_context(|| format!("cannot read {PATH}"))?;
        Self::parse(bytes).with_context(|| format!("{PATH} is not understood"))
    }

    fn parse(bytes: Vec<u8>) -> Option<Self> {
        // The offsets in the header count from the end of the header.
        let header_size = word(&bytes, 4)? as usize;
        let types_start = header_size + word(&bytes, 8)? as usize;
        let types_end = types_start + word(&bytes, 12)? as usize;
        let strings = header_size + word(&bytes, 16)? as usize;

        let mut types = Vec::new();
        let mut offset = types_start;
        while offset < types_end {
            let info = word(&bytes, offset + 4)?;
            let record = TypeRecord {
                offset,
                kind: (info >> 24) & 0x1f,
                count: (info & 0xffff) as usize,
            };
            // Nothing can be read after an unknown kind, but the types that lineheat needs come
            // early.
            let Some(size) = record.size() else { break };
            types.push(record);
            offset += size;
        }
        Some(Self {
            bytes,
            strings,
            types,
        })
    }

    /// Returns the name of the type or the member whose record is at `offset`.
    fn name(&self, offset: usize) -> Option<&[u8]> {
        let start = self.strings + word(&self.bytes, offset)? as usize;
        self.bytes.get(start..)?.split_str("\0").next()
    }

    fn type_id(&self, kind: u32, name: &str) -> Option<u32> {
        let index = self.types.iter().position(|record| {
            record.kind == kind && self.name(record.offset) == Some(name.as_bytes())
        })?;
        Some(index as u32 + 1)
    }

    /// Returns the id with which a typed program is loaded for the named tracepoint.
    pub fn tracepoint(&self, name: &str) -> Result<u32> {
        self.type_id(kind::TYPEDEF, &format!("btf_trace_{name}"))
            .with_context(|| format!("the kernel's BTF has no {name}"))
    }

    /// Returns the offset of a field in a structure. `path` names both, as in
    /// `task_struct.thread.fsbase`.
    pub fn bit_offset(&self, path: &str) -> Result<u32> {
        let field = self
            .field(path)
            .with_context(|| format!("the kernel's BTF has no {path}"))?;
        Ok(field.bit_offset)
    }

    fn field(&self, path: &str) -> Option<Field> {
        let mut names = path.split('.');
        let mut field = Field {
            type_id: self.type_id(kind::STRUCT, names.next()?)?,
            bit_offset: 0,
        };
        for name in names {
            field = self.member(field, name)?;
        }
        Some(field)
    }

    /// Finds the named member of `outer`, also inside its anonymous structures and unions.
    fn member(&self, outer: Field, name: &str) -> Option<Field> {
        /// The top byte of a member's offset holds the width of a bit field.
        const OFFSET_MASK: u32 = 0xff_ffff;
        let record = self.types.get(outer.type_id.checked_sub(1)? as usize)?;
        if !matches!(record.kind, kind::STRUCT | kind::UNION) {
            return None;
        }
        for index in 0..record.count {
            let offset = record.offset + TYPE_BYTES + MEMBER_BYTES * index;
            let member = Field {
                type_id: word(&self.bytes, offset + 4)?,
                bit_offset: outer.bit_offset + (word(&self.bytes, offset + 8)? & OFFSET_MASK),
            };
            let member_name = self.name(offset)?;
            if member_name == name.as_bytes() {
                return Some(member);
            }
            if member_name.is_empty()
                && let Some(nested) = self.member(member, name)
            {
                return Some(nested);
            }
        }
        None
    }
}

fn word(bytes: &[u8], offset: usize) -> Option<u32> {
    let word = bytes.get(offset..)?.first_chunk()?;
    Some(u32::from_ne_bytes(*word))
}

#[cfg(test)]
mod tests {
    use super::{Btf, kind};

    #[test]
    fn a_field_is_found_inside_an_anonymous_union() {
        // The names start at the offsets 1, 6 and 10.
        let strings = b"\0task\0pid\0btf_trace_exit\0";
        let int = [0, kind::INT << 24, 4, 32].as_slice();
        let union = &[0, kind::UNION << 24 | 1, 4, 6, 1, 8];
        let task = &[1, kind::STRUCT << 24 | 1, 16, 0, 2, 64];
        let typedef = &[10, kind::TYPEDEF << 24, 1];
        let types = [int, union, task, typedef].concat();
        let types_size = 4 * types.len() as u32;
        let header = [
            0x1_eb9f,
            24,
            0,
            types_size,
            types_size,
            strings.len() as u32,
        ];
        let words = header.into_iter().chain(types);
        let bytes = words.flat_map(u32::to_ne_bytes).chain(*strings).collect();

        let btf = Btf::parse(bytes).unwrap();
        assert_eq!(btf.bit_offset("task.pid").unwrap(), 72);
        assert!(btf.bit_offset("task.tid").is_err());
        assert_eq!(btf.tracepoint("exit").unwrap(), 4);
    }
}
