//! Follows the callers of Go code from one stack to the next.
//!
//! `records/src/go_threads.rs` describes the stacks of a thread. The runtime moves between them in a
//! few assembly functions, each of which has a [`Role`]. With BPF, a copy comes with the registers that
//! those functions saved. Any other copy is of one stack, and is truncated where the thread came to it.

mod rules;

pub use rules::{GoCode, GoRule, Role};

use super::{Fault, Frame, Registers, StackCopy};
use lineheat_records::go_threads::GoThread;

/// `asmcgocall` lowers the stack pointer by at most this many bytes before it calls C.
pub const C_CALL_BYTES: u64 = 80;
/// On aarch64, the stack pointer is a multiple of this, so saving one register takes as many bytes.
const AARCH64_SLOT_BYTES: u64 = 16;
/// On aarch64, `morestack` gets its caller's return address in this register.
const MORESTACK_LINK_REGISTER: u8 = 3;

/// What follows a frame of Go code.
#[expect(clippy::large_enum_variant, reason = "nearly every step is a caller")]
pub(super) enum Step {
    Caller(Frame),
    /// The frame has no caller.
    End,
    /// The caller is on a stack that was not copied.
    Switch,
}

/// The state of one walk over the stacks of a thread. Each saved position is used only once, so a walk
/// cannot go round in circles.
pub(super) struct GoWalk<'a> {
    /// The copy that the walk started in, which leads to all others.
    copies: &'a StackCopy<'a>,
    thread: Option<&'a GoThread>,
    /// Where the walk goes on when it next comes to the goroutine stack.
    goroutine: Option<SavedPosition>,
    /// Where the walk goes on when it next comes to the system stack.
    system_base: u64,
    has_left_vdso: bool,
    is_in_scheduler: bool,
}

#[derive(Clone, Copy)]
struct SavedPosition {
    pc: u64,
    sp: u64,
    link_register: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum StackKind {
    Goroutine,
    System,
    Signal,
}

impl<'a> GoWalk<'a> {
    pub fn new(copies: &'a StackCopy<'a>) -> Self {
        let thread = copies.go.as_ref().map(|go| &go.thread);
        let goroutine = thread.map(|thread| SavedPosition {
            pc: thread.saved_pc,
            sp: thread.saved_sp,
            link_register: thread.saved_link_register,
        });
        Self {
            copies,
            thread,
            goroutine,
            system_base: thread.map_or(0, |thread| thread.system_base),
            has_left_vdso: false,
            is_in_scheduler: false,
        }
    }

    /// Returns what follows `frame`, which is in `stack`.
    pub fn step(&mut self, rule: GoRule, frame: &Frame, stack: &StackCopy) -> Result<Step, Fault> {
        let registers = &frame.registers;
        let is_in_call = frame.pc_is_return_address;
        let ordinary = || Ok(Step::Caller(ordinary_caller(rule, registers, stack)?));
        match rule.role {
            Role::Ordinary | Role::Placeholder | Role::SignalReturn => ordinary(),
            Role::Entry | Role::Resume => Ok(Step::End),
            // The system call returns 0 in the child, in register 0 of both architectures.
            Role::Clone if is_in_call || registers.get(0) == Some(0) => Ok(Step::End),
            Role::Clone => ordinary(),
            Role::Scheduler => {
                self.is_in_scheduler = true;
                ordinary()
            }
            Role::Leave if self.is_in_scheduler => Ok(Step::End),
            Role::Leave | Role::OnSystemStack | Role::CallC => self.step_switch(rule, frame, stack),
            Role::CallCInPlace => match before_call_in_place(registers, stack) {
                Some(restored) => ordinary_caller(rule, &restored, stack).map(Step::Caller),
                None if is_in_call => Err(Fault::BadRule),
                None => ordinary(),
            },
            Role::Callback => self.step_callback(rule, frame, stack),
            Role::CalledFromC => caller_in_c(rule, registers, stack).map(Step::Caller),
            Role::CallVdso => match self.caller_of_vdso(frame) {
                Some(caller) => Ok(Step::Caller(caller)),
                None if is_in_call => Ok(
                    caller_by_frame_pointer(registers, stack).map_or(Step::Switch, Step::Caller)
                ),
                // The function has not moved the stack pointer yet, or has restored it.
                None if self.thread.is_some_and(|thread| thread.vdso_sp == 0) => ordinary(),
                None => Ok(Step::Switch),
            },
            Role::Realign if is_in_call => {
                caller_by_frame_pointer(registers, stack).map(Step::Caller)
            }
            Role::Realign => ordinary(),
            Role::Injected => interrupted_caller(rule, registers, stack).map(Step::Caller),
            Role::UnknownSwitch => Ok(Step::Switch),
        }
    }

