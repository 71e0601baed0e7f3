//! The machine code that holds copies of a function, with the line of each instruction.

use super::{
    Catalog,
    blocks::Block,
    catalog::{Instance, SourceFunction, Unit},
    compiler::Optimisation,
    tasks::{Owner, futures::Future},
};
use crate::{
    code::Instruction,
    symbolize::dwarf::{
        FileName,
        lines::{FileNames, Position, Row},
        scopes::Scope,
    },
};
use gimli::UnitOffset;
use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};
use std::{collections::BTreeSet, sync::Arc};

/// The source of one instruction. The numbers are indices into [`Body::lines`].
#[derive(Clone, Copy, PartialEq)]
pub enum LineInfo {
    /// The compiler gave the instruction no line, or a line that cannot be trusted.
    Missing,
    /// The instruction belongs to the function that the copies are inlined into.
    Host,
    /// The instruction belongs to this line itself.
    Own(usize),
    /// The instruction belongs to a function that this line calls, and that was inlined.
    Inlined(usize),
}

impl LineInfo {
    pub fn line(self) -> Option<usize> {
        match self {
            Self::Own(line) | Self::Inlined(line) => Some(line),
            Self::Missing | Self::Host => None,
        }
    }
}

/// One line of one copy.
pub struct Line {
    /// The copy's index in [`Unit::instances`].
    pub copy: usize,
    pub file: Arc<FileName>,
    pub number: u32,
    /// The address of the line's first instruction.
    pub address: u64,
}

/// The start of a statement. A mark stays in place when the optimiser moves or deletes the
/// statement's instructions.
pub struct Mark {
    /// The index of the instruction that comes right after the mark.
    pub instruction: usize,
    pub file: Arc<FileName>,
    pub number: u32,
    pub column: u64,
    /// Whether the same line also has a mark outside all bodies. Such a mark belongs to an inlined
    /// copy of which no instruction is left, so runs of the line can go uncounted.
    pub has_codeless_copy: bool,
}

/// The code of one function that is not inlined. That is either the wanted function, or a host with
/// inlined copies of it.
pub struct Body<'a> {
    pub unit: &'a Unit,
    /// The host's index in [`Unit::instances`].
    pub host: usize,
    /// Whether the host is the wanted function itself.
    pub is_out_of_line: bool,
    /// The instructions in order of address.
    pub instructions: Vec<Instruction>,
    /// The source of each instruction.
    pub line_info: Vec<LineInfo>,
    pub lines: Vec<Line>,
    /// The instructions at which rows of the line table start.
    pub rows: Vec<usize>,
    pub optimisation: Optimisation,
    /// The marks in order of address. Only [`Optimisation::Marked`] code has any.
    pub marks: Vec<Mark>,
    pub owner: Owner,
}

/// For the debuginfo entry of each wanted instance, the index of the copy that it is or continues.
type Copies = FxHashMap<UnitOffset, usize>;

fn wanted_copies(unit: &Unit, is_wanted: impl Fn(&SourceFunction) -> bool) -> Copies {
    let mut copies = Copies::default();
    for (index, instance) in unit.instances.iter().enumerate() {
        if !is_wanted(&instance.function) {
            continue;
        }
        // A part that was inlined back into its head is the same copy as that head.
        let head = instance.parent.filter(|_| instance.is_continuation);
        let copy_of_head = head.and_then(|head| copies.get(&unit.instances[head].entry).copied());
        copies.insert(instance.entry, copy_of_head.unwrap_or(index));
    }
    copies
}

impl<'a> Body<'a> {
    /// Returns the bodies of one unit that hold wanted functions. A host whose bytes are not the
    /// instructions that its debuginfo describes is an `Err`, since a probe there could corrupt it.
    pub fn all_in(
        catalog: &Catalog,
        unit: &'a Unit,
        is_wanted: impl Fn(&SourceFunction) -> bool,
    ) -> Vec<Result<Self, &'a Instance>> {
        let copies = wanted_copies(unit, is_wanted);
        if copies.is_empty() {
            return Vec::new();
        }
        let wanted = unit
            .instances
            .iter()
            .filter(|instance| copies.contains_key(&instance.entry));
        let hosts = BTreeSet::from_iter(wanted.map(|instance| instance.host));
        let info = catalog.info;
        let Some(dwarf_unit) = info.tolerate(info.unit_at(unit.offset)) else {
            return Vec::new();
        };
        let dwarf_unit = dwarf_unit.unit_ref(&info.dwarf);
        let mut row_starts = BTreeSet::new();
        let mut statements = Vec::new();
        info.tolerate(info.each_row(dwarf_unit, |row| {
            row_starts.insert(row.addresses.start);
            if row.is_statement {
                statements.push(row);
            }
        }));
        statements.sort_by_key(|row| row.addresses.start);
        let decode =
            |host| Self::decode(catalog, unit, host, &row_starts).ok_or(&unit.instances[host]);
        let mut bodies: Vec<_> = hosts.into_iter().map(decode).collect();

