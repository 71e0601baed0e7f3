//! Reading a rule from a loaded `.eh_frame`. It knows what compilers write for a plain call, and gives up on the rest.

use crate::{rules::Rule, system};
use core::ops::Range;

const X86_64: bool = cfg!(target_arch = "x86_64");
/// As DWARF numbers them.
const SP: u64 = if X86_64 { 7 } else { 31 };
const FP: u64 = if X86_64 { 6 } else { 29 };
const RETURN_ADDRESS: u64 = if X86_64 { 16 } else { 30 };

/// Version 1, with all numbers in four bytes and the table relative to its header.
const USUAL_INDEX: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
const RELATIVE_IN_FOUR_BYTES: u8 = 0x1b;
const MAX_SAVED_ROWS: usize = 8;

struct Reader {
    at: usize,
    end: usize,
}

/// Where a file's `.eh_frame_hdr` is loaded.
pub struct Index {
    pub address: usize,
    /// The segment around it, which mostly holds `.eh_frame` too.
    pub segment: Range<usize>,
}

impl Index {
    fn reader(&self, at: usize, bytes: usize) -> Option<Reader> {
        let end = at.checked_add(bytes)?;
        let is_inside = self.segment.start <= at && end <= self.segment.end;
        (is_inside || (system::is_readable(at) && system::is_readable(end - 8.min(bytes))))
            .then_some(Reader { at, end })
    }

    /// The body of the entry that starts at `at`.
    fn entry(&self, at: usize) -> Option<Reader> {
        self.reader(
            at.checked_add(4)?,
            u32::from_le_bytes(self.reader(at, 8)?.bytes()?) as usize,
        )
    }
}

impl Reader {
    fn skip(&mut self, bytes: usize) -> Option<usize> {
        let next = self
            .at
            .checked_add(bytes)
            .filter(|&next| next <= self.end)?;
        Some(core::mem::replace(&mut self.at, next))
    }

    fn bytes<const N: usize>(&mut self) -> Option<[u8; N]> {
        // SAFETY: it lies in a table of a loaded file, which can be read.
        self.skip(N)
            .map(|at| unsafe { (at as *const [u8; N]).read_unaligned() })
    }

    fn byte(&mut self) -> Option<u8> {
        self.bytes().map(u8::from_le_bytes)
    }

    fn offset(&mut self) -> Option<isize> {
        self.bytes().map(|bytes| i32::from_le_bytes(bytes) as isize)
    }

