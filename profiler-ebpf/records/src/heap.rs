//! The records and probe cookies of the heap profiler.
//!
//! The cookie of a probe at a function's entry is the function's [role](crate::allocators::role),
//! [`RUST_REALLOC`] or [`MMAP`]. The cookie of a probe on a way out is an [`Exit`]. Either may have
//! [`SHARED`] and [`STEPPED`] set.

/// The reader is woken when the ring is filled to one part in this many.
pub const WAKEUP_FRACTION: u64 = 8;

/// The role of `__rust_realloc`: `(block, size, alignment, new size) -> block`.
pub const RUST_REALLOC: u64 = 8;
/// The role of `mmap`.
pub const MMAP: u64 = 9;
/// Set in the cookie of a probe that is on other processes too.
pub const SHARED: u64 = 1 << 8;
/// Set in the cookie of a probe whose instruction the kernel single-steps.
pub const STEPPED: u64 = 1 << 15;

/// A value that can be computed from the registers at a probe.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value {
    /// A register's value plus an offset. Registers are numbered as in machine code.
    Register(u8, i32),
    /// A value that depends on no register.
    Constant(i32),
}

/// Describes a probe from which a function goes straight to its return.
#[derive(Clone, Copy, PartialEq)]
pub struct Exit {
    /// The x86 condition code under which the function returns, if the probe is on a branch.
    pub condition: Option<u8>,
    /// The value that the function will return.
    pub result: Value,
    /// The number of bytes that will be popped, including the return address.
    pub stack_bytes: u16,
}

impl Exit {
    /// A probe on the return instruction itself, on aarch64.
    pub const AT_RETURN: Self = Self {
        condition: None,
        result: Value::Register(0, 0),
        stack_bytes: 0,
    };
    /// The largest `stack_bytes` that a cookie may hold.
    pub const MAX_STACK_BYTES: u16 = (1 << 15) - 1;
    /// Encodes the absence of a condition or of a register.
    const NONE: u8 = 16;

    /// Packs the exit into a cookie. Bits 0 to 7 hold the condition, 9 to 13 the register, 16 to 31
    /// the stack bytes, and 32 to 63 the offset or constant.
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

    /// Unpacks a cookie.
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

/// The kinds of [`Event`]. The last three are also the cookies of the gates, where a thread waits
/// until user space has removed it from `WAITING`.
pub mod kind {
    /// A call returned the block at `address`. A copy of the caller's stack may follow.
    pub const ALLOCATED: u32 = 0;
    /// A call is not in the sample, or failed if `address` is 0.
    pub const SKIPPED: u32 = 1;
    /// The block at `address` is about to be freed.
    pub const FREEING: u32 = 2;
    /// The block at `address` is about to be resized. Another thread may get the address before the
    /// call returns.
    pub const RESIZING: u32 = 3;
    /// The same as [`ALLOCATED`], for anonymous memory from `mmap`.
    pub const MMAPPED: u32 = 4;
    /// A fork has just returned, in the child or in the parent.
    pub const FORKED: u32 = 5;
    /// The process is about to exec. The path follows.
    pub const EXECUTING: u32 = 6;
    /// The dynamic loader may have mapped libraries, and has run none of their code.
    pub const LOADED: u32 = 7;
}

record! {
    /// The head of each record in the ring.
    Event, 64 {
        /// One of the constants in [`kind`].
        kind: u32,
        /// The number of bytes of the target's memory that follow.
        copied: u32,
        /// The process id, in lineheat's PID namespace.
        pid: u32,
        /// The thread id, in lineheat's PID namespace.
        tid: u32,
        /// The time on the monotonic clock, in nanoseconds.
        time: u64,
        /// The address of the block.
        address: u64,
        /// The bytes asked for.
        size: u64,
        /// The return address of the call.
        pc: u64,
        /// The stack pointer after the call has returned.
        sp: u64,
        /// The caller's frame pointer.
        fp: u64,
    }
}

record! {
    /// The settings of the programs, which user space writes.
    Settings, 16 {
        /// A call for fewer bytes than this is sampled with a probability in proportion to its
        /// size.
        sample_bytes: u64,
        /// The maximum number of stack bytes to copy.
        stack_bytes: u32,
        /// While this is 0, the probes do nothing.
        is_recording: u32,
    }
}

record! {
    /// The counts of what the programs could not report.
    Losses, 48 {
        /// The number of lost allocations.
        allocations: u64,
        /// The bytes of the lost allocations.
        bytes: u64,
        /// The number of lost frees.
        frees: u64,
        /// The number of calls whose end was not seen.
        unfinished: u64,
        /// The number of threads that left a gate with no answer from user space.
        unserved: u64,
        /// Not 0 from when a wait for room in the ring times out until the ring is half empty.
        is_stalled: u64,
    }
}

record! {
    /// The place that a call returns to.
    CallSite, 16 {
        /// The process id, in lineheat's PID namespace.
        pid: u64,
        /// The return address.
        pc: u64,
    }
}
