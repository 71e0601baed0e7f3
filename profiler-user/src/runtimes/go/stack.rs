//! Unwinds the stack of a goroutine that is off its thread.
//!
//! The walk uses the frame sizes in Go's table. Frame pointers would skip the caller of a function
//! that was preempted before it had made its frame.

use super::{EXIT_FUNCTION, goroutine::Goroutine, is_among};
use crate::{elf::go::GoTable, runtimes::Image};
use object::Architecture;
use std::ops::Range;

const MAX_FRAMES: usize = 1024;
/// The functions that a signal handler makes a goroutine call, at whatever instruction it was on.
const INJECTED: [&str; 4] = [
    "runtime.asyncPreempt",
    "runtime.sigpanic",
    "runtime.sigpanic0",
    "runtime.debugCallV2",
];
/// On aarch64 the signal handler first pushes the link register, in a slot of this size.
const INJECTED_SLOT_BYTES: u64 = 16;

#[derive(Default)]
pub struct Stack<'a> {
    /// For each frame, an address in the process that is inside the frame's current instruction. The
    /// innermost frame is first. The last is that of `runtime.goexit`, as in a thread's stack.
    pub addresses: Vec<u64>,
    /// The names of the frames' functions and of those inlined into them, innermost first.
    pub functions: Vec<&'a [u8]>,
    pub is_truncated: bool,
}

/// The registers of one frame.
struct Position {
    program_counter: u64,
    stack_pointer: u64,
    /// On aarch64, the return address of a function that has no frame. Only the innermost function
    /// and one that was interrupted can be without a frame.
    link_register: Option<u64>,
    /// Whether the program counter is at an interrupted instruction, and not after a call.
    is_interrupted: bool,
}

/// Returns `None` if the stack does not lead to `runtime.goexit`, as happens if it changes meanwhile.
pub fn unwind<'a>(
    table: &GoTable<'a>,
    architecture: Architecture,
    image: &Image,
    goroutine: &Goroutine,
) -> Option<Stack<'a>> {
    let memory = StackMemory {
        image,
        bounds: &goroutine.stack,
    };
    let mut position = Position {
        program_counter: goroutine.program_counter,
        stack_pointer: goroutine.stack_pointer,
        link_register: Some(goroutine.link_register),
        is_interrupted: false,
    };
    let mut stack = Stack::default();
    while stack.addresses.len() < MAX_FRAMES {
        let in_file = image.in_file(position.program_counter);
        let function = table.function_at(in_file)?;
        // A goroutine that has never run is at the start of its function.
        let is_after_call = !position.is_interrupted && in_file.0 != function.addresses.start;
        let address = position.program_counter.checked_sub(is_after_call.into())?;
        stack.addresses.push(address);
        stack
            .functions
            .extend(function.names_at(image.in_file(address)));
        if function.name == EXIT_FUNCTION {
            return Some(stack);
        }
        let frame_size = function.frame_size_at(in_file)?.into();
        let is_injected = is_among(function.name, &INJECTED);
        position = match architecture {
            Architecture::Aarch64 => aarch64_caller(&memory, &position, frame_size, is_injected)?,
            _ => x86_caller(&memory, &position, frame_size, is_injected)?,
        };
    }
    stack.is_truncated = true;
    Some(stack)
}

/// On x86-64, the return address is just above the frame.
fn x86_caller(
    memory: &StackMemory,
    callee: &Position,
    frame_size: u64,
    is_injected: bool,
) -> Option<Position> {
    let frame_end = callee.stack_pointer.checked_add(frame_size)?;
    Some(Position {
        program_counter: memory.word(frame_end)?,
        stack_pointer: frame_end.checked_add(8)?,
        link_register: None,
        is_interrupted: is_injected,
    })
}

/// On aarch64, Go saves the return address in the lowest word of the frame.
fn aarch64_caller(
    memory: &StackMemory,
    callee: &Position,
    frame_size: u64,
    is_injected: bool,
) -> Option<Position> {
    let program_counter = match frame_size {
        0 => callee.link_register?,
        _ => memory.word(callee.stack_pointer)?,
    };
    let mut caller = Position {
        program_counter,
        stack_pointer: callee.stack_pointer.checked_add(frame_size)?,
        link_register: None,
        is_interrupted: is_injected,
    };
    if is_injected {
        caller.link_register = Some(memory.word(caller.stack_pointer)?);
        caller.stack_pointer = caller.stack_pointer.checked_add(INJECTED_SLOT_BYTES)?;
    }
    Some(caller)
}

/// The memory of one goroutine's stack.
struct StackMemory<'a> {
    image: &'a Image<'a>,
    bounds: &'a Range<u64>,
}

impl StackMemory<'_> {
    fn word(&self, address: u64) -> Option<u64> {
        if !self.bounds.contains(&address) {
            return None;
        }
        self.image.memory.word(address)
    }
}
