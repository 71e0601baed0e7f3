//! Choosing the instructions that take the probes.

use crate::{
    code::Handling,
    elf::{ElfAddr, ElfFile, PltTarget},
};
use iced_x86::{Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, OpAccess, Register};
use object::Architecture;
use rustc_hash::FxHashSet;
use std::ops::Range;

const LONGEST_PROLOGUE: usize = 24;
/// Bounds the search for exits, which takes a few hundred in the allocators known.
const MOST_INSTRUCTIONS: usize = 4096;

/// The cheapest instruction that stands for `start`: it always follows, before
/// any store and with the first argument intact. With `is_whole_call`, so are
/// the next two and the stack pointer, as a return probe needs.
pub fn cheapest_entry(elf: &ElfFile, start: ElfAddr, is_whole_call: bool) -> Option<ElfAddr> {
    let bytes = elf.bytes_at(start)?;
    let distance = match elf.architecture {
        Architecture::X86_64 => cheapest_of_x86_64(bytes, is_whole_call)?,
        _ => (Handling::of_aarch64(u32::from_le_bytes(*bytes.first_chunk()?)) != Handling::Unsafe).then_some(0)?,
    };
    start.0.checked_add(distance as u64).map(ElfAddr)
}

fn cheapest_of_x86_64(bytes: &[u8], is_whole_call: bool) -> Option<usize> {
    const NEEDED: [Register; 4] = [Register::RDI, Register::RSI, Register::RDX, Register::RSP];
    let needed = if is_whole_call { &NEEDED[..] } else { &NEEDED[..1] };
    let writes = |access| !matches!(access, OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess);
    let mut factory = InstructionInfoFactory::new();
    let mut candidates = Vec::new();
    for instruction in Decoder::new(64, bytes, DecoderOptions::NONE).into_iter().take(LONGEST_PROLOGUE) {
        let distance = instruction.ip() as usize;
        candidates.push((Handling::of_x86_64(&bytes[distance..]), distance));
        let effects = factory.info(&instruction);
        let mut changed = effects.used_registers().iter().filter(|used| writes(used.access()));
        if instruction.flow_control() != FlowControl::Next
            || effects.used_memory().iter().any(|used| writes(used.access()))
            || changed.any(|used| needed.contains(&used.register().full_register()))
        {
            break;
        }
    }
    candidates.into_iter().min().filter(|&(handling, _)| handling != Handling::Unsafe).map(|(_, distance)| distance)
}

pub fn after_system_calls(elf: &ElfFile, code: Range<u64>) -> Vec<ElfAddr> {
    let calls = elf.instructions(code).into_iter().filter(|one| matches!(mnemonic(&one.text), "syscall" | "svc"));
    calls.map(|call| ElfAddr(call.addresses.end)).collect()
}

/// The return instructions of a function, and of those in the same file that it jumps to.
pub fn exits(elf: &ElfFile, code: Range<u64>, named: impl Fn(&[u8]) -> Option<Range<u64>>) -> Vec<ElfAddr> {
    let (mut exits, mut seen, mut pending) = (Vec::new(), FxHashSet::default(), vec![code.start]);
    while let Some(address) = pending.pop().filter(|_| seen.len() < MOST_INSTRUCTIONS) {
        if !seen.insert(address) {
            continue;
        }
        if elf.is_plt(ElfAddr(address)) {
            if let Some(PltTarget::Symbol(name)) = elf.plt_target(ElfAddr(address)) {
                pending.extend(named(name).map(|code| code.start));
            }
            continue;
        }
        let Some(instruction) = elf.instructions(address..address.saturating_add(1)).pop() else {
            continue;
        };
        let target = instruction.target.map(|target| target.0);
        // After a call that never returns comes another function, or filling that is no code.
        let is_filling = |next| elf.bytes_at(ElfAddr(next)).is_none_or(|bytes| bytes.starts_with(&[0, 0]));
        let is_end = |next| next == code.end || (elf.architecture == Architecture::X86_64 && is_filling(next));
        let next = Some(instruction.addresses.end).filter(|&next| !is_end(next));
        match mnemonic(&instruction.text) {
            "ret" => exits.push(ElfAddr(address)),
            "jmp" | "b" => pending.extend(target),
            "br" | "brk" | "ud2" | "int3" | "hlt" | "(bad)" | "(unknown)" => {}
            "cbz" | "cbnz" | "tbz" | "tbnz" => pending.extend(target.into_iter().chain(next)),
            name if name.starts_with('j') || name.starts_with("b.") => pending.extend(target.into_iter().chain(next)),
            _ => pending.extend(next),
        }
    }
    exits
}

fn mnemonic(text: &str) -> &str {
    text.split_whitespace().find(|word| !matches!(*word, "rep" | "repe" | "bnd" | "notrack")).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::cheapest_of_x86_64;

    #[test]
    fn a_probe_moves_on_only_while_the_call_is_intact() {
        let cases: [(&str, &[u8], [usize; 2]); 5] = [
            ("endbr64; push %rbx", &[0xf3, 0x0f, 0x1e, 0xfa, 0x53], [4, 4]),
            ("test %rdi,%rdi; je", &[0x48, 0x85, 0xff, 0x74, 0x10], [3, 3]),
            ("sub $8,%rsp; call", &[0x48, 0x83, 0xec, 0x08, 0xe8, 0, 0, 0, 0], [4, 0]),
            ("xor %edi,%edi; jmp", &[0x31, 0xff, 0xeb, 0x10], [0, 0]),
            ("mov %rdi,(%rax); jmp", &[0x48, 0x89, 0x38, 0xeb, 0x10], [0, 0]),
        ];
        for (name, bytes, expected) in cases {
            assert_eq!([false, true].map(|whole| cheapest_of_x86_64(bytes, whole)), expected.map(Some), "{name}");
        }
    }
}
