//! What an instruction does, on any architecture, as far as probing and unwinding need to know.

use std::ops::Range;

/// Where control goes after an instruction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transfer {
    Next,
    /// A call, a system call or a repeated instruction: it can take long, or never end.
    Call(Option<u64>),
    Jump(u64),
    Branch(u64),
    /// Through a table of offsets, so within the function.
    Switch,
    /// Through a pointer, so perhaps to another function.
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

    pub fn target(self) -> Option<u64> {
        if let Self::Jump(target) | Self::Branch(target) = self {
            Some(target)
        } else {
            None
        }
    }
}

/// How the kernel runs an instruction that a probe has replaced. The best comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Handling {
    /// Within the probe's own trap.
    Emulated,
    /// Out of line, with a second trap, at up to ten times the cost.
    Stepped,
    /// The kernel refuses it, runs it wrongly, or reports it more than once.
    Unsafe,
}

#[derive(Clone)]
pub struct Instruction {
    pub addresses: Range<u64>,
    pub transfer: Transfer,
    pub handling: Handling,
    pub moves_stack: bool,
    /// What it adds to the stack pointer, unless only running it would tell.
    pub stack_change: Option<i64>,
    pub pops_frame_pointer: bool,
    /// Whether it may write to memory.
    pub stores: bool,
    /// Whether it may write to the registers of a call's first three arguments.
    pub overwrites_argument: [bool; 3],
    pub is_system_call: bool,
    /// Whether it only puts a constant or a copy in a register, or spills one, as register allocators do.
    pub is_move: bool,
    /// Whether it is of the kind that fills the gap before an aligned label.
    pub is_filler: bool,
    /// Whether compilers put it where control never arrives.
    pub is_dead_end: bool,
    /// Whether it only allows indirect jumps to land here.
    pub is_landing_mark: bool,
    /// A constant in it that may be the address of a table or of a label.
    pub reference: Option<u64>,
}

impl Instruction {
    /// Whether it does something that an optimiser must keep on every path: a call, or a store that is no spill.
    pub fn has_effect(&self) -> bool {
        self.transfer.is_call() || (self.stores && !self.is_move)
    }
}
