//! Reads the layouts of `runtime.g` and `runtime.m` from the descriptions of types that Go keeps for
//! reflection. Stripped programs have them too.

use crate::elf::{
    ElfAddr, ElfFile,
    go::{GoTable, Pointers},
};
use memchr::memmem;
use rustc_hash::FxHashMap;

/// A name is a byte of flags, a length and the text. A type shares the name of the pointer to it.
const GOROUTINE_NAME: &[u8] = b"\x0a*runtime.g";
/// Paths have at most this many fields, as `g.sched.sp` has.
const MAX_DEPTH: usize = 2;
/// The runtime's structs have fewer than 100 fields.
const MAX_FIELDS: u64 = 256;

/// The offsets in the description of a type.
mod description {
    pub const SIZE: u64 = 0;
    pub const KIND: u64 = 23;
    /// The 32-bit offset of the type's name from the start of all descriptions.
    pub const NAME: u64 = 40;
    /// Only a pointer has this field.
    pub const TARGET: u64 = 48;
    /// Only a struct has these fields.
    pub const FIELDS: u64 = 56;
    pub const FIELD_COUNT: u64 = 64;
}

/// The offsets in the description of a struct's field.
mod field {
    pub const NAME: u64 = 0;
    pub const TYPE: u64 = 8;
    pub const OFFSET: u64 = 16;
    pub const BYTES: u64 = 24;
}

const KIND_MASK: u64 = 0x1f;
const STRUCT_KIND: u64 = 25;

/// The fields of a goroutine (`g`) and of a thread (`m`), by paths such as `g.sched.sp`.
pub struct RuntimeTypes {
    offsets: FxHashMap<String, u32>,
}

impl RuntimeTypes {
    pub fn of(elf: &ElfFile, table: &GoTable) -> Option<Self> {
        let reader = Reader {
            elf,
            pointers: Pointers::of(elf),
        };
        let goroutine = reader.find_goroutine(table)?;
        let fields = reader.fields(goroutine)?;
        let thread_field = fields.iter().find(|field| field.name == "m")?;
        let thread = reader.pointer(thread_field.description, description::TARGET)?;

        // Go 1.18 doubles each offset, to make room for a flag. The first field of `g` needs no padding.
        let first_size = reader.number(fields.first()?.description, description::SIZE, 8)?;
        let is_doubled = fields.get(1)?.stored_offset / 2 == first_size;
        let mut collector = Collector {
            reader,
            offset_shift: is_doubled.into(),
            offsets: FxHashMap::default(),
        };
        collector.add_fields("g", goroutine, 0, MAX_DEPTH)?;
        collector.add_fields("m", thread, 0, MAX_DEPTH)?;
        Some(Self {
            offsets: collector.offsets,
        })
    }

    /// Returns the offset of a field from the start of its `g` or `m`. A path follows no pointers.
    pub fn offset(&self, path: &str) -> Option<u32> {
        self.offsets.get(path).copied()
    }
}

struct Field<'a> {
    name: &'a str,
    /// The address of the description of the field's type.
    description: u64,
    stored_offset: u64,
}

struct Reader<'a> {
    elf: &'a ElfFile,
    pointers: Pointers<'a>,
}

impl<'a> Reader<'a> {
    /// Returns the address of the description of `runtime.g`, which is the struct with that name.
    fn find_goroutine(&self, table: &GoTable) -> Option<u64> {
        let addresses = table.types()?;
        let size = usize::try_from(addresses.end.checked_sub(addresses.start)?).ok()?;
        let bytes = self.elf.bytes_at(ElfAddr(addresses.start))?.get(..size)?;
        let name_offset = memmem::find(bytes, GOROUTINE_NAME)?.checked_sub(1)?;
        let name_field = u32::try_from(name_offset).ok()?.to_le_bytes();
        memmem::find_iter(bytes, &name_field)
            .filter_map(|found| (found as u64).checked_sub(description::NAME))
            .map(|offset| addresses.start + offset)
            .find(|&address| address.is_multiple_of(8) && self.fields(address).is_some())
    }

    /// Returns `None` if the type is not a struct.
    fn fields(&self, address: u64) -> Option<Vec<Field<'a>>> {
        if self.number(address, description::KIND, 1)? & KIND_MASK != STRUCT_KIND {
            return None;
        }
        let count = self.number(address, description::FIELD_COUNT, 8)?;
        if count == 0 || count > MAX_FIELDS {
            return None;
        }
        let first = self.pointer(address, description::FIELDS)?;
        (0..count)
            .map(|index| self.field(first.checked_add(index * field::BYTES)?))
            .collect()
    }

    fn field(&self, address: u64) -> Option<Field<'a>> {
        Some(Field {
            name: self.name(self.pointer(address, field::NAME)?)?,
            description: self.pointer(address, field::TYPE)?,
            stored_offset: self.number(address, field::OFFSET, 8)?,
        })
    }

    /// Reads a name of fewer than 128 bytes, whose length therefore takes one byte.
    fn name(&self, address: u64) -> Option<&'a str> {
        let [_flags, length, text @ ..] = self.elf.bytes_at(ElfAddr(address))? else {
            return None;
        };
        str::from_utf8(text.get(..usize::from(*length))?).ok()
    }

    fn pointer(&self, record: u64, offset: u64) -> Option<u64> {
        self.pointers.at(record.checked_add(offset)?)
    }

    fn number(&self, record: u64, offset: u64, size: usize) -> Option<u64> {
        let stored = self.elf.bytes_at(ElfAddr(record.checked_add(offset)?))?;
        let mut bytes = [0; 8];
        bytes[..size].copy_from_slice(stored.get(..size)?);
        Some(u64::from_le_bytes(bytes))
    }
}

/// Gathers the offsets of the fields of nested structs.
struct Collector<'a> {
    reader: Reader<'a>,
    offset_shift: u32,
    offsets: FxHashMap<String, u32>,
}

impl Collector<'_> {
    /// Adds the fields of the type that is described at `address`, and that lies at `start` in the
    /// outermost struct.
    fn add_fields(&mut self, path: &str, address: u64, start: u32, depth: usize) -> Option<()> {
        for field in self.reader.fields(address).unwrap_or_default() {
            let field_path = format!("{path}.{}", field.name);
            let within = u32::try_from(field.stored_offset >> self.offset_shift).ok()?;
            let offset = start.checked_add(within)?;
            if depth > 1 {
                self.add_fields(&field_path, field.description, offset, depth - 1)?;
            }
            self.offsets.insert(field_path, offset);
        }
        Some(())
    }
}
