//! The instructions behind hit lines.

use super::{Symbolizer, demangle::demangle, dwarf::DwarfFrame, module};
use crate::{
    code::Listed,
    elf::{ElfAddr, ElfFile, Symbols},
    locate::DebugFiles,
    recording::{Binary, Recording},
};
use lineheat_model::profile::{FileId, ModuleId, Profile};
use std::collections::{BTreeMap, BTreeSet};

/// By file and line, in order of address.
pub type Assembly = BTreeMap<(FileId, u32), Vec<Counted>>;

pub struct Counted {
    pub address: u64,
    pub count: u64,
    pub text: String,
}

/// A charged address, with how many inlined frames lie between it and its line.
pub struct Hit {
    pub line: (FileId, u32),
    pub address: u64,
    pub depth: usize,
    pub count: u64,
}

impl Symbolizer {
    /// Under each line come the unbroken runs of its instructions that hold a hit.
    /// `None` if the module's own file cannot be found.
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
        let files = self.debug_files(
            module,
            &Binary {
                elf: Some(executable.clone()),
                ..binary.clone()
            },
        );
        Some(disassemble(
            &recording.profile,
            id,
            &executable,
            &files,
            hits,
        ))
    }
}

fn disassemble(
    profile: &Profile,
    id: ModuleId,
    executable: &ElfFile,
    files: &DebugFiles,
    hits: &[Hit],
) -> Assembly {
    let all_files = || {
        [executable]
            .into_iter()
            .chain(files.dwarf.as_deref())
            .chain(&files.symbols_only)
    };
    let symbols = Symbols::of(all_files());
    let variables = Symbols::of_data(all_files());
    // Only from a function's start can x86 be decoded with certainty.
    let around = |at: u64| {
        symbols
            .at(ElfAddr(at))
            .map_or((at, at.saturating_add(1)), |symbol| {
                (symbol.addresses.start, symbol.addresses.end)
            })
    };
    let functions: BTreeSet<(u64, u64)> = hits.iter().map(|hit| around(hit.address)).collect();
    let mut code: Vec<Listed> = functions
        .into_iter()
        .flat_map(|(start, end)| executable.listing(start..end))
        .collect();
    code.sort_by_key(|instruction| instruction.addresses.start);
    code.dedup_by_key(|instruction| instruction.addresses.start);
    let starts: Vec<u64> = code
        .iter()
        .map(|instruction| instruction.addresses.start)
        .collect();
    let (frames, _) = module::frames(&profile.modules[id], files, &starts, None, &mut Vec::new());

    let mut counts = BTreeMap::<_, BTreeMap<usize, u64>>::new();
    for hit in hits {
        let Some(at) = starts
            .partition_point(|&start| start <= hit.address)
            .checked_sub(1)
        else {
            continue;
        };
        let chain = frames[at].get(hit.depth..).unwrap_or_default();
        let belongs = |index: &usize| is_under(&frames[*index], chain, hit.depth > 0);
        let touches_next = |index: usize| code[index].addresses.end == starts[index + 1];
        let before = (0..at)
            .rev()
            .take_while(|index| belongs(index) && touches_next(*index));
        let after =
            (at + 1..code.len()).take_while(|index| belongs(index) && touches_next(index - 1));
        let counts = counts.entry(hit.line).or_default();
        before
            .chain(after)
            .for_each(|index| _ = counts.entry(index).or_default());
        *counts.entry(at).or_default() += hit.count;
    }
    let text = |Listed {
                    addresses,
                    text,
                    target,
                    data,
                }: &Listed| {
        let function = |at: ElfAddr| {
            Some((
                at,
                symbols
                    .at(at)
                    .filter(|symbol| symbol.addresses.start == at.0)?,
            ))
        };
        let named = target
            .or(*data)
            .and_then(function)
            .or_else(|| Some(((*data)?, variables.at((*data)?)?)));
        let name = named.map(|(at, symbol)| match at.0 - symbol.addresses.start {
            0 => format!(" <{}>", demangle(symbol.name)),
            offset => format!(" <{}+{offset:#x}>", demangle(symbol.name)),
        });
        format!("{:#x}: {text}{}", addresses.start, name.unwrap_or_default())
    };
    let counted = |(index, count): (usize, u64)| Counted {
        address: starts[index],
        count,
        text: text(&code[index]),
    };
    counts
        .into_iter()
        .map(|(line, counts)| (line, counts.into_iter().map(counted).collect()))
        .collect()
}

/// Whether `frames` are `chain`, or if `or_deeper`, inlined into it.
fn is_under(frames: &[DwarfFrame], chain: &[DwarfFrame], or_deeper: bool) -> bool {
    let is_same = |(a, b): (&DwarfFrame, &DwarfFrame)| {
        a.line == b.line
            && a.file.as_ref().map(|file| &file.spelling)
                == b.file.as_ref().map(|file| &file.spelling)
    };
    let fits = !chain.is_empty()
        && (frames.len() == chain.len() || (or_deeper && frames.len() > chain.len()));
    fits && frames.iter().rev().zip(chain.iter().rev()).all(is_same)
}
