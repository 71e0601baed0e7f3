//! Reads the unwind rule of a return address from a loaded `.eh_frame`, without allocating.
//!
//! This module handles the call frame information (CFI) that compilers write for an ordinary call,
//! and declines the rest. The stack is then copied for lineheat's own unwinder, so declining costs
//! only time. `cfi_tests.rs` in lineheat compares every answer with gimli's, and lists the reasons
//! for declining.
//!
//! The terms are DWARF's. A frame description entry (FDE) covers one function, and a common
//! information entry (CIE) holds what several FDEs share. The canonical frame address (CFA) is the
//! caller's stack pointer.

use super::{rule::Rule, system};
use core::ops::Range;

const X86_64: bool = cfg!(target_arch = "x86_64");
/// The DWARF numbers of the registers that unwinding tracks.
const SP: u64 = if X86_64 { 7 } else { 31 };
const FP: u64 = if X86_64 { 6 } else { 29 };
const RETURN_ADDRESS: u64 = if X86_64 { 16 } else { 30 };

/// The start of the only supported `.eh_frame_hdr`: version 1, with all numbers in four bytes and
/// the table relative to the header.
const SUPPORTED_HEADER: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
/// The pointer encoding `DW_EH_PE_pcrel | DW_EH_PE_sdata4`.
const RELATIVE_IN_FOUR_BYTES: u8 = 0x1b;
/// The maximum nesting of `DW_CFA_remember_state`.
const MAX_SAVED_ROWS: usize = 8;

/// The call frame instructions, named as in DWARF without `DW_CFA_`.
mod opcode {
    // These three keep their first operand in the low six bits.
    pub const ADVANCE_LOC: u8 = 0x40;
    pub const OFFSET: u8 = 0x80;
    pub const RESTORE: u8 = 0xc0;

    pub const NOP: u8 = 0x00;
    pub const ADVANCE_LOC1: u8 = 0x02;
    pub const ADVANCE_LOC2: u8 = 0x03;
    pub const ADVANCE_LOC4: u8 = 0x04;
    pub const OFFSET_EXTENDED: u8 = 0x05;
    pub const RESTORE_EXTENDED: u8 = 0x06;
    pub const UNDEFINED: u8 = 0x07;
    pub const SAME_VALUE: u8 = 0x08;
    pub const REGISTER: u8 = 0x09;
    pub const REMEMBER_STATE: u8 = 0x0a;
    pub const RESTORE_STATE: u8 = 0x0b;
    pub const DEF_CFA: u8 = 0x0c;
    pub const DEF_CFA_REGISTER: u8 = 0x0d;
    pub const DEF_CFA_OFFSET: u8 = 0x0e;
    pub const DEF_CFA_EXPRESSION: u8 = 0x0f;
    pub const EXPRESSION: u8 = 0x10;
    pub const OFFSET_EXTENDED_SF: u8 = 0x11;
    pub const DEF_CFA_SF: u8 = 0x12;
    pub const DEF_CFA_OFFSET_SF: u8 = 0x13;
    pub const VAL_OFFSET: u8 = 0x14;
    pub const VAL_OFFSET_SF: u8 = 0x15;
    pub const VAL_EXPRESSION: u8 = 0x16;
    pub const AARCH64_NEGATE_RA_STATE: u8 = 0x2d;
    pub const GNU_ARGS_SIZE: u8 = 0x2e;
}

/// A cursor over a range of memory that is known to be readable.
struct Reader {
    at: usize,
    end: usize,
}

/// The location of a loaded file's `.eh_frame_hdr`.
pub struct EhFrameHeader {
    pub address: usize,
    /// The segment that contains the header, and usually `.eh_frame` too.
    pub segment: Range<usize>,
}