    /// A LEB128 number, and how many bits it has.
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
        self.number()
            .map(|(value, bits)| (value << (64 - bits)) as i64 >> (64 - bits))
    }

    fn skip_block(&mut self) -> Option<usize> {
        let bytes = self.unsigned()?;
        self.skip(bytes as usize)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Saved {
    Same,
    Undefined,
    At(i64),
    Elsewhere,
}

#[derive(Clone, Copy)]
struct Row {
    /// `None` for an expression.
    register: Option<u64>,
    offset: i64,
    fp: Saved,
    pc: Saved,
}

/// `pc` is a return address.
pub fn rule(index: &Index, pc: usize) -> Option<Rule> {
    let mut entry = index.entry(find(index, pc)?)?;
    let common = entry
        .at
        .wrapping_sub(u32::from_le_bytes(entry.bytes()?) as usize);
    let (mut common, scales) = read_common(index.entry(common)?)?;
    let start = entry.at.wrapping_add_signed(entry.offset()?);
    // A return to a function's first byte is a trampoline's, unless the call before never returns.
    let distance = pc
        .checked_sub(start + 1)
        .filter(|&distance| Some(distance as isize) < entry.offset())?;
    entry.skip_block()?;
    let blank = Row {
        register: None,
        offset: 0,
        fp: Saved::Same,
        pc: Saved::Same,
    };
    let first = run(&mut common, scales, blank, u64::MAX)?;
    match run(&mut entry, scales, first, distance as u64)? {
        Row {
            pc: Saved::Undefined,
            ..
        } => Some(Rule::OUTERMOST),
        Row {
            register: Some(base @ (SP | FP)),
            offset,
            fp,
            pc: Saved::At(pc),
        } => match fp {
            Saved::Same => Rule::new(base == FP, offset, 0, pc),
            Saved::At(fp) => Rule::new(base == FP, offset, fp, pc),
            _ => None,
        },
        _ => None,
    }
}

/// The entry of the last function that starts at or before `pc`.
fn find(index: &Index, pc: usize) -> Option<usize> {
    let mut header = index.reader(index.address, 12)?;
    header.bytes().filter(|&start| start == USUAL_INDEX)?;
    header.offset()?;
    let count = usize::try_from(header.offset()?)
        .ok()
        .filter(|&count| count != 0)?;
    let table = index
        .reader(header.at, 8 * count)
        .filter(|table| table.at.is_multiple_of(4))?;
    // SAFETY: the table is aligned, and could be read.
    let rows = unsafe { core::slice::from_raw_parts(table.at as *const [i32; 2], count) };
    let address = |offset: i32| index.address.wrapping_add_signed(offset as isize);
    Some(address(
        rows.get(
            rows.partition_point(|row| address(row[0]) <= pc)
                .checked_sub(1)?,
        )?[1],
    ))
}

/// The instructions that an entry shares with others, and the scales of code and of data.
fn read_common(mut common: Reader) -> Option<(Reader, (u64, i64))> {
    common.skip(5)?;
    let mut letters = Reader { ..common };
    while common.byte()? != 0 {}
    let scales = (common.unsigned()?, common.signed()?);
    common
        .byte()
        .filter(|&register| u64::from(register) == RETURN_ADDRESS)?;
    letters.byte().filter(|&letter| letter == b'z')?;
    let mut data = Reader {
        at: common.skip_block()?,
        end: common.at,
    };
    let mut encoding = 0;
    loop {
        match letters.byte()? {
            0 => return (encoding == RELATIVE_IN_FOUR_BYTES).then_some((common, scales)),
            b'R' => encoding = data.byte()?,
            b'L' => drop(data.byte()?),
            b'P' => drop(
                data.byte()
                    .and_then(|form| data.skip(if form & 7 == 3 { 4 } else { 8 }))?,
            ),
            // The key that signs return addresses, and tagged stacks.
            b'B' | b'G' => {}
            _ => return None,
        }
    }
}

/// The row that holds at `distance` bytes into the function.
fn run(
    code: &mut Reader,
    (code_scale, data_scale): (u64, i64),
    first: Row,
    distance: u64,
) -> Option<Row> {
    let mut row = first;
    let mut reached = 0u64;
    let mut saved = [first; MAX_SAVED_ROWS];
    let mut depth = 0;
    while let Some(operation) = code.byte().filter(|_| reached <= distance) {
        let mut advance = 0;
        let low = u64::from(operation & 0x3f);
        let scaled = |offset: i64| offset.wrapping_mul(data_scale);
        let mut set = |register, rule: Option<Saved>| match register {
            FP => row.fp = rule.unwrap_or(first.fp),
            RETURN_ADDRESS => row.pc = rule.unwrap_or(first.pc),
            // The stack pointer is then not the canonical frame address.
            SP => row.pc = Saved::Elsewhere,
            _ => {}
        };
        match operation {
            0x40..=0x7f => advance = low,
            0x80..=0xbf => set(low, Some(Saved::At(scaled(code.unsigned()? as i64)))),
            0xc0.. => set(low, None),
            // Nothing, and a change to whether the return address is signed.
            0x00 | 0x2d => {}
            0x02 => advance = code.byte()?.into(),
            0x03 => advance = u16::from_le_bytes(code.bytes()?).into(),
            0x04 => advance = u32::from_le_bytes(code.bytes()?).into(),
            0x05 => set(
                code.unsigned()?,
                Some(Saved::At(scaled(code.unsigned()? as i64))),
            ),
            0x06 => set(code.unsigned()?, None),
            0x07 => set(code.unsigned()?, Some(Saved::Undefined)),
            0x08 => set(code.unsigned()?, Some(Saved::Same)),
            // In another register, or a value that is not saved.
            0x09 | 0x14 | 0x15 => set(code.unsigned()?, code.unsigned().map(|_| Saved::Elsewhere)),
            0x0a => (*saved.get_mut(depth)?, depth) = (row, depth + 1),
            0x0b => (row, depth) = (*saved.get(depth.checked_sub(1)?)?, depth - 1),
            0x0c => (row.register, row.offset) = (Some(code.unsigned()?), code.unsigned()? as i64),
            0x0d => row.register = Some(code.unsigned()?),
            0x0e => row.offset = code.unsigned()? as i64,
            0x0f => row.register = code.skip_block().map(|_| None)?,
            0x10 | 0x16 => set(
                code.unsigned()?,
                Some(code.skip_block().map(|_| Saved::Elsewhere)?),
            ),
            0x11 => set(code.unsigned()?, Some(Saved::At(scaled(code.signed()?)))),
            0x12 => (row.register, row.offset) = (Some(code.unsigned()?), scaled(code.signed()?)),
            0x13 => row.offset = scaled(code.signed()?),
            // The size of the arguments on the stack.
            0x2e => drop(code.unsigned()?),
            _ => return None,
        }
        reached = reached.saturating_add(advance.saturating_mul(code_scale));
    }
    Some(row)
}
