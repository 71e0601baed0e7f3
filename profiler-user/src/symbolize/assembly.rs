//! Disassembles the instructions behind sampled lines.

use super::{Symbolizer, demangle::demangle, dwarf::DwarfFrame, module};
use crate::{
    code::Listed,
    elf::{ElfAddr, ElfFile, Symbols},
    locate::DebugFiles,
    recording::{Binary, Recording},
};
use lineheat_model::profile::{FileId, Module, ModuleId};
use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
};

/// The instructions of each file and line, in order of address.
pub type Assembly = BTreeMap<(FileId, u32), Vec<CountedInstruction>>;

/// An instruction with its cost.
pub struct CountedInstruction {
    pub address: u64,
    pub count: u64,
    pub text: String,
}

/// A sampled address, and the source line that its cost is attributed to.
pub struct Hit {
    pub line: (FileId, u32),
    pub address: u64,
    /// The number of inlined frames between the address and `line`.
    pub depth: usize,
    pub count: u64,
}

impl Symbolizer {
    /// Returns, for each line, the unbroken runs of its instructions that contain a hit.
    /// Returns `None` if the module's executable cannot be found.
    pub fn assembly(
        &self,
        recording: &Recording,
        id: ModuleId,
        hits: &[Hit],
        ask_servers: bool,
    ) -> Option<Assembly> {
        let module = &recording.profile.modules[id];
        let binary = &recording.binaries[id];
        let executable = self.finder.executable(module, binary, ask_servers)?;
        let binary = Binary {
            elf: Some(executable.clone()),
            ..binary.clone()
        };
        let files = self.debug_files(module, &binary);
        Some(Disassembly::new(module, &executable, &files, hits).by_line(hits))
    }
}

/// The decoded functions that contain some hits.
struct Disassembly<'a> {
    /// The instructions in order of address.
    instructions: Vec<Listed>,
    /// The frames at each instruction, innermost first.
    frames: Vec<Vec<DwarfFrame>>,
    functions: Symbols<'a>,
    variables: Symbols<'a>,
}

impl<'a> Disassembly<'a> {
    fn new(module: &Module, executable: &'a ElfFile, files: &'a DebugFiles, hits: &[Hit]) -> Self {
        let mut symbol_files = vec![executable];
        symbol_files.extend(files.dwarf.as_deref());
        symbol_files.extend(&files.symbols_only);
        let functions = Symbols::of(symbol_files.clone());
        let instructions = decode_around_hits(executable, &functions, hits);
        let addresses: Vec<u64> = instructions
            .iter()
            .map(|instruction| instruction.addresses.start)
            .collect();
        Self {
            instructions,
            frames: module::look_up(module, files, &addresses, None).frames,
            functions,
            variables: Symbols::of_data(symbol_files),
        }
    }

    fn by_line(&self, hits: &[Hit]) -> Assembly {
        // Each line has a count for each index into `instructions` that it shows.
        let mut counts_by_line = BTreeMap::<_, BTreeMap<usize, u64>>::new();
        for hit in hits {
            let Some(index) = self.instruction_at(hit.address) else {
                continue;
            };
            let counts = counts_by_line.entry(hit.line).or_default();
            for neighbour in self.run_around(index, hit.depth) {
                counts.entry(neighbour).or_insert(0);
            }
            *counts.entry(index).or_insert(0) += hit.count;
        }

        let mut assembly = Assembly::new();
        for (line, counts) in counts_by_line {
            let listed = counts
                .into_iter()
                .map(|(index, count)| self.counted(index, count));
            assembly.insert(line, listed.collect());
        }
        assembly
    }

    /// Returns the index of the last instruction that starts at or before `address`.
    fn instruction_at(&self, address: u64) -> Option<usize> {
        self.instructions
            .partition_point(|instruction| instruction.addresses.start <= address)
            .checked_sub(1)
    }

    /// Returns the adjacent instructions around `index` that belong to the same line, which is
    /// `depth` inlined frames out from the instruction.
    fn run_around(&self, index: usize, depth: usize) -> RangeInclusive<usize> {
        let line_frames = self.frames[index].get(depth..).unwrap_or_default();
        let is_on_line =
            |other: usize| has_outer_frames(&self.frames[other], line_frames, depth > 0);
        let mut first = index;
        while first > 0 && is_on_line(first - 1) && self.touches_next(first - 1) {
            first -= 1;
        }
        let mut last = index;
        while last + 1 < self.instructions.len() && is_on_line(last + 1) && self.touches_next(last)
        {
            last += 1;
        }
        first..=last
    }

    fn touches_next(&self, index: usize) -> bool {
        self.instructions[index].addresses.end == self.instructions[index + 1].addresses.start
    }

    fn counted(&self, index: usize, count: u64) -> CountedInstruction {
        let instruction = &self.instructions[index];
        let address = instruction.addresses.start;
        let mut text = format!("{address:#x}: {}", instruction.text);
        if let Some(name) = self.operand_name(instruction) {
            text += &format!(" <{name}>");
        }
        CountedInstruction {
            address,
            count,
            text,
        }
    }

    /// Returns the name of the function or variable that an instruction refers to.
    fn operand_name(&self, instruction: &Listed) -> Option<String> {
        let operand = instruction.target.or(instruction.data)?;
        if let Some(function) = self.functions.at(operand)
            && function.addresses.start == operand.0
        {
            return Some(demangle(function.name));
        }
        let data = instruction.data?;
        let variable = self.variables.at(data)?;
        let name = demangle(variable.name);
        match data.0 - variable.addresses.start {
            0 => Some(name),
            offset => Some(format!("{name}+{offset:#x}")),
        }
    }
}

/// Decodes the whole function around each hit, because x86 can be decoded reliably only from the
/// start of a function. A hit with no symbol gives just its own instruction.
fn decode_around_hits(executable: &ElfFile, functions: &Symbols, hits: &[Hit]) -> Vec<Listed> {
    let mut bounds = BTreeSet::new();
    for hit in hits {
        let range = match functions.at(ElfAddr(hit.address)) {
            Some(function) => function.addresses.clone(),
            None => hit.address..hit.address.saturating_add(1),
        };
        bounds.insert((range.start, range.end));
    }
    let mut instructions = Vec::new();
    for (start, end) in bounds {
        instructions.extend(executable.listing(start..end));
    }
    instructions.sort_by_key(|instruction| instruction.addresses.start);
    instructions.dedup_by_key(|instruction| instruction.addresses.start);
    instructions
}

/// Whether `frames` end with the lines of `outer`. They may have further inlined frames before
/// those only if `allow_deeper` is set.
fn has_outer_frames(frames: &[DwarfFrame], outer: &[DwarfFrame], allow_deeper: bool) -> bool {
    let Some(extra) = frames.len().checked_sub(outer.len()) else {
        return false;
    };
    if outer.is_empty() || (extra > 0 && !allow_deeper) {
        return false;
    }
    let mut pairs = frames[extra..].iter().zip(outer);
    pairs.all(|(one, other)| is_same_line(one, other))
}

fn is_same_line(one: &DwarfFrame, other: &DwarfFrame) -> bool {
    let one_path = one.file.as_ref().map(|file| &file.spelling);
    let other_path = other.file.as_ref().map(|file| &file.spelling);
    one.line == other.line && one_path == other_path
}
