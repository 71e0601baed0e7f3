//! One row of an unwind table: how the caller's registers follow from a frame's.

use super::{
    Fault, Registers, StackCopy,
    registers::{Architecture, NATIVE, REGISTER_COUNT},
};
use gimli::{
    CfaRule, Encoding, EndianSlice, EvaluationResult, Format, LittleEndian, RegisterRule,
    UnwindExpression, UnwindTableRow, Value,
};
use lineheat_model::profile::Truncation;

/// This bounds the work on a DWARF expression that loops.
const MAX_OPERATIONS: u32 = 256;

pub struct Row {
    /// The canonical frame address: the stack pointer before the call.
    cfa: Source,
    return_address: Source,
    /// The other registers that the row restores, by number.
    saved: Box<[(u8, Source)]>,
}

/// The fast form of a row that needs no register but the stack pointer and the frame pointer.
/// Nearly every row at a call has this form.
#[derive(Clone, Copy)]
pub enum FastRule {
    /// The frame has no caller.
    Outermost,
    Plain {
        /// Whether the CFA is computed from the frame pointer, and not from the stack pointer.
        is_from_fp: bool,
        /// The distance from that register to the CFA.
        cfa_offset: i64,
        /// The distance from the CFA to the saved frame pointer, if the frame has saved it.
        fp_offset: Option<i64>,
        /// The distance from the CFA to the return address.
        pc_offset: i64,
    },
}

/// A frame's stack pointer and frame pointer.
type Pointers = (u64, u64);

impl FastRule {
    /// Returns the caller's program counter and pointers, or `None` if there is no caller.
    pub fn caller(
        self,
        (sp, fp): Pointers,
        stack: &StackCopy,
    ) -> Result<Option<(u64, Pointers)>, Truncation> {
        let Self::Plain {
            is_from_fp,
            cfa_offset,
            fp_offset,
            pc_offset,
        } = self
        else {
            return Ok(None);
        };
        let base = if is_from_fp { fp } else { sp };
        let cfa = base.wrapping_add_signed(cfa_offset);
        if cfa <= sp {
            return Err(Truncation::Unwind);
        }
        let saved = |offset| {
            stack
                .word(cfa.wrapping_add_signed(offset))
                .map_err(|fault| stack.truncation_for(&fault))
        };
        let caller_pc = saved(pc_offset)? & NATIVE.address_mask;
        let caller_fp = match fp_offset {
            Some(offset) => saved(offset)?,
            None => fp,
        };
        Ok((caller_pc != 0).then_some((caller_pc, (cfa, caller_fp))))
    }
}

/// Where a value comes from.
enum Source {
    Undefined,
    /// The value of a register, plus an offset.
    Register(u8, i64),
    /// The word at this distance from the CFA.
    Saved(i64),
    /// The CFA plus an offset.
    Cfa(i64),
    /// The result of a DWARF expression.
    Expression(Box<[u8]>),
    /// The word at the address that the expression gives.
    SavedAt(Box<[u8]>),
}

