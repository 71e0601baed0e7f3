//! The records through which the sampler finds and describes the stacks of a thread of Go's runtime.
//!
//! Such a thread has up to three stacks. The *goroutine stack* belongs to the goroutine that it runs.
//! The scheduler, most of the garbage collector, the vDSO and C code run on its *system stack*. Signal
//! handlers run on its *signal stack*.

/// The maximum number of Go programs whose layouts are known at one time.
pub const MAX_PROGRAMS: u32 = 1 << 10;

record! {
    /// The byte offsets in `struct mm_struct` of the fields that make up a [`ProgramKey`]. They are 0
    /// until the first Go program is known, so that other targets pay nothing.
    KeyOffsets, 12 {
        start_code: u32,
        end_code: u32,
        end_data: u32,
    }
}

record! {
    /// Identifies an executable by two sizes that follow from its program headers.
    ///
    /// Unlike a process id, this key is known before the program starts, and holds for all its runs.
    /// Unlike an inode, it looks the same from both sides of an overlay file system.
    #[derive(PartialEq, Eq, Hash)]
    ProgramKey, 16 {
        /// The distance from the start of the code to its end.
        code_bytes: u64,
        /// The distance from the start of the code to the end of the initialised data.
        image_bytes: u64,
    }
}

record! {
    /// Where one Go program keeps the state of a thread. A field that starts with `g_` or `m_` is a
    /// byte offset in `runtime.g`, which is a goroutine, or in `runtime.m`, which is a thread.
    GoLayout, 56 {
        /// The distance from the thread pointer to the variable that holds the current `g`.
        tls_offset: i32,
        g_m: u32,
        g_stack_lo: u32,
        g_stack_hi: u32,
        g_sched_sp: u32,
        g_sched_pc: u32,
        g_sched_lr: u32,
        g_lockedm: u32,
        m_g0: u32,
        m_gsignal: u32,
        m_curg: u32,
        m_vdso_sp: u32,
        m_vdso_pc: u32,
        m_ncgo: u32,
    }
}

record! {
    /// A part of a stack that is copied.
    StackPart, 16 {
        start: u64,
        bytes: u32,
        /// This is 1 if the stack's top lies beyond this part, or is not known.
        is_partial: u32,
    }
}

impl StackPart {
    pub const EMPTY: Self = Self::between(0, 0);

    /// Returns the part from `start` to the stack's `top`, which is less than 4 GiB above it.
    pub const fn between(start: u64, top: u64) -> Self {
        Self {
            start,
            bytes: top.wrapping_sub(start) as u32,
            is_partial: 0,
        }
    }

    /// Returns a part of a stack whose top is not known.
    pub const fn partial(start: u64, bytes: u32) -> Self {
        Self {
            start,
            bytes,
            is_partial: 1,
        }
    }

    pub const fn limit_to(&mut self, bytes: u32) {
        if self.bytes > bytes {
            *self = Self::partial(self.start, bytes);
        }
    }
}

record! {
    /// The addresses of a whole stack. Both are 0 if the thread has no such stack.
    StackBounds, 16 {
        low: u64,
        high: u64,
    }
}

impl StackBounds {
    pub const fn holds(&self, address: u64) -> bool {
        self.low <= address && address < self.high
    }
}

record! {
    /// The state of a thread of Go's at the moment of a copy.
    GoThread, 112 {
        /// The first of two further copies. A part is empty if it has no frames of the thread's, or if
        /// the stack pointer is in that stack.
        system_part: StackPart,
        goroutine_part: StackPart,
        goroutine_stack: StackBounds,
        signal_stack: StackBounds,
        /// This field and the next two are the registers with which the goroutine last left its stack.
        /// These registers are stale while the goroutine runs on its own stack.
        saved_sp: u64,
        saved_pc: u64,
        saved_link_register: u64,
        /// The stack pointer with which a switch to the system stack starts.
        system_base: u64,
        /// The stack pointer and the return address of the Go function on whose behalf the vDSO is
        /// being called. The first is 0 at other times.
        vdso_sp: u64,
        vdso_pc: u64,
    }
}
