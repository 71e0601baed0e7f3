//! Preparing the body of a Rust async function, so that its polls add up to whole calls.
//!
//! The body starts by reading the future's state and jumping to the code for that state. Before it
//! returns, it stores the new state. The BPF program reads the state at both moments.

use super::{
    Owner,
    future_type::{Suspension, TypeReader},
    with_entries,
};
use crate::{
    code::{Handling, Transfer},
    console,
    elf::ElfAddr,
    probes::{
        Catalog,
        blocks::{Block, reachable},
        body::{Body, Line},
        compiler::Optimisation,
        probed_body::ProbedBody,
    },
    symbolize::dwarf::{
        lines::FileNames,
        names::{DieRef, Names},
    },
};
use std::{collections::BTreeMap, sync::Arc};

/// How many blocks are followed in search of a return.
const MAX_EPILOGUE_BLOCKS: usize = 4;

/// Where a poll finds its future's state.
#[derive(Clone, Copy, Default)]
pub struct StateLocation {
    /// The index of the argument register that points to the future.
    pub argument: u32,
    pub offset: u32,
}

/// The future that a body polls.
pub struct Future {
    pub state: StateLocation,
    /// For each suspended state, the line of its `.await` as an index into [`Body::lines`].
    pub await_lines: BTreeMap<u8, usize>,
}

impl Future {
    fn awaits_on(&self, line: usize) -> bool {
        self.await_lines.values().any(|&other| other == line)
    }
}

/// Gives [`Owner::Future`] to the bodies of an async function. That must work for all of them, or
/// the function's figures would mix whole calls with single polls.
pub fn mark_bodies(catalog: &Catalog, bodies: &mut [Body]) {
    let Some(first) = bodies.iter().find(|body| !body.lines.is_empty()) else {
        return;
    };
    let function = &first.unit.instances[first.lines[0].copy].function;
    if !function.is_rust_future() {
        return;
    }
    let futures: Result<Vec<Future>, String> = bodies
        .iter_mut()
        .map(|body| future_of(catalog, body))
        .collect();
    match futures {
        Ok(futures) => {
            for (body, future) in bodies.iter_mut().zip(futures) {
                body.owner = Owner::Future(future);
            }
        }
        Err(reason) => console::note(&format!(
            "each poll of {} is timed by itself, since {reason}",
            function.path
        )),
    }
}

/// An error is the reason why calls cannot be followed, with a remedy.
fn future_of(catalog: &Catalog, body: &mut Body) -> Result<Future, String> {
    if !body.is_out_of_line {
        return Err(format!(
            "it is inlined into {}; to time whole calls, time that or build without optimisation",
            body.instance().function.path
        ));
    }
    let read_type = || {
        let info = catalog.info;
        let unit = info.tolerate(info.unit_at(body.unit.offset))?;
        let mut files = FileNames::new(unit.unit_ref(&info.dwarf));
        with_entries(catalog, body, |info, entries| {
            let mut reader = TypeReader {
                names: Names::new(info, entries),
                file_at: &mut |index| files.get(index),
            };
            reader.future_of(&DieRef::local(body.instance().entry))
        })
    };
    let future_type = read_type().ok_or(
        "the debuginfo does not describe its future; to time whole calls, build with debug = true",
    )?;
    let offset = future_type.state_offset;
    let entry = ElfAddr(body.entry_address());
    let elf = &catalog.subject.elf;
    let argument = elf
        .register_of_first_parameter(entry, offset.into())
        .filter(|_| body.instructions[body.entry_instruction()].handling != Handling::Unsafe)
        .ok_or("its code does not start by reading its state; to time whole calls, build without optimisation")?;
    let mut await_lines = BTreeMap::new();
    for suspension in &future_type.suspensions {
        if let Some(line) = find_or_add_line(body, suspension) {
            await_lines.insert(suspension.state, line);
        }
    }
    Ok(Future {
        state: StateLocation { argument, offset },
        await_lines,
    })
}

/// Returns the line of a suspension's `.await`. The line has no instructions if the optimiser
/// merged them with those of another, and is then added to the body.
fn find_or_add_line(body: &mut Body, suspension: &Suspension) -> Option<usize> {
    for declaration in &suspension.lines {
        let found = body.lines.iter().position(|line| {
            line.number == declaration.line && line.file.spelling == declaration.file.spelling
        });
        if found.is_some() {
            return found;
        }
    }
    let declaration = suspension.lines.last()?;
    body.lines.push(Line {
        copy: body.host,
        file: Arc::clone(&declaration.file),
        number: declaration.line,
        address: body.entry_address(),
    });
    Some(body.lines.len() - 1)
}

/// Takes the lines off the code that every poll runs, so that they count once for each call.
pub fn uncount_poll_overhead(probed_body: &mut ProbedBody) {
    let ProbedBody { body, blocks, .. } = probed_body;
    let Owner::Future(future) = &body.owner else {
        return;
    };
    // The jump on the state has the line of the function's declaration. Only a first poll counts
    // the entry block, so that block keeps the line.
    let declaration = body.line_info[body.entry_instruction()]
        .line()
        .filter(|&line| !future.awaits_on(line));
    for (index, block) in blocks.iter_mut().enumerate() {
        if index == probed_body.entry {
            continue;
        }
        block.lines.retain(|&line| Some(line) != declaration);
    }
    // The optimiser merges the ways out of a poll, and labels the result with the line of any of them.
    if body.optimisation != Optimisation::None {
        for index in 0..blocks.len() {
            if blocks[index].predecessors.len() > 1 && only_returns(blocks, index) {
                blocks[index].lines.clear();
            }
        }
    }
}

/// Whether control goes from a block to a return, with no branch or call on the way.
fn only_returns(blocks: &[Block], mut index: usize) -> bool {
    for _ in 0..MAX_EPILOGUE_BLOCKS {
        let block = &blocks[index];
        match (block.end, &block.successors[..]) {
            (Transfer::Return, _) => return true,
            (Transfer::Next | Transfer::Jump(_), &[next]) => index = next,
            _ => return false,
        }
    }
    false
}

/// Whether a block can only continue a run of a line with an `.await`. A block with another line
/// ends that run, and so does a loop within the line.
pub fn is_within_await(probed_body: &ProbedBody, index: usize) -> bool {
    let Some(future) = probed_body.body.future() else {
        return false;
    };
    let blocks = &probed_body.blocks;
    let has_no_other_line = |block: usize| {
        let mut lines = blocks[block].lines.iter();
        lines.all(|&line| future.awaits_on(line))
    };
    // An inlined future's jump on its own state seems to lead to every state's code.
    let no_edges = Vec::new();
    let direct_successors = |block: usize| {
        if blocks[block].end.is_indirect() {
            &no_edges
        } else {
            &blocks[block].successors
        }
    };
    has_no_other_line(index)
        && (blocks[index].inlined_loop.is_some()
            || !reachable([index], direct_successors, has_no_other_line).contains(&index))
}