impl Row {
    /// Converts one of gimli's rows. `section` is the section that the row was read from, which
    /// holds its expressions.
    pub fn of(
        row: &UnwindTableRow<usize>,
        section: &[u8],
        architecture: &Architecture,
    ) -> Option<Self> {
        let code =
            |at: &UnwindExpression<usize>| Some(section.get(at.offset..)?.get(..at.length)?.into());
        let number = |register: &gimli::Register| u8::try_from(register.0).ok();
        let cfa = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                Source::Register(number(register)?, *offset)
            }
            CfaRule::Expression(at) => Source::Expression(code(at)?),
        };
        // A row that does not mention the return address leaves it in the link register, if there
        // is one.
        let mut return_address = if architecture.pushes_return_address {
            Source::Undefined
        } else {
            Source::Register(architecture.return_address, 0)
        };
        let mut saved = Vec::new();
        for (register, rule) in row.registers() {
            let Some(register) = number(register).filter(|&number| number < REGISTER_COUNT) else {
                continue;
            };
            let source = match rule {
                RegisterRule::SameValue => Source::Register(register, 0),
                RegisterRule::Register(other) => Source::Register(number(other)?, 0),
                RegisterRule::Offset(offset) => Source::Saved(*offset),
                RegisterRule::ValOffset(offset) => Source::Cfa(*offset),
                RegisterRule::Expression(at) => Source::SavedAt(code(at)?),
                RegisterRule::ValExpression(at) => Source::Expression(code(at)?),
                _ => Source::Undefined,
            };
            if register == architecture.return_address {
                return_address = source
            } else {
                saved.push((register, source))
            }
        }
        Some(Self {
            cfa,
            return_address,
            saved: saved.into(),
        })
    }

    /// Returns the row's fast form, if it has one.
    pub fn fast_rule(&self) -> Option<FastRule> {
        let saved = |wanted| {
            self.saved
                .iter()
                .find(|(register, _)| *register == wanted)
                .map(|(_, source)| source)
        };
        let fp_offset = match (saved(NATIVE.frame_pointer), saved(NATIVE.stack_pointer)) {
            (None, None) => None,
            (Some(&Source::Saved(offset)), None) => Some(offset),
            _ => return None,
        };
        match (&self.cfa, &self.return_address) {
            (_, Source::Undefined) => Some(FastRule::Outermost),
            (&Source::Register(base, cfa_offset), &Source::Saved(pc_offset))
                if [NATIVE.stack_pointer, NATIVE.frame_pointer].contains(&base) =>
            {
                Some(FastRule::Plain {
                    is_from_fp: base == NATIVE.frame_pointer,
                    cfa_offset,
                    fp_offset,
                    pc_offset,
                })
            }
            _ => None,
        }
    }

    /// Returns the caller's registers, or `None` if the table says that there is no caller.
    pub fn caller(
        &self,
        registers: &Registers,
        stack: &StackCopy,
    ) -> Result<Option<Registers>, Fault> {
        if let Source::Undefined = self.return_address {
            return Ok(None);
        }
        let cfa = self.cfa.value(registers, stack, None)?;
        let return_address = self.return_address.value(registers, stack, Some(cfa))?;
        let mut caller = registers.returned_to(return_address, cfa);
        for (register, source) in &self.saved {
            match source.value(registers, stack, Some(cfa)) {
                // Tables do not record the pops of an epilogue. A value that was saved below the
                // stack pointer has been popped, so it is in its register again.
                Err(Fault::NotCopied(address)) if address < registers.sp() => {}
                value => caller.set(*register, value.ok()),
            }
        }
        Ok(Some(caller))
    }
}

impl Source {
    /// `cfa` is `None` while the CFA itself is computed.
    fn value(
        &self,
        registers: &Registers,
        stack: &StackCopy,
        cfa: Option<u64>,
    ) -> Result<u64, Fault> {
        let from_cfa = |offset| {
            cfa.map(|cfa| cfa.wrapping_add_signed(offset))
                .ok_or(Fault::BadRule)
        };
        match *self {
            Self::Undefined => Err(Fault::BadRule),
            Self::Register(number, offset) => {
                Ok(register(registers, number)?.wrapping_add_signed(offset))
            }
            Self::Saved(offset) => stack.word(from_cfa(offset)?),
            Self::Cfa(offset) => from_cfa(offset),
            Self::Expression(ref code) => evaluate(code, registers, stack, cfa),
            Self::SavedAt(ref code) => stack.word(evaluate(code, registers, stack, cfa)?),
        }
    }
}

fn register(registers: &Registers, number: u8) -> Result<u64, Fault> {
    let architecture = registers.architecture;
    // On x86-64 the return address's number stands for the program counter too.
    if architecture.pushes_return_address && number == architecture.return_address {
        return Ok(registers.pc);
    }
    registers.get(number).ok_or(Fault::Register(number))
}

/// Evaluates a DWARF expression, which starts with `cfa` on its stack.
fn evaluate(
    code: &[u8],
    registers: &Registers,
    stack: &StackCopy,
    cfa: Option<u64>,
) -> Result<u64, Fault> {
    let encoding = Encoding {
        address_size: 8,
        format: Format::Dwarf32,
        version: 4,
    };
    let mut evaluation = gimli::Evaluation::new(EndianSlice::new(code, LittleEndian), encoding);
    evaluation.set_max_iterations(MAX_OPERATIONS);
    if let Some(cfa) = cfa {
        evaluation.set_initial_value(cfa);
    }
    let mut state = evaluation.evaluate();
    loop {
        state = match state.map_err(|_| Fault::BadRule)? {
            EvaluationResult::RequiresMemory {
                address, size: 8, ..
            } => evaluation.resume_with_memory(Value::Generic(stack.word(address)?)),
            EvaluationResult::RequiresRegister {
                register: wanted, ..
            } => {
                let number = u8::try_from(wanted.0).unwrap_or(u8::MAX);
                evaluation.resume_with_register(Value::Generic(register(registers, number)?))
            }
            EvaluationResult::Complete => {
                return evaluation
                    .value_result()
                    .and_then(|value| value.to_u64(u64::MAX).ok())
                    .ok_or(Fault::BadRule);
            }
            _ => return Err(Fault::BadRule),
        };
    }
}
