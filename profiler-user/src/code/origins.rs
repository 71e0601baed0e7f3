//! Finding the place in a function's frame that a register points to, in x86-64 code.
//!
//! Optimised debuginfo often has no location for a value that lives in the frame, but the code that
//! uses the value has to compute its address.

use crate::elf::{ElfAddr, ElfFile};
use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess,
    OpKind, Register,
};
use object::Architecture;
use rustc_hash::{FxHashMap, FxHashSet};
use std::{collections::VecDeque, ops::Range};

/// A search for the origin of a value visits no more instructions than this.
const MAX_STEPS: usize = 200_000;
const DWARF_RBP: u8 = 6;
const DWARF_RSP: u8 = 7;
/// The DWARF numbers of the registers that hold a call's arguments, in the order of the arguments.
pub const ARGUMENT_REGISTERS: [u8; 6] = [5, 4, 1, 2, 8, 9];
const ARGUMENTS: [Register; 6] = [
    Register::RDI,
    Register::RSI,
    Register::RDX,
    Register::RCX,
    Register::R8,
    Register::R9,
];
const PRESERVED: [Register; 6] = [
    Register::RBX,
    Register::RBP,
    Register::R12,
    Register::R13,
    Register::R14,
    Register::R15,
];

/// An address in a function's frame, or the pointer that is stored there.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Origin {
    /// The DWARF number of the stack pointer or of the frame pointer.
    pub register: u8,
    pub offset: i64,
    pub is_loaded: bool,
}

/// The result of following a value back along every path.
#[derive(Debug, PartialEq)]
pub struct Traced {
    pub origin: Origin,
    /// Whether no path lost the value. A path that lost it may not be real, since the code does not
    /// show which calls never return.
    pub is_complete: bool,
}

/// A read of one byte at `displacement` from a pointer.
pub struct ByteRead {
    pub address: u64,
    pub pointer: Traced,
    pub displacement: i64,
}

pub struct DirectCall {
    pub addresses: Range<u64>,
    pub target: u64,
}

/// The instructions of one function, and the direct jumps between them.
pub struct FunctionCode {
    instructions: Vec<Instruction>,
    /// The indexes of the jumps to each address.
    jumps: FxHashMap<u64, Vec<usize>>,
    has_frame_pointer: bool,
}

/// A register, just before the instruction with this index runs.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Use {
    index: usize,
    register: Register,
}

/// What an instruction does to a register.
enum Effect {
    /// The value was in this register before the instruction.
    Passes(Register),
    Defines(Origin),
    Loses,
}

impl ElfFile {
    /// Returns `None` unless the file is for x86-64, and valid instructions fill `function`.
    pub fn function_code(&self, function: &Range<u64>) -> Option<FunctionCode> {
        if self.architecture != Architecture::X86_64 {
            return None;
        }
        let length = function.end.checked_sub(function.start)? as usize;
        let bytes = self.bytes_at(ElfAddr(function.start))?.get(..length)?;
        FunctionCode::new(bytes, function.start)
    }
}

impl FunctionCode {
    fn new(bytes: &[u8], start: u64) -> Option<Self> {
        let decoder = Decoder::with_ip(64, bytes, start, DecoderOptions::NONE);
        let instructions: Vec<_> = decoder.into_iter().collect();
        let mut jumps = FxHashMap::<u64, Vec<usize>>::default();
        for (index, instruction) in instructions.iter().enumerate() {
            if instruction.is_invalid() {
                return None;
            }
            if let Some(target) = jump_target(instruction) {
                jumps.entry(target).or_default().push(index);
            }
        }
        // The frame pointer is set just after `push %rbp`, which may follow an `endbr64`.
        let has_frame_pointer = instructions.iter().take(3).any(|instruction| {
            instruction.mnemonic() == Mnemonic::Mov
                && instruction.op0_register() == Register::RBP
                && instruction.op1_register() == Register::RSP
        });
        Some(Self {
            instructions,
            jumps,
            has_frame_pointer,
        })
    }

    pub fn direct_calls(&self) -> impl Iterator<Item = DirectCall> {
        let calls = self.instructions.iter().filter(|one| one.is_call_near());
        calls.map(|call| DirectCall {
            addresses: call.ip()..call.next_ip(),
            target: call.near_branch_target(),
        })
    }