impl EhFrameHeader {
    /// Returns a reader for `bytes` bytes at `at`. Memory outside the segment is probed first.
    fn reader(&self, at: usize, bytes: usize) -> Option<Reader> {
        let end = at.checked_add(bytes)?;
        let is_inside = self.segment.start <= at && end <= self.segment.end;
        let is_readable =
            is_inside || (system::is_readable(at) && system::is_readable(end - 8.min(bytes)));
        is_readable.then_some(Reader { at, end })
    }

    /// Returns a reader for the body of the CIE or FDE that starts at `at`.
    fn entry(&self, at: usize) -> Option<Reader> {
        let length = u32::from_le_bytes(self.reader(at, 8)?.bytes()?);
        self.reader(at.checked_add(4)?, length as usize)
    }
}

impl Reader {
    /// Skips `bytes` bytes, and returns the address of the first.
    fn skip(&mut self, bytes: usize) -> Option<usize> {
        let next = self
            .at
            .checked_add(bytes)
            .filter(|&next| next <= self.end)?;
        Some(core::mem::replace(&mut self.at, next))
    }

    fn bytes<const N: usize>(&mut self) -> Option<[u8; N]> {
        let at = self.skip(N)?;
        // SAFETY: `skip` has checked that the bytes lie in the reader's range, which is readable.
        Some(unsafe { (at as *const [u8; N]).read_unaligned() })
    }

    fn byte(&mut self) -> Option<u8> {
        self.bytes().map(u8::from_le_bytes)
    }

    fn offset(&mut self) -> Option<isize> {
        self.bytes().map(|bytes| i32::from_le_bytes(bytes) as isize)
    }

    /// Reads a LEB128 number, and returns it with the number of bits that it was encoded in.
    fn number(&mut self) -> Option<(u64, u32)> {
        let mut value = 0;
        for shift in (0..63).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte & 0x80 == 0 {
                return Some((value, shift + 7));
            }
        }
        None
    }

    fn unsigned(&mut self) -> Option<u64> {
        Some(self.number()?.0)
    }

    fn signed(&mut self) -> Option<i64> {
        let (value, bits) = self.number()?;
        let unused_bits = 64 - bits;
        Some((value << unused_bits) as i64 >> unused_bits)
    }

    /// Skips a block that starts with its length, and returns the address of its contents.
    fn skip_block(&mut self) -> Option<usize> {
        let bytes = self.unsigned()?;
        self.skip(bytes as usize)
    }
}

/// The place where a function keeps its caller's value of a register.
#[derive(Clone, Copy, PartialEq)]
enum Saved {
    Same,
    Undefined,
    /// On the stack, at this offset from the CFA.
    At(i64),
    /// In another register, or given by an expression.
    Elsewhere,
}

/// The part of a row of the unwind table that the library needs.
#[derive(Clone, Copy)]
struct Row {
    /// The register that the CFA is based on, or `None` if the CFA is an expression.
    register: Option<u64>,
    offset: i64,
    fp: Saved,
    pc: Saved,
    /// Whether the stack pointer has a rule of its own, so that the caller's is not the CFA.
    has_sp_rule: bool,
}

impl Row {
    const BLANK: Self = Self {
        register: None,
        offset: 0,
        fp: Saved::Same,
        pc: Saved::Same,
        has_sp_rule: false,
    };

    fn set(&mut self, register: u64, saved: Saved) {
        match register {
            FP => self.fp = saved,
            RETURN_ADDRESS => self.pc = saved,
            SP => self.has_sp_rule = true,
            _ => {}
        }
    }

    /// Gives a register the rule that it has in the `initial` row.
    fn restore(&mut self, register: u64, initial: &Self) {
        if register == SP {
            self.has_sp_rule = initial.has_sp_rule;
            return;
        }
        let saved = if register == FP {
            initial.fp
        } else {
            initial.pc
        };
        self.set(register, saved);
    }