    /// Returns the Go frame for which the vDSO is being called, if `frame` is part of that call.
    pub fn caller_of_vdso(&mut self, frame: &Frame) -> Option<Frame> {
        let thread = self.thread.filter(|thread| thread.vdso_sp != 0)?;
        // A signal handler can make a call of its own in the middle of the thread's.
        let is_frame_in_handler = thread.signal_stack.holds(frame.registers.sp());
        if self.has_left_vdso || is_frame_in_handler != thread.signal_stack.holds(thread.vdso_sp) {
            return None;
        }
        self.has_left_vdso = true;
        let architecture = frame.registers.architecture;
        let registers = architecture.pointers(thread.vdso_pc, thread.vdso_sp, None);
        Some(Frame::caller(registers))
    }

    /// Returns `None` if the copy came without the state of the thread.
    fn stack_of(&self, frame: &Frame) -> Option<StackKind> {
        let thread = self.thread?;
        let sp = frame.registers.sp();
        Some(if thread.goroutine_stack.holds(sp) {
            StackKind::Goroutine
        } else if thread.signal_stack.holds(sp) {
            StackKind::Signal
        } else {
            StackKind::System
        })
    }

    /// Steps from a function that moves to the system stack. The frame may be from before that move.
    fn step_switch(
        &mut self,
        rule: GoRule,
        frame: &Frame,
        stack: &StackCopy,
    ) -> Result<Step, Fault> {
        let Some(kind) = self.stack_of(frame) else {
            return Ok(Step::Switch);
        };
        let depth = self.system_base.wrapping_sub(frame.registers.sp());
        let has_moved = kind == StackKind::System
            && match rule.role {
                Role::OnSystemStack => frame.pc_is_return_address || depth == 0,
                Role::CallC => frame.pc_is_return_address || depth <= C_CALL_BYTES,
                _ => true,
            };
        if has_moved {
            return Ok(self.resume_goroutine(rule.role, &frame.registers));
        }
        let mut caller = ordinary_caller(rule, &frame.registers, stack)?;
        let architecture = frame.registers.architecture;
        if rule.role == Role::Leave && !architecture.pushes_return_address {
            let link_register = frame.registers.get(MORESTACK_LINK_REGISTER);
            caller
                .registers
                .set(architecture.return_address, link_register);
        }
        Ok(Step::Caller(caller))
    }

    /// Goes on where the goroutine left its stack through a function with this `role`.
    fn resume_goroutine(&mut self, role: Role, registers: &Registers) -> Step {
        let Some(thread) = self.thread else {
            return Step::Switch;
        };
        let has_goroutine = thread.goroutine_stack.high != 0;
        if !has_goroutine && role == Role::Leave {
            return Step::End;
        }
        let Some(saved) = self.goroutine.take() else {
            return Step::Switch;
        };
        if !thread.goroutine_stack.holds(saved.sp) {
            return Step::Switch;
        }
        let architecture = registers.architecture;
        let mut registers = architecture.pointers(saved.pc, saved.sp, None);
        if role != Role::Leave {
            // The saved address is in the placeholder, and may be its first byte.
            return Step::Caller(Frame::innermost(registers));
        }
        // A function calls `morestack` before it has saved its own return address.
        if !architecture.pushes_return_address {
            registers.set(architecture.return_address, Some(saved.link_register));
        }
        Step::Caller(Frame::caller(registers))
    }

