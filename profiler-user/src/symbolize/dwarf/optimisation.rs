//! Telling from its debuginfo whether code was compiled without optimisation.
//!
//! gcc and Go list their flags in a unit's producer. For the other compilers, the variables give it away: without
//! optimisation each has one fixed place in its frame, and with it most are in registers or are gone.

use super::{Reader, UnitRef};
use bstr::ByteSlice;
use gimli::{AttributeValue, DebuggingInformationEntry, UnitOffset};

/// A unit is judged by at most this many entries, so that the answer comes no later for it.
const MAX_ENTRIES: usize = 400;
/// A single variable is often in memory in optimised code too, as an array is.
const MIN_VARIABLES_IN_FRAME: u32 = 2;

/// Where a variable lives.
#[derive(PartialEq)]
pub enum Storage {
    /// The variable has one fixed place in its function's frame.
    Frame,
    /// The variable has a fixed address, which it would have with or without optimisation.
    Static,
    /// The variable is in a register, is computed, or moves from place to place.
    Elsewhere,
}

impl Storage {
    /// Returns `None` for an entry that is not a variable or a parameter with a location.
    pub fn of(entry: &DebuggingInformationEntry<Reader>) -> Option<Self> {
        if ![gimli::DW_TAG_variable, gimli::DW_TAG_formal_parameter].contains(&entry.tag()) {
            return None;
        }
        let AttributeValue::Exprloc(expression) = entry.attr_value(gimli::DW_AT_location)? else {
            return Some(Self::Elsewhere);
        };
        let first_operation = expression.0.slice().first().copied().map(gimli::DwOp);
        Some(match first_operation {
            Some(gimli::DW_OP_fbreg) => Self::Frame,
            // A frame that is realigned has a base register of its own.
            Some(operation) if (gimli::DW_OP_breg0..=gimli::DW_OP_breg31).contains(&operation) => {
                Self::Frame
            }
            Some(gimli::DW_OP_addr | gimli::DW_OP_addrx | gimli::DW_OP_GNU_addr_index) => {
                Self::Static
            }
            _ => Self::Elsewhere,
        })
    }
}

/// Returns the name of a unit's compiler, which may be followed by the compiler's flags.
pub fn producer<'a>(unit: UnitRef<'_, 'a>) -> gimli::Result<&'a [u8]> {
    let root = unit.entry(unit.header.root_offset())?;
    match root.attr_value(gimli::DW_AT_producer) {
        Some(name) => Ok(unit.attr_string(name)?.slice()),
        None => Ok(&[]),
    }
}

/// Whether the last `-O` flag that a producer lists asks for optimisation.
pub fn asks_for_optimisation(producer: &[u8]) -> bool {
    let mut flags = producer.rsplit_str(" ");
    let level = flags.find_map(|flag| flag.strip_prefix(b"-O"));
    level.is_some_and(|level| level != b"0")
}

/// Whether the producer is gcc, and lists its flags.
pub fn lists_gcc_flags(producer: &[u8]) -> bool {
    producer.starts_with(b"GNU ") && producer.contains_str(" -g")
}

/// Whether the debuginfo proves that some `functions` of a unit were not optimised. In doubt, the answer is no.
pub fn are_unoptimised(
    unit: UnitRef,
    functions: impl Iterator<Item = UnitOffset>,
) -> gimli::Result<bool> {
    let producer = producer(unit)?;
    if producer.starts_with(b"Go ") {
        return Ok(producer.split_str(" ").any(|flag| flag == b"-N"));
    }
    if asks_for_optimisation(producer) {
        return Ok(false);
    }
    let mut signs = Signs::default();
    for function in functions {
        signs.read_function(unit, function)?;
        if signs.entries >= MAX_ENTRIES {
            break;
        }
    }
    // Even where the flags ask for no optimisation, a pragma or an attribute can.
    let has_signs_of_optimisation = signs.lists_all_calls || signs.in_frame < 8 * signs.elsewhere;
    let has_evidence = lists_gcc_flags(producer) || signs.in_frame >= MIN_VARIABLES_IN_FRAME;
    Ok(has_evidence && !has_signs_of_optimisation)
}

/// What the entries of some functions show of their optimisation.
#[derive(Default)]
struct Signs {
    /// The number of entries that were read.
    entries: usize,
    in_frame: u32,
    elsewhere: u32,
    /// Whether clang promised an entry for every call, which it does only in optimised code.
    lists_all_calls: bool,
}

impl Signs {
    fn read_function(&mut self, unit: UnitRef, function: UnitOffset) -> gimli::Result<()> {
        let mut entries = unit.entries_at_offset(function)?;
        if let Some(entry) = entries.next_dfs()?
            && !producer(unit)?.starts_with(b"GNU ")
        {
            self.lists_all_calls |= entry.attr_value(gimli::DW_AT_call_all_calls).is_some()
                || entry.attr_value(gimli::DW_AT_GNU_all_call_sites).is_some();
        }
        while self.entries < MAX_ENTRIES
            && let Some(entry) = entries.next_dfs()?.filter(|entry| entry.depth() > 0)
        {
            self.entries += 1;
            match Storage::of(entry) {
                Some(Storage::Frame) => self.in_frame += 1,
                Some(Storage::Elsewhere) => self.elsewhere += 1,
                Some(Storage::Static) | None => {}
            }
        }
        Ok(())
    }
}
