//! One row of an unwind table: how the caller's registers follow from a frame's.

use super::{
    Fault, Registers, StackCopy,
    registers::{Architecture, NATIVE},
};
use gimli::{
    CfaRule, Encoding, EndianSlice, EvaluationResult, Format, LittleEndian, RegisterRule,
    UnwindExpression, UnwindTableRow, Value,
};
use lineheat_model::profile::Truncation;

const MAX_OPERATIONS: u32 = 256;

pub struct Row {
    /// The canonical frame address: the stack pointer before the call.
    cfa: Source,
    return_address: Source,
    saved: Box<[(u8, Source)]>,
}

/// A row that needs no register but the stack and frame pointers, as nearly all at calls do. It is quick to follow.
#[derive(Clone, Copy)]
pub enum Step {
    Outermost,
    /// The offsets of the CFA from its register, and from there of the saved frame pointer and return address.
    Plain {
        is_from_fp: bool,
        cfa: i64,
        fp: Option<i64>,
        pc: i64,
    },
}

/// A frame's stack pointer and frame pointer.
type Pointers = (u64, u64);

impl Step {
    /// The caller's pc and pointers. `None` if it has no caller.
    pub fn caller(
        self,
        (sp, own_fp): Pointers,
        stack: &StackCopy,
    ) -> Result<Option<(u64, Pointers)>, Truncation> {
        let Self::Plain {
            is_from_fp,
            cfa,
            fp,
            pc,
        } = self
        else {
            return Ok(None);
        };
        let cfa = Some(if is_from_fp { own_fp } else { sp }.wrapping_add_signed(cfa))
            .filter(|&cfa| cfa > sp)
            .ok_or(Truncation::Unwind)?;
        let saved = |offset| {
            stack
                .word(cfa.wrapping_add_signed(offset))
                .map_err(|fault| stack.cut_by(&fault))
        };
        let pc = saved(pc)? & NATIVE.address_mask;
        let fp = fp.map_or(Ok(own_fp), saved)?;
        Ok((pc != 0).then_some((pc, (cfa, fp))))
    }
}

/// Where a value comes from.
enum Source {
    Undefined,
    Register(u8, i64),
    /// The word at this distance from the CFA.
    Saved(i64),
    Cfa(i64),
    Expression(Box<[u8]>),
    /// The word at the address that the expression gives.
    SavedAt(Box<[u8]>),
}

impl Row {
    /// `section` is the one that the row was read from.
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
        let link = if architecture.pushes_return_address {
            Source::Undefined
        } else {
            Source::Register(architecture.return_address, 0)
        };
        let mut return_address = link;
        let mut saved = Vec::new();
        for (register, rule) in row.registers() {
            let Some(register) = number(register).filter(|&number| number < 32) else {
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

    pub fn step(&self) -> Option<Step> {
        let saved = |wanted| {
            self.saved
                .iter()
                .find(|(register, _)| *register == wanted)
                .map(|(_, source)| source)
        };
        let fp = match (saved(NATIVE.frame_pointer), saved(NATIVE.stack_pointer)) {
            (None, None) => None,
            (Some(&Source::Saved(offset)), None) => Some(offset),
            _ => return None,
        };
        match (&self.cfa, &self.return_address) {
            (_, Source::Undefined) => Some(Step::Outermost),
            (&Source::Register(base, cfa), &Source::Saved(pc))
                if [NATIVE.stack_pointer, NATIVE.frame_pointer].contains(&base) =>
            {
                Some(Step::Plain {
                    is_from_fp: base == NATIVE.frame_pointer,
                    cfa,
                    fp,
                    pc,
                })
            }
            _ => None,
        }
    }

    /// `None` where the table says that there is no caller.
    pub fn caller(
        &self,
        registers: &Registers,
        stack: &StackCopy,
    ) -> Result<Option<Registers>, Fault> {
        if let Source::Undefined = self.return_address {
            return Ok(None);
        }
        let cfa = self.cfa.value(registers, stack, None)?;
        let mut caller =
            registers.returned_to(self.return_address.value(registers, stack, Some(cfa))?, cfa);
        for (register, source) in &self.saved {
            match source.value(registers, stack, Some(cfa)) {
                // Tables do not note the pops of an epilogue. What lies below the stack pointer is back in its register.
                Err(Fault::Unread(address)) if address < registers.sp() => {}
                value => caller.set(*register, value.ok()),
            }
        }
        Ok(Some(caller))
    }
}

impl Source {
    fn value(
        &self,
        registers: &Registers,
        stack: &StackCopy,
        cfa: Option<u64>,
    ) -> Result<u64, Fault> {
        let from_cfa = |offset| {
            cfa.map(|cfa| cfa.wrapping_add_signed(offset))
                .ok_or(Fault::Table)
        };
        match *self {
            Self::Undefined => Err(Fault::Table),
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
    match registers.get(number) {
        // On x86-64 the return address's number stands for the program counter too.
        _ if registers.architecture.pushes_return_address
            && number == registers.architecture.return_address =>
        {
            Ok(registers.pc)
        }
        Some(value) => Ok(value),
        None => Err(Fault::Register(number)),
    }
}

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
    cfa.into_iter()
        .for_each(|cfa| evaluation.set_initial_value(cfa));
    let mut state = evaluation.evaluate();
    loop {
        state = match state.map_err(|_| Fault::Table)? {
            EvaluationResult::RequiresMemory {
                address, size: 8, ..
            } => evaluation.resume_with_memory(Value::Generic(stack.word(address)?)),
            EvaluationResult::RequiresRegister {
                register: wanted, ..
            } => evaluation.resume_with_register(Value::Generic(register(
                registers,
                wanted.0.min(255) as u8,
            )?)),
            EvaluationResult::Complete => {
                return evaluation
                    .value_result()
                    .and_then(|value| value.to_u64(u64::MAX).ok())
                    .ok_or(Fault::Table);
            }
            _ => return Err(Fault::Table),
        };
    }
}
