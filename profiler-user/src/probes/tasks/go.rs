//! Recognising compiled Go code, and the stack check that it starts with.

use super::{Owner, with_entries};
use crate::{
    code::Transfer,
    elf::{ElfAddr, Symbols},
    probes::{Catalog, body::Body, probed_body::ProbedBody},
    symbolize::dwarf::optimisation,
};
use bstr::ByteSlice;
use object::Architecture;

/// Gives [`Owner::Goroutine`] to the bodies that keep their goroutine in a register. The C code of
/// a cgo program does not, and assembly need not.
pub fn mark_bodies(catalog: &Catalog, bodies: &mut [Body]) {
    let mut symbols = None;
    for body in bodies {
        if is_in_go_unit(catalog, body)
            && !has_assembly_abi(
                body,
                symbols.get_or_insert_with(|| catalog.subject.symbols()),
            )
        {
            body.owner = Owner::Goroutine;
        }
    }
}

fn is_in_go_unit(catalog: &Catalog, body: &Body) -> bool {
    let producer = with_entries(catalog, body, |info, unit| {
        Some(info.tolerate(optimisation::producer(unit))?.to_vec())
    });
    let producer = producer.unwrap_or_default();
    // On x86-64, the goroutine got its register together with the register-based calling convention.
    let has_register = producer.contains_str("regabi")
        || catalog.subject.elf.architecture == Architecture::Aarch64;
    producer.starts_with(b"Go cmd/compile") && has_register
}

/// Whether the body is assembly, or a function that assembly can call with any value in the
/// goroutine's register.
fn has_assembly_abi(body: &Body, symbols: &Symbols) -> bool {
    let symbol = symbols.at(ElfAddr(body.entry_address()));
    let mut files = body.lines.iter().map(|line| &line.file.spelling);
    symbol.is_some_and(|symbol| symbol.name.ends_with(b".abi0"))
        || files.any(|file| file.ends_with(b".s"))
}

/// Keeps the stack check from counting as a run of the function's first line.
///
/// When the stack must grow or the goroutine must yield, the check calls the runtime and then jumps
/// back to the entry. The code that sets up the frame has the same line, and runs once in each call.
pub fn uncount_stack_check(probed_body: &mut ProbedBody) {
    let first_line = probed_body.blocks[probed_body.entry].lines.first().copied();
    // The check of a large frame is several blocks, each of which falls into the next.
    let mut check = probed_body.entry;
    while let Some(slow_path) = slow_path_of(probed_body, check) {
        for block in [check, slow_path, slow_path + 1] {
            probed_body.blocks[block].lines.clear();
        }
        check += 1;
    }
    // A block does not list a line that has started in the block before it.
    if let Some(line) = first_line
        && let Some(frame_setup) = probed_body.blocks.get_mut(check)
        && !frame_setup.lines.contains(&line)
    {
        frame_setup.lines.insert(0, line);
    }
}

/// If `check` branches to a call that is followed by a jump to the entry, returns the call's block.
fn slow_path_of(probed_body: &ProbedBody, check: usize) -> Option<usize> {
    let ProbedBody { body, blocks, .. } = probed_body;
    let Transfer::Branch(target) = blocks.get(check)?.end else {
        return None;
    };
    let call = probed_body.block_of(body.index_at(target)?);
    let restarts = blocks.get(call + 1)?.end == Transfer::Jump(body.entry_address());
    (blocks[call].end.is_call() && restarts).then_some(call)
}
