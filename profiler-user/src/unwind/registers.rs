//! A frame's registers, and the order in which perf, the kernel and signal frames store them.
//!
//! Registers go by their DWARF numbers. Both architectures are always compiled, because a recording
//! of either can be read on any machine.

use crate::kernel::perf;

/// The number of general registers that are tracked.
pub(super) const REGISTER_COUNT: u8 = 32;
/// In a list of registers, this stands for the program counter.
const PC: u8 = REGISTER_COUNT;
/// In a list of registers, this stands for a word that unwinding does not use.
const OTHER: u8 = REGISTER_COUNT + 1;

/// The calling convention and the register layouts of one architecture.
pub struct Architecture {
    pub stack_pointer: u8,
    pub frame_pointer: u8,
    pub return_address: u8,
    /// One bit for each register that a call leaves as it was.
    pub preserved: u32,
    /// Whether a call pushes its return address, rather than leave it in a register.
    pub pushes_return_address: bool,
    /// Pointer authentication signs return addresses in the bits above the address space.
    pub address_mask: u64,
    /// The code that a signal handler returns to.
    pub sigreturn: &'static [u8],
    /// The distance from the stack pointer at `sigreturn` to the interrupted registers.
    pub signal_frame_offset: u64,
    /// The order of the registers in `struct sigcontext`.
    pub signal_frame_order: &'static [u8],
    /// The order of the registers in `struct pt_regs`.
    pub kernel_order: &'static [u8],
    /// The registers to ask perf for, as bits of `sample_regs_user`.
    pub perf_mask: u64,
    /// The register for each set bit of `perf_mask`, from the lowest.
    pub perf_order: &'static [u8],
}

const X86_64: Architecture = Architecture {
    stack_pointer: 7,
    frame_pointer: 6,
    return_address: 16,
    // These are rbx, rbp and r12 to r15.
    preserved: 0b1111_0000_0100_1000,
    pushes_return_address: true,
    address_mask: u64::MAX,
    // This is `mov $15,%rax; syscall`.
    sigreturn: &[0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05],
    signal_frame_offset: 40,
    signal_frame_order: &[8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7, PC],
    kernel_order: &[
        15, 14, 13, 12, 6, 3, 11, 10, 9, 8, 0, 2, 1, 4, 5, OTHER, PC, OTHER, OTHER, 7,
    ],
    perf_mask: 0xff_01ff,
    perf_order: &[0, 3, 2, 1, 4, 5, 6, 7, PC, 8, 9, 10, 11, 12, 13, 14, 15],
};

const IN_ORDER: &[u8] = &[
    0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25,
    26, 27, 28, 29, 30, 31, PC,
];

const AARCH64: Architecture = Architecture {
    stack_pointer: 31,
    frame_pointer: 29,
    return_address: 30,
    // These are x19 to x29.
    preserved: 0x7ff << 19,
    pushes_return_address: false,
    address_mask: u64::MAX >> 16,
    // This is `mov x8, #139; svc #0`.
    sigreturn: &[0x68, 0x11, 0x80, 0xd2, 0x01, 0x00, 0x00, 0xd4],
    signal_frame_offset: 312,
    signal_frame_order: IN_ORDER,
    kernel_order: IN_ORDER,
    perf_mask: (1 << 33) - 1,
    perf_order: IN_ORDER,
};

pub const NATIVE: &Architecture = if cfg!(target_arch = "aarch64") {
    &AARCH64
} else {
    &X86_64
};

impl Architecture {
    /// Returns `None` for an architecture that lineheat cannot unwind.
    pub fn of(machine: object::Architecture) -> Option<&'static Self> {
        match machine {
            object::Architecture::X86_64 => Some(&X86_64),
            object::Architecture::Aarch64 => Some(&AARCH64),
            _ => None,
        }
    }

    /// Reads the registers of a recorded sample. `words` has one value for each set bit of `mask`,
    /// which is the event's `sample_regs_user`.
    pub fn registers_from_perf(
        &'static self,
        mask: u64,
        words: impl IntoIterator<Item = u64>,
    ) -> Registers {
        let bits = (0..u64::BITS).filter(|bit| mask & (1 << bit) != 0);
        self.registers(bits.map(|bit| self.register_of_perf_bit(bit)), words)
    }

    fn register_of_perf_bit(&self, bit: u32) -> u8 {
        if self.perf_mask & (1 << bit) == 0 {
            return OTHER;
        }
        let lower_bits = self.perf_mask & ((1 << bit) - 1);
        self.perf_order[lower_bits.count_ones() as usize]
    }

    /// Makes a set of registers from `words`, where `order` names the register of each word.
    pub(super) fn registers(
        &'static self,
        order: impl IntoIterator<Item = u8>,
        words: impl IntoIterator<Item = u64>,
    ) -> Registers {
        let mut registers = Registers {
            architecture: self,
            pc: 0,
            words: [0; REGISTER_COUNT as usize],
            known: 0,
        };
        for (number, word) in order.into_iter().zip(words) {
            if number == PC {
                registers.pc = word
            } else {
                registers.set(number, Some(word))
            }
        }
        registers
    }

    /// Makes a set of registers in which only the program counter, the stack pointer and perhaps
    /// the frame pointer are known.
    pub(super) fn pointers(&'static self, pc: u64, sp: u64, fp: Option<u64>) -> Registers {
        self.registers(
            [PC, self.stack_pointer, self.frame_pointer],
            [pc, sp].into_iter().chain(fp),
        )
    }
}

/// The registers of one frame, some of which may be unknown.
#[derive(Clone, Copy)]
pub struct Registers {
    pub(super) architecture: &'static Architecture,
    pub pc: u64,
    words: [u64; REGISTER_COUNT as usize],
    /// One bit for each word that holds a value.
    known: u32,
}

impl Registers {
    pub fn new(pc: u64, sp: u64, fp: Option<u64>) -> Self {
        NATIVE.pointers(pc, sp, fp)
    }

    /// Reads a `struct pt_regs` of this machine.
    pub fn from_kernel(words: &[u64]) -> Self {
        NATIVE.registers(NATIVE.kernel_order.iter().copied(), words.iter().copied())
    }

    /// Reads the registers of a live sample, whose event asked for `PERF_REGISTER_MASK`.
    pub fn from_perf(bytes: &[u8]) -> Self {
        NATIVE.registers(NATIVE.perf_order.iter().copied(), perf::words(bytes))
    }

    pub fn get(&self, number: u8) -> Option<u64> {
        let word = *self.words.get(usize::from(number))?;
        let is_known = self.known & (1 << number) != 0;
        is_known.then_some(word)
    }

    /// Sets a register, or marks it as unknown. A register that is not tracked is ignored.
    pub fn set(&mut self, number: u8, value: Option<u64>) {
        if let Some(word) = self.words.get_mut(usize::from(number)) {
            *word = value.unwrap_or(0);
            self.known &= !(1 << number);
            self.known |= u32::from(value.is_some()) << number;
        }
    }

    pub fn sp(&self) -> u64 {
        self.words[usize::from(self.architecture.stack_pointer)]
    }

    /// Returns the caller's registers after a return to `pc`. Only the callee-saved registers stay
    /// known, and those that this frame saved on the stack must still be restored.
    pub(super) fn returned_to(&self, pc: u64, sp: u64) -> Self {
        let mut caller = Self {
            pc: pc & self.architecture.address_mask,
            known: self.known & self.architecture.preserved,
            ..*self
        };
        caller.set(self.architecture.stack_pointer, Some(sp));
        caller
    }
}
