//! Records of the heap profiler.

/// The event that fills the ring to one part in this many wakes the reader.
pub const WAKEUP_FRACTION: u64 = 8;

/// The cookie at a function's entry is its [role](crate::allocators::role), or one of these two.
///
/// `(block, size, alignment, new size) -> block`.
pub const RUST_REALLOC: u64 = 8;
pub const MMAP: u64 = 9;
/// Set in the cookie of a probe that is on other processes too.
pub const SHARED: u64 = 1 << 8;
/// Set in the cookie of a probe whose instruction the kernel single-steps.
pub const STEPPED: u64 = 1 << 15;

/// What a register will hold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value {
    /// Another's value plus an offset. Registers go by their numbers in machine code.
    Register(u8, i32),
    Constant(i32),
}

/// The cookie of a probe from which a function goes straight to its return.
#[derive(Clone, Copy, PartialEq)]
pub struct Exit {
    /// The x86 condition under which it does, if the probe is on a branch.
    pub condition: Option<u8>,
    pub result: Value,
    /// What is yet to be popped.
    pub stack_bytes: u16,
}

impl Exit {
    pub const AT_RETURN: Self = Self {
        condition: None,
        result: Value::Register(0, 0),
        stack_bytes: 0,
    };
    pub const MAX_STACK_BYTES: u16 = (1 << 15) - 1;
    /// In place of a condition or a register.
    const NONE: u8 = 16;

    pub fn cookie(self) -> u64 {
        let (register, offset) = match self.result {
            Value::Register(register, offset) => (register, offset),
            Value::Constant(constant) => (Self::NONE, constant),
        };
        let condition = u64::from(self.condition.unwrap_or(Self::NONE));
        u64::from(offset as u32) << 32
            | u64::from(self.stack_bytes) << 16
            | u64::from(register) << 9
            | condition
    }

    #[inline(always)]
    pub fn of(cookie: u64) -> Self {
        let condition = cookie as u8;
        let register = (cookie >> 9) as u8 & 0x1f;
        let offset = (cookie >> 32) as i32;
        Self {
            condition: (condition != Self::NONE).then_some(condition),
            result: if register == Self::NONE {
                Value::Constant(offset)
            } else {
                Value::Register(register, offset)
            },
            stack_bytes: (cookie >> 16) as u16,
        }
    }
}

/// What an [`Event`] tells. The last three are also the cookies of the gates,
/// where a thread waits until user space has taken it out of `WAITING`.
pub mod kind {
    /// A call gave `address`, or failed if that is 0. The caller's stack may follow.
    pub const ALLOCATED: u32 = 0;
    /// As [`ALLOCATED`], for a call that is not in the sample.
    pub const PASSED_OVER: u32 = 1;
    /// `address` is about to be freed.
    pub const FREEING: u32 = 2;
    /// `address` is about to be resized, and may be another thread's before the call returns.
    pub const RESIZING: u32 = 3;
    /// As [`ALLOCATED`], for anonymous memory from `mmap`.
    pub const MMAPPED: u32 = 4;
    /// This is a new process, or its parent.
    pub const FORKED: u32 = 5;
    /// The process is about to exec. The path follows.
    pub const EXECUTING: u32 = 6;
    /// The dynamic loader may have mapped libraries, and has run none of their code.
    pub const LOADED: u32 = 7;
}

record! {
    /// The head of each record in the ring.
    Event, 64 {
        kind: u32,
        /// How many bytes of the target's memory follow.
        copied: u32,
        /// As lineheat's PID namespace numbers them.
        pid: u32,
        tid: u32,
        time: u64,
        address: u64,
        /// The bytes asked for.
        size: u64,
        /// The registers once the call has returned.
        pc: u64,
        sp: u64,
        fp: u64,
    }
}

record! {
    /// Written by user space.
    Settings, 16 {
        /// A call for fewer bytes is in the sample with a chance in proportion.
        sample_bytes: u64,
        stack_bytes: u32,
        /// While it is 0, the probes do nothing.
        is_recording: u32,
    }
}

record! {
    /// Written by the programs.
    Losses, 48 {
        allocations: u64,
        bytes: u64,
        frees: u64,
        /// Calls whose end was not seen.
        unfinished: u64,
        /// Threads that left a gate with no answer from user space.
        unserved: u64,
        /// Not 0 from a vain wait for room in the ring until there is plenty.
        is_stalled: u64,
    }
}

record! {
    /// Where a call returns to.
    CallSite, 16 {
        pid: u64,
        pc: u64,
    }
}
