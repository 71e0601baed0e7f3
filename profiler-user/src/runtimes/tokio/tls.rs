//! Finds a thread's copy of one of the program's thread-local variables, without stopping the thread.

use crate::{elf::ElfFile, locate::DebugFiles, runtimes::Memory};
use object::{
    Architecture, Object, ObjectSymbol, SymbolKind, elf::PT_TLS, read::elf::ProgramHeader,
};

/// glibc's record of a thread is smaller than this, and borders on the thread pointer.
const SEARCHED_BYTES: u64 = 4096;
/// A thread pointer has at least this alignment.
const ALIGNMENT: u64 = 16;
/// On aarch64, a control block of this size lies between the thread pointer and the variables.
const CONTROL_BLOCK_BYTES: u64 = 16;
/// On x86-64, glibc's control block points to itself at offset 0 and at this offset.
const SECOND_SELF_POINTER: u64 = 16;
/// glibc's table of a thread's modules has the address of the program's variables at this offset.
const PROGRAM_SLOT: u64 = 16;

pub struct ThreadLocal {
    pub symbol: String,
    architecture: Architecture,
    /// The distance from the thread pointer to the program's thread-local variables.
    block_offset: u64,
    /// The offset of this variable among them.
    offset: u64,
}

impl ThreadLocal {
    /// Finds the variable whose symbol contains `part`. DWARF has no location for it on aarch64.
    pub fn find(files: &DebugFiles, part: &str) -> Option<Self> {
        let program = files.executable.as_deref()?;
        files.main_files().find_map(|file| {
            let object = file.object().ok()?;
            let symbol = object.symbols().find(|symbol| {
                symbol.kind() == SymbolKind::Tls
                    && symbol.name().is_ok_and(|name| name.contains(part))
            })?;
            Some(Self {
                symbol: symbol.name().ok()?.to_owned(),
                architecture: program.architecture,
                block_offset: block_offset(program)?,
                offset: symbol.address(),
            })
        })
    }

    /// Returns the variable's address in one thread. `near` is the thread pointer, or an address in
    /// glibc's record of the thread.
    pub fn address(&self, memory: &dyn Memory, near: u64) -> Option<u64> {
        let aligned = near - near % ALIGNMENT;
        let distances = (0..SEARCHED_BYTES).step_by(ALIGNMENT as usize);
        let holds =
            |address: u64, offset, value| memory.word(address.wrapping_add(offset)) == Some(value);
        let thread_pointer = if self.architecture == Architecture::X86_64 {
            // The head of an empty robust list points to itself too, but only once.
            distances
                .map(|distance| aligned.wrapping_sub(distance))
                .find(|&at| holds(at, 0, at) && holds(at, SECOND_SELF_POINTER, at))?
        } else {
            // The control block starts with a pointer to the table of modules.
            distances
                .map(|distance| aligned.wrapping_add(distance))
                .find(|&at| {
                    let block = at.wrapping_add(self.block_offset);
                    let table = memory.word(at);
                    table.is_some_and(|table| holds(table, PROGRAM_SLOT, block))
                })?
        };
        let block = thread_pointer.wrapping_add(self.block_offset);
        Some(block.wrapping_add(self.offset))
    }
}

/// The variables end at the thread pointer on x86-64, and follow it on aarch64.
fn block_offset(program: &ElfFile) -> Option<u64> {
    let object::File::Elf64(file) = program.object().ok()? else {
        return None;
    };
    let endian = file.endian();
    let mut headers = file.elf_program_headers().iter();
    let segment = headers.find(|header| header.p_type(endian) == PT_TLS)?;
    let alignment = segment.p_align(endian).max(1);
    match program.architecture {
        Architecture::X86_64 => {
            let start = segment.p_vaddr(endian);
            let end = start.checked_add(segment.p_memsz(endian))?;
            Some(start.wrapping_sub(end.checked_next_multiple_of(alignment)?))
        }
        Architecture::Aarch64 => CONTROL_BLOCK_BYTES.checked_next_multiple_of(alignment),
        _ => None,
    }
}