        let starts = bodies
            .iter()
            .flatten()
            .flat_map(|body| &body.instructions)
            .map(|instruction| instruction.addresses.start);
        let addresses = Vec::from_iter(starts.collect::<BTreeSet<u64>>());
        let rows = info.rows_at(dwarf_unit, &addresses);
        let scopes = info.with_entries(dwarf_unit, |info, entries| {
            info.scopes_at(entries, &addresses)
        });
        let mut files = FileNames::new(dwarf_unit);
        for body in bodies.iter_mut().flatten() {
            body.is_out_of_line = copies.contains_key(&unit.instances[body.host].entry);
            body.assign_lines(&copies, &mut files, |address| {
                let index = addresses.partition_point(|&other| other < address);
                (rows[index], &scopes[index])
            });
        }
        info.with_entries(dwarf_unit, |info, entries| {
            for body in bodies.iter_mut().flatten() {
                body.optimisation = info
                    .tolerate(Optimisation::of(entries, body.instance().entry))
                    .unwrap_or(Optimisation::Unmarked);
            }
        });
        // The statements that are marked at an address outside all the bodies.
        let marked_elsewhere = statements
            .iter()
            .filter(|row| addresses.binary_search(&row.addresses.start).is_err());
        let marked_elsewhere = FxHashSet::from_iter(marked_elsewhere.map(|row| row.position));
        for body in bodies.iter_mut().flatten() {
            if body.optimisation == Optimisation::Marked {
                body.find_marks(&statements, &marked_elsewhere, &mut files);
            }
        }
        bodies
    }

    /// Fills in `marks` from `statements`, which are sorted by address.
    fn find_marks(
        &mut self,
        statements: &[Row],
        marked_elsewhere: &FxHashSet<Position>,
        files: &mut FileNames,
    ) {
        for range in &self.instance().ranges {
            let first = statements.partition_point(|row| row.addresses.start < range.start);
            let end = statements.partition_point(|row| row.addresses.start < range.end);
            for row in &statements[first..end] {
                if let Some(instruction) = self.index_at(row.addresses.start)
                    && let Some(file) = files.get(row.position.file)
                {
                    self.marks.push(Mark {
                        instruction,
                        file,
                        number: row.position.line,
                        column: row.column,
                        has_codeless_copy: marked_elsewhere.contains(&row.position),
                    });
                }
            }
        }
        self.marks.sort_by_key(|mark| mark.instruction);
    }

    /// Decodes the host's instructions. Returns `None` if its ranges overlap, or if its entry point
    /// or a row of the line table is not at the start of an instruction.
    fn decode(
        catalog: &Catalog,
        unit: &'a Unit,
        host: usize,
        row_starts: &BTreeSet<u64>,
    ) -> Option<Self> {
        let mut ranges = unit.instances[host].ranges.clone();
        ranges.sort_by_key(|range| range.start);
        let mut body = Self {
            unit,
            host,
            is_out_of_line: false,
            instructions: Vec::new(),
            line_info: Vec::new(),
            lines: Vec::new(),
            rows: Vec::new(),
            optimisation: Optimisation::Unmarked,
            marks: Vec::new(),
            owner: Owner::Thread,
        };
        for range in ranges {
            if body
                .instructions
                .last()
                .is_some_and(|last| last.addresses.end > range.start)
            {
                return None;
            }
            body.instructions
                .extend(catalog.subject.elf.instructions_in(&range)?);
            for &address in row_starts.range(range) {
                body.rows.push(body.index_at(address)?);
            }
        }
        body.index_at(body.entry_address())?;
        Some(body)
    }

    /// Fills in `line_info` and `lines`. `debuginfo_at` gives the line table's position for an
    /// address, and the functions that enclose the address, outermost first.
    fn assign_lines<'s>(
        &mut self,
        copies: &Copies,
        files: &mut FileNames,
        debuginfo_at: impl Fn(u64) -> (Option<Position>, &'s Vec<Scope>),
    ) {
        for &row_start in &self.rows {
            // Without optimisation, a line such as `break;` can be just a `nop`. That is no padding.
            self.instructions[row_start].is_filler = false;
        }
        let mut lines = IndexMap::new();
        for instruction in &self.instructions {
            let address = instruction.addresses.start;
            // Padding and `endbr64` come before their own line's row, and so fall into the row above.
            let is_before_label = instruction.is_filler
                || (instruction.is_landing_mark && address != self.entry_address());
            if is_before_label {
                self.line_info.push(LineInfo::Missing);
                continue;
            }
            let (row, scopes) = debuginfo_at(address);
            let Some((depth, copy)) = self.innermost_copy(copies, scopes) else {
                let is_host_code =
                    instruction.transfer.is_call() || row.is_some_and(|row| row.line != 0);
                self.line_info.push(if is_host_code {
                    LineInfo::Host
                } else {
                    LineInfo::Missing
                });
                continue;
            };
            // Code that the copy inlined in its turn belongs to the line of that call.
            let callee = scopes.get(depth + 1);
            let position = callee.map_or(row, |callee| callee.call);
            let mut info = LineInfo::Missing;
            if let Some(Position { file, line: number }) = position
                && number != 0
                && let Some(file) = files.get(file)
            {
                let slot = lines.entry((copy, file.spelling.clone(), number));
                let line = slot.index();
                slot.or_insert(Line {
                    copy,
                    file,
                    number,
                    address,
                });
                info = if callee.is_some() {
                    LineInfo::Inlined(line)
                } else {
                    LineInfo::Own(line)
                };
            }
            self.line_info.push(info);
        }
        self.lines = lines.into_values().collect();
    }

    /// Returns the index of the innermost wanted copy in `scopes`, and the copy itself.
    fn innermost_copy(&self, copies: &Copies, scopes: &[Scope]) -> Option<(usize, usize)> {
        for (depth, scope) in scopes.iter().enumerate().rev() {
            if let Some(&copy) = copies.get(&scope.entry) {
                return Some((depth, copy));
            }
        }
        // If the linker merged identical functions, the scopes are those of the first of them.
        self.is_out_of_line.then_some((0, self.host))
    }

    /// Returns the line of each of the block's instructions that has one.
    pub fn lines_in(&self, block: &Block) -> impl DoubleEndedIterator<Item = usize> {
        self.line_info[block.instructions.clone()]
            .iter()
            .filter_map(|info| info.line())
    }

    pub fn marks_in(&self, block: &Block) -> &[Mark] {
        let first_from = |instruction| {
            self.marks
                .partition_point(|mark| mark.instruction < instruction)
        };
        &self.marks[first_from(block.instructions.start)..first_from(block.instructions.end)]
    }

    /// Returns the number in the source of an instruction's line.
    pub fn line_number_of(&self, instruction: usize) -> Option<u32> {
        Some(self.lines[self.line_info[instruction].line()?].number)
    }

    /// Returns the index of the instruction at the host's entry point.
    pub fn entry_instruction(&self) -> usize {
        self.index_at(self.entry_address()).unwrap_or(0)
    }

    pub fn runs_in_goroutine(&self) -> bool {
        matches!(self.owner, Owner::Goroutine)
    }

    /// Returns the future that the body polls, if its calls are followed from poll to poll.
    pub fn future(&self) -> Option<&Future> {
        match &self.owner {
            Owner::Future(future) => Some(future),
            Owner::Thread | Owner::Goroutine => None,
        }
    }

    /// Returns the host.
    pub fn instance(&self) -> &'a Instance {
        &self.unit.instances[self.host]
    }

    pub fn entry_address(&self) -> u64 {
        self.instance()
            .ranges
            .first()
            .map_or(0, |range| range.start)
    }

    /// Returns the index of the instruction that starts at `address`.
    pub fn index_at(&self, address: u64) -> Option<usize> {
        self.instructions
            .binary_search_by_key(&address, |instruction| instruction.addresses.start)
            .ok()
    }

    /// Returns the index of the instruction that contains `address`.
    pub fn index_around(&self, address: u64) -> Option<usize> {
        let index = self
            .instructions
            .partition_point(|instruction| instruction.addresses.start <= address)
            .checked_sub(1)?;
        self.instructions[index]
            .addresses
            .contains(&address)
            .then_some(index)
    }
}