    fn to_rule(self) -> Option<Rule> {
        if self.has_sp_rule {
            return None;
        }
        let pc_offset = match self.pc {
            Saved::Undefined => return Some(Rule::OUTERMOST),
            Saved::At(offset) => offset,
            Saved::Same | Saved::Elsewhere => return None,
        };
        let fp_offset = match self.fp {
            Saved::Same => 0,
            Saved::At(offset) => offset,
            Saved::Undefined | Saved::Elsewhere => return None,
        };
        let base = self.register.filter(|&base| base == SP || base == FP)?;
        Rule::new(base == FP, self.offset, fp_offset, pc_offset)
    }
}

/// The factors by which a CIE scales the operands of instructions.
#[derive(Clone, Copy)]
struct Alignment {
    code: u64,
    data: i64,
}

struct Cie {
    initial_instructions: Reader,
    alignment: Alignment,
}

/// Returns the rule for the return address `pc`, or `None` if only lineheat's own unwinder can
/// tell.
pub fn rule(header: &EhFrameHeader, pc: usize) -> Option<Rule> {
    let mut fde = header.entry(find_fde(header, pc)?)?;
    let cie_address = fde
        .at
        .wrapping_sub(u32::from_le_bytes(fde.bytes()?) as usize);
    let cie = read_cie(header.entry(cie_address)?)?;
    let function_start = fde.at.wrapping_add_signed(fde.offset()?);
    // The row that counts is that of the call, which ends one byte before `pc`. A return to a
    // function's first byte is declined: it is a trampoline's, or follows a call that never
    // returns.
    let distance = pc.checked_sub(function_start + 1)?;
    let function_bytes = fde.offset()?;
    if distance as isize >= function_bytes {
        return None;
    }
    // The augmentation data concerns only exceptions.
    fde.skip_block()?;
    let initial = run(
        cie.initial_instructions,
        cie.alignment,
        Row::BLANK,
        u64::MAX,
    )?;
    run(fde, cie.alignment, initial, distance as u64)?.to_rule()
}

/// Returns the address of the FDE of the last function that starts at or before `pc`.
fn find_fde(header: &EhFrameHeader, pc: usize) -> Option<usize> {
    let mut fields = header.reader(header.address, 12)?;
    if fields.bytes()? != SUPPORTED_HEADER {
        return None;
    }
    let _eh_frame_address = fields.offset()?;
    let count = usize::try_from(fields.offset()?)
        .ok()
        .filter(|&count| count != 0)?;
    let table = header
        .reader(fields.at, 8 * count)
        .filter(|table| table.at.is_multiple_of(4))?;
    // SAFETY: the table is aligned and readable.
    let rows = unsafe { core::slice::from_raw_parts(table.at as *const [i32; 2], count) };
    let address = |offset: i32| header.address.wrapping_add_signed(offset as isize);
    let started = rows.partition_point(|&[function, _]| address(function) <= pc);
    let &[_, fde] = rows.get(started.checked_sub(1)?)?;
    Some(address(fde))
}

/// Parses the body of a CIE. Declines a signal frame, and any unusual encoding.
fn read_cie(mut cie: Reader) -> Option<Cie> {
    const ID_AND_VERSION_BYTES: usize = 5;
    cie.skip(ID_AND_VERSION_BYTES)?;
    // Each letter of the augmentation string announces a field of the augmentation data.
    let mut letters = Reader { ..cie };
    while cie.byte()? != 0 {}
    let alignment = Alignment {
        code: cie.unsigned()?,
        data: cie.signed()?,
    };
    if u64::from(cie.byte()?) != RETURN_ADDRESS || letters.byte()? != b'z' {
        return None;
    }
    let mut data = Reader {
        at: cie.skip_block()?,
        end: cie.at,
    };
    let mut address_encoding = 0;
    loop {
        match letters.byte()? {
            0 => break,
            b'R' => address_encoding = data.byte()?,
            // The encoding of the exception table's address is not needed.
            b'L' => {
                data.byte()?;
            }
            // The personality routine's encoding and address are not needed.
            b'P' => {
                let has_four_bytes = data.byte()? & 7 == 3;
                data.skip(if has_four_bytes { 4 } else { 8 })?;
            }
            // aarch64's letters for the signing key and for tagged stacks have no data.
            b'B' | b'G' => {}
            _ => return None,
        }
    }
    (address_encoding == RELATIVE_IN_FOUR_BYTES).then_some(Cie {
        initial_instructions: cie,
        alignment,
    })
}

