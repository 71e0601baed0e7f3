//! An interpreter for seccomp's classic BPF, which tells what a filter would do to one of the
//! library's calls.
//!
//! Some arguments and the instruction pointer are not known in advance. Where the filter branches
//! on such a value, both ways are followed and the worse verdict counts.

use super::calls::{MAX_ARGUMENTS, Signature};

/// A `struct sock_filter`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Instruction {
    pub code: u16,
    pub skip_if_true: u8,
    pub skip_if_false: u8,
    pub constant: u32,
}

/// The effect of a filter on a call, ordered from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Allowed,
    /// Whether the call returns an error depends on arguments that are not known.
    MayFail,
    Fails,
    /// The call may kill the process, raise a signal, wait for a supervisor or pretend to succeed.
    Harmful,
}

const AUDIT_ARCH: u32 = if cfg!(target_arch = "x86_64") {
    0xc000_003e
} else {
    0xc000_00b7
};
/// The maximum number of branches on unknown values, which bounds the stack and the time that one
/// filter takes. A filter that needs more counts as harmful.
const MAX_FORKS: u32 = 32;

/// The instruction classes, which are the lowest three bits of an opcode.
mod class {
    pub const LOAD: u16 = 0;
    pub const LOAD_INDEX: u16 = 1;
    pub const STORE: u16 = 2;
    pub const STORE_INDEX: u16 = 3;
    pub const ARITHMETIC: u16 = 4;
    pub const JUMP: u16 = 5;
    pub const RETURN: u16 = 6;
}

/// In an arithmetic or jump instruction: the operand is the index register, and not the constant.
const USES_INDEX: u16 = 0x08;
const JUMP_ALWAYS: u16 = 0x05;
const RETURN_ACCUMULATOR: u16 = 0x16;
const COPY_TO_ACCUMULATOR: u16 = 0x87;

/// A word, or `None` if its value is not known in advance.
type Value = Option<u32>;

/// The state of the BPF machine.
#[derive(Clone, Default)]
struct Machine {
    next: usize,
    accumulator: Value,
    index: Value,
    memory: [Value; 16],
}

pub fn evaluate(program: &[Instruction], call: &Signature) -> Verdict {
    let start = Machine {
        accumulator: Some(0),
        index: Some(0),
        ..Machine::default()
    };
    let mut forks_left = MAX_FORKS;
    start
        .run(program, call, &mut forks_left)
        .unwrap_or(Verdict::Harmful)
}

impl Machine {
    /// Runs the program to its end. Returns `None` if it is invalid or has too many paths. Jumps
    /// only lead forward, so the loop ends.
    fn run(
        mut self,
        program: &[Instruction],
        call: &Signature,
        forks_left: &mut u32,
    ) -> Option<Verdict> {
        loop {
            let Instruction {
                code,
                skip_if_true,
                skip_if_false,
                constant,
            } = *program.get(self.next)?;
            self.next += 1;
            let operand = if code & USES_INDEX != 0 {
                self.index
            } else {
                Some(constant)
            };
            match code & 0x07 {
                class::LOAD => self.accumulator = self.load(code, constant, call)?,
                class::LOAD_INDEX => self.index = self.load(code, constant, call)?,
                class::STORE => *self.memory.get_mut(constant as usize)? = self.accumulator,
                class::STORE_INDEX => *self.memory.get_mut(constant as usize)? = self.index,
                class::ARITHMETIC => self.accumulator = calculate(code, self.accumulator, operand)?,
                class::JUMP if code == JUMP_ALWAYS => self.next += constant as usize,
                class::JUMP => match compare(code, self.accumulator, operand) {
                    Some(true) => self.next += usize::from(skip_if_true),
                    Some(false) => self.next += usize::from(skip_if_false),
                    None => {
                        *forks_left = forks_left.checked_sub(1)?;
                        let mut follow = |skip: u8| {
                            Self {
                                next: self.next + usize::from(skip),
                                ..self.clone()
                            }
                            .run(program, call, forks_left)
                        };
                        return Some(either(follow(skip_if_true)?, follow(skip_if_false)?));
                    }
                },
                class::RETURN if code == RETURN_ACCUMULATOR => {
                    return self.accumulator.map(verdict);
                }
                class::RETURN => return Some(verdict(constant)),
                _ if code == COPY_TO_ACCUMULATOR => self.accumulator = self.index,
                _ => self.index = self.accumulator,
            }
        }
    }

