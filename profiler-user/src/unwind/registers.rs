//! A frame's registers, and where each source of them keeps them. Registers go by their DWARF
//! numbers. Both architectures are always compiled, since a recording of either can be read
//! anywhere.

/// Stands for the program counter, and for a word that is no register, in the lists below.
const PC: u8 = 32;
const OTHER: u8 = 33;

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
    /// Where the interrupted registers lie, from the stack pointer at `sigreturn`, and in what
    /// order.
    pub signal_frame: (u64, &'static [u8]),
    /// The order of `struct pt_regs`.
    pub kernel: &'static [u8],
    /// The registers to ask perf for, and the order in which they come.
    pub perf: (u64, &'static [u8]),
}

const X86_64: Architecture = Architecture {
    stack_pointer: 7,
    frame_pointer: 6,
    return_address: 16,
    preserved: 0b1111_0000_0100_1000,
    pushes_return_address: true,
    address_mask: u64::MAX,
    sigreturn: &[0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05],
    signal_frame: (
        40,
        &[8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7, PC],
    ),
    kernel: &[
        15, 14, 13, 12, 6, 3, 11, 10, 9, 8, 0, 2, 1, 4, 5, OTHER, PC, OTHER, OTHER, 7,
    ],
    perf: (
        0xff_01ff,
        &[0, 3, 2, 1, 4, 5, 6, 7, PC, 8, 9, 10, 11, 12, 13, 14, 15],
    ),
};

const IN_ORDER: &[u8] = &[
    0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25,
    26, 27, 28, 29, 30, 31, PC,
];

const AARCH64: Architecture = Architecture {
    stack_pointer: 31,
    frame_pointer: 29,
    return_address: 30,
    preserved: 0x7ff << 19,
    pushes_return_address: false,
    address_mask: u64::MAX >> 16,
    sigreturn: &[0x68, 0x11, 0x80, 0xd2, 0x01, 0x00, 0x00, 0xd4],
    signal_frame: (312, IN_ORDER),
    kernel: IN_ORDER,
    perf: ((1 << 33) - 1, IN_ORDER),
};

pub const NATIVE: &Architecture = if cfg!(target_arch = "aarch64") {
    &AARCH64
} else {
    &X86_64
};

impl Architecture {
    /// `None` for one that cannot be unwound.
    pub fn of(machine: object::Architecture) -> Option<&'static Self> {
        match machine {
            object::Architecture::X86_64 => Some(&X86_64),
            object::Architecture::Aarch64 => Some(&AARCH64),
            _ => None,
        }
    }

    /// `words` are the registers of perf's `mask`.
    pub fn registers_from_perf(
        &'static self,
        mask: u64,
        words: impl IntoIterator<Item = u64>,
    ) -> Registers {
        let (known, order) = self.perf;
        let number = |bit: u32| {
            if known >> bit & 1 == 0 {
                OTHER
            } else {
                order[(known & ((1 << bit) - 1)).count_ones() as usize]
            }
        };
        self.registers(
            (0..u64::BITS)
                .filter(|bit| mask >> bit & 1 != 0)
                .map(number),
            words,
        )
    }

    pub(super) fn registers(
        &'static self,
        order: impl IntoIterator<Item = u8>,
        words: impl IntoIterator<Item = u64>,
    ) -> Registers {
        let mut registers = Registers {
            architecture: self,
            pc: 0,
            words: [0; 32],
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

    /// Those of a frame of which no more is known.
    pub(super) fn pointers(&'static self, pc: u64, sp: u64, fp: Option<u64>) -> Registers {
        self.registers(
            [PC, self.stack_pointer, self.frame_pointer],
            [pc, sp].into_iter().chain(fp),
        )
    }
}

#[derive(Clone, Copy)]
pub struct Registers {
    pub(super) architecture: &'static Architecture,
    pub pc: u64,
    words: [u64; 32],
    /// One bit for each word that holds a value.
    known: u32,
}

impl Registers {
    pub fn new(pc: u64, sp: u64, fp: Option<u64>) -> Self {
        NATIVE.pointers(pc, sp, fp)
    }

    pub fn from_kernel(words: &[u64]) -> Self {
        NATIVE.registers(NATIVE.kernel.iter().copied(), words.iter().copied())
    }

    /// Reads the registers of a live sample, whose event asked for `PERF_REGISTER_MASK`.
    pub fn from_perf(bytes: &[u8]) -> Self {
        NATIVE.registers(
            NATIVE.perf.1.iter().copied(),
            crate::kernel::perf::words(bytes),
        )
    }

    pub fn get(&self, number: u8) -> Option<u64> {
        self.words
            .get(usize::from(number))
            .copied()
            .filter(|_| self.known >> number & 1 != 0)
    }

    pub fn set(&mut self, number: u8, value: Option<u64>) {
        if let Some(word) = self.words.get_mut(usize::from(number)) {
            *word = value.unwrap_or(0);
            self.known = self.known & !(1 << number) | u32::from(value.is_some()) << number;
        }
    }

    pub fn sp(&self) -> u64 {
        self.words[usize::from(self.architecture.stack_pointer)]
    }

    /// What the caller has once this frame has returned to `pc`, before any saved register is
    /// restored.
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