/// Runs call frame instructions from the `initial` row, and returns the row that holds `distance`
/// bytes into the function.
fn run(mut code: Reader, alignment: Alignment, initial: Row, distance: u64) -> Option<Row> {
    let scaled = |offset: i64| offset.wrapping_mul(alignment.data);
    let mut row = initial;
    let mut reached = 0u64;
    let mut saved_rows = [initial; MAX_SAVED_ROWS];
    let mut depth = 0;
    while reached <= distance
        && let Some(operation) = code.byte()
    {
        let mut advance = 0;
        let low_bits = u64::from(operation & 0x3f);
        match operation {
            opcode::ADVANCE_LOC..opcode::OFFSET => advance = low_bits,
            opcode::ADVANCE_LOC1 => advance = code.byte()?.into(),
            opcode::ADVANCE_LOC2 => advance = u16::from_le_bytes(code.bytes()?).into(),
            opcode::ADVANCE_LOC4 => advance = u32::from_le_bytes(code.bytes()?).into(),

            opcode::OFFSET..opcode::RESTORE => {
                row.set(low_bits, Saved::At(scaled(code.unsigned()? as i64)))
            }
            opcode::OFFSET_EXTENDED => {
                let register = code.unsigned()?;
                row.set(register, Saved::At(scaled(code.unsigned()? as i64)));
            }
            opcode::OFFSET_EXTENDED_SF => {
                let register = code.unsigned()?;
                row.set(register, Saved::At(scaled(code.signed()?)));
            }
            opcode::RESTORE.. => row.restore(low_bits, &initial),
            opcode::RESTORE_EXTENDED => row.restore(code.unsigned()?, &initial),
            opcode::UNDEFINED => row.set(code.unsigned()?, Saved::Undefined),
            opcode::SAME_VALUE => row.set(code.unsigned()?, Saved::Same),
            opcode::REGISTER | opcode::VAL_OFFSET | opcode::VAL_OFFSET_SF => {
                let register = code.unsigned()?;
                match code.unsigned() {
                    Some(_) => row.set(register, Saved::Elsewhere),
                    None => row.restore(register, &initial),
                }
            }
            opcode::EXPRESSION | opcode::VAL_EXPRESSION => {
                row.set(code.unsigned()?, Saved::Elsewhere);
                code.skip_block()?;
            }

            opcode::REMEMBER_STATE => {
                *saved_rows.get_mut(depth)? = row;
                depth += 1;
            }
            opcode::RESTORE_STATE => {
                depth = depth.checked_sub(1)?;
                row = *saved_rows.get(depth)?;
            }

            opcode::DEF_CFA => {
                row.register = Some(code.unsigned()?);
                row.offset = code.unsigned()? as i64;
            }
            opcode::DEF_CFA_SF => {
                row.register = Some(code.unsigned()?);
                row.offset = scaled(code.signed()?);
            }
            opcode::DEF_CFA_REGISTER => row.register = Some(code.unsigned()?),
            opcode::DEF_CFA_OFFSET => row.offset = code.unsigned()? as i64,
            opcode::DEF_CFA_OFFSET_SF => row.offset = scaled(code.signed()?),
            opcode::DEF_CFA_EXPRESSION => {
                code.skip_block()?;
                row.register = None;
            }

            // The unwinder always strips the signature from a return address, so it need not know
            // which are signed.
            opcode::NOP | opcode::AARCH64_NEGATE_RA_STATE => {}
            opcode::GNU_ARGS_SIZE => {
                code.unsigned()?;
            }
            _ => return None,
        }
        reached = reached.saturating_add(advance.saturating_mul(alignment.code));
    }
    Some(row)
}