    /// Returns the loaded value, or `None` for a kind of load that seccomp does not have.
    fn load(&self, code: u16, constant: u32, call: &Signature) -> Option<Value> {
        const IMMEDIATE: u16 = 0x00;
        const FIELD: u16 = 0x20;
        const MEMORY: u16 = 0x60;
        const LENGTH: u16 = 0x80;
        match code & 0xe0 {
            IMMEDIATE => Some(Some(constant)),
            FIELD => Some(field(call, constant as usize)),
            MEMORY => self.memory.get(constant as usize).copied(),
            LENGTH => Some(Some(DATA_BYTES as u32)),
            _ => None,
        }
    }
}

const ARGUMENTS_OFFSET: usize = 16;
const DATA_BYTES: usize = ARGUMENTS_OFFSET + 8 * MAX_ARGUMENTS;

/// Returns the word at this offset in a `struct seccomp_data`.
fn field(call: &Signature, offset: usize) -> Value {
    match offset {
        0 => Some(call.number as u32),
        4 => Some(AUDIT_ARCH),
        ARGUMENTS_OFFSET..DATA_BYTES => {
            let argument = call.argument((offset - ARGUMENTS_OFFSET) / 8)?;
            Some((argument >> (8 * (offset % 8))) as u32)
        }
        _ => None,
    }
}

/// Returns the result of an arithmetic instruction, or `None` where the kernel may end the filter,
/// as it does for a division by zero.
fn calculate(code: u16, left: Value, right: Value) -> Option<Value> {
    let operation: fn(u32, u32) -> u32 = match code & 0xf0 {
        0x00 => u32::wrapping_add,
        0x10 => u32::wrapping_sub,
        0x20 => u32::wrapping_mul,
        0x30 if right.is_some_and(|divisor| divisor != 0) => {
            |left, right| left.checked_div(right).unwrap_or(0)
        }
        0x40 => |left, right| left | right,
        0x50 => |left, right| left & right,
        0x60 => u32::wrapping_shl,
        0x70 => u32::wrapping_shr,
        0x80 => |left, _| left.wrapping_neg(),
        0xa0 => |left, right| left ^ right,
        _ => return None,
    };
    Some(left.zip(right).map(|(left, right)| operation(left, right)))
}

/// Returns whether a conditional jump is taken, or `None` if that is not known.
fn compare(code: u16, left: Value, right: Value) -> Option<bool> {
    match code & 0xf0 {
        0x10 => Some(left? == right?),
        0x20 => Some(left? > right?),
        0x30 => Some(left? >= right?),
        0x40 => Some(left? & right? != 0),
        _ => None,
    }
}

/// Classifies a filter's return value.
fn verdict(result: u32) -> Verdict {
    const RET_ERRNO: u32 = 0x0005;
    const RET_LOG: u32 = 0x7ffc;
    const RET_ALLOW: u32 = 0x7fff;
    match result >> 16 {
        RET_ALLOW | RET_LOG => Verdict::Allowed,
        RET_ERRNO if result as u16 != 0 => Verdict::Fails,
        _ => Verdict::Harmful,
    }
}

/// Combines the verdicts of two paths, either of which a call may take.
fn either(one: Verdict, other: Verdict) -> Verdict {
    match one.max(other) {
        Verdict::Fails if one != other => Verdict::MayFail,
        worse => worse,
    }
}
