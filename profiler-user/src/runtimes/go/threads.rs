//! Reads from a Go program what the BPF sampler needs to find the stacks of its threads.

use super::types::RuntimeTypes;
use crate::elf::{ElfAddr, ElfFile, go::GoTable};
use lineheat_records::go_threads::{GoLayout, ProgramKey};
use object::{
    Architecture, LittleEndian, elf,
    read::elf::{ElfFile64, ProgramHeader},
};

/// Returns the key that the BPF sampler computes for a process that runs `program`.
pub fn program_key(program: &ElfFile) -> Option<ProgramKey> {
    let file = ElfFile64::<LittleEndian>::parse(program.bytes()).ok()?;
    // These are the kernel's names for the addresses, which it notes as it loads a program.
    let mut start_code = u64::MAX;
    let mut end_code = 0;
    let mut end_data = 0;
    for header in file.elf_program_headers() {
        if header.p_type(LittleEndian) != elf::PT_LOAD {
            continue;
        }
        let start = header.p_vaddr(LittleEndian);
        let end = start.checked_add(header.p_filesz(LittleEndian))?;
        end_data = end_data.max(end);
        if header.p_flags(LittleEndian) & elf::PF_X != 0 {
            start_code = start_code.min(start);
            end_code = end_code.max(end);
        }
    }
    Some(ProgramKey {
        code_bytes: end_code.checked_sub(start_code)?,
        image_bytes: end_data.checked_sub(start_code)?,
    })
}

/// Returns `None` if the file is not a Go program, or if its runtime is not understood.
pub fn layout(program: &ElfFile) -> Option<GoLayout> {
    let table = GoTable::of(program)?;
    let types = RuntimeTypes::of(program, &table)?;
    Some(GoLayout {
        tls_offset: tls_offset(program, &table)?,
        g_m: types.offset("g.m")?,
        g_stack_lo: types.offset("g.stack.lo")?,
        g_stack_hi: types.offset("g.stack.hi")?,
        g_sched_sp: types.offset("g.sched.sp")?,
        g_sched_pc: types.offset("g.sched.pc")?,
        g_sched_lr: types.offset("g.sched.lr")?,
        g_lockedm: types.offset("g.lockedm")?,
        m_g0: types.offset("m.g0")?,
        m_gsignal: types.offset("m.gsignal")?,
        m_curg: types.offset("m.curg")?,
        m_vdso_sp: types.offset("m.vdsoSP")?,
        m_vdso_pc: types.offset("m.vdsoPC")?,
        m_ncgo: types.offset("m.ncgo")?,
    })
}

/// Returns the distance from the thread pointer to the variable that holds the current `g`.
///
/// The linker chooses the distance, so it is read from a function that uses the variable. In a shared
/// library the dynamic loader chooses it, and the result is `None`.
fn tls_offset(program: &ElfFile, table: &GoTable) -> Option<i32> {
    let code_of = |name| {
        let addresses = table.function_named(name)?.addresses;
        let size = usize::try_from(addresses.end.checked_sub(addresses.start)?).ok()?;
        program.bytes_at(ElfAddr(addresses.start))?.get(..size)
    };
    match program.architecture {
        Architecture::X86_64 => x86_tls_offset(code_of("runtime.morestack")?),
        Architecture::Aarch64 => aarch64_tls_offset(code_of("runtime.load_g")?),
        _ => None,
    }
}

/// Finds the first load through the `fs` segment.
fn x86_tls_offset(code: &[u8]) -> Option<i32> {
    (0..code.len()).find_map(|start| match code[start..] {
        // This is `mov %fs:OFFSET,%reg`.
        [0x64, 0x48 | 0x4c, 0x8b, _, 0x25, a, b, c, d, ..]
        // This is `mov $OFFSET,%reg; mov %fs:(%reg),%reg`, in position-independent code.
        | [0x48 | 0x49, 0xc7, _, a, b, c, d, 0x64, ..] => Some(i32::from_le_bytes([a, b, c, d])),
        _ => None,
    })
}

/// Finds the constant that is built after the thread pointer has been read.
fn aarch64_tls_offset(code: &[u8]) -> Option<i32> {
    /// This is `mrs x0, tpidr_el0`.
    const READ_THREAD_POINTER: u32 = 0xd53b_d040;
    /// `movz` and `movk` have these bits under the mask. Each sets 16 bits of a register.
    const MOVE_WIDE: u32 = 0xd280_0000;
    const MOVE_WIDE_MASK: u32 = 0xdf80_0000;
    let (words, _) = code.as_chunks();
    let moves = words
        .iter()
        .map(|&word| u32::from_le_bytes(word))
        .skip_while(|&word| word != READ_THREAD_POINTER)
        .skip(1)
        .take_while(|word| word & MOVE_WIDE_MASK == MOVE_WIDE);
    let offset = moves
        .map(|word| u64::from(word >> 5 & 0xffff) << (16 * (word >> 21 & 3)))
        .reduce(|sum, part| sum | part)?;
    i32::try_from(offset).ok()
}

#[cfg(test)]
mod tests {
    use super::{aarch64_tls_offset, x86_tls_offset};

    #[test]
    fn the_offset_of_g_is_read_from_x86_code() {
        let absolute = [0x90, 0x64, 0x48, 0x8b, 0x1c, 0x25, 0xf8, 0xff, 0xff, 0xff];
        assert_eq!(x86_tls_offset(&absolute), Some(-8));
        let in_register = [
            0x48, 0xc7, 0xc1, 0xe0, 0xff, 0xff, 0xff, 0x64, 0x48, 0x8b, 0x19,
        ];
        assert_eq!(x86_tls_offset(&in_register), Some(-32));
        // A shared library loads the offset from its global offset table.
        let loaded = [0x48, 0x8b, 0x0d, 0x10, 0x20, 0, 0, 0x64, 0x48, 0x8b, 0x19];
        assert_eq!(x86_tls_offset(&loaded), None);
    }

    #[test]
    fn the_offset_of_g_is_read_from_aarch64_code() {
        let offset = |words: &[u32]| aarch64_tls_offset(zerocopy::IntoBytes::as_bytes(words));
        // These are `mrs x0, tpidr_el0; movz x27, #1, lsl 16; movk x27, #16; ldr x28, [x0, x27]`.
        let built = [0xd53b_d040, 0xd2a0_003b, 0xf280_021b, 0xf87b_681c];
        assert_eq!(offset(&built), Some(0x1_0010));
        // A shared library has `adrp` there, to load the offset.
        assert_eq!(offset(&[0xd53b_d040, 0x9000_001b]), None);
    }
}