    /// Steps from `cgocallback`, which has a frame of one size on each of two stacks. The frame on
    /// the system stack leads to the C code. The other leads to the Go code that called the C code.
    fn step_callback(
        &mut self,
        rule: GoRule,
        frame: &Frame,
        stack: &StackCopy,
    ) -> Result<Step, Fault> {
        let Some(kind) = self.stack_of(frame) else {
            return Ok(Step::Switch);
        };
        let mut registers = frame.registers;
        let architecture = registers.architecture;
        let mut stack = *stack;
        if kind == StackKind::Goroutine {
            let below_c = ordinary_caller(rule, &registers, &stack)?.registers;
            self.goroutine = Some(SavedPosition {
                pc: below_c.pc,
                sp: below_c.sp(),
                link_register: 0,
            });
            let Some(system_stack) = self.copies.part_holding(self.system_base) else {
                return Ok(Step::Switch);
            };
            stack = system_stack;
            registers = architecture.pointers(registers.pc, self.system_base, None);
        }
        // Callbacks can nest, so each frame keeps the base from before it.
        if registers.sp() == self.system_base {
            let slot = if architecture.pushes_return_address {
                0
            } else {
                AARCH64_SLOT_BYTES
            };
            self.system_base = stack.word(self.system_base.wrapping_add(slot))?;
        }
        ordinary_caller(rule, &registers, &stack).map(Step::Caller)
    }
}

/// Returns the caller of a frame whose size is all that there is to know. Go has no callee-saved
/// registers.
fn ordinary_caller(rule: GoRule, registers: &Registers, stack: &StackCopy) -> Result<Frame, Fault> {
    let architecture = registers.architecture;
    let entry_sp = registers.sp().wrapping_add(rule.frame_size);
    let caller = if architecture.pushes_return_address {
        architecture.pointers(stack.word(entry_sp)?, entry_sp.wrapping_add(8), None)
    } else if rule.frame_size == 0 {
        let link_register = registers.get(architecture.return_address);
        architecture.pointers(link_register.ok_or(Fault::BadRule)?, entry_sp, None)
    } else {
        architecture.pointers(stack.word(registers.sp())?, entry_sp, None)
    };
    Ok(Frame::caller(caller))
}

/// Returns the frame that was running when a signal handler injected a call.
fn interrupted_caller(
    rule: GoRule,
    registers: &Registers,
    stack: &StackCopy,
) -> Result<Frame, Fault> {
    let mut caller = ordinary_caller(rule, registers, stack)?.registers;
    let architecture = registers.architecture;
    // On aarch64, the handler pushed the link register to make the call.
    if !architecture.pushes_return_address {
        let slot = caller.sp();
        caller.set(architecture.return_address, Some(stack.word(slot)?));
        let sp = slot.wrapping_add(AARCH64_SLOT_BYTES);
        caller.set(architecture.stack_pointer, Some(sp));
    }
    Ok(Frame::innermost(caller))
}

/// Returns the C function that called `crosscall2`, with the frame pointer that its rule may need.
fn caller_in_c(rule: GoRule, registers: &Registers, stack: &StackCopy) -> Result<Frame, Fault> {
    if rule.frame_size == 0 {
        return super::caller_at_entry(registers, stack).map(Frame::caller);
    }
    let architecture = registers.architecture;
    let pushed_bytes = 8 * u64::from(architecture.pushes_return_address);
    let sp = registers.sp().wrapping_add(rule.frame_size + pushed_bytes);
    let pc = stack.word(sp.wrapping_sub(8))? & architecture.address_mask;
    let fp = stack.word(sp.wrapping_sub(16))?;
    Ok(Frame::caller(architecture.pointers(pc, sp, Some(fp))))
}

/// Returns the caller of a function that has moved the stack pointer, and is calling C code. The C
/// code has preserved the frame pointer.
fn caller_by_frame_pointer(registers: &Registers, stack: &StackCopy) -> Result<Frame, Fault> {
    let architecture = registers.architecture;
    let record = registers
        .get(architecture.frame_pointer)
        .ok_or(Fault::BadRule)?;
    let pc = stack.word(record.wrapping_add(8))?;
    let sp = if architecture.pushes_return_address {
        record.wrapping_add(16)
    } else {
        // On aarch64, Go's frame pointer is one word below the stack pointer.
        stack.word(record)?.wrapping_add(8)
    };
    Ok(Frame::caller(architecture.pointers(pc, sp, None)))
}

/// Returns the registers of `asmcgocall` from before it lowered the stack pointer.
///
/// The function saves the old stack pointer beside a null `g`. The place of the pair depends on the
/// version of Go, so it is recognised by its values.
fn before_call_in_place(registers: &Registers, stack: &StackCopy) -> Option<Registers> {
    let architecture = registers.architecture;
    let sp = registers.sp();
    for offset in (0..C_CALL_BYTES).step_by(8) {
        let slot = sp.wrapping_add(offset);
        let mut pair = [
            stack.word(slot).ok()?,
            stack.word(slot.wrapping_add(8)).ok()?,
        ];
        if !architecture.pushes_return_address {
            pair.reverse();
        }
        let [old_sp, g] = pair;
        if g == 0 && (offset + 16..=C_CALL_BYTES).contains(&old_sp.wrapping_sub(sp)) {
            return Some(architecture.pointers(registers.pc, old_sp, None));
        }
    }
    None
}