    /// Traces the argument with this position of a call.
    pub fn argument(&self, call: &DirectCall, position: usize) -> Option<Traced> {
        self.trace(Use {
            index: self.index_of(call.addresses.start)?,
            register: *ARGUMENTS.get(position)?,
        })
    }

    /// Returns the first read of a byte that the function reaches in `ranges`.
    pub fn first_byte_read(&self, ranges: &[Range<u64>]) -> Option<ByteRead> {
        let mut queue = VecDeque::from([0]);
        let mut visited = FxHashSet::default();
        while let Some(index) = queue.pop_front() {
            let Some(instruction) = self.instructions.get(index) else {
                continue;
            };
            if !visited.insert(index) {
                continue;
            }
            let address = instruction.ip();
            if reads_byte(instruction) && ranges.iter().any(|range| range.contains(&address)) {
                let register = plain_base(instruction)?;
                return Some(ByteRead {
                    address,
                    pointer: self.trace(Use { index, register })?,
                    displacement: instruction.memory_displacement64() as i64,
                });
            }
            queue.extend(falls_through(instruction).then_some(index + 1));
            queue.extend(jump_target(instruction).and_then(|target| self.index_of(target)));
        }
        None
    }

    fn index_of(&self, address: u64) -> Option<usize> {
        let instructions = &self.instructions;
        instructions
            .binary_search_by_key(&address, Instruction::ip)
            .ok()
    }

    /// Returns `None` unless some path leads to an origin, and all that do lead to the same one.
    fn trace(&self, start: Use) -> Option<Traced> {
        let mut origin = self.in_frame(start.register, 0, false);
        let mut is_complete = true;
        let mut factory = InstructionInfoFactory::new();
        let mut pending = Vec::from_iter(origin.is_none().then_some(start));
        let mut visited = FxHashSet::default();
        while let Some(used) = pending.pop() {
            if !visited.insert(used) {
                continue;
            }
            if visited.len() > MAX_STEPS {
                return None;
            }
            is_complete &= used.index != 0;
            for index in self.predecessors(used.index) {
                match self.effect(&self.instructions[index], used.register, &mut factory) {
                    Effect::Passes(register) => pending.push(Use { index, register }),
                    Effect::Defines(found) if *origin.get_or_insert(found) != found => return None,
                    Effect::Defines(_) => {}
                    Effect::Loses => is_complete = false,
                }
            }
        }
        Some(Traced {
            origin: origin?,
            is_complete,
        })
    }

    /// The jumps of a switch are left out, because their targets are in a table.
    fn predecessors(&self, index: usize) -> impl Iterator<Item = usize> {
        let previous = index.checked_sub(1);
        let previous = previous.filter(|&previous| falls_through(&self.instructions[previous]));
        let jumps = self.jumps.get(&self.instructions[index].ip());
        jumps.into_iter().flatten().copied().chain(previous)
    }

    fn effect(
        &self,
        instruction: &Instruction,
        register: Register,
        factory: &mut InstructionInfoFactory,
    ) -> Effect {
        let flow = instruction.flow_control();
        let is_call = matches!(flow, FlowControl::Call | FlowControl::IndirectCall);
        if is_call && !PRESERVED.contains(&register) {
            return Effect::Loses;
        }
        let is_written = factory
            .info(instruction)
            .used_registers()
            .iter()
            .any(|used| {
                used.register().full_register() == register
                    && !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)
            });
        if !is_written {
            return Effect::Passes(register);
        }
        if instruction.op0_register() != register {
            return Effect::Loses;
        }
        let operand = |is_loaded| {
            let offset = instruction.memory_displacement64() as i64;
            let base = plain_base(instruction);
            let origin = base.and_then(|base| self.in_frame(base, offset, is_loaded));
            origin.map_or(Effect::Loses, Effect::Defines)
        };
        match (instruction.mnemonic(), instruction.op1_kind()) {
            (Mnemonic::Lea, _) => operand(false),
            (Mnemonic::Mov, OpKind::Memory) => operand(true),
            (Mnemonic::Mov, OpKind::Register) => {
                let source = instruction.op1_register();
                let origin = self.in_frame(source, 0, false);
                origin.map_or(Effect::Passes(source), Effect::Defines)
            }
            _ => Effect::Loses,
        }
    }

    /// Returns `None` unless `base` is a register that the frame is addressed by.
    fn in_frame(&self, base: Register, offset: i64, is_loaded: bool) -> Option<Origin> {
        let register = match base {
            Register::RSP => DWARF_RSP,
            Register::RBP if self.has_frame_pointer => DWARF_RBP,
            _ => return None,
        };
        Some(Origin {
            register,
            offset,
            is_loaded,
        })
    }
}

