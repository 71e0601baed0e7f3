//! A description of an instruction that is the same on every architecture. It holds what probe
//! placement and unwinding need to know.

use std::ops::Range;

/// Where control goes after an instruction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transfer {
    Next,
    /// A call, a system call or a `rep` instruction. Each can take long or never end. A direct call
    /// has its target.
    Call(Option<u64>),
    /// An unconditional jump to this address.
    Jump(u64),
    /// A conditional jump to this address.
    Branch(u64),
    /// A jump through a table of offsets, which stays within the function.
    Switch,
    /// A jump through a pointer, which may lead to another function.
    Indirect,
    Return,
    Trap,
}

impl Transfer {
    pub fn is_call(self) -> bool {
        matches!(self, Self::Call(_))
    }

    pub fn is_indirect(self) -> bool {
        matches!(self, Self::Switch | Self::Indirect)
    }

    pub fn can_fall_through(self) -> bool {
        matches!(self, Self::Next | Self::Call(_) | Self::Branch(_))
    }

    /// Returns the target of a direct jump or branch. A call has none here.
    pub fn target(self) -> Option<u64> {
        if let Self::Jump(target) | Self::Branch(target) = self {
            Some(target)
        } else {
            None
        }
    }
}

/// How the kernel runs an instruction that a uprobe has replaced. The variants are ordered from
/// best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Handling {
    /// The kernel emulates the instruction within the probe's own trap.
    Emulated,
    /// The kernel single-steps a copy of the instruction. That takes a second trap, at up to ten
    /// times the cost.
    Stepped,
    /// The kernel refuses the instruction, runs it wrongly, or fires the probe more than once.
    Unsafe,
}

#[derive(Clone)]
pub struct Instruction {
    pub addresses: Range<u64>,
    pub transfer: Transfer,
    pub handling: Handling,
    /// Whether the instruction may change the stack pointer.
    pub moves_stack: bool,
    /// The amount that the instruction adds to the stack pointer, or `None` if that is known only
    /// at run time.
    pub stack_change: Option<i64>,
    pub pops_frame_pointer: bool,
    /// Whether the instruction may write to memory.
    pub stores: bool,
    /// Whether the instruction may write to each of the registers that hold a call's first three
    /// arguments.
    pub overwrites_argument: [bool; 3],
    pub is_system_call: bool,
    /// Whether the instruction only loads a constant, copies a register or spills one. Register
    /// allocators add such instructions freely.
    pub is_move: bool,
    /// Whether compilers use the instruction as padding before an aligned label.
    pub is_filler: bool,
    /// Whether compilers put the instruction where control never arrives, as they do `int3` and
    /// `hlt`.
    pub is_dead_end: bool,
    /// Whether the instruction only marks a valid target of indirect jumps, as `endbr64` and `bti`
    /// do.
    pub is_landing_mark: bool,
    /// A constant operand that may be the address of a table or a label.
    pub reference: Option<u64>,
}

impl Instruction {
    /// Whether the instruction does something that an optimiser must keep on every path: a call, or
    /// a store that is no spill.
    pub fn has_effect(&self) -> bool {
        self.transfer.is_call() || (self.stores && !self.is_move)
    }
}