fn jump_target(instruction: &Instruction) -> Option<u64> {
    let is_jump = matches!(
        instruction.flow_control(),
        FlowControl::ConditionalBranch | FlowControl::UnconditionalBranch
    );
    is_jump.then(|| instruction.near_branch_target())
}

fn falls_through(instruction: &Instruction) -> bool {
    matches!(
        instruction.flow_control(),
        FlowControl::Next
            | FlowControl::ConditionalBranch
            | FlowControl::Call
            | FlowControl::IndirectCall
    )
}

fn reads_byte(instruction: &Instruction) -> bool {
    let operand = match instruction.mnemonic() {
        Mnemonic::Mov | Mnemonic::Movzx => instruction.op1_kind(),
        Mnemonic::Cmp => instruction.op0_kind(),
        _ => return false,
    };
    operand == OpKind::Memory && instruction.memory_size().size() == 1
}

/// Returns the register of a memory operand that is only a register and a displacement.
fn plain_base(instruction: &Instruction) -> Option<Register> {
    let base = instruction.memory_base();
    let is_plain = instruction.memory_index() == Register::None
        && !instruction.has_segment_prefix()
        && base.is_gpr64();
    is_plain.then_some(base)
}

#[cfg(test)]
mod tests {
    use super::{DWARF_RBP, DWARF_RSP, FunctionCode, Origin, Traced};

    /// `lea 0x48(%rsp),%r15`
    const LEA: &[u8] = &[0x4c, 0x8d, 0x7c, 0x24, 0x48];
    /// `mov %r15,%rdi`
    const MOVE: &[u8] = &[0x4c, 0x89, 0xff];
    const CALL: &[u8] = &[0xe8, 0, 0, 1, 0];

    /// Traces the first argument of the last call.
    fn argument_in(parts: &[&[u8]]) -> Option<Traced> {
        let code = FunctionCode::new(&parts.concat(), 0x1000).unwrap();
        code.argument(&code.direct_calls().last().unwrap(), 0)
    }

    fn complete(register: u8, offset: i64) -> Option<Traced> {
        Some(Traced {
            origin: Origin {
                register,
                offset,
                is_loaded: false,
            },
            is_complete: true,
        })
    }

    #[test]
    fn only_a_preserved_register_is_followed_through_a_call() {
        let expected = complete(DWARF_RSP, 0x48);
        assert_eq!(argument_in(&[LEA, CALL, MOVE, CALL]), expected);
        assert_eq!(argument_in(&[LEA, MOVE, CALL, CALL]), None);
    }

    #[test]
    fn paths_must_agree() {
        // lea 0x50(%rsp),%r15; jmp back to the move
        let next_round: &[u8] = &[0x4c, 0x8d, 0x7c, 0x24, 0x50, 0xeb, 0xf1];
        assert_eq!(argument_in(&[LEA, MOVE, CALL, next_round]), None);
    }

    #[test]
    fn rbp_addresses_the_frame_only_as_a_frame_pointer() {
        // push %rbp; mov %rsp,%rbp
        let prologue: &[u8] = &[0x55, 0x48, 0x89, 0xe5];
        // lea -0x20(%rbp),%rdi
        let lea: &[u8] = &[0x48, 0x8d, 0x7d, 0xe0];
        let expected = complete(DWARF_RBP, -0x20);
        assert_eq!(argument_in(&[prologue, lea, CALL]), expected);
        assert_eq!(argument_in(&[lea, CALL]), None);
    }
}
